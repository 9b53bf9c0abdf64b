"""Reads ONNX Runtime's profiler."""

import re
from collections.abc import Sequence

import msgspec

from npudoctor.core.profiler import PROFILE, Profiler
from npudoctor.core.target import Target
from npudoctor.core.trial import Trial
from npudoctor.profiles.recording import Purpose, Recording, Task, Unit, end_to_end
from npudoctor.toolchains.onnxruntime.providers import CPU_PROVIDER

_ON_THE_HOST = (CPU_PROVIDER, "XnnpackExecutionProvider", "")
_LAYOUTS = re.compile(r"Transpose|Reorder(In|Out)put")


class _Run(msgspec.Struct):
    nodes: list[tuple[str, str, str, float]]  # each one's name, operator, provider, and time on the host
    kernels: list[tuple[str, str, float]]  # each one's node, operator, and time on the device


class RuntimeProfiler(Profiler):
    def profiled_on(self, target: Target) -> Sequence[Target]:
        return [target]

    def recording(self, target: Target, trial: Trial) -> Recording | None:
        """On the host, a node of a device only takes the time to launch it, which says nothing."""
        try:
            run = msgspec.convert(trial.info.get(PROFILE), _Run)
        except msgspec.ValidationError:
            return None
        on_host = [_task(name, op, "cpu", time) for name, op, provider, time in run.nodes if provider in _ON_THE_HOST]
        if not run.nodes or (len(on_host) < len(run.nodes) and not run.kernels):
            return None
        turns = {_node(name): turn for turn, (name, *_) in enumerate(run.nodes)}
        tasks = [*(_task(name, op, "gpu", time) for name, op, time in run.kernels), *on_host]
        return Recording("measured", end_to_end(sorted(tasks, key=lambda task: turns.get(task.names[0], len(turns)))))

    def why_no_profile(self, target: Target, trial: Trial | None) -> str:
        if not (trial and trial.info.get(PROFILE)):
            return "ONNX Runtime wrote no profile."
        return (
            f"This build of ONNX Runtime does not time the nodes on {target.label}: "
            "its profiler sees only their launches, or the whole model as one node."
        )


def _node(name: str) -> str:
    return name.removesuffix("_kernel_time")


def _task(name: str, operator: str, unit: Unit, microseconds: float) -> Task:
    purpose: Purpose = "layout" if _LAYOUTS.fullmatch(operator) else "work"
    return Task([_node(name)], operator, unit, microseconds, purpose="transfer" if "Memcpy" in operator else purpose)
