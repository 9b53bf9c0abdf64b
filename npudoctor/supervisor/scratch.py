"""A temporary folder that goes, with our children, even if we are killed."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

import psutil

from npudoctor.supervisor import janitor
from npudoctor.supervisor.janitor import OWNER_VARIABLE

__all__ = ["OWNER_VARIABLE", "Scratch"]

_PREFIX = "npudoctor-scratch-"
_OWNER_FILE = "owner"


class Scratch:
    def __init__(self) -> None:
        _sweep()
        self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self.token = self.folder.name
        (self.folder / _OWNER_FILE).write_text(f"{os.name} {os.getpid()}")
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._janitor.communicate()


def _sweep() -> None:
    """Removes what a run left when the whole machine froze, janitor and all."""
    for owner in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_OWNER_FILE}"):
        try:
            system, pid = owner.read_text().split()
            if system == os.name and not psutil.pid_exists(int(pid)):
                shutil.rmtree(owner.parent, ignore_errors=True)
        except (OSError, ValueError):
            continue
