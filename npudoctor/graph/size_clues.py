"""What a graph's own weights and constants say about the sizes of its inputs."""

import math
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from npudoctor.graph.queries import constant_of, dims, fed_inputs
from npudoctor.graph.static import data_values, variable_values

Shapes = Mapping[str, tuple[int, ...]]
Place = tuple[str, int]  # an input and one of its axes

_WINDOWS = ("Conv", "MaxPool", "AveragePool")
_ANY_SIZE_AFTER = ("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "Resize", "Upsample", "ConvTranspose")
_LONGEST_TRUNK = 400


def required_sizes(model: ir.Model) -> dict[Place, int]:
    """Returns the open dimensions, by input and axis, that a weight allows only one size for."""
    required = {}
    for value in fed_inputs(model):
        shape = dims(value) or []
        for node in value.consumers():
            weight = _constant_shape(node, 1) if node.inputs[0] is value else []
            if node.op_type == "Conv" and len(weight) == len(shape) > 2:
                axis, size = 1, weight[1] * node.attributes.get_int("group", 1)
            elif node.op_type in ("MatMul", "Gemm") and len(weight) == 2 and shape and not _flag(node, "transA"):
                axis, size = len(shape) - 1, weight[_flag(node, "transB")]
            else:
                continue
            if not isinstance(shape[axis], int):
                required[value.name or "", axis] = size
    return required


def likely_sizes(model: ir.Model) -> dict[Place, int]:
    """Returns the open dimensions that a Reshape, a table of positions or a dense layer seems to be made for."""
    likely: dict[Place, int] = {}
    for value in fed_inputs(model):
        shape = dims(value) or []
        sizes = _through_windows(value, len(shape) - 2) or _before_reshape(value)
        likely |= {(value.name or "", axis): size for axis, size in sizes.items() if not isinstance(shape[axis], int)}
    return likely


def rows_of_positions(model: ir.Model) -> int:
    """Returns the length of the largest table that seems to be read by position, or 0. Only a run can confirm it."""
    data, variable = data_values(model), variable_values(model)
    positions = {value for value in fed_inputs(model) if "position" in (value.name or "")}
    rows = [0]
    for node in model.graph:
        if node.op_type == "CumSum" or (node.op_type != "Gather" and not positions.isdisjoint(node.inputs)):
            positions.update(node.outputs)
        if node.op_type in ("Gather", "Slice") and len(table := _constant_shape(node, 0)) > 1:
            places = [value for value in node.inputs[1:3] if value in variable]
            if any(value in positions or value not in data for value in places):
                rows.append(next((size for size in table if size > 1), 0))
    return max(rows)


def side_that_loses_nothing(model: ir.Model, small: Shapes, large: Shapes) -> int | None:
    """Returns the size for which a dimension was made, if windows shrink it to a fixed one, as a text line's height.

    `small` and `large` are the shapes of all values in two runs that differ only along that dimension.
    """

    def changing_axis(value: ir.Value | None) -> int | None:
        sizes = zip(*(run.get((value and value.name) or "", ()) for run in (small, large)), strict=False)
        return next((axis for axis, (one, other) in enumerate(sizes) if one != other), None)

    windows = (node for node in model.graph if node.op_type in _WINDOWS and changing_axis(node.inputs[0]))
    node = next((node for node in windows if changing_axis(node.outputs[0]) is None), None)
    if node is None:
        return None
    side = large[node.outputs[0].name or ""][changing_axis(node.inputs[0]) or 0]
    while node is not None:
        source = next((value for value in node.inputs if changing_axis(value) is not None), None)
        if source is None or (axis := changing_axis(source)) is None:
            return None
        if node.op_type in _WINDOWS:
            side = _side_before(node, side, axis - 2)
        elif node.op_type == "Pad":
            side -= large[node.outputs[0].name or ""][axis] - large[source.name or ""][axis]
        node = source.producer()
    return side


def _before_reshape(value: ir.Value) -> dict[int, int]:
    """Shares the numbers that a Reshape wants among the open axes after the batch."""
    shape = dims(value) or []
    open_axes = [axis for axis, size in enumerate(shape) if axis and not isinstance(size, int)]
    known = math.prod(size for size in shape[1:] if isinstance(size, int))
    for node in value.consumers():
        wanted = constant_of(node.inputs[-1]) if node.op_type == "Reshape" else None
        if wanted is not None and wanted.ndim == 1 and open_axes and known and all(wanted[1:] > 0):
            total = math.prod(int(size) for size in wanted if size > 0)
            side = round((total / known) ** (1 / len(open_axes)))
            if side > 1 and side ** len(open_axes) * known == total:
                return dict.fromkeys(open_axes, side)
    return {}


def _through_windows(value: ir.Value, rank: int) -> dict[int, int]:
    """Follows a signal or an image through its convolutions, to a weight that has one row for each position."""
    if rank not in (1, 2):
        return {}
    windows: list[ir.Node] = []
    channels = 0
    for node in _trunk(value):
        if node.op_type in _ANY_SIZE_AFTER:
            break
        if node.op_type in _WINDOWS:
            windows.append(node)
            channels = next(iter(_constant_shape(node, 1)), channels)
        elif channels and (positions := _positions_wanted(node, channels)) > 1:
            side = positions if rank == 1 else math.isqrt(positions)  # the root drops a class token or two
            for window in reversed(windows):
                side = _side_before(window, side)
            return dict.fromkeys(range(2, 2 + rank), side)
    return {}


def _trunk(value: ir.Value) -> Iterator[ir.Node]:
    for _ in range(_LONGEST_TRUNK):
        node = next((node for node in value.consumers() if node.op_type != "Shape" and node.outputs), None)
        if node is None:
            return
        yield node
        value = node.outputs[0]


def _positions_wanted(node: ir.Node, channels: int) -> int:
    weight = _constant_shape(node, 1)
    if node.op_type == "Add" and len(weight) in (2, 3) and weight[-1] == channels:
        return weight[-2]
    if node.op_type in ("Gemm", "MatMul") and len(weight) == 2:
        return weight[_flag(node, "transB")] // channels
    return 0


def _side_before(window: ir.Node, side: int, index: int = 0) -> int:
    """The roundest size from which a convolution or a pool gives `side`, along the kernel's axis of that index."""
    attributes = window.attributes
    kernel = attributes.get_ints("kernel_shape") or _constant_shape(window, 1)[2:] or [1]
    stride, dilation = ((attributes.get_ints(name) or [1] * len(kernel))[index] for name in ("strides", "dilations"))
    if attributes.get_string("auto_pad", "").startswith("SAME"):
        return side * stride
    padding = sum((attributes.get_ints("pads") or [])[index :: len(kernel)])
    return side * stride + max(0, dilation * (kernel[index] - 1) + 1 - stride - padding)


def _constant_shape(node: ir.Node, index: int) -> list[int]:
    value = node.inputs[index] if index < len(node.inputs) else None
    if value is None:
        return []
    producer = value.producer()
    if producer and producer.op_type in ("DequantizeLinear", "Cast", "Identity"):
        value = producer.inputs[0] or value
    tensor = ir.convenience.get_const_tensor(value)
    return [] if tensor is None else list(tensor.shape.numpy())


def _flag(node: ir.Node, name: str) -> int:
    return int(bool(node.attributes.get_int(name, 0)))
