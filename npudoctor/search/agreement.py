"""Holds an edited plan against the original."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from npudoctor.core.setups import Chain, Setup
from npudoctor.core.trial import Trial
from npudoctor.graph.arrays import Feed
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.accuracy import Accuracy, Precision
from npudoctor.numerics.randomness import is_random
from npudoctor.search.case import FEW_FEEDS, Case
from npudoctor.search.state import run_of_steps
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials.order import Order

_SIMULATED_FEEDS = 3  # the smallest; a simulator is up to 500 times slower than the CPU


def agreement(case: Case, setup: Setup, passed: Trial, script: Path | None) -> Accuracy:
    """One file is compared on a witness, as its own trial compared it on the target. Several run through `script`.

    `passed` is a trial of a part on the target.
    """
    plan, original = case.plan(setup.variant), case.graph(setup.variant.unedited())
    truth = case.repeatable(original) or original
    if plan.chain and script:
        return _through_loader(case, setup, passed, plan.chain, script, truth)
    graph = case.repeatable(plan.parts[0].graph) or plan.parts[0].graph
    feeds = case.feeds(graph if plan.served else original)[:FEW_FEEDS]
    outputs = case.referee.reference(graph, feeds) if feeds else None
    if outputs is None or isinstance(outputs, Outcome):
        return Accuracy()
    domain, exact = case.model.domain, setup.variant.is_exact
    return case.referee.judge(
        graph, feeds, outputs, precision="f32", domain=domain, suspect="", original=truth, exact=exact
    )


def _through_loader(case: Case, setup: Setup, passed: Trial, chain: Chain, script: Path, truth: GraphFile) -> Accuracy:
    """The files that would be shipped run on the target or, where that cannot have all of the feeds, on the CPU too."""
    target, original = setup.target, case.graph(setup.variant.unedited())
    is_on_target = target.infers and target.toolchain.has_loader
    if is_random(original.model):  # its own files would draw other numbers than the original does
        parts = [
            replace(part, graph=case.repeatable(part.graph) or part.graph) for part in case.plan(setup.variant).parts
        ]
        script = case.cpu.script(chain.step, parts, truth, target)
    steps = run_of_steps(case, truth, is_slow=target.reach == "simulate")
    feeds = [*chain.feeds, *case.given.feeds]

    def compare(feeds: Sequence[Feed], on_target: bool) -> Accuracy:
        feeds = [*feeds, *steps.feeds]
        extra = {"loader": {"script": str(script), "cpu_only": not on_target}, **steps.request(len(feeds))}
        outputs: list[Feed] | Outcome
        if on_target:
            order = Order(original, setup, "The loader, on the target", feeds=feeds, wants_outputs=True, extra=extra)
            trial, given = case.lab.run(order)
            outputs = trial if given is None else given
        else:
            outputs = case.cpu.ask(original, feeds, "The loader, on the CPU", **extra)
        precision = target.toolchain.precision(target, passed) if on_target else "f32"
        return _judged(
            case, setup, truth, feeds, outputs, precision, target.toolchain.implementation(target) if on_target else ""
        )

    if not feeds:
        return Accuracy()
    if not is_on_target or target.reach == "simulate":
        on_cpu = compare(feeds, on_target=False)
        if on_cpu.problem or not is_on_target:
            return on_cpu
        feeds = sorted(feeds, key=lambda feed: sum(array.size for array in feed.values()))[:_SIMULATED_FEEDS]
    return compare(feeds, on_target=True)


def _judged(
    case: Case,
    setup: Setup,
    truth: GraphFile,
    feeds: Sequence[Feed],
    outputs: list[Feed] | Outcome,
    precision: Precision,
    suspect: str,
) -> Accuracy:
    """A feed that no part takes would run as the original. It proves nothing, either way."""
    if isinstance(outputs, Outcome):
        return Accuracy(kind="wrong-values", problem=f"a part fails in the loader: {outputs.reason or outputs.kind}")
    if not any(outputs):
        return Accuracy(kind="wrong-values", problem="the loader gives none of the calls to its parts")
    taken = [feed for feed, given in zip(feeds, outputs, strict=True) if given]
    return case.referee.judge(
        truth,
        taken,
        list(filter(None, outputs)),
        precision=precision,
        domain=case.model.domain,
        suspect=suspect,
        exact=setup.variant.is_exact,
    )
