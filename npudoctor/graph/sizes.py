"""Sizes for the dimensions that a model leaves open: those that the user asks for, and guesses for the rest."""

import enum
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType

import onnx_ir as ir

from npudoctor.defaults import MAX_INPUT_BYTES
from npudoctor.errors import InputError
from npudoctor.graph import queries
from npudoctor.graph.queries import Dim, fed_inputs, spell_shape
from npudoctor.graph.size_clues import Place, likely_sizes, required_sizes

__all__ = [
    "Role",
    "has_open_batch",
    "input_bytes",
    "is_own_mask",
    "open_dimensions",
    "requested_shapes",
    "required_sizes",
    "roles_of",
    "shapes_for",
    "size_choices",
]


class Role(enum.Enum):
    """What a dimension counts. The value is its size in each guess, best first."""

    BATCH = (1, 1, 1, 1)
    CHANNELS = (3, 3, 3, 1)
    SIDE = (224, 256, 640, 32)
    LENGTH = (32, 128, 512, 8)
    PAST = (31, 127, 511, 1)  # with one new token, the whole is a round number
    NEW_TOKENS = (1, 1, 1, 8)
    SAMPLES = (16_000, 48_000, 160_000, 512)


_GUESSES = 4
_LINE_OF_TEXT = (48, 320)  # a recognizer runs at no large square, and a tiny one tells little
_MOST_CHANNELS = 4
_CACHE = re.compile(r"past|cache|kv", re.IGNORECASE)
_AUDIO = re.compile(r"audio|wav|pcm|signal|input_values|samples", re.IGNORECASE)
_LENGTH = re.compile(r"seq|len|time|frames|token|phoneme", re.IGNORECASE)


def open_dimensions(model: ir.Model) -> dict[str, list[Place]]:
    """Returns each open dimension by its name, with the inputs and axes that have it.

    One with no name is called after its place, as in "image[2]".
    """
    found: dict[str, list[Place]] = {}
    for name, shape in _input_shapes(model).items():
        for axis, size in enumerate(shape or []):
            if not isinstance(size, int):
                found.setdefault(_name_of(size, name, axis), []).append((name, axis))
    return found


def roles_of(model: ir.Model) -> dict[str, Role]:
    """Returns what each open dimension seems to count, by its name and its place."""
    inputs = {value.name or "": value for value in fed_inputs(model)}
    has_cache = any(_is_cache(name, value) for name, value in inputs.items())
    dimensions = open_dimensions(model)
    roles = {dim: _role(dim, inputs[name], axis, has_cache) for dim, ((name, axis), *_) in dimensions.items()}
    batched = {name for dim, places in dimensions.items() if roles[dim] is Role.BATCH for name, _ in places}
    for dim, ((name, _), *_) in dimensions.items():
        if batched and name not in batched and dim == f"{name}[1]" and _is_recurrent_state(inputs[name]):
            roles[dim] = Role.BATCH
    return roles


def has_open_batch(model: ir.Model) -> bool:
    """Says whether any open dimension counts the samples of a batch."""
    return bool(_batch_places(model))


def requested_shapes(
    model: ir.Model, shapes: Mapping[str, Sequence[int]], dims: Mapping[str, int], batch: int | None
) -> dict[str, list[Dim]]:
    """Returns the inputs that --shape, --dim and --batch change. Where they differ, the earlier of them holds."""
    given = _input_shapes(model)
    wanted = {name: list(shape) for name, shape in given.items() if shape is not None}
    for name, sizes in shapes.items():
        if name not in given:
            raise InputError(f"--shape: there is no input {name!r}. The inputs are: {', '.join(given)}.")
        wanted[name] = _resized(name, given[name], sizes)

    dimensions = open_dimensions(model)
    for dimension, size in _with_formulas(_checked(dims, dimensions), dimensions).items():
        for name, axis in dimensions[dimension]:
            if not isinstance(wanted[name][axis], int):
                wanted[name][axis] = size

    if batch is not None:
        leading = [shape[0] for shape in given.values() if shape]
        if all(isinstance(size, int) for size in leading) and batch not in leading and not has_open_batch(model):
            raise InputError("This model's batch is fixed in the file. Leave out --batch, or export it again.")
        first_axes = [(name, 0) for name, shape in wanted.items() if shape]
        for name, axis in _batch_places(model) or first_axes:
            if not isinstance(wanted[name][axis], int):
                wanted[name][axis] = batch
    changed = {name: shape for name, shape in wanted.items() if shape != given[name]}
    if changed and (size := input_bytes(model, wanted)) > MAX_INPUT_BYTES:
        raise InputError(
            f"At these sizes the inputs take {size // 2**20:,} MB, which is over the limit of 2 GB. "
            "Choose a smaller --shape, --dim or --batch."
        )
    return changed


