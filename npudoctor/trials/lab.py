"""The one gate through which every trial goes: it runs, remembers and journals them."""

import contextlib
import errno
import hashlib
import itertools
import shutil
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec

from npudoctor.core.installer import Installer
from npudoctor.core.options import Options
from npudoctor.core.setups import Setup
from npudoctor.core.target import Target
from npudoctor.core.toolchain import Inspector
from npudoctor.core.trial import MACHINE_STOPPED, Trial
from npudoctor.errors import UnavailableError
from npudoctor.graph.store import Store
from npudoctor.graph.trivial import FEED, trivial_model
from npudoctor.progress import Progress
from npudoctor.supervisor.child import Cancelled
from npudoctor.supervisor.dumps import Dump
from npudoctor.supervisor.outcome import Outcome
from npudoctor.supervisor.scratch import Scratch
from npudoctor.trials.budget import Budget, OutOfTime
from npudoctor.trials.cache import TrialCache
from npudoctor.trials.device_guard import DeviceGuard
from npudoctor.trials.exchange import Exchange
from npudoctor.trials.journal import Journal, log_path
from npudoctor.trials.order import Order, Ran
from npudoctor.trials.runner import Runner
from npudoctor.trials.scheduler import Job, Scheduler

T = TypeVar("T")
_CANCEL: ContextVar[threading.Event | None] = ContextVar("cancel", default=None)
_CONTROL_SECONDS = 300
_PROBE_MB, _MB_PER_WEIGHT_BYTE = 400, 3 / 2**20  # about what a trial needs


