"""Questions about models, and small edits, that several parts need."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import onnx
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.copying import copy_function, copy_graph
from npudoctor.graph.formats import format_of
from npudoctor.graph.outline import DECLARED

Dim = int | str | None  # a size, a symbol, or unknown
FLOAT_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE)
_PLAIN_ATTRIBUTES = (ir.AttributeType.INT, ir.AttributeType.INTS, ir.AttributeType.STRING)
_MOST_INTEGERS_SPELLED = 4
_LONGEST_ARGUMENT = 60


def label(node: ir.Node) -> str:
    """Returns what to call a node: its name, or else that of its first output, or else its operator."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)


def fed_inputs(model: ir.Model) -> list[ir.Value]:
    """Returns the inputs that a feed must give. Old exporters list the weights among the inputs too."""
    return [value for value in model.graph.inputs if not value.is_initializer()]


def optional_inputs(model: ir.Model) -> list[str]:
    """Returns the names of the inputs that have a default. Before IR 4, every weight had to be listed as one."""
    return [value.name or "" for value in model.graph.inputs if value.is_initializer() and model.ir_version >= 4]


def dims(value: ir.Value) -> list[Dim] | None:
    """Returns a tensor's sizes, or None if not even its rank is known or it is no tensor."""
    if value.shape is None or isinstance(value.type, ir.SequenceType | ir.OptionalType):
        return None
    return [_plain(size) for size in value.shape]


def is_static(value: ir.Value) -> bool:
    """Says whether every size of a tensor is known."""
    shape = dims(value)
    return shape is not None and all(isinstance(size, int) for size in shape)


def could_agree(first: ir.Shape | None, second: ir.Shape | None) -> bool:
    """Says whether two shapes are the same as far as both are known."""
    if first is None or second is None:
        return True
    fixed = (pair for pair in zip(first, second, strict=False) if all(isinstance(size, int) for size in pair))
    return len(first) == len(second) and all(one == other for one, other in fixed)


def opset(model: ir.Model) -> int:
    """Returns the version of ONNX's own operators that the model uses, or 0 if it uses none."""
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx", 0))


def operators(model: ir.Model) -> set[str]:
    """Returns the operators that the model uses anywhere."""
    return {node.op_type for node in all_nodes(model)}


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Yields every node, with those in bodies and in local functions."""
    yield from _nodes_in(model.graph)
    for function in model.functions.values():
        yield from _nodes_in(function.graph)


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """Yields the main graph, each local function's, and every body in them."""
    yield model.graph
    yield from (function.graph for function in model.functions.values())
    yield from (body for node in all_nodes(model) for body in bodies_of(node))


def bodies_of(node: ir.Node) -> list[ir.Graph]:
    """Returns the graphs that a node holds, such as the branches of an If."""
    bodies: list[ir.Graph] = []
    if not node.attributes:  # as for most nodes, and ten times faster than finding none
        return bodies
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
            bodies.append(attribute.as_graph())
        elif attribute.type == ir.AttributeType.GRAPHS and not attribute.is_ref():
            bodies.extend(attribute.as_graphs())
    return bodies


def reads(node: ir.Node) -> list[ir.Value]:
    """Returns a node's inputs, once each and without the omitted ones, and what its bodies take from outside."""
    values = [value for value in node.inputs if value is not None]
    for body in bodies_of(node):
        values += captured(body)
    return list(dict.fromkeys(values))


def captured(body: ir.Graph) -> list[ir.Value]:
    """Returns the values that a body takes from the graphs around it."""
    used = (value for node in body for value in reads(node))
    return list(dict.fromkeys(value for value in used if value.graph is not body))


def constant_of(value: ir.Value | None) -> Array | None:
    """Returns the numbers of a weight or of a Constant node's output, and None for any other value."""
    if value is None:
        return None
    producer = value.producer()
    if producer and any(a.is_ref() or a.name == "sparse_value" for a in producer.attributes.values()):
        return None
    tensor = ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def weight_count(model: ir.Model) -> int:
    """Returns how many numbers the weights hold, with those in bodies and in attributes."""
    weights = sum(tensor.size for graph in all_graphs(model) for tensor in graph.initializers.tensors())
    return weights + sum(tensor.size for node in all_nodes(model) for tensor in tensor_attributes(node).values())


