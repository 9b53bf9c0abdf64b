"""Rewrites of ScatterND. Each takes the indexed axes of the data as one axis of rows."""

import math

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.rewrites.formulas import ROOM_IN_FP16, Term, float_term, integers, term
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, given, require

family = Family()

_MOST_IN_A_TABLE = 2**22
_MOST_OVERLAPS = 16
# For each reduction: the operator over all updates, the one that joins that to the data, and what changes nothing.
_COMBINED_BY = {
    "add": ("ReduceSum", "Add", 0),
    "mul": ("ReduceProd", "Mul", 1),
    "max": ("ReduceMax", "Max", -math.inf),
    "min": ("ReduceMin", "Min", math.inf),
}


@family.respells("ScatterND", "{op} as a Gather from the data and the updates")
def _scatter_as_gather(s: Site) -> ir.Value:
    require(s.attribute("reduction", "none") == "none")
    count, rows = _scattered_rows(s)
    sources = np.arange(count, dtype=np.int64)
    sources[rows] = count + np.arange(len(rows))
    both = s.op("Concat", s.reshape(s.x, [count, -1]), s.reshape(s.input(2), [len(rows), -1]), axis=0)
    return s.reshape(s.op("Gather", both, s.editor.constant(sources), axis=0), s.sizes())


@family.respells("ScatterND", "{op} as the data plus Gathers of the updates")
def _overlap_add(s: Site) -> ir.Value:
    """For long signals, where a one-hot table would be huge but only a few updates meet in any one place."""
    require(s.attribute("reduction") == "add")
    count, rows = _scattered_rows(s)
    require(np.bincount(rows).max() <= _MOST_OVERLAPS)
    width = math.prod(s.sizes()) // count
    updates = s.op("Concat", s.reshape(s.input(2), [len(rows), width]), s.floats(np.zeros((1, width))), axis=0)
    total, left = s.reshape(s.x, [count, width]), np.arange(len(rows))
    while len(left):
        places, firsts = np.unique(rows[left], return_index=True)
        sources = np.full(count, len(rows), np.int64)  # the row of zeros
        sources[places] = left[firsts]
        total = s.op("Add", total, s.op("Gather", updates, s.editor.constant(sources), axis=0))
        left = np.delete(left, firsts)
    return s.reshape(total, s.sizes())


@family.respells("ScatterND", "{op} as the data plus a one-hot MatMul of the updates", needs_ranges=True)
def _scatter_as_product(s: Site) -> ir.Value:
    require(s.attribute("reduction") == "add")
    s.require_finite(s.input(2))  # 0 times an infinity would spoil every other cell
    count, rows = _scattered_rows(s)
    require(count * len(rows) <= _MOST_IN_A_TABLE)
    one_hot = np.arange(count)[:, np.newaxis] == rows
    spread = s.op("MatMul", s.floats(one_hot), s.reshape(s.input(2), [len(rows), -1]))
    return s.op("Add", s.x, s.reshape(spread, s.sizes()))


@family.respells("ScatterND", "{op} as a Gather from places that are found as the model runs")
def _gather_by_comparing(s: Site) -> ir.Value:
    require(s.attribute("reduction", "none") == "none")
    hits, count = _hits(s), _row_count(s)
    updated = math.prod(s.sizes(s.input(1))[:-1])
    places = integers(s, np.arange(count)[:, np.newaxis]).unless(hits, integers(s, count + np.arange(updated)))
    sources = places.cast(ir.DataType.INT32).along("ReduceMax", [1], keepdims=0)
    both = s.op("Concat", s.reshape(s.x, [count, -1]), s.reshape(s.input(2), [updated, -1]), axis=0)
    return s.reshape(s.op("Gather", both, sources.value, axis=0), s.sizes())


