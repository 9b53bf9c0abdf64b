"""linux_keeper.py LINE JANITOR STACK_BYTES CGROUP COMMAND...: the parent of a command, and of all that it orphans.

It sends the command's exit code down the socket LINE. When that closes, however the supervisor went, it ends every
descendant. Until then it holds the pipe JANITOR open, so that no folder is removed while one may still write to it.
"""

import sys

assert sys.platform != "win32"

import contextlib
import ctypes
import os
import resource
import select
import signal
import time

_SET_DEATH_SIGNAL, _SET_SUBREAPER, _SET_PTRACER = 1, 36, 0x59616D61
PATIENCE_SECONDS = 10  # stuck in a driver, a process cannot die


def descendants(root: int) -> list[int]:
    """Asks only `root` and what descends from it."""
    found: list[int] = []
    while pending := [pid for pid in _children(root) if pid not in found]:  # orphans move there while we look
        while pending:
            found.append(pid := pending.pop())
            pending += _children(pid)
    return found


def _children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as listed:
                found += map(int, listed.read().split())
    return found


def become(argv: list[str], tracer: int, stack: int = 0, cgroup: str = "") -> None:
    """Turns a forked process into the command. `tracer` and its descendants may attach to it, under Yama too."""
    try:
        if cgroup:
            _write(f"{cgroup}/cgroup.procs", os.getpid())
        if stack:  # also the default size of every thread's stack
            resource.setrlimit(resource.RLIMIT_STACK, (stack, resource.getrlimit(resource.RLIMIT_STACK)[1]))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the whole model
        if sys.platform == "linux":
            os.setsid()
            _prctl(_SET_PTRACER, tracer)
            with contextlib.suppress(OSError):  # a machine that runs out of memory ends this, not another program
                _write("/proc/self/oom_score_adj", 1000)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"error: {argv[0]} cannot be started: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def _write(path: str, number: int) -> None:
    with open(path, "w") as file:
        file.write(str(number))


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _reap(leader: int, line: int) -> bool:
    """Returns whether any child is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == leader:
                with contextlib.suppress(OSError):
                    os.write(line, b"%d " % os.waitstatus_to_exitcode(ended[1]))
    except ChildProcessError:
        return False
    return True


def _kill_descendants() -> None:
    if sys.platform != "linux":  # macOS hands over no orphans, so there the command stays in our group
        os.killpg(0, signal.SIGKILL)
    for pid in _children(os.getpid()):  # until we reap it, its number is no other's
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    # The rest become our children in turn, unless their parent cannot die. A pidfd names one process for good,
    # so it is safe if its number is still a descendant's once it is open.
    with contextlib.ExitStack() as opened:
        pidfds = {}
        for pid in descendants(os.getpid()):
            with contextlib.suppress(OSError, AttributeError):  # an old kernel, or a Python built for one
                pidfds[pid] = os.pidfd_open(pid)
                opened.callback(os.close, pidfds[pid])
        for pid in pidfds.keys() & descendants(os.getpid()):
            with contextlib.suppress(OSError):
                signal.pidfd_send_signal(pidfds[pid], signal.SIGKILL)


def main(line: int, janitor: int, stack: int, cgroup: str, argv: list[str]) -> None:
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    for ours in (line, janitor):
        os.set_inheritable(ours, False)
    _prctl(_SET_SUBREAPER, 1)
    supervisor = os.getppid()
    if not (leader := os.fork()):
        _prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
        become(argv, supervisor, stack, cgroup)
    os.closerange(0, 3)  # the command's alone, so that they close with it
    waiting = select.poll()
    for source in (line, signals):
        waiting.register(source, select.POLLIN)
    while line not in dict(waiting.poll()) and signal.SIGTERM not in os.read(signals, 4096):
        _reap(leader, line)
    deadline = time.monotonic() + PATIENCE_SECONDS
    _kill_descendants()
    while _reap(leader, line) and time.monotonic() < deadline:
        time.sleep(0.002)
        _kill_descendants()
    with contextlib.suppress(OSError):
        os.rmdir(cgroup)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4], sys.argv[5:])
    os._exit(0)
