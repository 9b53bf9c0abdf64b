import os
import struct
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest
from faults import EXPECTED, command_for, limits_for, provoke
from support import ROOT, WINDOWS, eventually, is_gone

from npudoctor.supervisor.capture import KEPT_BYTES
from npudoctor.supervisor.child import Cancelled, Child, Command
from npudoctor.supervisor.classify import Ending, classify, decode_exit
from npudoctor.supervisor.dumps import Dumper
from npudoctor.supervisor.outcome import Outcome, Sample
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.watchdog import Alarm, Limits, Watchdog


@pytest.mark.parametrize("fault", EXPECTED)
def test_each_fault_is_told_apart_and_leaves_nothing(fault, native, scratch):
    outcome, child = provoke(fault, native.library, scratch)
    assert (outcome.verdict, outcome.kind, outcome.stage) == (*EXPECTED[fault], "compile")
    assert len(child.log.text()) < 2 * KEPT_BYTES + 100
    if fault.startswith("fork"):
        assert eventually(lambda: is_gone(outcome.info["grandchild"]))


def test_a_larger_stack_reaches_a_native_thread(native, scratch):
    forty_mb = "40000"
    assert provoke("overflow", native.library, scratch, forty_mb, stack_mb=16)[0].kind == "stack-overflow"
    assert provoke("overflow", native.library, scratch, forty_mb, stack_mb=64)[0].passed


