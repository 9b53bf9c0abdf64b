"""Variants of a small graph: with smaller dimensions, and with weights that are nobody's secret."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from npudoctor.models import graphs
from npudoctor.models.draft import Array, Draft

KEPT_CONSTANT_SIZE = 8  # axes, scales and exponents say what a node does, not what it learned
_CONVOLUTIONS = {"Conv", "ConvTranspose", "ConvInteger"}
_IMAGE_AXES = ("batch", "channels", "rows", "columns")

ReadArray = Callable[[onnx.TensorProto], Array]


class Dimension(NamedTuple):
    """All the axes of one size, which must shrink together."""

    size: int
    name: str


def dimensions(proto: onnx.ModelProto) -> list[Dimension]:
    graph, names, sides = proto.graph, dict[int, list[str]](), dict[int, str]()
    images = any(node.op_type in _CONVOLUTIONS or "Pool" in node.op_type for node in graph.node)
    for side, values in (("input", graphs.fed_inputs(graph)), ("output", list(graph.output))):
        named = set(names)
        for shape in (graphs.dims(value) or [] for value in values):
            for axis, size in enumerate(shape):
                if isinstance(size, int) and size > 1 and size not in named:
                    name = _IMAGE_AXES[axis] if len(shape) == 4 and images else f"axis {axis}"
                    names.setdefault(size, []).append(name)
                    sides[size] = side
    for tensor in graph.initializer:
        for size in tensor.dims[:2]:
            if size > 1 and tensor.data_type != onnx.TensorProto.INT64:
                names.setdefault(size, ["channels"])
    return [
        Dimension(size, f"{sides.get(size, 'inner')} {' and '.join(dict.fromkeys(names[size]))}")
        for size in sorted(names, reverse=True)
    ]


def resized(proto: onnx.ModelProto, old: int, new: int, read: ReadArray) -> Draft | None:
    """None if the graph would not be valid. Sizes that derive from the old one follow where they must."""
    derived = {old * old: new * new} | {old * factor: new * factor for factor in (2, 3, 4)}
    for sizes in ({old: new}, derived | {old: new}):
        draft = _with_weights(proto, lambda tensor: _cropped(proto, tensor, read(tensor), sizes))  # noqa: B023
        inputs = graphs.fed_inputs(draft.proto.graph)
        shapes = {v.name: [sizes.get(d, d) if isinstance(d, int) else d for d in graphs.dims(v) or []] for v in inputs}
        graphs.set_input_shapes(draft.proto, shapes)
        if _is_consistent(draft.proto):
            return draft
    return None


def with_synthetic_weights(proto: onnx.ModelProto, read: ReadArray) -> Draft:
    random = np.random.default_rng(0)

    def synthetic(tensor: onnx.TensorProto) -> Array:
        array = read(tensor)
        if array.size <= KEPT_CONSTANT_SIZE or array.dtype in (np.int64, np.bool_, np.object_):
            return array
        values = array.astype(np.float64)
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
        return random.uniform(low, high, array.shape).astype(array.dtype)

    draft = _with_weights(proto, synthetic)
    for tensor in graphs.nested_tensors(draft.proto):
        tensor.CopyFrom(numpy_helper.from_array(synthetic(tensor), tensor.name))
    return draft


def _with_weights(proto: onnx.ModelProto, change: ReadArray) -> Draft:
    draft = Draft(graphs.copy_of(proto))
    del draft.proto.graph.initializer[:]
    for tensor in proto.graph.initializer:
        draft.constant(tensor.name, change(tensor))
    return draft


def _cropped(proto: onnx.ModelProto, tensor: onnx.TensorProto, array: Array, sizes: dict[int, int]) -> Array:
    users = {node.op_type for node in proto.graph.node if tensor.name in node.input[1:]}
    if array.dtype == np.int64 and users & {"Reshape", "Expand"}:
        return np.array([sizes.get(size, size) for size in array.tolist()], np.int64)
    if array.dtype == np.int64 and array.ndim == 1 and "Gather" not in users:
        return array  # axes, pads or bounds
    free_axes = 2 if users & _CONVOLUTIONS else array.ndim  # a kernel keeps its size
    return array[(*(slice(sizes.get(size, size)) for size in array.shape[:free_axes]), ...)]


def _is_consistent(proto: onnx.ModelProto) -> bool:
    try:
        onnx.shape_inference.infer_shapes(proto, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return False
    shapes = {name: graphs.dims(value) or [] for name, value in graphs.value_types(proto).items()}
    for node in proto.graph.node:  # what shape inference leaves unchecked
        first, second = (shapes.get(name, []) for name in (*node.input, "", "")[:2])
        result = shapes.get(node.output[0], [])
        if node.op_type == "Conv" and len(first) == len(second) > 2 and isinstance(first[1], int):
            taken, given = first[1], graphs.attribute(node, "group", 1) * int(second[1] or 0)
        elif node.op_type == "Reshape" and all(isinstance(size, int) for size in first + result):
            taken, given = (math.prod(int(size or 0) for size in shape) for shape in (first, result))
        else:
            continue
        if taken != given:
            return False
    return not any(0 in shape for name, shape in shapes.items() if name in {v.name for v in proto.graph.output})
