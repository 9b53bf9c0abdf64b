"""Which values hold rows that were picked by comparing floats, so that a near tie can reorder or replace them."""

import math

import onnx_ir as ir

from npudoctor.graph.queries import Dim, bodies_of, dims, fed_inputs, is_static, reads

FILTERS = {"NonZero", "NonMaxSuppression", "Compress", "Unique"}
Sizes = frozenset[Dim]  # those that the axis of the rows may have; None is one that only a run tells
_MIXES_ROWS = ("Reduce", "MatMul", "Gemm", "Einsum", "Conv", "Global", "ArgM", "Scatter", "FusedMatMul")
_RESIZES_ROWS = {"Concat", "Slice", "Pad", "Split"}


def picked_rows(model: ir.Model, from_floats: set[ir.Value]) -> dict[ir.Value, Sizes]:
    """A sum over the picks, as over the experts of a mixture, leaves no such rows."""
    stated = {size for value in fed_inputs(model) for size in dims(value) or [] if isinstance(size, str)}

    def sizes_of(value: ir.Value | None) -> set[Dim]:
        shape = dims(value) if value else None
        return {None} if shape is None else {s if isinstance(s, int) or s in stated else None for s in shape}

    picked: dict[ir.Value, Sizes] = {}
    for node in model.graph:
        rows: set[Dim] = {size for value in reads(node) for size in picked.get(value, ())} if picked else set()
        if node.op_type in ("Shape", "Size", "ShapeOf"):
            continue
        for value in node.outputs:
            kept = rows | _new_picks(node, value, from_floats)
            if kept and node.op_type in _RESIZES_ROWS:
                kept |= sizes_of(value) - sizes_of(node.inputs[0])
            if node.op_type.startswith(_MIXES_ROWS):
                kept &= sizes_of(value)
            if kept:
                picked[value] = frozenset(kept)
    return picked


def axis_of_rows(value: ir.Value, sizes: Sizes) -> int | None:
    """Returns the axis that counts the picks, if only one can."""
    shape = [size if isinstance(size, int) else None for size in dims(value) or []]
    axes = [axis for axis, size in enumerate(shape) if size in sizes]
    return axes[0] if len(axes) == 1 else None


def _new_picks(node: ir.Node, value: ir.Value, from_floats: set[ir.Value]) -> set[Dim]:
    inner = (other for body in bodies_of(node) for other in body.all_nodes())
    if any(other.op_type in (*FILTERS, "TopK") and not from_floats.isdisjoint(other.inputs) for other in inner):
        return {None}
    if from_floats.isdisjoint(node.inputs):
        return set()
    if node.op_type in FILTERS:
        return {None}
    if (node.op_type, value.index()) != ("TopK", 1):
        return set()
    shape = dims(value) or [None]
    count = shape[node.attributes.get_int("axis", -1) % len(shape)]
    if count == 1:  # one pick has no order
        return set()
    in_all = math.prod(size for size in shape if isinstance(size, int)) if is_static(value) else None
    return {count if isinstance(count, int) else None, in_all}
