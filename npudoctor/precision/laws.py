"""How the results of each operator scale with its inputs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from npudoctor.graph.queries import FLOAT_TYPES
from npudoctor.precision.patterns import WITH_EPSILON, first, scalar

# Scaling their first input scales their result alike.
PASSES_ON = (
    *("Identity", "Cast", "Neg", "Abs", "Relu", "LeakyRelu", "PRelu", "Dropout", "Reshape", "Flatten", "Squeeze"),
    *("Unsqueeze", "Transpose", "Slice", "Split", "Gather", "GatherElements", "GatherND", "Expand", "Tile", "Trilu"),
    *("DepthToSpace", "SpaceToDepth", "Resize", "GridSample", "CumSum", "TopK", "Compress", "DynamicQuantizeLinear"),
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2", "DFT", "STFT"),
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"),
)
# So does scaling all of their floats.
_ADDS = (
    *("Add", "Sub", "Sum", "Mean", "Max", "Min", "Concat", "Where", "Clip", "Pad", "ScatterND", "ScatterElements"),
    *("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "QuantizeLinear"),
)
_MULTIPLIES = ("Mul", "MatMul", "Gemm", "Conv", "ConvTranspose")  # a third input is a bias
_IGNORES_SCALE = ("Shape", "Size", "Sign", "ArgMax", "ArgMin", "IsNaN", "LpNormalization")
_POWERS = {"Sqrt": 0.5, "Reciprocal": -1, "ReduceSumSquare": 2}
_FIXED_NUMBERS = ("min", "max", "value", "extrapolation_value")  # attributes that would have to scale too


class Law(NamedTuple):
    """Inputs are named by position. A float that is not named must keep its scale."""

    powers: Mapping[int, float] = {}  # the results are proportional to each of these, to that power
    terms: Sequence[int] = ()  # these must be scaled as the results are
    with_first: Sequence[int] = ()  # and these as the first input is


def law_of(node: ir.Node) -> Law | None:
    """Returns None for a node that must read and give its values at their true size."""
    operator = node.op_type
    floats = [at for at, value in enumerate(node.inputs) if value is not None and value.dtype in FLOAT_TYPES]
    if node.domain or not floats or _has_fixed_number(node):
        return None
    if operator in PASSES_ON:
        is_truncated = operator == "Cast" and node.outputs[0].dtype not in FLOAT_TYPES
        return Law(terms=[0]) if 0 in floats and not is_truncated else None
    if operator in _ADDS:
        return Law(terms=floats)
    if operator in _MULTIPLIES:
        return Law({0: 1, 1: 1}, floats[2:])
    if operator in _IGNORES_SCALE:
        return Law({0: 0})
    if sum(bool(value.name) for value in node.outputs) > 1:
        return None
    if operator in WITH_EPSILON:
        return Law({0: 0, 1: 1}, floats[2:])
    if operator == "BatchNormalization":
        return Law({0: 1, 1: 1}, [2], [3])
    if operator == "Attention":
        return Law({2: 1})
    if operator == "Einsum":
        return Law(dict.fromkeys(floats, 1)) if len(floats) <= 2 else None
    if operator == "DequantizeLinear":
        return Law({1: 1})
    if operator == "Div":
        return Law({0: 1, 1: -1})
    power = scalar(node.inputs[1]) if operator == "Pow" and first(node).dtype in FLOAT_TYPES else _POWERS.get(operator)
    return Law({0: power}) if power else None


def _has_fixed_number(node: ir.Node) -> bool:
    multiplies = node.attributes.get_string("reduction", "") == "mul"
    return multiplies or any(name in node.attributes and node.attributes[name].value for name in _FIXED_NUMBERS)
