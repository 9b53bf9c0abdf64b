"""Process trees (Job objects) and stack sizes (the EXE header) on Windows."""

import sys

assert sys.platform == "win32"

import contextlib
import ctypes
import math
import os
import shutil
import subprocess
import threading
import time
import zlib
from collections.abc import Mapping, Sequence
from ctypes import wintypes
from pathlib import Path

import psutil

from npudoctor.errors import UnavailableError
from npudoctor.files import write_whole
from npudoctor.supervisor.executables import with_stack_size
from npudoctor.supervisor.scratch import Scratch

_CREATE_SUSPENDED = 0x4
_PROCESS_SET_QUOTA_AND_TERMINATE = 0x101
# SEM_FAILCRITICALERRORS, SEM_NOOPENFILEERRORBOX and SEM_NOGPFAULTERRORBOX. The last keeps Windows Error Reporting,
# which would upload each crash, away. So the event log seldom names the library, and a rerun under a debugger must.
_NO_ERROR_DIALOGS = 0x8003
_KILL_ON_JOB_CLOSE, _DIE_ON_UNHANDLED_EXCEPTION, _JOB_MEMORY = 0x2000, 0x400, 0x200
_PROCESS_ID_LIST, _COMPLETION_PORT, _EXTENDED_LIMITS = 3, 7, 9  # JOBOBJECTINFOCLASS
_MEMORY_REFUSED = 10  # JOB_OBJECT_MSG_JOB_MEMORY_LIMIT
_CONDA_LIBRARIES = "Library/bin/*.dll"
_COMPANIONS = {".dll", ".cfg", ".xml", ".json", ".manifest"}
_SAY = "import sys; sys.exit(sys.argv[1])"

started_ids: set[int] = set()  # of every process seen in a job, as Windows' event log names a crash by it
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE
_kernel.CreateIoCompletionPort.restype = wintypes.HANDLE
_copying = threading.Lock()


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("unused", ctypes.c_byte * 100),
        ("job_memory", ctypes.c_size_t),
        ("peaks", ctypes.c_size_t * 2),
    )


class _ProcessIds(ctypes.Structure):
    _fields_ = (("assigned", wintypes.DWORD), ("listed", wintypes.DWORD), ("ids", ctypes.c_size_t * 1024))


