"""A cgroup (v2) for each child, where one is delegated to us, so that the kernel holds it to its memory."""

import sys

assert sys.platform != "win32"

import contextlib
import functools
import math
import os
import re
import tempfile
import threading
from pathlib import Path

from npudoctor.supervisor.linux_keeper import descendants

_ROOT, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_claiming = threading.Lock()


class Cgroup:
    """The child's keeper puts it there, and removes the folder."""

    def __init__(self, parent: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="child-", dir=parent))
        (self.folder / "memory.oom.group").write_text("1")
        with contextlib.suppress(OSError):  # a kernel may have no swap
            (self.folder / "memory.swap.max").write_text("0")

    def cap(self, memory_mb: float) -> None:
        (self.folder / "memory.max").write_text("max" if math.isinf(memory_mb) else str(int(memory_mb * 2**20)))

    def was_hit(self) -> bool:
        """`oom` counts our own limit. `oom_kill` would count a machine that is full, too."""
        with contextlib.suppress(OSError):
            return bool(re.search(r"^oom [1-9]", (self.folder / "memory.events").read_text(), re.M))
        return False


def new_cgroup() -> Cgroup | None:
    with _claiming, contextlib.suppress(OSError):
        return Cgroup(parent) if (parent := _delegated()) else None
    return None


@functools.cache
def _delegated() -> Path | None:
    """Our own cgroup, made ready for children, if systemd has marked it as ours and no stranger is in it.

    The right to write shows nothing: root has it everywhere, and a user has it for the terminal's cgroup.
    """
    with contextlib.suppress(OSError):
        if sys.platform != "linux" or not (found := re.search(r"^0::/(.*)", _MEMBERSHIP.read_text(), re.M)):
            return None
        own = _ROOT / found[1]
        if os.getxattr(own, "user.delegate") != b"1" or "memory" not in (own / "cgroup.controllers").read_text():
            return None
        inside = set(map(int, (own / "cgroup.procs").read_text().split()))
        if inside <= {os.getpid(), *descendants(os.getpid())}:
            (own / "supervisor").mkdir(exist_ok=True)
            for pid in inside:  # a cgroup that hands its memory down may hold no process itself
                (own / "supervisor" / "cgroup.procs").write_text(str(pid))
            (own / "cgroup.subtree_control").write_text("+memory")
            return own
    return None
