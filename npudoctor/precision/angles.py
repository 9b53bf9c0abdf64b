"""Respells the angles of rotary and sinusoidal positions. In FP16, an angle of 2,000 is off by up to half a radian."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.foresight import Foresight
from npudoctor.graph.queries import FLOAT_TYPES, all_nodes, dims, fed_inputs
from npudoctor.graph.rewrites.site import given, maker
from npudoctor.numerics.purposes import following
from npudoctor.precision.arithmetic import MARGIN
from npudoctor.precision.patterns import first
from npudoctor.precision.ranges import UNSEEN
from npudoctor.precision.respelling import Speller

_BASE, _DIGITS = 256, 3  # as far as FP32 holds every whole number
_MOST_FREQUENCIES = 2048
_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)
_MOVES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand")
_PICKS = ("Concat", "Slice", "Split", "Gather", "Tile")


@dataclass(frozen=True)
class Angles:
    """Each of some whole numbers times each of some constants, of which only the sine and the cosine are taken."""

    node: ir.Node
    positions: ir.Value  # as floats
    constant: ir.Value
    frequencies: Array
    axis: int  # of the frequencies, counted from the end


def angles_of(model: ir.Model) -> list[Angles]:
    """Those that follow from sizes alone are left out: a compiler folds them, or the CPU works them out."""
    if not any(node.op_type in ("Sin", "Cos") for node in all_nodes(model)):
        return []
    fed, foresight, found = following(model, fed_inputs(model)), Foresight(model), []
    for node in all_nodes(model):
        if node.op_type in ("Mul", "Div", "MatMul") and not node.domain and _only_turns(node.outputs[0]):
            sides = [(0, 1)] if node.op_type == "Div" else [(0, 1), (1, 0)]
            found += [_angles(node, *side, foresight) for side in sides if node.inputs[side[0]] in fed]
    return list(filter(None, found))


def angles_from_tables(s: Speller) -> Iterator[str]:
    """Each digit of a position looks up its share of the angle, from which the whole turns have been taken.

    This is done at any size, as made-up positions are small and real ones are not.
    """
    for angles in angles_of(s.model):
        result = angles.node.outputs[0]
        is_in_fp16 = s.seen(angles.constant) is not UNSEEN
        if not is_in_fp16 or s.seen(angles.positions).peak > _BASE**_DIGITS / MARGIN:
            continue
        rank, own_rank = len(dims(result) or ()), len(dims(angles.positions) or ())
        positions = _as_integers(s, angles.positions)
        if rank > own_rank:
            positions = s.editor.along("Unsqueeze", positions, range(rank - own_rank))
        rows = s.editor.along("Squeeze", positions, [rank + angles.axis])
        total, *others = _shares(s, angles, rows)
        for share in others:
            total = s.op("Add", total, share)
        if angles.axis != -1:
            order = list(range(rank - 1))
            order.insert(rank + angles.axis, rank - 1)
            total = s.op("Transpose", total, perm=order)
        if not _is_one_row(angles):
            total = s.op("Expand", total, s.op("Shape", angles.constant))
        yield s.replace(result, total)


def _shares(s: Speller, angles: Angles, positions: ir.Value) -> Iterator[ir.Value]:
    whole, floats = given(_source(angles.positions)).dtype, angles.node.outputs[0].dtype
    base = s.editor.constant(np.array(_BASE, given(whole).numpy()))
    digits = np.arange(-_BASE, _BASE)  # those of a negative position are negative
    for place in range(_DIGITS):
        digit = positions
        if place < _DIGITS - 1:
            positions = s.op("Div", positions, base)
            digit = s.op("Sub", digit, s.op("Mul", positions, base))
        table = (np.outer(digits * _BASE**place, angles.frequencies) + math.pi) % math.tau - math.pi
        yield s.op("Gather", s.editor.constant(table.astype(given(floats).numpy())), s.op("Add", digit, base))


def _angles(node: ir.Node, position: int, other: int, foresight: Foresight) -> Angles | None:
    positions, constant = given(node.inputs[position]), given(node.inputs[other])
    shape, numbers = dims(positions), _before_spreading(constant, foresight)
    if not _source(positions) or shape is None or numbers is None or not dims(node.outputs[0]):
        return None
    axes = [axis - numbers.ndim for axis, size in enumerate(numbers.shape) if size != 1]
    if len(axes) != 1 or not 1 < numbers.size <= _MOST_FREQUENCIES:
        return None
    [axis] = axes
    if len(shape) >= -axis and shape[axis] != 1:
        return None
    if node.op_type == "MatMul" and not (min(len(shape), numbers.ndim) > 1 and axis == other - 2):
        return None  # only a column times a row is a product of each with each
    with np.errstate(divide="ignore"):
        frequencies = numbers.astype(np.float64).ravel() ** (-1 if node.op_type == "Div" else 1)
    return Angles(node, positions, constant, frequencies, axis) if np.isfinite(frequencies).all() else None


def _only_turns(angle: ir.Value) -> bool:
    """Says whether a whole turn more or less would change nothing."""
    waiting, is_read = [angle], False
    while waiting:
        value = waiting.pop()
        if value.is_graph_output() or value.dtype not in FLOAT_TYPES:
            return False
        for node in value.consumers():
            if node.domain or node.op_type not in ("Sin", "Cos", "Shape", "Cast", *_MOVES, *_PICKS):
                return False
            is_read = is_read or node.op_type in ("Sin", "Cos")
            waiting += () if node.op_type in ("Sin", "Cos", "Shape") else node.outputs
    return is_read


def _before_spreading(value: ir.Value, foresight: Foresight) -> Array | None:
    """The numbers of a constant, which an exporter may have expanded to the size of the batch."""
    if node := maker(value, "Expand", "Cast", "Identity"):
        numbers = _before_spreading(first(node), foresight)
        return None if numbers is None or value.dtype is None else numbers.astype(value.dtype.numpy())
    return foresight.of(value)


def _is_one_row(angles: Angles) -> bool:
    return [size for size in dims(angles.constant) or () if size != 1] == [angles.frequencies.size]


def _source(value: ir.Value) -> ir.Value | None:
    """The integers that these floats were cast from."""
    while value.dtype in FLOAT_TYPES and (node := maker(value, "Cast", *_MOVES)):
        value = first(node)
    return value if value.dtype in _INTEGERS else None


def _as_integers(s: Speller, value: ir.Value) -> ir.Value:
    """Moves the integers as their floats were moved."""
    if value.dtype in _INTEGERS:
        return value
    node = given(value.producer())
    integers = _as_integers(s, first(node))
    return integers if node.op_type == "Cast" else s.op(node.op_type, integers, *node.inputs[1:], **node.attributes)
