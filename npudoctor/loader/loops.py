"""Runs a call that is larger than any part in pieces: rows, tiles, or chunks of a prompt."""

from typing import NamedTuple

import numpy as np

from npudoctor.loader.lengths import all_sizes, measure, stretch
from npudoctor.loader.plan import Arrays, Call, Growth, NotServed, Prompt, Rows, Tile, Tiles


class Window(NamedTuple):
    """A tile's place in the whole, and the stretch of the whole for which its result is kept."""

    start: int
    end: int
    keep_from: int
    keep_to: int | None


def run_rows(step: Rows, feed: Arrays, inner: Call) -> Arrays:
    counts = {feed[name].shape[axis : axis + 1] for name, axis in step["inputs"].items()}
    if len(counts) > 1 or counts & {(), (0,)}:
        raise NotServed("the batch is empty, or the inputs differ in it")
    results = []
    for row in range(counts.pop()[0]):
        rows = {name: stretch(feed[name], axis, row, row + 1) for name, axis in step["inputs"].items()}
        results.append(inner(feed | rows))
    return _joined(results, step["outputs"])


def windows(length: int, tile: Tile) -> list[Window]:
    """Covers a length, so that each result is kept only where its tile held all of its neighbours."""
    size, overlap = tile["size"], tile["overlap"]
    found = []
    for start in range(0, max(1, length - 2 * overlap), size - 2 * overlap):
        keep_to = start + size - overlap if start + size < length else None
        found.append(Window(start, min(start + size, length), start + overlap if start else 0, keep_to))
    return found


def run_tiles(step: Tiles, feed: Arrays, inner: Call) -> Arrays:
    geometry = step["geometry"]
    dims = measure(geometry, feed)
    dim = next((dim for dim, tile in step["tiles"].items() if dims[dim] > tile["size"]), None)
    if dim is None:
        return inner(feed)
    tile = step["tiles"][dim]

    def size(length: str, whole: int) -> int:
        return all_sizes(geometry, dims | {dim: whole})[length]

    def offset(length: str, place: int) -> int:
        """Where a place along the dimension lies along a length that follows from it."""
        return size(length, tile["size"] + place) - size(length, tile["size"])

    def tiled(side: dict[str, list[int | str]]) -> list[tuple[str, int, str]]:
        axes = ((name, axis, length) for name, shape in side.items() for axis, length in enumerate(shape))
        hop = tile["size"] - 2 * tile["overlap"]
        return [(name, axis, length) for name, axis, length in axes if isinstance(length, str) and offset(length, hop)]

    results = []
    for start, end, keep_from, keep_to in windows(dims[dim], tile):
        piece = dict(feed)
        for name, axis, length in tiled(geometry["inputs"]):
            first = offset(length, start)
            piece[name] = stretch(feed[name], axis, first, first + size(length, end - start))
        result = run_tiles(step, piece, inner)  # along the other dimensions
        for name, axis, length in tiled(geometry["outputs"]):
            last = result[name].shape[axis] if keep_to is None else offset(length, keep_to - start)
            result[name] = stretch(result[name], axis, offset(length, keep_from - start), last)
        results.append(result)
    return _joined(results, {name: axis for name, axis, _ in tiled(geometry["outputs"])})


def run_growth(step: Growth, feed: Arrays, inner: Call) -> Arrays:
    results = inner(feed)
    for name, cache in step["caches"].items():
        results[name] = np.concatenate([feed[cache["input"]], results[name]], cache["axis"])
    return results


def run_prompt(step: Prompt, feed: Arrays, inner: Call) -> Arrays:
    past = next(feed[cache["input"]].shape[cache["axis"]] for cache in step["caches"].values())
    count = next(feed[name].shape[axis] for name, axis in step["new"].items())
    if not count or past + count > step["capacity"]:
        raise NotServed(f"the cache holds 1 to {step['capacity']:,} tokens")
    for names, size in ((step["new"], count), (step["past_and_new"], past + count)):
        if any(feed[name].shape[axis] != size for name, axis in names.items()):
            raise NotServed("the inputs differ in their number of tokens")
    results, piece, start = [], dict(feed), 0
    while start < count:
        has_room = past + start + step["chunk"] <= step["capacity"]  # the part for chunks needs it, for its padding
        end = min(count, start + (step["chunk"] if has_room else 1))
        piece |= {name: stretch(feed[name], axis, start, end) for name, axis in step["new"].items()}
        piece |= {name: stretch(feed[name], axis, 0, past + end) for name, axis in step["past_and_new"].items()}
        result = inner(piece)
        piece |= {cache["input"]: result.pop(name) for name, cache in step["caches"].items()}
        results.append(result)
        start = end
    return _joined(results, step["outputs"]) | {name: piece[cache["input"]] for name, cache in step["caches"].items()}


def _joined(results: list[Arrays], axes: dict[str, int]) -> Arrays:
    """An output that has no such axis is the same in every piece."""
    if len(results) == 1:
        return results[0]
    return results[-1] | {name: np.concatenate([one[name] for one in results], axis) for name, axis in axes.items()}
