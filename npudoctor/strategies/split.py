"""Leaves to the CPU what the target cannot take. A part that then fails is the next fault."""

from dataclasses import replace

import onnx_ir as ir

from npudoctor.core.evidence import Fault
from npudoctor.core.fault_facts import Doubt, NotSplit, SplitTooSlow
from npudoctor.core.remedies import Fold
from npudoctor.core.run_facts import ReferenceFails
from npudoctor.core.setups import Setup
from npudoctor.core.strategy import Situation, Steps, prove
from npudoctor.graph.arithmetic import arithmetic
from npudoctor.graph.formats import ONNX
from npudoctor.graph.queries import bodies_of, label
from npudoctor.graph.rewrites.pattern import nodes_like
from npudoctor.graph.split.building import INNER_LENGTH
from npudoctor.graph.static import data_dependent_nodes
from npudoctor.strategies.splitting import CannotSplit, Splitting


def where_data_decides(now: Situation) -> Steps[None]:
    """No setting and no spelling gives a shape that follows the data to a target that needs static ones."""
    needs_static = now.target.toolchain.needs_static_shapes(now.target) and now.fault.trial.verdict != "wrong-result"
    if needs_static and _can_split(now) and not now.is_split and data_dependent_nodes(now.part.graph.model):
        yield from _try(now, _present(now))


def where_too_slow(now: Situation) -> Steps[None]:
    """A part is not waited for long while there is a much smaller one that does nearly as much."""
    chain, part = now.workshop.plan(now.setup.variant).chain, now.part
    if chain and chain.share and part.patience and now.fault.trial.verdict == "timeout":
        yield SplitTooSlow(now.fault, chain.share, now.fault.trial.seconds)
        present = _present(now)
        yield from _try(now, replace(present, on_cpu=present.on_cpu.union(part.light_end), is_lean=True))


def at_culprit(now: Situation) -> Steps[None]:
    if now.cut and _can_split(now) and not now.evidence.of(ReferenceFails):
        present = _present(now)
        unsplit = now.workshop.plan(present.unsplit)
        model = (unsplit.on_target[0] if now.is_split else now.part).graph.model
        if culprits := _culprits(now.cut.model, model, present.on_cpu):
            yield from _try(now, replace(present, on_cpu=present.on_cpu | culprits))


def leaving_to_cpu(now: Situation, setup: Setup, labels: frozenset[str]) -> Splitting | None:
    """Returns the split of that setup which has those nodes on the CPU, if there is one."""
    present = next((edit for edit in setup.variant.edits if isinstance(edit, Splitting)), Splitting(setup.variant))
    splitting = replace(present, on_cpu=present.on_cpu | labels)
    try:
        return splitting if _can_split(now) and now.workshop.plan(splitting.apply(setup).variant) else None
    except CannotSplit:
        return None


def _can_split(now: Situation) -> bool:
    return now.part.graph.format is ONNX and now.fault.model.is_authored and not now.fault.is_shortfall


def _present(now: Situation) -> Splitting:
    """Static inputs do not cure a shape that follows the data, so there the CPU's parts may keep any size."""
    variant, asked = now.setup.variant, now.evidence.of(Fault)[0].setup.variant
    if now.is_split:
        return next(edit for edit in variant.edits if isinstance(edit, Splitting))
    is_beyond_static = set(variant.edits) <= {*asked.edits, Fold()} and data_dependent_nodes(
        now.workshop.graph(asked).model
    )
    return Splitting(asked if is_beyond_static else variant)


def _try(now: Situation, splitting: Splitting) -> Steps[None]:
    try:
        served = now.workshop.plan(splitting.apply(now.setup).variant).served
    except CannotSplit as refusal:
        yield NotSplit(now.fault, refusal.outcome)
        return
    tried = yield from prove([(splitting,)])
    has_chunks = splitting.may_chunk and any(one.name.startswith(INNER_LENGTH) for one in served)
    if has_chunks and any(entry.doubt is Doubt.CHANGES_OUTPUTS for entry in tried):
        yield from _try(now, replace(splitting, may_chunk=False))


def _culprits(cut: ir.Model, model: ir.Model, on_cpu: frozenset[str]) -> set[str]:
    """Every node of a reproducer is needed for the failure, so its lightest will do."""
    work = arithmetic(cut)
    culprit = min(reversed(cut.graph), key=lambda node: (node.op_type == "Constant", work[node]))
    named = {node for node in model.graph if label(node) == label(culprit)}
    came_back = any(node.op_type == culprit.op_type and label(node) in on_cpu for node in model.graph)
    alike = set(nodes_like(cut, model, culprit.op_type)) if came_back or not named else set()
    holders = {node for node in model.graph if not named and culprit.op_type in _operators_in(model, node)}
    return set(map(label, named | alike | holders)) - on_cpu


def _operators_in(model: ir.Model, node: ir.Node) -> set[str]:
    """Those in the bodies that a node holds, and in the function that it calls."""
    function = model.functions.get(node.op_identifier())
    inner = [held for body in (*bodies_of(node), function or ()) for held in body]
    return {held.op_type for held in inner}.union(*(_operators_in(model, held) for held in inner))
