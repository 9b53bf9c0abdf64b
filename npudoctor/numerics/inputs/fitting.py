"""Holds the user's arrays against the inputs of a model. Each refusal names the file and the input."""

import math
from collections.abc import Collection

import numpy as np
import onnx_ir as ir
import psutil

from npudoctor.defaults import MAX_INPUT_BYTES
from npudoctor.errors import InputError
from npudoctor.graph.arithmetic import Shapes
from npudoctor.graph.arrays import Array
from npudoctor.graph.queries import dims, fed_inputs, optional_inputs, spell_shape
from npudoctor.graph.sizes import input_bytes
from npudoctor.text import quoted_few

_MEMORY_PER_VALUE = 32  # bytes: each feed is held here and in a probe, with outputs and their reference


def is_plain(dtype: np.dtype[np.generic]) -> bool:
    """Says whether this is one of numpy's own types of number, which an .npz file can carry."""
    return dtype.kind in "fiub" and dtype.isbuiltin != 2


def why_too_large(model: ir.Model, shapes: Shapes) -> str | None:
    if input_bytes(model, shapes) > MAX_INPUT_BYTES:
        return "the inputs are over the limit of 2 GB"
    if sum(map(math.prod, shapes.values())) * _MEMORY_PER_VALUE > psutil.virtual_memory().total:
        return "the inputs are too large for this machine's memory"
    return None


def givable_inputs(model: ir.Model) -> dict[str, ir.Value]:
    """Returns the inputs that a feed must give, and then those that it may."""
    optional = set(optional_inputs(model))
    values = [*fed_inputs(model), *(value for value in model.graph.inputs if value.name in optional)]
    return {value.name or "": value for value in values}


def check_names(file: str, names: Collection[str], model: ir.Model) -> None:
    takes = list(givable_inputs(model))
    if missing := [value.name for value in fed_inputs(model) if value.name not in names]:
        has = f"It has {quoted_few(list(names))}" if names else "It is empty"
        raise InputError(f"{file} has no numbers named {missing[0]!r}. {has}. Name each array after its input.")
    if extra := [name for name in names if name not in takes]:
        raise InputError(
            f"{file} has an array {extra[0]!r}, but the model has no such input. It takes "
            f"{quoted_few(takes, 8) or 'none'}. Leave the array out, or name it after its input."
        )


def check_shape(file: str, value: ir.Value, found: tuple[int, ...]) -> None:
    if not fits(value, found):
        raise InputError(
            f"In {file}, {value.name!r} is {spell_shape(found)}, but the model takes "
            f"{spell_shape(dims(value))}. Change the array, or --batch or --shape."
        )


def fits(value: ir.Value, found: tuple[int, ...]) -> bool:
    if (shape := dims(value)) is None:
        return True
    sizes = zip(shape, found, strict=False)
    return len(shape) == len(found) and all(wanted == given for wanted, given in sizes if isinstance(wanted, int))


def in_its_type(file: str, value: ir.Value, array: Array) -> Array:
    """Casts an array, unless that would change its values by more than a narrower float's rounding."""
    if value.dtype is None or array.dtype == value.dtype.numpy():
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(value.dtype.numpy())
        if array.dtype.kind == "f" and value.dtype.is_floating_point():
            changed = np.isfinite(array) & ~np.isfinite(cast)
            if np.abs(array).max(initial=0) < value.dtype.tiny:  # all of it, not just its smallest values
                changed |= cast != array
        else:
            changed = (cast.astype(array.dtype) != array) | ((cast < 0) != (array < 0))
    if changed.any():
        first = changed.argmax()
        raise InputError(
            f"In {file}, {value.name!r} is {array.dtype.name}, but the model takes {cast.dtype.name}, and a cast "
            f"would change {changed.sum():,} of its values: {array.flat[first]!s} would become {cast.flat[first]!s}. "
            f"Save it as {cast.dtype.name}, as your program feeds it."
        )
    return cast