def tensor_attributes(node: ir.Node) -> dict[str, ir.TensorProtocol]:
    """Returns the tensors that a node holds, such as a Constant's value, by the attribute's name."""
    held = (attribute for attribute in node.attributes.values() if attribute.type == ir.AttributeType.TENSOR)
    return {attribute.name: attribute.as_tensor() for attribute in held if not attribute.is_ref()}


def copy_of(model: ir.Model) -> ir.Model:
    """Returns a copy to edit, of the same format and over the same weights."""
    copy = ir.Model(
        copy_graph(model.graph, {}),
        ir_version=model.ir_version,
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        domain=model.domain,
        model_version=model.model_version,
        doc_string=model.doc_string,
        functions=[copy_function(function) for function in model.functions.values()],
        metadata_props=dict(model.metadata_props),
    )
    copy.meta.update(model.meta)
    return copy


def values_of(graph: ir.Graph) -> Iterator[ir.Value]:
    """Yields the inputs, weights and results of one graph, without those of its bodies."""
    yield from graph.inputs
    yield from (value for value in graph.initializers.values() if not value.is_graph_input())
    for node in graph:
        yield from node.outputs


def infer_types(model: ir.Model) -> None:
    """Fills in the types and shapes that follow from those known. One that is already set is trusted.

    Values share the shapes found, which are frozen: to change one, assign a new `ir.Shape`.
    """
    format_of(model).infer_types(model)


def set_input_shapes(model: ir.Model, shapes: Mapping[str, Sequence[Dim]]) -> None:
    """Changes the named inputs in place, and works out again what follows from them."""
    for value in model.graph.inputs:
        if value.name and value.name in shapes:
            value.shape = ir.Shape(shapes[value.name])
    for node in all_nodes(model):
        for value in node.outputs:
            # An output must state its rank, and inference may not know an operator of another domain.
            if value.shape is not None and (value.is_graph_output() or node.domain):
                value.shape = ir.Shape([None] * len(value.shape))
            else:
                value.shape = None
    model.meta.pop(DECLARED, None)
    infer_types(model)


def strip_remarks(model: ir.Model) -> None:
    """Clears doc strings and metadata in place. Exporters leave stack traces there, with the author's paths."""
    parts: list[ir.Model | ir.Graph | ir.Node | ir.Value] = [model]
    for graph in all_graphs(model):
        parts += [graph, *graph, *values_of(graph)]
    for node in all_nodes(model):
        for old in [attribute for attribute in node.attributes.values() if attribute.doc_string]:
            node.attributes.add(ir.Attr(old.name, old.type, old.value, old.ref_attr_name))  # copies share the old one
    for part in parts:
        part.doc_string = None
        part.metadata_props.clear()


def spell_shape(shape: Sequence[Dim] | None) -> str:
    """Returns a shape as people write it, such as 1x3x?x?."""
    if shape is None:
        return "an unknown shape"
    return "x".join("?" if size is None else str(size) for size in shape) or "a scalar"


def spell_arguments(model: ir.Model, node: ir.Node) -> list[str]:
    """Returns a node's short attributes and integer inputs, each as name=value."""
    arguments = {
        name: list(attribute.value) if attribute.type == ir.AttributeType.INTS else attribute.value
        for name, attribute in node.attributes.items()
        if attribute.type in _PLAIN_ATTRIBUTES and not attribute.is_ref()
    }
    with contextlib.suppress(onnx.defs.SchemaError):
        formal = onnx.defs.get_schema(node.op_type, opset(model), node.domain).inputs
        for parameter, value in zip(formal, node.inputs, strict=False):
            if value is not None and value.const_value is not None and _is_few_integers(value.const_value):
                arguments[parameter.name] = value.const_value.numpy().tolist()
    return [f"{name}={value}"[:_LONGEST_ARGUMENT] for name, value in arguments.items()]


def _nodes_in(graph: ir.Graph) -> Iterator[ir.Node]:
    for node in graph:
        yield node
        for body in bodies_of(node):
            yield from _nodes_in(body)


def _is_few_integers(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype == ir.DataType.INT64 and len(tensor.shape) <= 1 and tensor.size <= _MOST_INTEGERS_SPELLED


def _plain(size: int | ir.SymbolicDim) -> Dim:
    if isinstance(size, int):
        return size if size >= 0 else None
    return size.value or None
