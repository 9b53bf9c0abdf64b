"""Along which axes each operator combines values, and how far a window looks.

An operator that is not listed here is never taken to be harmless.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.foresight import Foresight
from npudoctor.graph.queries import constant_of, reads
from npudoctor.graph.static import data_values

ShapeOf = Callable[[ir.Value], tuple[int, ...]]

CONVOLUTIONS = ("Conv", "ConvInteger", "FusedConv", "ConvTranspose")
WINDOWS = (*CONVOLUTIONS, "MaxPool", "AveragePool", "LpPool")
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
RESIZES = ("Resize", "Upsample")
RECURRENT = ("LSTM", "GRU", "RNN")
_POINTWISE = {
    *("Abs", "Acos", "Acosh", "Add", "And", "Asin", "Asinh", "Atan", "Atanh", "BatchNormalization", "BiasGelu"),
    *("BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Cast", "CastLike", "Ceil", "Celu", "Clip"),
    *("Cos", "Cosh", "DequantizeLinear", "Div", "Dropout", "Elu", "Equal", "Erf", "Exp", "FastGelu", "Floor", "Gelu"),
    *("Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "Identity", "IsInf", "IsNaN", "LeakyRelu", "Less"),
    *("LessOrEqual", "Log", "Max", "Mean", "Min", "Mish", "Mod", "Mul", "Neg", "Not", "OneHot", "Or", "PRelu", "Pow"),
    *("QuantizeLinear", "QuickGelu", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh"),
    *("Softplus", "Softsign", "Sqrt", "Sub", "Sum", "Swish", "Tan", "Tanh", "ThresholdedRelu", "Where", "Xor"),
}
_KEEP_NEIGHBOURS = ("Transpose", "Expand", "DepthToSpace", "SpaceToDepth")
_PICK_PLACES = ("Concat", "Split", "Slice", "Pad", "Tile", "Gather", "GatherElements", "GatherND", "Trilu")
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_FROM_AXIS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_LAST_AXIS = ("MatMulNBits", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
_FIRST_SOFTMAX_ON_ONE_AXIS = 13
_INTERPOLATION_REACH = 2
_TO_THE_END = 2**31 - 1


class Window(NamedTuple):
    """A convolution or a pool, along one axis."""

    span: int
    stride: int
    before: int
    after: int


def argument(node: ir.Node, name: str, index: int) -> Array | None:
    """Returns what older operator sets give as an attribute and newer ones as an input, if it is a constant."""
    if name in node.attributes:
        return np.asarray(node.attributes[name].value)
    return constant_of(optional_input(node, index))


def optional_input(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def mixed_axes(node: ir.Node, shape: ShapeOf, version: int) -> dict[int, Collection[int]] | None:
    """Returns, by the index of an input, the axes along which a result may depend on every value.

    It is None for an operator of which that is not known.
    """
    operator, number = node.op_type, node.attributes.get_int
    if operator in (*_POINTWISE, *_KEEP_NEIGHBOURS, *_PICK_PLACES, *RESHAPES, *RESIZES):
        return None if number("training_mode", 0) else {}
    ranks = [0 if value is None else len(shape(value)) for value in node.inputs]
    rank = max(ranks[:1], default=0) or 1
    if operator in WINDOWS:
        return {0: [1], 1: range(ranks[1])} if operator in CONVOLUTIONS else {}
    if operator in ("MatMul", "MatMulInteger"):
        return {0: [rank - 1], 1: [max(ranks[1] - 2, 0)]}
    if operator == "Gemm":
        return {0: [1 - number("transA", 0)], 1: [number("transB", 0)]}
    if operator == "Einsum":
        return _summed_letters(node.attributes.get_string("equation", "").replace(" ", ""), ranks)
    if operator.startswith("Reduce"):
        axes = argument(node, "axes", 1)
        return {0: range(rank) if axes is None or not axes.size else (axes % rank).tolist()}
    if operator == "CumSum":
        axis = argument(node, "axis", 1)
        return {0: range(rank) if axis is None else [axis.item() % rank]}
    if operator in _SOFTMAXES and version < _FIRST_SOFTMAX_ON_ONE_AXIS:
        return {0: range(number("axis", 1) % rank, rank)}
    if operator in (*_SOFTMAXES, "LpNormalization", "TopK", *_LAST_AXIS):
        return {0: [number("axis", -1) % rank]}
    if operator in ("ArgMax", "ArgMin"):
        return {0: [number("axis", 0) % rank]}
    if operator in _FROM_AXIS:
        return {0: range(number("axis", -1) % rank, rank)}
    if operator in ("GlobalAveragePool", "GlobalMaxPool", "InstanceNormalization"):
        return {0: range(2, rank)}
    if operator in RECURRENT:
        return {0: [number("layout", 0), 2]}
    return {
        "GroupNormalization": {0: range(1, rank)},
        "DynamicQuantizeLinear": {0: range(rank)},
        "LRN": {0: range(1, 2)},
    }.get(operator)  # type: ignore[return-value]


def window_of(node: ir.Node, axis: int, shape: ShapeOf) -> Window:
    """Returns the window along an axis of the input. Automatic padding counts as the most that it can be."""
    attributes, side, weight = node.attributes, axis - 2, optional_input(node, 1)
    kernel = attributes.get_ints("kernel_shape") or (shape(weight)[2:] if weight else ())
    stride, dilation = ((attributes.get_ints(name) or [1] * len(kernel))[side] for name in ("strides", "dilations"))
    span = dilation * (kernel[side] - 1) + 1
    if attributes.get_string("auto_pad", "").startswith("SAME"):
        return Window(span, stride, (span - 1) // 2, span // 2)
    pads = attributes.get_ints("pads") or [0] * 2 * len(kernel)
    return Window(span, stride, pads[side], pads[side + len(kernel)])


def pads_of(node: ir.Node, rank: int) -> list[tuple[int, int]] | None:
    """Returns what a Pad adds before and after each axis, if that is constant."""
    pads, axes = argument(node, "pads", 1), argument(node, "axes", 3)
    if pads is None or (axes is None and optional_input(node, 3)):
        return None
    listed = range(rank) if axes is None else (axes % rank).tolist()
    found = dict(zip(listed, zip(*pads.reshape(2, -1).tolist(), strict=True), strict=True))
    return [found.get(axis, (0, 0)) for axis in range(rank)]


def sliced_axes(node: ir.Node, shape: ShapeOf) -> list[int] | None:
    """Returns the axes of a Slice, if they are constant."""
    data, starts = node.inputs[0], optional_input(node, 1)
    assert data is not None
    if (axes := argument(node, "axes", 3)) is not None:
        return [axis % len(shape(data)) for axis in axes.tolist()]
    if optional_input(node, 3):
        return None
    return list(range(shape(starts)[0] if starts else len(node.attributes.get_ints("starts", ()))))


def reach(node: ir.Node, index: int, axis: int, result_axis: int, shape: ShapeOf, version: int) -> float | None:
    """Returns how many places to either side a result looks, along an axis of one input. None is the whole axis."""
    source, operator = node.inputs[index], node.op_type
    mixed = mixed_axes(node, shape, version)
    if source is None or mixed is None or axis in mixed.get(index, ()):
        return None
    before, after = shape(source), shape(node.outputs[0])
    if operator in WINDOWS and axis >= 2:
        window = window_of(node, axis, shape)
        if operator == "ConvTranspose":
            return None if "output_shape" in node.attributes else window.span / window.stride
        return max(window.before, window.span - 1 - window.before)
    if operator in RESHAPES:
        return 0 if np.prod(before[:axis]) == np.prod(after[:result_axis]) else None
    if operator in RESIZES:
        corners = node.attributes.get_string("coordinate_transformation_mode", "") == "align_corners"
        reduction = max(1, before[axis] / max(1, after[axis]))
        return None if corners and before[axis] != after[axis] else _INTERPOLATION_REACH * reduction
    return _picking_reach(node, index, axis, shape) if operator in _PICK_PLACES else 0


def positional_values(model: ir.Model, is_long: Callable[[ir.Value], bool]) -> set[ir.Value]:
    """Returns the values that tell a size of a long value, or places along it, and so differ from tile to tile."""
    data, foresight = data_values(model), Foresight(model)
    positional: set[ir.Value] = set()
    uniform: set[ir.Value] = set()  # as long as such a value, but the same everywhere
    for node in (node for node in model.graph if data.isdisjoint(node.outputs)):
        read = reads(node)
        if node.op_type == "ConstantOfShape" or (node.op_type in _POINTWISE and positional.isdisjoint(read)):
            uniform.update(node.outputs if positional.intersection(read) or uniform.intersection(read) else ())
        elif any(value in positional or value in uniform or (value in data and is_long(value)) for value in read):
            positional.update(value for value in node.outputs if foresight.of(value) is None)
    return positional


def _picking_reach(node: ir.Node, index: int, axis: int, shape: ShapeOf) -> float | None:
    source = node.inputs[index]
    assert source is not None
    rank = len(shape(source))
    match node.op_type:
        case "Gather" if index == 1:
            return 0
        case "Concat" | "Split" | "Gather":
            return None if node.attributes.get_int("axis", 0) % rank == axis else 0
        case "Tile":
            repeats = argument(node, "repeats", 1)
            return 0 if repeats is not None and repeats[axis] == 1 else None
        case "Pad":
            pads = pads_of(node, rank)
            wraps = node.attributes.get_string("mode", "") == "wrap"
            return None if pads is None or (wraps and any(pads[axis])) else max(map(abs, pads[axis]))
        case "Slice":
            return _slice_reach(node, axis, shape)
    return None


def _slice_reach(node: ir.Node, axis: int, shape: ShapeOf) -> float | None:
    """Only a Slice that trims the two ends is local."""
    axes = sliced_axes(node, shape)
    if axes is None or axis not in axes:
        return None if axes is None else 0
    starts, ends, steps = argument(node, "starts", 1), argument(node, "ends", 2), argument(node, "steps", 4)
    if starts is None or ends is None or (steps is None and optional_input(node, 4)):
        return None
    place = axes.index(axis)
    start, end, step = int(starts[place]), int(ends[place]), 1 if steps is None else int(steps[place])
    if start < 0 or step < 0 or 0 <= end < _TO_THE_END:
        return None
    return start + max(0, -end) + step - 1


def _summed_letters(equation: str, ranks: list[int]) -> dict[int, Collection[int]] | None:
    operands, arrow, result = equation.partition("->")
    if not arrow:
        return None
    summed: dict[int, Collection[int]] = {}
    for index, (term, rank) in enumerate(zip(operands.split(","), ranks, strict=True)):
        letters = term.replace("...", "." * (rank - len(term) + len("...")))
        summed[index] = [axis for axis, letter in enumerate(letters) if letter not in result]
    return summed
