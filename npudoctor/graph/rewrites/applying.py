"""Applies a rewrite to a model: wherever it fits, or only where a reproducer recurs."""

from collections.abc import Mapping
from types import MappingProxyType

import onnx_ir as ir
from onnx_ir.passes.common import RemoveInitializersFromInputsPass, RemoveUnusedOpsetsPass

from npudoctor.graph.defaults import defaults_hidden
from npudoctor.graph.editing import Editor
from npudoctor.graph.foresight import Foresight
from npudoctor.graph.parts import FIRST_IR_WITH_PLAIN_WEIGHTS
from npudoctor.graph.queries import infer_types, label
from npudoctor.graph.rewrites.functions import adopt, opened, uses
from npudoctor.graph.rewrites.pattern import nodes_like
from npudoctor.graph.rewrites.replacing import is_needed, substitute
from npudoctor.graph.rewrites.rewrite import GraphRewrite, NodeRewrite, Rewrite
from npudoctor.graph.rewrites.site import DoesNotFit, Ranges, Site, require

_NO_RANGES: Ranges = MappingProxyType({})


def rewritten(
    rewrite: Rewrite, model: ir.Model, pattern: ir.Model | None = None, ranges: Ranges = _NO_RANGES
) -> list[str]:
    """Edits a model in place, and returns the labels of the nodes replaced. If there are none, nothing changed.

    With a `pattern`, only nodes that are like one in it are respelled; a rewrite of the whole graph ignores it.
    `ranges` holds the least and greatest number seen in each value of the main graph, by name. The model's types must
    have been inferred, and are again afterwards. Local functions that use the operator are inlined.
    """
    lists_its_weights = model.ir_version < FIRST_IR_WITH_PLAIN_WEIGHTS
    with defaults_hidden(model):
        if isinstance(rewrite, GraphRewrite):
            replaced = rewrite.edit(model, ranges)
        else:
            assert isinstance(rewrite, NodeRewrite)
            if pattern is not None and pattern.functions:
                pattern = opened(pattern)
            replaced = _in_functions_too(rewrite, model, pattern, ranges)
    if replaced:
        if lists_its_weights and model.ir_version >= FIRST_IR_WITH_PLAIN_WEIGHTS:  # or each would now be a default
            RemoveInitializersFromInputsPass()(model)
        infer_types(model)
    return replaced


def replacements(rewrite: NodeRewrite, site: Site) -> Mapping[ir.Value, ir.Value] | None:
    """Spells a node anew in the site's editor, and returns what stands in for what, or None if it does not fit."""
    try:
        spelled = rewrite.spell(site)
        if isinstance(spelled, ir.Value):
            require(not any(map(is_needed, site.node.outputs[1:])))
            return {site.y: spelled}
        return spelled
    except DoesNotFit:
        site.editor.discard()
        return None


def _in_functions_too(rewrite: NodeRewrite, model: ir.Model, pattern: ir.Model | None, ranges: Ranges) -> list[str]:
    if not any(uses(model, function, rewrite.op_type) for function in model.functions.values()):
        return _node_by_node(rewrite, model, pattern, ranges)
    copy = opened(model, rewrite.op_type)
    replaced = _node_by_node(rewrite, copy, pattern, ranges)
    if replaced:
        adopt(model, copy)
    return replaced


def _node_by_node(rewrite: NodeRewrite, model: ir.Model, pattern: ir.Model | None, ranges: Ranges) -> list[str]:
    editor = Editor(model)
    foresight = Foresight(model)
    replaced = []
    for node in nodes_like(pattern, model, rewrite.op_type, rewrite.domain):
        if node.graph is None:  # it went with an earlier one
            continue
        editor.prefix = name = label(node)
        site = Site(node, editor, foresight, ranges if node.graph is model.graph else _NO_RANGES)
        if new_values := replacements(rewrite, site):
            substitute(editor, node, new_values)
            replaced.append(name)
    if replaced and rewrite.domain:
        RemoveUnusedOpsetsPass()(model)
    return replaced
