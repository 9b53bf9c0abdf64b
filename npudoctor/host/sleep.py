"""Keeps a laptop awake through a run, and leaves out of the run's time any sleep that comes all the same."""

import contextlib
import ctypes
import sys
import threading
import time
from collections.abc import Iterator

import psutil

_CONTINUOUS, _SYSTEM_REQUIRED, _DISPLAY_REQUIRED = 0x80000000, 0x1, 0x2
_LONGEST_TICK = 15  # seconds; a longer gap between two looks at the clock is sleep


class _Clock:
    """Modern Standby halts our threads and none of Windows' clocks, so only a gap shows it."""

    def __init__(self) -> None:
        self.tickers: set[threading.Event] = set()
        self._seen, self._asleep = time.monotonic(), 0.0
        self._lock = threading.Lock()

    def seconds(self) -> float:
        """Like time.monotonic, less the sleep inside `staying_awake`."""
        with self._lock:
            now = time.monotonic()
            if self.tickers and now - self._seen > _LONGEST_TICK:
                self._asleep += now - self._seen
            self._seen = now
            return now - self._asleep


_clock = _Clock()
awake_seconds = _clock.seconds


@contextlib.contextmanager
def staying_awake() -> Iterator[None]:
    """A closed lid still brings sleep."""

    def tick() -> None:
        while not ended.wait(1):
            awake_seconds()

    awake_seconds()
    _clock.tickers.add(ended := threading.Event())
    threading.Thread(target=tick, daemon=True).start()
    # On a battery, Modern Standby follows a dark screen within minutes, whatever a program asks.
    before = _request(_CONTINUOUS | _SYSTEM_REQUIRED | (_DISPLAY_REQUIRED if _is_on_battery() else 0))
    try:
        yield
    finally:
        _request(_CONTINUOUS | (before & (_SYSTEM_REQUIRED | _DISPLAY_REQUIRED)))  # with ES_USER_PRESENT it would fail
        ended.set()
        _clock.tickers.remove(ended)


def _is_on_battery() -> bool:
    battery = psutil.sensors_battery() if sys.platform == "win32" else None
    return bool(battery and not battery.power_plugged)


def _request(state: int) -> int:
    """Returns what this thread had asked for until now."""
    if sys.platform == "win32":
        return int(ctypes.WinDLL("kernel32").SetThreadExecutionState(ctypes.c_uint(state))) & 0xFFFFFFFF
    return 0
