"""Questions about ONNX graphs, and small edits, that several parts need."""

import contextlib
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

Dim = int | str | None  # a size, a symbol, or unknown
FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
_PLAIN_ATTRIBUTES = (onnx.AttributeProto.INT, onnx.AttributeProto.INTS, onnx.AttributeProto.STRING)


def copy_of(proto: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    return copy


def replace_all(field: Any, items: Iterable[Any]) -> None:
    """Sets a repeated protobuf field."""
    kept = list(items)
    del field[:]
    field.extend(kept)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def _every_node(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return all_nodes([*proto.graph.node, *(node for function in proto.functions for node in function.node)])


def operators(proto: onnx.ModelProto) -> set[str]:
    return {node.op_type for node in _every_node(proto)}


def nested_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every tensor but the main graph's initializers."""
    for node in _every_node(proto):
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        yield from (tensor for graph in subgraphs(node) for tensor in graph.initializer)


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, without the omitted ones, and with what its subgraphs take from outside."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in reads(inner)), *(v.name for v in graph.output)]
        names += [name for name in used if name not in own]
    return list(dict.fromkeys(names))


def readers(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    found = defaultdict(list)
    for node in graph.node:
        for name in reads(node):
            found[name].append(node)
    return found


def label(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def opset(proto: onnx.ModelProto) -> int:
    return next((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), 0)


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights among the inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def dims(value: onnx.ValueInfoProto) -> list[Dim] | None:
    """None if not even the rank is known."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None for d in tensor.shape.dim
    ]


def is_static(value: onnx.ValueInfoProto) -> bool:
    shape = dims(value)
    return shape is not None and all(isinstance(size, int) for size in shape)


def reshaped(value: onnx.ValueInfoProto, shape: Sequence[Dim] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape)


def value_types(proto: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    """Each value whose type shape inference can find."""
    try:
        graph = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
    except onnx.shape_inference.InferenceError:
        graph = proto.graph
    weights = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer]
    values = (*graph.value_info, *graph.output, *graph.input, *weights)
    return {value.name: value for value in values if value.type.WhichOneof("value")}


def set_input_shapes(proto: onnx.ModelProto, shapes: Mapping[str, Sequence[Dim]]) -> None:
    """Changes the inputs, and works out again what follows from them."""
    graph = proto.graph
    for value in graph.input:
        if value.name in shapes:
            value.CopyFrom(reshaped(value, shapes[value.name]))
    del graph.value_info[:]
    for value in graph.output:
        if (shape := dims(value)) is not None:
            value.CopyFrom(reshaped(value, [None] * len(shape)))
    types = value_types(proto)
    for value in graph.output:
        value.CopyFrom(types.get(value.name, value))


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Puts each node after those it reads from, moving as little as it can."""
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output}
    given = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    given.update(sparse.values.name for sparse in graph.sparse_initializer)
    waiting, followers = [], defaultdict(list)
    for index, node in enumerate(graph.node):
        needed = [name for name in reads(node) if name not in given]
        if missing := [name for name in needed if name not in makers]:
            raise ValueError(f"node {label(node)!r} reads {missing[0]!r}, which nothing produces")
        waiting.append(len(needed))
        for name in needed:
            followers[makers[name]].append(index)
    ready, order = [index for index, needs in enumerate(waiting) if not needs], []
    while ready:
        order.append(heapq.heappop(ready))
        for index in followers[order[-1]]:
            waiting[index] -= 1
            if not waiting[index]:
                heapq.heappush(ready, index)
    if len(order) < len(graph.node):
        raise ValueError("its nodes form a cycle")
    if order != sorted(order):
        replace_all(graph.node, [graph.node[index] for index in order])


def drop_unused_weights(graph: onnx.GraphProto) -> None:
    used = {name for node in graph.node for name in reads(node)} | {value.name for value in graph.output}
    unused = {tensor.name for tensor in graph.initializer} - used
    replace_all(graph.initializer, (tensor for tensor in graph.initializer if tensor.name not in unused))
    replace_all(graph.input, (value for value in graph.input if value.name not in unused))


def strip_remarks(proto: onnx.ModelProto) -> None:
    """Exporters leave stack traces in these, with the author's paths."""
    graph = proto.graph
    nodes = list(all_nodes([*graph.node, *(node for function in proto.functions for node in function.node)]))
    inner = [graph, *(sub for node in nodes for sub in subgraphs(node))]
    values = [value for g in inner for value in (*g.input, *g.output, *g.value_info, *g.initializer)]
    for part in (proto, *proto.functions, *inner, *nodes, *values):
        part.ClearField("doc_string")
        part.ClearField("metadata_props")


def spell_arguments(proto: onnx.ModelProto, node: onnx.NodeProto) -> list[str]:
    """Its short attributes and integer inputs, as name=value."""
    values = {a.name: helper.get_attribute_value(a) for a in node.attribute if a.type in _PLAIN_ATTRIBUTES}
    with contextlib.suppress(onnx.defs.SchemaError):
        formal = onnx.defs.get_schema(node.op_type, opset(proto), node.domain).inputs
        short = (t for t in proto.graph.initializer if t.data_type == t.INT64 and len(t.dims) <= 1 and sum(t.dims) <= 4)
        integers = {tensor.name: onnx.numpy_helper.to_array(tensor).tolist() for tensor in short}
        values |= {p.name: integers[name] for p, name in zip(formal, node.input, strict=False) if name in integers}
    return [
        f"{key}={value.decode(errors='replace') if isinstance(value, bytes) else value}"[:60]
        for key, value in values.items()
    ]
