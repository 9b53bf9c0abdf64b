"""A real accelerator takes one trial at a time, and must prove itself sound after a bad one."""

import threading
from collections.abc import Callable
from dataclasses import replace

import msgspec

from npudoctor.core.target import Target
from npudoctor.core.toolchain import Inspector
from npudoctor.errors import UnavailableError
from npudoctor.graph.trivial import OPERATORS
from npudoctor.progress import Progress
from npudoctor.supervisor.outcome import Outcome

Control = Callable[[Target, str], Outcome]  # runs a graph of that one operator
_KILLED = ("hang", "timeout", "out-of-memory")


class DeviceStopError(UnavailableError):
    """No more trials may run on the device."""


def may_have_reset(outcome: Outcome, target: Target) -> bool:
    """A crash in a compile resets nothing, though some runtimes also load the model at that stage."""
    is_in_compiler = outcome.stage == "compile" or outcome.kind == "stack-overflow"  # some compile as they first infer
    ended_badly = outcome.verdict in _KILLED or (outcome.verdict == "crash" and not is_in_compiler)
    on_device = outcome.stage in target.toolchain.device_stages(target)
    return target.uses_hardware and (outcome.kind == "device-lost" or (on_device and ended_badly))


def _may_have_harmed(outcome: Outcome, target: Target) -> bool:
    """Such a crash is not counted, but it could have been the driver's, so the device is checked."""
    is_plain_recursion = (outcome.kind, outcome.stage) == ("stack-overflow", "compile")
    on_device = outcome.stage in target.toolchain.device_stages(target)
    return outcome.verdict in _KILLED or (outcome.verdict == "crash" and on_device and not is_plain_recursion)


class DeviceGuard:
    """The control model is a trivial graph that the device was seen to pass before anything else ran on it."""

    def __init__(self, max_resets: int, progress: Progress, control: Control) -> None:
        self.lock = threading.RLock()
        self._cap = self._step = max_resets
        self._progress, self._control = progress, control
        self._resets = 0
        self._controls: dict[bytes, tuple[Target, str] | None] = {}  # by device: what it passed
        self._in_doubt: Target | None = None  # of the trial that may have left its device unsound
        self._stopped: str | None = None

    def admit(self, target: Target) -> None:
        """Raises DeviceStopError unless a trial may run. Call it with the lock held."""
        if self._in_doubt and not self._stopped:
            self._stopped = self._recheck(self._in_doubt) or self._at_cap(self._in_doubt)
            self._in_doubt = None
        if not self._stopped and _device(target) not in self._controls:
            self._stopped = self._choose_control(target)
        if self._stopped:
            raise DeviceStopError(self._stopped)

    def note(self, outcome: Outcome, target: Target) -> None:
        reset = may_have_reset(outcome, target)
        self._resets += reset
        if reset or _may_have_harmed(outcome, target):
            self._in_doubt = target

    def _choose_control(self, target: Target) -> str | None:
        plain = replace(target, options={}, cache=False)
        self._controls[_device(target)] = None
        for operator in OPERATORS[:2]:
            outcome = self._control(plain, operator)
            if outcome.passed:
                self._controls[_device(target)] = plain, operator
            if not outcome.failed:
                return None
            if may_have_reset(outcome, target) and (outcome.verdict == "hang" or outcome.kind == "device-lost"):
                return _dead(target, "does not run")
        return None  # the model's own trial will show how it fails

    def _recheck(self, target: Target) -> str | None:
        control = self._controls.get(_device(target))
        if control and not self._control(*control).passed:
            return _dead(target, "no longer runs")
        return None

    def _at_cap(self, target: Target) -> str | None:
        if self._resets and self._resets >= self._cap:
            so_far = f"The trials may have reset the {target.device} {self._resets} times"
            if not self._progress.confirm(f"{so_far}. Go on?"):
                return f"{so_far}, which is the cap. To go on, run the same command with a higher --max-resets."
            self._cap = self._resets + self._step
        return None


def _device(target: Target) -> bytes:
    return msgspec.json.encode([target.device, target.toolchain.implementation(target)])


def _dead(target: Target, verb: str) -> str:
    return (
        f"The {target.device} {verb} even a tiny model, so nothing more that it says can be believed. "
        f"{Inspector.of(target).hardware(target).recovery}, then run the same command to go on."
    )
