"""Starts probes, ahead of need where it can: importing a runtime takes longer than a small compile."""

import json
import threading
from dataclasses import dataclass
from typing import Any

from npudoctor.core import packages
from npudoctor.core.installer import Installer
from npudoctor.core.setups import Setup
from npudoctor.core.target import Target
from npudoctor.errors import UnavailableError
from npudoctor.progress import Progress
from npudoctor.supervisor.child import Child, Command
from npudoctor.supervisor.outcome import Outcome
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.watchdog import Limits

_IMPORT_SECONDS, _IMPORT_IDLE = 300, 60  # a virus scanner reads each new library first
_STARTING_MB = 150  # what a probe that is still importing will soon hold


@dataclass
class Probe:
    child: Child
    asked: bool = False
    last_used_for: Target | None = None

    def ask(self, request: dict[str, Any], limits: Limits, cancel: threading.Event, may_go_on: bool = False) -> Outcome:
        if not self.asked:
            ready = self.child.watch(Limits(_IMPORT_SECONDS, limits.memory_mb, _IMPORT_IDLE), cancel)
            if ready.failed and self.child.command.stack_mb:
                raise UnavailableError(f"The probe does not start with that stack size: {ready.reason or ready.status}")
            if not ready.passed:
                return ready
        self.asked = True
        self.child.log.clear()
        self.child.send(json.dumps(request).encode() + b"\n")
        return self.child.watch(limits, cancel, may_go_on=may_go_on)


class ProbePool:
    def __init__(self, scratch: Scratch, progress: Progress, idle_mb: float, accepts_licences: bool = False) -> None:
        """`idle_mb`: the most memory that the waiting probes may hold together."""
        self._idle_mb = idle_mb
        self._scratch, self._progress, self._accepts_licences = scratch, progress, accepts_licences
        self._waiting: list[Probe] = []
        self._lock = threading.Lock()

    def command(self, setup: Setup) -> Command:
        """Returns how to start the probe, after fetching the packages that it needs."""
        target, installer = setup.target, Installer.of(setup.target)
        if (licence := installer.licence(target)) and installer.downloads(target):
            packages.require_consent(licence, self._accepts_licences, self._progress)
        return target.toolchain.command(target, installer.fetch(target, self._progress), setup.stack_mb)

    def prepare(self, setup: Setup) -> None:
        """Makes sure that an unused probe is on its way."""
        command = self.command(setup)
        with self._lock:
            if any(probe.child.command == command and not probe.last_used_for for probe in self._waiting):
                return
        self._keep(Probe(Child(command, self._scratch)))

    def take(self, setup: Setup, may_be_used: bool) -> Probe:
        """A used probe has only ever passed or refused a graph, and only on the same target."""
        command = self.command(setup)
        with self._lock:
            for history in (setup.target, None) if may_be_used else (None,):
                for probe in self._waiting:
                    if probe.child.command == command and probe.last_used_for == history and probe.child.is_alive:
                        self._waiting.remove(probe)
                        return probe
        return Probe(Child(command, self._scratch))

    def give_back(self, probe: Probe, setup: Setup) -> None:
        probe.last_used_for = setup.target if probe.asked else None
        self._keep(probe)

    def close(self) -> None:
        self._trim(0)

    def _keep(self, probe: Probe) -> None:
        with self._lock:
            self._waiting.append(probe)
        self._trim(self._idle_mb)

    def _trim(self, memory_mb: float) -> None:
        """Ends the probes that have waited longest, until the others fit."""
        surplus = []
        with self._lock:
            sizes = [max(probe.child.memory_mb(), _STARTING_MB) for probe in self._waiting]
            while sum(sizes) > memory_mb:
                del sizes[0]
                surplus.append(self._waiting.pop(0))
        for probe in surplus:
            probe.child.kill()
