"""Process trees and stack sizes on Linux."""

import sys

assert sys.platform != "win32"

import contextlib
import resource
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from npudoctor.errors import UnavailableError
from npudoctor.supervisor import linux_keeper
from npudoctor.supervisor.linux_cgroups import new_cgroup
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.wine import STATUS_BY_LAST_BYTE, UNDER_WINE


class ProcessTree:
    """`process` is the tree's keeper, with the command's streams. Only the keeper sends signals."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], stack_mb: int | None, scratch: Scratch, stderr: int
    ) -> None:
        stack = 0 if UNDER_WINE in env else (stack_mb or 0) * 2**20  # an EXE's header has its own
        hard_limit = resource.getrlimit(resource.RLIMIT_STACK)[1]
        if hard_limit != resource.RLIM_INFINITY and stack > hard_limit:
            raise UnavailableError(f"This account may not have stacks over {hard_limit // 2**20} MB (ulimit -Hs).")
        self._statuses = STATUS_BY_LAST_BYTE if UNDER_WINE in env else {}
        self._cgroup = new_cgroup()
        self._exit_code: int | None = None
        self._killed, self._lock = False, threading.Lock()
        self._line, theirs = socket.socketpair()
        self._line.setblocking(False)
        with theirs:
            pipes = theirs.fileno(), scratch.janitor_pipe
            words = *map(str, (*pipes, stack, self._cgroup.folder if self._cgroup else "")), *argv
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", linux_keeper.__file__, *words],
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
                pass_fds=pipes,
            )

    def exit_code(self) -> int | None:
        """That of the command itself. If the keeper is gone without a word, it took the command with it."""
        with self._lock, contextlib.suppress(BlockingIOError):
            if self._exit_code is None:
                said = [] if self._killed else self._line.recv(64).split()
                code = int(said[0]) if said else -signal.SIGKILL
                self._exit_code = self._statuses.get(code, code)
        return self._exit_code

    def members(self) -> list[psutil.Process]:
        members: list[psutil.Process] = []
        with self._lock:  # the keeper's number is its own until `kill` reaps it
            if self._killed:
                return []
            if sys.platform != "linux":
                return psutil.Process(self.process.pid).children(recursive=True)
            for pid in linux_keeper.descendants(self.process.pid):
                with contextlib.suppress(psutil.Error):
                    members.append(psutil.Process(pid))
        return members

    def cap_memory(self, memory_mb: float) -> bool:
        """Returns whether the system is sure to hold the tree to it."""
        if self._cgroup:
            with contextlib.suppress(OSError):
                self._cgroup.cap(memory_mb)
                return True
        return False

    def hit_memory_cap(self) -> bool:
        return bool(self._cgroup and self._cgroup.was_hit())

    def kill(self) -> None:
        with self._lock:
            self._killed = True
            with contextlib.suppress(OSError):
                self._line.shutdown(socket.SHUT_RDWR)  # a fork of the user's program may hold a copy of it
            self._line.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(2 * linux_keeper.PATIENCE_SECONDS)


def cpu_clocks(process: psutil.Process) -> dict[tuple[int, int], float]:
    times = process.cpu_times()
    return {(process.pid, 0): times.user + times.system + times.children_user + times.children_system}


def python_with_stack() -> tuple[str, dict[str, str]]:
    """The interpreter to start when the stack size is to change, and the environment that it needs."""
    return sys.executable, {}


def program_with_stack(program: str, stack_mb: int | None, scratch: Path) -> tuple[str, int | None]:
    """What a debugger must start to get that stack, and the stack to give the debugger itself."""
    return program, stack_mb  # the limit is inherited
