"""Compares rows that were picked by their values, such as a detector's boxes, whatever their order and number."""

import numpy as np

from .rules import FP16_MAX, Array, Rule, same

_MOST_DISTANCES = 10**7
_BOX_FIELDS = range(4, 8)  # four sides, and perhaps a score, a class and an image
_FEWEST_FOR_A_RANGE = 8


def unmatched(ours: Array, theirs: Array, rule: Rule) -> float:
    """Returns how far each row is, on average, from the nearest of the other side's."""
    if not ours.size or not theirs.size or not theirs.ndim or ours.ndim != theirs.ndim:
        return float(ours.shape != theirs.shape or not same(ours, theirs).all())
    exact = rule.get("kind") in ("indices", "mask")
    differing = np.flatnonzero(np.not_equal(ours.shape, theirs.shape))
    if differing.size > 1:
        return 1
    holds_boxes = not exact and theirs.ndim > 1 and theirs.shape[-1] in _BOX_FIELDS
    axis = int(differing[0]) if differing.size else _axis_of_rows(theirs.shape, holds_boxes, rule)
    got, wanted = (np.moveaxis(a, axis, 0).reshape(a.shape[axis], -1).astype(np.float64) for a in (ours, theirs))
    got, wanted = (np.nan_to_num(rows, posinf=FP16_MAX, neginf=-FP16_MAX) for rows in (got, wanted))
    sizes = np.abs(wanted).max(axis=0)
    if len(wanted) >= _FEWEST_FOR_A_RANGE:  # an offset that all rows share tells none from another
        ranges = np.ptp(wanted, axis=0)
        sizes = np.where(ranges > 0, np.minimum(ranges, sizes), sizes)
    sizes = np.maximum(sizes, rule.get("negligible", 1e-4))
    if not exact and got.shape == wanted.shape and wanted.shape[1] == 1:  # among many, any number has a near one
        return float(np.mean(np.minimum(np.abs(np.sort(got, axis=0) - np.sort(wanted, axis=0)) / sizes, 1)))

    def nearest(row: Array, rows: Array) -> float:
        return float((rows != row).mean(axis=1).min() if exact else (np.abs(rows - row) / sizes).max(axis=1).min())

    def distance(rows: Array, others: Array) -> float:
        step = 1 + len(rows) * others.size // _MOST_DISTANCES
        distances = np.array([nearest(row, others) for row in rows[::step]])
        return float(np.mean(distances > 0 if exact else np.minimum(distances, 1)))

    return max(distance(got, wanted), distance(wanted, got), abs(len(got) - len(wanted)) / max(len(got), len(wanted)))


def _axis_of_rows(shape: tuple[int, ...], holds_boxes: bool, rule: Rule) -> int:
    if (axis := rule.get("rows")) is not None and axis < len(shape):
        return axis
    return int(np.argmax(shape[:-1] if holds_boxes else shape))
