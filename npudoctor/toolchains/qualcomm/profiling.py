"""Reads the memory traffic that Qualcomm's compiler counts, and the cycles that its NPU does."""

import re
from collections import Counter
from collections.abc import Sequence

from npudoctor.core.profiler import PROFILE, Profiler
from npudoctor.core.target import Target
from npudoctor.core.trial import Trial
from npudoctor.profiles.recording import Purpose, Recording, Task, Traffic, end_to_end

_NODE = re.compile(r"(.*?)[: ]OpId_\d+ \(cycles\)")
_COLUMNS = ("Message", "Time", "Event Identifier")
_WHOLE = "Accelerator (execute) time"


class QualcommProfiler(Profiler):
    def profiled_on(self, target: Target) -> Sequence[Target]:
        return [target]

    def recording(self, target: Target, trial: Trial) -> Recording | None:
        match trial.info.get(PROFILE):
            case {"format": "traffic", "bytes": counts}:
                sums = Counter[str]()
                for kind, size in counts:  # once for each part of the model
                    sums[kind] += size
                if sums.keys() >= {"read_total", "write_total", "spill"}:
                    return Recording(
                        "compiler", traffic=Traffic(sums["read_total"], sums["write_total"], sums["spill"])
                    )
            case {"format": "cycles", "runs": runs, "rows": [header, *rows]} if set(_COLUMNS) <= set(header):
                if tasks := _tasks([dict(zip(header, row, strict=False)) for row in rows], runs):
                    return Recording("measured", end_to_end(tasks))
        return None

    def why_no_profile(self, target: Target, trial: Trial | None) -> str:
        what = "its memory traffic" if target.platform else "the cycles of each node"
        return f"This release of Qualcomm's stack did not tell {what} in a format that npudoctor knows."

    def profile_notes(self, target: Target, profiled_on: Target, trial: Trial) -> Sequence[str]:
        if target.platform:
            return ["Qualcomm's compiler estimates no time, and its simulator's says nothing of the NPU's."]
        return ["Qualcomm counts cycles, so the NPU's time is shared out by those. Nodes on the CPU are not in it."]


def _tasks(rows: Sequence[dict[str, str]], runs: int) -> list[Task]:
    """The rows of every run follow each other."""
    cycles, microseconds = Counter[str](), 0
    for message, time, event in ([row.get(column, "") for column in _COLUMNS] for row in rows):
        if time.isdigit() and message == "NODE" and (node := _NODE.fullmatch(event)):
            cycles[node[1]] += int(time)
        elif time.isdigit() and event == _WHOLE:
            microseconds += int(time)
    each = microseconds / runs / (cycles.total() or 1)
    return [Task([name], "", "npu", each * n, purpose=_purpose(name)) for name, n in cycles.items() if each]


def _purpose(name: str) -> Purpose:
    return "layout" if re.fullmatch(r"Transpose(_token_\d+)?", name) else "work"  # as ONNX Runtime names those it adds
