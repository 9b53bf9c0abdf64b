"""Tries remedies for one fault on small graphs, and remembers how each did."""

from collections.abc import Sequence
from dataclasses import replace

from npudoctor.core.fault_facts import NotTried, Tried
from npudoctor.core.remedies import Remedies, Rewriting, Skipped, applied, name_of, only_informs
from npudoctor.core.trial import Trial
from npudoctor.errors import InputError
from npudoctor.graph.store import GraphFile
from npudoctor.search.inquiry import Inquiry
from npudoctor.search.oracle import Oracle
from npudoctor.search.reducer import Reducer
from npudoctor.trials.order import Order


class Screener:
    def __init__(self, inquiry: Inquiry) -> None:
        self.inquiry = inquiry
        self._case, self._fault = inquiry.case, inquiry.fault
        self._screened: list[tuple[Tried, Order]] = []

    def screen(self, candidates: Sequence[Remedies], cut: GraphFile | None = None) -> list[Tried]:
        """Leaves out those for which there is no small graph."""
        small = ((remedies, self.inquiry.small(remedies, cut)) for remedies in candidates)
        orders = [(remedies, self._order(remedies, graph)) for remedies, graph in small if graph]
        firsts = self._case.run_all(order for _, order in orders)
        trials = [self._beyond_luck(order, first) for (_, order), first in zip(orders, firsts, strict=True)]
        results = [
            Tried(self._fault, remedies, trial, True) for (remedies, _), trial in zip(orders, trials, strict=True)
        ]
        for tried, (_, order) in zip(results, orders, strict=True):
            self._screened.append((tried, order))
            self._case.evidence.add(tried)
        return results

    def ask(self, remedies: Remedies, cut: GraphFile | None = None) -> Tried:
        graph = self.inquiry.small(remedies, cut) or cut
        if not graph:
            graph = self._case.plan(applied(self._fault.setup, remedies).variant).on_target[self._fault.part].graph
        order = self._order(remedies, graph)
        return Tried(self._fault, remedies, self._beyond_luck(order, self._case.run(order)), True)

    def narrow(self, tried: Tried) -> GraphFile:
        order = next(order for screened, order in self._screened if screened is tried)
        assert order.graph
        reducer = Reducer(Oracle(self._case, order.setup, tried.trial), order.graph)
        reducer.minimize()
        return reducer.result.graph

    def hopeful(self, candidates: Sequence[Remedies]) -> list[Remedies]:
        """Returns those that are worth a trial of the whole model, after screening those that have not been."""
        candidates = list(filter(self._can_run, candidates))
        self.screen([remedies for remedies in candidates if not self._latest(remedies)])
        informing = [remedies for remedies in candidates if only_informs(remedies) and not self._latest(remedies)]
        others = (remedies for remedies in candidates if not only_informs(remedies))
        return [remedies for remedies in others if not self._latest(remedies) or self.passed(remedies)] + informing

    def passed(self, remedies: Remedies) -> Order | None:
        """Returns the trial of a small graph that these remedies cured. A rewrite counts wherever it is applied."""
        found = self._latest(remedies)
        return found[1] if found and found[0].result == "passes" else None

    def _beyond_luck(self, order: Order, trial: Trial) -> Trial:
        """Where the failure is flaky, a pass counts only if it goes on as long as that of a cure must."""
        if not trial.passed:
            return trial
        control = self.inquiry.control()
        for run in range(1, (control.passes_needed or 1) if control.is_flaky else 1):
            trial = self._case.run(replace(order, repeat=run)) if trial.passed else trial
        return trial

    def _latest(self, remedies: Remedies) -> tuple[Tried, Order] | None:
        wanted = _without_patterns(remedies)
        return next((pair for pair in reversed(self._screened) if _without_patterns(pair[0].remedies) == wanted), None)

    def _order(self, remedies: Remedies, graph: GraphFile) -> Order:
        return self.inquiry.oracle.order(
            graph, applied(self._fault.setup, remedies), f"Trying {name_of(remedies)[:120]}"
        )

    def _can_run(self, remedies: Remedies) -> bool:
        reason = ""
        if any(remedy.changes_graph for remedy in remedies) and not self.inquiry.small(remedies):
            try:
                plan = self._case.plan(applied(self._fault.setup, remedies).variant)
                if self.inquiry.oracle.infers and not (plan.chain or self._case.takes_own_inputs(plan.parts[0].graph)):
                    reason = "the inputs that you gave would not fit"
            except InputError as error:
                reason = str(error)
        if reason:
            self._case.evidence.add(NotTried(self._fault, Skipped(name_of(remedies), reason)))
        return not reason


def _without_patterns(remedies: Remedies) -> Remedies:
    return tuple(Rewriting(remedy.rewrite) if isinstance(remedy, Rewriting) else remedy for remedy in remedies)
