"""Finds the formulas that exporters spell out node by node: norms, softmax and softplus."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import FLOAT_TYPES, all_nodes, constant_of, dims
from npudoctor.graph.rewrites.replacing import remove_unused
from npudoctor.graph.rewrites.site import given, maker, readers

NORMS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", "InstanceNormalization")
WITH_EPSILON = (*NORMS, "GroupNormalization")
_DEFAULT_EPSILON = 1e-5
_KEEPS_NUMBERS = ("Identity", "Cast", "Reshape", "Unsqueeze", "Expand")


@dataclass(frozen=True)
class Formula:
    x: ir.Value
    nodes: tuple[ir.Node, ...]  # in order; nothing else reads what those before the last give

    @property
    def result(self) -> ir.Value:
        return self.nodes[-1].outputs[0]


@dataclass(frozen=True)
class Norm(Formula):
    """x / Sqrt(reduction(x * x) + epsilon)"""

    reduction: ir.Node
    epsilon: float

    @property
    def is_centred(self) -> bool:
        difference = maker(uncast(self.x), "Sub")
        mean = maker(difference.inputs[1], "ReduceMean") if difference else None
        return bool(difference and mean and uncast(first(mean)) is uncast(first(difference)))

    @property
    def is_along_last_axis(self) -> bool:
        return axes_of(self.reduction) in ([-1], [len(dims(self.x) or ()) - 1])


def first(node: ir.Node) -> ir.Value:
    assert node.inputs[0] is not None
    return node.inputs[0]


def uncast(value: ir.Value) -> ir.Value:
    """Returns the float that this one is a copy of."""
    while (node := maker(value, "Cast", "Identity")) and first(node).dtype in FLOAT_TYPES:
        value = first(node)
    return value


def scalar(value: ir.Value | None) -> float | None:
    """Returns the number in a constant of one element."""
    if value is None or (value.const_value is not None and value.const_value.size != 1):
        return None
    array = constant_of(uncast(value))
    return float(array.item()) if array is not None and array.size == 1 else None


def other_input(node: ir.Node, value: ir.Value) -> ir.Value | None:
    return node.inputs[1] if node.inputs[0] is value else node.inputs[0]


def only_reader(value: ir.Value, *op_types: str) -> ir.Node | None:
    nodes = readers(value, *op_types)
    return nodes[0] if len(nodes) == 1 else None


def axes_of(reduction: ir.Node) -> list[int] | None:
    """Returns a reduction's axes as they are written, if they are constant and not left out."""
    if "axes" in reduction.attributes:
        return list(reduction.attributes["axes"].as_ints()) or None
    array = constant_of(reduction.inputs[1]) if len(reduction.inputs) > 1 else None
    return None if array is None else array.reshape(-1).tolist() or None


def squared(value: ir.Value) -> ir.Value | None:
    """Returns what this value is the square of."""
    node = maker(value, "Mul", "Pow")
    is_square = node and (node.inputs[0] is node.inputs[1] if node.op_type == "Mul" else scalar(node.inputs[1]) == 2)
    return first(node) if node and is_square else None


def divides(value: ir.Value) -> bool:
    """Says whether a node divides by this very value."""
    return any((node.op_type, position) in (("Div", 1), ("Reciprocal", 0)) for node, position in value.uses())


def is_divisor(value: ir.Value) -> bool:
    """Says whether the smallest of its numbers matter as much as the largest."""
    waiting = [value]
    while waiting:
        for node, position in waiting.pop().uses():
            number = scalar(node.inputs[1]) if node.op_type in ("Pow", "Mul") and position == 0 else None
            is_power = node.op_type == "Pow" and number is not None
            if (node.op_type, position) in (("Div", 1), ("Reciprocal", 0), ("Log", 0)) or (
                is_power and (number or 0) < 0
            ):
                return True
            if number or (node.op_type in ("Sqrt", *_KEEPS_NUMBERS) and position == 0):
                waiting.append(node.outputs[0])
    return False


