"""What is worked out about one fault before and beside its remedies: its reproducer, and how often it strikes."""

import contextlib
import math
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from npudoctor.core.evidence import Fault
from npudoctor.core.fault_facts import Control, SizesMatter
from npudoctor.core.known_errors import is_about_the_graph
from npudoctor.core.remedies import Remedies, Rewriting, applied
from npudoctor.core.run_facts import ReducedOffline, ReductionCutShort
from npudoctor.core.run_files import RunFiles
from npudoctor.core.setups import Setup
from npudoctor.core.toolchain import Adviser
from npudoctor.core.trial import DECLINED, SLOW
from npudoctor.graph.store import GraphFile
from npudoctor.search import narrowing
from npudoctor.search.case import Case
from npudoctor.search.oracle import Oracle
from npudoctor.search.reducer import Reducer
from npudoctor.search.reproducer_files import ReproducerFiles
from npudoctor.trials.budget import OutOfTime
from npudoctor.trials.device_guard import may_have_reset

CHEAP_SECONDS = 5  # a whole model that takes no longer is repeated itself, rather than its cut
_COSTLY_SECONDS = 20
# How often the failure is repeated: at first, and if it then ever stayed away.
_CONTROL_RUNS, _COSTLY_CONTROL_RUNS = (6, 12), (2, 6)


