"""Makes a model of FP16 compute in FP32 throughout.

A CPU runtime computes most FP16 nodes in FP32, but not all, so by itself it gives neither a reference nor FP16.
"""

import onnx
import onnx_ir as ir

from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import FLOAT_TYPES, all_graphs, all_nodes, opset, reads, values_of

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
_NAMES_A_TYPE = ("to", "dtype", "output_dtype")
_HOLDS_A_TENSOR = ("Constant", "ConstantOfShape")


def widen(model: ir.Model) -> dict[str, ir.Value]:
    """Edits a typed model with no local functions in place. Its inputs, outputs and weights keep their types.

    Returns, for the name of each float that it had, the value that now holds it. None of those is a model's output.
    """
    spread_types(model)
    graphs, editor = list(all_graphs(model)), Editor(model, "wide")
    floats = {value.name: value for graph in graphs for value in values_of(graph) if value.name and _is_float(value)}
    stored = {value for value in floats.values() if value.dtype == _HALF and _is_stored(model, value)}
    widened = [value for graph in graphs for value in values_of(graph) if value.dtype == _HALF and value not in stored]
    for node in all_nodes(model):
        for name in _NAMES_A_TYPE:
            if name in node.attributes and node.attributes[name].value == _HALF:
                node.attributes.add(ir.AttrInt64(name, _FLOAT))
    for graph in graphs:
        floats |= _cast_on_first_use(editor, graph, stored, is_body=graph is not model.graph)
    _detach_outputs(editor, model.graph, set(floats.values()))
    for value in widened:
        if not (value.graph is model.graph and value.is_graph_output()):
            value.type = _wide(value.type)
    return floats


def has_halves(model: ir.Model) -> bool:
    """Says whether any of a typed model's values is FP16."""
    return any(value.dtype == _HALF for graph in all_graphs(model) for value in values_of(graph))


def spread_types(model: ir.Model) -> None:
    """Gives an element type to what inference left without one, as it does all that follows an unknown operator."""
    for node in all_nodes(model):
        for position, value in enumerate(node.outputs):
            if value.type is None and value.name and (dtype := _result_type(node, position, opset(model))):
                value.type = ir.TensorType(dtype)


def _result_type(node: ir.Node, position: int, version: int) -> ir.DataType | None:
    inputs = [value for value in node.inputs if value is not None]
    if node.domain or not onnx.defs.has(node.op_type, version):  # a vendor's layer gives floats like those it takes
        is_layer = position == 0 and inputs and _is_float(inputs[0]) and "QuantizeLinear" not in node.op_type
        return inputs[0].dtype if is_layer else None
    if node.op_type == "Cast":
        return ir.DataType(node.attributes["to"].as_int())
    schema = onnx.defs.get_schema(node.op_type, version)
    result = schema.outputs[min(position, len(schema.outputs) - 1)]
    for place, value in enumerate(node.inputs):
        formal = schema.inputs[min(place, len(schema.inputs) - 1)]
        if value is not None and value.dtype and formal.is_homogeneous and formal.type_str == result.type_str:
            return value.dtype if isinstance(value.type, ir.TensorType) else None
    return {"tensor(bool)": ir.DataType.BOOL, "tensor(int64)": ir.DataType.INT64}.get(",".join(result.types))


def _is_float(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype in FLOAT_TYPES


def _is_stored(model: ir.Model, value: ir.Value) -> bool:
    if node := value.producer():
        return node.op_type in _HOLDS_A_TENSOR
    return value.is_initializer() or value.graph is model.graph


def _cast_on_first_use(editor: Editor, graph: ir.Graph, stored: set[ir.Value], is_body: bool) -> dict[str, ir.Value]:
    """No sooner, so that only one weight at a time is held twice."""
    casts: dict[str, ir.Value] = {}

    def cast(value: ir.Value) -> ir.Value:
        uses = list(value.uses())
        wide = casts[str(value.name)] = editor.op("Cast", value, to=_FLOAT)
        wide.type, wide.shape = ir.TensorType(_FLOAT), value.shape
        for node, position in uses:
            node.replace_input_with(position, wide)
        return wide

    for node in list(graph):
        for value in reads(node):
            if value in stored and value.graph is graph:
                cast(value)
        editor.insert_before(node)
    if is_body:
        for position, value in enumerate(graph.outputs):
            if value in stored:
                graph.outputs[position] = casts.get(str(value.name)) or cast(value)
        editor.append(graph)
    return casts


def _detach_outputs(editor: Editor, graph: ir.Graph, floats: set[ir.Value]) -> None:
    for value in dict.fromkeys(graph.outputs):
        if value in floats and value.producer():
            output = editor.op("Cast", value, to=value.dtype) if value.dtype == _HALF else editor.op("Identity", value)
            output.type, output.shape = ir.TensorType(value.dtype or _FLOAT), value.shape
            output.name, value.name = value.name, output.name
            graph.outputs[:] = [output if other is value else other for other in graph.outputs]
    editor.append()


def _wide(kind: ir.TypeProtocol | None) -> ir.TypeProtocol:
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        return type(kind)(_wide(kind.elem_type))
    return ir.TensorType(_FLOAT)
