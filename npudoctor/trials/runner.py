"""Carries out one order in a child: a probe that takes requests, or the user's own program."""

import contextlib
import json
import threading
from dataclasses import replace
from pathlib import Path

from npudoctor.core.options import Options
from npudoctor.core.setups import Setup
from npudoctor.core.trial import Trial
from npudoctor.errors import UnavailableError
from npudoctor.files import write_whole
from npudoctor.progress import Progress
from npudoctor.supervisor.child import Cancelled, Child, Command
from npudoctor.supervisor.dumps import Dump, Dumper
from npudoctor.supervisor.outcome import Outcome
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.watchdog import Limits
from npudoctor.trials.exchange import Exchange
from npudoctor.trials.order import Order
from npudoctor.trials.probe_pool import ProbePool
from npudoctor.trials.scheduler import Scheduler

_LONGEST_RERUN = 600  # seconds, of the user's own program


class Runner:
    def __init__(self, out: Path, scratch: Scratch, scheduler: Scheduler, options: Options, progress: Progress) -> None:
        self._scratch, self._options, self._progress = scratch, options, progress
        self._probes = ProbePool(scratch, progress, scheduler.idle_mb, options.accept_licence)
        self._dumper = Dumper(out, scratch, scheduler.cap_mb, options.dumps)
        self._closed = False
        self._has_seen_failure = False

    def prepare(self, setup: Setup) -> None:
        if self._probes.command(setup).reports:
            self._probes.prepare(setup)

    def run(self, order: Order, exchange: Exchange, limits: Limits, cancel: threading.Event, log: Path) -> Outcome:
        """Writes the child's output to `log`, even if the trial is interrupted."""
        try:
            command = self._probes.command(order.setup)
            if command.reports:
                return self._ask_probe(order, exchange, limits, cancel, log)
            return self._run_program(order, command, limits, cancel, log)
        except UnavailableError as error:
            return Outcome(verdict="unavailable", kind="unavailable", reason=str(error))

    def dump_crash(self, order: Order, trial: Trial) -> None:
        """Starts a rerun under a debugger."""
        command = self._probes.command(order.setup)
        if command.reports:
            request = self._scratch.folder / f"request-{trial.id}.json"
            request.write_text(json.dumps(Exchange(order, self._scratch.folder, trial.id).request()))
            self._dumper.take_crash(replace(command, argv=[*command.argv, str(request)]), trial)
        elif order.conversation and can_rerun(order, trial):
            self._progress.finding("Running it once more, with the same input, under a debugger, for a dump.")
            self._dumper.take_crash(command, trial, order.conversation.typed)

    def wait_for_dumps(self) -> list[Dump]:
        return self._dumper.results()

    def close(self) -> None:
        self._closed = True
        self._dumper.close()
        self._probes.close()

    def _ask_probe(
        self, order: Order, exchange: Exchange, limits: Limits, cancel: threading.Event, log: Path
    ) -> Outcome:
        shares = order.quick and not order.target.uses_hardware
        probe = self._probes.take(order.setup, may_be_used=shares)
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(probe.child)
            # A device leaves the cores idle. And after one failure many trials follow, of which many end their probe.
            if order.target.uses_hardware or (self._has_seen_failure and not probe.asked and not order.is_reference):
                self._probes.prepare(order.setup)
            try:
                outcome = probe.ask(exchange.request(), limits, cancel, may_go_on=shares)
            except Cancelled:
                if not probe.asked and not self._closed:  # still starting, and good for the next trial
                    cleanup.pop_all()
                    self._probes.give_back(probe, order.setup)
                raise
            _keep(log, probe.child)
            self._has_seen_failure |= outcome.failed and not order.is_reference
            if shares and (outcome.passed or (outcome.verdict == "error" and probe.child.is_alive)):
                cleanup.pop_all()
                self._probes.give_back(probe, order.setup)
            elif outcome.verdict in ("hang", "timeout") and not order.quick:
                cleanup.pop_all()
                self._dumper.take_stuck(probe.child, outcome)
            return outcome

    def _run_program(
        self, order: Order, command: Command, limits: Limits, cancel: threading.Event, log: Path
    ) -> Outcome:
        talk = order.conversation
        if order.graph:
            command = replace(command, argv=[word.replace("{}", str(order.graph.path)) for word in command.argv])
            limits = replace(limits, idle=self._options.idle or limits.seconds)  # it may wait on another machine
        with contextlib.ExitStack() as cleanup:
            child = cleanup.enter_context(Child(command, self._scratch, talk.echo if talk else None))
            try:
                if talk:
                    outcome = talk.watch(child, limits)
                else:
                    child.close_input()
                    outcome = child.watch(limits, cancel)
            finally:
                _keep(log, child)
            if talk and outcome.verdict in ("hang", "timeout"):
                cleanup.pop_all()
                self._dumper.take_stuck(child, outcome)
            return outcome


def can_rerun(order: Order, trial: Trial) -> bool:
    """Says whether the user's program was brief enough to be run again for a dump."""
    return bool(order.conversation and order.conversation.can_replay) and trial.seconds <= _LONGEST_RERUN


def _keep(log: Path, child: Child) -> None:
    log.parent.mkdir(exist_ok=True)
    write_whole(log, child.secrets.text(child.log.text()).encode())
