"""Whether a model's integers pass 2^31. Several runtimes cut them to 32 bits, and then agree on a wrong answer."""

from collections.abc import Sequence

import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.graph.queries import constant_of
from npudoctor.numerics.inputs.intervals import Interval, hull
from npudoctor.numerics.inputs.ranges import CASTS, Ranges, operator_of, span
from npudoctor.numerics.inputs.reach import COMPARISONS
from npudoctor.numerics.purposes import following

_INT32 = Interval(-(2**31), 2**31 - 1)
_WIDE_TYPES = (ir.DataType.INT64, ir.DataType.UINT64, ir.DataType.UINT32)
_GROWS = {"Add", "Sub", "Mul", "Pow", "BitShift", "ReduceSum", "CumSum", "ReduceProd", "MatMul", *CASTS}
_COMPUTES = _GROWS | COMPARISONS | {"Div", "Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Gather"}
_LARGEST_TABLE = 2**20


def has_wide_integers(model: ir.Model, feeds: Sequence[Feed]) -> bool:
    """Says whether an integer that is fed, or that follows from the feeds, may not fit 32 bits.

    One of which intervals tell nothing counts as fitting.
    """
    inputs = {
        value: [array for feed in feeds if (array := feed.get(value.name or "")) is not None and array.size]
        for value in model.graph.inputs
    }
    given = {value: hull(map(span, arrays)) for value, arrays in inputs.items() if arrays}
    if any(value.dtype in _WIDE_TYPES and not _INT32.holds(held) for value, held in given.items()):
        return True
    nodes = [
        node
        for node in model.graph.all_nodes()
        if operator_of(node) in _COMPUTES
        and any(value and value.dtype in _WIDE_TYPES for value in (*node.inputs, *node.outputs))
    ]
    data = following(model, given) if nodes else set()
    ranges = Ranges(given, {value.name or "": arrays[0].shape for value, arrays in inputs.items() if arrays})
    for node in nodes:
        if data.isdisjoint(node.inputs):
            continue
        for value in (*node.inputs, *node.outputs):
            if value is not None and value.dtype in _WIDE_TYPES and _is_wide(value, ranges):
                return True
    return False


def _is_wide(value: ir.Value, ranges: Ranges) -> bool:
    is_table = value.const_value is not None and 0 < value.const_value.size <= _LARGEST_TABLE
    table = constant_of(value) if is_table else None
    held = ranges.of(value) if table is None else span(table)
    return held.magnitude < float("inf") and not _INT32.holds(held)
