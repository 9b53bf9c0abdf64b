"""The one loop: isolate a fault, run what the strategies propose, keep what removes it, and go on to the next."""

import contextlib
import math
import threading
from collections.abc import Mapping, Sequence
from functools import partial

from npudoctor.core.evidence import Fault
from npudoctor.core.fault_facts import Cure, LikelyCures, Removed, Tried
from npudoctor.core.remedies import applied
from npudoctor.core.run_facts import SearchBegan, SearchEnded
from npudoctor.core.run_files import RunFiles
from npudoctor.core.setups import Setup
from npudoctor.core.strategy import SLOW_SECONDS, Goal, Situation, Strategy, Turn
from npudoctor.core.trial import DECLINED, Trial
from npudoctor.progress import Progress
from npudoctor.search.case import Case
from npudoctor.search.hastening import as_slow
from npudoctor.search.inquiry import Inquiry
from npudoctor.search.keeping import got_further, is_cured
from npudoctor.search.placing import as_declined
from npudoctor.search.proposer import Proposer
from npudoctor.search.screening import Screener
from npudoctor.search.shipping import Shipper
from npudoctor.search.verifier import Step, verify
from npudoctor.trials.budget import OutOfTime
from npudoctor.trials.scheduler import Job

_MOST_FAULTS = 16
_REDUCTION_SHARE = 0.4  # of the budget that is left; the rest is for workarounds
_BRIEF_REDUCTION_SECONDS = 45
_PROVED_LATER = {"model": 1, "release": 2}  # than a setting, which a user who is waiting can apply at once
_NEARLY_ALL, _LEAST_IMPROVING_SECONDS = 0.99, 15  # with that share on the target, the rest is not worth a long wait


