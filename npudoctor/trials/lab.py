"""The one gate through which every trial goes: it runs, remembers and journals them."""

import contextlib
import errno
import itertools
import json
import os
import shutil
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from npudoctor.errors import UnavailableError
from npudoctor.models.feeds import make_feeds
from npudoctor.models.loading import load_model
from npudoctor.models.store import Store
from npudoctor.progress import Progress
from npudoctor.settings import DEFAULT_MODEL, Options, Settings
from npudoctor.supervisor.child import Cancelled, Child, Command
from npudoctor.supervisor.dumps import Dump, Dumper
from npudoctor.supervisor.outcome import Outcome
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.watchdog import Limits
from npudoctor.trials.allowance import Allowance
from npudoctor.trials.device_guard import DeviceGuard, DeviceStopError
from npudoctor.trials.exchange import Exchange
from npudoctor.trials.journal import Journal, log_path
from npudoctor.trials.probe_pool import ProbePool
from npudoctor.trials.trial import Plan, Trial

MACHINE_STOPPED = "machine-stopped"


class OutOfTime(Exception):
    """The run's budget is spent."""


class Lab:
    def __init__(self, out: Path, scratch: Scratch, options: Options, progress: Progress) -> None:
        self.out, self.progress, self.scratch = out, progress, scratch
        self.store = Store(scratch.folder, progress)
        self.allowance = Allowance(options)
        self.probes = ProbePool(scratch, progress)
        self.trials: list[Trial] = []
        self.journal: Journal | None = None
        self.dumper = Dumper(out, scratch, self.allowance.memory_mb, options.dumps)
        self._guard = DeviceGuard(options.max_resets, progress, self._control)
        self._known: dict[str, Trial] = {}
        self._crashes: dict[str, tuple[Plan, Trial]] = {}  # the quickest of each signature
        self._ids = itertools.count(1)
        self._cancels: set[threading.Event] = set()
        self._closed = False

    def open_journal(self, identity: str) -> Journal:
        """Resumes the run in the output folder, if it is unfinished and has this identity."""
        self.journal = journal = Journal(self.out, identity)
        self._known |= {key: trial for key, trial in journal.finished.items() if trial.verdict != "unavailable"}
        self.trials = [*journal.finished.values(), *self.trials]
        earlier = [*self.trials, *journal.suspects.values()]
        self._ids = itertools.count(max((trial.id for trial in earlier), default=0) + 1)
        if journal.resumed and earlier:
            self._guard.doubt()
        return journal

    def run(self, plan: Plan, cancel: threading.Event | None = None) -> Trial:
        if plan.lasting and plan.key in self._known:
            return self._noted(plan, self._known[plan.key])
        if self.allowance.seconds_left <= 0:
            raise OutOfTime
        cancel = cancel or threading.Event()
        self._cancels.add(cancel)
        try:
            if self._closed:
                raise Cancelled
            if not (plan.graph and plan.settings.uses_hardware):
                return self._perform(plan, cancel)
            with self._guard.lock:
                self.dumper.results()  # a stuck child holds the device until it is dumped
                self._guard.admit(plan.settings)
                trial = self._perform(plan, cancel)
                self._guard.note(trial, plan.settings)
                return trial
        finally:
            self._cancels.discard(cancel)

    def as_they_end(self, plans: Iterable[Plan]) -> Generator[tuple[int, Trial], None, None]:
        """Runs plans side by side, and yields each trial with its plan's index. Closing it gives up the rest."""
        cancel, running = threading.Event(), dict[Future[Trial], int]()
        waiting, width = enumerate(plans), self.allowance.workers
        with ThreadPoolExecutor(width) as pool:
            try:
                while True:
                    while len(running) < width and (entry := next(waiting, None)):
                        width = 1 if entry[1].alone else self.allowance.workers
                        running[pool.submit(self.run, entry[1], cancel)] = entry[0]
                    if not running:
                        return
                    # In steps, as Windows delivers no Ctrl+C to an endless wait.
                    for job in wait(running, 0.2, FIRST_COMPLETED).done:
                        yield running.pop(job), job.result()
            except KeyboardInterrupt:
                self._closed = True
                raise
            finally:
                cancel.set()

    def run_all(self, plans: Iterable[Plan]) -> list[Trial]:
        return [trial for _, trial in sorted(self.as_they_end(plans), key=lambda entry: entry[0])]

    def dumps(self) -> list[Dump]:
        """Runs the quickest crash of each signature again under a debugger, and waits for all dumps."""
        self.probes.close()
        for plan, trial in list(self._crashes.values()) if self.allowance.options.dumps else []:
            with contextlib.suppress(DeviceStopError, UnavailableError, OutOfTime):
                if plan.settings.uses_hardware:
                    self.dumper.results()
                    self._guard.admit(plan.settings)
                    self._guard.note(trial, plan.settings)
                request = self.store.folder / f"request-{trial.id}.json"
                request.write_text(json.dumps(Exchange(plan, self.store.folder, trial.id).request()))
                command = self.probes.command(plan.settings)
                self.dumper.take_crash(replace(command, argv=[*command.argv, str(request)]), trial)
        return self.dumper.results()

    def relative_path(self, path: Path) -> str:
        """As the report gives it. Windows has no relative path to another drive."""
        same_drive = path.absolute().drive == self.out.absolute().drive
        return Path(os.path.relpath(path, self.out) if same_drive else path.absolute()).as_posix()

    def close(self) -> None:
        self._closed = True
        for cancel in list(self._cancels):
            cancel.set()
        self.dumper.close()
        self.probes.close()

    def _perform(self, plan: Plan, cancel: threading.Event) -> Trial:
        nodes = plan.graph.nodes if plan.graph else 0
        about: dict[str, Any] = {"purpose": plan.purpose, "settings": plan.settings.flat(), "whole": plan.whole}
        about |= {"id": next(self._ids), "nodes": nodes}
        trial = self._unrepeated_suspect(plan)
        if trial is None:
            limits, exchange = self.allowance.limits(plan, self.trials), Exchange(plan, self.store.folder, about["id"])
            with self.allowance.room_for(plan), self._journalled(plan, about), self.progress.task(plan.purpose):
                left = max(self.allowance.seconds_left, 0)
                outcome, log = self._ask(plan, exchange, replace(limits, seconds=min(limits.seconds, left)), cancel)
                if outcome.failed and shutil.disk_usage(self.scratch.folder).free < 2**20:
                    raise OSError(errno.ENOSPC, "the disk is full")  # so the device is not blamed
                if outcome.verdict == "timeout" and left < limits.seconds and any(t.nodes for t in self.trials):
                    raise OutOfTime
            trial = Trial(**msgspec.structs.asdict(outcome), **about, log=self.keep_log(about["id"], log))
            if trial.passed and plan.judge:
                plan.judge(trial, exchange.outputs())
            exchange.clear()
        self.trials.append(trial)
        if self.journal and plan.lasting:
            self._known[plan.key] = trial
            self.journal.ended(plan.key, trial)
        return self._noted(plan, trial)

    @contextlib.contextmanager
    def _journalled(self, plan: Plan, about: dict[str, Any]) -> Iterator[None]:
        journal = self.journal if plan.lasting else None
        if journal:
            journal.started(plan.key, Trial(verdict="hang", started=time.time(), **about), not plan.quick)
        try:
            yield
        except (Cancelled, OutOfTime):
            if journal and not self._closed:
                journal.dropped(plan.key)
            raise

    def _unrepeated_suspect(self, plan: Plan) -> Trial | None:
        """A trial during which the whole machine stopped may well stop it again."""
        journal = self.journal
        if not journal or journal.stopped_by_user or not plan.settings.uses_hardware:
            return None
        suspect = journal.suspects.get(plan.key)
        if not suspect or self.progress.confirm(f"The last run stopped dead during: {plan.purpose}. Try it again?"):
            return None
        reason = "was running when the machine froze, or when npudoctor was killed; it was not repeated"
        return msgspec.structs.replace(suspect, kind=MACHINE_STOPPED, signature=MACHINE_STOPPED, reason=reason)

    def _ask(self, plan: Plan, exchange: Exchange, limits: Limits, cancel: threading.Event) -> tuple[Outcome, str]:
        if plan.command:
            with Child(Command(plan.command, reports=False), self.scratch) as child:
                child.close_input()
                return child.watch(limits, cancel), child.log.text()
        settings = plan.settings.without_graph()
        shares = plan.quick and not settings.uses_hardware
        with contextlib.ExitStack() as cleanup:
            try:
                probe = self.probes.take(settings, may_be_used=shares)
                cleanup.enter_context(probe.child)
                if plan.quick and settings.uses_hardware:  # trials queue for the device, so cores are idle
                    self.probes.prepare(settings)
                outcome = probe.ask(exchange.request(), limits, cancel)
            except Cancelled:
                if not probe.asked and not self._closed:  # still starting, and good for the next trial
                    cleanup.pop_all()
                    self.probes.give_back(probe, settings)
                raise
            except UnavailableError as error:
                return Outcome(verdict="unavailable", kind="unavailable", reason=str(error)), ""
            log = probe.child.log.text()
            if outcome.passed and shares:
                cleanup.pop_all()
                self.probes.give_back(probe, settings)
            elif outcome.verdict in ("hang", "timeout") and not plan.quick:
                cleanup.pop_all()
                self.dumper.take_stuck(probe.child, outcome)
            return outcome, log

    def keep_log(self, number: int, text: str) -> str:
        path = self.out / log_path(number)
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return log_path(number)

    def _noted(self, plan: Plan, trial: Trial) -> Trial:
        if trial.verdict == "crash" and not plan.command:
            earlier = self._crashes.get(trial.signature)
            if not earlier or trial.seconds < earlier[1].seconds:
                self._crashes[trial.signature] = plan, trial
        return trial

    def _control(self, settings: Settings) -> Trial:
        plain = settings.without_graph().changed({"properties": {}, "stack_mb": None, "cache": False})
        graph = load_model(DEFAULT_MODEL).graph(plain, self.store)
        feeds = make_feeds(graph.proto.graph, plain)[:1]
        plan = Plan(graph, plain, "Control model", feeds=feeds, seconds=300, lasting=False)
        return self._perform(plan, threading.Event())
