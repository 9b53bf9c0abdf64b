"""Operators for which ONNX gives no function body, by their definitions in simpler ones."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from npudoctor.graph.rewrites.formulas import ROOM_IN_FP16, Term, counting, float_term, integers, length, term
from npudoctor.graph.rewrites.linear import fourier_along
from npudoctor.graph.rewrites.replacing import is_needed
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, given, require

family = Family()

_INT64 = ir.DataType.INT64
_MOST_IN_A_TABLE = 2**22
_MOST_STEPS = 256
_LARGEST_DETERMINANT = 4
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")


@family.respells("Mod", "{op} as the remainder towards zero, with its sign mended")
def _floored_remainder(s: Site) -> ir.Value:
    require(not s.attribute("fmod"))
    a, b = term(s), term(s, 1)
    rest = a.apply("Mod", b, fmod=1)
    if a.dtype.is_floating_point():
        rest = rest.unless(abs(a) < abs(b), a)  # which some runtimes miss if b is infinite
    return rest.unless(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b).value


@family.respells("BitShift", "{op} with its amount kept within the type's width")
def _shift_within_width(s: Site) -> ir.Value:
    """Processors take the amount modulo the width, and some saturate where ONNX drops the bits."""
    x, amount, width = term(s), term(s, 1), given(s.x.dtype).bitwidth
    wide = x.dtype if width >= 32 else ir.DataType.INT32 if x.dtype.is_signed() else ir.DataType.UINT32
    x, amount = x.cast(wide), amount.cast(wide)
    is_beyond = (amount < 0) | (amount > width - 1)
    y = x.apply("BitShift", amount.unless(is_beyond, 0), **s.node.attributes)
    if s.attribute("direction") == "RIGHT":
        left_over = x.constant(0).unless(x < 0, -1) if wide.is_signed() else x.constant(0)
        return y.unless(is_beyond, left_over).cast(term(s).dtype).value
    if width < 32:
        half = 2 ** (width - 1) if wide.is_signed() else 0
        y = (y + half).apply("BitwiseAnd", 2**width - 1) - half
    return y.unless(is_beyond, 0).cast(term(s).dtype).value


@family.respells("BitCast", "{op} between integers as a Cast")
def _same_bits(s: Site) -> ir.Value:
    """The number is first brought into the new type's range, as some Casts saturate."""
    x, dtype = term(s), ir.DataType(s.attribute("to"))
    require(dtype.is_integer() and (x.dtype.is_integer() or x.dtype == ir.DataType.BOOL) and dtype.bitwidth < 64)
    least = int(np.iinfo(dtype.numpy()).min)
    wide, span = x.cast(_INT64), 2**dtype.bitwidth
    return wide.unless(wide < least, wide + span).unless(wide > least + span - 1, wide - span).cast(dtype).value


@family.respells("Det", "{op} as a sum of products", needs_ranges=True)
def _determinant(s: Site) -> ir.Value:
    x, size = float_term(s), s.size(-1)
    require(size <= _LARGEST_DETERMINANT)
    rows = [x.pick(row, -2) for row in range(size)]

    def minor(columns: list[int]) -> Term:
        row = rows[size - len(columns)]
        if len(columns) == 1:
            return row.pick(columns[0], -1)
        parts = [row.pick(column, -1) * minor([other for other in columns if other != column]) for column in columns]
        return sum(parts[2::2], parts[0]) - sum(parts[3::2], parts[1])

    require(math.factorial(size) * s.peak(s.x) ** size <= ROOM_IN_FP16)
    return minor(list(range(size))).value


