"""Makes a graph that rounds as a less precise device would, although it is computed in FP32."""

import math

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from npudoctor.graph.arrays import Array
from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import FLOAT_TYPES, bodies_of, fed_inputs, infer_types
from npudoctor.numerics.inputs.reach import Use
from npudoctor.numerics.purposes import following

_FP32_BITS = 24
_MOST_PLACES = 4000
_FEWEST_BITS = 4
_CLIP_TAKES_INPUTS = 11
# Only precision is simulated, never range. These bounds just keep a mask from turning into NaN.
_BOUND, _FP16_BOUND = 1e30, 61440.0
_COMPUTES_NOTHING = {
    *("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Concat", "Split", "Slice", "Expand"),
    *("Tile", "Pad", "Gather", "GatherElements", "GatherND", "Where", "Dropout", "IsInf", "IsNaN", "Range", "OneHot"),
}
_TAKES_SETTINGS = {"Resize", "Upsample", "Pow", "Clip", "QuantizeLinear", "DequantizeLinear"}  # after its first input


def add_rounding(model: ir.Model, bits: int) -> None:
    """Rounds, in place, the weights and values that each node computes with, to that many significant bits."""
    if model.functions:
        InlinePass()(model)
        infer_types(model)
    places = _places(model)
    step = max(1, math.ceil(len(places) / _MOST_PLACES))
    bits = max(bits - round(math.log2(step) / 2), _FEWEST_BITS)  # errors add up as the root of their number
    editor = Editor(model, "rounding")
    for (_, value), uses in list(places.items())[::step]:
        rounded = _rounded(editor, value, bits)
        first_reader, _ = uses[0]
        editor.insert_before(first_reader)
        for node, index in uses:
            node.replace_input_with(index, rounded)


def rounded_output(rounded: Array, plain: Array, bits: int) -> Array:
    """Rounds an output of the rounding graph too, and restores what only the bounds changed."""
    if rounded.dtype.kind != "f":
        return rounded
    fraction, exponent = np.frexp(rounded.astype(np.float64))
    coarse: np.ndarray = np.ldexp(np.round(fraction * 2**bits), exponent - bits)
    if coarse.shape != plain.shape:
        return coarse
    return np.where(np.abs(plain.astype(np.float64)) <= _BOUND, coarse, plain)


def _places(model: ir.Model) -> dict[tuple[ir.Graph | None, ir.Value], list[Use]]:
    """Arithmetic on shapes is left out, as a compiler does it exactly."""
    computed = following(model, fed_inputs(model))
    places: dict[tuple[ir.Graph | None, ir.Value], list[Use]] = {}
    for node in model.graph.all_nodes():
        if node.op_type in _COMPUTES_NOTHING or computed.isdisjoint(node.outputs) or bodies_of(node):
            continue
        for index, value in enumerate(node.inputs[:1] if node.op_type in _TAKES_SETTINGS else node.inputs):
            if value is not None and value.dtype in FLOAT_TYPES:
                places.setdefault((node.graph, value), []).append((node, index))
    return places


def _rounded(editor: Editor, value: ir.Value, bits: int) -> ir.Value:
    """Veltkamp's splitting, which unlike a pair of casts takes any number of bits, and is not optimized away."""
    assert value.dtype is not None
    is_fp32, bound = value.dtype == ir.DataType.FLOAT, _FP16_BOUND if value.dtype == ir.DataType.FLOAT16 else _BOUND
    x = value if is_fp32 else editor.op("Cast", value, to=ir.DataType.FLOAT)
    if editor.opset < _CLIP_TAKES_INPUTS:
        x = editor.op("Clip", x, min=-bound, max=bound)
    else:
        x = editor.op("Clip", x, *(editor.constant(np.array(end, np.float32)) for end in (-bound, bound)))
    spread = editor.op("Mul", x, editor.constant(np.array(2 ** (_FP32_BITS - bits) + 1, np.float32)))
    high = editor.op("Sub", spread, editor.op("Sub", spread, x))
    return high if is_fp32 else editor.op("Cast", high, to=value.dtype)
