"""Where the obvious diagnosis would be wrong, or would give away what is private."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from support import cli, linux_only, model_from, save

from npudoctor import InputError, Options, Progress, Settings, check, read_report
from npudoctor.cli import main
from npudoctor.families.katago.request import resolve
from npudoctor.settings import changed, setup_of, target_of
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials.device_guard import DeviceGuard

pytestmark = linux_only
ORT_CPU = Settings.for_target("onnxruntime-cpu")
QUICK = Options(dumps=False, max_resets=99)


def planted(tmp_path):
    return save(model_from("g (float[1,2] x) => (float[1,2] planted) { planted = Erf(x) }"), tmp_path / "m.onnx")


def test_a_property_that_fails_every_graph_is_not_blamed_on_a_node(scripted, tmp_path):
    settings = changed(scripted({"does": "error", "caused_by": {"NPU_TURBO": "MAYBE"}}), {"NPU_TURBO": "MAYBE"})
    report = check(planted(tmp_path), settings, out=tmp_path / "o", options=QUICK)
    assert "the model is not the cause" in report.causes[0] and "whatever the model" in report.failure.owner
    assert [(found.settings, found.verified) for found in report.workarounds] == [({"NPU_TURBO": None}, True)]


@pytest.mark.parametrize("command", ["check", "smoke"])
@pytest.mark.slow
def test_sizes_that_no_device_could_run_are_bad_input_and_name_the_dimensions(command, tmp_path):
    text = "g (float[N,L] x) => (float[N,7] y) <int64[2] to = {7, 11}> { a = Concat<axis=1>(x, x)  y = Reshape(a, to) }"
    done = cli(command, save(model_from(text), tmp_path / "m.onnx"), "--device", "CPU", cwd=tmp_path)
    assert done.returncode == 2 and "--dim N=SIZE --dim L=SIZE" in done.text


def test_own_inputs_that_the_model_cannot_take_are_bad_input(tmp_path):
    text = "g (int64[2] at) => (float[2] y) <float[3] table = {1, 2, 3}> { t = Gather(table, at)  y = Reshape(t, at) }"
    np.savez(tmp_path / "in.npz", at=np.array([2, 2]))
    model, settings = save(model_from(text.replace("float[2] y", "float[A,B] y")), tmp_path / "m.onnx"), ORT_CPU
    with pytest.raises(InputError, match="on your --inputs"):
        check(model, settings, out=tmp_path / "o", inputs=tmp_path / "in.npz")


@pytest.mark.slow
def test_own_inputs_stay_out_of_the_bundle_and_repro_says_that_it_lacks_them(scripted, tmp_path):
    secret = np.full((1, 2), 1234.5, np.float32)
    np.savez(tmp_path / "in.npz", x=secret)
    settings = scripted({"op": "Erf", "does": "error", "stage": "infer"})
    check(planted(tmp_path), settings, out=tmp_path / "o", options=QUICK, inputs=tmp_path / "in.npz")
    with zipfile.ZipFile(tmp_path / "o/bundle.zip") as archive:
        assert secret.tobytes() not in b"".join(map(archive.read, archive.namelist()))
        assert "your own inputs are never included" in archive.read("README.txt").decode()
        archive.extractall(tmp_path / "received")
    env = os.environ | {"PYTHONPATH": str(scripted.packages())}
    done = subprocess.run([sys.executable, tmp_path / "received/repro.py"], env=env, capture_output=True)
    assert done.returncode == 3 and b"reproducer.inputs.npz" in done.stdout


def test_releases_that_cannot_be_listed_leave_the_verdict_alone(scripted, tmp_path, monkeypatch):
    settings = scripted()
    monkeypatch.delenv("PIP_FIND_LINKS")
    report = check(planted(tmp_path), settings, out=tmp_path / "o", diagnose=False, try_versions=True)
    assert report.exit_code == 0 and any(line.startswith("Other releases: pip could not") for line in report.not_tested)


def test_a_bug_of_our_own_is_exit_70_and_does_not_lose_the_failure(scripted, tmp_path, monkeypatch, capsys):
    release = scripted({"op": "Erf"}).openvino
    monkeypatch.setattr("npudoctor.search.inquiry.Inquiry.isolate", lambda *arguments: 1 / 0)
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    words = ["npudoctor", "check", str(planted(tmp_path)), "--openvino", release, "--out", str(tmp_path / "o")]
    monkeypatch.setattr("sys.argv", words)
    with pytest.raises(SystemExit) as ended:
        main()
    report = read_report(tmp_path / "o/report.json")
    assert (ended.value.code, report.exit_code, report.verdict) == (70, 70, "error")
    assert "ZeroDivisionError" in report.bug and "npudoctor itself failed" in capsys.readouterr().err


def test_the_control_model_runs_on_the_device_that_is_in_doubt():
    asked = []
    guard = DeviceGuard(9, Progress(), lambda target, operator: asked.append(target.device) or Outcome(verdict="pass"))
    npu, gpu = (setup_of(Settings(device=device)).target for device in ("NPU", "GPU"))
    guard.admit(npu)
    guard.note(Outcome(verdict="hang", kind="deadlock", stage="infer"), npu)
    guard.admit(gpu)
    assert asked == ["NPU", "NPU", "GPU"]


def test_a_misspelt_field_does_not_become_a_device_property():
    with pytest.raises(InputError, match="Did you mean 'batch'"):
        changed(Settings(), {"bacth": 2})
    assert changed(Settings(), {"NPU_TILES": "1"}).properties == {"NPU_TILES": "1"}


def test_another_provider_is_not_called_the_npu():
    settings = resolve({"provider": "CUDAExecutionProvider"}, []).settings
    assert (settings.device, target_of(settings).label) == ("GPU", "CUDAExecutionProvider")


def test_a_model_that_draws_random_numbers_gets_the_same_ones_on_both_sides(scripted, tmp_path):
    text = "g (float[1,64] x) => (float[1,64] y) { noise = RandomNormalLike(x)  y = Add(noise, x) }"
    model = save(model_from(text), tmp_path / "m.onnx")
    assert check(model, scripted(), out=tmp_path / "o", diagnose=False).checked == "compare"
    faulty = scripted({"op": "Add", "does": "wrong"})
    assert check(model, faulty, out=tmp_path / "o", diagnose=False).verdict == "wrong-result"


def test_an_interrupted_search_does_not_claim_that_nothing_helps(scripted, tmp_path):
    class Impatient(Progress):
        def phase(self, *_):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check(
            planted(tmp_path),
            scripted({"op": "Erf", "does": "error"}),
            out=tmp_path / "o",
            options=QUICK,
            progress=Impatient(),
        )
    steps = " ".join(read_report(tmp_path / "o/report.json").next_steps)
    assert "cut short" in steps and "No workaround was found" not in steps
