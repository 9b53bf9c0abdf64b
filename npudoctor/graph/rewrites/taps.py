"""Operators that are linear along each axis, described by which inputs each output weighs.

The description is made of nodes. Where sizes and parameters are constant, it folds to tables.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npudoctor.graph.rewrites.formulas import Term, counting, integers, length, term
from npudoctor.graph.rewrites.site import Site, given, meets_a_step, require
from npudoctor.graph.rewrites.windows import averaged_places

_FLOAT, _INT64 = ir.DataType.FLOAT, ir.DataType.INT64


class Taps(NamedTuple):
    """What an operator does along one axis."""

    axis: int
    places: Term  # int64, a row for each output and a column for each of its terms
    weights: Term | None = None  # of the same shape; with none, the one term is copied
    outside: Term | None = None  # for each output, whether it holds the filler instead
    filler: Term | None = None


def _of_pad(s: Site) -> Iterator[Taps]:
    """Negative pads crop before the others are added."""
    axes = s.constant(3).tolist() if s.has_input(3) else range(s.rank())
    pads = term(s, 1) if s.has_input(1) else integers(s, given(s.attribute("pads")))
    mode, zero = s.attribute("mode", "constant"), integers(s, 0)
    for place, axis in enumerate(axes):
        before, after, size = pads.pick(place), pads.pick(len(axes) + place), length(s, axis)
        if _is(s, before, 0) and _is(s, after, 0):
            continue
        places = counting(zero - before, size + after).reshape([-1, 1])
        if mode == "constant":
            filler = term(s, 2).reshape([]) if s.has_input(2) else term(s).constant(s.attribute("value", 0))
            outside = ((places < 0) | (places > size - 1)).reshape([-1])
            yield Taps(axis, _clamped(places, size - 1), outside=outside, filler=filler)
        else:
            first = zero.unless(before < 0, zero - before)
            kept = size - first + zero.unless(after < 0, after)
            yield Taps(axis, folded_back(places - first, kept, mode) + first)


def folded_back(places: Term, size: Term, mode: str) -> Term:
    """Returns the places within an axis that stand for those beyond its ends."""
    if mode == "edge":
        return _clamped(places, size - 1)
    if mode == "wrap":
        return places % size
    period = size * 2 if mode == "symmetric" else (size * 2 - 2).unless(size < 2, 1)
    turned = places % period
    return turned.unless(turned > size - 1, period - turned - (mode == "symmetric"))


def _clamped(places: Term, last: Term) -> Term:
    return places.unless(places < 0, 0).unless(places > last, last)


def _of_tile(s: Site) -> Iterator[Taps]:
    for axis in range(s.rank()):
        times, size = term(s, 1).pick(axis), length(s, axis)
        if not _is(s, times, 1):
            yield Taps(axis, (counting(integers(s, 0), size * times) % size).reshape([-1, 1]))


def _of_average_pool(s: Site) -> Iterator[Taps]:
    require(not meets_a_step(s.y))
    for axis, places, weights in averaged_places(s):
        yield Taps(axis, integers(s, places), term(s).constant(weights))


def _of_cumulative_sum(s: Site) -> Iterator[Taps]:
    axis = int(s.constant(1).item())
    size = s.size(axis)
    require(size <= 2**11)
    weights = np.tri(size, k=-s.attribute("exclusive", 0))
    places = np.broadcast_to(np.arange(size), (size, size))
    yield Taps(axis, integers(s, places.copy()), term(s).constant(weights.T if s.attribute("reverse") else weights))


def _of_resize(s: Site) -> Iterator[Taps]:
    is_nearest = s.attribute("mode", "nearest") == "nearest"
    require(is_nearest or given(s.x.dtype).is_floating_point())
    crops = s.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    axes = list(s.attribute("axes") or range(s.rank()))
    for place, (scale, count) in enumerate(_scales_and_counts(s, axes)):
        axis = axes[place]
        if _is(s, scale, 1) and not crops:
            continue
        size = length(s, axis).cast(scale.dtype)
        x = _source(s, place, len(axes), size, scale, count)
        places, weights = (_nearest(s, x), None) if is_nearest else _blend(s, x, size, scale)
        taps = Taps(axis, places.clip(0, size - 1).cast(_INT64), weights and weights.cast(given(s.x.dtype)))
        if crops:
            filler = term(s).constant(s.attribute("extrapolation_value", 0))
            taps = taps._replace(outside=((x < 0) | (x > size - 1)).reshape([-1]), filler=filler)
        yield taps


def _scales_and_counts(s: Site, axes: list[int]) -> list[tuple[Term, Term]]:
    """Tables are worked out in FP64. As the model runs, it is FP32, like a runtime's own."""
    require(s.editor.opset > 10)
    by_sizes = s.has_input(3) and s.shape(s.input(3)) != [0]
    wanted = term(s, 3 if by_sizes else 2)
    sizes = [length(s, axis) for axis in axes]
    is_known = all(s.foresight.of(one.value) is not None for one in (wanted, *sizes[-2:]))
    dtype = ir.DataType.DOUBLE if is_known else _FLOAT
    if not by_sizes:
        require(s.attribute("coordinate_transformation_mode") != "tf_crop_and_resize")  # runtimes disagree on the size
        scales = [wanted.pick(place) for place in range(len(axes))]
        pairs = [(scale, (size.cast(_FLOAT) * scale).apply("Floor")) for size, scale in zip(sizes, scales, strict=True)]
        return [(scale.cast(dtype), count.cast(dtype)) for scale, count in pairs]
    counts = [wanted.pick(place).cast(dtype) for place in range(len(axes))]
    scales = [count / size.cast(dtype) for count, size in zip(counts, sizes, strict=True)]
    if (policy := s.attribute("keep_aspect_ratio_policy", "stretch")) == "stretch":
        return list(zip(scales, counts, strict=True))
    scale = scales[0].apply("Min" if policy == "not_larger" else "Max", *scales[1:])
    return [(scale, (size.cast(dtype) * scale + 0.5).apply("Floor")) for size in sizes]