class ProcessTree:
    """The system ends every process in the job when our handle closes, however we end."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], stack_mb: int | None, scratch: Scratch, stderr: int
    ) -> None:
        _kernel.SetErrorMode(_NO_ERROR_DIALOGS)  # children inherit it
        program, _ = program_with_stack(argv[0], stack_mb, scratch.folder)  # a full disk is not Smart App Control
        try:
            self.process = _start_suspended([program, *argv[1:]], env, stderr)
        except OSError as error:
            if stack_mb:
                what = "a copy with a larger stack (Smart App Control forbids it)"
                raise UnavailableError(f"Windows would not start {what}: {error.strerror}") from error
            # A stand-in says why, so that this is the command's own error, as on Linux.
            why = f"error: {argv[0]} cannot be started: {error.strerror}"
            self.process = _start_suspended([sys.executable, "-I", "-S", "-Xutf8", "-c", _SAY, why], env, stderr)
        started_ids.add(self.process.pid)
        self._job: wintypes.HANDLE | None = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
        self._news = wintypes.HANDLE(_kernel.CreateIoCompletionPort(wintypes.HANDLE(-1), None, None, 1))
        self._was_refused, self._lock = False, threading.RLock()
        self._set(_COMPLETION_PORT, (wintypes.HANDLE * 2)(None, self._news))
        handle = wintypes.HANDLE(_kernel.OpenProcess(_PROCESS_SET_QUOTA_AND_TERMINATE, False, self.process.pid))
        contained = self._limit(math.inf) and _kernel.AssignProcessToJobObject(self._job, handle)
        problem = ctypes.FormatError(ctypes.get_last_error())
        _kernel.CloseHandle(handle)
        if not contained:
            self.process.kill()
            raise UnavailableError(f"Windows would not put the child in a Job object: {problem}")
        psutil.Process(self.process.pid).resume()

    def exit_code(self) -> int | None:
        return self.process.poll()

    def members(self) -> list[psutil.Process]:
        found, members = _ProcessIds(), []
        with self._lock:
            if self._job:
                size = ctypes.sizeof(found)
                _kernel.QueryInformationJobObject(self._job, _PROCESS_ID_LIST, ctypes.byref(found), size, None)
        for pid in found.ids[: found.listed]:
            started_ids.add(pid)
            with contextlib.suppress(psutil.Error):
                if pid != self.process.pid or self.process.poll() is None:
                    members.append(psutil.Process(pid))
        return members

    def cap_memory(self, memory_mb: float) -> bool:
        """Returns whether the system is sure to hold the tree to it. Wine takes the limit and ignores it."""
        self._limit(memory_mb)
        return False

    def hit_memory_cap(self) -> bool:
        """Windows ends no process at the cap. It refuses the memory, and tells us."""
        message, unused = wintypes.DWORD(), ctypes.byref(ctypes.c_size_t())
        with self._lock:
            while self._job and _kernel.GetQueuedCompletionStatus(self._news, ctypes.byref(message), unused, unused, 0):
                self._was_refused |= message.value == _MEMORY_REFUSED
        return self._was_refused

    def kill(self) -> None:
        with self._lock:
            if not self._job:
                return
            _kernel.TerminateJobObject(self._job, 1)
            deadline = time.monotonic() + 10  # until they are gone, their files cannot be deleted
            while (self.process.poll() is None or self.members()) and time.monotonic() < deadline:
                time.sleep(0.01)
            for handle in (self._job, self._news):
                _kernel.CloseHandle(handle)
            self._job = None

    def _limit(self, memory_mb: float) -> bool:
        limits = _ExtendedLimits(flags=_KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)
        if math.isfinite(memory_mb):
            limits.flags, limits.job_memory = limits.flags | _JOB_MEMORY, int(memory_mb * 2**20)
        return self._set(_EXTENDED_LIMITS, limits)

    def _set(self, what: int, value: ctypes.Structure | ctypes.Array[wintypes.HANDLE]) -> bool:
        with self._lock:
            return bool(_kernel.SetInformationJobObject(self._job, what, ctypes.byref(value), ctypes.sizeof(value)))


def _start_suspended(argv: Sequence[str], env: Mapping[str, str], stderr: int) -> subprocess.Popen[bytes]:
    flags = _CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP
    return subprocess.Popen(
        argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, creationflags=flags
    )


def cpu_clocks(process: psutil.Process) -> dict[tuple[int, int], float]:
    """By thread, since Wine misreports another process's total."""
    return {(process.pid, thread.id): thread.user_time + thread.system_time for thread in process.threads()}


def python_with_stack() -> tuple[str, dict[str, str]]:
    """The real interpreter, as a venv's python.exe only launches it, and what a copy of it needs."""
    if "WindowsApps" in Path(sys.base_prefix).parts:
        raise UnavailableError("The Microsoft Store's Python cannot be copied; python.org's can.")
    packages = os.pathsep.join(folder for folder in sys.path if "site-packages" in folder)
    return str(Path(sys.base_prefix, "python.exe")), {"PYTHONHOME": sys.base_prefix, "PYTHONPATH": packages}


def program_with_stack(program: str, stack_mb: int | None, scratch: Path) -> tuple[str, int | None]:
    """What a debugger must start to get that stack, and the stack to give the debugger itself."""
    return str(_copy_with_stack(Path(program), stack_mb, scratch)) if stack_mb else program, None


def _copy_with_stack(program: Path, stack_mb: int, scratch: Path) -> Path:
    folder = scratch / f"stack-{zlib.crc32(bytes(program)):08x}-{stack_mb}"
    copy = folder / program.name
    with _copying:
        if not copy.exists():
            folder.mkdir(exist_ok=True)
            # Through PATH they would lose to System32, which has an onnxruntime.dll of its own.
            for file in (*program.parent.iterdir(), *program.parent.glob(_CONDA_LIBRARIES)):
                if file.suffix.lower() in _COMPANIONS and file.is_file():
                    shutil.copyfile(file, folder / file.name)
            write_whole(copy, with_stack_size(program, stack_mb))
    return copy
