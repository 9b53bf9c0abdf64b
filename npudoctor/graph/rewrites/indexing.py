"""Rewrites of the operators that pick and rearrange numbers."""

import math

import numpy as np
import onnx_ir as ir

from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, given, require

family = Family()

_MOST_IN_A_TABLE = 2**22


@family.respells("Slice", "{op} as a Gather of the same indices")
def _slice_as_gather(s: Site) -> ir.Value:
    x = s.x
    for axis, indices in slice_indices(s):
        require(len(indices) <= _MOST_IN_A_TABLE)
        x = s.op("Gather", x, s.editor.integers(indices), axis=axis)
    return x


@family.respells(("Gather", "GatherElements", "ScatterElements"), "{op} with int32 indices")
def _narrow_indices(s: Site) -> ir.Value:
    require(s.input(1).dtype == ir.DataType.INT64)
    known = s.foresight.of(s.input(1))
    indices = s.cast(s.input(1), ir.DataType.INT32) if known is None else s.editor.constant(known.astype(np.int32))
    return s.again(s.x, indices, *s.inputs[2:])


@family.respells("Pad", "{op} as a Concat with constants")
def _pad_as_concat(s: Site) -> ir.Value:
    require(s.attribute("mode", "constant") == "constant" and not s.has_input(3))
    pads = s.constant(1).tolist() if s.has_input(1) else s.attribute("pads", ())
    require(any(pads) and min(pads) >= 0 and len(pads) == 2 * s.rank())
    filler = s.constant(2).item() if s.has_input(2) else s.attribute("value", 0)
    x, shape = s.x, s.sizes()

    def block(axis: int, size: int) -> list[ir.Value]:
        sizes = [*shape[:axis], size, *shape[axis + 1 :]]
        require(math.prod(sizes) <= _MOST_IN_A_TABLE)
        return [s.editor.constant(np.full(sizes, filler, given(s.x.dtype).numpy()))] if size else []

    for axis, (before, after) in enumerate(zip(pads[: len(shape)], pads[len(shape) :], strict=True)):
        if before or after:
            x = s.op("Concat", *block(axis, before), x, *block(axis, after), axis=axis)
            shape[axis] += before + after
    return x


@family.respells(("Flatten", "Squeeze", "Unsqueeze"), "{op} as Reshape")
def _as_reshape(s: Site) -> ir.Value:
    require(not s.has_input(1) or s.foresight.of(s.input(1)) is not None)  # or the result's shape is only declared
    shape = [size if isinstance(size, int) else -1 for size in s.shape(s.y)]
    require(shape.count(-1) <= 1 and 0 not in shape)
    return s.reshape(s.x, shape)


@family.respells("Concat", "{op} as Concats of two inputs each")
def _pairwise(s: Site) -> ir.Value:
    require(len(s.inputs) > 2)
    joined = s.x
    for part in s.inputs[1:]:
        joined = s.again(joined, part)
    return joined


def slice_indices(s: Site) -> list[tuple[int, range]]:
    """Returns each axis that a Slice cuts, with the indices that it keeps there."""
    starts = s.attribute("starts") or s.constant(1).tolist()
    ends = s.attribute("ends") or s.constant(2).tolist()
    axes = s.constant(3).tolist() if s.has_input(3) else s.attribute("axes", range(len(starts)))
    steps = s.constant(4).tolist() if s.has_input(4) else [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps) and all(steps))
    kept = []
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = s.size(axis)
        require(step > 0 or end < size)  # runtimes disagree on a huge end with a negative step
        # ONNX clamps the start to the first element, Python to before it.
        kept.append((axis % s.rank(), range(size)[max(start, -size) : end : step]))
    return kept
