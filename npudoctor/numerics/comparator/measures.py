"""Measures how far an output is from the reference's."""

from collections.abc import Sequence

import numpy as np

from .choices import worst_choice
from .rows import unmatched
from .rules import (
    FP16_MAX,
    GAP,
    Array,
    Feed,
    Measures,
    Pair,
    Rule,
    counted,
    masked,
    rms,
    same,
    shapes_fit,
    worst_but_outliers,
)
from .variation import SMALLEST_SCORE, error_in_what_varies

_FEWEST_SMALL = 8
_FEWEST_LEVELS = 16
_FEWEST_IN_A_FEED = 16  # fewer values may all be near zero by chance
_ALL_BUT_EQUAL = 1e-4


def measure(name: str, got: list[Feed], expected: list[Feed], rule: Rule) -> Measures:
    """Measures one output over all feeds. The result is empty if there is nothing to go by."""
    pairs = [(ours[name], theirs[name]) for ours, theirs in zip(got, expected, strict=True)]
    if not all(shapes_fit(ours, theirs, rule) for ours, theirs in pairs):
        return {}
    in_place = _in_place(pairs, rule)
    if not rule.get("selected") or in_place.get("error", 1) < _ALL_BUT_EQUAL:
        return in_place
    apart = max(unmatched(ours, theirs, rule) for ours, theirs in pairs)
    error = min(apart, max(in_place.get("error", 1), in_place.get("one", 0), in_place.get("varying", 0)))
    return {"error": error, "peak": in_place.get("peak", in_place.get("error", 0))}


def _in_place(pairs: Sequence[Pair], rule: Rule) -> Measures:
    if any(ours.shape != theirs.shape for ours, theirs in pairs):
        return {}
    kept = [counted(theirs, index, rule) for index, (_, theirs) in enumerate(pairs)]
    measures, limits = _pooled(pairs, kept, rule), rule.get("limits", {})
    if not measures.get("error"):
        return measures
    if "one" in limits and len(pairs) > 1:
        measures["one"] = _worst_feed(pairs, kept, rule)
    if "varying" in limits:
        measures["varying"] = error_in_what_varies(pairs, kept, rule)
    if "best" in limits:
        measures["best"] = worst_choice(pairs, kept, rule)
    return measures


def _worst_feed(pairs: Sequence[Pair], kept: list[Array], rule: Rule) -> float:
    """Many right feeds, or a large one, must not hide a wrong one."""
    whole = np.concatenate([theirs[keep] for (_, theirs), keep in zip(pairs, kept, strict=True)]).astype(np.float64)
    usual = max(rms(whole[np.isfinite(whole) & ~masked(whole)]), rule.get("negligible", 1e-4))
    errors = [0.0]
    for pair, keep in zip(pairs, kept, strict=True):
        if keep.sum() >= _FEWEST_IN_A_FEED or rule.get("kind") == "probabilities":
            errors.append(_pooled([pair], [keep], rule).get("error", 0))
        elif rule.get("kind", "values") == "values":
            errors.append(_pooled([pair], [keep], rule | {"negligible": usual}).get("error", 0))
    return max(errors)


def _pooled(pairs: Sequence[Pair], kept: list[Array], rule: Rule) -> Measures:
    got = np.concatenate([ours[keep] for (ours, _), keep in zip(pairs, kept, strict=True)])
    wanted = np.concatenate([theirs[keep] for (_, theirs), keep in zip(pairs, kept, strict=True)])
    kind = rule.get("kind", "values")
    if not wanted.size:
        return {"error": 0}
    if kind == "mask":  # of the rarer class, or a blank would do for a small object
        rarer = (wanted != 0) if np.mean(wanted != 0) <= 0.5 else (wanted == 0)
        return {"error": float(np.sum(got != wanted) / max(np.sum(rarer | (got != wanted)), 1))}
    if kind == "indices" or (kind == "levels" and np.ptp(wanted.astype(np.float64)) < _FEWEST_LEVELS):
        return {"error": float(np.mean(~same(got, wanted)))}
    small = np.concatenate([_small(theirs)[keep] for (_, theirs), keep in zip(pairs, kept, strict=True)])
    return _of_numbers(got.astype(np.float64) * rule.get("scale", 1), wanted.astype(np.float64), small, rule)


def _of_numbers(got: Array, wanted: Array, small: Array, rule: Rule) -> Measures:
    never = masked(wanted)
    plain = np.isfinite(wanted) & np.isfinite(got) & ~never
    # A device may hold a mask as the lowest number that it has.
    lost = 1 - np.maximum(np.nan_to_num(got[never]), -FP16_MAX) / np.maximum(wanted[never], -FP16_MAX)
    special = [np.minimum(np.abs(lost), 1)]
    if rule.get("non_finite_inputs"):
        special.append(~same(got, wanted)[~plain & ~never])
    others = np.concatenate(special)
    measures = {"error": rms(others), "peak": float(others.max())} if others.size else {}
    if not plain.any():
        return measures
    got, wanted, small, kind = got[plain], wanted[plain], small[plain], rule.get("kind")
    difference = np.abs(got - wanted)
    if kind == "levels":  # the nearest level is a matter of rounding
        difference = np.maximum(difference - 1, 0)
    centred = wanted - wanted.mean() if kind in ("logits", "levels") else wanted  # their offset says nothing
    size = max(rms(centred), rule.get("negligible", 1e-4))
    error = difference.sum() / max(wanted.sum(), size) if kind == "probabilities" else rms(difference) / size
    found = {"error": float(error), "peak": worst_but_outliers(difference / np.maximum(np.abs(centred), size))}
    if np.count_nonzero(wanted[small]) >= _FEWEST_SMALL:
        found["small"] = rms(difference[small]) / max(rms(wanted[small]), SMALLEST_SCORE)
    return {which: max(value, measures.get(which, 0)) for which, value in found.items()}


def _small(wanted: Array) -> Array:
    """The values that are far smaller than the others, such as the scores that share a tensor with boxes."""
    sizes = np.abs(np.nan_to_num(wanted.astype(np.float64), posinf=0, neginf=0))
    axes = range(sizes.ndim)
    fields = [sizes.max(tuple(set(axes) - {axis}), keepdims=True, initial=0) for axis in axes]
    for field in (*fields, sizes):
        powers = np.flatnonzero(np.bincount(np.frexp(np.maximum(field, 1).ravel())[1]))
        if (gaps := np.flatnonzero(np.diff(powers) > GAP)).size:
            return np.broadcast_to(field < 2.0 ** powers[gaps[0]], sizes.shape)
    return np.zeros(sizes.shape, bool)
