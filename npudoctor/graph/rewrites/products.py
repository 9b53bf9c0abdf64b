"""Rewrites of convolutions and matrix products."""

import math

import onnx_ir as ir

from npudoctor.graph.rewrites.formulas import ROOM_IN_FP16
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, given, maker, readers, require

family = Family()

_MOST_SCALED_DOWN = 2**8  # or small numbers would lose their digits


@family.respells("Conv", "{op} as two Convs, each with half of the filters, and a Concat")
def _conv_in_halves(s: Site) -> ir.Value:
    require(s.attribute("group", 1) == 1)
    halves = zip(*(s.halves(weights, 0) for weights in s.inputs[1:]), strict=True)
    return s.op("Concat", *(s.again(s.x, *weights) for weights in halves), axis=1)


@family.respells(
    "MatMul", "Two MatMuls regrouped, from (a b) c to a (b c), which is less arithmetic", needs_ranges=True
)
def _regrouped(s: Site) -> ir.Value:
    """The product b c is new, so it is scaled to fit in FP16 even if all of its terms are as large as any seen."""
    first = s.at(given(maker(s.x, "MatMul")))
    require(len(readers(s.x, "MatMul")) == 1)
    a, b, c = first.x, first.input(1), s.input(1)
    rows, inner, outer, columns = s.size(-2, a), s.size(-2, b), s.size(-2, c), s.size(-1, c)
    require(2 * inner * columns * (outer + rows) <= rows * outer * (inner + columns))
    s.require_finite(a)  # an infinity would meet other zeros than before
    bound = s.peak(b) * s.peak(c) * outer
    scale = 2.0 ** math.ceil(math.log2(max(bound / ROOM_IN_FP16, 1)))
    require(scale <= _MOST_SCALED_DOWN)
    return _times(s, s.op("MatMul", a, s.op("MatMul", b, _times(s, c, 1 / scale))), scale)


@family.respells("MatMul", "{op} as two MatMuls, each with half of the columns, and a Concat")
def _half_of_the_columns(s: Site) -> ir.Value:
    require(s.rank(s.input(1)) > 1)
    return s.op("Concat", *(s.again(s.x, half) for half in s.halves(s.input(1), -1)), axis=s.rank(s.y) - 1)


@family.respells("MatMul", "{op} as two MatMuls, each with half of the rows, and a Concat")
def _half_of_the_rows(s: Site) -> ir.Value:
    require(s.rank(s.input(1)) > 1)
    return s.op("Concat", *(s.again(half, s.input(1)) for half in s.halves(s.x, -2)), axis=s.rank(s.y) - 2)


@family.respells("MatMul", "{op} as the sum of two MatMuls, each over half of the inner size")
def _half_of_the_terms(s: Site) -> ir.Value:
    halves = zip(s.halves(s.x, -1), s.halves(s.input(1), -2), strict=True)
    return s.op("Add", *(s.again(left, right) for left, right in halves))


@family.respells("Gemm", "{op} as MatMul and Add")
def _gemm_as_product(s: Site) -> ir.Value:
    (a, b), alpha, beta = _transposed_sides(s), s.attribute("alpha", 1), s.attribute("beta", 1)
    before, after = (alpha, 1) if abs(alpha) < 1 else (1, alpha)  # so that no product is larger than the result
    product = _times(s, s.op("MatMul", _times(s, a, before), b), after)
    return s.op("Add", product, _times(s, s.input(2), beta)) if s.has_input(2) and beta else product


@family.respells("Gemm", "{op} with an explicit Transpose")
def _explicit_transpose(s: Site) -> ir.Value:
    require(s.attribute("transA") or s.attribute("transB"))
    return s.again(*_transposed_sides(s), *s.inputs[2:], transA=None, transB=None)


def _transposed_sides(s: Site) -> list[ir.Value]:
    require(not s.attribute("transA") or s.rank() == 2)
    sides = {"transA": s.x, "transB": s.input(1)}
    return [s.op("Transpose", side, perm=[1, 0]) if s.attribute(flag) else side for flag, side in sides.items()]


def _times(s: Site, x: ir.Value, factor: float) -> ir.Value:
    return x if factor == 1 else s.op("Mul", x, s.floats(factor))
