"""Holds an edited plan against the original."""

import threading
from functools import partial

from npudoctor.core.setups import Setup
from npudoctor.core.trial import Trial
from npudoctor.graph.arrays import Feed
from npudoctor.graph.split import chain
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.search.case import FEW_FEEDS, Case
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials.order import Order


class _PartFailed(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def agreement(case: Case, setup: Setup, passed: Trial) -> Accuracy:
    """One file is compared on a witness, as its own trial compared it on the target. A chain runs as its script would.

    `passed` is a trial of a part on the target.
    """
    plan, target = case.plan(setup.variant), setup.target
    original = case.graph(setup.variant.unedited())
    on_target = bool(plan.chain) and target.infers
    graphs = {part.name: case.repeatable(part.graph) or part.graph for part in plan.parts}

    def run(name: str, feeds: list[Feed], is_on_target: bool = False) -> list[Feed]:
        answer: list[Feed] | Outcome
        if is_on_target:
            trial, outputs = case.lab.run(
                Order(graphs[name], setup, f"The chain's {name}", feeds=feeds, wants_outputs=True)
            )
            answer = trial if outputs is None else outputs
        else:
            answer = case.referee.reference(graphs[name], feeds)
        if isinstance(answer, Outcome):
            raise _PartFailed(answer)
        return answer

    def run_chain(program: chain.Plan, feed: Feed, cancel: threading.Event) -> Feed:
        return chain.run_chain(
            program, feed, lambda p, feeds: run(p["model"], feeds, on_target and p["runs_on"] == "target")
        )

    if not (feeds := list(plan.chain.feeds) if plan.chain else case.feeds(original)[:FEW_FEEDS]):
        return Accuracy()
    try:
        if plan.chain:
            outputs = case.lab.run_all(
                (partial(run_chain, plan.chain.program, f) for f in feeds), case.lab.width(target)
            )
        else:
            outputs = run("", feeds)
    except _PartFailed as failure:
        reason = failure.outcome.reason or failure.outcome.kind
        return (
            Accuracy(kind="wrong-values", problem=f"a part fails in the chain: {reason}") if plan.chain else Accuracy()
        )
    truth = case.repeatable(original) or original
    return case.referee.judge(
        graphs.get("", truth),
        feeds,
        outputs,
        precision=target.toolchain.precision(target, passed) if on_target else "f32",
        domain=case.model.domain,
        suspect=target.toolchain.implementation(target) if on_target else "",
        original=truth,
        exact=setup.variant.is_exact,
    )
