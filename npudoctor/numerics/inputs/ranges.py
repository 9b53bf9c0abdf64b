"""Interval analysis: what the values inside a graph can be, given what its inputs are."""

import contextlib
import math
from collections.abc import Mapping

import onnx_ir as ir

from npudoctor.graph.arithmetic import Shapes
from npudoctor.graph.arrays import Array
from npudoctor.graph.queries import constant_of, dims, is_static, tensor_attributes
from npudoctor.numerics.inputs import intervals
from npudoctor.numerics.inputs.intervals import ANY, RULES, TRUTH, Interval, hull, point

# These give only numbers of their first input, or numbers between them.
MOVES = {
    *("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice", "Split", "Expand", "Tile"),
    *("Gather", "GatherElements", "GatherND", "Compress", "Dropout", "DepthToSpace", "SpaceToDepth", "Resize"),
    *("ReduceMax", "ReduceMin", "ReduceMean", "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"),
}
CASTS = {"Cast", "CastLike"}
SUMS = {"ReduceSum", "CumSum"}
_PLACES = {"ArgMax", "ArgMin", "NonZero", "Shape"}  # none of their numbers is over their input's longest side
_OPENVINO_NAMES = {"Convert": "Cast", "Multiply": "Mul", "Subtract": "Sub", "Divide": "Div", "FloorMod": "Mod"}
_LARGEST_CONSTANT = 2**16
_DEEPEST = 100


def operator_of(node: ir.Node) -> str:
    """Returns a node's operator, by ONNX's name for it."""
    return _OPENVINO_NAMES.get(node.op_type, node.op_type)


def is_integer(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_integer()


def range_of_type(dtype: ir.DataType | None) -> Interval:
    if dtype == ir.DataType.BOOL:
        return TRUTH
    return Interval(int(dtype.min), int(dtype.max)) if dtype is not None and dtype.is_integer() else ANY


def small_constant(value: ir.Value | None) -> Array | None:
    """Returns a constant's numbers, also behind a cast, unless reading them would be costly."""
    if value is None or (value.const_value is not None and value.const_value.size > _LARGEST_CONSTANT):
        return None
    if (node := value.producer()) and operator_of(node) in (*CASTS, "Identity"):
        return small_constant(node.inputs[0])
    array = constant_of(value)
    return array if array is not None and array.size and array.dtype.kind in "fiub" else None


def span(array: Array) -> Interval:
    low, high = array.min().item(), array.max().item()
    return ANY if low != low else Interval(low + 0, high + 0)  # which turns truth into a number


def passes_on(node: ir.Node, place: int) -> bool:
    """Says whether the interval of this input bears on that of the node's result."""
    operator = operator_of(node)
    if operator in (*MOVES, *CASTS, *SUMS, "Pad"):
        return place == 0
    return operator in (*RULES, "Mod", "Where", "Clip", "BitShift")


class Ranges:
    """Works out only what it is asked for. An integer's interval is that before any wrapping."""

    def __init__(self, given: Mapping[ir.Value, Interval], shapes: Shapes) -> None:
        self._known = dict(given)
        self._longest = max((size for shape in shapes.values() for size in shape), default=1)

    def of(self, value: ir.Value | None, depth: int = 0) -> Interval:
        if value is None or depth > _DEEPEST:
            return ANY
        if value not in self._known:
            if (constant := small_constant(value)) is not None:
                self._known[value] = span(constant)
            else:
                node = value.producer()
                found = self._result(node, value, depth + 1) if node and node.inputs else ANY
                self._known[value] = TRUTH if found == ANY and value.dtype == ir.DataType.BOOL else found
        return self._known[value]

    def _result(self, node: ir.Node, value: ir.Value, depth: int) -> Interval:
        def operand(place: int, default: Interval = ANY) -> Interval:
            given = node.inputs[place] if place < len(node.inputs) else None
            return default if given is None else self.of(given, depth)

        operator = operator_of(node)
        if operator in _PLACES or (operator, value.index()) == ("TopK", 1):
            return Interval(0, self._longest_side(node.inputs[0]))
        if operator in MOVES and (value.index() == 0 or operator == "Split"):
            return operand(0)
        if operator in CASTS:
            return _cast(operand(0), value)
        if operator in SUMS:
            return intervals.multiply(operand(0), Interval(1, self._longest_side(node.inputs[0])))
        if (divisor := _spelled_out_modulus(node)) is not None:
            return intervals.remainder(operand(0), self.of(divisor, depth), is_integer(value))
        match operator:
            case "Mul" if node.inputs[0] is node.inputs[-1]:
                return intervals.power(operand(0), point(2))
            case "Div" if is_integer(value):
                return intervals.divide_integers(operand(0), operand(1))
            case "Mod":
                return intervals.remainder(operand(0), operand(1), is_integer(value))
            case "BitShift":
                return _shifted(operand(0), operand(1), node.attributes.get_string("direction") == "LEFT")
            case "Where":
                return {point(1): operand(1), point(0): operand(2)}.get(operand(0)) or hull([operand(1), operand(2)])
            case "Clip":
                low, high = (point(node.attributes.get_float(*end)) for end in (("min", -math.inf), ("max", math.inf)))
                return intervals.minimum(intervals.maximum(operand(0), operand(1, low)), operand(2, high))
            case "Pad":
                return hull([operand(0), operand(2, point(0))])
            case "Range":
                return hull([operand(0), operand(1)])
            case "ConstantOfShape":
                return next((span(tensor.numpy()) for tensor in tensor_attributes(node).values()), point(0))
        with contextlib.suppress(KeyError, TypeError):  # no rule, or not the inputs that this operator has in ONNX
            return RULES[operator](*map(operand, range(len(node.inputs))))
        return ANY

    def _longest_side(self, value: ir.Value | None) -> int:
        sizes = [size for size in (dims(value) if value else None) or [] if isinstance(size, int)]
        return max([*sizes, 1 if value and is_static(value) else self._longest])


def _cast(before: Interval, result: ir.Value) -> Interval:
    if result.dtype == ir.DataType.BOOL:
        return intervals.opposite(intervals.equal(before, point(0)))
    return intervals.truncate(before) if is_integer(result) else before


def _shifted(number: Interval, bits: Interval, left: bool) -> Interval:
    if not Interval(0, 64).holds(bits):
        return ANY
    factor = Interval(2**bits.low, 2**bits.high)
    return intervals.multiply(number, factor) if left else intervals.divide_integers(number, factor)


def _spelled_out_modulus(node: ir.Node) -> ir.Value | None:
    """Returns c, if the node is x - x // c * c. Intervals alone would miss that both x are the same."""
    product = node.inputs[-1].producer() if operator_of(node) == "Sub" and node.inputs[-1] else None
    if not product or operator_of(product) != "Mul" or len(product.inputs) != 2:
        return None
    for quotient, factor in (product.inputs[:2], product.inputs[1::-1]):
        division = quotient.producer() if quotient else None
        is_whole = quotient is not None and is_integer(quotient)
        while division and operator_of(division) in ("Floor", *CASTS) and division.inputs[0]:
            is_whole |= operator_of(division) == "Floor"
            division = division.inputs[0].producer()
        if is_whole and division and operator_of(division) == "Div" and division.inputs[0] is node.inputs[0]:
            divisor, again = small_constant(division.inputs[1]), small_constant(factor)
            if division.inputs[1] is factor or (
                divisor is not None and again is not None and span(divisor) == span(again)
            ):
                return factor
    return None
