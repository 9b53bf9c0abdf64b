"""The paths that need an NPU, against children/scripted_openvino.py."""

import itertools
import os
import signal
import subprocess
import sys

import pytest
from support import ROOT, chain, eventually, linux_only

from npudoctor import Options, Progress, check, read_report
from npudoctor.settings import changed
from npudoctor.strategies.releases import edge

QUICK = Options(idle=1.5, dumps=False, max_resets=99)


def verified(report):
    return [found.settings for found in report.workarounds if found.verified]


@linux_only
@pytest.mark.slow
def test_a_hang_on_one_node_above_a_batch_is_diagnosed_end_to_end(scripted, tmp_path):
    settings = changed(scripted({"op": "Erf", "does": "hang", "from_batch": 5}), {"batch": 8})
    report = check(chain(tmp_path / "m.onnx"), settings, out=tmp_path / "o", options=Options(idle=1.5))
    assert (report.verdict, report.failure.stage, report.exit_code) == ("hang", "compile", 1)
    assert [op.name for op in report.reproducer.operators] == ["planted"]
    assert verified(report) == [{"batch": 4}] and report.workarounds[0].verified_stage == "infer"
    assert (8, 5, 4) in [(t.original, t.fails_at, t.passes_at) for t in report.reproducer.thresholds]
    assert "4 passes, and 5 does not" in " ".join(report.causes)
    assert len([dump for dump in report.dumps if dump.path]) == 1
    on_device = [t for t in report.trials if t.settings["device"] == "NPU" and not t.settings["platform"]]
    for before, after in itertools.pairwise(sorted(on_device, key=lambda trial: trial.started)):
        assert before.started + before.seconds <= after.started + 0.05
    assert sum(t.purpose == "Control model" for t in on_device) >= sum(t.verdict == "hang" for t in on_device) - 1


@linux_only
@pytest.mark.slow
def test_a_failure_that_shows_offline_is_reduced_there_and_a_pair_of_settings_is_found(scripted, tmp_path):
    cure = {"NPU_TILES": "1", "NPU_COMPILER_TYPE": "DRIVER"}
    settings = scripted(
        {
            "op": "Erf",
            "does": "error",
            "offline_too": True,
            "cured_by": cure,
            "releases": ["2030.2.0", "2030.3.0", "2030.4.0"],
        }
    )
    report = check(chain(tmp_path / "m.onnx", 1), settings, out=tmp_path / "o", options=QUICK, try_versions=True)
    assert cure in verified(report) and {"openvino": "2030.5.0"} in verified(report)
    found = report.releases
    assert (found.last_good, found.first_bad, found.last_bad, found.first_fixed) == (
        "2030.1.0",
        "2030.2.0",
        "2030.4.0",
        "2030.5.0",
    )
    cuts = [trial for trial in report.trials if trial.purpose.startswith("A cut of")]
    assert len([trial for trial in cuts if not trial.settings["platform"]]) <= 1 < len(cuts)
    assert "reduced offline" in " ".join(report.notes)


def test_after_a_pass_older_releases_are_tried(scripted, tmp_path):
    settings = scripted({"op": "Erf", "does": "error", "releases": ["2030.2.0"]})
    report = check(chain(tmp_path / "m.onnx", 1), settings, out=tmp_path / "o", options=QUICK, try_versions=True)
    assert report.exit_code == 0 and report.releases.tried == {
        "2030.3.0": "passes",
        "2030.2.0": "different",
        "2030.1.0": "passes",
    }
    config = scripted.compiles()[0]["config"]
    assert config == {"NPU_BYPASS_UMD_CACHING": "YES", "NPU_DEFER_WEIGHTS_LOAD": "YES"}


def edge_of(names, results):
    def test(name):
        yield from ()
        return results[name]

    with pytest.raises(StopIteration) as ended:
        next(edge(names, test))
    return ended.value.value


def test_bisecting_passes_over_releases_that_cannot_run():
    results = dict(enumerate(["same", "same", "unavailable", "same", "different", "passes", "passes"]))
    assert edge_of(list(results), results) == (3, 5)
    assert edge_of([0, 1, 2], results) == (1, None)


def test_a_device_that_stays_broken_stops_the_run(scripted, tmp_path):
    settings = scripted({"op": "Erf", "does": "device-lost", "stage": "infer", "breaks_device": True})
    report = check(chain(tmp_path / "m.onnx", 1), settings, out=tmp_path / "o", options=QUICK)
    assert report.failure.kind == "device-lost" and report.reproducer is None and not report.workarounds
    assert report.trials[-1].purpose == "Control model" and "Restart the computer" in report.warnings[0]


