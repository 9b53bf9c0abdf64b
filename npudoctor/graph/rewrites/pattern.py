"""Finds the nodes of a model at which a reproducer recurs."""

from collections.abc import Hashable

import onnx_ir as ir

from npudoctor.graph.queries import constant_of, opset
from npudoctor.graph.rewrites.site import default_attributes, maker

# Attributes that choose what an operator does. Sizes are not among them, as reduction shrinks those.
_SWITCHES = ("ceil_mode", "count_include_pad", "exclusive", "fmod", "keepdims", "reverse", "to", "transA", "transB")


def nodes_like(pattern: ir.Model | None, model: ir.Model, op_type: str, domain: str = "") -> list[ir.Node]:
    """Returns the model's nodes of that operator which have every trait of one in the pattern; with none, all."""
    nodes = _nodes_of(model, op_type, domain)
    if pattern is None:
        return nodes
    wanted = [_traits(node, opset(pattern)) for node in _nodes_of(pattern, op_type, domain)]
    return [node for node in nodes if any(traits <= _traits(node, opset(model)) for traits in wanted)]


def _nodes_of(model: ir.Model, op_type: str, domain: str) -> list[ir.Node]:
    return [node for node in model.graph.all_nodes() if (node.op_type, node.domain) == (op_type, domain)]


def _traits(node: ir.Node, version: int) -> set[Hashable]:
    """A node's neighbours before and after say little: in a reproducer they are what bypassing left."""
    traits: set[Hashable] = set()
    for position, value in enumerate(node.inputs):
        if value is not None and value.dtype is not None:
            traits.add(("type", position, value.dtype))
    for name, attribute in {**default_attributes(node, version), **node.attributes}.items():
        if attribute.type == ir.AttributeType.STRING or name in _SWITCHES:
            traits.add(("attribute", name, attribute.value))
    first = node.inputs[0] if node.inputs else None
    if first is not None and not first.is_initializer() and not maker(first, "Constant"):
        traits.update(("beside", reader.op_type) for reader in first.consumers())
    if node.op_type == "Slice" and len(node.inputs) > 4 and (steps := constant_of(node.inputs[4])) is not None:
        traits.add(("backwards", bool((steps < 0).any())))
    return traits
