"""How much work each node of a model is."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import onnx_ir as ir

from npudoctor.graph.queries import bodies_of, dims
from npudoctor.graph.static import READS_ONLY_SHAPE, data_values

Shapes = Mapping[str, Sequence[int]]

# These only move or rename numbers.
_MOVES = (
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Transpose", "Expand", "Tile"),
    *("Slice", "Split", "Concat", "Gather", "Pad", "Cast", "Constant", "ConstantOfShape", *READS_ONLY_SHAPE),
)
_CONVOLUTIONS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}  # with the index of the weight
_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul", "FusedMatMul", "MatMulNBits", "DynamicQuantizeMatMul")


def arithmetic(model: ir.Model, shapes: Shapes = MappingProxyType({})) -> dict[ir.Node, float]:
    """Returns about how many multiply-adds each top-level node takes. One that is constant takes none.

    `shapes` are recorded shapes of values, by name. A size that neither they nor the model tell counts as 1.
    """
    data = data_values(model)
    return {node: 0.0 if data.isdisjoint(node.outputs) else _work(model, node, shapes) for node in model.graph}


def _work(model: ir.Model, node: ir.Node, shapes: Shapes) -> float:
    def shape(values: Sequence[ir.Value | None], index: int) -> list[int]:
        value = values[index] if index < len(values) else None
        if value is None:
            return []
        return [size if isinstance(size, int) else 1 for size in shapes.get(value.name or "", dims(value) or [])]

    first, result = shape(node.inputs, 0), math.prod(shape(node.outputs, 0))
    operator = node.op_type
    if operator in _MOVES:
        return 0.0
    if operator in _CONVOLUTIONS:
        return float(result * math.prod(shape(node.inputs, _CONVOLUTIONS[operator])[1:]))
    if operator == "ConvTranspose":
        return float(math.prod(first) * math.prod(shape(node.inputs, 1)[1:]))
    if operator in _PRODUCTS:
        return float(result * math.prod(first[-1:]))
    if operator == "Gemm":
        return float(math.prod(first) * math.prod(shape(node.outputs, 0)[1:]))
    if operator in ("LSTM", "GRU", "RNN"):
        return float(math.prod(first[:2]) * (math.prod(shape(node.inputs, 1)) + math.prod(shape(node.inputs, 2))))
    if operator in ("Attention", "Einsum") and len(node.inputs) > 1:
        # For a product of matrices, the three sizes multiplied are the square of the work.
        return math.sqrt(math.prod(first) * math.prod(shape(node.inputs, 1)) * result)
    own = float(max(math.prod(first), result))
    if function := model.functions.get(node.op_identifier()):
        return own * len(function)  # the shapes inside differ from call to call, and are not known
    return own + max((sum(_work(model, inner, {}) for inner in body) for body in bodies_of(node)), default=0.0)
