"""Remembers, from run to run, the trials that met no device."""

import contextlib
import hashlib
import os
import site
import sys
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from npudoctor.core import packages
from npudoctor.core.probing import PROBES
from npudoctor.core.trial import Trial
from npudoctor.trials.journal import without_secret_settings
from npudoctor.trials.order import Order, Ran

MOST_BYTES = 2**28
_MOST_OUTPUT_BYTES = 2**24  # of one trial
_SETTLED = ("pass", "error", "crash", "wrong-result")  # the others follow from how busy the machine was
_DIFFER_BY_SHELL = ("_", "PWD", "OLDPWD", "SHLVL", "PROMPT", "COLUMNS", "LINES")


class _Entry(msgspec.Struct):
    trial: Trial
    log: str
    outputs: list[dict[str, tuple[str, tuple[int, ...], bytes]]]  # the type, shape and data of each


class TrialCache:
    """A file for each trial. It is only a saving, so an entry that cannot be read or written is passed over."""

    def __init__(self, keeps_outputs: bool) -> None:
        """Without `keeps_outputs`, nothing is stored that was computed from the inputs."""
        self._folder, self._keeps_outputs = packages.cache_root() / "trials", keeps_outputs
        self._used: list[Path] = []
        self._is_open = True

    def recall(self, order: Order, key: str) -> tuple[Ran, str] | None:
        """Returns the result and the log."""
        if not self._covers(order):
            return None
        try:
            entry = msgspec.msgpack.decode((path := self._path(key)).read_bytes(), type=_Entry)
            path.touch()
        except (OSError, msgspec.DecodeError):
            return None
        self._used.append(path)
        outputs = [
            {name: np.frombuffer(data, kind).reshape(shape).copy() for name, (kind, shape, data) in feed.items()}
            for feed in entry.outputs
        ]
        return Ran(entry.trial, outputs or None), entry.log

    def keep(self, order: Order, key: str, ran: Ran, log: Path) -> None:
        trial, outputs = ran
        if not self._covers(order) or trial.remembered or trial.verdict not in _SETTLED or trial.kind == "killed":
            return
        size = sum(array.nbytes for feed in outputs or () for array in feed.values())
        if outputs and (size > _MOST_OUTPUT_BYTES or not self._keeps_outputs):
            return
        arrays = [{name: (a.dtype.str, a.shape, a.tobytes()) for name, a in feed.items()} for feed in outputs or ()]
        with contextlib.suppress(OSError):
            text = log.read_text(encoding="utf-8") if log.exists() else ""
            self._folder.mkdir(parents=True, exist_ok=True)
            self._used.append(path := self._path(key))
            path.write_bytes(msgspec.msgpack.encode(_Entry(without_secret_settings(trial), text, arrays)))

    def forget(self) -> None:
        """Removes all that this run used or stored, and takes no more."""
        self._is_open = False
        for path in list(self._used):
            with contextlib.suppress(OSError):
                path.unlink()

    def trim(self) -> None:
        """Removes what was used least lately, until the rest is within the bound."""
        with contextlib.suppress(OSError):
            entries = [(entry.stat(), entry.path) for entry in os.scandir(self._folder)] if self._used else []
            excess = sum(facts.st_size for facts, _ in entries) - MOST_BYTES
            for facts, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
                if excess > 0:
                    Path(path).unlink()
                    excess -= facts.st_size

    def _covers(self, order: Order) -> bool:
        is_offline = order.is_reference or order.target.reach != "run"
        return (
            self._is_open and is_offline and order.target.toolchain.runs_side_by_side(order.target) and not order.timing
        )

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha256(key.encode() + self._surroundings).hexdigest()[:40]

    @cached_property
    def _surroundings(self) -> bytes:
        """Any variable may steer a compiler, and any change to npudoctor or its libraries may change a verdict."""
        variables = {name: value for name, value in os.environ.items() if name not in _DIFFER_BY_SHELL}
        sources = sorted({*Path(__file__).parents[1].rglob("*.py"), *PROBES.glob("*.py")})
        stamps = [(facts.st_size, facts.st_mtime_ns) for facts in map(Path.stat, sources)]
        libraries = [Path(folder).stat().st_mtime_ns for folder in site.getsitepackages() if Path(folder).exists()]
        return hashlib.sha256(ascii([sorted(variables.items()), stamps, libraries, sys.version]).encode()).digest()
