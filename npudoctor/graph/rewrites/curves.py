"""Recognises Mish, Swish and GELU however they are spelled, by the numbers that a group of nodes gives.

Only analytic operators count, so two formulas that agree at many points agree at all.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.foresight import known_size
from npudoctor.graph.queries import FLOAT_TYPES, constant_of, dims

_erf = np.vectorize(math.erf)
_ARITHMETIC: dict[str, Callable[..., Array]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power},
    **{"Neg": np.negative, "Reciprocal": np.reciprocal, "Log": np.log},
}
_BENDS: dict[str, Callable[..., Array]] = {
    "Exp": np.exp,
    "Tanh": np.tanh,
    "Erf": _erf,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(0, x),
}
_OPERATORS = _ARITHMETIC | _BENDS
_MOST_NODES = 14
_POINTS = np.array([*np.linspace(-12.1, 12.3, 41), -0.03, 0.02, -30, 30])
TANH_GAIN, CUBE_GAIN = math.sqrt(2 / math.pi), 0.044715


class Kind(NamedTuple):
    """An activation, as its argument times a gate."""

    name: str
    gate: Callable[[Array], Array]


MISH = Kind("Mish", lambda u: np.tanh(np.logaddexp(0, u)))
SWISH = Kind("Swish", _BENDS["Sigmoid"])
GELU = Kind("GELU", lambda u: (1 + _erf(u / math.sqrt(2))) / 2)
TANH_GELU = Kind("GELU", lambda u: (1 + np.tanh(TANH_GAIN * (u + CUBE_GAIN * u**3))) / 2)


class Curve(NamedTuple):
    """The last of the nodes gives outer * x * gate(inner * x)."""

    kind: Kind
    x: ir.Value
    inner: float
    outer: float
    nodes: Sequence[ir.Node]  # in order; nothing else reads what those before the last give


def curve_ending_at(last: ir.Node) -> Curve | None:
    """Returns the one of fewest nodes."""
    if last.op_type not in ("Mul", "Div", "Add") or last.domain or last.outputs[0].dtype not in FLOAT_TYPES:
        return None
    for x in _ancestors(last):
        nodes = _between(x, last)
        if nodes and any(node.op_type in _BENDS for node in nodes) and (curve := _fitted(x, nodes)):
            return curve
    return None


def number_in(value: ir.Value | None) -> float | None:
    """Returns the number in a constant of one element."""
    if value is None or known_size(value) != 1 or (array := constant_of(value)) is None:
        return None
    return float(array.item()) if array.size == 1 else None


def _ancestors(last: ir.Node) -> Iterator[ir.Value]:
    """The nearest first."""
    nodes = [last]
    for node in nodes:
        for value in dict.fromkeys(node.inputs):
            if value is not None and number_in(value) is None:
                yield value
                if (source := _elementwise_maker(value)) and source not in nodes and len(nodes) < _MOST_NODES:
                    nodes.append(source)


def _elementwise_maker(value: ir.Value) -> ir.Node | None:
    node = value.producer()
    return node if node is not None and node.op_type in _OPERATORS and not node.domain else None


def _between(x: ir.Value, last: ir.Node) -> list[ir.Node]:
    """The nodes that make the last one's result from x and numbers alone, or none."""
    nodes: list[ir.Node] = []

    def reach(value: ir.Value | None, depth: int) -> bool:
        if value is None or value is x:
            return value is x
        if number_in(value) is not None:  # one of a higher rank would change the shape
            return len(dims(value) or ()) <= len(dims(x) or ())
        node = _elementwise_maker(value)
        if node is None or node.graph is not last.graph or depth > _MOST_NODES:
            return False
        if node not in nodes:
            if not all(reach(source, depth + 1) for source in node.inputs):
                return False
            nodes.append(node)
        return len(nodes) <= _MOST_NODES

    if not reach(last.outputs[0], 0):
        return []
    inside = (node.outputs[0] for node in nodes[:-1])
    return (
        nodes if all(set(value.consumers()) <= set(nodes) and not value.is_graph_output() for value in inside) else []
    )


def _fitted(x: ir.Value, nodes: Sequence[ir.Node]) -> Curve | None:
    """The inner factor is one of the constants, or follows from one as in Erf(x / 1.41) and Tanh(x / 2)."""
    numbers = [number for node in nodes for value in node.inputs if (number := number_in(value))]
    factors = [factor for number in [1, *numbers] for factor in (abs(number), 1 / abs(number))]
    dtype = nodes[-1].outputs[0].dtype
    tolerance = 2e-3 if dtype == ir.DataType.FLOAT16 else 1e-6 if dtype == ir.DataType.FLOAT else 1e-12
    fits = []
    for inner in dict.fromkeys(factor * more for more in (1, 2, math.sqrt(2)) for factor in factors):
        with np.errstate(all="ignore"):
            gates = _evaluated(x, nodes, _POINTS / inner) / (_POINTS / inner)
            errors = {
                kind: np.abs(gates / gates[-1] - kind.gate(_POINTS)).max() for kind in (MISH, SWISH, GELU, TANH_GELU)
            }
        fits += [
            (error, Curve(kind, x, inner, gates[-1], nodes)) for kind, error in errors.items() if error < tolerance
        ]
    if not fits:
        return None
    curve = min(fits, key=lambda fit: fit[0])[1]
    inner, outer = (1 if abs(factor - 1) < tolerance else float(factor) for factor in (curve.inner, curve.outer))
    return curve._replace(inner=inner, outer=outer)


def _evaluated(x: ir.Value, nodes: Sequence[ir.Node], points: Array) -> Array:
    values: dict[ir.Value | None, Array] = {x: points}
    for node in nodes:
        given = (values[value] if value in values else np.float64(number_in(value)) for value in node.inputs)
        values[node.outputs[0]] = _OPERATORS[node.op_type](*given)
    return values[nodes[-1].outputs[0]]
