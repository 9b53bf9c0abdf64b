"""Names the fewest nodes that FP16 harms.

The ranges give the suspects for overflow and underflow, and the error by layer those for lost digits. Each suspect is
then rounded alone, with all else in FP32. What is left is bisected in the same way.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.precision.arithmetic import LARGEST, TOO_SMALL, Arithmetic
from npudoctor.precision.emulation import SWITCHES, Emulation, Place
from npudoctor.precision.layers import errors_by_layer
from npudoctor.precision.ranges import UNSEEN, Ranges, Run
from npudoctor.precision.rounding import Rounding
from npudoctor.precision.suspects import How, Suspect, amplifiers, out_of_range
from npudoctor.precision.twin import Twin

# How wrong the outputs for the feeds are: up to 1 is allowed, and NaN counts as infinity.
Badness = Callable[[list[Feed]], float]
What = Literal["result", "input", "constant", "inside"]
Group = list[Suspect]

_MOST_AT_ONCE, _PIECES, _MOST_ROUNDS = 16, 4, 6
_MOST_BYTES = 2**28  # of the outputs of one process
_CLEARLY_RIGHT = 0.7
_MOST_NAMED = 16  # for lost digits; beyond that, the loss is spread over the model
_LARGE_WEIGHT = 2**14


@dataclass(frozen=True)
class Harm:
    """The node at which a harm begins."""

    node: str
    operator: str
    how: How
    size: float  # the largest magnitude for an overflow, and the smallest for an underflow
    what: What


@dataclass(frozen=True)
class Harms:
    nodes: Sequence[Harm]
    in_fp32: Sequence[str]  # with these nodes in FP32 the outputs are right; empty if the loss is spread too widely
    operators: frozenset[str]  # of those
    peak: float  # the largest value that follows from an overflow among them

    @property
    def is_spread(self) -> bool:
        return not self.in_fp32


class _CannotRun(Exception):
    pass


def locate_harm(
    model: ir.Model, arithmetic: Arithmetic, feeds: Sequence[Feed], ranges: Ranges, run: Run, badness: Badness
) -> Harms | None:
    """For a model whose emulation is wrong. Returns None if no rounding explains that, or it cannot be run."""
    twin, weights = Twin(model), _sound_weights(model, ranges)
    places = dict.fromkeys(Emulation(model, arithmetic, lambda place: place.name not in weights).places)
    suspects = list(out_of_range(twin, places, ranges, arithmetic))
    suspected = _places(suspects)
    rest = dict.fromkeys(place for place in places if place not in suspected)
    search = _Search(model, arithmetic, feeds, run, badness, places)
    try:
        groups = _pieces(suspects, _MOST_AT_ONCE)
        if search.badness_with([rest])[0] > 1:
            steep = amplifiers(twin, rest, errors_by_layer(model, arithmetic, feeds, run, rest.__contains__))
            others = [Suspect("rounding", place) for place in rest if place not in _places(steep)]
            groups += [[suspect] for suspect in steep] + _pieces(others, 2 * _PIECES)
        if not groups or search.badness_with([(), *map(_origins, groups)])[0] > 1:
            return None
        found, is_enough = search.fewest(groups)
    except _CannotRun:
        return None
    return _harms(twin, Rounding(twin, arithmetic), found, is_enough, ranges)


class _Search:
    def __init__(
        self,
        model: ir.Model,
        arithmetic: Arithmetic,
        feeds: Sequence[Feed],
        run: Run,
        badness: Badness,
        places: Collection[Place],
    ) -> None:
        self._model, self._arithmetic, self._places = model, arithmetic, set(places)
        self._feeds, self._run, self._badness = feeds, run, badness
        self._at_once = 1
        self._known: dict[frozenset[Place], float] = {}

    def badness_with(self, choices: Sequence[Collection[Place]]) -> list[float]:
        """How wrong the outputs are for each choice of places to round. With switches, one process runs many."""
        waiting = [choice for choice in dict.fromkeys(map(frozenset, choices)) if choice not in self._known]
        while waiting:
            batch, waiting = waiting[: self._at_once], waiting[self._at_once :]
            emulation = Emulation(self._model, self._arithmetic, frozenset().union(*batch).__contains__, len(batch) > 1)
            feeds = list(self._feeds)
            if len(batch) > 1:
                settings = (np.array([place in choice for place in emulation.places], bool) for choice in batch)
                feeds = [feed | {SWITCHES: switches} for switches in settings for feed in self._feeds]
            if not (outputs := self._run(emulation.twin.model, feeds)):
                raise _CannotRun
            count = len(self._feeds)
            for index, choice in enumerate(batch):
                self._known[choice] = self._badness(outputs[index * count : (index + 1) * count])
            size = sum(array.nbytes for feed in outputs[:count] for array in feed.values())
            self._at_once = max(1, _MOST_BYTES // max(size, 1))
        return [self._known[frozenset(choice)] for choice in choices]

    def fewest(self, groups: list[Group]) -> tuple[Group, bool]:
        """Returns the worst suspects, and whether sparing them is enough."""
        for turn in range(_MOST_ROUNDS + 1):
            groups, needed = self._ranked(groups)
            if turn == _MOST_ROUNDS or needed > _MOST_NAMED or all(len(group) == 1 for group in groups[:needed]):
                break
            groups = [piece for group in groups[:needed] for piece in _pieces(group, _PIECES)] + groups[needed:]
        while True:  # two places may do harm only together
            found = [suspect for group in groups[:needed] for suspect in group]
            if needed >= len(groups) or self.badness_with([self._places - _places(found)])[0] <= 1:
                break
            needed *= 2
        worst = [suspect for suspect in found if suspect.how == "rounding"]
        if len(worst) <= _MOST_NAMED:
            return found, True
        worst = next(group for group in groups if group[0].how == "rounding")
        while len(worst) > 1:
            worst = self._ranked(_pieces(worst, _PIECES))[0][0]
        return [suspect for suspect in found if suspect.how == "overflow"] + worst, False

    def _ranked(self, groups: list[Group]) -> tuple[list[Group], int]:
        """The groups by the harm that each does alone, and how many of them must be spared."""
        alone = self.badness_with(list(map(_origins, groups)))
        order = sorted(range(len(groups)), key=lambda index: -alone[index])
        return [groups[index] for index in order], _needed([alone[index] for index in order])


def _sound_weights(model: ir.Model, ranges: Ranges) -> set[str]:
    """Rounding large weights takes longer than all the rest of a run, so those that are in range are left out."""
    large = (name for name, tensor in model.graph.initializers.tensor_items() if tensor.size > _LARGE_WEIGHT)
    return {name for name in large if TOO_SMALL < (seen := ranges.get(name, UNSEEN)).typical <= seen.peak < LARGEST}


def _origins(group: Group) -> list[Place]:
    return [suspect.origin for suspect in group]


def _places(suspects: Iterable[Suspect]) -> set[Place]:
    return {place for suspect in suspects for place in (suspect.origin, *suspect.heirs)}


def _pieces(suspects: Group, count: int) -> list[Group]:
    size = max(1, math.ceil(len(suspects) / count))
    return [suspects[start : start + size] for start in range(0, len(suspects), size)]


def _needed(worst_first: list[float]) -> int:
    """How many must be spared, if the errors of the others add up as independent ones do."""
    return next(count for count in range(1, len(worst_first) + 2) if math.hypot(*worst_first[count:]) <= _CLEARLY_RIGHT)


def _harms(twin: Twin, rounding: Rounding, found: Group, is_enough: bool, ranges: Ranges) -> Harms:
    values, harms = {name: value for value, name in twin.names.items()}, dict[ir.Node, Harm]()
    for suspect in found:
        if node := twin.node_of(value := values[suspect.origin.name]):
            what: What = "inside" if suspect.origin.is_inside else "result"
            if node is not value.producer():
                what = "input" if value in twin.computed else "constant"
            harms.setdefault(node, Harm(twin.labels[node], node.op_type, suspect.how, suspect.size, what))
    wide = {node for place in _places(found) for node in _holders(twin, rounding, values[place.name], place.is_inside)}
    nodes = [node for node in twin.labels if node in wide] if is_enough else []
    named = [harms[node] for node in twin.labels if node in harms]
    overflowing = _places(suspect for suspect in found if suspect.how == "overflow")
    peak = max((ranges.get(place.name, UNSEEN).peak for place in overflowing), default=0)
    return Harms(named, [twin.labels[node] for node in nodes], frozenset(node.op_type for node in nodes), peak)


def _holders(twin: Twin, rounding: Rounding, value: ir.Value, is_inside: bool) -> set[ir.Node]:
    """The nodes that must be in FP32 for a place not to be rounded, with those that only pass it on."""
    maker = value.producer()
    nodes, waiting = {maker} if maker and twin.computes(maker) else set(), [] if is_inside else [value]
    while waiting:
        for reader in set(filter(twin.computes, waiting.pop().consumers())) - nodes:
            nodes.add(reader)
            waiting += reader.outputs if rounding.is_exact(reader) else ()
    return nodes
