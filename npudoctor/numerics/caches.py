"""Caches of keys and values that a decoder has filled itself.

Noise in their place has no first token for attention to rest on. A trained model is then so unstable that rounding
changes its logits by tens of percent, where on any real cache it changes them by a tenth of one.
"""

import re
import threading
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from npudoctor.graph.arrays import Array, Feed
from npudoctor.graph.formats import ONNX
from npudoctor.graph.rewrites.replacing import remove_unused
from npudoctor.graph.sizes import Role, is_own_mask, open_dimensions, roles_of, shapes_for
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.inputs.config import ModelConfig
from npudoctor.numerics.inputs.made_up import MadeUp
from npudoctor.numerics.referee import Referee
from npudoctor.supervisor.outcome import Outcome

_TENSE = re.compile(r"past_key_values|past|present(_key_values)?")
_MOST_GROWN = 2048  # tokens; a longer cache repeats them


class GrownCaches:
    def __init__(self, decoder: Callable[[], GraphFile], referee: Referee, config: ModelConfig) -> None:
        """`decoder` gives the model with its dimensions open. One that cannot fill its caches keeps their noise."""
        self._decoder, self._referee, self._config = decoder, referee, config
        self._grown: Feed = {}
        self._longest_tried = 0
        self._lock = threading.Lock()

    def filled(self, feeds: Sequence[Feed]) -> list[Feed]:
        """Returns the feeds with the decoder's own entries in their caches."""
        pasts = [self._past_of(feed) for feed in feeds]
        with self._lock:
            if (length := min(max(pasts, default=0), _MOST_GROWN)) > self._longest_tried:
                self._longest_tried, self._grown = length, self._grow(length) or self._grown
            return [self._with_entries(feed) if past else feed for feed, past in zip(feeds, pasts, strict=True)]

    def in_a_run(self, feeds: Sequence[Feed]) -> list[Feed]:
        """As `filled`, with positions that go on from the cache. A padded feed becomes the start of a text.

        That hides the whole cache, and matters because a first token has by far the largest values inside.
        """
        feeds = self.filled(feeds)
        if not (self._grown and feeds and (past := self._past_of(feeds[0]))):
            return feeds
        masks = [name for name, x in feeds[0].items() if is_own_mask(name) and x.shape[1:] > (past,) and (x == 1).all()]
        return [_at_its_place(feed, past, masks) for feed in feeds]

    @cached_property
    def _places(self) -> dict[str, tuple[str, int]]:
        """For each cache, the output that follows it and the axis along which it grows."""
        graph = self._decoder()
        model, roles = graph.model, roles_of(graph.model)
        outputs = {_TENSE.sub("", name): name for value in model.graph.outputs if (name := value.name)}
        pasts = [place for dim, places in open_dimensions(model).items() if roles[dim] is Role.PAST for place in places]
        if graph.format is not ONNX or any(_TENSE.sub("", name) not in outputs for name, _ in pasts):
            return {}
        return {name: (outputs[_TENSE.sub("", name)], axis) for name, axis in pasts}

    def _past_of(self, feed: Feed) -> int:
        if not any("past" in name for name in feed) or not self._places.keys() <= feed.keys():
            return 0
        return max((feed[name].shape[axis] for name, (_, axis) in self._places.items()), default=0)

    def _grow(self, length: int) -> Feed:
        """Runs a prompt of that many tokens on an empty cache."""
        graph = self._decoder()
        sizes = {Role.PAST: 0, Role.NEW_TOKENS: length}
        shapes = shapes_for(graph.model, {d: sizes[role] for d, role in roles_of(graph.model).items() if role in sizes})
        prompt = MadeUp(graph.model, shapes, self._config).feeds(count=1)
        model, wanted = graph.load(), {output for output, _ in self._places.values()}
        others = [value for value in model.graph.outputs if value.name not in wanted]  # such as a long prompt's logits
        model.graph.outputs[:] = [value for value in model.graph.outputs if value.name in wanted]
        remove_unused(others)
        answer = self._referee.reference(self._referee.store.save(model), prompt, purpose="Filling a cache on the CPU")
        if isinstance(answer, Outcome) or not wanted <= answer[0].keys():
            return {}
        grown = {name: answer[0][output] for name, (output, _) in self._places.items()}
        is_whole = all(grown[name].shape[axis : axis + 1] == (length,) for name, (_, axis) in self._places.items())
        return grown if is_whole and all(np.isfinite(cache).all() for cache in grown.values()) else {}

    def _with_entries(self, feed: Feed) -> Feed:
        return feed | {name: _in_the_shape_of(feed[name], cache) for name, cache in self._grown.items()}


def _in_the_shape_of(noise: Array, cache: Array) -> Array:
    places = (np.arange(wanted) % size for wanted, size in zip(noise.shape, cache.shape, strict=True))
    return cache[np.ix_(*places)].astype(noise.dtype)


def _at_its_place(feed: Feed, past: int, masks: Sequence[str]) -> Feed:
    if all(feed[name].all() for name in masks):
        return with_positions_from(feed, past)
    starting = with_positions_from(feed, 0)
    for name in masks:
        mask = feed[name]
        starting[name] = np.broadcast_to(np.arange(mask.shape[-1]) >= past, mask.shape).astype(mask.dtype)
    return starting


def with_positions_from(feed: Feed, first: int) -> Feed:
    """Returns a copy of the feed whose inputs of positions count on from `first`."""
    return feed | {
        name: np.broadcast_to(first + np.arange(array.shape[-1]), array.shape).astype(array.dtype)
        for name, array in feed.items()
        if "position" in name and array.dtype.kind == "i" and array.ndim
    }
