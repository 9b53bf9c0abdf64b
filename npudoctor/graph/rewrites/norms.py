"""Normalizations by their formulas.

Squares overflow in FP16 from 256 up, and vanish below 0.008. So each group of numbers is first divided by its largest.
ONNX's own function bodies do not do that, and take a variance as E[x²] - E[x]², which cancels.
"""

import math
from collections.abc import Sequence

import onnx_ir as ir

from npudoctor.graph.rewrites.formulas import LEAST_IN_FP16, ROOM_IN_FP16, Term, float_term, term
from npudoctor.graph.rewrites.reductions import axes_from, known_count
from npudoctor.graph.rewrites.replacing import is_needed
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, require

family = Family()

_FORMULA = "{op} by its formula"
_SCALE_BY_CHANNEL = 21  # before this operator set, GroupNormalization had one scale for each group
_LARGEST = {ir.DataType.FLOAT16: 2.0**15, ir.DataType.FLOAT: 2.0**127, ir.DataType.DOUBLE: 2.0**1023}


@family.respells("LayerNormalization", _FORMULA)
def _layer_norm(s: Site) -> dict[ir.Value, ir.Value]:
    axes = axes_from(s, s.attribute("axis", -1))
    half, half_of_the_mean = _half_centred(float_term(s), axes)
    unit, spread, peak = _parts_of_norm(half, axes, s.attribute("epsilon", 1e-5) / 4)
    y = unit / spread * term(s, 1)
    stash = ir.DataType(s.attribute("stash_type", ir.DataType.FLOAT))
    mean, inverse = (half_of_the_mean * 2).cast(stash), 0.5 / peak.cast(stash) / spread.cast(stash)
    results = y + term(s, 2) if s.has_input(2) else y, mean, inverse
    return {old: new.value for old, new in zip(s.node.outputs, results, strict=False) if is_needed(old)}


@family.respells("RMSNormalization", _FORMULA)
def _rms_norm(s: Site) -> ir.Value:
    unit, spread, _ = _parts_of_norm(float_term(s), axes_from(s, s.attribute("axis", -1)), s.attribute("epsilon", 1e-5))
    return ((unit / spread).cast(term(s, 1).dtype) * term(s, 1)).value


@family.respells("InstanceNormalization", _FORMULA)
def _instance_norm(s: Site) -> ir.Value:
    require(s.rank() > 2)
    return (_standardized(s, float_term(s), range(2, s.rank())) * _by_channel(s, 1) + _by_channel(s, 2)).value


@family.respells("GroupNormalization", _FORMULA)
def _group_norm(s: Site) -> ir.Value:
    require(s.editor.opset >= _SCALE_BY_CHANNEL)
    count, sizes = s.attribute("num_groups"), s.shape()[1:]
    each = known_count(s, range(1, s.rank())) // count if all(isinstance(size, int) for size in sizes) else -1
    groups = _standardized(s, float_term(s).reshape([0, count, each]), [2])
    y = groups.like(s.op("Reshape", groups.value, s.op("Shape", s.x)))
    return (y * _by_channel(s, 1) + _by_channel(s, 2)).value


@family.respells("MeanVarianceNormalization", _FORMULA)
def _mean_variance_norm(s: Site) -> ir.Value:
    """Here epsilon is added after the root."""
    axes, epsilon = s.attribute("axes", (0, 2, 3)) or range(s.rank()), s.attribute("epsilon", 1e-9) / 2
    half, _ = _half_centred(float_term(s), axes)
    floor = max(epsilon, LEAST_IN_FP16)
    peak = _peak(half, axes, floor)
    unit = half / peak
    spread = (unit * unit).along("ReduceMean", axes).apply("Sqrt") + floor / peak * (epsilon / floor)
    y: Term = unit / spread
    return (y.unless(unit.test("Equal", 0), 0) if epsilon else y).value


@family.respells("ReduceL2", _FORMULA)
def _length(s: Site) -> ir.Value:
    x, axes = float_term(s), s.reduced_axes()
    require(known_count(s, axes) <= ROOM_IN_FP16)
    peak = _peak(x, axes, 0)
    peak = peak.unless(peak.test("Equal", 0), 1)
    unit = x / peak
    y = (unit * unit).along("ReduceSum", axes).apply("Sqrt") * peak
    return (y if s.attribute("keepdims", 1) else y.along("Squeeze", axes)).value


@family.respells("LpNormalization", _FORMULA)
def _unit_length(s: Site) -> ir.Value:
    x, axes = float_term(s), [s.attribute("axis", -1)]
    require(known_count(s, axes) <= ROOM_IN_FP16)
    peak = _peak(x, axes, 0)
    is_zero = peak.test("Equal", 0)
    unit = x / peak.unless(is_zero, 1)
    if s.attribute("p", 2) == 1:
        norm = abs(unit).along("ReduceSum", axes)
    else:
        norm = (unit * unit).along("ReduceSum", axes).apply("Sqrt")
    return (unit / norm.unless(is_zero, 1)).value


def _standardized(s: Site, x: Term, axes: Sequence[int]) -> Term:
    unit, spread, _ = _parts_of_norm(_half_centred(x, axes)[0], axes, s.attribute("epsilon", 1e-5) / 4)
    return unit / spread


def _half_centred(x: Term, axes: Sequence[int]) -> tuple[Term, Term]:
    """Half of x less its mean, as the whole may overflow, and half of the mean.

    The second mean takes out the rounding of the first, which is all that a constant row would otherwise hold.
    """
    half = x * 0.5
    mean = half.along("ReduceMean", axes)
    nearly = half - mean
    return nearly - nearly.along("ReduceMean", axes), mean


def _parts_of_norm(x: Term, axes: Sequence[int], epsilon: float) -> tuple[Term, Term, Term]:
    """Returns x, and the root of its mean square plus epsilon, both divided by a peak; and that peak."""
    root = math.sqrt(epsilon)
    floor = max(root, LEAST_IN_FP16)
    require(not epsilon or (root / floor) ** 2 >= LEAST_IN_FP16)
    peak = _peak(x, axes, floor)
    unit, slack = x / peak, floor / peak * (root / floor)
    return unit, ((unit * unit).along("ReduceMean", axes) + slack * slack).apply("Sqrt"), peak


def _peak(x: Term, axes: Sequence[int], floor: float) -> Term:
    return abs(x).along("ReduceMax", axes).clip(floor, _LARGEST[x.dtype])  # an infinity must not cancel itself


def _by_channel(s: Site, position: int) -> Term:
    return term(s, position).reshape([-1] + [1] * (s.rank() - 2))
