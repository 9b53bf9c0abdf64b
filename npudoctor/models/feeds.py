"""Inputs to run a graph on: Go positions for Go nets, seeded values for the rest, or the user's own."""

import math
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
from numpy.random import Generator
from onnx import helper

from npudoctor.errors import InputError
from npudoctor.models import graphs
from npudoctor.models.draft import Array
from npudoctor.models.go import FILLED_SHARES, Position
from npudoctor.models.shapes import BOARD_INPUTS, Shapes, concrete_shapes, spell
from npudoctor.settings import Settings

Feed = dict[str, Array]
MAX_INPUT_BYTES = 2**31
_GLOBAL_INPUTS = ("InputGlobal", "global_input")
_SMALL_BOARD = 9
_NEEDS_POSITIVE = {"Log", "Sqrt", "Pow", "Reciprocal", "Div"}
_KEEPS_VALUES = {"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose"}


def is_go_net(graph: onnx.GraphProto) -> bool:
    ranks = {value.name: len(graphs.dims(value) or []) for value in graph.input}
    return any(ranks.get(name) == 4 for name in BOARD_INPUTS) and any(name in ranks for name in _GLOBAL_INPUTS)


def why_not_fed(graph: onnx.GraphProto, settings: Settings) -> str | None:
    """The reason, if no inputs can be made up for this graph."""
    shapes = concrete_shapes(graph, settings)
    for value in graphs.fed_inputs(graph):
        element = value.type.tensor_type.elem_type
        if not element or graphs.dims(value) is None:
            return f"the input {value.name!r} is not a tensor of known rank"
        if _dtype(value).kind not in "fiub" or _dtype(value).isbuiltin != 1:
            return f"the input {value.name!r} has a type that numpy lacks"
        if math.prod(shapes[value.name]) * _dtype(value).itemsize > MAX_INPUT_BYTES:
            return f"the input {value.name!r} is over the limit of 2 GB"
    return None


def make_feeds(graph: onnx.GraphProto, settings: Settings) -> list[Feed]:
    """The same arguments give the same values, whatever the inputs' float type."""
    shapes = concrete_shapes(graph, settings)
    inputs, readers = graphs.fed_inputs(graph), graphs.readers(graph)
    boards = _go_feeds(shapes, readers) if is_go_net(graph) else [{}, {}]
    feeds = []
    for index, board in enumerate(boards):
        feed = {}
        for value in inputs:
            name = value.name
            random = np.random.default_rng([index, zlib.crc32(name.encode())])
            values = board[name] if name in board else _made_up(value, shapes[name], graph, readers, random)
            feed[name] = np.asarray(values).astype(_dtype(value))
        feeds.append(feed)
    return feeds


def read_feed(path: Path, graph: onnx.GraphProto) -> Feed:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_INPUT_BYTES:
                raise InputError(f"{path.name} unpacks to over the limit of 2 GB. Save fewer inputs.")
        with np.load(path) as stored:
            arrays = dict(stored)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a readable .npz file ({error}). Save it with numpy.savez.") from None
    feed = {}
    for value in graphs.fed_inputs(graph):
        array, shape = arrays.get(value.name), graphs.dims(value)
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub":
            raise InputError(f"{path.name} has no numbers named {value.name!r}. Name each array after its input.")
        sizes = zip(shape or [], array.shape, strict=False)
        if shape is not None and (len(shape) != array.ndim or any(isinstance(a, int) and a != b for a, b in sizes)):
            raise InputError(
                f"In {path.name}, {value.name!r} is {spell(list(array.shape))}, but the model takes "
                f"{spell(shape)}. Change the array, or --batch or --shape."
            )
        feed[value.name] = array.astype(_dtype(value))
    return feed


def _dtype(value: onnx.ValueInfoProto) -> np.dtype[np.generic]:
    return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def _go_feeds(shapes: Shapes, readers: dict[str, list[onnx.NodeProto]]) -> list[Feed]:
    batch, _, height, width = next(shapes[name] for name in BOARD_INPUTS if name in shapes)
    masked = "InputMask" not in shapes or "InputMask" in readers
    positions = []
    for index, share in enumerate(FILLED_SHARES):
        small = masked and index == len(FILLED_SHARES) - 2
        x, y = (min(side, _SMALL_BOARD) if small else side for side in (width, height))
        positions.append(Position(x, y, round(share * x * y), np.random.default_rng(index)))
    feeds = []
    for start in range(0, len(positions), batch):
        rows = [positions[(start + row) % len(positions)] for row in range(batch)]
        feed = {}
        for name, shape in shapes.items():
            if name in BOARD_INPUTS:
                feed[name] = np.stack([row.spatial(*shape[1:]) for row in rows])
            elif name in _GLOBAL_INPUTS:
                feed[name] = np.stack([row.globals(math.prod(shape[1:])) for row in rows]).reshape(shape)
            elif name == "InputMeta":  # two human players of unknown rank
                feed[name] = np.zeros(shape)
                feed[name][:, [0, 1, 4, 5]] = 1
        feeds.append(feed)
    return feeds


def _made_up(
    value: onnx.ValueInfoProto,
    shape: tuple[int, ...],
    graph: onnx.GraphProto,
    readers: dict[str, list[onnx.NodeProto]],
    random: Generator,
) -> Array:
    users = list(readers.get(value.name, []))
    for node in users:
        if node.op_type in _KEEPS_VALUES and len(users) < 100:
            users += readers.get(node.output[0], [])
    dtype = _dtype(value)
    if "mask" in value.name.lower():
        return np.ones(shape)
    if dtype.kind == "f":
        positive = any(node.op_type in _NEEDS_POSITIVE for node in users)
        return random.uniform(0.5, 2, shape) if positive else random.standard_normal(shape, np.float32)
    if dtype.itemsize == 1 and dtype.kind != "b":  # pixels, or quantized values
        return random.integers(0, 256, shape)
    gathers = {node.input[0]: graphs.attribute(node, "axis", 0) for node in users if node.op_type == "Gather"}
    rows = [table.dims[gathers[table.name]] for table in graph.initializer if table.name in gathers]
    return random.integers(0, min(rows, default=2), shape)
