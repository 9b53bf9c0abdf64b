"""The spellings that `tune -o` tries, in order."""

from functools import partial

import onnx_ir as ir

from npudoctor.graph.queries import operators
from npudoctor.graph.rewrites import activations, speed, speed_scales
from npudoctor.graph.rewrites.applying import rewritten
from npudoctor.graph.rewrites.rewrite import GraphRewrite, NodeRewrite
from npudoctor.graph.rewrites.site import Ranges

FAMILIES = (speed.family, speed_scales.family)
_NO_SOFTPLUS = activations.family.rewrites_of("Tanh")[0]  # a CPU's Softplus can be many times slower than its Sigmoid


def _at_each(rewrites: list[NodeRewrite], model: ir.Model, ranges: Ranges) -> list[str]:
    return [name for rewrite in rewrites for name in rewritten(rewrite, model, ranges=ranges)]


def _as_one(rewrites: list[NodeRewrite]) -> GraphRewrite:
    """Takes the rewrites of several operators that are one spelling."""
    op_types = tuple(rewrite.op_type for rewrite in rewrites)
    return GraphRewrite(
        description=rewrites[0].description,
        needs_ranges=rewrites[0].needs_ranges,
        op_types=op_types,
        suits=lambda model: not operators(model).isdisjoint(op_types),
        edit=partial(_at_each, rewrites),
    )


def _spellings(rewrites: list[NodeRewrite]) -> list[GraphRewrite]:
    names = dict.fromkeys(rewrite.description for rewrite in rewrites)
    return [_as_one([rewrite for rewrite in rewrites if rewrite.description == name]) for name in names]


SPELLINGS = _spellings([*speed.family.rewrites, _NO_SOFTPLUS, *speed_scales.family.rewrites])
