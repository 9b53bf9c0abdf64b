"""Rewrites that compute in floats what was quantized.

A reproducer often holds one node of a quantized layer without the others. So each rewrite takes in as much of the layer
as is there, and has a form for its node alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.queries import FLOAT_TYPES
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import DoesNotFit, Site, given, maker, readers, require

family = Family()

_BYTES = (ir.DataType.UINT8, ir.DataType.INT8)
_IN_FLOATS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
_FLOAT = ir.DataType.FLOAT
_LEVELS = 255  # the steps that DynamicQuantizeLinear spreads its input over
_INPUT_SHRINKS_BY = 128  # with the whole scale in them, weights would be too small for FP16


class _Scaling(NamedTuple):
    """The Cast and Mul after an integer product."""

    result: ir.Value
    scale: ir.Value


@family.respells("Gather", "{op} from a table of floats, in place of a quantized one")
def _float_table(s: Site) -> ir.Value | dict[ir.Value, ir.Value]:
    require(s.x.dtype in _BYTES)
    dequantizers = [s.at(node) for node in readers(s.y, "DequantizeLinear")]
    if dequantizers and all(site.x is s.y and _has_one_scale(site) for site in dequantizers):
        return {site.y: s.again(_dequantized(site, s.constant(0)), s.input(1)) for site in dequantizers}
    table = s.editor.constant(s.constant(0).astype(np.float32))
    return s.cast(s.again(table, s.input(1)), given(s.x.dtype))


@family.respells("DequantizeLinear", "{op} as float weights, or as Cast, Sub and Mul")
def _dequantize(s: Site) -> ir.Value:
    if s.x.const_value is not None or maker(s.x, "Constant"):
        return _dequantized(s, s.constant(0))
    gather = maker(s.x, "Gather")
    if gather and _has_one_scale(s) and (table := s.at(gather)).x.const_value is not None:
        return table.again(_dequantized(s, table.constant(0)), table.input(1))
    require(s.x.dtype in _BYTES and not s.attribute("block_size") and s.input(1).dtype == s.y.dtype)
    dtype = given(s.y.dtype)
    x, parameters = s.cast(s.x, dtype), s.inputs[1:]
    if s.shape(s.input(1)) not in ([], [1]):
        parameters = [s.reshape(value, _along_its_axis(s, s.rank())) for value in parameters]
    if s.has_input(2):
        x = s.op("Sub", x, s.cast(parameters[1], dtype))
    return s.op("Mul", x, parameters[0])


@family.respells("MatMulInteger", "{op} as MatMul on floats", exact=False)
@family.respells("ConvInteger", "{op} as Conv on floats", exact=False)
def _float_layer(s: Site) -> ir.Value | dict[ir.Value, ir.Value]:
    for form in (_dynamic_layer, _static_layer):
        try:
            return form(s)
        except DoesNotFit:
            s.editor.discard()
    product = _float_product(s, _centred(s, 0), _centred(s, 1))
    return s.cast(product, ir.DataType.INT32)


@family.respells("DynamicQuantizeLinear", "{op}, and the layers that read it, in floats", exact=False)
def _float_layers(s: Site) -> dict[ir.Value, ir.Value]:
    try:
        layers = [s.at(node) for node in readers(s.y, *_IN_FLOATS)]
        require(layers)
        return {old: new for layer in layers for old, new in _dynamic_layer(layer).items()}
    except DoesNotFit:
        s.editor.discard()
    return _dynamic_quantization(s)


def _dynamic_layer(s: Site) -> dict[ir.Value, ir.Value]:
    """A product of what DynamicQuantizeLinear gives, as one of what it was given, which is no longer rounded."""
    quantizer = given(maker(s.x, "DynamicQuantizeLinear"))
    require(len(quantizer.outputs) == 3 and s.x is quantizer.outputs[0] and s.input(2) is quantizer.outputs[2])
    scaling = _scaling(s)
    scales = s.at(given(maker(scaling.scale, "Mul")))
    require(quantizer.outputs[1] in scales.inputs)
    of_weights = scales.constant(1 - scales.inputs.index(quantizer.outputs[1]))
    return {scaling.result: _float_product(s, s.at(quantizer).x, _scaled_weights(s, of_weights))}


def _static_layer(s: Site) -> dict[ir.Value, ir.Value]:
    """With the scale applied first, no sum is larger than the result."""
    scaling = _scaling(s)
    weights = _scaled_weights(s, given(s.foresight.of(scaling.scale)) * _INPUT_SHRINKS_BY)
    x = s.op("Mul", _centred(s, 0), s.editor.constant(np.array(1 / _INPUT_SHRINKS_BY, np.float32)))
    return {scaling.result: _float_product(s, x, weights)}


def _scaling(s: Site) -> _Scaling:
    cast = _only(readers(s.y, "Cast")).outputs[0]
    product = s.at(_only(readers(cast, "Mul")))
    require(cast.dtype == _FLOAT)
    return _Scaling(product.y, product.input(1 - product.inputs.index(cast)))


def _only(nodes: Sequence[ir.Node]) -> ir.Node:
    require(len(nodes) == 1)
    return nodes[0]


def _scaled_weights(s: Site, scale: Array) -> ir.Value:
    """The scale broadcasts over the layer's result, and may differ by output channel."""
    weights = s.constant(1).astype(np.float32)
    require(weights.ndim > 1 and (scale.ndim <= 1 or scale.ndim <= s.rank(s.y)))
    if s.node.op_type == "ConvInteger":
        by_channel, in_result = (-1,) + (1,) * (weights.ndim - 1), 1 - weights.ndim
    else:
        by_channel, in_result = (-1,), -1
    require(scale.size == 1 or (scale.ndim >= -in_result and scale.size == scale.shape[in_result]))
    if s.has_input(3):
        require(s.constant(3).ndim <= 1)
        weights -= s.constant(3).reshape(by_channel)
    return s.editor.constant(weights * scale.reshape(by_channel))


