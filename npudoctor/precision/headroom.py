"""How near each layer comes to FP16's limits, measured in FP32."""

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.precision.arithmetic import LARGEST, Arithmetic
from npudoctor.precision.ranges import Run, ranges_in, saturating
from npudoctor.precision.rounding import Rounding
from npudoctor.precision.twin import Twin, prepared

_MOST_LAYERS = 4000


class Layer(NamedTuple):
    node: str
    peak: float  # of its results, and of the inputs and constants that it is the first to read
    typical: float  # the mean magnitude of its result


def layers_of(model: ir.Model, arithmetic: Arithmetic, feeds: Sequence[Feed], run: Run) -> list[Layer] | None:
    """Returns the nodes that hold something in FP16, in order, or None if the CPU cannot run the model."""
    model = prepared(model) if model.functions else model
    twin = Twin(model)
    rounding, order = Rounding(twin, arithmetic), {node: index for index, node in enumerate(twin.labels)}
    held = {
        name: (node, value.producer() is node)
        for value, name in twin.names.items()
        if rounding.is_held(value) and (node := twin.node_of(value))
    }
    if (ranges := ranges_in(twin, feeds, run, (), weights=False)) is None:
        return None
    harmless, layers = saturating(model, ranges), dict[ir.Node, Layer]()
    for name, (node, is_result) in held.items():
        if name in ranges and name not in harmless:
            seen, so_far = ranges[name], layers.get(node, Layer(twin.labels[node], 0, 0))
            typical = seen.typical if is_result else so_far.typical or seen.typical
            layers[node] = Layer(so_far.node, _brief(max(seen.peak, so_far.peak)), _brief(typical))
    found = [layers[node] for node in sorted(layers, key=order.__getitem__)]
    step = 1 + len(found) // _MOST_LAYERS  # a huge graph keeps the worst of each stretch
    return [max(found[start : start + step], key=_up_to_overflow) for start in range(0, len(found), step)]


def _brief(number: float) -> float:
    return float(f"{number:.6g}")


def _up_to_overflow(layer: Layer) -> float:
    """So that the first to overflow is the worst, or else the largest."""
    return min(layer.peak, LARGEST + 1)
