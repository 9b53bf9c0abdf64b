"""Writes each model's sample as the program goes, since one that crashes or is killed gets no chance at its end."""

from __future__ import annotations

import atexit
import json
import os
import threading
import time
import zipfile
from pathlib import Path
from typing import Any, Callable

import numpy as np

from .guarding import FOLDER, quietly
from .sampling import Feed, Sampler

_LARGEST_FEED = 2**28  # bytes
_FREE_SECONDS, _SHARE_OF_TIME = 1, 0.1  # for writing; past that, the latest calls wait in memory
_CALLS_NOTED_AT_ONCE = 100
_logs: dict[str, Log] = {}


class Log:
    """The calls that one process makes to one model. `record` reads its note.json."""

    def __init__(self, model: str) -> None:
        self._model, self._folder = model, FOLDER / f"{time.time_ns()}-{os.getpid()}-{os.urandom(4).hex()}"
        self._folder.mkdir()
        self._sampler, self._lock = Sampler(), threading.Lock()
        self._waiting: dict[int, Feed] = {}
        self._written: dict[int, int] = {}  # with the number of values of each
        self._skipped = ""
        self._start, self._spent = time.monotonic(), 0.0
        self._flush()

    def skip(self, reason: str) -> None:
        with self._lock:
            if not self._skipped:
                self._skipped = reason
                self._flush()

    def calling(self, given: dict[str, Any]) -> Callable[[dict[str, Any]], None] | None:
        """Returns what to tell the outputs to. A call that raises an error is kept only if none ever succeeds."""
        feed = _numbers(given)
        if len(feed) < len(given):
            self.skip(f"the input {min(given.keys() - feed.keys())!r} is not a tensor of ordinary numbers")
        elif sum(array.nbytes for array in feed.values()) > _LARGEST_FEED:
            self.skip("a call's inputs were over the limit of 256 MB")
        else:
            with self._lock:
                if not self._sampler.calls:
                    self._write(1, feed)
                    self._note()
            return lambda outputs: self._called(feed, _numbers(outputs))
        return None

    def _called(self, feed: Feed, outputs: Feed) -> None:
        with self._lock:
            sampler = self._sampler
            sampler.add(feed, outputs)
            wanted = sampler.kept | ({sampler.calls} if sampler.may_start_a_run else set())
            self._waiting = {call: arrays for call, arrays in self._waiting.items() if call in wanted}
            if sampler.calls in wanted:
                self._waiting[sampler.calls] = {name: array.copy() for name, array in feed.items()}
            is_due = sampler.calls <= _CALLS_NOTED_AT_ONCE or not sampler.kept.isdisjoint(self._waiting)
            if is_due and self._spent < _FREE_SECONDS + _SHARE_OF_TIME * (time.monotonic() - self._start):
                self._flush()

    def close(self) -> None:
        with self._lock, quietly():
            self._flush()

    def _flush(self) -> None:
        start, kept = time.monotonic(), self._sampler.kept
        try:
            for call in kept.intersection(self._waiting):
                self._write(call, self._waiting.pop(call))
            dropped = [call for call in self._written if kept and call not in kept]
            for call in dropped:
                del self._written[call]
            self._note()
            for call in dropped:
                (self._folder / f"{call}.npz").unlink()
        finally:
            self._spent += time.monotonic() - start

    def _write(self, call: int, feed: Feed) -> None:
        """numpy's own savez cannot save an array that is called "file"."""
        with zipfile.ZipFile(self._folder / "partial", "w") as archive:
            for name, array in feed.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, array, allow_pickle=False)
        (self._folder / "partial").replace(self._folder / f"{call}.npz")
        self._written[call] = sum(int(array.size) for array in feed.values())

    def _note(self) -> None:
        sampler = self._sampler
        run = [call for call in sampler.run if call in self._written]
        note = {"model": self._model, "calls": sampler.calls, "values": self._written, "skipped": self._skipped}
        note.update(run=run if len(run) > 1 else [], fed_back=sampler.fed_back)
        (self._folder / "partial").write_bytes(json.dumps(note).encode())
        (self._folder / "partial").replace(self._folder / "note.json")


def log_of(model: str) -> Log:
    """Returns this process's log for a model's file."""
    return _logs.get(model) or _logs.setdefault(model, Log(model))


def own_copy(name: str) -> Path:
    """Returns where to save a model that has no file of its own."""
    (folder := FOLDER / "models").mkdir(exist_ok=True)
    return folder / name


def _numbers(values: dict[str, Any]) -> Feed:
    arrays = {name: np.asarray(value) for name, value in values.items() if isinstance(value, (np.ndarray, np.generic))}
    return {name: array for name, array in arrays.items() if array.dtype.kind in "fiub" and array.dtype.isbuiltin != 2}


@atexit.register
def _close_all() -> None:
    for log in list(_logs.values()):
        log.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_logs.clear)
