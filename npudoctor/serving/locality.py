"""Proves from the graph that each result depends only on its neighbours along a dimension, and on how many."""

import math
from fractions import Fraction
from typing import NamedTuple

import onnx_ir as ir

from npudoctor.graph.axes import positional_values, reach
from npudoctor.graph.queries import opset, reads
from npudoctor.graph.static import data_values, is_shape_argument
from npudoctor.serving.obstacles import Unservable
from npudoctor.serving.trace import Trace


class Locality(NamedTuple):
    overlap: int  # how far a result looks to either side
    stride: int  # a shift by a multiple of this shifts every value inside by whole places


def locality(trace: Trace, dim: str) -> Locality | None:
    """Returns None unless every node is known to be local along the dimension."""
    model = trace.model
    data, positional = data_values(model), positional_values(model, lambda value: _varies(trace, value))
    looks: dict[ir.Value, float] = {}
    stride = 1
    try:
        for node in (node for node in model.graph if not data.isdisjoint(node.outputs)):
            read = [(index, value) for index, value in enumerate(node.inputs) if value is not None]
            if any(value in positional and not is_shape_argument(node, index) for index, value in read):
                return None
            if not any(_along(trace, value, dim) for value in reads(node)):
                if node.op_type != "Expand" and any(_along(trace, value, dim) for value in node.outputs):
                    return None
                continue
            for output in (value for value in node.outputs if value.name):
                if (after := _along(trace, output, dim)) is None:
                    return None
                looks[output], stride = 0, math.lcm(stride, after[1].denominator)
                for index, value in read:
                    if before := _along(trace, value, dim):
                        if (own := reach(node, index, before[0], after[0], trace.example, opset(model))) is None:
                            return None
                        rounding = 1 / min(before[1], after[1]) if before[1] != after[1] else 0
                        looks[output] = max(looks[output], looks.get(value, 0) + own / before[1] + float(rounding))
    except Unservable:
        return None
    if not positional.isdisjoint(model.graph.outputs):
        return None
    return Locality(math.ceil(max(looks.values(), default=0)), stride)


def total_stride(trace: Trace, dim: str) -> int:
    """Returns the least number whose multiples no stride along the dimension has to round."""
    rates = (trace.rate(length) for length in trace.lengths if trace.sources(length) == {dim})
    return math.lcm(*(rate.denominator for rate in rates if rate))


def _varies(trace: Trace, value: ir.Value) -> bool:
    return None in (trace.fixed_sizes(value) or [])


def _along(trace: Trace, value: ir.Value, dim: str) -> tuple[int, Fraction] | None:
    """The one axis of a value that follows the dimension, and its rate."""
    if not _varies(trace, value):
        return None
    found = [(axis, str(size)) for axis, size in enumerate(trace.shape(value)) if dim in trace.sources(size)]
    if not found:
        return None
    if len(found) > 1 or (rate := trace.rate(found[0][1])) is None:
        raise Unservable("length", value.producer())
    return found[0][0], rate