@pytest.mark.parametrize(("agrees", "resets"), [([], 2), ([True], 4)])
def test_resets_are_capped_unless_the_user_agrees(agrees, resets, scripted, tmp_path):
    class Asked(Progress):
        def confirm(self, question, answers=list(agrees)):  # noqa: B006
            return bool(answers) and answers.pop()

    settings, options = (
        scripted({"op": "Erf", "does": "device-lost", "stage": "infer"}),
        Options(max_resets=2, dumps=False),
    )
    report = check(chain(tmp_path / "m.onnx", 1), settings, out=tmp_path / "o", options=options, progress=Asked())
    assert sum(trial.kind == "device-lost" for trial in report.trials) == resets
    assert "--max-resets" in report.warnings[0]


def test_a_silent_fallback_is_unavailable_and_never_a_pass(scripted, tmp_path):
    report = check(chain(tmp_path / "m.onnx", 1), scripted(runs_on="CPU"), out=tmp_path / "o")
    assert report.exit_code == 3 and "on CPU, not on NPU" in report.failure.summary


@linux_only
@pytest.mark.slow
def test_a_wrong_result_is_traced_to_its_first_node_and_repaired(scripted, tmp_path):
    model = chain(tmp_path / "m.onnx", 1, planted="Softplus")
    report = check(model, scripted({"op": "Softplus", "does": "wrong"}), out=tmp_path / "o", options=QUICK)
    assert (report.verdict, report.failure.kind) == ("wrong-result", "wrong-values")
    assert "first node to go wrong is 'planted'" in " ".join(report.causes) and report.reproducer.nodes == 1
    assert report.workarounds[0].rewritten == ["planted"] and (tmp_path / "o" / report.workarounds[0].model).exists()


def test_a_busy_child_at_the_limit_is_a_timeout_with_a_way_to_raise_it(scripted, tmp_path):
    options = Options(timeout=4, dumps=False)
    report = check(
        chain(tmp_path / "m.onnx", 1),
        scripted({"op": "Erf", "does": "spin"}),
        out=tmp_path / "o",
        options=options,
        diagnose=False,
    )
    assert (report.verdict, report.exit_code) == ("timeout", 4) and "--timeout" in report.next_steps[0]


@linux_only
@pytest.mark.parametrize(("fault", "verdict"), [("spin", "pass"), ("error", "error")])
@pytest.mark.slow
def test_at_a_batch_nobody_asked_for_only_a_timeout_is_forgiven(fault, verdict, scripted, tmp_path):
    settings, options = scripted({"op": "Erf", "does": fault, "from_batch": 2}), Options(timeout=5, dumps=False)
    report = check(chain(tmp_path / "m.onnx"), settings, out=tmp_path / "o", options=options)
    assert report.verdict == verdict and "batch 2" in " ".join(report.warnings + report.causes)


def stop_during_batch_2(scripted, tmp_path, how):
    """The first trial passes; the one at batch 2 never ends."""
    scripted({"op": "Erf", "does": "freeze", "from_batch": 2})
    arguments = chain(tmp_path / "m.onnx"), "--openvino", "2030.3.0", "--out", tmp_path / "o"
    argv = [sys.executable, "-m", "npudoctor", "check", *arguments]
    argv = ["env", "--default-signal=INT", *argv]  # the tests may be a background job, which ignores Ctrl+C
    with subprocess.Popen(argv, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        assert eventually((scripted.state / "frozen").exists, 120)
        os.kill(process.pid, how)
    return process.returncode


@linux_only
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_writes_the_report_so_far_and_the_same_command_resumes(how, scripted, tmp_path):
    assert stop_during_batch_2(scripted, tmp_path, how) == 130
    assert read_report(tmp_path / "o/report.json").interrupted
    settings = scripted()
    report = check(tmp_path / "m.onnx", settings, out=tmp_path / "o")
    assert report.exit_code == 0 and "batch 2" in report.warnings[0] and "suspect" in report.warnings[0]
    assert [c["nodes"] for c in scripted.compiles()].count(9) == 3  # the first trial ran once, batch 2 twice
    assert not check(tmp_path / "m.onnx", settings, out=tmp_path / "o").warnings  # a finished run starts afresh
    assert [c["nodes"] for c in scripted.compiles()].count(9) == 5


@linux_only
@pytest.mark.parametrize("release", ["2030.3.0", "2030.4.0"])
@pytest.mark.slow
def test_the_trial_that_froze_the_machine_is_not_repeated_unless_the_runtime_changed(release, scripted, tmp_path):
    stop_during_batch_2(scripted, tmp_path, signal.SIGKILL)
    report = check(tmp_path / "m.onnx", changed(scripted(), {"openvino": release}), out=tmp_path / "o")
    assert (report.failure and report.failure.kind) == ("machine-stopped" if release == "2030.3.0" else None)
