"""Starts probes, ahead of need where it can: importing a runtime takes longer than a small compile."""

import json
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npudoctor.errors import UnavailableError
from npudoctor.progress import Progress
from npudoctor.settings import Settings
from npudoctor.supervisor.child import Child, Command
from npudoctor.supervisor.outcome import Outcome
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.system import python_with_stack
from npudoctor.supervisor.watchdog import Limits
from npudoctor.trials.releases import package_folders

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, beside it in a checkout.
PROBES = next(folder for folder in (_PACKAGE / "probes", _PACKAGE.parent / "probes") if folder.is_dir())
_IMPORT_SECONDS, _IMPORT_IDLE = 300, 60  # a virus scanner reads each new library first
_MOST_WAITING = 6


@dataclass
class Probe:
    child: Child
    asked: bool = False
    last_used_for: Settings | None = None

    def ask(self, request: dict[str, Any], limits: Limits, cancel: threading.Event) -> Outcome:
        if not self.asked:
            ready = self.child.watch(Limits(_IMPORT_SECONDS, limits.memory_mb, _IMPORT_IDLE), cancel)
            if ready.failed and self.child.command.stack_mb:
                raise UnavailableError(f"Python does not start with that stack size: {ready.reason or ready.status}")
            if not ready.passed:
                return ready
        self.asked = True
        self.child.log.clear()
        self.child.send(json.dumps(request).encode() + b"\n")
        return self.child.watch(limits, cancel)


class ProbePool:
    def __init__(self, scratch: Scratch, progress: Progress) -> None:
        self._scratch, self._progress = scratch, progress
        self._waiting: list[Probe] = []
        self._lock = threading.Lock()

    def command(self, settings: Settings) -> Command:
        python, needs = python_with_stack() if settings.stack_mb else (sys.executable, {})
        folders = [PROBES, *package_folders(settings, self._progress), needs.get("PYTHONPATH"), os.getenv("PYTHONPATH")]
        env = {
            **needs,
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, folders))),
            "PYTHONIOENCODING": "utf-8",
            "OPENBLAS_NUM_THREADS": "1",
        }
        return Command([python, str(PROBES / "probe.py"), settings.runtime], env, settings.stack_mb)

    def prepare(self, settings: Settings) -> None:
        """Makes sure that an unused probe is on its way."""
        command = self.command(settings)
        with self._lock:
            if any(probe.child.command == command and not probe.last_used_for for probe in self._waiting):
                return
        self._keep(Probe(Child(command, self._scratch)))

    def take(self, settings: Settings, may_be_used: bool) -> Probe:
        """A used probe has only ever passed, and only with the same settings."""
        command = self.command(settings)
        with self._lock:
            for history in (settings, None) if may_be_used else (None,):
                for probe in self._waiting:
                    if probe.child.command == command and probe.last_used_for == history:
                        self._waiting.remove(probe)
                        return probe
        return Probe(Child(command, self._scratch))

    def give_back(self, probe: Probe, settings: Settings) -> None:
        probe.last_used_for = settings if probe.asked else None
        self._keep(probe)

    def close(self, keep: int = 0) -> None:
        with self._lock:
            surplus = [self._waiting.pop(0) for _ in range(len(self._waiting) - keep)]
        for probe in surplus:
            probe.child.kill()

    def _keep(self, probe: Probe) -> None:
        with self._lock:
            self._waiting.append(probe)
        self.close(keep=_MOST_WAITING)
