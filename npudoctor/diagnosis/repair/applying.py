"""Applies a rewrite to a graph: to every such operator, or only where the reproducer's pattern recurs."""

from collections.abc import Callable
from typing import NamedTuple

import onnx

from npudoctor.diagnosis.repair.rewrites import Rewrite
from npudoctor.diagnosis.repair.site import DoesNotFit, Site
from npudoctor.models import graphs
from npudoctor.models.draft import Array, Draft
from npudoctor.models.editing import Editor


class Rewritten(NamedTuple):
    draft: Draft
    nodes: list[str]  # those replaced


def apply(
    rewrite: Rewrite,
    proto: onnx.ModelProto,
    read: Callable[[onnx.TensorProto], Array],
    pattern: onnx.ModelProto | None = None,
) -> Rewritten:
    editor, replaced = Editor(proto), []
    weights = {tensor.name: tensor for tensor in proto.graph.initializer}
    surroundings = _surroundings(proto.graph, rewrite.op_type)
    wanted = list(_surroundings(pattern.graph, rewrite.op_type).values()) if pattern else [set()]
    for index, node in enumerate(proto.graph.node):
        before = len(editor.nodes)
        if index in surroundings and any(around <= surroundings[index] for around in wanted):
            editor.prefix = graphs.label(node)
            try:
                rewrite.spell(Site(editor, node, lambda name: read(weights[name]) if name in weights else None))
            except DoesNotFit:
                del editor.nodes[before:]
        if len(editor.nodes) == before:
            editor.keep(node)
        else:
            editor.nodes[-1].output[0] = node.output[0]
            replaced.append(graphs.label(node))
    draft = editor.finish()
    graphs.drop_unused_weights(draft.proto.graph)
    kept = {tensor.name for tensor in draft.proto.graph.initializer}
    draft.blobs = {name: blob for name, blob in draft.blobs.items() if name in kept}
    return Rewritten(draft, replaced)


def _surroundings(graph: onnx.GraphProto, op_type: str) -> dict[int, set[str]]:
    """For each node of that type, the kinds of operator that read the same value.

    Its neighbours before and after say little: in a reproducer they are what bypassing left.
    """
    readers = graphs.readers(graph)
    weights = {tensor.name for tensor in graph.initializer}
    return {
        index: {other.op_type for name in node.input[:1] if name not in weights for other in readers[name]}
        for index, node in enumerate(graph.node)
        if node.op_type == op_type and not node.domain and not any(node.output[1:])
    }
