"""A temporary folder that goes, with our children, even if we are killed."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Self

import filelock

from npudoctor.errors import InputError
from npudoctor.supervisor import janitor
from npudoctor.text import is_unicode

_PREFIX = "npudoctor-scratch-"
_LOCK = f"lock-{os.name}"  # Wine's locks and Linux's do not see each other
_YOUNG_SECONDS, _ABANDONED_SECONDS = 10, 3600


class Scratch:
    def __init__(self, parent: Path | None = None) -> None:
        """`parent`: where it lies, if not among the system's temporary files."""
        place = (parent or Path(tempfile.gettempdir())).absolute()
        if not (parent or is_unicode(place)):
            raise InputError(f"No runtime can open files in {place}, as its name is no UTF-8. Set TMPDIR to another.")
        _sweep(place)
        # On Windows, mkdtemp tries for hours in a folder that denies it, and what it makes is for its maker alone.
        self.folder = place / f"{_PREFIX}{uuid.uuid4().hex[:10]}"
        self.folder.mkdir(0o777 if parent else 0o700)
        self._ending = contextlib.ExitStack()
        with contextlib.suppress(OSError):  # a network drive may have no locks
            self._ending.enter_context(filelock.FileLock(self.folder / _LOCK, thread_local=False))
        detached = 0
        if sys.platform == "win32":  # so that neither Ctrl+C nor closing the console reaches it
            detached = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", janitor.__file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            creationflags=detached,
        )
        assert self._janitor.stdin
        self.janitor_pipe = self._janitor.stdin.fileno()  # if we are killed, it waits for all who hold this

    def before_removal(self, end: Callable[[], None]) -> None:
        self._ending.callback(end)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._ending.close()
        self._janitor.communicate(b".")


def _sweep(parent: Path) -> None:
    """Removes what a run left when the whole machine froze, janitor and all."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if _is_abandoned(folder):
                shutil.rmtree(folder, ignore_errors=True)


def _is_abandoned(folder: Path) -> bool:
    """Raises filelock.Timeout, an OSError, if its run is alive."""
    age = time.time() - folder.stat().st_mtime
    if not (folder / _LOCK).exists():  # Windows let the janitor delete only a part
        return age > _ABANDONED_SECONDS
    with filelock.FileLock(folder / _LOCK, blocking=False):
        return age > _YOUNG_SECONDS  # a new one is not locked at once
