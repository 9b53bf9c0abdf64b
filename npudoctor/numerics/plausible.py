"""Makes up values that an input can take, from the nodes that read it and from its name."""

import math
import re

import numpy as np
import onnx_ir as ir
from numpy.random import Generator

from npudoctor.graph.arrays import Array
from npudoctor.graph.queries import Dim, constant_of, dims, fed_inputs
from npudoctor.numerics.domain import Shapes
from npudoctor.numerics.purposes import Use

_KEEPS_VALUES = {"Cast", "Convert", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice"}
_MOST_USES = 100
_POSITIVE = (0.5, 2)
# For an operator and the place of its input, where the result is defined.
_RANGES = {
    ("Log", 0): _POSITIVE,
    ("Sqrt", 0): _POSITIVE,
    ("Reciprocal", 0): _POSITIVE,
    ("ReduceLogSum", 0): _POSITIVE,
    ("Pow", 0): _POSITIVE,
    ("Div", 1): _POSITIVE,
    ("Mod", 1): _POSITIVE,
    ("BatchNormalization", 4): _POSITIVE,
    ("QuantizeLinear", 1): (0.01, 0.05),
    ("DequantizeLinear", 1): (0.01, 0.05),
    ("Acos", 0): (-0.9, 0.9),
    ("Asin", 0): (-0.9, 0.9),
    ("Atanh", 0): (-0.9, 0.9),
    ("Acosh", 0): (1.1, 3),
}
_NOT_ZERO = {("Div", 1), ("Mod", 1), ("Expand", 1), ("Tile", 1), ("TopK", 1), ("ConstantOfShape", 0), ("Range", 2)}
_LAST_TOKEN, _TOTAL_TOKENS = 5, 6  # among the inputs of GroupQueryAttention
_SAMPLE_RATE = 16000
_MOST_SETTINGS = 8  # in one input, such as a voice's noise and speed
_QUIET = 0.1
_PATCH = 8  # pixels


def plausible_values(model: ir.Model, value: ir.Value, shapes: Shapes, random: Generator) -> Array:
    """Returns values for one input, not yet in its type."""
    values = _by_meaning(model, value, shapes, random)
    return random.integers(0, 2, shapes[value.name or ""]) if values is None else values


def blind_guesses(model: ir.Model, shapes: Shapes) -> list[str]:
    """Returns the integer inputs whose meaning is not known, so that their made-up values may not be valid."""
    integers = (value for value in fed_inputs(model) if value.dtype and value.dtype.is_integer())
    return [v.name or "" for v in integers if _by_meaning(model, v, shapes, np.random.default_rng(0)) is None]


def _by_meaning(model: ir.Model, value: ir.Value, shapes: Shapes, random: Generator) -> Array | None:
    name = value.name or ""
    words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    shape, uses = shapes[name], _uses(value)
    assert value.dtype is not None
    if words & {"mask", "masks"}:
        return _mask(words, shape)
    if value.dtype.is_floating_point():
        return _floats(words, shape, uses, random)
    if value.dtype == ir.DataType.BOOL:  # a made-up cache is best left unused
        return np.zeros(shape) if "cache" in words else random.integers(0, 2, shape)
    if value.dtype.itemsize == 1:  # pixels, or quantized values
        return random.integers(int(value.dtype.min), int(value.dtype.max) + 1, shape)
    for node, place in uses:
        if (required := _required_integer(node, place, shapes)) is not None:
            return np.full(shape, required)
    rows = _rows_of_table(uses)
    if words & {"len", "lens", "length", "lengths"} and len(shape) <= 1:
        return np.full(shape, _sequence_length(model, shapes))
    if words & {"position", "positions"} and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (rows or shape[-1] or 1), shape)
    if words & {"sr", "rate"} and math.prod(shape) == 1:
        return np.full(shape, _SAMPLE_RATE)
    if rows:
        return random.integers(0, rows, shape)
    return np.ones(shape) if any((node.op_type, place) in _NOT_ZERO for node, place in uses) else None


