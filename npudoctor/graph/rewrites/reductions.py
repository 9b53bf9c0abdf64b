"""Rewrites of reductions and global pools, and of the operators that are built on them."""

import math
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from npudoctor.graph.rewrites.formulas import LEAST_IN_FP16, ROOM_IN_FP16, float_term, log1p, term
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, meets_a_step, require

family = Family()

REDUCTIONS = ("ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum")
_PAIRWISE = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceSum": "Add"}
_MOST_ONES_IN_FP16 = 65504  # that one sum can hold
_SOFTMAX_ALONG_ONE_AXIS = 13  # before this operator set, it flattened the axes from the given one on


@family.respells("ReduceMax", "{op} as Neg(ReduceMin(Neg(x)))")
@family.respells("ReduceMin", "{op} as Neg(ReduceMax(Neg(x)))")
def _dual(s: Site) -> ir.Value:
    s.require_floats()
    dual = "ReduceMin" if s.node.op_type == "ReduceMax" else "ReduceMax"
    return s.op("Neg", s.reduce(dual, s.op("Neg", s.x)))


@family.respells("ReduceMean", "{op} as ReduceSum over n", needs_ranges=True)
def _mean_as_sum(s: Site) -> ir.Value:
    require(_count(s) * max(s.peak(s.x), 1) <= ROOM_IN_FP16)
    return s.op("Div", s.reduce("ReduceSum", s.x), s.floats(_count(s)))


@family.respells(("ReduceMean", "ReduceSum"), "{op} as a MatMul")
def _as_product(s: Site) -> ir.Value:
    """A mean's terms are scaled by a power of two, which changes no digit and keeps their sum from overflowing."""
    axes, count = s.reduced_axes(), _count(s)
    kept = [axis for axis in range(s.rank()) if axis not in axes]
    factor = 2.0 ** -math.ceil(math.log2(count)) if s.node.op_type == "ReduceMean" else 1
    require(factor >= LEAST_IN_FP16)
    x = float_term(s)
    x = x if kept == list(range(len(kept))) else x.apply("Transpose", perm=kept + axes)
    total = x.reshape([0] * len(kept) + [1, count]).apply("MatMul", x.constant(np.full((count, 1), factor)))
    y = (total if factor == 1 else total / (count * factor)).along("Squeeze", [len(kept), len(kept) + 1])
    return (y.along("Unsqueeze", axes) if s.attribute("keepdims", 1) else y).value


@family.respells("ReduceMax", "{op} as GlobalMaxPool")
@family.respells("ReduceMean", "{op} as GlobalAveragePool")
def _as_global_pool(s: Site) -> ir.Value:
    require(s.x.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16))
    require(s.reduced_axes() == list(range(2, s.rank())) and s.attribute("keepdims", 1))
    return s.op("GlobalMaxPool" if s.node.op_type == "ReduceMax" else "GlobalAveragePool", s.x)


@family.respells(("GlobalMaxPool", "GlobalAveragePool"), "{op} as a reduction over the spatial axes")
def _pool_as_reduction(s: Site) -> ir.Value:
    require(s.rank() > 2)
    reduction = "ReduceMax" if s.node.op_type == "GlobalMaxPool" else "ReduceMean"
    return s.editor.along(reduction, s.x, range(2, s.rank()), keepdims=1)


@family.respells(REDUCTIONS, "{op} as one {op} for each axis")
def _axis_by_axis(s: Site) -> ir.Value:
    s.require_floats()
    require(len(s.reduced_axes()) > 1 and not (s.node.op_type == "ReduceMean" and meets_a_step(s.y)))
    x = s.x
    for axis in reversed(s.reduced_axes()):
        x = s.editor.along(s.node.op_type, x, [axis], keepdims=s.attribute("keepdims", 1))
    return x


@family.respells(REDUCTIONS, "{op} as a Reshape that merges its axes, and {op} over that one")
def _merged_axes(s: Site) -> ir.Value:
    axes, keep = s.reduced_axes(), s.attribute("keepdims", 1)
    require(len(axes) > 1 and axes == list(range(axes[0], s.rank())))
    ones = [1] * (len(axes) - 1) if keep else []
    merged = s.reshape(s.x, [0] * axes[0] + [_count(s), *ones])
    return s.editor.along(s.node.op_type, merged, [axes[0]], keepdims=keep)


@family.respells(REDUCTIONS, "{op} as two halves of the channels, each reduced, and a Concat")
def _in_halves(s: Site) -> ir.Value:
    require(s.reduced_axes()[0] > 1)
    return s.op("Concat", *(s.reduce(s.node.op_type, half) for half in s.halves(s.x, 1)), axis=1)


@family.respells(tuple(_PAIRWISE), "{op} as elementwise operators on halves, again and again")
def _pairwise(s: Site) -> ir.Value:
    x, axes, op_type = term(s), s.reduced_axes(), _PAIRWISE[s.node.op_type]
    for axis in axes:
        size, left_over = s.size(axis), []
        while size > 1:
            half = size // 2
            if size % 2:
                left_over.append(x.like(s.editor.slice(x.value, axis, size - 1, size)))
            low, high = (x.like(s.editor.slice(x.value, axis, start, start + half)) for start in (0, half))
            x, size = low.apply(op_type, high), half
        for part in left_over:
            x = x.apply(op_type, part)
    return (x if s.attribute("keepdims", 1) else x.along("Squeeze", axes)).value


@family.respells("ReduceLogSumExp", "{op} as Log(ReduceSum(Exp(x - max))) + max")
def _log_sum_exp(s: Site) -> ir.Value:
    x, axes = float_term(s), s.reduced_axes()
    require(known_count(s, axes) <= _MOST_ONES_IN_FP16)
    shift = x.along("ReduceMax", axes)
    shift = x.constant(0).unless(abs(shift) < math.inf, shift)  # an infinity less itself would be NaN
    y = (x - shift).apply("Exp").along("ReduceSum", axes).apply("Log") + shift
    return (y if s.attribute("keepdims", 1) else y.along("Squeeze", axes)).value


@family.respells(("Softmax", "LogSoftmax"), "{op} as Exp, ReduceSum and their companions")
def _softmax(s: Site) -> ir.Value:
    if s.editor.opset >= _SOFTMAX_ALONG_ONE_AXIS:
        axes = [s.attribute("axis", -1)]
    else:
        axes = axes_from(s, s.attribute("axis", 1))
    x = float_term(s)
    shifted = x - x.along("ReduceMax", axes)
    if s.node.op_type == "LogSoftmax":
        require(known_count(s, axes) <= _MOST_ONES_IN_FP16)
        is_top = x.constant(1).unless(shifted < 0, 0)  # its 1 would drown the other terms
        rest = (shifted.apply("Exp") - is_top).along("ReduceSum", axes) + (is_top.along("ReduceSum", axes) - 1)
        return (shifted - log1p(rest)).value
    powers = shifted.apply("Exp")
    return (powers / powers.along("ReduceSum", axes)).value


def known_count(s: Site, axes: Iterable[int]) -> int:
    """How many numbers lie along these axes, leaving out the sizes that are not known."""
    return math.prod(size for axis in axes if isinstance(size := s.shape()[axis], int))


def _count(s: Site) -> int:
    """How many numbers go into each result."""
    return math.prod(s.size(axis) for axis in s.reduced_axes())


def axes_from(s: Site, first: int) -> list[int]:
    require(s.rank())
    return list(range(first % s.rank(), s.rank()))