@family.respells("ScatterND", "{op} as a one-hot MatMul that is made as the model runs", needs_ranges=True)
def _product_by_comparing(s: Site) -> ir.Value:
    require(s.attribute("reduction") == "add")
    s.require_finite(s.input(2))
    x, updated = float_term(s), math.prod(s.sizes(s.input(1))[:-1])
    spread = _hits(s).cast(x.dtype).apply("MatMul", term(s, 2).reshape([updated, -1]))
    return (x + spread.reshape(s.sizes())).value


@family.respells("ScatterND", "{op} as a reduction over the updates that meet in each place")
def _reduction_by_comparing(s: Site) -> ir.Value:
    reduction, combination, neutral = given(_COMBINED_BY.get(s.attribute("reduction")))
    x, count, updated = float_term(s), _row_count(s), math.prod(s.sizes(s.input(1))[:-1])
    require(updated * math.prod(s.sizes()) <= _MOST_IN_A_TABLE)
    met = x.constant(neutral).unless(_hits(s).reshape([count, updated, 1]), term(s, 2).reshape([updated, -1]))
    return x.apply(combination, met.along(reduction, [1]).reshape(s.sizes())).value


@family.respells(("ScatterND", "ScatterElements"), "{op}'s mean as a sum over a count", needs_ranges=True)
def _mean(s: Site) -> ir.Value:
    require(s.attribute("reduction") == "mean")
    x, updates = term(s), term(s, 2)
    terms = 1 + math.prod(s.sizes(s.input(1)))
    require(terms * max(s.peak(s.x), s.peak(updates.value), 1) <= ROOM_IN_FP16)
    total = x.like(s.again(*s.inputs, reduction="add"))
    ones = [s.op("Expand", x.constant(1).value, s.op("Shape", like.value)) for like in (x, updates)]
    count = x.like(s.again(ones[0], s.input(1), ones[1], reduction="add"))
    return ((total - total % count if x.dtype.is_integer() else total) / count).value  # integers round down


@family.respells("ScatterND", "{op} as ScatterElements on flattened data")
def _scatter_elements(s: Site) -> ir.Value:
    width = math.prod(s.sizes()) // _row_count(s)
    require(width <= _MOST_IN_A_TABLE)
    starts = s.op("Mul", _computed_rows(s), s.editor.integers([width]))
    indices = s.op("Add", starts, s.editor.integers(range(width)))
    flat = (s.reshape(value, [-1]) for value in (s.x, indices, s.input(2)))
    return s.reshape(s.op("ScatterElements", *flat, **s.node.attributes), s.sizes())


def _hits(s: Site) -> Term:
    """For each row of the data and each update, whether the update goes there."""
    count, updated = _row_count(s), math.prod(s.sizes(s.input(1))[:-1])
    require(count * updated <= _MOST_IN_A_TABLE)
    every_row = integers(s, np.arange(count)[:, np.newaxis])
    return every_row.test("Equal", every_row.like(s.reshape(_computed_rows(s), [1, updated])))


def _row_count(s: Site) -> int:
    return math.prod(s.sizes()[: s.size(-1, s.input(1))])


def _computed_rows(s: Site) -> ir.Value:
    """A column with the row that each update goes to, for indices that need not be known."""
    indexed = s.sizes()[: s.size(-1, s.input(1))]
    strides = [math.prod(indexed[axis + 1 :]) for axis in range(len(indexed))]
    places = term(s, 1).cast(ir.DataType.INT64).reshape([-1, len(indexed)]) % integers(s, indexed)  # some are negative
    return (places * integers(s, strides)).along("ReduceSum", [1]).value


def _scattered_rows(s: Site) -> tuple[int, Array]:
    """How many rows the data has, and the row that each update goes to, if the indices are known."""
    indices = s.constant(1)
    require(indices.size and indices.ndim and indices.shape[-1] <= s.rank())
    indexed, places = s.sizes()[: indices.shape[-1]], indices.reshape(-1, indices.shape[-1])
    require(math.prod(indexed) <= _MOST_IN_A_TABLE)
    return math.prod(indexed), np.asarray(np.ravel_multi_index(tuple(places.T), indexed, mode="wrap"))
