"""janitor.py FOLDER: once its parent is gone, however it went, ends its children and removes FOLDER."""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path

OWNER_VARIABLE = "NPUDOCTOR_OWNER"


def kill_owned(token: str) -> None:
    """Ends the processes that inherited our token, which finds those that left their group too."""
    if sys.platform == "win32":
        return  # the Job object has done it
    mark = f"{OWNER_VARIABLE}={token}".encode()
    for _ in range(50):  # one may fork while we look
        found = False
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if mark in environ.read_bytes():
                    os.kill(int(environ.parent.name), signal.SIGKILL)
                    found = True
        if not found:
            return
        time.sleep(0.01)


def main(folder: Path) -> None:
    sys.stdin.buffer.read()
    kill_owned(folder.name)
    for _ in range(50):  # Windows keeps a dying process's files for a moment
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.2)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
