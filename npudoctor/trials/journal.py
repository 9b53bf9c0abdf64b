"""Each trial, on disk before it starts and when it ends, so that a run survives the machine freezing."""

import itertools
import os
import threading
from pathlib import Path
from typing import Literal

import msgspec

from npudoctor.core.trial import Trial
from npudoctor.files import write_whole
from npudoctor.supervisor.redaction import MARK, secret_settings

FILE = "journal.jsonl"
_START = b'{"event":"run"'


class _Entry(msgspec.Struct, omit_defaults=True):
    event: Literal["run", "start", "end", "dropped", "interrupted", "finished"]
    key: str = ""  # of a trial; for a run, all that must be the same to resume it
    trial: Trial | None = None
    format: int | None = None


class Journal:
    def __init__(self, folder: Path, identity: str) -> None:
        """Goes on with the journal in `folder`, if it is unfinished and has this identity."""
        self._path = folder / FILE
        self._lock = threading.RLock()
        self._closed = False
        entries = self._read()
        resumable = bool(entries) and entries[0].key == identity and entries[-1].event != "finished"
        self.resumed = resumable
        self.finished: dict[str, Trial] = {}
        self.suspects: dict[str, Trial] = {}  # those that were running when the last run stopped
        self.stopped_by_user = resumable and entries[-1].event == "interrupted"
        if not resumable:
            self._remove_logs(entries)
            entries = [_Entry("run", identity, format=1)]
        for before, entry in itertools.pairwise(entries):
            if before.event == "interrupted":  # what was running then did not stop the machine later
                self.suspects.clear()
            self.suspects.pop(entry.key, None)
            if entry.trial:
                (self.suspects if entry.event == "start" else self.finished)[entry.key] = entry.trial
        # Written anew, as a freeze can leave half a line.
        lines = [msgspec.json.encode(entry) + b"\n" for entry in entries]
        write_whole(self._path, b"".join(lines))
        self._first_line = lines[0]

    def started(self, key: str, trial: Trial, durably: bool) -> None:
        self._append(_Entry("start", key, without_secret_settings(trial)), durably)

    def ended(self, key: str, trial: Trial) -> None:
        self.finished[key] = trial
        self._append(_Entry("end", key, without_secret_settings(trial)))

    def dropped(self, key: str) -> None:
        self._append(_Entry("dropped", key))

    def close(self, interrupted: bool) -> None:
        """Writes the last line. A trial that ends later was cut short, so its result is not kept."""
        with self._lock:
            self._append(_Entry("interrupted" if interrupted else "finished"), durably=interrupted)
            self._closed = True

    def _append(self, entry: _Entry, durably: bool = False) -> None:
        with self._lock:
            if self._closed:
                return
            try:
                with self._path.open("ab") as file:
                    file.write(msgspec.json.encode(entry) + b"\n")
                    if durably:
                        file.flush()
                        os.fsync(file.fileno())
            except OSError:  # a trial whose end a full disk swallowed must not look as if it froze the machine
                self._closed = True
                os.truncate(self._path, len(self._first_line))
                raise

    def _read(self) -> list[_Entry]:
        entries = []
        for line in self._path.read_bytes().splitlines() if self._path.exists() else []:
            try:
                entries.append(msgspec.json.decode(line, type=_Entry))
            except (msgspec.DecodeError, UnicodeDecodeError):
                break
        return entries

    def _remove_logs(self, entries: list[_Entry]) -> None:
        for entry in entries:
            if entry.trial:
                (self._path.parent / log_path(entry.trial.id)).unlink(missing_ok=True)


def without_secret_settings(trial: Trial) -> Trial:
    hidden = dict.fromkeys(secret_settings(trial.settings), MARK)
    return msgspec.structs.replace(trial, settings=trial.settings | hidden)


def is_journal(path: Path) -> bool:
    """Says whether the file is a journal of ours, and not another program's of the same name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_START)) == _START


def log_path(trial_id: int) -> str:
    return f"trials/{trial_id:03}.log"
