"""Moves work between the target and the CPU: onto the target by rewrites, and off it by name."""

import itertools
from collections.abc import Iterator

from npudoctor.core.fault_facts import NothingMoves
from npudoctor.core.remedies import LeaveToCpu, Remedies, Rewriting, applied
from npudoctor.core.setups import Setup, Workshop
from npudoctor.core.strategy import Situation, Steps, ask, prove
from npudoctor.core.toolchain import Adviser
from npudoctor.core.trial import DECLINED
from npudoctor.graph.formats import ONNX
from npudoctor.graph.placement import Placement
from npudoctor.graph.rewrites import candidates
from npudoctor.graph.rewrites.pattern import nodes_like

_MOST_OPERATORS, _MOST_REWRITES = 8, 4  # the latter for each operator
_MOST_CULPRITS = 3


def onto_target(now: Situation) -> Steps[None]:
    """A provider names every node that it declines, so those need not be looked for."""
    placement, kept = now.fault.trial.placement, Remedies()
    if now.fault.trial.kind != DECLINED or not placement or now.is_split or now.part.graph.format is not ONNX:
        return
    for operator in list(dict.fromkeys(entry.operator for entry in placement.declined))[:_MOST_OPERATORS]:
        if all(entry.operator != operator for entry in placement.declined):
            continue
        for remedy in itertools.islice(_fitting(now.workshop, applied(now.setup, kept), operator), _MOST_REWRITES):
            trial = (yield from ask((*kept, remedy))).trial
            if (trial.passed or trial.kind == DECLINED) and trial.placement and _is_better(trial.placement, placement):
                kept, placement = (*kept, remedy), trial.placement
                break
    if kept:
        yield from prove([kept])
    elif now.fault.is_shortfall:
        yield NothingMoves(now.fault)


def culprits_to_cpu(now: Situation) -> Iterator[LeaveToCpu]:
    """Yields, for each operator of the cut, the remedy that leaves every node like it to the CPU."""
    key = Adviser.of(now.target).leave_to_cpu(now.target)
    if not (key and now.cut and now.cut.nodes <= _MOST_CULPRITS):
        return
    model, pattern = now.part.graph.model, now.cut.model
    already = now.target.options.get(key, "").splitlines()
    for operator in dict.fromkeys(node.op_type for node in pattern.graph):
        names = [node.name or "" for node in nodes_like(pattern, model, operator)]
        if names and all(name.splitlines() == [name] for name in names):  # the option has a name on each line
            yield LeaveToCpu(key, "\n".join(dict.fromkeys([*already, *names])), operator=operator)


def _fitting(workshop: Workshop, setup: Setup, operator: str) -> Iterator[Rewriting]:
    graph = workshop.graph(setup.variant)
    for remedy in map(Rewriting, candidates(graph.model)):
        if remedy.rewrite.concerns([operator]) and workshop.graph(remedy.apply(setup).variant).key != graph.key:
            yield remedy


def _is_better(new: Placement, old: Placement) -> bool:
    return new.declined_nodes < old.declined_nodes and new.share >= old.share - 0.01
