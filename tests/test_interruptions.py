"""However a run is stopped, its report says so, and the next run blames nothing for it."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support import ROOT, WINDOWS, chain, eventually, linux_only

from npudoctor import Options, Progress, check, read_report
from npudoctor.cli import interruptions
from npudoctor.core.trial import Trial
from npudoctor.jobs.smoke import smoke
from npudoctor.supervisor.child import Child, Command
from npudoctor.supervisor.watchdog import Limits
from npudoctor.trials.journal import Journal

SIGNALS = [] if WINDOWS else [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
FAULT = {"op": "Erf", "does": "abort"}
# In the order of a diagnosis: how each phase is announced, and the verdict by then.
PHASES = {
    "Reading": None,
    "The whole model": "unavailable",
    "Finding the smallest graph": "crash",
    "Trying settings": "crash",
    "Whole model: ": "crash",
    "Shrinking": "crash",
    "Taking dumps": "crash",
}


def start(tmp_path, *more, **streams):
    """The tests may be a background job, which ignores Ctrl+C."""
    words = "check", tmp_path / "m.onnx", "--openvino", "2030.3.0", "--out", tmp_path / "o", *more
    argv = [*([] if WINDOWS else ["env", "--default-signal"]), sys.executable, "-m", "npudoctor", *words]
    return subprocess.Popen(argv, cwd=ROOT, **streams)


def test_a_reader_that_leaves_costs_neither_the_report_nor_the_exit_code(scripted, tmp_path):
    scripted(), chain(tmp_path / "m.onnx")
    with start(
        tmp_path, "--platform", "4000", "--no-diagnose", stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as run:
        run.stdout.close()
    assert run.returncode == 0 and read_report(tmp_path / "o/report.json").exit_code == 0


@linux_only
def test_closing_the_terminal_in_the_first_trial_blames_nothing(scripted, tmp_path):
    scripted({"op": "Erf", "does": "freeze"}), chain(tmp_path / "m.onnx")
    window, terminal = os.openpty()
    with start(tmp_path, "--no-diagnose", stdin=terminal, stdout=terminal, stderr=terminal) as run:
        os.close(terminal)
        froze = eventually((scripted.state / "frozen").exists, 120)
        os.close(window)
        for _ in range(2):  # from the shell, and from the kernel
            run.send_signal(signal.SIGHUP)
    report = read_report(tmp_path / "o/report.json")
    assert froze and (run.returncode, report.interrupted, report.verdict) == (130, True, "unavailable")
    resumed = check(tmp_path / "m.onnx", scripted(), out=tmp_path / "o", diagnose=False)
    assert resumed.verdict == "pass" and "was interrupted" in resumed.warnings[0]


@pytest.fixture
def handlers():
    """The command's own, in this process, with no signal ignored."""
    before = {number: signal.signal(number, signal.SIG_DFL) for number in SIGNALS}
    yield interruptions.stop_on_signals
    for number, handler in before.items():
        signal.signal(number, handler)


@linux_only
def test_a_second_signal_spares_the_tidying_and_nohup_holds(handlers):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    handlers()
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGTERM)
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        pytest.fail("The second signal interrupted too.")
    assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


class Interrupter(Progress):
    def __init__(self, phase, stop):
        self._phase, self._stop = phase, stop

    def phase(self, what, seconds_left=None):
        if what.startswith(self._phase):
            self._stop()

    @contextmanager
    def task(self, what, total=None):
        self.phase(what)
        yield lambda amount: None


@linux_only
@pytest.mark.slow
def test_each_signal_at_each_phase_and_the_same_command_goes_on(handlers, scripted, tmp_path):
    settings = scripted(FAULT | {"cured_by": {"NPU_COMPILER_TYPE": "DRIVER"}})
    model, out = chain(tmp_path / "m.onnx", batch=1), tmp_path / "o"
    for phase, verdict in PHASES.items():
        for number in SIGNALS:
            handlers()
            with pytest.raises(KeyboardInterrupt):
                check(model, settings, out=out, progress=Interrupter(phase, lambda n=number: os.kill(os.getpid(), n)))
            if verdict:
                report = read_report(out / "report.json")
                assert (report.exit_code, report.verdict) == (130, verdict), (phase, number)
                assert {trial.verdict for trial in report.trials} <= {"pass", "crash", "unavailable"}
            else:
                assert not out.exists()
    report = check(model, settings, out=out, options=Options(dumps=False))
    assert (report.exit_code, report.reproducer.nodes, report.workarounds[0].verified) == (1, 1, True)
    assert (out / "reproducer.onnx").exists() and check(chain(model, 1, "Relu"), settings, out=out).exit_code == 0
    assert not list(out.glob("*.onnx"))


def test_what_a_smoke_test_did_not_reach_did_not_time_out(tmp_path):
    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        smoke([str(chain(tmp_path / "m.onnx"))], {"platform": "4000"}, tmp_path, Options(), Interrupter("m.", stop))
    report = read_report(tmp_path / "report.json")
    assert (report.interrupted, report.verdict, report.measurements[0].verdict) == (True, "unavailable", "unavailable")


def test_only_what_ran_during_a_freeze_is_suspected_of_it(tmp_path):
    trial = Trial(id=1, verdict="hang", purpose="", settings={})
    journal = Journal(tmp_path, "same")
    journal.started("cut short", trial, durably=False)
    journal.close(interrupted=True)
    journal.ended("cut short", trial)  # from a thread that was late
    journal = Journal(tmp_path, "same")
    assert journal.stopped_by_user and not journal.finished
    journal.started("froze", trial, durably=False)
    journal = Journal(tmp_path, "same")
    assert not journal.stopped_by_user and list(journal.suspects) == ["froze"]


@pytest.mark.skipif(not WINDOWS, reason="Windows only")
def test_a_probe_that_ends_with_its_console_did_not_crash(scratch):
    script = "import ctypes; ctypes.windll.kernel32.ExitProcess(0xC000013A)"
    with Child(Command([sys.executable, "-c", script]), scratch) as child, pytest.raises(KeyboardInterrupt):
        child.watch(Limits(seconds=60, idle=60, memory_mb=1000))


def test_the_close_event_of_a_console_stops_the_run_and_waits_for_its_report(monkeypatch):
    done = []
    monkeypatch.setattr(interruptions.signal, "raise_signal", done.append)
    monkeypatch.setattr(interruptions, "_TIDYING_SECONDS", 0)
    assert not interruptions._on_console_event(0) and not done  # Python handles Ctrl+C itself
    assert interruptions._on_console_event(2) and done == [signal.SIGTERM]
