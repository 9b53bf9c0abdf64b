"""The supervisor ends all that descends from a child, touches nothing else, and holds each child to its memory."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from support import ROOT, WINDOWS, eventually, is_gone, linux_only

from npudoctor.supervisor.child import Child, Command
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.watchdog import Limits

# It leaves its session, its parent and its environment behind.
DAEMON = "(setsid env -i /bin/sh -c 'echo $$; exec sleep 600' &)"
HOLDS = "import sys, time; held = b'x' * {} * 2**20; print(flush=True); time.sleep(600)"


def shell(script, scratch):
    child = Child(Command(["sh", "-c", script], reports=False), scratch)
    assert eventually(lambda: child.log.text().endswith("\n"))
    return child


def holding(megabytes, scratch):
    child = Child(Command([sys.executable, "-S", "-c", HOLDS.format(megabytes)], reports=False), scratch)
    assert eventually(lambda: child.log.total)
    return child


@linux_only
def test_a_daemon_that_hides_goes_with_its_child_and_another_childs_stays(scratch):
    with shell(DAEMON, scratch) as other:
        with shell(DAEMON, scratch) as child:
            assert child.watch(Limits(60, 1000, 60)).info["children_ended"]
        assert is_gone(int(child.log.text())) and not is_gone(int(other.log.text()))


@linux_only
def test_a_child_goes_with_its_scratch_folder():
    with Scratch() as scratch:
        child = shell(DAEMON, scratch)
    assert is_gone(int(child.log.text())) and not scratch.folder.exists()


@linux_only
def test_a_killed_supervisor_leaves_no_daemon_and_no_folder_that_one_kept_making():
    script = (
        "import time, test_containment as t; scratch = t.Scratch()\n"
        "child = t.shell(f'{t.DAEMON}; while :; do mkdir -p {scratch.folder}/a; done', scratch)\n"
        "print(child.log.text().strip(), scratch.folder, flush=True); time.sleep(600)"
    )
    env = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"}
    with subprocess.Popen([sys.executable, "-c", script], env=env, stdout=subprocess.PIPE, text=True) as parent:
        daemon, folder = parent.stdout.readline().split()
        family = psutil.Process(parent.pid).children()
        parent.kill()
    assert eventually(lambda: all(is_gone(member.pid) for member in family))
    assert is_gone(int(daemon)) and not Path(folder).exists()


@linux_only
def test_the_supervisor_reads_only_its_descendants_and_signals_nobody():
    script = """
