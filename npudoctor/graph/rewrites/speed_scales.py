"""Folds constant scales and offsets into the weights of the layer beside them."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.foresight import known_size
from npudoctor.graph.queries import FLOAT_TYPES, constant_of, dims
from npudoctor.graph.rewrites.curves import curve_ending_at
from npudoctor.graph.rewrites.formulas import LEAST_IN_FP16, ROOM_IN_FP16
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, given, maker, readers, require

family = Family()

_LAYERS, _STEPS = ("Conv", "MatMul"), ("Mul", "Div", "Add", "Sub")
_MOST_LOST = 1e-4  # of a layer's weights, by their sizes, that a device may newly flush to zero


class _Affine(NamedTuple):
    """x * scale + offset, for each channel."""

    scale: Array
    offset: Array

    def then(self, later: "_Affine") -> "_Affine":
        return _Affine(self.scale * later.scale, self.offset * later.scale + later.offset)


class _Layer:
    """A Conv or a MatMul with constant weights."""

    def __init__(self, s: Site) -> None:
        require(s.x.dtype in FLOAT_TYPES and _is_weight(s.input(1)) and len(s.input(1).uses()) == 1)
        self.site, self.is_conv = s, s.node.op_type == "Conv"
        shape = s.sizes(s.input(1))
        require(self.is_conv or len(shape) == 2)
        self.groups, self.window_axes = s.attribute("group", 1), len(shape) - 2
        self.inputs: int = shape[1] * self.groups if self.is_conv else shape[0]
        self.outputs: int = shape[0] if self.is_conv else shape[1]

    @property
    def pads(self) -> bool:
        return any(self.site.attribute("pads", ())) or self.site.attribute("auto_pad", "NOTSET").startswith("SAME")

    def takes(self, x: ir.Value) -> bool:
        """Otherwise it is the constant that gives it its rank or its channels."""
        shape = dims(x)
        if not shape:
            return shape is None
        has_rank = len(shape) == self.window_axes + 2 or not self.is_conv
        return has_rank and (shape[-1 - self.window_axes] != 1 or self.inputs == 1)

    def per_channel(self, value: ir.Value, channels: int, beside: ir.Value) -> Array | None:
        """Returns a constant's number for each channel, if it varies along no other axis and adds none."""
        if known_size(value) not in (1, channels) or (array := constant_of(value)) is None:
            return None
        rank = self.window_axes + 2 if self.is_conv else len(beside.shape or [channels])
        axis = array.ndim - 1 - self.window_axes
        if array.ndim > rank or (array.size > 1 and (axis < 0 or array.shape[axis] != channels)):
            return None
        return np.broadcast_to(array.reshape(-1), channels).astype(np.float64)

    def step(self, node: ir.Node, channels: int) -> tuple[ir.Value, _Affine] | None:
        """Returns what a node scales or shifts by a constant, and how."""
        x, other = map(given, node.inputs)
        if node.op_type in ("Mul", "Add") and _is_weight(x):
            x, other = other, x
        if (numbers := self.per_channel(other, channels, x)) is None or not np.isfinite(numbers).all():
            return None
        if node.op_type in ("Add", "Sub"):
            return x, _Affine(np.ones(channels), numbers if node.op_type == "Add" else -numbers)
        if node.op_type == "Div" and not numbers.all():
            return None
        return x, _Affine(numbers if node.op_type == "Mul" else 1 / numbers, np.zeros(channels))

    def folded(self, x: ir.Value, before: _Affine | None = None, after: _Affine | None = None) -> ir.Value:
        s, old = self.site, self.site.constant(1)
        # By group, output, input and place in the window.
        sizes = self.groups, self.outputs // self.groups, self.inputs // self.groups, -1
        weights: Array = (old if self.is_conv else old.T).reshape(sizes)
        bias = s.constant(2).astype(np.float64) if s.has_input(2) else np.zeros(self.outputs)
        if before:
            scale, offset = (numbers.reshape(self.groups, 1, -1, 1) for numbers in before)
            bias, weights = bias + (weights * offset).sum((2, 3)).reshape(-1), weights * scale
        if after:
            bias, weights = bias * after.scale + after.offset, weights * after.scale.reshape(self.groups, -1, 1, 1)
        require(max(np.abs(weights).max(), np.abs(bias).max()) <= ROOM_IN_FP16)
        require(_share_too_small(weights) <= _share_too_small(old) + _MOST_LOST)
        new = weights.reshape(old.shape) if self.is_conv else weights.reshape(self.outputs, self.inputs).T
        matrix = s.editor.constant(np.ascontiguousarray(new, old.dtype))
        if not bias.any():
            return s.again(x, matrix)
        offsets = s.editor.constant(bias.astype(old.dtype))
        return s.again(x, matrix, offsets) if self.is_conv else s.op("Add", s.again(x, matrix), offsets)


@family.respells(_LAYERS, "Scales and offsets folded into the weights before them")
def _into_the_layer_before(s: Site) -> dict[ir.Value, ir.Value]:
    layer = _Layer(s)
    last, total = _steps_after(layer)
    require(total is not None and (total.scale != 1).any())
    return {last: layer.folded(s.x, after=total)}


@family.respells(_LAYERS, "Scales and offsets folded into the weights after them")
def _into_the_layer_after(s: Site) -> dict[ir.Value, ir.Value]:
    """An offset must not reach a Conv's padding."""
    layer, x, total = _Layer(s), s.x, None
    while (node := maker(x, *_STEPS)) and readers(x, *_LAYERS, *_STEPS) and (step := layer.step(node, layer.inputs)):
        source, affine = step
        is_alone = len(x.uses()) == 1 or (x is s.x and readers(x, *_LAYERS))
        if not (is_alone and layer.takes(source)) or (affine.offset.any() and layer.pads) or _ends_an_activation(node):
            break
        x, total = source, affine.then(total) if total else affine
    require(total is not None and (total.scale != 1).any())
    last, after = _steps_after(layer) if total and total.offset.any() else (s.y, None)
    return {last: layer.folded(x, total, after)}


def _is_weight(value: ir.Value) -> bool:
    return value.const_value is not None or maker(value, "Constant") is not None


def _ends_an_activation(node: ir.Node) -> bool:
    """Without its factor of a half, a compiler no longer knows a GELU."""
    curve = curve_ending_at(node)
    return curve is not None and curve.outer == 1


def _steps_after(layer: _Layer) -> tuple[ir.Value, _Affine | None]:
    last, total = layer.site.y, None
    while len(nodes := readers(last, *_STEPS)) == 1 and (step := layer.step(nodes[0], layer.outputs)):
        if step[0] is not last:
            break
        last, total = nodes[0].outputs[0], total.then(step[1]) if total else step[1]
    return last, total


def _share_too_small(weights: Array) -> float:
    sizes = np.abs(weights)
    return float(sizes[sizes < LEAST_IN_FP16].sum(dtype=np.float64) / (sizes.sum(dtype=np.float64) or 1))
