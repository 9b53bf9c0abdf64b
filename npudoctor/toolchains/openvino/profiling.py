"""Reads the schedule of Intel's NPU compiler, and OpenVINO's counters on a device."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from npudoctor.core.profiler import PROFILE, Profiler
from npudoctor.core.target import Target
from npudoctor.core.trial import Trial
from npudoctor.profiles.recording import Purpose, Recording, Task, Traffic, Unit, end_to_end

_UNITS: dict[str, Unit] = {"DPU": "matrix", "Shave": "vector", "SW": "vector", "DMA": "copy"}
_DEVICES: dict[str, Unit] = {"NPU": "npu", "GPU": "gpu", "CPU": "cpu"}
_IN_ONNX = {
    **dict.fromkeys(("Convolution", "GroupConvolution"), "Conv"),
    **dict.fromkeys(("ConvolutionBackpropData", "GroupConvolutionBackpropData", "Deconvolution"), "ConvTranspose"),
    **dict.fromkeys(("Convert", "Parameter", "Result"), "Cast"),  # a task of an input or an output converts it
    **{"Multiply": "Mul", "Divide": "Div", "Subtract": "Sub", "Power": "Pow", "SoftPlus": "Softplus"},
    **{"HSwish": "HardSwish", "HSigmoid": "HardSigmoid", "Select": "Where", "Interpolate": "Resize"},
    **{"FullyConnected": "MatMul", "ScaledDotProductAttention": "Attention", "MVN": "LayerNormalization"},
    **{"StridedSlice": "Slice", "VariadicSplit": "Split", "Clamp": "Clip", "AvgPool": "AveragePool"},
}
_FUSED_AS = {"rms": "RMSNormalization", "mvn": "LayerNormalization"}  # such a task keeps the type of one of its nodes
_REARRANGES = re.compile(r"memperm|permute|reorder", re.IGNORECASE)
_LEAST_PRICE = 0.002  # microseconds, which is two numbers on a vector core at its lowest price
_NEGLIGIBLE = {"vector": 2, "matrix": 4096, "copy": 0}  # numbers; the matrix engine's FP32 outputs have no price either
_ESTIMATE = (
    "The times are the compiler's own estimate, and no NPU ran the model. Against a real one, such estimates were "
    "right with no vector work, and up to 2.5 times off either way with it. Vector kernels have only "
    "placeholder prices, so the number of their tasks says more."
)


class _Event(NamedTuple):
    name: str
    unit: Literal["DPU", "Shave", "DMA"]
    cluster: str
    thread: int
    start: float
    microseconds: float
    source: str | None
    destination: str | None
    read: str | None
    written: str | None
    results: str | None


class _Schedule(msgspec.Struct, tag="schedule", tag_field="format"):
    total: float
    tasks: list[_Event]


class _Counters(msgspec.Struct, tag="counters", tag_field="format"):
    layers: list[tuple[str, str, str, float, float, list[str]]]


class IntelProfiler(Profiler):
    def profiled_on(self, target: Target) -> Sequence[Target]:
        return [target]

    def recording(self, target: Target, trial: Trial) -> Recording | None:
        match _sent(trial):
            case _Schedule(total, events) if events and not _is_in_parts(trial):
                tasks = list(map(_scheduled, events))
                end = max(task.start + task.microseconds for task in tasks)
                is_understood = math.isclose(end, total, rel_tol=0.02) and any("?t_" in e.name for e in events)
                return Recording("compiler", tasks, _traffic(events, trial)) if is_understood else None
            case _Counters(layers) if layers:
                return Recording("measured", end_to_end(_counted(target, *layer) for layer in layers))
        return None

    def why_no_profile(self, target: Target, trial: Trial | None) -> str:
        if not target.platform:
            return f"OpenVINO gave no counters for the {target.device}."
        if trial and _is_in_parts(trial):
            return (
                "The provider compiles the model in parts, and each schedule replaces the last. Try --runtime openvino."
            )
        problem = "wrote its schedule in a format that npudoctor does not know"
        if not (trial and trial.info.get(PROFILE)):
            problem = "wrote no schedule"
        return f"This release's NPU compiler {problem}. That of --openvino 2026.5.1 is known to work."

    def profile_notes(self, target: Target, profiled_on: Target, trial: Trial) -> Sequence[str]:
        if isinstance(schedule := _sent(trial), _Schedule):
            return [_ESTIMATE, *_about_lookups(schedule)]
        if profiled_on == target:
            return []
        return ["To ONNX Runtime's profiler the provider is one node, so OpenVINO's own API was profiled."]


def _sent(trial: Trial) -> _Schedule | _Counters | None:
    try:
        found: _Schedule | _Counters = msgspec.convert(trial.info.get(PROFILE), _Schedule | _Counters)
    except msgspec.ValidationError:
        return None
    return found


def _is_in_parts(trial: Trial) -> bool:
    return bool(trial.placement and trial.placement.parts > 1)


def _scheduled(event: _Event) -> Task:
    """Its name is NODE?t_TYPE, and then a step for each thing that the compiler did to it."""
    node, _, rest = event.name.partition("?t_")
    kind, *steps = rest.split("/")
    unit, size = _UNITS[event.unit], _size(event.written or event.results)
    is_fused = next((_FUSED_AS[step] for step in steps if step in _FUSED_AS), None)
    kernel = is_fused or _IN_ONNX.get(kind, kind)
    if unit == "vector" and any(step.startswith("softmax") for step in steps):
        kernel = "Softmax"
    is_free = event.microseconds < _LEAST_PRICE and size > _NEGLIGIBLE[unit] and "/prefetch_" not in rest
    is_priced = not _is_lookup(event) if unit == "copy" else not is_free
    lane = f"{unit} {event.cluster.lower().replace('(', '').rstrip(')')}.{event.thread}"
    return Task([node], kernel, unit, event.microseconds, event.start, lane, _purpose(event, kernel), size, is_priced)


def _purpose(event: _Event, kernel: str) -> Purpose:
    steps = event.name.partition("?t_")[2]
    if kernel == "Transpose" or (_REARRANGES.search(steps) and event.unit != "DMA"):
        return "layout"
    if event.unit != "DMA":
        return "work"
    if event.source == event.destination:
        return "layout"
    return "load" if event.source == "DDR" else "store"


def _is_lookup(event: _Event) -> bool:
    """A copy of some rows of a table is priced as one of the whole table."""
    return "chunks of" in (event.read or "") and _size(event.read) > 2 * _size(event.written)


def _size(shapes: str | None) -> int:
    """Of the first in a list such as [1x96x19x19xf16, ...]."""
    found = re.search(r"\[((?:\d+x)+)", shapes or "")
    return math.prod(map(int, found[1].rstrip("x").split("x"))) if found else 0


def _traffic(events: Sequence[_Event], trial: Trial) -> Traffic:
    read = sum(_size(event.written) for event in events if (event.source, event.destination) == ("DDR", "CMX"))
    stores = [event for event in events if (event.source, event.destination) == ("CMX", "DDR")]
    last = {event.name.partition("?t_")[0] for event in stores if "?t_Result" in event.name}
    last |= set(trial.info.get("shapes_as_read", ()))  # the layer that gives an output has its name
    spills = (event for event in stores if event.name.partition("?t_")[0] not in last)
    return Traffic(read, sum(_size(event.written) for event in stores), sum(_size(event.written) for event in spills))


def _about_lookups(schedule: _Schedule) -> list[str]:
    if not any(map(_is_lookup, schedule.tasks)):
        return []
    left_out = "It prices a look-up of a few rows as a copy of the whole table, which is left out here"
    return [f"The compiler's own total is {schedule.total / 1000:.2f} ms. {left_out}."]


def _counted(target: Target, name: str, kind: str, way: str, span: float, busy: float, fused: list[str]) -> Task:
    """On an NPU, a layer's span holds its waits for others."""
    device, kernel = _DEVICES[target.device[:3]], _IN_ONNX.get(kind, kind)
    unit = _UNITS.get(way, device) if device == "npu" else device
    purpose: Purpose = "layout" if kernel in ("Reorder", "Transpose") or unit == "copy" else "work"
    return Task(
        [name, *filter(None, fused)], kernel, unit, (busy or span) if device == "npu" else span, purpose=purpose
    )