import os, re, sys, test_containment as t
seen, signalled = set(), []
def note(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and (found := re.match(r"/proc(/\\d+|$)", str(arguments[0]))):
        seen.add(found[1])
    if event in ("os.kill", "os.killpg"):
        signalled.append(arguments)
sys.addaudithook(note)
with t.Scratch() as scratch, t.shell("echo $PPID $$; sleep 0.6 & echo $! >&2", scratch) as child:
    assert child.watch(t.Limits(60, 1000, 60), waits_for_children=True).passed
assert seen and seen <= {f"/{pid}" for pid in (os.getpid(), *child.log.text().split())}, seen
assert not signalled
"""
    env = os.environ | {"PYTHONPATH": os.pathsep.join([os.getenv("PYTHONPATH", ""), str(ROOT), str(ROOT / "tests")])}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)


@linux_only
@pytest.mark.parametrize(
    ("ending", "code"), [("exit 137", 137), ("kill -9 $$", -9), ("kill -9 0", -9), ("kill -USR1 $$", -10)]
)
def test_the_exit_status_is_the_commands_own(ending, code, scratch):
    with shell(f"(exit 3 &) | cat; echo; {ending}", scratch) as child:  # an orphan ends first
        assert child.watch(Limits(60, 1000, 60)).exit_code == code


@linux_only
@pytest.mark.parametrize("how", ["SIGTERM", "SIGKILL"])
def test_a_command_does_not_outlive_its_keeper(how, scratch):
    with shell("echo $PPID $$; exec sleep 600", scratch) as child:
        keeper, command = map(int, child.log.text().split())
        assert keeper != os.getpid()
        os.kill(keeper, signal.Signals[how])
        assert child.watch(Limits(60, 1000, 60)).kind == "killed" and eventually(lambda: is_gone(command))


@linux_only
def test_a_full_machine_would_end_the_child_first(scratch):
    with shell("cat /proc/self/oom_score_adj", scratch) as child:
        assert child.log.text() == "1000\n"


def test_an_idle_childs_memory_is_known_and_each_watch_has_its_own_cap(scratch):
    with holding(100, scratch) as child:
        assert 100 < child.memory_mb() < 200
        assert child.watch(Limits(0.5, 1000, 60)).verdict == "timeout"
        outcome = child.watch(Limits(60, 50, 60))
        assert (outcome.verdict, outcome.hit_our_cap) == ("out-of-memory", True)
    assert child.memory_mb() == 0


@pytest.mark.skipif(not WINDOWS, reason="Windows only")
def test_the_job_gets_the_cap_and_a_refusal_is_our_doing(scratch, monkeypatch):
    """Wine enforces no limit, so the test posts what Windows would."""
    from npudoctor.supervisor.windows import _kernel

    given, real = [], _kernel.SetInformationJobObject

    def set_information(job, what, value, size):
        given.append((what, bytes(value._obj)))
        return real(job, what, value, size)

    with holding(1, scratch) as child:
        monkeypatch.setattr(_kernel, "SetInformationJobObject", set_information)
        assert _kernel.PostQueuedCompletionStatus(child._tree._news, 10, None, None)
        outcome = child.watch(Limits(60, 300, 60))
    ((what, limits),) = given  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    flags, job_memory = int.from_bytes(limits[16:20], "little"), int.from_bytes(limits[120:128], "little")
    assert (what, len(limits), flags & 0x2200, job_memory) == (9, 144, 0x2200, 300 * 2**20)
    assert (outcome.verdict, outcome.hit_our_cap) == ("out-of-memory", True)


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Plain files, laid out as the cgroup that `systemd-run --scope -p Delegate=yes` gives."""
    from npudoctor.supervisor import linux_cgroups

    (own := tmp_path / "run.scope").mkdir()
    (own / "cgroup.controllers").write_text("cpu memory pids\n")
    (own / "cgroup.procs").write_text(f"{os.getpid()}\n")
    (tmp_path / "membership").write_text("0::/run.scope\n")
    try:
        os.setxattr(own, "user.delegate", b"1")
    except OSError:
        pytest.skip("needs a file system with extended attributes")
    monkeypatch.setattr(linux_cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(linux_cgroups, "_MEMBERSHIP", tmp_path / "membership")
    linux_cgroups._delegated.cache_clear()
    yield own
    linux_cgroups._delegated.cache_clear()


@linux_only
def test_a_delegated_cgroup_gets_each_cap_and_its_kill_is_our_doing(cgroup, scratch):
    with holding(100, scratch) as child:
        (box,) = cgroup.glob("child-*")
        assert (cgroup / "supervisor/cgroup.procs").read_text() == str(os.getpid())
        assert (cgroup / "cgroup.subtree_control").read_text() == "+memory"
        assert int((box / "cgroup.procs").read_text()) == child.main_pid()
        (box / "memory.events").write_text("max 7\noom 0\noom_kill 0\n")
        assert child.watch(Limits(0.5, 50, 60)).verdict == "timeout"  # that is the kernel's to judge
        assert int((box / "memory.max").read_text()) == 50 * 2**20

        def kill_as_the_kernel_would():
            (box / "memory.events").write_text("max 9\noom 1\noom_kill 1\n")
            os.kill(child.main_pid(), signal.SIGKILL)

        (kernel := threading.Timer(0.1, kill_as_the_kernel_would)).start()
        outcome = child.watch(Limits(60, 40, 60))
        kernel.join()
        assert (outcome.verdict, outcome.hit_our_cap) == ("out-of-memory", True) and "40 MB" in outcome.reason


@linux_only
@pytest.mark.parametrize(
    "spoil",
    [
        lambda own: os.removexattr(own, "user.delegate"),
        lambda own: (own / "cgroup.procs").write_text(f"{os.getpid()}\n{os.getppid()}\n"),
        lambda own: (own / "cgroup.controllers").write_text("pids\n"),
    ],
    ids=["only writable", "shared with a stranger", "no memory controller"],
)
def test_any_other_cgroup_is_left_alone_and_memory_is_polled(spoil, cgroup, scratch):
    spoil(cgroup)
    with holding(100, scratch) as child:
        assert child.watch(Limits(60, 50, 60)).hit_our_cap
    assert sorted(path.name for path in cgroup.iterdir()) == ["cgroup.controllers", "cgroup.procs"]
