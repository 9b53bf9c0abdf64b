"""Answers one question about any graph: does it fail in the way that the model did?"""

import contextlib
from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace

from npudoctor.core.emulating import Subject
from npudoctor.core.setups import Setup
from npudoctor.core.target import DEVICE_STAGES
from npudoctor.core.trial import DECLINED, SLOW, Trial
from npudoctor.graph.store import GraphFile
from npudoctor.search.case import Case
from npudoctor.search.hastening import speed_order
from npudoctor.text import count
from npudoctor.trials.order import BRIEF_TIMING, Order

FLAKY_ATTEMPTS = 4
_LEAST_PATIENCE = 10  # seconds


@dataclass(frozen=True)
class Oracle:
    case: Case
    setup: Setup
    failure: Trial
    attempts: int = 1  # how often a graph must pass to count as passing

    @property
    def width(self) -> int:
        """How many trials can run at once."""
        return self.case.lab.width(self.setup.target)

    @property
    def infers(self) -> bool:
        return self.failure.stage in DEVICE_STAGES

    def for_flaky_failure(self) -> "Oracle":
        return replace(self, attempts=FLAKY_ATTEMPTS)

    def matches(self, trial: Trial) -> bool:
        return trial.signature == self.failure.signature

    def patience(self, graph: GraphFile) -> float | None:
        """Returns the seconds after which a cut is too slow: twice its share of the whole model's."""
        if self.failure.verdict != "timeout":
            return None
        share = graph.nodes / max(self.failure.nodes, 1)
        return min(self.failure.seconds, max(_LEAST_PATIENCE, 2 * share * self.failure.seconds))

    def order(self, graph: GraphFile, setup: Setup | None = None, purpose: str = "") -> Order:
        """Returns a quick trial that goes just as far as the failure needs."""
        size = f"A cut of {count(graph.nodes, 'node')}"
        if self.failure.kind == SLOW:
            return replace(speed_order(self.case, graph, setup or self.setup, size), quick=True)
        purpose = purpose or size
        order = self.case.order(
            graph, setup or self.setup, purpose, self.infers, self.failure.verdict == "wrong-result"
        )
        timing = BRIEF_TIMING if self.failure.stage == "benchmark" else None
        is_declined = self.failure.kind == DECLINED
        if self.failure.is_emulated:
            arithmetic = order.target.toolchain.arithmetic(order.target, self.failure)
            order = replace(order, emulation=Subject(graph, graph, arithmetic))
        return replace(order, quick=True, seconds=self.patience(graph), timing=timing, all_on_target=is_declined)

    def as_they_end(self, graphs: Iterable[GraphFile]) -> Generator[tuple[int, Trial], None, None]:
        orders = (replace(self.order(graph), repeat=attempt) for graph in graphs for attempt in range(self.attempts))
        with contextlib.closing(self.case.as_they_end(orders, self.setup.target)) as trials:
            for index, trial in trials:
                yield index // self.attempts, trial

    def first_failing(self, graphs: Iterable[GraphFile]) -> int | None:
        """Returns the index of the first graph that is seen to fail."""
        with contextlib.closing(self.as_they_end(graphs)) as trials:
            return next((index for index, trial in trials if self.matches(trial)), None)

    def try_all(self, graphs: Iterable[GraphFile]) -> list[Trial]:
        """Returns a trial for each graph: one that failed alike, if any did."""
        found: dict[int, Trial] = {}
        for index, trial in self.as_they_end(graphs):
            if index not in found or self.matches(trial):
                found[index] = trial
        return [found[index] for index in sorted(found)]

    def repeat(self, graph: GraphFile, times: int) -> list[Trial]:
        """Runs the graph that often, each time in a new process."""
        order = self.order(graph, purpose=f"Confirming the cut of {count(graph.nodes, 'node')}")
        return self.case.run_all(replace(order, quick=False, repeat=run + 1) for run in range(times))
