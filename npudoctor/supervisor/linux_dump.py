"""Native stacks on Linux, from an existing tool. A crash is caught first, with ptrace."""

import sys

assert sys.platform != "win32"

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from npudoctor.supervisor.blame import STACK_BYTES, Region, blame
from npudoctor.supervisor.classify import decode_exit
from npudoctor.supervisor.linux_keeper import become

SUFFIX = ".stacks.txt"
_CONTINUE, _DETACH, _GET_SIGINFO, _SEIZE = 7, 17, 0x4202, 0x4206
_FOLLOW_FORKS_AND_THREADS = 0b1110
_WAIT_FOR_THREADS = 0x40000000
_FATAL = {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP}
_GUARD_BYTES = 64 * 1024  # a fault this close to the stack pointer is the stack's end
_MAX_OUTPUT = 2**20
_TOOLS = (
    ["eu-stack", "-m", "-n", "64", "-p"],
    ["gdb", "-batch", "-nx", "-iex", "set debuginfod enabled off", "-ex", "thread apply all bt 64", "-p"],
    [sys.executable, "-m", "pystack", "remote", "--native-all", "--no-color"],
)

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = (ctypes.c_long,) * 4


def dump_process(pid: int, path: Path) -> None:
    process = os.open(f"/proc/{pid}", os.O_RDONLY)  # it stays with this one, should another get the number
    for tool in _TOOLS:
        if shutil.which(tool[0]) and os.access("stat", os.F_OK, dir_fd=process):
            env = {**os.environ, "DEBUGINFOD_URLS": ""}  # no symbol servers
            stacks = subprocess.run([*tool, str(pid)], capture_output=True, env=env, check=False).stdout
            if b"#0" in stacks or b"(C)" in stacks:
                path.write_bytes(stacks[:_MAX_OUTPUT])
                return
    raise OSError("no tool could read the stacks; install elfutils or gdb")


def dump_crash(argv: Sequence[str], path: Path, found: Callable[[str, str | None], None]) -> bool:
    """Returns whether it crashed."""
    traced, tell = os.pipe()
    if not (leader := os.fork()):
        os.read(traced, 1)
        become(list(argv), tracer=os.getppid())
    # A tracer is a thread: when it ends, the rest of the tracee is let go for the stack tool.
    with ThreadPoolExecutor(1) as tracer:
        pid = tracer.submit(_run_to_fault, leader, tell, found).result()
    if pid:
        dump_process(pid, path)
    return bool(pid)


def _run_to_fault(leader: int, tell: int, found: Callable[[str, str | None], None]) -> int | None:
    if _libc.ptrace(_SEIZE, leader, 0, _FOLLOW_FORKS_AND_THREADS):
        raise OSError(f"ptrace is not allowed here ({os.strerror(ctypes.get_errno())})")
    os.write(tell, b".")
    while True:
        thread, status = os.waitpid(-1, _WAIT_FOR_THREADS)
        if not os.WIFSTOPPED(status):
            if thread == leader:
                return None
            continue
        received = 0 if status >> 16 else os.WSTOPSIG(status)
        if received in _FATAL:
            found(*_examine(thread, received))
            group = Path(f"/proc/{thread}/status").read_text().split("Tgid:")[1].split()[0]
            _libc.ptrace(_DETACH, thread, 0, signal.SIGSTOP)
            return int(group)
        _libc.ptrace(_CONTINUE, thread, 0, received)


def _examine(thread: int, received: int) -> tuple[str, str | None]:
    proc = Path(f"/proc/{thread}")
    pointer, counter = (int(word, 16) for word in (proc / "syscall").read_text().split()[-2:])
    siginfo = (ctypes.c_uint64 * 16)()
    _libc.ptrace(_GET_SIGINFO, thread, 0, ctypes.addressof(siginfo))
    overflow = received == signal.SIGSEGV and abs(siginfo[2] - pointer) < _GUARD_BYTES
    regions = []
    for line in (proc / "maps").read_text(errors="replace").splitlines():
        span, access, *_, name = line.split(None, 5)
        if "x" in access and name.startswith("/"):
            start, end = (int(address, 16) for address in span.split("-"))
            regions.append(Region(start, end, Path(name).name))
    stack = b""
    with (proc / "mem").open("rb", buffering=0) as memory:
        for offset in range(0, STACK_BYTES, 4096):
            with contextlib.suppress(OSError):  # the guard page, or past the top
                stack += os.pread(memory.fileno(), 4096, (pointer & ~7) + offset)
    kind = "stack-overflow" if overflow else decode_exit(-received)[1]
    return kind or "", blame(counter, stack, regions, overflow)
