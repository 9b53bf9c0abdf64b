"""Spellings that may be faster: those that let a compiler fuse, and those that leave work out. `tune -o` tries them."""

import math

import numpy as np
import onnx
import onnx_ir as ir

from npudoctor.graph.queries import dims, reads
from npudoctor.graph.rewrites import curves
from npudoctor.graph.rewrites.curves import Curve, curve_ending_at, number_in
from npudoctor.graph.rewrites.formulas import ROOM_IN_FP16, Term
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, given, maker, readers, require

family = Family()

_ENDS = ("Mul", "Div", "Add")
# The operators of the spellings that compilers know, in order.
_USUAL: dict[curves.Kind, list[tuple[str, ...]]] = {
    curves.MISH: [("Softplus", "Tanh", "Mul")],
    curves.SWISH: [("Sigmoid", "Mul"), ("Mul", "Sigmoid", "Mul")],
    curves.GELU: [
        ("Mul", "Div", "Erf", "Add", "Mul"),
        ("Div", "Erf", "Add", "Mul"),
        ("Div", "Erf", "Add", "Mul", "Mul"),
    ],
    curves.TANH_GELU: [("Mul", "Pow", "Mul", "Add", "Mul", "Tanh", "Add", "Mul")],
}
_POINTWISE = (
    "Relu",
    "LeakyRelu",
    "Sigmoid",
    "Tanh",
    "Erf",
    "Exp",
    "Abs",
    "Neg",
    "Sqrt",
    "Softplus",
    "HardSwish",
    "Gelu",
)
_SWALLOWED = 2**-27  # a number that is this much smaller does not show in a sum in FP32, with a margin of 4
_SOFTMAX_ALONG_ONE_AXIS = 13
_MOST_PICKED = 256


@family.respells(_ENDS, "Mish, Swish and GELU in the spelling that compilers fuse")
def _usual_activation(s: Site) -> ir.Value:
    curve = given(curve_ending_at(s.node))
    require(curve.inner == 1 or curve.kind is curves.SWISH)
    require(tuple(node.op_type for node in curve.nodes) not in _USUAL[curve.kind])
    x = Term(s, curve.x, given(s.y.dtype))
    if curve.kind is curves.SWISH:
        return _times(x * _times(x, curve.inner).apply("Sigmoid"), curve.outer).value
    return _times(_activated(curve, x), curve.outer).value


@family.respells(_ENDS, "A scaled Mish or GELU as a plain one, which fuses, between two scales", needs_ranges=True)
def _unscaled_activation(s: Site) -> dict[ir.Value, ir.Value]:
    """An overflow of the scaled value did no harm in the gate. Now it is a factor too, so it must fit."""
    curve = given(curve_ending_at(s.node))
    require(curve.inner != 1 and curve.kind is not curves.SWISH)
    require(s.peak(curve.x) * curve.inner <= ROOM_IN_FP16)
    plain, factor = _activated(curve, Term(s, curve.x, given(s.y.dtype)) * curve.inner), curve.outer / curve.inner
    if factor > 0 and (pools := readers(s.y, "ReduceMean", "ReduceMax")):  # after those, there is less to scale
        pooled = {pool.outputs[0]: s.at(pool).reduce(pool.op_type, plain.value) for pool in pools}
        return {old: _times(plain.like(new), factor).value for old, new in pooled.items()}
    return {s.y: _times(plain, factor).value}


@family.respells(_ENDS, "GELU as ONNX's own operator")
def _gelu(s: Site) -> ir.Value:
    curve = given(curve_ending_at(s.node))
    require(curve.kind.name == "GELU" and curve.inner == 1 and onnx.defs.has("Gelu", s.editor.opset))
    x = Term(s, curve.x, given(s.y.dtype))
    return _times(x.apply("Gelu", approximate="none" if curve.kind is curves.GELU else "tanh"), curve.outer).value


@family.respells("Mul", "A norm's inverse root as a division by the root")
def _division_by_root(s: Site) -> ir.Value:
    """Compilers know a layer norm by its Div."""
    for inverse, other in (s.inputs, s.inputs[::-1]):
        node = maker(inverse, "Reciprocal", "Div", "Pow")
        if node is None or len(readers(inverse, "Mul")) != 1 or other is inverse or not maker(other, "Sub"):
            continue
        if node.op_type == "Pow" and number_in(node.inputs[1]) == -0.5 and _has_rank_of(node.inputs[0], inverse):
            return s.op("Div", other, s.op("Sqrt", node.inputs[0]))
        is_inverse = node.op_type == "Reciprocal" or (node.op_type == "Div" and number_in(node.inputs[0]) == 1)
        if is_inverse and maker(node.inputs[-1], "Sqrt") and _has_rank_of(node.inputs[-1], inverse):
            return s.op("Div", other, node.inputs[-1])
    return given(None)


@family.respells("Div", "A spelled-out softmax as Softmax")
def _softmax(s: Site) -> ir.Value:
    power, total = given(maker(s.x, "Exp")), s.at(given(maker(s.input(1), "ReduceSum")))
    shifted = s.at(given(maker(power.inputs[0], "Sub")))
    largest = s.at(given(maker(shifted.input(1), "ReduceMax")))
    require(total.x is s.x and largest.x is shifted.x and s.editor.opset >= _SOFTMAX_ALONG_ONE_AXIS)
    require(total.attribute("keepdims", 1) and largest.attribute("keepdims", 1))
    axes = total.reduced_axes()
    require(len(axes) == 1 and axes == largest.reduced_axes())
    return s.op("Softmax", shifted.x, axis=axes[0])


