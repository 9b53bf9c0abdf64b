"""Holds an edited plan against the original."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from npudoctor.core.setups import Part, Plan, Setup
from npudoctor.core.trial import Trial
from npudoctor.graph.arrays import Feed
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.accuracy import Accuracy, Precision
from npudoctor.numerics.randomness import is_random
from npudoctor.search.case import FEW_FEEDS, Case
from npudoctor.search.cpu import loader_of
from npudoctor.search.state import Steps, emulated_over_steps, run_of_steps
from npudoctor.serving.comparing import STRICT, agrees, error_of, is_telling
from npudoctor.serving.program import run_of
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials.order import Loader, Order

_SIMULATED_FEEDS = 3  # the smallest; a simulator is up to 500 times slower than the CPU


def agreement(case: Case, setup: Setup, passed: Trial, script: Path | None) -> Accuracy:
    """One file is compared on a witness, as its own trial compared it on the target. Several run through `script`.

    `passed` is a trial of a part on the target.
    """
    plan, truth = case.plan(setup.variant), _truth(case, setup)
    if plan.chain and script:
        return _through_loader(case, setup, passed, script)
    graph = case.repeatable(plan.parts[0].graph) or plan.parts[0].graph
    feeds = case.feeds(graph if plan.served else case.graph(setup.variant.unedited()))[:FEW_FEEDS]
    outputs = case.referee.reference(graph, feeds) if feeds else None
    if outputs is None or isinstance(outputs, Outcome):
        return Accuracy()
    domain, exact = case.model.domain, setup.variant.is_exact
    return case.referee.judge(
        graph, feeds, outputs, precision="f32", domain=domain, suspect="", original=truth, exact=exact
    )


def in_emulation(case: Case, setup: Setup, passed: Trial) -> Accuracy | None:
    """Where `passed` was emulated in one piece and call by call, adds what padding and fed-back state do in FP16."""
    plan, target = case.plan(setup.variant), setup.target
    if not plan.chain:
        return emulated_over_steps(case, setup, passed)
    arithmetic = target.toolchain.arithmetic(target, passed)
    parts = [
        replace(part, graph=case.fp16.emulated(part.graph, arithmetic)) if part.runs_on == "target" else part
        for part in _repeatable(case, plan).parts
    ]
    calls = _Calls.of(case, setup)
    script = case.cpu.script(plan.chain.step, parts, _truth(case, setup))
    outputs = calls.on_the_cpu("The loader, in emulated FP16", loader_of(script, cpu_only=False))
    return None if isinstance(outputs, Outcome) else calls.judged(outputs, "f16")


@dataclass(frozen=True)
class _Calls:
    """What a loader is tried on: single calls, and then a run in which it feeds its own state back."""

    case: Case
    setup: Setup
    truth: GraphFile
    singles: Sequence[Feed]
    steps: Steps

    @staticmethod
    def of(case: Case, setup: Setup) -> "_Calls":
        truth, chain = _truth(case, setup), case.plan(setup.variant).chain
        steps = run_of_steps(case, truth, is_slow=setup.target.reach == "simulate")
        made_up = case.caches.filled(chain.feeds) if chain else []
        return _Calls(case, setup, truth, [*made_up, *case.given.feeds], steps)

    @property
    def feeds(self) -> list[Feed]:
        return [*self.singles, *self.steps.feeds]

    @property
    def carrying(self) -> dict[str, Any]:
        return self.steps.request(len(self.feeds))

    def on_the_cpu(self, purpose: str, loader: Loader) -> list[Feed] | Outcome:
        return self.case.cpu.ask(self.truth, self.feeds, purpose, loader, **self.carrying)

    def judged(self, outputs: list[Feed] | Outcome, precision: Precision, suspect: str = "") -> Accuracy:
        """A feed that no part takes would run as the original. It proves nothing, either way."""
        if isinstance(outputs, Outcome):
            reason = outputs.reason or outputs.kind
            return Accuracy(kind="wrong-values", problem=f"a part fails in the loader: {reason}")
        if not any(outputs):
            return Accuracy(kind="wrong-values", problem="the loader gives none of the calls to its parts")
        taken = [feed for feed, given in zip(self.feeds, outputs, strict=True) if given]
        domain, exact = self.case.model.domain, self.setup.variant.is_exact
        return self.case.referee.judge(
            self.truth,
            taken,
            list(filter(None, outputs)),
            precision=precision,
            domain=domain,
            suspect=suspect,
            exact=exact,
            states=self.steps.pairs.values(),
        )


def _through_loader(case: Case, setup: Setup, passed: Trial, script: Path) -> Accuracy:
    """The files that would be shipped run on the target or, where that cannot have all of the feeds, on the CPU too."""
    target, plan, calls = setup.target, case.plan(setup.variant), _Calls.of(case, setup)
    if not (calls.feeds and plan.chain):
        return Accuracy()
    if is_random(case.graph(setup.variant.unedited()).model):  # its own files would draw other numbers
        script = case.cpu.script(plan.chain.step, _repeatable(case, plan).parts, calls.truth, target)
    is_on_target = target.infers and target.toolchain.has_loader
    if not is_on_target or target.reach == "simulate":
        outputs = calls.on_the_cpu("The loader, on the CPU", loader_of(script, cpu_only=True))
        on_cpu = calls.judged(outputs, "f32")
        if not (on_cpu.compared or on_cpu.problem or isinstance(outputs, Outcome)):
            on_cpu = _as_the_usual_session(calls, outputs) or on_cpu
        if on_cpu.problem or not is_on_target:
            return on_cpu
        by_size = sorted(calls.singles, key=lambda feed: sum(array.size for array in feed.values()))
        calls = replace(calls, singles=by_size[:_SIMULATED_FEEDS])
    order = Order(calls.truth, setup, "The loader, on the target", feeds=calls.feeds, wants_outputs=True)
    trial, given = case.lab.run(replace(order, extra=calls.carrying, loader=loader_of(script, cpu_only=False)))
    precision, suspect = target.toolchain.precision(target, passed), target.toolchain.implementation(target)
    return calls.judged(trial if given is None else given, precision, suspect)


def _as_the_usual_session(calls: _Calls, outputs: list[Feed]) -> Accuracy | None:
    """What FP32's last digits decide can still match the original as a program opens it, and then not by luck."""
    cpu, truth = calls.case.cpu, calls.truth
    script = cpu.script(run_of("original"), [Part(truth, "original", "cpu")], truth)
    usual = calls.on_the_cpu("The original, as a program opens it", loader_of(script, cpu_only=True))
    if isinstance(usual, Outcome):
        return None
    pairs = [(got, wanted) for got, wanted in zip(outputs, usual, strict=True) if got]
    if not all(is_telling(wanted) and agrees(got, wanted, STRICT) for got, wanted in pairs):
        return None
    errors = {name: max(error_of(got[name], wanted[name]) for got, wanted in pairs) for name in pairs[0][1]}
    return Accuracy(errors=errors, witnesses=["ONNX Runtime's CPU, with its optimizer"], precision="f32")


def _truth(case: Case, setup: Setup) -> GraphFile:
    original = case.graph(setup.variant.unedited())
    return case.repeatable(original) or original


def _repeatable(case: Case, plan: Plan) -> Plan:
    return replace(plan, parts=[replace(part, graph=case.repeatable(part.graph) or part.graph) for part in plan.parts])
