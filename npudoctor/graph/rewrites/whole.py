"""Rewrites of the whole graph, most by onnxscript. It is slow to import, so that waits until one is used."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import onnx_ir as ir

from npudoctor.graph.queries import all_nodes, label, operators, opset
from npudoctor.graph.rewrites import unrolling
from npudoctor.graph.rewrites.applying import rewritten
from npudoctor.graph.rewrites.functions import adopt, opened
from npudoctor.graph.rewrites.opsets import Downgrade
from npudoctor.graph.rewrites.rewrite import GraphRewrite
from npudoctor.graph.rewrites.site import Ranges
from npudoctor.graph.static import fold_shapes, optimizing

# What most toolchains know best, and a later one for operators that it lacks.
_OPSETS = (17, 21)
_UNROLLED = ("Loop", "Scan", "SequenceAt", "SequenceLength", "ConcatFromSequence")
_LOOPS_AND_SEQUENCES = (
    *_UNROLLED,
    *("SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SequenceMap", "SplitToSequence"),
)

# onnxscript warns of what it could not do, which here only means that the rewrite does not fit.
logging.getLogger("onnxscript").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class _Conversion:
    version: int

    def suits(self, model: ir.Model) -> bool:
        return opset(model) not in (0, self.version)

    def edit(self, model: ir.Model, ranges: Ranges) -> list[str]:
        from onnxscript.version_converter import convert_version

        if opset(model) > self.version:
            return Downgrade(self.version).edit(model, ranges)
        if not self.suits(model):
            return []
        copy = _edited_copy(model, lambda copy: convert_version(copy, self.version, fallback=True))
        if copy is None or opset(copy) != self.version:
            return []
        labels = [label(node) for node in all_nodes(model)]
        adopt(model, copy)
        return labels


def _optimize(model: ir.Model, ranges: Ranges) -> list[str]:
    from onnxscript.optimizer import optimize_ir

    def optimize(copy: ir.Model) -> None:
        with optimizing(copy):
            optimize_ir(copy)

    copy = _edited_copy(model, optimize)
    return [] if copy is None else _adopted_if_changed(model, copy)


def _fold(model: ir.Model, ranges: Ranges) -> list[str]:
    copy = opened(model)
    fold_shapes(copy)
    return _adopted_if_changed(model, copy)


def _unroll(model: ir.Model, ranges: Ranges) -> list[str]:
    """A length may be known only once shapes are folded, and a sequence's only once its loop is written out."""
    copy, has_unrolled = opened(model), False
    fold_shapes(copy)
    steps = [rewrite for op_type in _UNROLLED for rewrite in unrolling.family.rewrites_of(op_type)]
    while any(rewritten(step, copy) for step in steps):
        fold_shapes(copy)
        has_unrolled = True
    return _adopted_if_changed(model, copy) if has_unrolled else []


def _adopted_if_changed(model: ir.Model, copy: ir.Model) -> list[str]:
    kept = {_wiring(node) for node in all_nodes(copy)}
    labels = [label(node) for node in all_nodes(model) if node.op_type != "Constant" and _wiring(node) not in kept]
    if labels:
        adopt(model, copy)
    return labels


def _edited_copy(model: ir.Model, edit: Callable[[ir.Model], None]) -> ir.Model | None:
    copy = opened(model)
    try:
        edit(copy)
    except RuntimeError:  # as a failed pass and a failed conversion both are
        return None
    return copy


def _wiring(node: ir.Node) -> Hashable:
    """Constants are left out, as merging equal ones changes no node."""
    computed = [value for value in node.inputs if value is not None and not _is_constant(value)]
    return node.op_type, tuple(value.name for value in (*computed, *node.outputs))


def _is_constant(value: ir.Value) -> bool:
    producer = value.producer()
    return value.is_initializer() or (producer is not None and producer.op_type == "Constant")


def _has_nodes(model: ir.Model) -> bool:
    return len(model.graph) > 0


def _has_loops_or_sequences(model: ir.Model) -> bool:
    return not operators(model).isdisjoint(_LOOPS_AND_SEQUENCES)


def _reads_shapes(model: ir.Model) -> bool:
    return not operators(model).isdisjoint(("Shape", "Size", "If"))


UNROLLED = GraphRewrite(
    description="Loops and sequences of known length written out",
    suits=_has_loops_or_sequences,
    edit=_unroll,
    op_types=_LOOPS_AND_SEQUENCES,
)
FOLDED = GraphRewrite(description="The sizes and branches that are constant folded", suits=_reads_shapes, edit=_fold)
REWRITES = (
    GraphRewrite(description="The graph simplified by onnxscript's optimizer", suits=_has_nodes, edit=_optimize),
    *(
        GraphRewrite(description=f"The graph converted to opset {to.version}", suits=to.suits, edit=to.edit)
        for to in map(_Conversion, _OPSETS)
    ),
)
