"""Lists the rewrites that are worth trying on a failing graph, the best first."""

from collections import defaultdict

import onnx_ir as ir

from npudoctor.graph.editing import Editor
from npudoctor.graph.foresight import Foresight
from npudoctor.graph.formats import ONNX, format_of
from npudoctor.graph.rewrites import (
    activations,
    arithmetic,
    general,
    indexing,
    overflow,
    products,
    quantized,
    ranks,
    reductions,
    redundant,
    scatters,
    whole,
    windows,
)
from npudoctor.graph.rewrites.applying import replacements
from npudoctor.graph.rewrites.functions import opened
from npudoctor.graph.rewrites.rewrite import Family, NodeRewrite, Rewrite
from npudoctor.graph.rewrites.site import Site

# The first few fit only a node that is unusual in some way, which is then likely to be the reason why it fails.
PARTICULAR = (
    redundant.family,
    quantized.family,
    windows.family,
    ranks.family,
    reductions.family,
    activations.family,
    scatters.family,
    indexing.family,
    products.family,
    arithmetic.family,
)
GENERAL = (general.family,)
WHOLE = (overflow.RESCALED, *whole.REWRITES)


def candidates(cut: ir.Model) -> list[Rewrite]:
    """Returns the rewrites that might cure a small failing graph, the most promising and least invasive first.

    Those of particular operators come first, from the cut's last nodes back; then those that fit any operator; then
    those of the whole graph. One that needs ranges, or works on the whole graph, may turn out to change nothing.
    """
    if format_of(cut) is not ONNX:
        return []
    model = opened(cut)
    found: list[Rewrite] = [*_fitting(model, PARTICULAR), *_fitting(model, GENERAL)]
    return found + [rewrite for rewrite in WHOLE if rewrite.suits(cut)]


def _fitting(model: ir.Model, families: tuple[Family, ...]) -> list[NodeRewrite]:
    editor = Editor(model)
    foresight = Foresight(editor.opset)
    harmless: dict[str, tuple[float, float]] = defaultdict(lambda: (0, 0))
    nodes = [node for node in model.graph.all_nodes() if node.inputs and not node.domain]
    depth = _steps_to_the_end(nodes)
    order: dict[NodeRewrite, tuple[int, int, int]] = {}
    for node in sorted(nodes, key=depth.__getitem__):
        for family_place, family in enumerate(families):
            for rewrite in family.rewrites_of(node.op_type):
                if rewrite not in order and replacements(rewrite, Site(node, editor, foresight, harmless)):
                    editor.discard()
                    place = [listed.spell for listed in family.rewrites].index(rewrite.spell)
                    order[rewrite] = depth[node], family_place, place
    return sorted(order, key=order.__getitem__)


def _steps_to_the_end(nodes: list[ir.Node]) -> dict[ir.Node, int]:
    steps: dict[ir.Node, int] = {}
    for node in reversed(nodes):
        steps[node] = 1 + max((steps.get(reader, 0) for reader in node.successors()), default=0)
    return steps