def input_bytes(model: ir.Model, shapes: Mapping[str, Sequence[Dim]]) -> int:
    """Returns the least that the inputs take at these shapes, in which an open dimension counts as 1."""
    total = 0
    for value in fed_inputs(model):
        known = [size for size in shapes.get(value.name or "", ()) if isinstance(size, int)]
        total += math.prod(known) * (value.dtype.numpy().itemsize if value.dtype else 1)
    return total


def size_choices(model: ir.Model, hints: Mapping[Place, int] = MappingProxyType({})) -> Iterator[dict[str, int]]:
    """Yields a few guesses, best first, each with a size for every open dimension by its name.

    `hints` are sizes that the model's family knows. A guess may not run: try it on a reference.
    """
    made: list[dict[str, int]] = []
    certain = required_sizes(model) | dict(hints)
    *large, small = (_guess(model, certain, attempt, {}) for attempt in range(_GUESSES))
    likely, line = _guess(model, likely_sizes(model) | certain, 0, {}), _guess(model, certain, 0, {}, is_line=True)
    for sizes in (likely, *large, line, small):
        if sizes not in made and len(made) <= _GUESSES:
            made.append(sizes)
            yield dict(sizes)


def shapes_for(model: ir.Model, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """Returns a full shape for each fed input. A dimension that `sizes` lacks gets the first guess."""
    dimensions = open_dimensions(model)
    if not dimensions.keys() <= sizes.keys():
        sizes = _guess(model, likely_sizes(model) | required_sizes(model), 0, sizes)
    by_place = {place: sizes[dimension] for dimension, places in dimensions.items() for place in places}
    return {
        name: tuple(size if isinstance(size, int) else by_place[name, axis] for axis, size in enumerate(shape or []))
        for name, shape in _input_shapes(model).items()
    }


def _batch_places(model: ir.Model) -> list[Place]:
    """The batch is not always first: a recurrent model often has its steps there."""
    inputs, roles = {value.name: value for value in fed_inputs(model)}, roles_of(model)
    found = []
    for dimension, places in open_dimensions(model).items():
        in_places = (_role(dimension, inputs[name], axis, has_cache=False) for name, axis in places)
        if Role.BATCH in (roles[dimension], *in_places):
            found += places
    return found


def _name_of(symbol: str | None, source: str | None, axis: int) -> str:
    """Paddle's exporter calls every open dimension "?", which ties none to another."""
    return symbol if symbol and symbol != "?" else f"{source}[{axis}]"


def _input_shapes(model: ir.Model) -> dict[str, list[Dim] | None]:
    return {value.name or "": queries.dims(value) for value in fed_inputs(model)}


def _resized(name: str, old: list[Dim] | None, sizes: Sequence[int]) -> list[Dim]:
    """A size of 0 leaves the dimension as it is."""
    if old is None:
        return [size or None for size in sizes]
    if len(old) != len(sizes) or any(isinstance(a, int) and b not in (0, a) for a, b in zip(old, sizes, strict=True)):
        raise InputError(f"--shape: the input {name!r} is {spell_shape(old)}, so it cannot be {spell_shape(sizes)}.")
    return [size or before for size, before in zip(sizes, old, strict=True)]


def _checked(dims: Mapping[str, int], dimensions: Mapping[str, list[Place]]) -> Mapping[str, int]:
    for name in dims:
        if name not in dimensions:
            known = f"The open ones are: {', '.join(dimensions)}." if dimensions else "Every size is fixed in the file."
            raise InputError(f"--dim: this model has no open dimension {name!r}. {known}")
    return dims


def _with_formulas(sizes: Mapping[str, int], dimensions: Mapping[str, list[Place]]) -> dict[str, int]:
    """Adds the dimensions whose names are formulas of those in `sizes`."""
    derived = {name: _evaluate(name, sizes) for name in dimensions}
    return {name: size for name, size in derived.items() if size is not None} | dict(sizes)


def _evaluate(formula: str, sizes: Mapping[str, int]) -> int | None:
    """Works out a sum of products, such as "past + 1" or "2*frames - 1". None if it is anything else."""
    total = 0
    for term in formula.replace("-", "+-").split("+"):
        sign = -1 if term.startswith("-") else 1
        words = [word.strip() for word in term.removeprefix("-").split("*")]
        factors = [int(word) if re.fullmatch("[0-9]{1,9}", word) else sizes.get(word) for word in words]
        if None in factors:
            return None
        total += sign * math.prod(factor or 0 for factor in factors)
    return total if total >= 0 else None


def _guess(
    model: ir.Model, known: Mapping[Place, int], attempt: int, given: Mapping[str, int], is_line: bool = False
) -> dict[str, int]:
    dimensions, inputs = open_dimensions(model), {value.name: value for value in fed_inputs(model)}
    caches = [value for name, value in inputs.items() if _is_cache(name or "", value)]
    sizes = {name: given[name] for name in dimensions if name in given}
    roles = roles_of(model)
    for dimension, places in dimensions.items():
        if size := next((known[place] for place in places if place in known), None):
            sizes.setdefault(dimension, size)
    settled = dict(sizes)
    guesses = {dimension: role.value[attempt] for dimension, role in roles.items()}
    sides = [dimension for dimension, role in roles.items() if role is Role.SIDE]
    sizes = guesses | (dict(zip(sides, _LINE_OF_TEXT, strict=True)) if is_line and len(sides) == 2 else {}) | settled

    for dimension, places in dimensions.items():
        if dimension in settled:
            continue
        if (
            size := _evaluate(dimension, {name: size for name, size in sizes.items() if name != dimension})
        ) is not None:
            sizes[dimension] = size
        elif caches and roles[dimension] is not Role.BATCH and all(is_own_mask(name) for name, _ in places):
            sizes[dimension] = _past_and_present(list(inputs.values()), caches[0], sizes)
    return sizes


def _role(dimension: str, value: ir.Value, axis: int, has_cache: bool) -> Role:
    name, shape = value.name or "", queries.dims(value) or []
    words = "" if dimension == f"{name}[{axis}]" else dimension.lower()
    if "batch" in words:
        return Role.BATCH
    if _AUDIO.search(f"{name} {words}") and axis == len(shape) - 1 and not _has_features(shape):
        return Role.SAMPLES
    has_named_batch = any(isinstance(size, str) and "batch" in size.lower() for size in shape)
    if axis == 0 and not _LENGTH.search(words) and not has_named_batch:
        return Role.BATCH
    if _is_cache(name, value):
        return Role.LENGTH if "encoder" in f"{name} {words}" else Role.PAST
    if has_cache and "encoder" not in f"{name} {words}":
        return Role.NEW_TOKENS
    if _LENGTH.search(words):
        return Role.LENGTH
    if "channel" in words or (len(shape) == 4 and axis == 1 and not _is_channels_last(shape)):
        return Role.CHANNELS
    return Role.SIDE if len(shape) == 4 or words in ("height", "width") else Role.LENGTH


def _past_and_present(inputs: list[ir.Value], cache: ir.Value, sizes: Mapping[str, int]) -> int:
    """The length of a mask over both the cached tokens and the new ones."""

    def size_of(value: ir.Value, axis: int) -> int:
        shape = queries.dims(value) or []
        size = shape[axis]
        return size if isinstance(size, int) else sizes[_name_of(size, value.name, axis % len(shape))]

    others = (value for value in inputs if value is not cache and not is_own_mask(value.name or ""))
    tokens = next((value for value in others if len(queries.dims(value) or []) in (2, 3)), None)
    return size_of(cache, -2) + (size_of(tokens, 1) if tokens else 1)


def _is_cache(name: str, value: ir.Value) -> bool:
    return bool(_CACHE.search(name)) and len(queries.dims(value) or []) > 2


def _is_recurrent_state(value: ir.Value) -> bool:
    """Such a state has its layers first, then the batch, and then its units."""
    return [isinstance(size, int) for size in queries.dims(value) or []] == [True, False, True]


def is_own_mask(name: str) -> bool:
    """Says whether an input seems to be a mask over the model's own tokens, and not over an encoder's."""
    return "mask" in name and "encoder" not in name


def _is_channels_last(shape: list[Dim]) -> bool:
    return isinstance(shape[-1], int) and shape[-1] <= _MOST_CHANNELS


def _has_features(shape: list[Dim]) -> bool:
    """Whether audio is a spectrogram rather than a waveform."""
    return any(isinstance(size, int) and size > _MOST_CHANNELS for size in shape[1:])
