"""Which sizes to serve: those that the user asks for, or else what the feeds, the config and the graph suggest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.graph.queries import fed_inputs, operators
from npudoctor.graph.size_clues import rows_of_positions
from npudoctor.graph.sizes import Role, open_dimensions, roles_of
from npudoctor.graph.spans import Span
from npudoctor.loader.plan import Sizes

Source = Literal["asked", "feeds", "config", "graph", "guess"]

_TOKENS = 512
_CACHED_TOKENS = 1024
_MOST_TOKENS = 2048  # a fixed cache costs its whole capacity at each step, so more is served only if it is asked for
_FRAMES = 4096  # of a signal or a line of text, which convolutions shorten
_SAMPLES = 256_000
_SIDE = 640
_FEEDS_THAT_SETTLE = 3  # so many feeds of one size say that it never changes
_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len")


@dataclass(frozen=True)
class Wishes:
    asked: Mapping[str, Span] = field(default_factory=dict)
    feeds: Sequence[Feed] = ()  # the user's
    config: Mapping[str, Any] = field(default_factory=dict)  # of the model, and of its preprocessor
    known_to_run: Sizes = field(default_factory=dict)  # for a part of a split


class Wanted(NamedTuple):
    most: int
    source: Source
    is_only: bool = False


def sizes_seen(model: ir.Model, feeds: Sequence[Feed]) -> list[Sizes]:
    """Returns the open dimensions of each feed."""
    places = {dim: found[0] for dim, found in open_dimensions(model).items()}
    return [{dim: feed[name].shape[axis] for dim, (name, axis) in places.items()} for feed in feeds]


def wanted(model: ir.Model, dim: str, wishes: Wishes, is_cache: bool = False) -> Wanted:
    """Returns the largest size to serve. For a cache that is its capacity. The graph may yet allow less."""
    if span := wishes.asked.get(dim):
        return Wanted(span.most + is_cache, "asked")
    seen = [sizes[dim] + is_cache for sizes in sizes_seen(model, wishes.feeds)]
    if len(seen) >= _FEEDS_THAT_SETTLE and len(set(seen)) == 1 and not is_cache:
        return Wanted(seen[0], "feeds", is_only=True)
    known = _from_config(model, dim, wishes.config, is_cache) or _from_table(model, dim, is_cache)
    if seen and (known is None or known.is_only or max(seen) > known.most):
        return Wanted(max(*seen, _CACHED_TOKENS * is_cache), "feeds")
    return known or Wanted(_CACHED_TOKENS if is_cache else generous(model, dim), "guess")


def generous(model: ir.Model, dim: str) -> int:
    """Returns a size that holds most calls, for a dimension of which nothing else is known."""
    roles = roles_of(model)
    if roles[dim] is Role.SAMPLES:
        return _SAMPLES
    if roles[dim] is Role.SIDE and len(sides_of(model)) > 1:
        return _SIDE
    return _FRAMES if "Conv" in operators(model) and not _counts_tokens(model, dim) else _TOKENS


def sides_of(model: ir.Model) -> list[str]:
    return [dim for dim, role in roles_of(model).items() if role is Role.SIDE]


def _counts_tokens(model: ir.Model, dim: str) -> bool:
    names = {name for name, _ in open_dimensions(model)[dim]}
    return any(
        value.name in names and value.dtype in (ir.DataType.INT64, ir.DataType.INT32) for value in fed_inputs(model)
    )


def _from_table(model: ir.Model, dim: str, is_cache: bool) -> Wanted | None:
    rows = rows_of_positions(model) if is_cache or _counts_tokens(model, dim) else 0
    return Wanted(min(rows, _MOST_TOKENS), "graph") if rows >= _TOKENS else None  # a trial finds a shorter one


def _from_config(model: ir.Model, dim: str, config: Mapping[str, Any], is_cache: bool) -> Wanted | None:
    if dim in (sides := sides_of(model)):
        return _side_from_config(config, "height" if dim == sides[0] else "width") if len(sides) == 2 else None
    words = " ".join([dim, *(name for name, _ in open_dimensions(model)[dim])])
    if "encoder" in words:
        keys = ("max_source_positions", *_LENGTH_KEYS)
    elif is_cache or _counts_tokens(model, dim) or "embeds" in words:
        keys = ("max_target_positions", *_LENGTH_KEYS)
    else:
        return None
    limit = next(filter(None, (_size(config.get(key)) for key in keys)), None)
    return Wanted(min(limit, _MOST_TOKENS), "config") if limit else None


def _side_from_config(config: Mapping[str, Any], side: str) -> Wanted | None:
    for key in ("crop_size", "size", "image_size")[config.get("do_center_crop") is False :]:
        entry = config.get(key)
        if size := _size(entry.get(side) if isinstance(entry, dict) else entry):
            return Wanted(size, "config", is_only="max_size" not in config)
        if isinstance(entry, dict) and (size := _size(entry.get("longest_edge"))):
            return Wanted(size, "config")
    return None


def _size(entry: object) -> int | None:
    return entry if type(entry) is int and entry > 0 else None
