"""The error against what varies, which neither an offset, a tiny scale nor a large column can hide."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .rules import GAP, Array, Pair, Rule, masked, rms

SMALLEST_SCORE = 0.05
_FEWEST_SAMPLES = 8  # to tell an offset from what varies
_FEW_COLUMNS = 8  # so few are quantities of their own; many are a pattern, as logits and embeddings are
_MOST_UNITS, _UNLIKE = 64, 16  # columns, and the factor between the quartiles of their spreads
_HIDING_OFFSET = 2  # times the spread; a smaller one is part of the values' own size
_LARGE_OFFSET = 16  # for one of many columns: by itself, and against the column's spread
_CHANCE_BITS = 12  # a column is small by nature if chance would make it so once in 2^12 times
_DEAD = 2.0**-12  # of the usual column's size: training leaves a few such among many
_MOST_VALUES = 2**21
_CONSTANT = 2.0**-22  # of its size: such a variation is FP32's own rounding


def error_in_what_varies(pairs: Sequence[Pair], kept: list[Array], rule: Rule) -> float:
    """Returns the worst error of the output as a whole, and of each group of its columns or channels."""
    shapes = [theirs.shape for _, theirs in pairs if theirs.size]
    if not shapes:
        return 0
    rank = min(map(len, shapes))
    axes = [axis for axis in (-1, 1)[: 1 + (rank > 2)] if rank and len({shape[axis] for shape in shapes}) == 1]
    tables = (_table(pairs, kept, axis, rule) for axis in (None, *axes))
    return max((error for table in tables for error in _errors(*table, rule)), default=0)


def _table(pairs: Sequence[Pair], kept: list[Array], axis: int | None, rule: Rule) -> tuple[Array, Array]:
    """The differences and the reference's values, a column for each place along the axis. NaN is what has no say."""

    def columns(array: Array) -> Array:
        table = array.reshape(-1, 1) if axis is None else np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])
        return table[:: 1 + 2 * (table.size * len(pairs) // (2 * _MOST_VALUES))]

    differences, values = [], []
    for (ours, theirs), keep in zip(pairs, kept, strict=True):
        if theirs.size:
            got, wanted = columns(ours).astype(np.float64) * rule.get("scale", 1), columns(theirs).astype(np.float64)
            counts = columns(keep) & np.isfinite(got) & np.isfinite(wanted) & ~masked(wanted)
            wanted = np.where(counts, wanted, np.nan)
            last_digit = np.abs(wanted) * np.finfo(theirs.dtype).eps if theirs.dtype.kind == "f" else 0
            differences.append(np.maximum(np.abs(got - wanted) - last_digit, 0))  # the type itself holds no more
            values.append(wanted)
    return np.concatenate(differences), np.concatenate(values)


def _errors(differences: Array, values: Array, rule: Rule) -> Iterator[float]:
    # A column that is mostly zero is a unit that seldom fires, and its few values are no measure of anything.
    known = ~np.isnan(values)
    used = (known & (values != 0)).sum(axis=0) > (known.sum(axis=0) / 2 if values.shape[1] > 1 else 0)
    differences, values, known = differences[:, used], values[:, used], known[:, used]
    if not values.size:
        return
    is_new = np.append(True, (values[1:] != values[:-1]).any(axis=1))  # a row that repeats is no further sample
    samples = np.maximum(known[is_new].sum(axis=0), 1)
    means, spreads = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    is_sampled = samples >= _FEWEST_SAMPLES
    is_few = len(means) <= _FEW_COLUMNS or (is_sampled.all() and _have_own_units(spreads))
    is_offset = np.abs(means) > (_HIDING_OFFSET * spreads if is_few else _LARGE_OFFSET * np.maximum(spreads, 1))
    is_centred = (
        is_offset & (is_sampled | _is_beyond_chance(means, spreads, samples)) & (spreads > _CONSTANT * np.abs(means))
    )
    values = values - means * is_centred
    sizes = np.sqrt(np.nanmean(values**2, axis=0))
    least = max(0 if is_few else _DEAD * float(np.median(sizes)), SMALLEST_SCORE if rule.get("has_scores") else 0)
    for group in (
        np.eye(len(means), dtype=bool) if is_few and (is_sampled | is_centred).all() else _by_size(sizes, samples)
    ):
        inside = known & group
        size = max(_spread(values[inside]), least)
        yield rms(differences[inside]) / size if size else 0


def _have_own_units(spreads: Array) -> bool:
    """Whether the columns differ so widely, and not just a few of them, that they can be no pattern."""
    if len(spreads) > _MOST_UNITS:
        return False
    lower, upper = np.quantile(spreads, [0.25, 0.75])
    return bool(0 < _UNLIKE * lower < upper)


def _is_beyond_chance(means: Array, spreads: Array, samples: Array) -> Array:
    """Whether a few values lie closer together than they would if their mean were no offset."""
    closeness = np.log2(np.maximum(np.abs(means), 1e-300)) - np.log2(np.maximum(spreads, 1e-300))
    return np.asarray((samples - 1) * closeness > _CHANCE_BITS + math.log2(len(means)))


def _spread(values: Array) -> float:
    size, spread = rms(values), rms(values - values.mean())
    is_hidden = abs(values.mean()) > _HIDING_OFFSET * spread > _CONSTANT * size
    return spread if values.size >= _FEWEST_SAMPLES and is_hidden else size


def _by_size(sizes: Array, samples: Array) -> Iterator[Array]:
    """Parts the columns, largest first, wherever the next are far smaller, and too many for that to be chance."""
    order = np.argsort(-sizes)
    gaps = -np.diff(np.log2(np.maximum(sizes[order], 1e-300)))
    below = np.cumsum(samples[order][::-1])[::-1][1:]
    is_cut = (gaps > GAP) & (gaps * below > _CHANCE_BITS + math.log2(len(sizes)))
    for members in np.split(order, 1 + np.flatnonzero(is_cut)):
        yield np.isin(np.arange(len(sizes)), members)
