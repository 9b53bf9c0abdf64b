"""Sizes for the dimensions that a graph leaves open."""

import onnx

from npudoctor.errors import InputError
from npudoctor.models import graphs
from npudoctor.settings import Settings

BOARD_INPUTS = ("InputSpatial", "InputMask", "bin_input")  # KataGo's names, and Kaya's
DEFAULT_IMAGE_SIDE = 224
DEFAULT_LENGTH = 32

Shapes = dict[str, tuple[int, ...]]


def requested_shapes(graph: onnx.GraphProto, settings: Settings) -> dict[str, list[graphs.Dim]]:
    """The inputs that --shape and --batch change."""
    given = {value.name: graphs.dims(value) for value in graphs.fed_inputs(graph)}
    wanted: dict[str, list[graphs.Dim]] = {}
    for name, sizes in settings.shapes.items():
        if name not in given:
            raise InputError(f"--shape: there is no input {name!r}. The inputs are: {', '.join(given)}.")
        old = given[name]
        if old is not None and (
            len(old) != len(sizes)
            or any(isinstance(a, int) and b not in (0, a) for a, b in zip(old, sizes, strict=True))
        ):
            raise InputError(f"--shape: the input {name!r} is {spell(old)}, so it cannot be {spell(list(sizes))}.")
        wanted[name] = [size or old[axis] if old else size for axis, size in enumerate(sizes)]  # 0: stays open
    if isinstance(settings.batch, int):
        leading = [shape[0] for shape in given.values() if shape]
        if all(isinstance(size, int) for size in leading) and settings.batch not in leading:
            raise InputError("This model's batch is fixed in the file. Leave out --batch, or export it again.")
        for name, shape in given.items():
            if shape and not isinstance(shape[0], int):
                rest = wanted.get(name, shape)
                wanted[name] = [rest[0] if isinstance(rest[0], int) else settings.batch, *rest[1:]]
    return {name: shape for name, shape in wanted.items() if shape != given[name]}


def concrete_shapes(graph: onnx.GraphProto, settings: Settings) -> Shapes:
    """A full shape for each input. Dimensions with one symbol get one size."""
    batch = settings.batch if isinstance(settings.batch, int) else 1
    required = required_sizes(graph)
    by_symbol: dict[graphs.Dim, int] = {}
    shapes = {}
    for value in graphs.fed_inputs(graph):
        shape = graphs.dims(value) or []
        sizes = []
        for axis, size in enumerate(shape):
            if not isinstance(size, int):
                default = required.get((value.name, axis)) or _default(value.name, axis, len(shape), settings, batch)
                size = by_symbol.setdefault(size, default) if size else default
            sizes.append(size)
        shapes[value.name] = tuple(sizes)
    return shapes


def required_sizes(graph: onnx.GraphProto) -> dict[tuple[str, int], int]:
    """Open dimensions, by input and axis, that a weight allows only one size for."""
    weights = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    shapes = {value.name: graphs.dims(value) or [] for value in graphs.fed_inputs(graph)}
    required = {}
    for node in graph.node:
        if len(node.input) > 1 and (shape := shapes.get(node.input[0])) and (weight := weights.get(node.input[1])):
            if node.op_type == "Conv" and len(weight) == len(shape) > 2:
                required[node.input[0], 1] = weight[1] * graphs.attribute(node, "group", 1)
            elif node.op_type == "MatMul" and len(weight) == 2:
                required[node.input[0], len(shape) - 1] = weight[0]
    return {(name, axis): size for (name, axis), size in required.items() if not isinstance(shapes[name][axis], int)}


def open_dimensions(graph: onnx.GraphProto) -> dict[str, list[tuple[str, int]]]:
    """Each open dimension by its symbol, with the inputs and axes that have it."""
    found: dict[str, list[tuple[str, int]]] = {}
    for value in graphs.fed_inputs(graph):
        for axis, size in enumerate(graphs.dims(value) or []):
            if not isinstance(size, int):
                found.setdefault(size or f"{value.name}[{axis}]", []).append((value.name, axis))
    return found


def has_open_batch(graph: onnx.GraphProto) -> bool:
    return any(axis == 0 for places in open_dimensions(graph).values() for _, axis in places)


def spell(shape: list[graphs.Dim]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "a scalar"


def _default(name: str, axis: int, rank: int, settings: Settings, batch: int) -> int:
    if axis == 0:
        return batch
    if name in BOARD_INPUTS and axis > 1:
        return settings.board[3 - axis]
    return DEFAULT_IMAGE_SIDE if rank == 4 and axis > 1 else DEFAULT_LENGTH
