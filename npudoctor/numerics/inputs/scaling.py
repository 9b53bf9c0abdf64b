"""What a graph's first steps say about the size of the numbers that it expects."""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.queries import constant_of, dims
from npudoctor.numerics.inputs.ranges import CASTS, operator_of, small_constant

_REARRANGES = {"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Pad", "Resize"}
_LAYERS = {"Conv", "MatMul", "Gemm", "LSTM", "GRU", "RNN", "Convolution"}
_STEP_NORMS = {"LayerNormalization", "InstanceNormalization", "GroupNormalization"}
_MOST_STEPS = 16
_LARGEST_KERNEL = 2**22
_SMALLEST_SIGN = 4  # a shift or a division by less says nothing


class Expected(NamedTuple):
    """The mean and the deviation that an input's own normalization turns into 0 and 1."""

    centre: Array
    spread: Array
    layer: ir.Node | None  # the first with weights, which gets the normalized values
    is_stated: bool  # by a norm's stored statistics

    @property
    def is_telling(self) -> bool:
        """Whether the steps undo an offset or a large unit. A mere gain could have any purpose."""
        is_far = np.abs(self.centre).max() > _SMALLEST_SIGN * self.spread.min() or self.spread.max() > _SMALLEST_SIGN
        is_standardized = self.centre.any() and (self.spread != 1).any()
        return self.is_stated or bool(self.layer and (is_far or is_standardized))


def expected(value: ir.Value, shape: tuple[int, ...]) -> Expected:
    """Follows an input through shifts and factors that are constant, up to its first layer."""
    gain, offset, is_in_place = np.ones(()), np.zeros(()), True  # so far, it is gain * input + offset
    layer, is_stated = None, False
    for _ in range(_MOST_STEPS):
        node = next((node for node in value.consumers() if node.op_type not in ("Shape", "ShapeOf")), None)
        if node is None or not node.outputs:
            break
        operator = operator_of(node)
        if operator in _LAYERS:
            layer = node
            break
        if step := _affine_step(node, value):
            factor, shift = (part if is_in_place and _fits(part, shape) else np.median(part) for part in step)
            gain, offset = gain * factor, offset * factor + shift
            is_stated = operator in ("BatchNormalization", "Scaler")
        elif operator not in (*CASTS, "Identity", *_REARRANGES) or node.inputs[0] is not value:
            break
        if is_stated:
            break
        is_in_place &= operator not in _REARRANGES
        value = node.outputs[0]
    with np.errstate(all="ignore"):
        centre, spread = -offset / gain, 1 / np.abs(gain)
    if not (np.isfinite(centre).all() and np.isfinite(spread).all()):
        return Expected(np.zeros(()), np.ones(()), layer, False)
    return Expected(centre, spread, layer, is_stated)


def _fits(part: Array, shape: tuple[int, ...]) -> bool:
    return part.ndim <= len(shape) and all(
        size in (1, own) for size, own in zip(part.shape[::-1], shape[::-1], strict=False)
    )


def _affine_step(node: ir.Node, value: ir.Value) -> tuple[Array, Array] | None:
    """The factor and the shift that a node applies to a value."""
    operator, one, zero = operator_of(node), np.ones(()), np.zeros(())
    if operator == "Scaler":
        shift, factor = (np.array(node.attributes.get_floats(name, [0.0])) for name in ("offset", "scale"))
        return factor, -shift * factor
    if operator == "BatchNormalization" and (stored := _stored_statistics(node)) and node.inputs[0] is value:
        mean, deviation = (part.reshape(-1, *[1] * (len(dims(value) or []) - 2)) for part in stored)
        return 1 / deviation, -mean / deviation
    if len(node.inputs) != 2 or operator not in ("Add", "Sub", "Mul", "Div"):
        return None
    is_first = node.inputs[0] is value
    if (constant := small_constant(node.inputs[int(is_first)])) is None:
        return None
    constant = constant.astype(np.float64)
    if operator == "Div":
        return (1 / constant, zero) if is_first and constant.all() else None
    if operator == "Sub":
        return (one, -constant) if is_first else (-one, constant)
    return (one, constant) if operator == "Add" else (constant, zero)


def _stored_statistics(norm: ir.Node) -> tuple[Array, Array] | None:
    """The mean and the deviation that a batch norm saw in training. An untrained one holds 0 and 1."""
    stored = [small_constant(value) for value in norm.inputs[3:5]]
    if len(stored) != 2 or stored[0] is None or stored[1] is None or (stored[1] == 1).all():
        return None
    return stored[0].astype(np.float64), np.sqrt(np.abs(stored[1].astype(np.float64)) + 1e-5)


class Fit(NamedTuple):
    misfit: float  # in powers of two, from what the layer was made for
    is_stated: bool


def first_layer_fit(layer: ir.Node | None, pictures: Array) -> Fit | None:
    """Holds what a first convolution makes of these pictures, colours first, against what it should make.

    That is the statistics of the batch norm after it or, failing those, values of about 1.
    """
    weight = layer.inputs[1] if layer and layer.op_type == "Conv" and len(layer.inputs) > 1 else None
    is_small = weight is not None and (weight.const_value is None or weight.const_value.size <= _LARGEST_KERNEL)
    kernel = constant_of(weight) if is_small else None
    if layer is None or kernel is None or kernel.ndim != 4 or kernel.shape[1] != pictures.shape[1]:
        return None
    if (np.array(kernel.shape[2:]) > pictures.shape[2:]).any():
        return None
    after = next(iter(layer.outputs[0].consumers()), None)
    if after and after.op_type in _STEP_NORMS:  # it measures the size anew each time, so any would do
        return None
    windows = np.lib.stride_tricks.sliding_window_view(pictures, kernel.shape[2:], (2, 3))[:, :, ::3, ::3]
    responses = np.einsum("ncyxhw,ochw->nyxo", windows, kernel.astype(np.float32), optimize=True).reshape(
        -1, len(kernel)
    )
    stored = _stored_statistics(after) if after and after.op_type == "BatchNormalization" else None
    deviations = responses.std(axis=0, dtype=np.float64)
    if stored is None or stored[1].shape != deviations.shape:
        return Fit(abs(math.log2(np.sqrt(np.mean(deviations**2)) + 1e-9)), False)
    bias = small_constant(layer.inputs[2]) if len(layer.inputs) > 2 else None
    shifts = (responses.mean(axis=0) + (0 if bias is None else bias) - stored[0]) / stored[1]
    ratio = np.sqrt(np.sum(deviations**2) / np.sum(stored[1] ** 2))
    return Fit(
        abs(math.log2(ratio + 1e-9)) + math.log2(1 + np.sqrt(np.average(shifts**2, weights=stored[1] ** 2))), True
    )