def test_children_and_files_go_when_the_supervisor_is_killed(native):
    script = (
        "import sys; sys.path[:0] = sys.argv[2:]\n"
        "from faults import *; from npudoctor.supervisor.scratch import Scratch; import time\n"
        "scratch = Scratch(); child = Child(command_for('fork-deadlock', sys.argv[1]), scratch)\n"
        "while 'grandchild' not in child.log.text(): time.sleep(0.1)\n"
        "print(child.log.text().split()[-1], scratch.folder, flush=True); time.sleep(600)"
    )
    argv = [sys.executable, "-c", script, native.library, ROOT, ROOT / "tests"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as parent:
        try:
            grandchild, folder = parent.stdout.readline().strip().split(" ", 1)
            assert Path(folder).is_dir() and not is_gone(int(grandchild))
        finally:
            parent.kill()
    assert eventually(lambda: is_gone(int(grandchild)) and not Path(folder).exists())


def test_what_a_frozen_machine_left_is_swept_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with Scratch() as live:
        stale, foreign = tmp_path / "npudoctor-scratch-old", tmp_path / "npudoctor-scratch-mine"
        stale.mkdir(), foreign.mkdir()
        (stale / f"lock-{os.name}").touch()
        for folder in (stale, foreign, live.folder):
            os.utime(folder, (time.time() - 60,) * 2)
        with Scratch():
            assert (stale.exists(), foreign.exists(), live.folder.exists()) == (False, True, True)


def minidump_streams(data):
    count, directory = struct.unpack_from("II", data, 8)
    entries = (struct.unpack_from("III", data, directory + 12 * index) for index in range(count))
    return {kind: offset for kind, _, offset in entries}


@pytest.mark.parametrize("fault", ["segfault", "overflow"])
def test_a_crash_dump_names_the_library(fault, native, scratch, tmp_path):
    outcome, child = provoke(fault, native.library, scratch)
    dumper = Dumper(tmp_path, scratch, 2000)
    dumper.take_crash(child.command, outcome)
    dumper.take_crash(child.command, outcome)
    (dump,) = dumper.results()
    assert (dump.problem, dump.kind, dump.library) == (None, outcome.kind, native.library.name)
    data = (tmp_path / dump.path).read_bytes()
    if WINDOWS:
        (code,) = struct.unpack_from("I", data, minidump_streams(data)[6] + 8)  # the exception stream
        assert decode_exit(code)[1] == outcome.kind
    else:
        assert (b"segfault" if fault == "segfault" else b"recurse") in data


@pytest.mark.parametrize(("is_probe", "is_named"), [(True, True), (False, False)])
def test_a_probes_crash_that_skips_a_rerun_still_gets_its_library(is_probe, is_named, native, scratch, tmp_path):
    dumper = Dumper(tmp_path, scratch, 2000)
    command = replace(command_for("segfault-later", native.library, str(tmp_path / "ran")), reports=is_probe)
    dumper.take_crash(command, Outcome(verdict="crash", kind="access-violation"))
    assert (dumper.results()[0].library == native.library.name) == is_named


def test_a_hung_child_is_dumped_and_then_killed(native, scratch, tmp_path):
    child = Child(command_for("deadlock", native.library), scratch)
    outcome, pid = child.watch(limits_for("deadlock")), child.main_pid()
    dumper = Dumper(tmp_path, scratch, 2000)
    dumper.take_stuck(child, outcome)
    data = (tmp_path / dumper.results()[0].path).read_bytes()
    assert data.startswith(b"MDMP") if WINDOWS else b"PyThread_acquire_lock" in data
    assert eventually(lambda: is_gone(pid))


def test_a_fault_seen_only_under_the_debugger_is_no_finding(native, scratch, tmp_path):
    aborted, _ = provoke("abort", native.library, scratch)
    dumper = Dumper(tmp_path, scratch, 2000)
    dumper.take_crash(command_for("segfault", native.library), aborted)
    (dump,) = dumper.results()
    assert (dump.path, dump.library) == (None, None) and "another way" in dump.problem


HANDLED = 'Windows fatal exception: access violation\n\nCurrent thread 0x01 (most recent call first):\n  File "a.py"\n'
OVERFLOW = HANDLED.replace("access violation", "stack overflow")
IDLE = Alarm("hang", "deadlock", "used no CPU")


@pytest.mark.parametrize(
    ("log", "how", "expected"),
    [
        (OVERFLOW, {"exit_code": 0, "done": True}, ("pass", "", "")),
        (OVERFLOW, {"alarm": IDLE}, ("crash", "stack-overflow", "")),
        (OVERFLOW, {"exit_code": 1}, ("crash", "stack-overflow", "exit code 1")),
        (OVERFLOW + "Going on.\n", {"alarm": IDLE}, ("hang", "deadlock", "")),
        (OVERFLOW + "Going on.\n", {"exit_code": 1}, ("error", "error", "exit code 1")),
        (f"The user's log said: {OVERFLOW}", {"alarm": IDLE}, ("hang", "deadlock", "")),
        (HANDLED, {"alarm": IDLE}, ("crash", "access-violation", "")),
        (HANDLED, {"exit_code": 1}, ("error", "error", "exit code 1")),
        ("Fatal Python error: Aborted\n", {"exit_code": 3}, ("crash", "abort", "exit code 3")),
        (" \n", {"exit_code": 7}, ("crash", "silent-exit", "exit code 7")),
    ],
    ids=range(10),
)
def test_another_programs_fatal_line_counts_only_if_it_then_died_or_stopped(log, how, expected):
    outcome = classify(Ending(log=log, is_probe=False, **how))
    assert (outcome.verdict, outcome.kind, outcome.status) == expected


def test_last_words_are_quoted_but_do_not_make_another_failure():
    ends = [("Checked Relu, Erf.", 1), ("Checked Erf.", 1), ("Checked Erf.", 2)]
    whole, cut, other = (classify(Ending(log=log, exit_code=code, is_probe=False)) for log, code in ends)
    assert (whole.verdict, whole.reason) == ("error", "Checked Relu, Erf.")
    assert whole.signature == cut.signature != other.signature


def watch_python(script, scratch, idle=60, **how):
    with Child(Command([sys.executable, "-S", "-c", script], reports=False), scratch) as child:
        return child.watch(Limits(300, 2000, idle), **how), child.log.text()


def launching(script, code=0, options=""):
    started = f"subprocess.Popen([sys.executable, '-S', '-c', {script!r}], {options})"
    return f"import subprocess, sys; print({started}.pid, flush=True); sys.exit({code})"


def test_a_healthy_program_may_print_a_fatal_line(scratch):
    outcome, log = watch_python(f"import time; print({OVERFLOW!r}, flush=True); time.sleep(1); print('fine')", scratch)
    assert outcome.passed and log.endswith("fine\n")


def test_a_launchers_child_is_waited_for(scratch):
    script = launching("import time; time.sleep(1); print('finished')", options="stdout=1, start_new_session=True")
    outcome, log = watch_python(script, scratch, waits_for_children=True)
    assert outcome.passed and "finished" in log and list(outcome.info) == ["children_awaited"]


def test_a_launchers_child_can_hang(scratch):
    script = launching("import time; time.sleep(600)", options="stdout=1")
    assert watch_python(script, scratch, idle=2, waits_for_children=True)[0].verdict == "hang"


@pytest.mark.parametrize(("code", "waits"), [(0, True), (0, False), (5, True)])
def test_an_idle_server_that_is_left_behind_is_ended_and_named(code, waits, scratch):
    script = launching("import time; time.sleep(600)", code, "stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL")
    outcome, log = watch_python(script, scratch, idle=2, waits_for_children=waits, may_wait=lambda: True)
    assert (outcome.passed, outcome.exit_code) == (code == 0, code) and len(outcome.info["children_ended"]) == 1
    assert eventually(lambda: is_gone(int(log)))


def error_signature(text):
    return classify(Ending(stage="compile", error=text)).signature


@pytest.mark.parametrize(
    "template",
    [
        "Unsupported operation {name} with type MaxPool",
        "node '{name}' at {address} in {path}:{number} has shape [1, {number}]",
        'loc(fused<{{name = "{name}"}}>["{name}"]): error: size {number} is not equal to 12',
        "While validating ONNX node '<Node(ScatterND): {name}>'",
    ],
)
def test_a_signature_ignores_names_addresses_and_paths(template):
    one = template.format(name="/blocks.1/conv", address="0x7ffd12ab", path="/home/a/x.cpp", number=1)
    two = template.format(name="head", address="0x00FE", path=r"C:\Users\b c\y.cpp", number=384)
    assert error_signature(one) == error_signature(two)


def test_different_failures_have_different_signatures():
    texts = [f"Unsupported operation x with type {op}" for op in ("MaxPool", "Erf")]
    texts += [f"result: ZE_RESULT_ERROR_{code}, code 0x1" for code in ("UNKNOWN", "UNINITIALIZED")]
    assert len(set(map(error_signature, texts))) == len(texts)


def test_a_reason_that_is_only_on_stdout_is_found():
    log = "[ERROR] 20:24:49.031 [vpux-compiler] X Pass failed : Can't size a dynamic shape\n"
    log += "[ERROR] 20:24:49.031 [vpux-compiler] Failed Pass X on Operation loc(main)\n"
    error = "RuntimeError: Exception from core.cpp:120:\n[NPU_VCL] Compiler returned msg:\nCompilation failed\n"
    assert classify(Ending(log=log, error=error)).reason == "X Pass failed : Can't size a dynamic shape"


@pytest.mark.parametrize("code", [0xC00000FD, -1073741571])
def test_ntstatus_is_decoded_signed_or_not(code):
    assert decode_exit(code, windows=True) == ("0xC00000FD (STATUS_STACK_OVERFLOW)", "stack-overflow")


@pytest.mark.parametrize(("stage", "caught_at"), [("compile", 15), ("infer", 75)])
def test_the_grace_period_follows_the_stage(stage, caught_at):
    watchdog = Watchdog(Limits(1000, 1000, idle=15, idle_by_stage={"infer": 75}))
    ticking = (Sample(second, second * 0.005, 100, 4) for second in range(1000))
    assert next(s.seconds for s in ticking if watchdog.observe(s, stage, spoke=False)) == caught_at


def test_a_probe_that_can_serve_again_may_end_brief_work_that_was_cancelled(scratch, monkeypatch):
    monkeypatch.setattr("npudoctor.supervisor.child._CHEAPER_THAN_A_START", 600)
    (cancel := threading.Event()).set()
    work = "import channel; channel.attempt(lambda: None); input()"
    with Child(Command([sys.executable, "-c", work], {"PYTHONPATH": str(ROOT / "probes")}), scratch) as child:
        with pytest.raises(Cancelled):
            child.watch(Limits(600, 400, 600), cancel)
        assert child.watch(Limits(600, 400, 600), cancel, may_go_on=True).passed
