"""What an operator may hold in FP16 on the way to its result, where no cast around it can show that."""

import math
from collections.abc import Callable, Collection

import numpy as np
import onnx_ir as ir

from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import dims
from npudoctor.precision.arithmetic import Inside
from npudoctor.precision.patterns import NORMS, epsilon_of, first

Hold = Callable[[ir.Value], ir.Value]
_MEANS, _PRODUCTS = ("ReduceMean", "GlobalAveragePool"), ("Conv", "MatMul", "Gemm")
OPERATORS: dict[Inside, tuple[str, ...]] = {
    "means": _MEANS,
    "epsilon": NORMS,
    "norms": (*NORMS, "ReduceL2"),
    "products": _PRODUCTS,
}
_FEWEST_TERMS = 16


def sum_name(result: str) -> str:
    """Returns the name under which the sum behind a result is measured."""
    return f"{result} (the sum inside)"


def sum_power(node: ir.Node) -> int:
    """Returns the power of a node's first input that the sum inside it grows with."""
    return 1 if node.op_type in _MEANS else 2


def inner_sum(editor: Editor, node: ir.Node, kinds: Collection[Inside]) -> ir.Value | None:
    """Makes the sum that is larger than the node's result, if it has one of those kinds."""
    y = node.outputs[0]
    if y.dtype != ir.DataType.FLOAT:
        return None
    if "means" in kinds and node.op_type in _MEANS:
        return editor.op("Mul", y, _ratio(editor, first(node), y))
    if "norms" in kinds and node.op_type == "ReduceL2":
        return editor.op("Mul", y, y)
    if "norms" in kinds and (axes := _norm_axes(node)):
        return _sum_of_squares(editor, _centred(editor, node, axes), axes)
    return None


def result_with(editor: Editor, node: ir.Node, kinds: Collection[Inside], hold: Hold) -> ir.Value | None:
    """Makes the node's result again, from inner values that pass through `hold`. None if it has none."""
    y = node.outputs[0]
    if y.dtype != ir.DataType.FLOAT:
        return None
    if ("norms" in kinds or "epsilon" in kinds) and (axes := _norm_axes(node)):
        return _normalized(editor, node, axes, kinds, hold)
    if total := inner_sum(editor, node, kinds):
        if node.op_type in _MEANS:
            return editor.op("Div", hold(total), _ratio(editor, first(node), y))
        return editor.op("Sqrt", hold(total))
    if "products" in kinds and (terms := _terms(node)) >= _FEWEST_TERMS:
        # Each addition rounds a sum that is on average half made. Such errors grow as the root of their number.
        lost = editor.op("Mul", editor.op("Sub", hold(y), y), _number(editor, math.sqrt(terms / 2)))
        return editor.op("Add", y, lost)
    return None


def _number(editor: Editor, number: float) -> ir.Value:
    return editor.constant(np.array(number, np.float32))


def _ratio(editor: Editor, x: ir.Value, reduced: ir.Value) -> ir.Value:
    return editor.op("Div", *(editor.op("Cast", editor.op("Size", v), to=ir.DataType.FLOAT) for v in (x, reduced)))


def _norm_axes(node: ir.Node) -> list[int]:
    if node.op_type not in NORMS:
        return []
    start = 2 if node.op_type == "InstanceNormalization" else node.attributes.get_int("axis", -1)
    return list(range(start, 0 if start < 0 else len(dims(first(node)) or ())))


def _centred(editor: Editor, node: ir.Node, axes: list[int]) -> ir.Value:
    if node.op_type in ("RMSNormalization", "SimplifiedLayerNormalization"):
        return first(node)
    return editor.op("Sub", first(node), editor.along("ReduceMean", first(node), axes))


def _sum_of_squares(editor: Editor, x: ir.Value, axes: list[int]) -> ir.Value:
    return editor.along("ReduceSum", editor.op("Mul", x, x), axes)


def _normalized(editor: Editor, node: ir.Node, axes: list[int], kinds: Collection[Inside], hold: Hold) -> ir.Value:
    x = _centred(editor, node, axes)
    total = _sum_of_squares(editor, x, axes)
    variance = editor.op("Div", hold(total) if "norms" in kinds else total, _ratio(editor, x, total))
    epsilon = _number(editor, epsilon_of(node) or 0)
    result = editor.op("Add", variance, hold(epsilon) if "epsilon" in kinds else epsilon)
    result = editor.op("Div", x, editor.op("Sqrt", result))
    for operator, parameter in zip(("Mul", "Add"), node.inputs[1:], strict=False):
        if parameter is not None:
            if node.op_type == "InstanceNormalization":
                parameter = editor.op("Reshape", parameter, editor.integers([-1] + [1] * len(axes)))
            result = editor.op(operator, result, parameter)
    return result


def _terms(node: ir.Node) -> int:
    """How many products go into each result, or 0 if that is not known."""
    if node.op_type not in _PRODUCTS or node.inputs[1] is None:
        return 0
    left, right = dims(first(node)) or [None], dims(node.inputs[1]) or [None]
    if node.op_type == "Conv":
        sizes = right[1:]
    elif node.op_type == "Gemm":
        sizes = [right[-1 if node.attributes.get_int("transB", 0) else 0]]
    else:
        sizes = left[-1:] if isinstance(left[-1], int) else right[-2:-1]
    return math.prod(size if isinstance(size, int) else 0 for size in sizes)