class Lab:
    def __init__(self, out: Path, scratch: Scratch, store: Store, options: Options, progress: Progress) -> None:
        self.options, self.budget, self._scheduler = options, Budget(options), Scheduler(options.memory_mb)
        self._out, self._store, self._progress = out, store, progress
        self._runner = Runner(out, scratch, self._scheduler, options, progress)
        self._guard = DeviceGuard(options.max_resets, progress, self._run_control)
        self._journal: Journal | None = None
        self._cache: TrialCache | None = None
        self._trials: dict[int, Trial] = {}
        self._remembered: dict[str, Trial] = {}
        self._crashes: dict[str, tuple[Order, Trial]] = {}  # the quickest of each signature
        self._first_id = iter([1])  # kept for the model's own trial, whatever had to run before it
        self._ids = itertools.count(2)
        self._cancels: list[threading.Event] = []
        self._interrupted = False
        self._stacks: dict[bytes, object] = {}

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

    def remember(self, cache: TrialCache) -> None:
        """Takes results from that cache from here on, and adds to it."""
        self._cache = cache

    def forget(self) -> None:
        """Keeps nothing of this run for the next, whose trials may end otherwise."""
        if self._cache:
            self._cache.forget()

    def prepare(self, setup: Setup) -> None:
        """Starts a probe ahead of need."""
        self._runner.prepare(setup)

    def run(self, order: Order, cancel: threading.Event | None = None) -> Ran:
        """Runs the order, unless its result is remembered. A trial that returns outputs is not, until `settle`."""
        if trial := self._remembered.get(self._key(order)):
            self._note_crash(order, trial)
            return Ran(trial)
        if self._cache and (found := self._cache.recall(order, self._key(order))):
            return self._adopt(order, *found)
        if self.budget.seconds_left <= 0:
            raise OutOfTime
        with self._cancellable(cancel or _CANCEL.get() or threading.Event()) as cancel:
            if not order.target.uses_hardware:
                return self._perform(order, cancel)
            with self._guard.lock:
                self._runner.wait_for_dumps()  # a stuck child holds the device until it is dumped
                self._guard.admit(order.target)
                ran = self._perform(order, cancel)
                self._guard.note(ran.trial, order.target)
                return ran

    def width(self, target: Target) -> int:
        """Returns how many trials on that target can run at once."""
        return self._scheduler.cores if target.toolchain.runs_side_by_side(target) else 1

    @property
    def has_idle_core(self) -> bool:
        return self._scheduler.has_idle_core

    @contextlib.contextmanager
    def given_up_on(self, cancel: threading.Event) -> Iterator[None]:
        """Meanwhile, that event cancels the trials of this thread, also those that a witness starts."""
        if cancel.is_set():
            raise Cancelled
        token = _CANCEL.set(cancel)
        try:
            yield
        finally:
            _CANCEL.reset(token)

    def amend(self, trial: Trial) -> None:
        """Lists a trial with what a later stage showed. What is remembered of it stays as it was."""
        self._trials[trial.id] = trial

    def as_they_end(self, jobs: Iterable[Job[T]], width: int) -> Generator[tuple[int, T], None, None]:
        """Runs steps that are made of trials side by side. Closing the generator gives up the rest."""
        return self._scheduler.as_they_end(jobs, width, self.interrupt)

    def run_all(self, jobs: Iterable[Job[T]], width: int) -> list[T]:
        """Returns the results in the order of the jobs."""
        return [result for _, result in sorted(self.as_they_end(jobs, width), key=lambda entry: entry[0])]

    def settle(self, order: Order, trial: Trial) -> None:
        """Records a trial's last word, which is then remembered and survives the run."""
        self._trials[trial.id] = self._remembered[self._key(order)] = trial
        self._note_crash(order, trial)
        if self._journal:
            self._journal.ended(self._key(order), trial)
        self._keep(order, Ran(trial))

    def dumps(self) -> list[Dump]:
        """Runs the quickest crash of each signature again under a debugger, and waits for all dumps."""
        for order, trial in list(self._crashes.values()) if self.options.dumps else []:
            with contextlib.suppress(UnavailableError, OutOfTime):
                if order.target.uses_hardware:
                    self._runner.wait_for_dumps()
                    self._guard.admit(order.target)
                    self._guard.note(trial, order.target)
                self._runner.dump_crash(order, trial)
        return self._runner.wait_for_dumps()

    def interrupt(self) -> None:
        """Ends every trial that is running, and refuses new ones."""
        self._interrupted = True
        for cancel in list(self._cancels):
            cancel.set()

    def close(self) -> None:
        self.interrupt()
        self._runner.close()
        self._scheduler.close()
        if self._cache:
            self._cache.trim()

    def _key(self, order: Order) -> str:
        """Equal only for trials that nothing known could make end differently."""
        target, options = order.target, self.options
        if (place := msgspec.json.encode(target.flat())) not in self._stacks:
            driver = Inspector.of(target).hardware(target).driver if target.uses_hardware else ""
            self._stacks[place] = Installer.of(target).pip_packages(target), driver
        limits = options.timeout, options.idle, options.memory_mb, options.tolerance
        return hashlib.sha256(msgspec.json.encode([order.digest, self._stacks[place], limits])).hexdigest()[:32]

    @contextlib.contextmanager
    def _cancellable(self, cancel: threading.Event) -> Iterator[threading.Event]:
        self._cancels.append(cancel)
        try:
            if self._interrupted:
                raise Cancelled
            yield cancel
        finally:
            self._cancels.remove(cancel)

    def _perform(self, order: Order, cancel: threading.Event) -> Ran:
        if suspect := self._unrepeated_suspect(order):
            self.settle(order, suspect)
            return Ran(suspect)
        record = self._new_record(order)
        exchange = Exchange(order, self._store.folder, record.id)
        need = _PROBE_MB + _MB_PER_WEIGHT_BYTE * (order.graph.weight_bytes if order.graph else 0)
        for alone in (order.alone, True):
            with self._scheduler.admitted(need, alone) as memory_mb, self._journalled(order, record):
                with self._progress.task(order.purpose):
                    outcome = self._within_budget(order, exchange, memory_mb, cancel, self._out / log_path(record.id))
                if self._interrupted:  # what stopped us may have ended the child too
                    raise Cancelled
            # To outgrow a share of the memory is no failure, so such a trial runs again with all of it.
            if outcome.verdict != "out-of-memory" or memory_mb >= self._scheduler.cap_mb:
                break
        trial = msgspec.structs.replace(record, **msgspec.structs.asdict(outcome))
        outputs = exchange.outputs() if trial.passed and order.wants_outputs else None
        exchange.clear()
        if outputs is None:
            self.settle(order, trial)
        else:
            self._trials[trial.id] = trial
            self._drop(order)
            if not order.original:  # otherwise it has yet to be judged
                self._keep(order, Ran(trial, outputs))
        return Ran(trial, outputs)

    def _keep(self, order: Order, ran: Ran) -> None:
        if self._cache:
            self._cache.keep(order, self._key(order), ran, self._out / log_path(ran.trial.id))

    def _adopt(self, order: Order, earlier: Ran, log: str) -> Ran:
        """Lists a trial of an earlier run among those of this one."""
        record = self._new_record(order)
        own = {name: getattr(record, name) for name in ("id", "started", "purpose", "settings", "log")}
        self._trials[record.id] = trial = msgspec.structs.replace(earlier.trial, remembered=True, **own)
        (self._out / log_path(trial.id)).parent.mkdir(exist_ok=True)
        (self._out / log_path(trial.id)).write_text(log, encoding="utf-8")
        if earlier.outputs is None:
            self.settle(order, trial)
        else:
            self._drop(order)
        return Ran(trial, earlier.outputs)

    def _new_record(self, order: Order) -> Trial:
        """What the journal says of a trial until it ends."""
        number = (order.whole and next(self._first_id, None)) or next(self._ids)
        return Trial(
            id=number,
            verdict="hang",
            started=time.time(),
            purpose=order.purpose,
            settings=order.setup.flat(),
            nodes=order.graph.nodes if order.graph else 0,
            whole=order.whole,
            log=log_path(number),
        )

    def _within_budget(
        self, order: Order, exchange: Exchange, memory_mb: float, cancel: threading.Event, log: Path
    ) -> Outcome:
        if cancel.is_set():  # while it waited for room
            raise Cancelled
        limits, left = self.budget.limits(order, self.trials, memory_mb), max(self.budget.seconds_left, 0)
        if order.conversation:
            left = limits.seconds  # a budget is for searches
        outcome = self._runner.run(order, exchange, replace(limits, seconds=min(limits.seconds, left)), cancel, log)
        if outcome.failed and shutil.disk_usage(self._store.folder).free < 2**20:
            raise OSError(errno.ENOSPC, "the disk is full")  # so the device is not blamed
        if outcome.verdict == "timeout" and left < limits.seconds and any(trial.whole for trial in self.trials):
            raise OutOfTime
        return outcome

    @contextlib.contextmanager
    def _journalled(self, order: Order, record: Trial) -> Iterator[None]:
        if self._journal:
            self._journal.started(self._key(order), record, durably=not order.quick)
        try:
            yield
        except (Cancelled, OutOfTime):
            if not self._interrupted:
                self._drop(order)
            raise

    def _drop(self, order: Order) -> None:
        if self._journal:
            self._journal.dropped(self._key(order))

    def _unrepeated_suspect(self, order: Order) -> Trial | None:
        """A trial during which the whole machine stopped may well stop it again."""
        journal = self._journal
        if not journal or journal.stopped_by_user or not order.target.uses_hardware:
            return None
        suspect = journal.suspects.get(self._key(order))
        if not suspect or self._progress.confirm(f"The last run stopped dead during: {order.purpose}. Try it again?"):
            return None
        reason = "was running when the machine froze, or when npudoctor was killed; it was not repeated"
        return msgspec.structs.replace(suspect, kind=MACHINE_STOPPED, signature=MACHINE_STOPPED, reason=reason)

    def _note_crash(self, order: Order, trial: Trial) -> None:
        earlier = self._crashes.get(trial.signature)
        if trial.verdict == "crash" and (not earlier or trial.seconds < earlier[1].seconds):
            self._crashes[trial.signature] = order, trial

    def _run_control(self, target: Target, operator: str) -> Outcome:
        graph = self._store.save(trivial_model(operator))
        order = Order(graph, Setup(target), "Control model", feeds=[FEED], seconds=_CONTROL_SECONDS)
        with self._cancellable(threading.Event()) as cancel:
            return self._perform(order, cancel).trial
