"""How much time is left for the run, and how much of it a trial gets."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from npudoctor.core.options import Options
from npudoctor.core.trial import Trial
from npudoctor.host.sleep import awake_seconds
from npudoctor.supervisor.watchdog import Limits
from npudoctor.trials.order import Order

_IDLE, _QUICK_IDLE = 15, 3
_DEVICE_IDLE = 75  # the Linux driver gives an inference 60 s before it resets the device
_BASE_SECONDS = 600  # healthy compiles of nearly ten minutes are reported


class OutOfTime(Exception):
    """The run's budget is spent."""


class Budget:
    def __init__(self, options: Options) -> None:
        self.options = options
        self._deadline = awake_seconds() + options.budget

    @property
    def seconds_left(self) -> float:
        return self._deadline - awake_seconds()

    @contextmanager
    def at_most(self, share: float, seconds: float = math.inf) -> Iterator[None]:
        """Keeps the rest of what is left of the budget for later."""
        left = max(self.seconds_left, 0)
        held = left - min(left * share, seconds)
        self._deadline -= held
        try:
            yield
        finally:
            self._deadline += held

    def limits(self, order: Order, seen: Sequence[Trial], memory_mb: float) -> Limits:
        target, hardware = order.target, order.target.uses_hardware
        if order.conversation:  # the user's own program may run for ever, and may be waiting on a device
            return Limits(self.options.timeout or math.inf, memory_mb, self.options.idle or _DEVICE_IDLE)
        idle = self.options.idle or (_QUICK_IDLE if order.quick and not hardware else _IDLE)
        waiting = ("devices", *target.toolchain.device_stages(target))
        by_stage = dict.fromkeys(waiting, self.options.idle or _DEVICE_IDLE) if hardware else {}
        by_stage["import"] = self.options.idle or _DEVICE_IDLE  # a virus scanner may be reading new libraries
        seconds = order.seconds or self.options.timeout or self._seconds(order, seen)
        return Limits(seconds, memory_mb, idle, by_stage)

    def _seconds(self, order: Order, seen: Sequence[Trial]) -> float:
        assert order.graph
        # Half the budget stays for finding out why, should this one never end.
        by_size = min(
            _BASE_SECONDS + order.graph.weight_bytes / 2**20 + order.graph.nodes / 20, self.options.budget / 2
        )
        if order.target.reach == "simulate":  # which is up to 500 times slower than the CPU
            return self.options.budget / 2
        where = order.target.device, order.target.platform, order.target.toolchain.runtime
        alike = [
            trial.seconds
            for trial in seen
            if trial.verdict in ("pass", "crash")
            and trial.nodes >= order.graph.nodes / 2
            and tuple(map(trial.settings.get, ("device", "platform", "runtime"))) == where
        ]
        return min(by_size, max(60 if order.quick else 300, 10 * max(alike))) if alike else by_size
