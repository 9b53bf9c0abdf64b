"""Which range a model wants its pictures in."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from npudoctor.graph.arrays import Array
from npudoctor.numerics.inputs import signals
from npudoctor.numerics.inputs.config import ModelConfig
from npudoctor.numerics.inputs.intervals import Interval
from npudoctor.numerics.inputs.reach import Reach
from npudoctor.numerics.inputs.scaling import Expected, expected, first_layer_fit
from npudoctor.numerics.inputs.styles import Recipe, Style

_WORDS = {"image", "images", "img", "pixel", "pixels", "rgb", "bgr", "frame"}
_NOT_PICTURES = {"latent", "latents", "sample", "noise", "hidden", "state", "cache", "past", "key", "value", "mel"}
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_USUAL_MEAN, _USUAL_DEVIATION = 0.45, 0.25  # of pictures in 0..1
_CLEARLY_BETTER = 1  # powers of two, against stored statistics
_FAR_TOO_FAINT = 3  # and against values of about 1, which is only a habit
_SAMPLE_SHAPE = (4, 64, 64)


class PixelRange(NamedTuple):
    """It turns values from 0 to 1 into (value * top - mean) / deviation."""

    name: str
    top: float
    mean: list[float]
    deviation: list[float]

    def apply(self, pictures: Array, axis: int | None) -> Array:
        def for_each_colour(numbers: list[float]) -> Array:
            if axis is None or len(numbers) != pictures.shape[axis]:
                return np.asarray(np.mean(numbers), np.float32)
            return np.array(numbers, np.float32).reshape(-1, *[1] * (pictures.ndim - 1 - axis))

        return np.asarray(
            (pictures * np.float32(self.top) - for_each_colour(self.mean)) / for_each_colour(self.deviation)
        )

    @property
    def ends(self) -> Interval:
        return Interval(-max(self.mean) / min(self.deviation), (self.top - min(self.mean)) / min(self.deviation))


UNIT = PixelRange("images in 0..1", 1, [0], [1])
NORMALIZED = PixelRange("normalized images", 1, *_IMAGENET)
BYTES = PixelRange("images in 0..255", 255, [0], [1])


def is_picture(reach: Reach) -> bool:
    if reach.words & _WORDS and not reach.words & {"embeds", "embeddings", "features", "sizes", "shape"}:
        return len(reach.shape) >= 3
    has_colours = len(reach.shape) in (4, 5) and (axis := signals.colour_axis(reach.shape)) and reach.shape[axis] != 4
    return bool(has_colours) and not reach.words & _NOT_PICTURES


def picture_recipe(reach: Reach, config: ModelConfig) -> Recipe | None:
    """Returns None if the graph is not defined for pictures in any usual range."""
    stated = _stated_range(config)
    usual = {found.name: found for found in (UNIT, NORMALIZED, BYTES, *([stated] if stated else []))}
    valid = [found for found in usual.values() if reach.allowed.holds(found.ends)]
    if not valid:
        return None
    likely = _likely_ranges(reach, valid, stated)
    styles = [
        Style(partial(_draw, reach.shape, found), found.name, "likely" if found in likely else "possible")
        for found in valid
    ]
    return Recipe("images", styles)


def _draw(shape: tuple[int, ...], pixels: PixelRange, random: Generator, number: int) -> Array:
    return pixels.apply(signals.pictures(shape, random), signals.colour_axis(shape))


def _stated_range(config: ModelConfig) -> PixelRange | None:
    """As the image processors of transformers, and timm, describe it."""
    mean, deviation = config.numbers("image_mean", "mean"), config.numbers("image_std", "std")
    rescales, normalizes = config.switch("do_rescale"), config.switch("do_normalize")
    top = 255 if rescales is False else 255 * (config.numbers("rescale_factor") or [1 / 255])[0]
    if mean and deviation and min(deviation) > 0 and normalizes is not False and top > 0:
        return PixelRange(NORMALIZED.name, top, mean, deviation)
    return None if rescales is None else UNIT if top < 16 else BYTES


def _likely_ranges(reach: Reach, valid: list[PixelRange], stated: PixelRange | None) -> list[PixelRange]:
    """The graph's own normalization comes first: with it, a config describes what the graph does by itself."""
    steps = expected(reach.value, reach.shape)
    if steps.is_telling or steps.spread.min() > 16:
        return [min(valid, key=partial(_distance, steps))]
    if stated and stated in valid:
        return [stated]
    colours = reach.shape[axis] if (axis := signals.colour_axis(reach.shape)) is not None else 1
    sample = _sample(colours)
    centre, spread = float(np.mean(steps.centre)), float(np.mean(steps.spread))
    fits = [first_layer_fit(steps.layer, (found.apply(sample, 1) - centre) / spread) for found in valid]
    known = [(fit.misfit, found) for fit, found in zip(fits, valid, strict=True) if fit]
    if known and fits[0] and fits[0].is_stated:
        best = min(misfit for misfit, _ in known)
        return [found for misfit, found in known if misfit < best + _CLEARLY_BETTER]
    small = [misfit for misfit, found in known if found is not BYTES]
    if BYTES in valid and small and min(small) > _FAR_TOO_FAINT and min(small) > known[valid.index(BYTES)][0]:
        return [BYTES]
    if reach.words >= {"pixel", "values"} and NORMALIZED in valid:  # by convention
        return [NORMALIZED]
    return [found for found in valid if found is not BYTES] or valid


@cache
def _sample(colours: int) -> Array:
    return signals.pictures((_SAMPLE_SHAPE[0], colours, *_SAMPLE_SHAPE[1:]), np.random.default_rng(0))


def _distance(steps: Expected, pixels: PixelRange) -> float:
    """How far the pictures of a range are from those that the graph normalizes."""
    mean = (_USUAL_MEAN * pixels.top - np.mean(pixels.mean)) / np.mean(pixels.deviation)
    deviation = _USUAL_DEVIATION * pixels.top / np.mean(pixels.deviation)
    spread = np.mean(steps.spread)
    return float(abs(np.log2(deviation / spread)) + np.log2(1 + abs(mean - np.mean(steps.centre)) / spread))
