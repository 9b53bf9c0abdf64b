"""Chooses the few sizes to compile, and the calls at their edges."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from npudoctor.graph.sizes import size_choices
from npudoctor.graph.spans import Span
from npudoctor.loader.plan import Sizes, Tile
from npudoctor.serving.extent import Extent
from npudoctor.serving.locality import Locality
from npudoctor.serving.sampler import Sampler
from npudoctor.serving.wishes import Wishes, sizes_seen

Group = Literal["sizes", "tiles", "prompt", "rows"]  # which step a call puts to the test

_RATIO = 4  # of the places in one compiled size to those in the next
_SMALLEST = 32
_MOST_EXACT = 3
_LARGEST_TILE = {1: 2**19, 2: 1024}  # by the number of tiled dimensions
_TILE_IN_OVERLAPS = {1: 8, 2: 4}


def tile_for(extent: Extent, dim: str, local: Locality, rank: int, wanted: int) -> Tile | None:
    """Returns a tile of about the `wanted` size, most of whose result is kept, or None if that would be too large."""
    rank, bounds = min(rank, 2), extent.bounds[dim]
    stride = math.lcm(local.stride, bounds["step"])
    overlap = -(-max(local.overlap, bounds["least"] // 2) // stride) * stride
    needed = max(2 * overlap + stride, _TILE_IN_OVERLAPS[rank] * overlap)
    size = -(-max(needed, min(wanted, _LARGEST_TILE[rank])) // stride) * stride
    is_possible = needed <= _LARGEST_TILE[rank] and extent.found.on_step(dim, size) == size
    return Tile(size=size, overlap=overlap) if is_possible else None


def compiled_sizes(extent: Extent, main: Sequence[str], asked: Mapping[str, Span], count: int) -> list[Sizes]:
    """Returns them smallest first. The `main` dimensions get `count` sizes together, and the others their largest."""
    largest = {dim: extent.most(dim) for dim in extent.bounds}
    named = {dim: span.compiled for dim, span in asked.items() if span.compiled and dim in largest}
    if extent.past:
        news = sorted({1, *named.get(extent.new or "", [largest.get(extent.new or "", 1)])})
        pasts = [size + 1 for size in named.get(extent.past, [largest[extent.past]])]
        turns = [{extent.past: capacity - new, extent.new or "": new} for capacity in pasts for new in news]
        return [
            {dim: sizes.get(dim, most) for dim, most in largest.items()} for sizes in turns if sizes[extent.past] > 0
        ]
    if named:
        ladder = [largest | dict(zip(named, sizes, strict=True)) for sizes in itertools.product(*named.values())]
        return sorted(ladder, key=lambda sizes: math.prod(sizes.values()))
    ladder, ratio = [largest], _RATIO ** (1 / max(1, len(main)))
    while main and len(ladder) < count:
        smaller = {dim: extent.found.on_step(dim, round(ladder[0][dim] / ratio), up=True) for dim in main}
        if any(size < max(_SMALLEST, extent.bounds[dim]["least"]) for dim, size in smaller.items()):
            break
        ladder.insert(0, largest | smaller)
    return ladder


def edges(extent: Extent, ladder: Sequence[Sizes], tiles: Mapping[str, Tile]) -> list[tuple[Group, Sizes]]:
    """Returns the sizes at which a mistake would show: each dimension on its own, at each end of each compiled size."""
    least = {dim: bounds["least"] for dim, bounds in extent.bounds.items()}
    calls = [("sizes", least), *(_cache_edges(extent, ladder) if extent.past else _padding_edges(extent, ladder))]
    middle = _middle(extent, ladder[0])
    for dim, tile in tiles.items():
        step, hop = extent.bounds[dim]["step"], tile["size"] - 2 * tile["overlap"]
        for size in (tile["size"] + step, tile["size"] + hop, tile["size"] + 2 * hop - step):
            calls.append(("tiles", middle | {dim: size}))
    if len(tiles) > 1:
        calls.append(
            ("tiles", {**middle, **{dim: tile["size"] + extent.bounds[dim]["step"] for dim, tile in tiles.items()}})
        )
    return [call for index, call in enumerate(calls) if call not in calls[:index]]


def _middle(extent: Extent, compiled: Sizes) -> Sizes:
    """Sizes that need some padding, and are not the same for any two dimensions."""
    shares = (0.55 + 0.07 * (index % 4) for index in itertools.count())
    sizes = {dim: extent.found.on_step(dim, int(size * next(shares))) for dim, size in compiled.items()}
    return {dim: max(size, extent.bounds[dim]["least"]) for dim, size in sizes.items()}


def _padding_edges(extent: Extent, ladder: Sequence[Sizes]) -> Iterator[tuple[Group, Sizes]]:
    for index, compiled in enumerate(ladder):
        middle = _middle(extent, compiled)
        yield from (("sizes", middle), ("sizes", compiled))
        for dim, bounds in extent.bounds.items():
            below = [smaller[dim] for smaller in ladder[:index] if smaller[dim] < compiled[dim]]
            first = max(below, default=bounds["least"]) + bounds["step"]
            for size in (first, compiled[dim] - bounds["step"]) if below or not index else ():
                if bounds["least"] <= size <= compiled[dim]:
                    yield "sizes", middle | {dim: size}


def _cache_edges(extent: Extent, ladder: Sequence[Sizes]) -> Iterator[tuple[Group, Sizes]]:
    past, new = extent.past or "", extent.new or ""
    first, capacity = extent.bounds[past]["least"], extent.most(past) + 1

    def call(cached: int, added: int) -> Sizes:
        return _middle(extent, ladder[0]) | {past: cached} | ({new: added} if new else {})

    yield "sizes", call(min(first + 5, capacity - 1), 1)
    yield "sizes", call(first + 1, 1) | {dim: extent.most(dim) for dim in extent.bounds if dim not in (past, new)}
    yield from (("sizes", compiled) for compiled in ladder)
    if new and (chunk := max(compiled[new] for compiled in ladder)) > 1:
        yield from (("sizes", call(first, 2)), ("sizes", call(first + 1, chunk - 1)))
        prompts = [(first, chunk + 1), (first + 2, min(2 * chunk + 3, capacity - first - 2)), (capacity - 2, 2)]
        yield from (("prompt", call(*prompt)) for prompt in prompts if sum(prompt) <= capacity)


def exact_sizes(sampler: Sampler, extent: Extent, wishes: Wishes) -> list[Sizes]:
    """Returns the sizes to compile where none can be padded, each with every open dimension."""
    found, guess = extent.found, next(size_choices(sampler.model))
    seen = sizes_seen(sampler.model, wishes.feeds)

    def choices(dim: str) -> Sequence[int]:
        if span := wishes.asked.get(dim):
            return span.compiled or [span.most]
        return [wishes.known_to_run.get(dim, guess[dim])]

    if seen and wishes.asked.keys().isdisjoint(extent.bounds):
        counted = Counter(tuple(sizes[dim] for dim in extent.bounds) for sizes in seen)
        rows = [row for row, _ in counted.most_common(_MOST_EXACT)]
    else:
        rows = list(itertools.product(*map(choices, extent.bounds)))
    ladder = [found.sizes(dict(zip(extent.bounds, row, strict=True))) for row in sorted(rows, key=math.prod)]
    return [sizes for sizes, run in zip(ladder, sampler.takes(ladder), strict=True) if run] or [found.base]
