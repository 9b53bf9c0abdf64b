"""Lists the rewrites that are worth trying on a failing graph, the best first."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import onnx_ir as ir

from npudoctor.graph.defaults import tunable_defaults, without_defaults
from npudoctor.graph.editing import Editor
from npudoctor.graph.foresight import Foresight
from npudoctor.graph.formats import ONNX, format_of
from npudoctor.graph.rewrites import (
    activations,
    arithmetic,
    definitions,
    expansions,
    general,
    indexing,
    linear,
    norms,
    products,
    quantized,
    ranks,
    recurrent,
    reductions,
    redundant,
    sampling,
    scatters,
    unrolling,
    volumes,
    whole,
    windows,
)
from npudoctor.graph.rewrites.applying import replacements
from npudoctor.graph.rewrites.barriers import barriers_before
from npudoctor.graph.rewrites.functions import opened
from npudoctor.graph.rewrites.opsets import has_an_older_spelling, older_spellings
from npudoctor.graph.rewrites.rewrite import Family, NodeRewrite, Rewrite
from npudoctor.graph.rewrites.site import Site

# The first few fit only a node that is unusual in some way, which is then likely to be the reason why it fails.
PARTICULAR = (
    redundant.family,
    quantized.family,
    windows.family,
    ranks.family,
    reductions.family,
    norms.family,
    activations.family,
    scatters.family,
    indexing.family,
    products.family,
    arithmetic.family,
    volumes.family,
    linear.family,
)
# These turn one node into many.
BY_DEFINITION = (expansions.family, definitions.family, sampling.family, unrolling.family, recurrent.family)
GENERAL = (general.family,)
WHOLE = (whole.UNROLLED, whole.FOLDED, *whole.REWRITES)


def candidates(cut: ir.Model) -> list[Rewrite]:
    """Returns the rewrites that might cure a small failing graph, the most promising and least invasive first.

    Those of particular operators come first, from the cut's last nodes back; then older spellings, definitions, those
    that fit any operator, and barriers; then those of the whole graph. One that needs ranges, or works on the whole
    graph, may turn out to change nothing.
    """
    if format_of(cut) is not ONNX:
        return []
    model = without_defaults(opened(cut), tunable_defaults(cut))
    return [
        *_fitting(model, partial(_listed, PARTICULAR)),
        *older_spellings(model),
        *_fitting(model, partial(_listed, BY_DEFINITION)),
        *_fitting(model, partial(_listed, GENERAL)),
        *_fitting(model, barriers_before),
        *(rewrite for rewrite in WHOLE if rewrite.suits(cut)),
    ]


def has_rewrite(op_type: str) -> bool:
    """Says whether some rewrite is aimed at an operator of ONNX. Those that fit any node do not count."""
    listed = any(rewrite.op_type == op_type for family in (*PARTICULAR, *BY_DEFINITION) for rewrite in family.rewrites)
    return (
        listed or op_type in whole.UNROLLED.op_types or expansions.has_a_body(op_type) or has_an_older_spelling(op_type)
    )


def _listed(families: tuple[Family, ...], node: ir.Node) -> list[NodeRewrite]:
    """Of an operator in another domain, nothing is known but what its function body says."""
    usable = (family for family in families if not node.domain or family is expansions.family)
    return [rewrite for family in usable for rewrite in family.rewrites_of(node.op_type, node.domain)]


def _fitting(model: ir.Model, offered: Callable[[ir.Node], list[NodeRewrite]]) -> list[NodeRewrite]:
    editor = Editor(model)
    foresight = Foresight(model)
    harmless: dict[str, tuple[float, float]] = defaultdict(lambda: (1, 1))
    nodes = [node for node in model.graph.all_nodes() if node.inputs]
    depth = _steps_to_the_end(nodes)
    order: dict[NodeRewrite, tuple[int, bool, int]] = {}
    for node in sorted(nodes, key=depth.__getitem__):
        for place, rewrite in enumerate(offered(node)):
            if rewrite not in order and replacements(rewrite, Site(node, editor, foresight, harmless)):
                editor.discard()
                order[rewrite] = depth[node], rewrite.needs_ranges, place  # what is right for all numbers comes first
    return sorted(order, key=order.__getitem__)


def _steps_to_the_end(nodes: list[ir.Node]) -> dict[ir.Node, int]:
    steps: dict[ir.Node, int] = {}
    for node in reversed(nodes):
        steps[node] = 1 + max((steps.get(reader, 0) for reader in node.successors()), default=0)
    return steps
