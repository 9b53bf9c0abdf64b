"""The ways in which one input can be filled, and how likely each is to be the user's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from npudoctor.graph.arrays import Array
from npudoctor.numerics.inputs.intervals import ANY, Interval

# The verdict is taken at the likely scales. A possible one can limit a pass. A remote one only tests a repair.
Odds = Literal["likely", "possible", "remote"]
Meaning = Literal["images", "audio", "tokens", "masks", "lengths", "time stamps", "time steps", "numbers", "unknown"]
Draw = Callable[[Generator, int], Array]  # gets the feed's number too, and gives values not yet in the input's type

_SHARES_KEPT = (1, 0.6, 1, 0.2, 1, 0.9, 1, 0.4)  # of a sequence, in each feed; the rest is padding


class Style(NamedTuple):
    draw: Draw
    scale: str = ""  # in words, such as "images in 0..255"; none for an input that has only one
    odds: Odds = "likely"


@dataclass(frozen=True)
class Recipe:
    meaning: Meaning
    styles: list[Style]
    range: Interval = ANY  # of its likely integers, for the analysis of the other inputs


def always(meaning: Meaning, values: Array | float, shape: tuple[int, ...]) -> Recipe:
    """Returns the recipe of an input that has one right value."""
    array = np.broadcast_to(values, shape)
    held = Interval(np.min(values).item(), np.max(values).item()) if array.size else ANY
    return Recipe(meaning, [Style(lambda random, number: array)], held)


def unpadded(length: int, number: int) -> int:
    """Returns how much of a sequence the feed of that number fills. Tokens, masks and lengths all go by it."""
    return min(length, max(1, round(length * _SHARES_KEPT[number % len(_SHARES_KEPT)])))


def is_kept(shape: tuple[int, ...], number: int) -> Array:
    """Returns where a batch of sequences is not padding."""
    return np.broadcast_to(np.arange(shape[-1]) < unpadded(shape[-1], number) if shape else True, shape)
