"""Integer inputs that must fit the sizes of the others: lengths, positions, counts and rates."""

import math

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arithmetic import Shapes
from npudoctor.graph.queries import Dim, dims, fed_inputs
from npudoctor.numerics.inputs.config import ModelConfig
from npudoctor.numerics.inputs.floats import SAMPLE_RATE
from npudoctor.numerics.inputs.intervals import Interval
from npudoctor.numerics.inputs.reach import Reach
from npudoctor.numerics.inputs.styles import Recipe, Style, always, unpadded

_COUNTS = {("Expand", 1), ("Tile", 1), ("TopK", 1), ("ConstantOfShape", 0), ("Range", 2)}
_SIZES = {("Range", 1), ("Reshape", 1), *_COUNTS}
_TAKES_LENGTHS = {("LSTM", 4), ("GRU", 4), ("RNN", 4), ("ReverseSequence", 1), ("Slice", 2)}
_LAST_TOKEN, _TOTAL_TOKENS = 5, 6  # among the inputs of GroupQueryAttention
_MOST_POSITIONS = 2**24


def length_recipe(model: ir.Model, reach: Reach, config: ModelConfig) -> Recipe | None:
    """Returns None for an input that is none of these."""
    shape, words = reach.shape, reach.words
    uses = {(node.op_type, place) for node, place in reach.direct_uses}
    for node, place in reach.direct_uses:
        if (required := _required_integer(node, place, reach.shapes)) is not None:
            return always("lengths", required, shape)
    if (words & {"len", "lens", "length", "lengths"} or uses & _TAKES_LENGTHS) and len(shape) <= 1:
        length = _sequence_length(model, reach.shapes)
        if not _SIZES.isdisjoint((node.op_type, place) for node, place in reach.uses):  # which the others must have
            return always("lengths", length, shape)
        draw = Style(lambda random, number: np.full(shape, unpadded(length, number)))
        return Recipe("lengths", [draw], Interval(1, length))
    if words & {"position", "positions"} and shape and reach.allowed.high > _MOST_POSITIONS:
        return always("numbers", np.arange(shape[-1]), shape)
    if words & {"sr", "rate"} and math.prod(shape) == 1:
        return always("numbers", config.integer("sampling_rate", "sample_rate") or SAMPLE_RATE, shape)
    return always("numbers", 1, shape) if uses & _COUNTS else None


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


def _sequence_length(model: ir.Model, shapes: Shapes) -> int:
    """That of the first input with a sequence: its open axis, or else the shortest, which no length can overrun."""
    for value in fed_inputs(model):
        shape, declared = shapes[value.name or ""][1:], (dims(value) or [])[1:]
        if shape:
            open_sizes = [size for size, dim in zip(shape, declared, strict=False) if not isinstance(dim, int)]
            return min(open_sizes or [size for size in shape if size > 1] or [1])
    return 1