class Engine:
    def __init__(
        self, case: Case, strategies: Sequence[Strategy], goal: Goal, files: RunFiles, progress: Progress
    ) -> None:
        self._case, self._strategies, self._goal, self._progress = case, strategies, goal, progress
        self._shipper = Shipper(case, files, progress, goal.file)
        self._evidence = case.evidence
        self._screeners: list[Screener] = []  # one for each fault, in order
        self._kept: list[Step] = []  # for each but the last

    def diagnose(self, first: Fault) -> None:
        """Removes one fault after another until the model runs."""
        self._evidence.add(SearchBegan())
        fault: Fault | None = first
        while fault and len(self._screeners) < _MOST_FAULTS:
            self._evidence.add(fault)
            # No cut and no setting of the target's says more of an emulated fault than its own measurements do.
            turns = [Turn.OBVIOUS] if fault.trial.is_emulated else [Turn.OBVIOUS, Turn.AIMED, Turn.LAST_RESORT]
            fault = self._remove(self._open(fault), turns)
        if self._goal.is_thorough and self._screeners[-1].inquiry.is_credible:
            for strategy in self._of(Turn.AFTERWARDS):
                for screener in dict.fromkeys([self._screeners[0], self._screeners[-1]]):
                    if not screener.inquiry.fault.trial.is_emulated:
                        self._consult(screener, [strategy])
        self._evidence.add(SearchEnded())

    def improve(self, setup: Setup, passed: Trial) -> None:
        """After a pass that left work to the CPU, looks for a plan that leaves less."""
        if not (passed.placement and passed.placement.declined):
            return
        if cure := self._evidence.last(Cure):
            self._kept.append(Step(self._screeners[-1], cure.remedies))
        trial, number = as_declined(passed, passed.placement), len(self._screeners) + 1
        fault = Fault(number, self._case.model, setup, trial, cure.all_remedies if cure else (), is_shortfall=True)
        is_slight = passed.placement.share > _NEARLY_ALL
        seconds = max(_LEAST_IMPROVING_SECONDS, passed.seconds) if is_slight else math.inf
        with contextlib.suppress(OutOfTime), self._case.lab.budget.at_most(1, seconds):
            self._consult(self._open(fault), self._of(Turn.OBVIOUS))

    def hasten(self, setup: Setup, passed: Trial, timing: Mapping[str, float]) -> None:
        """After a pass, looks for a plan that is faster."""
        fault = Fault(1, self._case.model, setup, as_slow(passed), is_shortfall=True, timing=timing)
        self._consult(self._open(fault), self._strategies)

    def name_culprits(self, first: Fault) -> None:
        """Finds, briefly, whether what is obvious is all that it takes, or else which nodes fail."""
        self._evidence.add(first)
        if following := self._remove(self._open(first), [Turn.OBVIOUS]):
            self._evidence.add(following)
            self._open(following)
        inquiry = self._screeners[-1].inquiry
        if not is_cured(self._evidence, inquiry.fault) and inquiry.fault.trial.kind != DECLINED:  # those are named
            inquiry.isolate(1, _BRIEF_REDUCTION_SECONDS)
            inquiry.polish(shrinks=False)

    def write_reproducers(self) -> None:
        inquiries = [s.inquiry for s in self._screeners if not s.inquiry.fault.trial.is_emulated]
        if inquiries:
            self._progress.phase("Shrinking the reproducer")
        for inquiry in (inquiry for inquiry in inquiries if not inquiry.fault.is_shortfall):
            if inquiry.was_given_up:
                continue
            inquiry.isolate(_REDUCTION_SHARE, math.inf if self._goal.is_thorough else _BRIEF_REDUCTION_SECONDS)
            inquiry.polish(shrinks=self._goal.is_thorough)

    def _of(self, turn: Turn) -> list[Strategy]:
        return [strategy for strategy in self._strategies if strategy.turn is turn]

    def _open(self, fault: Fault) -> Screener:
        self._screeners.append(Screener(Inquiry(self._case, fault, self._shipper.files)))
        return self._screeners[-1]

    def _remove(self, screener: Screener, turns: Sequence[Turn]) -> Fault | None:
        """Asks the strategies in turn, until the model runs or fails anew. Returns that next fault."""
        inquiry, fault = screener.inquiry, screener.inquiry.fault
        for turn in turns:
            if turn is Turn.AIMED:
                self._isolate(inquiry)
            is_joint = turn is Turn.AIMED and self._goal.is_thorough
            for strategies in [self._of(turn)] if is_joint else ([strategy] for strategy in self._of(turn)):
                if inquiry.is_credible:
                    self._consult(screener, strategies)
                if not inquiry.is_credible:
                    return None
                if all(strategy.informs for strategy in strategies):
                    continue
                if kept := got_further(screener, turn):
                    return self._keep(screener, kept)
                if is_cured(self._evidence, fault):
                    return None
        return None

    def _isolate(self, inquiry: Inquiry) -> None:
        whole_seconds, lab = 8 * inquiry.fault.trial.seconds, self._case.lab

        def announce(phase: str, small_trials: int) -> None:
            seconds = (2.5 * small_trials + whole_seconds) / inquiry.oracle.width
            self._progress.phase(phase, min(seconds, lab.budget.seconds_left))

        announce("Finding the smallest graph that fails", 110)
        if inquiry.is_cheap_to_repeat:  # first, so that a failure that never comes back is not searched for
            inquiry.control()
        inquiry.isolate(_REDUCTION_SHARE)
        if inquiry.control().passes_needed is not None:
            announce("Trying settings and rewrites on it", 70)

    def _keep(self, screener: Screener, kept: Tried) -> Fault:
        fault, remedies = kept.fault, kept.remedies
        self._kept.append(Step(screener, remedies))
        is_gone = bool(screener.passed(remedies)) or remedies[0].moves_culprit
        self._evidence.add(Removed(fault, remedies, kept.result == "different", is_gone))
        setup = applied(fault.setup, remedies)
        return Fault(fault.number + 1, fault.model, setup, kept.trial, (*fault.applied, *remedies), kept.part)

    def _consult(self, screener: Screener, strategies: Sequence[Strategy]) -> None:
        """Runs the strategies to their ends. What they want proved at the same time is proved side by side."""
        inquiry = screener.inquiry
        now = Situation(
            inquiry.fault, inquiry.part, inquiry.cut, self._goal, self._case, self._evidence, inquiry.oracle.width
        )
        proposers = [Proposer(strategy, now, screener, self._progress) for strategy in strategies]
        for proposer in proposers:
            proposer.advance(None)
        while proposers := [proposer for proposer in proposers if proposer.hopes is not None]:
            self._prove(screener, proposers)

    def _prove(self, screener: Screener, proposers: Sequence[Proposer]) -> None:
        """The core that the last proof leaves idle goes to the strategies that only waited, and to the reproducer."""
        inquiry, target = screener.inquiry, screener.inquiry.fault.setup.target
        hopes = [(proposer, remedies) for proposer in proposers for remedies in proposer.hopes or ()]
        hopes.sort(key=lambda hope: _PROVED_LATER.get(hope[1][0].route, 0))
        likely = [remedies for _, remedies in hopes if screener.passed(remedies)]
        if likely and inquiry.fault.trial.seconds > SLOW_SECONDS:
            self._evidence.add(LikelyCures(inquiry.fault, likely))
        earlier = self._kept[: inquiry.fault.number - 1]
        jobs: list[Job[Tried | None]] = [
            partial(verify, [*earlier, Step(screener, remedies)], self._shipper) for _, remedies in hopes
        ]
        has_idle_core = likely and self._goal.is_thorough and not target.infers  # no device to share, no timing to skew
        early = [proposer for proposer in proposers if has_idle_core and not proposer.hopes]

        def use_idle_core(cancel: threading.Event) -> None:
            for proposer in early:
                proposer.advance([])
            inquiry.polish(shrinks=True)

        results = self._case.lab.run_all([*jobs, use_idle_core] if has_idle_core else jobs, inquiry.oracle.width)
        for proposer in proposers:
            if proposer not in early:
                proposer.advance(
                    [tried for (by, _), tried in zip(hopes, results, strict=False) if by is proposer and tried]
                )
