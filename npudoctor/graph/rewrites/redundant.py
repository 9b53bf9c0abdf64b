"""Rewrites that drop what need not be computed: nodes that change nothing, and branches that are never taken."""

import onnx_ir as ir

from npudoctor.graph.rewrites.arithmetic import sole_number
from npudoctor.graph.rewrites.indexing import slice_indices
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, given, require
from npudoctor.graph.rewrites.splicing import spliced

family = Family()

_DROPPED = "{op} dropped, as it changes nothing"


@family.respells("If", "{op} as the branch that it always takes")
def _taken_branch(s: Site) -> dict[ir.Value, ir.Value]:
    require(s.constant(0).size == 1)
    branch = s.attribute("then_branch" if s.constant(0).item() else "else_branch")
    return dict(zip(s.node.outputs, spliced(s.editor, branch), strict=True))


@family.respells("Identity", _DROPPED)
def _identity(s: Site) -> ir.Value:
    require(not s.y.is_graph_output())  # only an Identity could keep the output's name
    return s.x


@family.respells(("Floor", "Ceil", "Round"), _DROPPED)
def _rounding_of_integers(s: Site) -> ir.Value:
    require(given(s.x.dtype).is_integer())
    return s.x


@family.respells(("Cast", "CastLike"), _DROPPED)
def _cast_to_the_same(s: Site) -> ir.Value:
    require(given(s.x.dtype) == s.y.dtype)
    return s.x


@family.respells("Dropout", _DROPPED)
def _dropout_outside_training(s: Site) -> ir.Value:
    require(not s.has_input(2) or not s.constant(2).any())
    return s.x


@family.respells("Transpose", _DROPPED)
def _transpose_in_order(s: Site) -> ir.Value:
    order = list(given(s.attribute("perm")))
    require(order == sorted(order))
    return s.x


@family.respells(("Reshape", "Flatten", "Expand", "Tile"), _DROPPED)
def _to_the_same_shape(s: Site) -> ir.Value:
    require(s.sizes() == s.sizes(s.y))
    return s.x


@family.respells("Slice", _DROPPED)
def _slice_of_everything(s: Site) -> ir.Value:
    require(all(indices == range(s.size(axis)) for axis, indices in slice_indices(s)))
    return s.x


@family.respells("Pad", _DROPPED)
def _no_pads(s: Site) -> ir.Value:
    require(not any(s.constant(1) if s.has_input(1) else given(s.attribute("pads"))))
    return s.x


@family.respells(("Concat", "Sum", "Mean", "Max", "Min"), _DROPPED)
def _of_one_input(s: Site) -> ir.Value:
    require(len(s.inputs) == 1)
    return s.x


@family.respells(("Add", "Sub", "Mul", "Div", "Pow"), _DROPPED)
def _neutral_operand(s: Site) -> ir.Value:
    neutral = 0 if s.node.op_type in ("Add", "Sub") else 1
    position = 0 if s.node.op_type in ("Add", "Mul") and s.foresight.of(s.input(1)) is None else 1
    require(sole_number(s, position) == neutral)
    return s.input(1 - position)