class Inquiry:
    def __init__(self, case: Case, fault: Fault, files: RunFiles, path: Path | None = None) -> None:
        """`path`: where the reproducer goes, if not into the output folder."""
        self.case, self.fault = case, fault
        self.oracle = Oracle(case, fault.setup, fault.trial)
        self.cut: GraphFile | None = None  # the fewest nodes that fail, at their own sizes
        self.part = case.plan(fault.setup.variant).on_target[fault.part]
        self._files, self._path = files, path
        self._blocks: int | None = None  # of the shortest net that fails, if that is not the whole
        self._reduction: tuple[Reducer, ReproducerFiles] | None = None
        self._is_polished = False
        self._control: Control | None = None
        self._control_lock = threading.Lock()

    @property
    def is_credible(self) -> bool:
        """False once the failure is known to strike too rarely for any pass to mean something."""
        return not self._control or self._control.passes_needed is not None

    @property
    def was_given_up(self) -> bool:
        """Whether it is a part that we chose not to wait for, which is no failure to repeat or to cut down."""
        return bool(self.part.patience) and self.fault.trial.verdict == "timeout"

    def control(self) -> Control:
        """Says how often the unchanged failure strikes, after running it again if need be."""
        with self._control_lock:
            return self._control or self._believe(self._measure_control())

    def note_wavering(self) -> None:
        """Something both passed and failed in this way, so the failure is flaky, however steady it seemed."""
        if not (control := self.control()).is_flaky:
            self._believe(replace(control if control.runs else self._repeated(), wavered=True))

    def isolate(self, share: float, seconds: float = math.inf) -> None:
        """Finds the cut, once, within that share of the time that is left."""
        if self._reduction or (self._control and self._control.never_came_back):
            return
        evidence = self.case.evidence
        with self._best_so_far(), self.case.lab.budget.at_most(share, seconds):
            if shortest := narrowing.shortest_net(self.oracle, self.fault):
                evidence.add(shortest)
                self._blocks = shortest.blocks if shortest.blocks < shortest.total else None
            start = self._short(self.fault.setup)
            if self.fault.trial.verdict == "wrong-result":
                first_wrong, start = narrowing.first_wrong_node(self.oracle, self.fault, start)
                evidence.add(first_wrong)
            self._reduce(start)

    def polish(self, shrinks: bool) -> None:
        """Makes the reproducer fit to hand out and, if it `shrinks`, finds the sizes at which it begins to fail."""
        if not self._reduction or self._is_polished:
            return
        self._is_polished = True
        reducer, files = self._reduction
        before = reducer.result
        try:
            with self._best_so_far():
                reducer.polish(shrinks, is_certain=self._names_its_cause)
                if reducer.oracle.setup != self.fault.setup and not self._fails_on_target(reducer.result.graph):
                    reducer.result = before
        finally:
            found = files.save(reducer.result, final=True)
        if reducer.result.flaky and not self._control:
            self.note_wavering()
        if found and any(limit.passed for limit in found.thresholds):
            self.case.evidence.add(SizesMatter(self.fault, found, self.oracle.patience(reducer.result.graph)))

    def small(self, remedies: Remedies, cut: GraphFile | None = None) -> GraphFile | None:
        """Returns a small graph on which the remedies can be screened, or None if only the whole model will do."""
        cut, rewrites = cut or self.cut, [remedy for remedy in remedies if isinstance(remedy, Rewriting)]
        if not any(remedy.changes_graph for remedy in remedies):
            small = cut or self._short(self.fault.setup)
            return small if small.nodes < self.fault.trial.nodes else None
        if not cut or len(rewrites) < len(remedies):
            return self._short(applied(self.fault.setup, remedies)) if self._blocks else None
        for remedy in rewrites:
            cut, replaced = Rewriting(remedy.rewrite).on(cut, self.case)
        return cut if replaced else None

    @property
    def is_cheap_to_repeat(self) -> bool:
        return self.fault.trial.seconds <= CHEAP_SECONDS and not self._is_costly

    @property
    def _is_costly(self) -> bool:
        """Whether each repeat of the failure costs a long wait, or the device a reset."""
        failure = self.fault.trial
        return failure.verdict in ("hang", "timeout") or may_have_reset(failure, self.fault.setup.target)

    def _believe(self, control: Control) -> Control:
        self._control = control
        self.case.evidence.add(control)
        if control.is_flaky:
            self.case.lab.forget()
            self.oracle = self.oracle.for_flaky_failure()
        return control

    @property
    def _names_its_cause(self) -> bool:
        """A device's word is always tested. A compiler that says what it refuses is believed."""
        target, failure = self.fault.setup.target, self.fault.trial
        if target.uses_hardware or failure.stage not in ("read", "compile"):
            return False
        return Adviser.of(target).is_refusal(failure) or is_about_the_graph(self.fault, self.part.graph.model)

    def _measure_control(self) -> Control:
        is_certain = self.fault.trial.kind in (DECLINED, SLOW) or self.fault.trial.is_emulated
        is_believed = is_certain or self._names_its_cause or self.was_given_up
        return Control(self.fault, 0, 0) if is_believed else self._repeated()

    def _repeated(self) -> Control:
        """Repeats the failure: on the cut if the whole model is slow, and less often if each repeat is costly."""
        seconds = self.fault.trial.seconds
        cut = self.cut if seconds > CHEAP_SECONDS else None
        costly = self._is_costly or (not cut and seconds > _COSTLY_SECONDS)
        order = self.case.orders(self.fault.setup, "The whole model again, unchanged")[self.fault.part]
        for runs in _COSTLY_CONTROL_RUNS if costly else _CONTROL_RUNS:
            again = (replace(order, repeat=run + 1) for run in range(runs))
            trials = self.oracle.repeat(cut, runs) if cut else self.case.run_all(again)
            if all(map(self.oracle.matches, trials)) and self.oracle.attempts == 1:
                break
        return Control(self.fault, len(trials), sum(map(self.oracle.matches, trials)))

    def _short(self, setup: Setup) -> GraphFile:
        return self.case.graph(setup.variant.choosing(blocks=self._blocks)) if self._blocks else self.part.graph

    def _reduce(self, start: GraphFile) -> None:
        files = ReproducerFiles(self.oracle, self.fault, self.part.graph, start, self._files, self._path)
        spared = self._without_device(start)
        for oracle in filter(None, (spared, self.oracle)):
            reducer = Reducer(oracle, start, files.save)
            self._reduction = reducer, files
            try:
                reducer.remove_nodes()
            finally:
                files.save(reducer.result, final=True)
            if oracle is spared and self._fails_on_target(reducer.result.graph):
                self.case.evidence.add(ReducedOffline())
                break
        self.oracle = replace(self.oracle, attempts=reducer.oracle.attempts)
        if reducer.result.flaky and reducer.result.failures:
            self.note_wavering()
        if reducer.result.failures:
            self.cut = reducer.result.graph
            found = narrowing.describe_cut(reducer.oracle, self.fault, self.cut, files.model_nodes)
            self.case.evidence.add(found)

    def _without_device(self, start: GraphFile) -> Oracle | None:
        setup = self.fault.setup
        if not (target := Adviser.of(setup.target).without_device(setup.target, self.fault.trial)):
            return None
        spared = replace(self.oracle, setup=replace(setup, target=target))
        return spared if spared.first_failing([start]) is not None else None

    def _fails_on_target(self, graph: GraphFile) -> bool:
        return any(map(self.oracle.matches, self.oracle.repeat(graph, self.oracle.attempts)))

    @contextlib.contextmanager
    def _best_so_far(self) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            self.case.evidence.add(ReductionCutShort())


def find_reproducer(case: Case, fault: Fault, files: RunFiles, path: Path | None = None) -> None:
    """Reduces one fault with all of the budget, and looks for no workaround."""
    case.evidence.add(fault)
    inquiry = Inquiry(case, fault, files, path)
    inquiry.isolate(1)
    inquiry.polish(shrinks=True)
