"""Copies a body's nodes into the place of the node that is being respelled."""

from collections.abc import Sequence

import onnx_ir as ir

from npudoctor.graph.copying import Twins, copy_node
from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import bodies_of, captured, label, values_of


def spliced(editor: Editor, body: ir.Graph, inputs: Sequence[ir.Value] = ()) -> list[ir.Value]:
    """Makes the body's nodes again, on these inputs, and returns what stands for its outputs."""
    twins: Twins = {value: value for value in captured(body)}
    for weight in body.initializers.values():
        assert weight.const_value is not None
        twins[weight] = editor.constant(weight.const_value)
    twins.update(zip(body.inputs, inputs, strict=False))
    for node in body:
        copy = copy_node(node, twins)
        _rename(editor, copy)
        editor.add(copy)
    return [twins.get(value, value) for value in body.outputs]


def _rename(editor: Editor, node: ir.Node) -> None:
    """Its names may recur in other copies, and in other bodies."""
    node.name = editor.new_name(label(node).removeprefix(f"{editor.prefix}/"))
    inner = (value for body in bodies_of(node) for value in values_of(body) if value.producer() is None)
    for value in (*node.outputs, *inner):
        if value.name:
            value.name = editor.new_name(node.op_type)
    for body in bodies_of(node):
        for nested in body:
            _rename(editor, nested)
