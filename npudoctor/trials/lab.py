"""The one gate through which every trial goes: it runs, remembers and journals them."""

import contextlib
import errno
import itertools
import shutil
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from npudoctor.core.options import Options
from npudoctor.core.setups import Setup
from npudoctor.core.target import Target
from npudoctor.errors import UnavailableError
from npudoctor.graph.store import Store
from npudoctor.graph.trivial import FEED, trivial_model
from npudoctor.progress import Progress
from npudoctor.supervisor.child import Cancelled
from npudoctor.supervisor.dumps import Dump
from npudoctor.supervisor.outcome import Outcome
from npudoctor.supervisor.scratch import Scratch
from npudoctor.trials.allowance import Allowance
from npudoctor.trials.device_guard import DeviceGuard
from npudoctor.trials.exchange import Exchange
from npudoctor.trials.journal import Journal, log_path
from npudoctor.trials.runner import Runner
from npudoctor.trials.trial import MACHINE_STOPPED, Plan, Ran, Trial

_CONTROL_SECONDS = 300


class OutOfTime(Exception):
    """The run's budget is spent."""


class Lab:
    def __init__(self, out: Path, scratch: Scratch, store: Store, options: Options, progress: Progress) -> None:
        self.allowance = Allowance(options)
        self._out, self._store, self._progress = out, store, progress
        self._runner = Runner(out, scratch, self.allowance, progress)
        self._guard = DeviceGuard(options.max_resets, progress, self._run_control)
        self._journal: Journal | None = None
        self._trials: dict[int, Trial] = {}
        self._remembered: dict[str, Trial] = {}
        self._crashes: dict[str, tuple[Plan, Trial]] = {}  # the quickest of each signature
        self._first_id = iter([1])  # kept for the model's own trial, whatever had to run before it
        self._ids = itertools.count(2)
        self._cancels: list[threading.Event] = []
        self._interrupted = False

    @property
    def trials(self) -> list[Trial]:
        return [trial for _, trial in sorted(self._trials.items())]

    def resume(self, journal: Journal) -> None:
        """Journals from here on, and takes over the trials that the journal holds."""
        self._journal = journal
        self._remembered |= {key: trial for key, trial in journal.finished.items() if trial.verdict != "unavailable"}
        self._trials |= {trial.id: trial for trial in journal.finished.values()}
        if earlier := [*journal.finished.values(), *journal.suspects.values()]:
            self._first_id, self._ids = iter([]), itertools.count(max(trial.id for trial in earlier) + 1)

    def prepare(self, setup: Setup) -> None:
        """Starts a probe ahead of need."""
        self._runner.prepare(setup)

    def run(self, plan: Plan, cancel: threading.Event | None = None) -> Ran:
        """Runs the plan, unless its result is remembered. A trial that returns outputs is not, until `settle`."""
        if trial := self._remembered.get(plan.key):
            self._note_crash(plan, trial)
            return Ran(trial)
        if self.allowance.seconds_left <= 0:
            raise OutOfTime
        with self._cancellable(cancel or threading.Event()) as cancel:
            if not plan.target.uses_hardware:
                return self._perform(plan, cancel)
            with self._guard.lock:
                self._runner.wait_for_dumps()  # a stuck child holds the device until it is dumped
                self._guard.admit(plan.target)
                ran = self._perform(plan, cancel)
                self._guard.note(ran.trial, plan.target)
                return ran

    def settle(self, plan: Plan, trial: Trial) -> None:
        """Records a trial's last word, which is then remembered and survives the run."""
        self._trials[trial.id] = self._remembered[plan.key] = trial
        self._note_crash(plan, trial)
        if self._journal:
            self._journal.ended(plan.key, trial)

    def dumps(self) -> list[Dump]:
        """Runs the quickest crash of each signature again under a debugger, and waits for all dumps."""
        for plan, trial in list(self._crashes.values()) if self.allowance.options.dumps else []:
            with contextlib.suppress(UnavailableError, OutOfTime):
                if plan.target.uses_hardware:
                    self._runner.wait_for_dumps()
                    self._guard.admit(plan.target)
                    self._guard.note(trial, plan.target)
                self._runner.dump_crash(plan, trial)
        return self._runner.wait_for_dumps()

    def interrupt(self) -> None:
        """Ends every trial that is running, and refuses new ones."""
        self._interrupted = True
        for cancel in list(self._cancels):
            cancel.set()

    def close(self) -> None:
        self.interrupt()
        self._runner.close()

    @contextlib.contextmanager
    def _cancellable(self, cancel: threading.Event) -> Iterator[threading.Event]:
        self._cancels.append(cancel)
        try:
            if self._interrupted:
                raise Cancelled
            yield cancel
        finally:
            self._cancels.remove(cancel)

    def _perform(self, plan: Plan, cancel: threading.Event) -> Ran:
        if suspect := self._unrepeated_suspect(plan):
            self.settle(plan, suspect)
            return Ran(suspect)
        record = self._new_record(plan)
        exchange = Exchange(plan, self._store.folder, record.id)
        with self.allowance.room_for(plan), self._journalled(plan, record), self._progress.task(plan.purpose):
            outcome = self._within_budget(plan, exchange, cancel, self._out / log_path(record.id))
            if self._interrupted:  # what stopped us may have ended the child too
                raise Cancelled
        trial = msgspec.structs.replace(record, **msgspec.structs.asdict(outcome))
        outputs = exchange.outputs() if trial.passed and plan.wants_outputs else None
        exchange.clear()
        if outputs is None:
            self.settle(plan, trial)
        else:
            self._trials[trial.id] = trial
            self._drop(plan)
        return Ran(trial, outputs)

    def _new_record(self, plan: Plan) -> Trial:
        """What the journal says of a trial until it ends."""
        number = (plan.whole and next(self._first_id, None)) or next(self._ids)
        return Trial(
            id=number,
            verdict="hang",
            started=time.time(),
            purpose=plan.purpose,
            settings=plan.setup.flat(),
            nodes=plan.graph.nodes if plan.graph else 0,
            whole=plan.whole,
            log=log_path(number),
        )

    def _within_budget(self, plan: Plan, exchange: Exchange, cancel: threading.Event, log: Path) -> Outcome:
        limits, left = self.allowance.limits(plan, self.trials), max(self.allowance.seconds_left, 0)
        if plan.conversation:
            left = limits.seconds  # a budget is for searches
        outcome = self._runner.run(plan, exchange, replace(limits, seconds=min(limits.seconds, left)), cancel, log)
        if outcome.failed and shutil.disk_usage(self._store.folder).free < 2**20:
            raise OSError(errno.ENOSPC, "the disk is full")  # so the device is not blamed
        if outcome.verdict == "timeout" and left < limits.seconds and any(trial.whole for trial in self.trials):
            raise OutOfTime
        return outcome

    @contextlib.contextmanager
    def _journalled(self, plan: Plan, record: Trial) -> Iterator[None]:
        if self._journal:
            self._journal.started(plan.key, record, durably=not plan.quick)
        try:
            yield
        except (Cancelled, OutOfTime):
            if not self._interrupted:
                self._drop(plan)
            raise

    def _drop(self, plan: Plan) -> None:
        if self._journal:
            self._journal.dropped(plan.key)

    def _unrepeated_suspect(self, plan: Plan) -> Trial | None:
        """A trial during which the whole machine stopped may well stop it again."""
        journal = self._journal
        if not journal or journal.stopped_by_user or not plan.target.uses_hardware:
            return None
        suspect = journal.suspects.get(plan.key)
        if not suspect or self._progress.confirm(f"The last run stopped dead during: {plan.purpose}. Try it again?"):
            return None
        reason = "was running when the machine froze, or when npudoctor was killed; it was not repeated"
        return msgspec.structs.replace(suspect, kind=MACHINE_STOPPED, signature=MACHINE_STOPPED, reason=reason)

    def _note_crash(self, plan: Plan, trial: Trial) -> None:
        earlier = self._crashes.get(trial.signature)
        if trial.verdict == "crash" and (not earlier or trial.seconds < earlier[1].seconds):
            self._crashes[trial.signature] = plan, trial

    def _run_control(self, target: Target, operator: str) -> Outcome:
        graph = self._store.save(trivial_model(operator))
        plan = Plan(graph, Setup(target), "Control model", feeds=[FEED], seconds=_CONTROL_SECONDS)
        with self._cancellable(threading.Event()) as cancel:
            return self._perform(plan, cancel).trial
