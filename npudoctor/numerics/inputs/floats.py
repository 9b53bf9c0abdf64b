"""Values for an input of floats."""

import math
from functools import partial

import numpy as np
from numpy.random import Generator

from npudoctor.graph.arrays import Array
from npudoctor.numerics.inputs import signals
from npudoctor.numerics.inputs.config import ModelConfig
from npudoctor.numerics.inputs.integers import is_time_step, time_steps
from npudoctor.numerics.inputs.intervals import Interval
from npudoctor.numerics.inputs.pictures import is_picture, picture_recipe
from npudoctor.numerics.inputs.reach import Reach
from npudoctor.numerics.inputs.scaling import expected
from npudoctor.numerics.inputs.styles import Draw, Meaning, Recipe, Style

SAMPLE_RATE = 16000
_SETTINGS = {"scale", "scales", "speed", "temperature", "sigma", "strength"}
_MOST_SETTINGS = 8  # in one input, such as a voice's noise and speed
_AUDIO = {"audio", "waveform", "waveforms", "wav", "pcm", "speech", "signal", "samples"}
_RATES = ("sr", "sample_rate", "sampling_rate")  # inputs that come with audio
_STATES = {"past", "cache", "state", "states"}
_FEWEST_SAMPLES, _MOST_CHANNELS = 160, 8
_QUIET = 0.1
_LARGE = 100
_FULL_SCALE = 32767
_MARGIN = 0.05  # of a range, at each end: a function is often steepest where it ends
_USUAL = Interval(-6, 6)  # in deviations


def float_recipe(reach: Reach, config: ModelConfig) -> Recipe:
    shape = reach.shape
    if reach.words & _SETTINGS and math.prod(shape) <= _MOST_SETTINGS and reach.allowed.holds(Interval(0.8, 1.2)):
        return _only("numbers", lambda random, number: random.uniform(0.8, 1.2, shape))
    for node, place in reach.direct_uses:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and place == 1:
            return _only("numbers", lambda random, number: random.uniform(0.01, 0.05, shape))
        if (node.op_type, place) == ("RoiAlign", 1) and shape[-1:] == (4,):  # a box's far corner follows its near one
            return _only("numbers", lambda random, number: random.uniform((0, 0, 2, 2), (1, 1, 4, 4), shape))
    if is_picture(reach) and (recipe := picture_recipe(reach, config)):
        return recipe
    if _is_audio(reach) and reach.allowed.holds(Interval(-1, 1)):
        return _audio(reach, config)
    if is_time_step(reach):
        return time_steps(reach, config)
    return _numbers(reach)


def _only(meaning: Meaning, draw: Draw) -> Recipe:
    return Recipe(meaning, [Style(draw)])


def _is_audio(reach: Reach) -> bool:
    samples = max(reach.shape, default=0)
    is_waveform = samples >= _FEWEST_SAMPLES and sorted((1, 1, *reach.shape))[-2] <= _MOST_CHANNELS
    has_rate = any(name.lower() in _RATES for name in reach.shapes) and not reach.words & _STATES
    is_named = reach.words & _AUDIO or reach.words == {"input", "values"} or has_rate
    return is_waveform and bool(is_named or any(use[0].op_type == "STFT" for use in reach.direct_uses))


def _audio(reach: Reach, config: ModelConfig) -> Recipe:
    rate = config.integer("sampling_rate", "sample_rate") or SAMPLE_RATE

    def scaled(gain: float, random: Generator, number: int) -> Array:
        return gain * signals.speech(reach.shape, rate, random)

    def normalized(random: Generator, number: int) -> Array:
        waveform = signals.speech(reach.shape, rate, random)
        return np.asarray(waveform / waveform.std())

    wants_integers = expected(reach.value, reach.shape).spread.min() > _LARGE
    styles = [
        Style(partial(scaled, 1), "audio in -1..1", "possible" if wants_integers else "likely"),
        Style(partial(scaled, _FULL_SCALE), "audio in -32768..32767", "likely" if wants_integers else "possible"),
    ]
    if config.switch("do_normalize"):
        styles = [Style(normalized, "normalized audio"), styles[0]._replace(odds="possible")]
    return Recipe("audio", styles)


def _numbers(reach: Reach) -> Recipe:
    """Of no known kind: normal, at the size that the graph expects, and where it is defined."""
    shape, allowed, steps = reach.shape, reach.allowed, expected(reach.value, reach.shape)
    centre, spread = (steps.centre, steps.spread) if steps.is_telling else (np.zeros(()), np.ones(()))
    if reach.words & {"style", *_AUDIO} and not steps.is_telling:
        spread = spread * _QUIET

    def normal(gain: float, random: Generator, number: int) -> Array:
        return _kept_within(allowed, centre, gain * spread, random.standard_normal(shape, np.float32))

    def rising(random: Generator, number: int) -> Array:
        """Positive, and in order: as powers, sizes and the corners of boxes are."""
        values = random.uniform(_MARGIN, 1 - _MARGIN, shape)
        return np.sort(values) if shape else values

    styles = [Style(partial(normal, 1)), Style(partial(normal, _LARGE), f"values {_LARGE} times larger", "remote")]
    if reach.words & _STATES:  # the model makes them itself, so no user picks their scale
        return Recipe("numbers", styles[:1])
    if allowed.holds(Interval(0, 1)):
        styles.insert(1, Style(rising, "values in 0..1", "remote"))
    return Recipe("numbers", styles)


def _kept_within(allowed: Interval, centre: Array, spread: Array, normal: Array) -> Array:
    low, high = allowed
    if allowed.holds(Interval(np.min(centre + _USUAL.low * spread), np.max(centre + _USUAL.high * spread))):
        return np.asarray(centre + spread * normal)
    if high - low < 2 * _USUAL.high * np.max(spread):
        return np.asarray(low + (high - low) * (0.5 + (0.5 - _MARGIN) * np.tanh(normal)))
    skewed = spread * np.exp(0.7 * normal)  # from the nearer end, and never at it
    is_low_nearer = abs(np.mean(centre) - low) <= abs(np.mean(centre) - high)
    edge, sign = (low, 1) if is_low_nearer else (high, -1)
    inside = sign * (centre - edge) > 2 * spread
    values = np.where(inside, centre - sign * spread + sign * skewed, edge + sign * skewed)
    return np.asarray(np.clip(values, low, high))
