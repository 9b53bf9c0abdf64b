"""How near each layer comes to FP16's limit, measured in FP32 on the CPU."""

import math

import onnx

from npudoctor.diagnosis.findings import Findings, Headroom
from npudoctor.diagnosis.instrument import run_tapped, tapped
from npudoctor.diagnosis.planner import Planner
from npudoctor.models import graphs
from npudoctor.models.editing import Editor
from npudoctor.models.feeds import is_go_net
from npudoctor.models.model import KataGoModel, Model
from npudoctor.settings import Settings
from npudoctor.text import count

FP16_MAX = 65504
_SAFE_MARGIN = 4  # real games reach further than a few made-up positions
_LARGEST_REPORTED = 3e38  # JSON has no infinity
_MOST_LAYERS = 4000


def check_headroom(planner: Planner, model: Model, settings: Settings, findings: Findings) -> None:
    can_scale = isinstance(model, KataGoModel) and model.net.takes_scale8
    advised = [found.settings.get("scale8") for found in findings.workarounds]
    for scale8 in (True, False) if can_scale else (None,):
        variant = settings.changed({"batch": 1} if isinstance(model, KataGoModel) else {})
        headroom = _measure(planner, model, variant if scale8 is None else variant.changed({"scale8": scale8}), scale8)
        if not headroom:
            findings.not_tested.append("FP16 headroom: the model could not be run on the CPU.")
            return
        findings.headroom.append(headroom)
        if scale8 is False and any(peak > FP16_MAX for _, peak in headroom.layers):
            for found in findings.workarounds:
                found.overflows = found.settings.get("scale8") is False
        unit = "position" if is_go_net(model.draft(variant).proto.graph) else "input"
        _describe(headroom, count(headroom.feeds, unit), scale8 in (None, settings.scale8, *advised), findings)


def _describe(headroom: Headroom, tried: str, in_use: bool, findings: Findings) -> None:
    name, peak = max(headroom.layers, key=lambda layer: layer[1])
    margin = FP16_MAX / max(peak, 1e-30)
    first = next(((name, peak) for name, peak in headroom.layers if peak > FP16_MAX), None)
    if first:
        text = f"node {first[0]!r} reaches {first[1]:.3g}, past FP16's limit of {FP16_MAX}"
    else:
        times = f"{margin:,.{int(margin < 100)}f} times"
        text = f"the largest value is {peak:,.1f}, at {name!r}: {times} below FP16's limit"
    if headroom.scale8 is False:
        safety = "safe" if margin >= _SAFE_MARGIN else "not safe" if first else "within range, but with a thin margin,"
        text = f"Skipping scale8 is {safety} on the {tried} tried: {text}."
    else:
        risk = " A device that computes in FP16, as an NPU does, may overflow there." if first else ""
        text = f"FP16{' with scale8' if headroom.scale8 else ''}, on {tried}: {text}.{risk}"
    (findings.warnings if in_use and margin < _SAFE_MARGIN else findings.notes).append(text)


def _measure(planner: Planner, model: Model, settings: Settings, scale8: bool | None) -> Headroom | None:
    def peak(editor: Editor, name: str) -> str:
        return editor.op("ReduceMax", editor.op("Abs", editor.op("Cast", name, to=onnx.TensorProto.FLOAT)), keepdims=0)

    graph = planner.lab.store.save(model.draft(settings))
    layers, feeds = _layers_at_risk(graph.proto), planner.feeds(graph, settings)
    purpose = "FP16 headroom" + ("" if scale8 is None else f", scale8 {'on' if scale8 else 'off'}")
    runs = run_tapped(planner.lab, settings, feeds, purpose, tapped(graph.proto, list(layers), [peak]))
    if not runs:
        return None
    peaks = []
    for value, name in layers.items():
        seen = [float(run[value][0]) for run in runs]
        peaks.append(
            (name, float(f"{min(max((n for n in seen if not math.isnan(n)), default=0), _LARGEST_REPORTED):.5g}"))
        )
    step = math.ceil(len(peaks) / _MOST_LAYERS)  # a huge graph keeps the worst of each stretch
    return Headroom(
        scale8=scale8, feeds=len(runs), layers=[_worst(peaks[i : i + step]) for i in range(0, len(peaks), step)]
    )


def _worst(layers: list[tuple[str, float]]) -> tuple[str, float]:
    return max(layers, key=lambda layer: min(layer[1], FP16_MAX + 1))


def _layers_at_risk(proto: onnx.ModelProto) -> dict[str, str]:
    """Each float value and its node's name, but for those whose overflow would change nothing."""
    types, readers = graphs.value_types(proto), graphs.readers(proto.graph)

    def is_float(name: str) -> bool:
        return name in types and types[name].type.tensor_type.elem_type in graphs.FLOAT_TYPES

    def saturates(name: str) -> bool:
        return bool(readers[name]) and all(
            node.op_type in ("Tanh", "Sigmoid") or (node.op_type == "Softplus" and saturates(node.output[0]))
            for node in readers[name]
        )

    return {
        name: graphs.label(node)
        for node in proto.graph.node
        for name in node.output
        # An integer sum that is cast only to be scaled down stays an integer on the device.
        if is_float(name) and not saturates(name) and not (node.op_type == "Cast" and not is_float(node.input[0]))
    }
