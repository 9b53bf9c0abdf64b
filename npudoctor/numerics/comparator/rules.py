"""How an output is to be judged, and the few terms that all its measures share."""

from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
Pair = tuple[Array, Array]  # what the target gave for one feed, and what the reference gave
Kind = Literal["values", "probabilities", "logits", "indices", "mask", "levels"]
# All are fractions, and 0 for equal outputs:
#   error    that of the output as a whole
#   one      that for the worst feed
#   varying  that against what varies, in the worst of its columns
#   small    that of the small values among large ones
#   peak     that of the worst value
#   best     how much worse, by the reference, the choice is that the target puts first
Measures = dict[str, float]

FP16_MAX = 65504
GAP = 3  # powers of two in which no value lies, between small values and large ones
_MASKING = -1000  # a logit from here down, far from the others, is a mask
_SURELY_MASKING = -1e8
_ONE_OUTLIER_IN = 2000


class Rule(TypedDict, total=False):
    kind: Kind
    limits: Measures  # a measure that is not here does not count
    negligible: float  # an output that is all but zero is measured against this instead, except in what varies
    scale: float  # what the output must be multiplied by, to be in the reference's units
    ignored: dict[str, list[list[int]]]  # for a feed's number, the flat ranges that mean nothing
    choices: int  # the axis along which its values compete
    has_scores: bool  # some of its columns run from 0 to 1, and mean "no" anywhere near 0
    selected: bool  # rows that were picked by their values, so that rounding can reorder or replace some
    rows: int  # the axis that counts them, if the graph tells
    any_length: bool  # and can add or drop some
    any_shape: bool  # rounding alone changes the shape
    non_finite_inputs: bool  # then NaN and infinity are answers like any other


def shapes_fit(ours: Array, theirs: Array, rule: Rule) -> bool:
    if ours.shape == theirs.shape or rule.get("any_shape"):
        return True
    one_axis_differs = ours.ndim == theirs.ndim and np.not_equal(ours.shape, theirs.shape).sum() == 1
    return bool(rule.get("any_length") and one_axis_differs)


def same(ours: Array, theirs: Array) -> Array:
    return np.asarray((ours == theirs) | ((ours != ours) & (theirs != theirs)))


def counted(array: Array, feed: int, rule: Rule) -> Array:
    """Returns where an output means something."""
    kept = np.ones(array.size, bool)
    for start, stop in rule.get("ignored", {}).get(str(feed), []):
        kept[start:stop] = False
    return kept.reshape(array.shape)


def masked(wanted: Array) -> Array:
    """Returns the values that stand for "never", and would drown the others."""
    low = wanted <= _MASKING
    if not low.any():
        return np.asarray(low)
    rest = np.abs(wanted[~low & np.isfinite(wanted)])
    never = low & (wanted <= -(2**GAP) * rest.max()) if rest.size else wanted < -(FP16_MAX**2)
    surely = never & (wanted <= _SURELY_MASKING)
    return np.asarray(never if _is_one_mask(wanted[never & ~surely], rest) else surely)


def _is_one_mask(low: Array, rest: Array) -> bool:
    """A mask is a round number or FP16's limit, plus a score like the others. A large negative quantity is not."""
    if not low.size:
        return True
    leeway = 2**GAP * max(rest.max(initial=0), 1)
    nearest = np.array([-FP16_MAX, float(f"{low.max():.0e}")])
    mask = nearest[np.abs(nearest - low.max()).argmin()]
    return bool(np.median(np.abs(low - mask * np.round(low / mask))) <= leeway)


def rms(values: Array) -> float:
    largest = float(np.abs(values).max(initial=0))  # dividing by it keeps the squares finite
    return largest * float(np.sqrt(np.mean(np.square(values / largest)))) if largest else 0


def worst_but_outliers(errors: Array) -> float:
    rank = errors.size - 1 - errors.size // _ONE_OUTLIER_IN
    return float(np.partition(errors, rank)[rank])
