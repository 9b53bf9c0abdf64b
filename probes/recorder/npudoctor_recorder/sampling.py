"""Which calls to keep: the smallest, the largest, a spread, and a run of those that are fed their own outputs."""

from __future__ import annotations

import zlib
from typing import Any, Dict, Hashable

import numpy as np

Feed = Dict[str, Any]

_MOST_SPREAD, _FEWEST_SPREAD = 8, 2
_LONGEST_RUN = 16
_LAST_START_OF_A_RUN = 256
_BYTES_FOR_EACH = 2**27  # the spread, and the run
_INPUTS_BY_AXIS = 2
_SAMPLED = 4096  # values of an array that identify it


class Sampler:
    """Calls are numbered from 1. Nothing here is random, which would touch the program's own generators."""

    def __init__(self) -> None:
        self.calls = 0
        self.run: list[int] = []
        self.fed_back: dict[str, str] = {}
        self._records: dict[Hashable, tuple[float, int]] = {}
        self._spread: list[int] = []
        self._stride = 1
        self._last_outputs: dict[Hashable, str] = {}
        self._run_has_ended = False

    @property
    def kept(self) -> set[int]:
        return {*self._spread, *self.run, *(call for _, call in self._records.values())}

    @property
    def may_start_a_run(self) -> bool:
        """Then the next call may make the latest one worth keeping."""
        return bool(self._last_outputs) and not self.run

    def add(self, feed: Feed, outputs: Feed) -> None:
        self.calls += 1
        size = max(sum(array.nbytes for array in feed.values()), 1)
        for what, score in _scores(feed).items():
            if what not in self._records or score > self._records[what][0]:
                self._records[what] = score, self.calls
        self._add_to_spread(size)
        self._add_to_run(feed, outputs, size)

    def _add_to_spread(self, size: int) -> None:
        """Every call at first, then every second, and so on, so that it always covers the whole program."""
        if (self.calls - 1) % self._stride == 0:
            self._spread.append(self.calls)
        if len(self._spread) > max(_FEWEST_SPREAD, min(_MOST_SPREAD, _BYTES_FOR_EACH // size)):
            self._spread, self._stride = self._spread[::2], 2 * self._stride

    def _add_to_run(self, feed: Feed, outputs: Feed, size: int) -> None:
        if self._run_has_ended:
            return
        marks = {name: _mark(array) for name, array in feed.items()} if self._last_outputs else {}
        fed_back = {name: self._last_outputs[mark] for name, mark in marks.items() if mark in self._last_outputs}
        if self.run:
            fed_back = {name: output for name, output in fed_back.items() if self.fed_back.get(name) == output}
        if fed_back:
            self.run, self.fed_back = [*(self.run or [self.calls - 1]), self.calls], fed_back
        is_full = len(self.run) >= max(2, min(_LONGEST_RUN, _BYTES_FOR_EACH // size))
        self._run_has_ended = is_full or (not fed_back and (bool(self.run) or self.calls >= _LAST_START_OF_A_RUN))
        watched = {} if self._run_has_ended else outputs
        self._last_outputs = {_mark(array): name for name, array in watched.items() if array.any()}


def _scores(feed: Feed) -> dict[Hashable, float]:
    """The call with the highest of each is kept."""
    values = sum(array.size for array in feed.values())
    ends = [abs(float(end)) for array in feed.values() if array.size for end in (array.min(), array.max())]
    scores: dict[Hashable, float] = {"largest": values, "smallest": -values}
    scores["magnitude"] = max((end for end in ends if end == end), default=0)
    for name, array in list(feed.items())[:_INPUTS_BY_AXIS]:
        for axis, size in enumerate(array.shape):
            scores[name, axis, "longest"], scores[name, axis, "shortest"] = size, -size
    return scores


def _mark(array: Any) -> Hashable:
    """Equal for equal arrays, also after a program has passed one through another library."""
    sample = np.ascontiguousarray(array.flat[:: 1 + 2 * (array.size // _SAMPLED)])
    return array.shape, array.dtype.str, zlib.crc32(sample.tobytes())
