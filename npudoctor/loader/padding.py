"""Runs a call of any size at a size that was compiled."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from npudoctor.loader.lengths import all_sizes, measure, real_places, shape_at, stretch
from npudoctor.loader.plan import Array, Arrays, Fact, NotServed, Padded, Size, Sizes, Step

Places = Callable[[Size], Array]


def run_padded(step: Padded, feed: Arrays, run: Callable[[Step, Arrays], Arrays]) -> Arrays:
    geometry = step["geometry"]
    dims = measure(geometry, feed)
    fitting = (found for found in step["compiled"] if all(dims[dim] <= found["sizes"][dim] for dim in dims))
    if (compiled := next(fitting, None)) is None:
        raise NotServed(f"the largest part takes {step['compiled'][-1]['sizes']}")
    true, padded = all_sizes(geometry, dims), all_sizes(geometry, compiled["sizes"])

    @cache
    def places(length: Size) -> Array:
        return real_places(geometry, length, true, padded, step["side"])

    values = feed | {name: _tell(fact, places, true, padded) for name, fact in step["facts"].items()}
    prepared = run(step["prelude"], values) if step["prelude"] else {}
    values |= prepared
    for name, shape in (geometry["inputs"] | step["prepared"]).items():
        if list(values[name].shape) != shape_at(shape, true):
            raise NotServed(f"{name!r} has a shape that was not foreseen")
        values[name] = _pad(values[name], shape, padded, places, step["fills"].get(name))
    results = run(compiled["step"], values)
    return prepared | {
        name: _crop(results[name], shape, places) for name, shape in geometry["outputs"].items() if name in results
    }


def _tell(fact: Fact, places: Places, true: Sizes, padded: Sizes) -> Array:
    shape = fact["of"]
    match fact["kind"]:
        case "shape":
            return np.array(shape_at(shape, true), np.int64)
        case "places":
            return places(shape[0])
        case "mask" | "factor":
            ones: Array = np.ones(shape_at(shape, true), np.bool_ if fact["kind"] == "mask" else np.float32)
            return _pad(ones, shape, padded, places, 0)
        case "dilution":
            return np.array([math.prod(shape_at(shape, padded)) / max(1, math.prod(shape_at(shape, true)))], np.float32)


def _pad(array: Array, shape: list[Size], padded: Sizes, places: Places, fill: float | None) -> Array:
    for axis, (length, room) in enumerate(zip(shape, shape_at(shape, padded), strict=True)):
        if array.shape[axis] == room:
            continue
        if fill is None and array.shape[axis]:
            nearest = np.searchsorted(places(length), np.arange(room), side="right") - 1
            array = array.take(nearest, axis, mode="clip")
            continue
        larger = np.zeros((*array.shape[:axis], room, *array.shape[axis + 1 :]), array.dtype)
        if fill:  # zeros cost nothing until they are read, which counts for a cache that is nearly empty
            larger[...] = fill
        if _is_front(places(length)):
            stretch(larger, axis, 0, array.shape[axis])[...] = array
        else:
            np.moveaxis(larger, axis, 0)[places(length)] = np.moveaxis(array, axis, 0)
        array = larger
    return array


def _crop(array: Array, shape: list[Size], places: Places) -> Array:
    for axis, length in enumerate(shape):
        if isinstance(length, str) and len(places(length)) < array.shape[axis]:
            array = array.take(places(length), axis)
    return array


def _is_front(places: Array) -> bool:
    return not places.size or bool(places[-1] == places.size - 1)