@family.respells("Where", "A causal mask added to the scores, in place of a Where", needs_ranges=True)
def _added_mask(s: Site) -> ir.Value:
    """A compiler fuses an attention whose mask is a sum. The mask must swallow the scores, as it replaced them.

    A mask of padding stays, as it can cover a whole row, which the sum may then take to -inf in FP16.
    """
    scores, fill = s.input(1), s.constant(2)
    require(_leads_to_softmax(s.y) and not _follows_the_data(s.x))
    require(fill.size == 1 and scores.dtype == ir.DataType.FLOAT)
    require(s.peak(scores) <= min(ROOM_IN_FP16, -fill.item() * _SWALLOWED))
    zero = s.editor.constant(np.zeros((), fill.dtype))
    return s.op("Add", scores, s.op("Where", s.x, zero, s.input(2)))


@family.respells("Gather", "A fixed shuffle along the last axis as a MatMul", needs_ranges=True)
def _shuffle(s: Site) -> ir.Value:
    """As in a rotary embedding. An infinity would spoil its whole row."""
    places, size = s.constant(1), s.size(-1)
    require(s.attribute("axis", 0) in (-1, s.rank() - 1) and s.rank() > 1 and places.ndim == 1)
    require(size <= _MOST_PICKED and 1 < len(places) <= _MOST_PICKED and s.peak(s.x) <= ROOM_IN_FP16)
    require(-size <= places.min() and places.max() < size)
    return s.op("MatMul", s.x, s.floats(np.eye(size)[:, places]))


@family.respells("Transpose", "Transposes that follow each other as one, or none")
def _joined_transposes(s: Site) -> ir.Value:
    """Pointwise nodes may lie between them."""
    between, value = list[ir.Node](), s.x
    while (node := maker(value, *_POINTWISE)) and len(readers(value, s.node.op_type, *_POINTWISE)) == 1:
        between.insert(0, node)
        value = given(node.inputs[0])
    first = s.at(given(maker(value, "Transpose")))
    result, earlier = first.x, _order(first)
    for node in between:
        result = s.at(node).again(result)
    order = [earlier[axis] for axis in _order(s)]
    return result if order == sorted(order) else s.op("Transpose", result, perm=order)


@family.respells("ConvTranspose", "A ConvTranspose whose windows do not overlap as a Conv and a DepthToSpace")
def _conv_then_shuffle(s: Site) -> ir.Value:
    weights = s.constant(1)
    require(weights.ndim == 4 and s.attribute("group", 1) == 1 and s.attribute("auto_pad", "NOTSET") == "NOTSET")
    side = weights.shape[2]
    require(side > 1 and list(s.attribute("strides", ())) == [side, side] == list(weights.shape[2:]))
    require(not any([*s.attribute("pads", ()), *s.attribute("output_padding", ())]))
    require(set(s.attribute("dilations", ())) <= {1} and s.attribute("output_shape") is None)
    filters = weights.transpose(2, 3, 1, 0).reshape(-1, len(weights), 1, 1)
    bias = [s.editor.constant(np.tile(s.constant(2), side * side))] if s.has_input(2) else []
    return s.op("DepthToSpace", s.op("Conv", s.x, s.editor.constant(filters), *bias), blocksize=side)


@family.respells("ReduceMean", "A mean over an image's channels as a Conv")
def _mean_by_conv(s: Site) -> ir.Value:
    require(
        s.rank() == 4 and s.reduced_axes() == [1] and s.attribute("keepdims", 1) and s.x.dtype != ir.DataType.DOUBLE
    )
    require(s.size(1) <= ROOM_IN_FP16)
    return s.op("Conv", s.x, s.floats(np.full((1, s.size(1), 1, 1), 1 / s.size(1))))


def _activated(curve: Curve, u: Term) -> Term:
    if curve.kind is curves.MISH:
        return u * u.apply("Softplus").apply("Tanh")
    half = u * 0.5
    if curve.kind is curves.GELU:
        return half * ((u / math.sqrt(2)).apply("Erf") + 1)
    return half * (((u + u.apply("Pow", 3) * curves.CUBE_GAIN) * curves.TANH_GAIN).apply("Tanh") + 1)


def _times(x: Term, factor: float) -> Term:
    require(1 / ROOM_IN_FP16 <= abs(factor) <= ROOM_IN_FP16)
    return x if factor == 1 else x * factor


def _has_rank_of(value: ir.Value | None, other: ir.Value) -> bool:
    return value is not None and dims(value) is not None and len(dims(value) or ()) == len(dims(other) or ())


def _leads_to_softmax(value: ir.Value) -> bool:
    nodes = readers(value, "Softmax", "Add", "Cast")
    return bool(nodes) and all(node.op_type == "Softmax" or _leads_to_softmax(node.outputs[0]) for node in nodes)


def _follows_the_data(value: ir.Value) -> bool:
    waiting, seen = [value], set[ir.Node]()
    while waiting:
        node = (value := waiting.pop()).producer()
        if node is None and not value.is_initializer():
            return True
        if node is not None and node not in seen and node.op_type not in ("Shape", "Size"):
            seen.add(node)
            waiting += reads(node)
    return False


def _order(s: Site) -> list[int]:
    return list(s.attribute("perm") or reversed(range(s.rank())))
