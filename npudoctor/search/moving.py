"""Moves work between the target and the CPU: onto the target by rewrites, and off it by name."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from npudoctor.core.remedies import LeaveToCpu, Remedies, Rewriting, applied, name_of
from npudoctor.core.setups import Setup
from npudoctor.core.toolchain import Adviser
from npudoctor.graph.formats import ONNX
from npudoctor.graph.placement import Placement
from npudoctor.graph.rewrites import candidates
from npudoctor.graph.rewrites.pattern import nodes_like
from npudoctor.search.case import Case
from npudoctor.search.evidence import Moved
from npudoctor.search.handouts import Handouts
from npudoctor.search.inquiry import Inquiry
from npudoctor.search.proving import agreement_on_cpu
from npudoctor.trials.trial import Trial

_MOST_OPERATORS, _MOST_REWRITES = 8, 4  # the latter for each operator
_MOST_CULPRITS = 3


def rewrites_onto_target(case: Case, setup: Setup, placement: Placement) -> Remedies:
    """Returns rewrites that each left fewer nodes to the CPU. They were only compiled, and have yet to be proved."""
    kept: Remedies = ()
    if case.graph(setup.variant).format is not ONNX:
        return kept
    for operator in list(dict.fromkeys(entry.operator for entry in placement.declined))[:_MOST_OPERATORS]:
        if all(entry.operator != operator for entry in placement.declined):
            continue
        for remedy in itertools.islice(_fitting(case, applied(setup, kept), operator), _MOST_REWRITES):
            tried = applied(setup, (*kept, remedy))
            plan = case.plan(case.graph(tried.variant), tried, f"Trying {remedy.name}", infers=False)
            trial = case.run(replace(plan, quick=True))
            if trial.passed and trial.placement and _is_better(trial.placement, placement):
                kept, placement = (*kept, remedy), trial.placement
                break
    return kept


def move_more_onto_target(case: Case, setup: Setup, passed: Trial, handouts: Handouts) -> Trial | None:
    """After a pass that left work to the CPU, writes a model that leaves less, if one passes. Returns its trial."""
    if not (passed.placement and passed.placement.declined):
        return None
    case.bench.progress.phase("Moving the CPU's work onto the device")
    if not (remedies := rewrites_onto_target(case, setup, passed.placement)):
        case.bench.remark("notes", "No rewrite that was tried moves the CPU's work onto the device.")
        return None
    moved = applied(setup, remedies)
    trial = case.run(case.whole(moved, f"Whole model: {name_of(remedies)}"))
    agreement = agreement_on_cpu(case, moved) if trial.passed else None
    if not agreement or agreement.problem or not agreement.compared:
        case.bench.remark("notes", f"{name_of(remedies)} leaves less to the CPU, but the model did not pass with it.")
        return None
    handouts.write(moved)
    case.bench.evidence.add(Moved(remedies, passed.placement, trial, agreement))
    return trial


def culprits_to_cpu(inquiry: Inquiry) -> Iterator[LeaveToCpu]:
    """Yields, for each operator of the cut, the remedy that leaves every node like it to the CPU."""
    setup, cut = inquiry.fault.setup, inquiry.cut
    key = Adviser.of(setup.target).leave_to_cpu(setup.target)
    if not (key and cut and cut.nodes <= _MOST_CULPRITS):
        return
    model, pattern = inquiry.case.graph(setup.variant).model, cut.model
    already = setup.target.options.get(key, "").splitlines()
    for operator in dict.fromkeys(node.op_type for node in pattern.graph):
        names = [node.name or "" for node in nodes_like(pattern, model, operator)]
        if names and all(name.splitlines() == [name] for name in names):  # the option has a name on each line
            yield LeaveToCpu(key, "\n".join(dict.fromkeys([*already, *names])), operator=operator)


def _fitting(case: Case, setup: Setup, operator: str) -> Iterator[Rewriting]:
    graph = case.graph(setup.variant)
    for rewrite in candidates(graph.model):
        if rewrite.concerns([operator]) and case.graph(Rewriting(rewrite).apply(setup).variant).key != graph.key:
            yield Rewriting(rewrite)


def _is_better(new: Placement, old: Placement) -> bool:
    return new.declined_nodes < old.declined_nodes and new.share >= old.share - 0.01
