"""Pictures and speech that are made up, but have the statistics of real ones. Noise averages out, and they do not."""

import math

import numpy as np
from numpy.random import Generator

from npudoctor.graph.arrays import Array

_COLOURS = (1, 3, 4)
_SHORTEST_SIDE = 8
_LARGEST_DRAWN = 512  # pixels a side; a larger picture is tiled
_QUICK_SIDE = 16
_OBJECTS = 6
_LONGEST_DRAWN = 2**16  # samples; longer speech is repeated
_HARMONICS = 24
_FORMANTS = ((300, 800), (900, 2200), (2400, 3000))  # in hertz
_SYLLABLES_A_SECOND = 4
_MOST_DRAWN = 7  # a larger batch repeats them; a prime, so that its rows are seldom all alike


def colour_axis(shape: tuple[int, ...]) -> int | None:
    """Returns the axis of the colours, if a picture could have this shape."""
    for axis, sides in ((-3, shape[-2:]), (-1, shape[-3:-1])) if len(shape) >= 3 else ():
        if shape[axis] in _COLOURS and min(sides) >= _SHORTEST_SIDE:
            return len(shape) + axis
    return None


def pictures(shape: tuple[int, ...], random: Generator) -> Array:
    """Returns values from 0 to 1. A shape without colours is taken for grey pictures."""
    axis = colour_axis(shape)
    if axis is None:
        return _colours_first((*shape[:-2], 1, *shape[-2:]), random).reshape(shape)
    return np.moveaxis(_colours_first((*shape[:-3], shape[axis], *np.delete(shape, axis)[-2:]), random), -3, axis)


def _colours_first(shape: tuple[int, ...], random: Generator) -> Array:
    """The shape ends in colours, height and width."""
    colours, height, width = shape[-3:]
    drawn = (min(side, _LARGEST_DRAWN) for side in (height, width))
    size, count = (colours, *drawn), min(math.prod(shape[:-3]), _MOST_DRAWN)
    if not math.prod(shape):
        return np.zeros(shape, np.float32)
    few = np.stack([_picture(*size, random=random) for _ in range(count)])
    return np.resize(np.pad(few, ((0, 0), (0, 0), (0, height - size[1]), (0, width - size[2])), "symmetric"), shape)


def _picture(colours: int, height: int, width: int, *, random: Generator) -> Array:
    """A texture whose amplitude falls as 1/f, behind a few objects with edges. Colours vary less than brightness."""
    textures = _textures(1 + colours, height, width, random)
    picture = random.uniform(0.3, 0.6) + random.uniform(0.1, 0.25) * (textures[0] + 0.4 * textures[1:])
    for _ in range(_OBJECTS):
        (top, bottom), (left, right) = (np.sort(random.integers(0, side + 1, 2)) for side in (height, width))
        paint = random.uniform(-0.1, 1.1) + random.normal(0, 0.12, (colours, 1, 1))
        picture[:, top:bottom, left:right] += 0.7 * (paint - picture[:, top:bottom, left:right])
    return np.asarray(np.round(np.clip(picture, 0, 1) * 255) / 255, np.float32)


def _textures(count: int, height: int, width: int, random: Generator) -> Array:
    """They are cut from a size that is quick to transform: a prime side takes several times as long."""
    rows, columns = (_QUICK_SIDE * math.ceil(side / _QUICK_SIDE) for side in (height, width))
    frequency = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns)).astype(np.float32)
    frequency[0, 0] = np.inf
    spectrum = random.standard_normal((count, rows, 2 * frequency.shape[1]), np.float32).view(np.complex64)
    textures = np.fft.irfft2(spectrum / frequency, (rows, columns))[:, :height, :width]
    return np.asarray(textures / (textures.std() or 1))


def speech(shape: tuple[int, ...], rate: int, random: Generator) -> Array:
    """Returns waveforms within -1..1, along the longest axis."""
    axis = int(np.argmax(shape))
    others, samples = np.delete(shape, axis), shape[axis]
    few = [
        np.resize(_voice(min(samples, _LONGEST_DRAWN), rate, random), samples)
        for _ in range(min(others.prod(), _MOST_DRAWN))
    ]
    return np.moveaxis(np.resize(np.array(few, np.float32), (*others, samples)), -1, axis)


def _voice(samples: int, rate: int, random: Generator) -> Array:
    """The harmonics of a gliding pitch, shaped by formants, in syllables, over the hiss of a quiet room."""
    time = np.arange(samples) / rate
    pitch = random.uniform(90, 240)
    phase = 2 * np.pi * np.cumsum(pitch * (1 + 0.1 * np.sin(random.uniform(3, 9) * time))) / rate
    formants = np.array([random.uniform(*band) for band in _FORMANTS])
    voice = np.zeros(samples)
    for harmonic in range(1, _HARMONICS + 1):
        resonance = np.sum(1 / (1 + ((harmonic * pitch - formants) / 120) ** 2))
        voice += resonance / harmonic * np.sin(np.float32(harmonic) * phase.astype(np.float32))
    syllables = np.maximum(np.sin(2 * np.pi * _SYLLABLES_A_SECOND * time + random.uniform(0.5, 1.5)) + 0.4, 0) / 1.4
    loudness = random.uniform(0.2, 0.9) / (np.abs(voice).max(initial=0) or 1)
    return np.asarray(loudness * voice * syllables + random.normal(0, 0.002, samples))