def _mask(words: set[str], shape: tuple[int, ...]) -> Array:
    if words >= {"key", "padding"}:  # in PyTorch, this one marks what to ignore
        return np.zeros(shape)
    mask = np.ones(shape)
    if len(shape) > 2:  # a blend would show only one of its two sides
        mask[..., shape[-1] - shape[-1] // 4 :] = 0
    return mask


def _required_integer(node: ir.Node, place: int, shapes: Shapes) -> int | None:
    """The value that fits a node's other inputs."""
    if (node.op_type, place) == ("RoiAlign", 2):  # the image that each box is in
        return 0
    if node.op_type == "GroupQueryAttention" and place in (_LAST_TOKEN, _TOTAL_TOKENS):
        query, past = (_shape_of(node.inputs[index], shapes) for index in (0, 3))
        cached, new = past[2] if past[2:] else 0, query[1] if query[1:] else 1
        if isinstance(cached, int) and isinstance(new, int):
            is_one_buffer = len(node.outputs) > 1 and _shape_of(node.outputs[1], shapes)[2:3] == [cached]
            total = cached if is_one_buffer else cached + new
            return total - 1 if place == _LAST_TOKEN else total
    return None


def _shape_of(value: ir.Value | None, shapes: Shapes) -> list[Dim]:
    return [] if value is None else list(shapes.get(value.name or "") or dims(value) or [])


def _uses(value: ir.Value) -> list[Use]:
    uses: list[Use] = list(value.uses())
    for node, place in uses:
        if node.op_type in _KEEPS_VALUES and place == 0 and len(uses) < _MOST_USES:
            uses += node.outputs[0].uses()
    return uses


def _floats(words: set[str], shape: tuple[int, ...], uses: list[Use], random: Generator) -> Array:
    if words & {"scale", "scales", "speed", "temperature", "sigma", "strength"} and math.prod(shape) <= _MOST_SETTINGS:
        return random.uniform(0.8, 1.2, shape)
    for node, place in uses:
        if (node.op_type, place) in _RANGES and not _is_whole_power(node):
            return random.uniform(*_RANGES[node.op_type, place], shape)
        if (node.op_type, place) == ("RoiAlign", 1) and shape[-1:] == (4,):  # a box's far corner follows its near one
            return random.uniform((0, 0, 2, 2), (1, 1, 4, 4), shape)
    if words >= {"pixel", "values"} and len(shape) >= 3:  # by convention these are normalized already
        return (_image(shape, random) - 0.5) * 4
    if words & {"image", "images", "img", "pixel", "pixels"} and len(shape) >= 3:
        return _image(shape, random) * (255 if any(_divides_by_255(node) for node, _ in uses) else 1)
    values = random.standard_normal(shape, np.float32)
    return values * _QUIET if words & {"audio", "waveform", "wav", "pcm", "style"} else values


def _scalar_operand(node: ir.Node) -> float | None:
    operand = node.inputs[1] if len(node.inputs) == 2 else None
    is_scalar = operand is not None and dims(operand) in ([], [1])
    constant = constant_of(operand) if is_scalar else None
    return None if constant is None else float(constant.item())


def _is_whole_power(node: ir.Node) -> bool:
    return node.op_type == "Pow" and _scalar_operand(node) in (2, 3, 4)


def _divides_by_255(node: ir.Node) -> bool:
    wanted = {"Div": 255, "Mul": 1 / 255}.get(node.op_type)
    return wanted is not None and math.isclose(_scalar_operand(node) or 0, wanted, rel_tol=0.01)


def _image(shape: tuple[int, ...], random: Generator) -> Array:
    """Grainy patches from 0 to 1. Noise alone averages out, so that every such image gives nearly the same result."""
    steps = [np.arange(size) // (_PATCH if size > 4 and axis else 1) for axis, size in enumerate(shape)]
    patches = random.random([step.max(initial=0) + 1 for step in steps], np.float32)
    return np.asarray(0.7 * patches[np.ix_(*steps)] + 0.3 * random.random(shape, np.float32))


def _rows_of_table(uses: list[Use]) -> int | None:
    """The size of the smallest table that these values index."""
    sizes = []
    for node, place in uses:
        if node.op_type.startswith(("Gather", "Scatter")) and place == 1 and (table := node.inputs[0]) is not None:
            shape, axis = dims(table) or [], node.attributes.get_int("axis", 0)
            sizes += shape if node.op_type.endswith("ND") else shape[axis:][:1]
    return min((size for size in sizes if isinstance(size, int)), default=None)


def _sequence_length(model: ir.Model, shapes: Shapes) -> int:
    """That of the first input with a sequence: its open axis, or else the shortest, which no length can overrun."""
    for value in fed_inputs(model):
        shape, declared = shapes[value.name or ""][1:], (dims(value) or [])[1:]
        if shape:
            open_sizes = [size for size, dim in zip(shape, declared, strict=False) if not isinstance(dim, int)]
            return min(open_sizes or [size for size in shape if size > 1] or [1])
    return 1