def _source(s: Site, place: int, axes: int, size: Term, scale: Term, count: Term) -> Term:
    """A column with the coordinate in the input of each output."""
    mode = s.attribute("coordinate_transformation_mode", "half_pixel")
    index = counting(integers(s, 0), count.cast(_INT64)).cast(scale.dtype).reshape([-1, 1])
    if mode == "asymmetric":
        return index / scale
    if mode in ("align_corners", "tf_crop_and_resize"):
        steps = (count - 1).apply("Max", 1)
        if mode == "align_corners":
            return index * (size - 1) / steps
        start, end = (term(s, 1).pick(at).cast(scale.dtype) for at in (place, axes + place))
        return index.unless(count < 2, 0.5) * (end - start) * (size - 1) / steps + start * (size - 1)
    centred = (index + 0.5) / scale
    if mode == "half_pixel_symmetric":
        return size / 2 * (1 - count / (scale * size)) + centred - 0.5
    if mode == "pytorch_half_pixel":
        return (centred - 0.5).unless(count < 2, 0)
    require(mode in ("half_pixel", "tf_half_pixel_for_nn"))
    return centred - 0.5 if mode == "half_pixel" else centred


def _nearest(s: Site, x: Term) -> Term:
    mode = s.attribute("nearest_mode", "round_prefer_floor")
    if mode in ("floor", "ceil"):
        return x.apply(mode.title())
    return (x - 0.5).apply("Ceil") if mode == "round_prefer_floor" else (x + 0.5).apply("Floor")


def _blend(s: Site, x: Term, size: Term, scale: Term) -> tuple[Term, Term]:
    """An antialiasing filter is the same kernel, stretched."""
    is_cubic = s.attribute("mode") == "cubic"
    squeeze = scale.apply("Min", 1) if s.attribute("antialias") else scale.constant(1)
    reach = ((2 if is_cubic else 1) / squeeze).apply("Ceil").cast(_INT64)
    places = x.apply("Floor") + counting(1 - reach, reach + 1).cast(x.dtype)
    distance = abs(places - x) * squeeze
    weights = cubic(distance, s.attribute("cubic_coeff_a", -0.75)) if is_cubic else (1 - distance).apply("Max", 0)
    if s.attribute("exclude_outside"):
        weights = weights.unless((places < 0) | (places > size - 1), 0)
    return places, weights / weights.along("ReduceSum", [1])


def cubic(distance: Term, a: float) -> Term:
    """Keys' kernel."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (distance - 1) * (distance - 2) * (distance - 2) * a
    return near.constant(0).unless(distance < 2, far).unless(distance < 1, near)


def _is(s: Site, scalar: Term, number: int) -> bool:
    known = s.foresight.of(scalar.value)
    return known is not None and bool(known == number)


TAPS_OF: dict[str, Callable[[Site], Iterator[Taps]]] = {
    "Pad": _of_pad,
    "Tile": _of_tile,
    "Resize": _of_resize,
    "AveragePool": _of_average_pool,
    "CumSum": _of_cumulative_sum,
}
