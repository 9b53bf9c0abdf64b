"""A real accelerator takes one trial at a time, and must prove itself sound after a bad one."""

import sys
import threading
from collections.abc import Callable

from npudoctor.errors import UnavailableError
from npudoctor.progress import Progress
from npudoctor.settings import Settings
from npudoctor.trials.trial import Trial

_RECOVERY = (
    "Restart the computer, or disable and enable the device in Device Manager"
    if sys.platform == "win32"
    else "Restart the computer or, for an NPU, run `sudo modprobe -r intel_vpu && sudo modprobe intel_vpu`"
)


class DeviceStopError(UnavailableError):
    """No more trials may run on the device."""


class DeviceGuard:
    def __init__(self, max_resets: int, progress: Progress, control: Callable[[Settings], Trial]) -> None:
        self.lock = threading.RLock()
        self._cap = self._step = max_resets
        self._progress, self._control = progress, control
        self._resets = 0
        self._in_doubt: Settings | None = None  # of the trial that may have left its device unsound
        self._resumed = False
        self._stopped: str | None = None

    def admit(self, settings: Settings) -> None:
        """Call with the lock held, before each trial."""
        doubted = self._in_doubt or (settings if self._resumed else None)
        if doubted and not self._stopped:
            self._stopped = self._check(doubted)
            self._in_doubt, self._resumed = None, False
        if self._stopped:
            raise DeviceStopError(self._stopped)

    def note(self, trial: Trial, settings: Settings) -> None:
        on_device = trial.stage in ("load", "infer", "benchmark") or settings.runtime == "onnxruntime"
        killed = trial.verdict in ("hang", "timeout", "out-of-memory")
        reset = trial.kind == "device-lost" or (on_device and (killed or trial.verdict == "crash"))
        self._resets += reset
        if killed or reset:
            self._in_doubt = settings

    def doubt(self) -> None:
        """Nothing is known of what happened to the device since the last run."""
        self._resumed = True

    def _check(self, settings: Settings) -> str | None:
        control = self._control(settings)
        if control.failed or (self._in_doubt and not control.passed):  # a device that was there has gone
            return (
                f"The {settings.device} no longer runs even a tiny model, so nothing more that it says can be "
                f"believed. {_RECOVERY}, then run the same command to go on."
            )
        if self._resets and self._resets >= self._cap:
            so_far = f"The trials may have reset the {settings.device} {self._resets} times"
            if not self._progress.confirm(f"{so_far}. Go on?"):
                return f"{so_far}, which is the cap. To go on, run the same command with a higher --max-resets."
            self._cap = self._resets + self._step
        return None