def guard_of(node: ir.Node) -> int | None:
    """Returns the position of the constant with which a node keeps a divisor from being zero."""
    if node.op_type not in ("Add", "Max", "Clip") or not is_divisor(node.outputs[0]):
        return None
    numbers = map(scalar, node.inputs[:2])
    return next((position for position, number in enumerate(numbers) if number is not None and number >= 0), None)


def epsilon_of(node: ir.Node) -> float | None:
    """Returns that constant, or the epsilon of a norm."""
    if node.op_type in WITH_EPSILON:
        return node.attributes.get_float("epsilon", _DEFAULT_EPSILON)
    position = guard_of(node)
    return None if position is None else scalar(node.inputs[position])


def set_epsilon(editor: Editor, node: ir.Node, epsilon: float) -> None:
    if (position := guard_of(node)) is None:
        node.attributes.add(ir.AttrFloat32("epsilon", epsilon))
        return
    old = given(node.inputs[position])
    numbers = np.full(old.shape.numpy() if old.shape else (), epsilon, given(old.dtype).numpy())
    node.replace_input_with(position, editor.constant(numbers))
    editor.insert_before(node)
    remove_unused([old])


def norms(model: ir.Model) -> Iterator[Norm]:
    for node in list(all_nodes(model)):
        if node.op_type in ("ReduceMean", "ReduceSum") and not node.domain and (norm := _norm(node)):
            yield norm


def softmaxes(model: ir.Model) -> Iterator[Formula]:
    """Exp(x) / ReduceSum(Exp(x))"""
    for node in list(all_nodes(model)):
        if node.op_type == "Div" and (power := maker(node.inputs[0], "Exp")):
            total, is_private = maker(node.inputs[1], "ReduceSum"), len(readers(first(node), "Div", "ReduceSum")) == 2
            if total and is_private and first(total) is first(node) and _keeps_axes(total, node):
                yield Formula(first(power), (power, total, node))


def softpluses(model: ir.Model) -> Iterator[Formula]:
    """Log(1 + Exp(x))"""
    for node in list(all_nodes(model)):
        if node.op_type == "Exp" and (add := only_reader(node.outputs[0], "Add")):
            log = only_reader(add.outputs[0], "Log")
            if log and scalar(other_input(add, node.outputs[0])) == 1:
                yield Formula(first(node), (node, add, log))


def _keeps_axes(reduction: ir.Node, reader: ir.Node) -> bool:
    is_private = only_reader(reduction.outputs[0], reader.op_type) is reader
    return bool(is_private and axes_of(reduction) and reduction.attributes.get_int("keepdims", 1))


def _norm(reduction: ir.Node) -> Norm | None:
    x, square = squared(first(reduction)), first(reduction).producer()
    following = only_reader(reduction.outputs[0], "Add", "Sqrt", "Pow")
    if not (x and square and following and only_reader(first(reduction), reduction.op_type)):
        return None
    nodes: list[ir.Node] = [square, reduction]
    epsilon: float | None = 0.0
    if following.op_type == "Add":
        epsilon = scalar(other_input(following, reduction.outputs[0]))
        nodes.append(following)
    division = _division(x, nodes[-1].outputs[0])
    if epsilon is None or epsilon < 0 or not division or not _keeps_axes(reduction, following):
        return None
    return Norm(x, (*nodes, *division), reduction, epsilon)


def _division(x: ir.Value, variance: ir.Value) -> list[ir.Node]:
    """The nodes that divide x by the root of the variance, in any of the usual ways."""
    root = only_reader(variance, "Sqrt", "Pow")
    if root is None or (root.op_type == "Pow" and scalar(root.inputs[1]) != -0.5):
        return []
    nodes = [root]
    if root.op_type == "Sqrt":
        inverse = only_reader(root.outputs[0], "Div", "Reciprocal")
        if inverse is None or inverse.inputs[-1] is not root.outputs[0]:
            return []
        nodes.append(inverse)
        if inverse.op_type == "Div" and scalar(inverse.inputs[0]) != 1:
            return nodes if uncast(first(inverse)) is uncast(x) else []
    product = only_reader(nodes[-1].outputs[0], "Mul")
    factor = other_input(product, nodes[-1].outputs[0]) if product else None
    return [*nodes, product] if product and factor and uncast(factor) is uncast(x) else []