@family.respells("TfIdfVectorizer", "{op} as comparisons with each n-gram")
def _n_grams(s: Site) -> ir.Value:
    pool, size = np.array(given(s.attribute("pool_int64s"))), s.size(-1)
    groups = [part.reshape(-1, n) for n, part in enumerate(np.split(pool, s.attribute("ngram_counts")[1:]), 1)]
    x, counts, columns = term(s).cast(_INT64).reshape([-1, size]), [], list[int]()
    for n, grams in enumerate(groups, 1):
        first = sum(map(len, groups[: n - 1]))
        gaps = range(1, 2 + s.attribute("max_skip_count") * (n > 1))
        places = [range(start, start + n * gap, gap) for gap in gaps for start in range(size - (n - 1) * gap)]
        if s.attribute("min_gram_length") <= n <= s.attribute("max_gram_length") and places and len(grams):
            require(len(places) * grams.size <= _MOST_IN_A_TABLE)
            is_same = x.pick(integers(s, places).reshape([-1, 1, n]), 1).test("Equal", integers(s, grams))
            hits = is_same.cast(ir.DataType.FLOAT).along("ReduceMin", [3], keepdims=0)
            counts.append(hits.along("ReduceSum", [1], keepdims=0))
            columns += range(first, first + len(grams))
    indexes = np.array(s.attribute("ngram_indexes"))
    require(counts and len(columns) * indexes.max() <= _MOST_IN_A_TABLE and s.attribute("mode") == "TF")
    spread = counts[0].constant(indexes[columns][:, np.newaxis] == np.arange(indexes.max() + 1))
    y = counts[0].apply("Concat", *counts[1:], axis=1).apply("MatMul", spread)
    return (y if s.rank() > 1 else y.reshape([-1])).value


@family.respells(("CumSum", "CumProd"), "{op} with its steps written out")
def _step_by_step(s: Site) -> ir.Value:
    def along(axis: int) -> Term:
        x, size, is_sum = term(s), s.size(axis), s.node.op_type == "CumSum"
        require(size <= _MOST_STEPS)
        order = -1 if s.attribute("reverse") else 1
        items = [x.like(s.editor.slice(s.x, axis, place, place + 1)) for place in range(size)[::order]]
        totals = items[:1]
        for item in items[1:]:
            totals.append(totals[-1] + item if is_sum else totals[-1] * item)
        if s.attribute("exclusive"):
            nothing = x.constant(0 if is_sum else 1).value
            totals = [x.like(s.op("Expand", nothing, s.op("Shape", items[0].value))), *totals[:-1]]
        return x.like(s.op("Concat", *(total.value for total in totals[::order]), axis=axis))

    return _along_the_given_axis(s, 1, s.rank(), along)


@family.respells("DFT", "{op} as a MatMul along each axis, of which one is chosen as the model runs")
def _fourier_along_any_axis(s: Site) -> ir.Value:
    require(s.foresight.of(s.input(2)) is None and not s.has_input(1) and not s.attribute("onesided"))
    return _along_the_given_axis(s, 2, s.rank() - 1, lambda axis: fourier_along(s, axis))


def _along_the_given_axis(s: Site, position: int, choices: int, along: Callable[[int], Term]) -> ir.Value:
    if (known := s.foresight.of(s.input(position))) is not None:
        return along(int(known.item()) % s.rank()).value
    axis, y = term(s, position).reshape([]), along(0)
    for other in range(1, choices):
        y = y.unless(axis.test("Equal", other) | axis.test("Equal", other - s.rank()), along(other))
    return y.value


