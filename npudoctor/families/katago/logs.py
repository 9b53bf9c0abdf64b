"""KataGo's log: how far it got, and what a stop with no message means."""

import re

from msgspec.structs import replace

from npudoctor.explain.catalogs import compiled
from npudoctor.explain.explanation import Explanation
from npudoctor.explain.log import Log

# What KataGo logs, in order, and the step that each line opens.
_MILESTONES = {
    "read": r"Running with following config|KataGo v\d|Loading model|Initializing neural net buffer",
    "build": r"creating compute context|building (internal )?ONNX (graph|model)",
    "backend": r"(OpenCL|Cuda|Metal|Eigen \(CPU\)) backend|Found OpenCL (Platform|Device)",
    "tuning": r"Performing autotuning|^Tuning \w+",
    "engine": r"TensorRT backend thread|Creating new (timing|plan) cache",
    "session": r"ONNX graph (built|ready)|OpenVINO (EP|execution provider) enabled",
    "compile": r"session created|precompiling batch",
    "first-move": r"GTP ready",
    "infer": r"Testing using|Started, ready to begin|visits/s|nnEvals|^= ?[A-T]\d+$|NN rows",
}
_STAGES = {"backend": "load", "tuning": "compile", "engine": "compile", "session": "compile", "first-move": "infer"}
_BEFORE_THE_DEVICE = {
    "read": "while it read the net, before any device was involved",
    "build": "while it built the ONNX graph, before any device was involved",
}
_IN_THE_ONNX_COMPILE = {
    "session": "as ONNX Runtime created the session, which with a static batch is the {device} compile of the {graph}",
    "compile": "after the session was created and before any result, which is the {device} compile of the {graph}",
    "first-move": "after `GTP ready`. If it had been asked for a move, that is the {device} compile of the {graph}",
}
_IN_ANOTHER_BACKEND = {
    "backend": "while it set the net up on the device",
    "tuning": "while it tuned its OpenCL kernels, which it does once for each GPU and size of net",
    "engine": "while TensorRT built its engine for this net and GPU",
}
_ONNX_BACKEND = r"ONNX (backend|graph)|onnxProvider|session created"
_ENDED_ON_PURPOSE = r"^quit$|Controller: quit|All cleaned up|\^C$"
_CONFIG_LINE = re.compile(
    r"^((?:onnx|requireMax|gtpForce|nnMaxBatch|numSearchThreads|(?:cuda|trt|opencl)?[uU]seFP16)\w*) = (\S+)",
    re.MULTILINE,
)
_LIST_OF_PROVIDERS = re.compile("unknown onnxProvider|onnxProvider is not set")  # it names each, and uses none
_PROMPT = re.compile(r"(PS )?[A-Za-z]:\\.*>|.*[$#]")


def complete(found: Explanation, log: Log) -> Explanation:
    """Adds to the explanation of a KataGo log its config, its stage, and where it stopped if it did not say why."""
    found = replace(found, settings=dict(_CONFIG_LINE.findall(log.text)) | found.settings)
    if _LIST_OF_PROVIDERS.search(found.error or ""):
        found = replace(found, toolchain=None)
    step = _last_step(log)
    if step is None:
        return found
    if found.error and step == "read":
        return found  # KataGo logs nothing between its start and many of its errors
    if found.error or log.has(_ENDED_ON_PURPOSE):
        return replace(found, stage=found.stage or _STAGES.get(step, step))
    has_ended = bool(_PROMPT.fullmatch(log.lines[-1]))
    if step in _BEFORE_THE_DEVICE:
        return _stopped(found, step, _BEFORE_THE_DEVICE[step], has_ended)
    if step in _IN_ANOTHER_BACKEND:
        return _stopped(found, _STAGES[step], _IN_ANOTHER_BACKEND[step], has_ended)
    if step in _IN_THE_ONNX_COMPILE and log.has(_ONNX_BACKEND):
        return _stopped_in_onnx_compile(found, log, _IN_THE_ONNX_COMPILE[step], has_ended)
    return replace(found, stage=_STAGES.get(step, step))


def _last_step(log: Log) -> str | None:
    """Once it has evaluated a position, what it loads later does not take it back."""
    if log.has(_MILESTONES["infer"]):
        return "infer"
    milestones = [(step, compiled(pattern)) for step, pattern in reversed(_MILESTONES.items())]
    return next((step for line in reversed(log.lines) for step, pattern in milestones if pattern.search(line)), None)


def _stopped_in_onnx_compile(found: Explanation, log: Log, where: str, has_ended: bool) -> Explanation:
    is_mask_free = log.has(r"requireExactNNLen=true|buffer to be size .* exactly")
    is_masked = log.has(r"requireExactNNLen=false|allowing smaller boards")
    graph = "mask-free graph" if is_mask_free else "masked graph" if is_masked else "graph"
    device = found.settings.get("device") or found.settings.get("onnxOpenVINODeviceType") or "device's"
    found = _stopped(found, "compile", where.format(device=device, graph=graph), has_ended)
    if not is_mask_free or found.settings.get("requireMaxBoardSize") == "false":
        return found
    meanwhile = "Meanwhile `requireMaxBoardSize = false` gives the compiler another graph, and is worth a try."
    return replace(found, next_step=f"{found.next_step} {meanwhile}")


def _stopped(found: Explanation, stage: str, where: str, has_ended: bool) -> Explanation:
    """A shell's prompt after the log shows that KataGo has ended. Without one, it may still be at work."""
    found = replace(found, known=True, stage=stage, next_step=f"Run `{found.command}` on that machine.")
    if has_ended:
        cause = f"KataGo died without a word {where}. Either native code crashed, or memory ran out."
        return replace(found, possible_kinds=["native-crash", "out-of-memory"], is_guess=True, cause=cause)
    doubt = " It may have died, or still be compiling: that can take minutes." if stage == "compile" else ""
    return replace(found, cause=f"The log stops, with no error, {where}.{doubt}")
