"""How a report opens: what was written or what went wrong, in plain words, and the one thing to do."""

from pathlib import PurePosixPath
from typing import NamedTuple

from npudoctor.report.findings import Failure, Workaround
from npudoctor.report.report import Report
from npudoctor.report.summary import best_workaround, opens_with_advice

_WHAT = {
    "error": "stops with an error",
    "crash": "crashes",
    "hang": "hangs",
    "out-of-memory": "runs out of memory",
    "wrong-result": "gives wrong results",
    "timeout": "did not finish in the time allowed",
}
_BEFORE_THE_MODEL = ("start", "import", "devices")
_PREPARING = ("read", "compile", "load")


class Opening(NamedTuple):
    sentences: list[str]
    action: str
    config: list[str]  # lines to copy, of a config or of code
    afterword: str


def opening(report: Report) -> Opening | None:
    """Returns None where the headline says enough."""
    failure, best = report.failure, best_workaround(report)
    if report.fixed:
        return _of_a_file(report, best)
    if not (failure and opens_with_advice(report)):
        return None
    sentences = [_what_happened(report, failure)]
    if len(report.faults) > 1:
        sentences.append(f"There are {len(report.faults)} separate faults.")
    if not best:
        unverified = "No way around it was verified. Test the one below before you rely on it."
        return Opening(sentences, next(iter(report.next_steps), unverified if report.workarounds else ""), [], "")
    sentences.append(_how_far_it_was_shown(best))
    if not best.config or best.model:
        return Opening(sentences, f"{best.summary}.", best.config, "")
    lines = "this change" if len(best.config) == 1 else "these changes"
    action = f"Make {lines} in your config file. If a key is there already, edit that line."
    copy = f"Or use {best.config_file}, in the report's folder: it is a copy of your config with {lines} made."
    return Opening(sentences, action, best.config, copy if best.config_file else "")


def _of_a_file(report: Report, best: Workaround | None) -> Opening:
    """The table of faults tells the remedies, so they are told here only where they change how the file is used."""
    if best and not report.usage:
        return Opening([], f"{best.summary}.", best.config, "")
    file = PurePosixPath(best.script).name if best and best.script else report.fixed
    action = f"Use {file} in place of {report.models[0].name}{':' if report.usage else '.'}"
    is_split = best and best.script and best.share is not None
    return Opening([], action, report.usage, f"{best.summary}." if best and is_split else "")


def _what_happened(report: Report, failure: Failure) -> str:
    place = report.ran_on.get("target", "the device")
    if failure.stage in _BEFORE_THE_MODEL:
        return f"The software for {place} {_WHAT[report.verdict]} before it has read the model."
    if failure.stage in _PREPARING:
        return f"Getting {report.models[0].name} ready for {place} {_WHAT[report.verdict]}."
    if failure.stage == "emulate":
        return (
            f"{report.models[0].name} {_WHAT[report.verdict]} when it is computed with 16-bit numbers, as an NPU does."
        )
    return f"Running {report.models[0].name} on {place} {_WHAT[report.verdict]}."


def _how_far_it_was_shown(way: Workaround) -> str:
    if way.route == "device":
        return "Nothing that was tried makes it run there, but it did run on another device."
    if way.verified_stage == "emulate":
        return "There is a way around it: with this change the whole model compiled, and was right in an emulation."
    if way.verified_stage == "compile":
        return "There is a way around it: with this change the whole model compiled, but it was not run."
    return "There is a way around it: with this change the whole model ran."
