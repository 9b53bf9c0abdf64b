"""Reads a log that someone sent: how far the program got, with what settings, and why it stopped."""

import re

from msgspec import Struct

from npudoctor.diagnosis.known_errors import Match, recognise
from npudoctor.supervisor.signature import clean_lines, notable_lines

# What KataGo logs, in order, and the stage that each line opens.
_MILESTONES = [
    (r"Running with following config|KataGo v\d|Loading model|Initializing neural net buffer", "read"),
    (r"creating compute context|building (internal )?ONNX (graph|model)", "build"),
    (r"ONNX graph (built|ready)|OpenVINO (EP|execution provider) enabled", "session"),
    (r"session created|precompiling batch", "compile"),
    (r"GTP ready", "first-move"),
    (r"Testing using|Started, ready to begin|visits/s|nnEvals|^= ?[A-T]\d+$|NN rows", "infer"),
]
_STOPPED = {
    "read": (
        "while it read the net, before any device was involved. A damaged download or a lack of memory would do that"
    ),
    "build": "while it built the ONNX graph, before any device was involved. A lack of memory would do that",
    "session": (
        "while ONNX Runtime created the session, which with a static batch is the {device} compile of the {graph}"
    ),
    "compile": "after the session was created and before any result, which is the {device} compile of the {graph}",
    "first-move": "after `GTP ready`. If it had been asked for a move, that is the {device} compile of the {graph}",
}
_SETTINGS = {
    "model": r"Model name: (\S+)",
    "board": r"neural net buffer to be size (\d+ \* \d+)",
    "provider": r"provider[ =]'?(\w+)'?(?: deviceIdx|$)",
    "device": r"(?:device_type|deviceIdx)=([A-Z]{3}[\w.:,]*)",
    "requireExactNNLen": r"requireExactNNLen=(\w+)",
    "OpenVINO": r"\b(20\d\d\.\d+\.\d+)-\d+",
    "driver": r"\b(3\d\.0\.100\.\d+)",
}
_CONFIG_LINE = re.compile(r"^((?:onnx|requireMax|nnMaxBatch|numSearchThreads|useFP16)\w*) = (\S+)", re.M)
_PROMPT = re.compile(r"(PS )?[A-Za-z]:\\.*>|.*[$#]")


class Explanation(Struct, kw_only=True):
    known: bool
    stage: str | None = None
    settings: dict[str, str] = {}
    cause: str
    next_step: str
    matches: list[Match] = []


def explain_log(text: str) -> Explanation:
    lines = clean_lines(text)
    joined = "\n".join(lines)
    settings = dict(_CONFIG_LINE.findall(joined))
    settings |= {name: found[1] for name, pattern in _SETTINGS.items() if (found := re.search(pattern, joined, re.M))}
    # A log file may hold several runs; the last is the one that is asked about.
    last_run = re.split(r"(?=Running with following config)", joined)[-1]
    stage = next((name for pattern, name in reversed(_MILESTONES) if re.search(pattern, last_run, re.I | re.M)), None)
    if matches := recognise(text):
        first = matches[0]
        return Explanation(
            known=True,
            stage=first.stage,
            settings=settings,
            cause=first.cause,
            next_step=first.next_step,
            matches=matches,
        )
    if stage in _STOPPED and not notable_lines(last_run):
        return _silent_stop(stage, settings, last_run, ended=bool(_PROMPT.fullmatch(lines[-1])))
    if (
        not stage
        and re.search(r"compil(e|ing)\w*( \w+){0,4}\W*$", "".join(lines[-1:]), re.I)
        and not notable_lines(text)
    ):
        cause = "The log stops in a compile, with no error. It may only be slow: healthy ones of minutes are reported."
        return Explanation(
            known=True,
            stage="compile",
            settings=settings,
            cause=cause,
            next_step="Wait, or run `npudoctor check MODEL`, which tells slow from stuck.",
        )
    return Explanation(
        known=False,
        stage=stage,
        settings=settings,
        cause="Unknown: nothing in this log matches a failure that npudoctor knows.",
        next_step="If the program does fail, run it with `npudoctor run -- COMMAND`, or `npudoctor check` its model.",
    )


def _silent_stop(stage: str, settings: dict[str, str], log: str, ended: bool) -> Explanation:
    exact = settings.get(
        "requireExactNNLen", "true" if " exactly" in log else "false" if "allowing smaller" in log else ""
    )
    graph = {"true": "mask-free graph", "false": "masked graph"}.get(exact, "graph")
    device = settings.get("device") or settings.get("onnxOpenVINODeviceType") or "device's"
    where = _STOPPED[stage].format(device=device, graph=graph)
    cause = f"KataGo died without a word {where}." if ended else f"The log stops, with no error, {where}."
    step = "Run `npudoctor check MODEL --config CONFIG --app katago.exe` on that machine."
    if stage not in ("read", "build"):
        if not ended:
            cause += " It may have died, or still be compiling: that can take minutes."
        if exact == "true":
            step += " Meanwhile `requireMaxBoardSize = false` gives the compiler another graph, and is worth a try."
        stage = "compile"
    return Explanation(known=True, stage=stage, settings=settings, cause=cause, next_step=step)
