"""Puts new values in the place of old ones, and removes what that leaves unused."""

from collections.abc import Iterable, Mapping

import onnx_ir as ir

from npudoctor.graph.copying import fresh_type
from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import bodies_of, reads


def substitute(editor: Editor, node: ir.Node, replacements: Mapping[ir.Value, ir.Value]) -> None:
    """Places the editor's nodes before `node`, and makes each new value stand in for the old, under its name."""
    heirs: dict[ir.Value, ir.Value] = {}  # new values, each with the old one whose name it takes
    for old, new in replacements.items():
        can_be_renamed = new.graph is None and new not in heirs
        if old.is_graph_output() and not (can_be_renamed and new.producer()):
            new, can_be_renamed = editor.op("Identity", new), True
        if can_be_renamed:
            heirs[new] = old
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    for new, old in heirs.items():
        new.name, old.name = old.name, new.name
        new.type = fresh_type(old.type) or new.type
        if new.shape is None:
            new.shape = None if old.shape is None else old.shape.copy()
        elif new.shape != old.shape:
            _forget_shapes_after(new)
    made = editor.held()
    editor.insert_before(node)
    remove_unused([*replacements, *replacements.values(), *made])


def remove_unused(values: Iterable[ir.Value]) -> None:
    """Removes the nodes and weights that give these values if nothing reads them, and so on upstream."""
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        node, graph = value.producer(), value.graph
        if graph is None or is_needed(value):
            continue
        if node is not None and not any(map(is_needed, node.outputs)):
            waiting += reads(node)
            _remove(graph, node)
        elif value.is_initializer() and not value.is_graph_input():
            del graph.initializers[str(value.name)]


def is_needed(value: ir.Value) -> bool:
    """Says whether a node reads the value, or its graph returns it."""
    return bool(value.uses()) or value.is_graph_output()


def _remove(graph: ir.Graph, node: ir.Node) -> None:
    for body in bodies_of(node):
        for inner in list(body):
            _remove(body, inner)
    node.resize_inputs(0)
    graph.remove(node)


def _forget_shapes_after(value: ir.Value) -> None:
    """Inference trusts the sizes that are set, so those that followed from a wrong or vague one must go."""
    waiting, seen = list(value.consumers()), set()
    while waiting:
        node = waiting.pop()
        if node in seen or node.domain:  # inference may not know an operator of another domain
            continue
        seen.add(node)
        for output in node.outputs:
            if output.shape is not None:
                output.shape = ir.Shape([None] * len(output.shape))
        waiting += node.successors()
