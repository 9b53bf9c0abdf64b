"""Feeds of any size for one route, and the shapes that they give inside it."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array, Feed
from npudoctor.graph.queries import dims, fed_inputs
from npudoctor.graph.sizes import is_own_mask, shapes_for
from npudoctor.graph.split.survey import Run, recorded_shapes, shape_recorder
from npudoctor.loader.plan import Cache, Sizes
from npudoctor.numerics.caches import with_positions_from
from npudoctor.serving.program import Cpu

_Key = tuple[tuple[str, int], ...]


class Sampler:
    def __init__(self, model: ir.Model, caches: Mapping[str, Cache], defaults: Feed, cpu: Cpu) -> None:
        """`model` must not be edited while shapes are still to be recorded."""
        self.model, self.caches, self._defaults, self._cpu = model, caches, defaults, cpu
        self._runs: dict[_Key, Run | None] = {}
        self._taken: dict[_Key, bool] = {}

    def feed(self, sizes: Sizes, variant: int = 0) -> Feed:
        """Feeds of different variants differ in their values, those of inputs with a default included."""
        shapes = shapes_for(self.model, sizes)
        pasts = {cache["input"]: cache["axis"] for cache in self.caches.values()}
        short = {name: (*shapes[name][:axis], 1, *shapes[name][axis + 1 :]) for name, axis in pasts.items()}
        feeds = self._cpu.made_up(self.model, shapes | short, variant + 1)  # a whole cache would be slow to make
        feed = dict(feeds[variant % len(feeds)])
        feed |= {name: varied(array, variant) for name, array in self._defaults.items() if name in feed}
        if pasts:
            random = np.random.default_rng(variant)
            feed |= {name: random.standard_normal(shapes[name], np.float32).astype(feed[name].dtype) for name in pasts}
            feed = after_past(feed, next(shapes[name][axis] for name, axis in pasts.items()), has_gap=bool(variant % 2))
        return feed

    def takes(self, sizes: Sequence[Sizes]) -> list[bool]:
        """Says for each of these sizes whether the model runs. Ask for many at once: each question starts a runtime."""
        if new := _unknown(sizes, self._taken):
            outputs = self._cpu.run(self._light, [self.feed(dict(key)) for key in new])
            self._taken |= {key: got is not None for key, got in zip(new, outputs, strict=True)}
        return [self._taken[_key(one)] for one in sizes]

    def runs(self, sizes: Sequence[Sizes]) -> list[Run | None]:
        """Returns the shape of every value at each of these sizes, or None where the model refuses them."""
        if new := _unknown(sizes, self._runs):
            outputs = self._cpu.run(self._recorder, [self.feed(dict(key)) for key in new])
            ran = {key: next(iter(got.values())) for key, got in zip(new, outputs, strict=True) if got}
            self._runs |= dict.fromkeys(new) | dict(
                zip(ran, recorded_shapes(self.model, list(ran.values())), strict=True)
            )
        return [self._runs[_key(one)] for one in sizes]

    @cached_property
    def _light(self) -> ir.Model:
        return shape_recorder(self.model, inside=False)

    @cached_property
    def _recorder(self) -> ir.Model:
        return shape_recorder(self.model)


def _key(sizes: Sizes) -> _Key:
    return tuple(sorted(sizes.items()))


def _unknown(sizes: Sequence[Sizes], known: Mapping[_Key, object]) -> list[_Key]:
    return [key for key in dict.fromkeys(map(_key, sizes)) if key not in known]


def after_past(feed: Feed, past: int, has_gap: bool = False) -> Feed:
    """Returns the feed with positions that go on from the cache, and a mask over all of it.

    With other positions, a causal mask would hide the cache, and any padding in it.
    """
    changed = {}
    for name, array in feed.items():
        if is_own_mask(name) and array.ndim == 2:
            changed[name] = np.ones_like(array)
            changed[name][:, 1 : past // 2 if has_gap else 1] = 0
    return with_positions_from(feed | changed, past)


def varied(default: Array, variant: int) -> Array:
    """Returns the default, or for every other variant a value near it."""
    if not variant % 2:
        return default
    other = {"b": np.logical_not(default), "f": default * 1.5 + 0.125}.get(default.dtype.kind, default + 1)
    return np.asarray(other, default.dtype)


def completed(original: ir.Model, feed: Feed, sizes: Sizes) -> Feed:
    """Adds zeros for the original's inputs that a route does not read."""
    unread = {}
    for value in fed_inputs(original):
        if value.name not in feed and value.dtype is not None:
            shape = [size if isinstance(size, int) else sizes.get(size or "", 1) for size in dims(value) or []]
            unread[value.name or ""] = np.zeros(shape, value.dtype.numpy())
    return feed | unread
