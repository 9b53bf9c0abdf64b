"""Answers one question about any graph: does it fail in the way that the model did?"""

import contextlib
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace

from npudoctor.diagnosis.planner import Planner
from npudoctor.models.store import Graph
from npudoctor.settings import Settings
from npudoctor.text import count
from npudoctor.trials.trial import BRIEF_TIMING, Plan, Trial

FLAKY_ATTEMPTS = 4
_LEAST_PATIENCE = 10  # seconds


class Oracle:
    def __init__(self, planner: Planner, settings: Settings, failure: Trial, command: Sequence[str] = ()) -> None:
        self.lab, self.settings, self.failure = planner.lab, settings, failure
        self.attempts = 1  # how often a graph must pass to count as passing
        self._planner, self.command = planner, command

    @property
    def width(self) -> int:
        return 1 if self.settings.uses_hardware or self.command else self.lab.allowance.workers

    @property
    def infers(self) -> bool:
        return self.failure.stage in ("load", "infer", "benchmark")

    def expect_flakiness(self) -> None:
        self.attempts = FLAKY_ATTEMPTS

    def matches(self, trial: Trial) -> bool:
        return trial.signature == self.failure.signature

    def plan(self, graph: Graph, settings: Settings | None = None, purpose: str = "") -> Plan:
        """A quick trial that goes just as far as the failure needs."""
        settings, purpose = settings or self.settings, purpose or f"A cut of {count(graph.nodes, 'node')}"
        if self.command:
            plan = command_plan(graph, self.command, purpose)
        else:
            plan = self._planner.plan(graph, settings, purpose, self.infers, self.failure.verdict == "wrong-result")
            plan = replace(plan, timing=BRIEF_TIMING) if self.failure.stage == "benchmark" else plan
        seconds = None
        if self.failure.verdict == "timeout":  # each cut that fails costs its whole limit
            share = graph.nodes / max(self.failure.nodes, 1)
            seconds = min(self.failure.seconds, max(_LEAST_PATIENCE, 2 * share * self.failure.seconds))
        return replace(plan, quick=True, seconds=seconds)

    def as_they_end(self, graphs: Iterable[Graph]) -> Generator[tuple[int, Trial], None, None]:
        plans = (replace(self.plan(graph), repeat=attempt) for graph in graphs for attempt in range(self.attempts))
        with contextlib.closing(self.lab.as_they_end(plans)) as trials:
            for index, trial in trials:
                yield index // self.attempts, trial

    def first_failing(self, graphs: Iterable[Graph]) -> int | None:
        """The index of the first to be seen failing."""
        with contextlib.closing(self.as_they_end(graphs)) as trials:
            return next((index for index, trial in trials if self.matches(trial)), None)

    def try_all(self, graphs: Iterable[Graph]) -> list[Trial]:
        found: dict[int, Trial] = {}
        for index, trial in self.as_they_end(graphs):
            if index not in found or self.matches(trial):
                found[index] = trial
        return [found[index] for index in sorted(found)]

    def repeat(self, graph: Graph, times: int) -> list[bool]:
        """Whether it failed, each time in a new process and with full patience."""
        plan = self.plan(graph, purpose=f"Confirming the cut of {count(graph.nodes, 'node')}")
        seconds = self.failure.seconds if self.failure.verdict == "timeout" else None
        plans = (replace(plan, quick=False, seconds=seconds, repeat=run + 1) for run in range(times))
        return [self.matches(trial) for trial in self.lab.run_all(plans)]


def command_plan(graph: Graph, command: Sequence[str], purpose: str) -> Plan:
    """The graph's path goes where the command has {}, or else last."""
    words = command if any("{}" in word for word in command) else [*command, "{}"]
    return Plan(graph, Settings(device="CPU"), purpose, command=[word.replace("{}", str(graph.path)) for word in words])