@family.respells("TopK", "{op} by counting how many numbers come before each")
def _by_ranks(s: Site) -> dict[ir.Value, ir.Value]:
    axis, rank = s.attribute("axis", -1) % s.rank(), s.rank()
    size = s.size(axis)
    require(size * math.prod(s.sizes()) <= _MOST_IN_A_TABLE and size <= 2**11)
    rows, columns = (term(s).along("Unsqueeze", [axis + place]) for place in (1, 0))
    ones = [1] * (rank - 1 - axis)
    is_earlier = Term(s, s.editor.constant(np.tri(size, k=-1, dtype=bool).reshape(size, size, *ones)), ir.DataType.BOOL)
    beats, loses = (columns > rows, columns < rows)[:: 1 if s.attribute("largest", 1) else -1]
    comes_before = beats | (is_earlier & loses.apply("Not"))
    ranks = comes_before.cast(ir.DataType.INT32).along("ReduceSum", [axis + 1], keepdims=0).along("Unsqueeze", [axis])
    wanted = term(s, 1).reshape([]) if s.has_input(1) else integers(s, s.attribute("k"))
    places = counting(integers(s, 0), wanted).cast(ir.DataType.INT32).reshape([-1, 1, *ones])
    found = ranks.test("Equal", places).cast(ir.DataType.INT32).apply("ArgMax", axis=axis + 1, keepdims=0)
    results = s.op("GatherElements", s.x, found.value, axis=axis), found.value
    return {old: new for old, new in zip(s.node.outputs, results, strict=True) if is_needed(old)}


@family.respells("Trilu", "{op} as a Where")
def _triangle(s: Site) -> ir.Value:
    zero = integers(s, 0)
    diagonals = counting(zero, length(s, -1)) - counting(zero, length(s, -2)).reshape([-1, 1])
    k = term(s, 1).reshape([]) if s.has_input(1) else zero
    return term(s).unless(diagonals < k if s.attribute("upper", 1) else diagonals > k, 0).value


@family.respells("ReduceLogSum", "{op} as Log(ReduceMean(x)) + Log(n)")
def _log_of_sum(s: Site) -> ir.Value:
    """The sum itself might overflow."""
    x, axes = float_term(s), s.reduced_axes()
    logarithm = x.like(s.reduce("ReduceMean", s.x)).apply("Log")
    return (logarithm + math.log(math.prod(s.size(axis) for axis in axes))).value


@family.respells("Unsqueeze", "{op} as a Reshape whose rank is known beforehand")
def _unsqueeze_of_known_rank(s: Site) -> ir.Value:
    require(s.foresight.of(s.input(1)) is None and s.rank())
    is_new = _named_axes(s, s.rank() + s.size(0, s.input(1)))
    sources = (1 - is_new).apply("CumSum", 0) - 1
    return _reshaped(s, s.x, _shape(s).pick(sources.unless(sources < 0, 0)).unless(is_new > 0, 1))


@family.respells(
    ("Squeeze", *(f"Reduce{kind}" for kind in _REDUCTIONS)), "{op} with a Reshape whose rank is known beforehand"
)
def _dropping_a_known_count(s: Site) -> ir.Value:
    is_squeeze = s.node.op_type == "Squeeze"
    require(s.foresight.of(s.input(1)) is None and (is_squeeze or not s.attribute("keepdims", 1)))
    is_kept, left = 1 - _named_axes(s, s.rank()), s.rank() - s.size(0, s.input(1))
    is_source = (is_kept.apply("CumSum", 0) * is_kept).test("Equal", integers(s, np.arange(1, left + 1)[:, np.newaxis]))
    shape = (is_source.cast(_INT64) * _shape(s)).along("ReduceSum", [1], keepdims=0)
    return _reshaped(s, s.x if is_squeeze else s.again(*s.inputs, keepdims=1), shape)


@family.respells("OptionalGetElement", "{op} dropped, as its input is a tensor")
def _already_a_tensor(s: Site) -> ir.Value:
    require(isinstance(s.x.type, ir.TensorType))
    return s.x


def _named_axes(s: Site, rank: int) -> Term:
    """For each axis, 1 if the node's second input names it, and else 0."""
    named = (term(s, 1) % rank).test("Equal", integers(s, np.arange(rank)[:, np.newaxis]))
    return named.cast(_INT64).along("ReduceSum", [1], keepdims=0)


def _shape(s: Site) -> Term:
    return Term(s, s.op("Shape", s.x), _INT64)


def _reshaped(s: Site, x: ir.Value, shape: Term) -> ir.Value:
    require(s.editor.opset >= 14)
    return s.op("Reshape", x, shape.value, allowzero=1)
