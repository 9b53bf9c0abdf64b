"""Feeds a model and each graph made from it: with the user's data, or with made-up data that proves something."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import chain

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array, Feed
from npudoctor.graph.queries import fed_inputs
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.caches import GrownCaches
from npudoctor.numerics.domain import Domain, Shapes
from npudoctor.numerics.feeds import fitted, make_feeds
from npudoctor.numerics.inputs.config import ModelConfig
from npudoctor.numerics.inputs.fitting import fits, givable_inputs
from npudoctor.numerics.inputs.given import Given
from npudoctor.numerics.inputs.made_up import MadeUp
from npudoctor.numerics.inputs.ranges import is_integer, span
from npudoctor.numerics.inputs.reach import Reach
from npudoctor.numerics.referee import Referee
from npudoctor.supervisor.outcome import Outcome

Scales = Mapping[str, list[Feed]]  # by what to call each
UNSEEN = "made-up inputs that the search did not see"
_UNSEEN_FEEDS = 2
_Frozen = tuple[tuple[str, tuple[int, ...]], ...]


class Feeder:
    """What an input is for is read from the `whole` model, since a cut or a rewrite may hide that."""

    def __init__(
        self, whole: GraphFile, domain: Domain, referee: Referee, given: Given, config: ModelConfig, caches: GrownCaches
    ) -> None:
        self._whole, self._domain, self._referee = whole, domain, referee
        self._given, self._config, self._caches = given, config, caches
        self._maker = lru_cache(maxsize=4)(lambda shapes: MadeUp(whole.model, dict(shapes), config))
        self._likely = lru_cache(maxsize=2)(self._make_likely)
        self._stand_in: str | None = None  # a scale that takes the place of the likely ones
        self._dropped: frozenset[int] = frozenset()  # the numbers of the likely feeds that prove nothing
        self._is_vetted = False
        self.has_only_nan = False  # the reference gave NaN for every feed that was made up

    def given(self, graph: GraphFile) -> list[Feed]:
        """Returns the user's feeds that fit the graph, in the inputs that it has. Of a cut, they may lack some."""
        if not self._given:
            return []
        shared = [_fitting(feed, graph.model) for feed in self._given.feeds]
        most = max(map(len, shared))
        return [feed for feed in shared if len(feed) == most] if most else []

    def made_up(self, model: ir.Model, shapes: Shapes, seed: int = 0, most: int | None = None) -> list[Feed]:
        """Returns feeds at the likely scales, for a graph that has the whole model's inputs or for any other."""
        if self._is_fed_as_the_whole(model, shapes):
            feeds = self._likely(_frozen(shapes), seed, self._stand_in, self._dropped, most)
            if all(_is_in_its_tables(model, shapes, name, array) for name, array in feeds[0].items()):
                return fitted(feeds, model)
        return make_feeds(model, shapes, self._domain, seed=seed, config=self._config)

    def for_a_cut(self, model: ir.Model, shapes: Shapes, real: list[Feed]) -> list[Feed]:
        """Those inputs that the cut shares with the whole model get their `real` values, so that it fails alike."""
        made_up = self.made_up(model, shapes)
        kept = [_fitting(feed, model) for feed in real]
        valid = [{name: x for name, x in feed.items() if _is_in_its_tables(model, shapes, name, x)} for feed in kept]
        if not any(valid):
            return made_up
        # Made-up values have the sizes of the largest feed.
        usable = [feed for feed in valid if all(x.shape == shapes.get(name, x.shape) for name, x in feed.items())]
        return fitted([made_up[index % len(made_up)] | feed for index, feed in enumerate(usable)], model) or made_up

    def other_scales(self, graph: GraphFile, shapes: Shapes, for_a_repair: bool = False) -> Scales:
        """Returns the feeds of the scales that the verdict is not taken at, as far as the reference is finite there.

        The user's own feeds leave no doubt about the scale, but a repair must be no worse at any.
        """
        if not self._is_fed_as_the_whole(graph.model, shapes) or (self._given and not for_a_repair):
            return {}
        maker = self._maker(_frozen(shapes))
        names = maker.scales("possible", "remote") if for_a_repair else maker.scales("possible")
        scales = {name: self._caches.in_a_run(maker.feeds(scale=name)) for name in names if name != self._stand_in}
        if for_a_repair:
            scales = {UNSEEN: self.made_up(graph.model, shapes, seed=1)[:_UNSEEN_FEEDS], **scales}
        if scales:  # one compile for all
            self._referee.reference(graph, list(chain(*scales.values())))
        return {name: usable for name, feeds in scales.items() if (usable := self._provable(graph, feeds))}

    def meanings(self, shapes: Shapes) -> Mapping[str, str]:
        return self._maker(_frozen(shapes)).meanings if self._is_fed_as_the_whole(self._whole.model, shapes) else {}

    def likely_scales(self, shapes: Shapes) -> list[str]:
        if not self._is_fed_as_the_whole(self._whole.model, shapes):
            return []
        return [self._stand_in] if self._stand_in else self._maker(_frozen(shapes)).scales("likely")

    def vet(self, graph: GraphFile, shapes: Shapes) -> None:
        """Drops the made-up feeds on which the reference is not finite. If that is all, another scale stands in."""
        if self._is_vetted or self._given or not self._is_fed_as_the_whole(graph.model, shapes):
            return
        self._is_vetted = True
        maker, feeds = self._maker(_frozen(shapes)), self.made_up(graph.model, shapes)
        others = [feed for name in maker.scales("possible") for feed in self._caches.in_a_run(maker.feeds(scale=name))]
        self._referee.reference(graph, [*feeds, *others])  # one compile for all that the first trial needs
        for scale in (None, *maker.scales("possible", "remote")):
            tried = fitted(self._likely(_frozen(shapes), 0, scale, frozenset(), None), graph.model)
            if scale and isinstance(self._referee.reference(graph, tried), Outcome):
                continue
            if any(finite := self._referee.finite(graph, tried)):
                self._stand_in, self._dropped = scale, frozenset(np.flatnonzero(np.logical_not(finite)).tolist())
                return
        answer = self._referee.reference(graph, feeds)
        outputs = [] if isinstance(answer, Outcome) else [array for feed in answer for array in feed.values()]
        self.has_only_nan = not any((array == np.inf).any() for array in outputs)

    def _provable(self, graph: GraphFile, feeds: list[Feed]) -> list[Feed]:
        if isinstance(self._referee.reference(graph, feeds), Outcome):
            return []
        return [feed for feed, is_finite in zip(feeds, self._referee.finite(graph, feeds), strict=True) if is_finite]

    def _make_likely(
        self, shapes: _Frozen, seed: int, scale: str | None, dropped: frozenset[int], most: int | None
    ) -> list[Feed]:
        maker = self._maker(shapes)
        count = min(maker.usual_count, most + len(dropped)) if most else maker.usual_count
        feeds = self._caches.in_a_run(maker.feeds(seed, scale, count))
        return [feed for number, feed in enumerate(feeds) if number not in dropped]

    def _is_fed_as_the_whole(self, model: ir.Model, shapes: Shapes) -> bool:
        """A family that knows its inputs makes them for each graph by itself."""
        inputs = {value.name: value for value in fed_inputs(self._whole.model)}
        if (
            self._domain.knows_its_model
            or not {value.name for value in fed_inputs(model)} == inputs.keys() == shapes.keys()
        ):
            return False
        return all(fits(value, tuple(shapes[name or ""])) for name, value in inputs.items())


def _frozen(shapes: Shapes) -> _Frozen:
    return tuple((name, tuple(shape)) for name, shape in shapes.items())


def _fitting(feed: Feed, model: ir.Model) -> Feed:
    inputs = givable_inputs(model)
    return {name: array for name, array in feed.items() if name in inputs and fits(inputs[name], array.shape)}


def _is_in_its_tables(model: ir.Model, shapes: Shapes, name: str, array: Array) -> bool:
    """The reducer may have made a table smaller."""
    value = givable_inputs(model)[name]
    if not (is_integer(value) and array.size and name in shapes):
        return True
    return span(array).high <= Reach(value, shapes, {}).allowed.high
