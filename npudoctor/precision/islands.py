"""Keeps some nodes of an FP16 model in FP32, for a target that honours the graph's types."""

from collections.abc import Collection

import onnx_ir as ir

from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import all_nodes, bodies_of, infer_types, label
from npudoctor.graph.rewrites.replacing import remove_unused
from npudoctor.precision.arithmetic import LARGEST, MARGIN, SMALLEST_NORMAL
from npudoctor.precision.inside import OPERATORS
from npudoctor.precision.patterns import is_divisor
from npudoctor.precision.ranges import UNSEEN, Ranges
from npudoctor.precision.twin import Twin, prepared

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
_CHOOSES_ITS_TYPE = ("to", "dtype", "output_dtype")
_HAS_A_SUM_INSIDE = {*OPERATORS["means"], *OPERATORS["norms"]}
_CURVES = {
    *("Sigmoid", "Tanh", "Erf", "Exp", "Log", "Pow", "Sin", "Cos", "Softmax", "LogSoftmax", "Softplus"),
    *("Gelu", "FastGelu", "QuickGelu", "Mish", "Swish", "Elu", "Selu"),
}


def approximated(model: ir.Model) -> set[str]:
    """Labels the nodes that a device works out in several steps, each of which it may round."""
    return {name for node, name in Twin(model).labels.items() if node.op_type in _CURVES | _HAS_A_SUM_INSIDE}


def at_risk(model: ir.Model, ranges: Ranges) -> set[str]:
    """Labels the nodes that make or read a value near FP16's limits, and those whose inner sums a device may narrow."""
    twin = Twin(model)
    nodes = {node for node in twin.labels if node.op_type in _HAS_A_SUM_INSIDE}
    for value, name in twin.names.items():
        seen = ranges.get(name, UNSEEN)
        if seen.peak > LARGEST / MARGIN or (0 < seen.least < SMALLEST_NORMAL * MARGIN and is_divisor(value)):
            nodes.update(value.consumers(), filter(None, [value.producer()]))
    return {twin.labels[node] for node in nodes if node in twin.labels}


def with_islands(model: ir.Model, labels: Collection[str]) -> tuple[ir.Model, list[str]]:
    """Returns an edited copy of a typed model, and the labels of the nodes that were FP16 and now are not.

    Between two such nodes nothing is cast.
    """
    model, wanted, changed = prepared(model), set(labels), []
    editor = Editor(model)
    wide: dict[ir.Value, ir.Value] = {}  # for an FP16 value, what it was cast from
    for node in list(all_nodes(model)):
        halves = [value for value in (*node.inputs, *node.outputs) if value is not None and value.dtype == _HALF]
        if label(node) not in wanted or not halves or bodies_of(node) or not node.inputs:
            continue
        changed.append(label(node))
        editor.prefix = node.name = changed[-1]
        for position, value in enumerate(node.inputs):
            if value is not None and value.dtype == _HALF:
                node.replace_input_with(position, wide.get(value) or _cast(editor, value, _FLOAT))
        editor.insert_before(node)
        for name in _CHOOSES_ITS_TYPE:
            if name in node.attributes and node.attributes[name].value == _HALF:
                node.attributes.add(ir.AttrInt64(name, _FLOAT))
        for result in [value for value in node.outputs if value.dtype == _HALF]:
            wide[_narrowed(editor, result)] = result
        editor.insert_after(node)
    remove_unused(wide)
    infer_types(model)
    return model, changed


def _cast(editor: Editor, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    cast = editor.op("Cast", value, to=dtype)
    cast.type, cast.shape = ir.TensorType(dtype), value.shape
    return cast


def _narrowed(editor: Editor, result: ir.Value) -> ir.Value:
    """Makes a result FP32, and gives its name and its readers to a Cast of it."""
    uses, narrow = list(result.uses()), _cast(editor, result, _HALF)
    for reader, position in uses:
        reader.replace_input_with(position, narrow)
    narrow.name, result.name = result.name, narrow.name
    result.type = ir.TensorType(_FLOAT)
    if result.is_graph_output() and (graph := result.graph) is not None:
        graph.outputs[:] = [narrow if output is result else output for output in graph.outputs]
    return narrow
