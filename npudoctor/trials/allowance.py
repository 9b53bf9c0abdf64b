"""How much time and memory a trial gets, and how many run at once."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psutil

from npudoctor.settings import Options
from npudoctor.supervisor.watchdog import Limits
from npudoctor.trials.trial import Plan, Trial

_IDLE, _QUICK_IDLE = 15, 3
_DEVICE_IDLE = 75  # the Linux driver gives an inference 60 s before it resets the device
_DEVICE_STAGES = ("devices", "load", "infer", "benchmark")
_BASE_SECONDS = 600  # healthy compiles of nearly ten minutes are reported


def memory_cap(options: Options) -> float:
    memory = psutil.virtual_memory()
    return options.memory_mb or max(1024, min(0.75 * memory.total, memory.available - 2**29) / 2**20)


class Allowance:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.memory_mb = memory_cap(options)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.workers = min(cores, 8)
        self._deadline = time.monotonic() + options.budget
        self._reserved: list[float] = []
        self._freed = threading.Condition()

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @contextmanager
    def at_most(self, share: float) -> Iterator[None]:
        """Keeps the rest of what is left of the budget for later."""
        held = max(self.seconds_left, 0) * (1 - share)
        self._deadline -= held
        try:
            yield
        finally:
            self._deadline += held

    def limits(self, plan: Plan, seen: Sequence[Trial]) -> Limits:
        hardware = plan.settings.uses_hardware
        idle = self.options.idle or (_QUICK_IDLE if plan.quick and not hardware else _IDLE)
        # ONNX Runtime loads the model onto the device while it compiles.
        waiting = (*_DEVICE_STAGES, *(["compile"] if plan.settings.runtime == "onnxruntime" else []))
        by_stage = dict.fromkeys(waiting, self.options.idle or _DEVICE_IDLE) if hardware else {}
        seconds = plan.seconds or self.options.timeout or self._seconds(plan, seen)
        if plan.command:  # it may be waiting on another machine
            idle = self.options.idle or seconds
        return Limits(seconds, self.memory_mb, idle, by_stage)

    @contextmanager
    def room_for(self, plan: Plan) -> Iterator[None]:
        """Waits until there is memory for the trial. One always may run."""
        need = 400 + 3 * (plan.graph.weight_bytes if plan.graph else 0) / 2**20
        with self._freed:
            self._freed.wait_for(lambda: not self._reserved or sum(self._reserved) + need <= self.memory_mb)
            self._reserved.append(need)
        try:
            yield
        finally:
            with self._freed:
                self._reserved.remove(need)
                self._freed.notify_all()

    def _seconds(self, plan: Plan, seen: Sequence[Trial]) -> float:
        if not plan.graph:
            return 60
        # Half the budget stays for finding out why, should this one never end.
        by_size = min(_BASE_SECONDS + plan.graph.weight_bytes / 2**20 + plan.graph.nodes / 20, self.options.budget / 2)
        where = plan.settings.device, plan.settings.platform
        alike = [
            trial.seconds
            for trial in seen
            if trial.verdict in ("pass", "crash")
            and trial.nodes >= plan.graph.nodes / 2
            and (trial.settings.get("device"), trial.settings.get("platform")) == where
        ]
        return min(by_size, max(60 if plan.quick else 300, 10 * max(alike))) if alike else by_size
