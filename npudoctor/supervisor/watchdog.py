"""Decides from samples whether a child is stuck, swelling or merely slow. No I/O, no clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from npudoctor.supervisor.outcome import Sample, Verdict

_BUSY_SHARE = 0.02  # of one core; timers and polling threads of an idle process stay below it
_MEMORY_STEP_MB = 1
_MAX_SAMPLES = 240


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_mb: float
    idle: float  # how long a child may do nothing
    idle_by_stage: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Alarm:
    verdict: Verdict
    kind: str
    reason: str


def over_the_cap(limits: Limits) -> Alarm:
    return Alarm("out-of-memory", "out-of-memory", f"passed the memory cap of {limits.memory_mb:,.0f} MB")


class Watchdog:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.samples: list[Sample] = []
        self.idle_seconds = 0.0
        self._spacing = 0.0
        self._active: Sample | None = None  # when it last did anything
        self._advanced: Sample | None = None  # when it last did anything but burn CPU

    def observe(self, sample: Sample, stage: str, spoke: bool) -> Alarm | None:
        """`spoke`: since the last sample it wrote a log line or an event, or had a right to wait."""
        self._keep(sample)
        advanced, active = self._advanced or sample, self._active or sample
        if spoke or abs(sample.memory_mb - advanced.memory_mb) > _MEMORY_STEP_MB:
            advanced = active = sample
        elapsed = sample.seconds - active.seconds
        if sample.cpu_seconds - active.cpu_seconds > _BUSY_SHARE * max(elapsed, 2):
            active = sample
        self._advanced, self._active = advanced, active
        self.idle_seconds = sample.seconds - active.seconds

        if sample.memory_mb > self.limits.memory_mb:
            return over_the_cap(self.limits)
        at_limit = sample.seconds >= self.limits.seconds
        # At a limit shorter than the grace, a child that is not waiting on a device is judged now.
        mostly_idle = stage not in self.limits.idle_by_stage and self.idle_seconds > max(2, sample.seconds / 2)
        if self.idle_seconds >= self.limits.idle_by_stage.get(stage, self.limits.idle) or (at_limit and mostly_idle):
            return Alarm("hang", "deadlock", f"used no CPU and said nothing for {self.idle_seconds:.0f} s")
        return self._timeout(sample, advanced) if at_limit else None

    def _timeout(self, sample: Sample, advanced: Sample) -> Alarm:
        stalled = sample.seconds - advanced.seconds
        if self.idle_seconds > sample.seconds / 2:
            return Alarm("timeout", "waiting", f"was still waiting after {sample.seconds:.0f} s")
        if stalled > sample.seconds / 2:
            reason = f"kept the CPU busy for {stalled:.0f} s with no change in memory or logs"
            return Alarm("timeout", "busy-loop", reason)
        return Alarm("timeout", "slow", f"was still working after {sample.seconds:.0f} s")

    def _keep(self, sample: Sample) -> None:
        if not self.samples or sample.seconds - self.samples[-1].seconds >= self._spacing:
            self.samples.append(sample)
        if len(self.samples) > _MAX_SAMPLES:
            self.samples = self.samples[::2]
            self._spacing = sample.seconds / len(self.samples)