def _centred(s: Site, position: int) -> ir.Value:
    """A side of an integer product, as floats less its zero point."""
    side = s.cast(s.input(position), _FLOAT)
    if not s.has_input(position + 2):
        return side
    zero = s.input(position + 2)
    require(s.shape(zero) in ([], [1]) or (position == 1 and s.node.op_type == "MatMulInteger"))
    return s.op("Sub", side, s.cast(zero, _FLOAT))


def _float_product(s: Site, x: ir.Value, weights: ir.Value) -> ir.Value:
    return s.op(_IN_FLOATS[s.node.op_type], x, weights, **s.node.attributes)


def _dynamic_quantization(s: Site) -> dict[ir.Value, ir.Value]:
    """The operator's own definition."""
    zero, levels = s.floats(0), s.floats(_LEVELS)
    least = s.op("Min", s.op("ReduceMin", s.x, keepdims=0), zero)
    greatest = s.op("Max", s.op("ReduceMax", s.x, keepdims=0), zero)
    scale = s.op("Div", s.op("Sub", greatest, least), levels)
    scale = s.op("Where", s.op("Greater", scale, zero), scale, s.floats(1))  # the input may be all zeros
    offset = s.op("Round", s.op("Div", s.op("Neg", least), scale))
    steps = s.op("Clip", s.op("Add", s.op("Round", s.op("Div", s.x, scale)), offset), zero, levels)
    results = s.cast(steps, ir.DataType.UINT8), scale, s.cast(offset, ir.DataType.UINT8)
    return dict(zip(s.node.outputs, results, strict=False))


def _has_one_scale(s: Site) -> bool:
    parameters = [s.foresight.of(value) for value in s.inputs[1:]]
    return all(array is not None and array.size == 1 for array in parameters)


def _dequantized(s: Site, numbers: Array) -> ir.Value:
    """What this DequantizeLinear makes of those numbers, as a constant."""
    require(not s.attribute("block_size") and s.y.dtype in FLOAT_TYPES)
    shape = () if s.constant(1).size == 1 else _along_its_axis(s, numbers.ndim)
    floats = numbers.astype(np.float32)
    if s.has_input(2):
        floats -= s.constant(2).astype(np.float32).reshape(shape)
    floats *= s.constant(1).astype(np.float32).reshape(shape)
    return s.editor.constant(floats.astype(given(s.y.dtype).numpy(), copy=False))


def _along_its_axis(s: Site, rank: int) -> tuple[int, ...]:
    require(rank)
    axis: int = s.attribute("axis", 1) % rank
    return (-1,) + (1,) * (rank - 1 - axis)
