"""The true and the padded sizes of a call."""

import math

import numpy as np

from npudoctor.loader.plan import Array, Arrays, Bounds, Geometry, NotServed, Size, Sizes


def all_sizes(geometry: Geometry, dims: Sizes) -> Sizes:
    """Adds each length that follows from the dimensions."""
    sizes = dict(dims)
    for name, formula in geometry["lengths"].items():
        if formula["kind"] == "scaled":
            sizes[name] = max(0, (sizes[formula["of"]] * formula["times"] + formula["plus"]) // formula["over"])
        else:
            terms = shape_at(formula["of"], sizes)
            sizes[name] = sum(terms) if formula["kind"] == "sum" else math.prod(terms)
    return sizes


def shape_at(shape: list[Size], sizes: Sizes) -> list[int]:
    return [size if isinstance(size, int) else sizes[size] for size in shape]


def measure(geometry: Geometry, feed: Arrays) -> Sizes:
    """Returns the dimensions of a call. Raises NotServed if they are out of bounds or do not fit together."""
    dims: Sizes = {}
    for name, shape in geometry["inputs"].items():
        if feed[name].ndim != len(shape):
            raise NotServed(f"{name!r} does not have {len(shape)} axes")
        dims |= {str(dim): size for dim, size in zip(shape, feed[name].shape, strict=True) if dim in geometry["dims"]}
    for dim, bounds in geometry["dims"].items():
        if not is_within(dims[dim], bounds):
            raise NotServed(f"the parts take {dim} {spell_bounds(bounds)}")
    sizes = all_sizes(geometry, dims)
    for name, shape in geometry["inputs"].items():
        if list(feed[name].shape) != shape_at(shape, sizes):
            raise NotServed(f"the parts take {name!r} as {shape}")
    return dims


def is_within(size: int, bounds: Bounds) -> bool:
    is_on_step = (size - bounds["least"]) % bounds["step"] == 0
    return is_on_step and size >= bounds["least"] and (bounds["most"] is None or size <= bounds["most"])


def spell_bounds(bounds: Bounds) -> str:
    end = "up" if bounds["most"] is None else f"to {bounds['most']:,}"
    return f"from {bounds['least']:,} {end}" + (f", in steps of {bounds['step']}" if bounds["step"] > 1 else "")


def real_places(geometry: Geometry, length: Size, true: Sizes, padded: Sizes, side: str) -> Array:
    """Returns where the real values lie along a padded axis, in their order."""
    if isinstance(length, int):
        return np.arange(length, dtype=np.int64)
    formula = geometry["lengths"].get(length)
    if formula is None or formula["kind"] == "scaled":
        return np.arange(true[length], dtype=np.int64) + (padded[length] - true[length] if side == "before" else 0)
    places, end = np.zeros(int(formula["kind"] == "product"), np.int64), 0
    for term, room in zip(formula["of"], shape_at(formula["of"], padded), strict=True):
        inner = real_places(geometry, term, true, padded, side)
        if formula["kind"] == "sum":
            places, end = np.concatenate([places, end + inner]), end + room
        else:
            places = (places[:, None] * room + inner).ravel()
    return places


def stretch(array: Array, axis: int, start: int, end: int) -> Array:
    return array[(slice(None),) * axis + (slice(start, end),)]
