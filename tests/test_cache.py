"""Offline trials are remembered from run to run, and nothing else is."""

import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, chain, linux_only, model_from, randoms, save

from npudoctor import Options, check, fix
from npudoctor.serving.script import digest_of_loader
from npudoctor.settings import changed
from npudoctor.trials import cache

pytestmark = linux_only
FAULT = {"op": "Erf", "offline_too": True}


@pytest.fixture
def run(scripted, tmp_path):
    model = chain(tmp_path / "m.onnx", batch=1)

    def first_trial(settings, platform="4000", diagnose=False, inputs=None, **options):
        """Returns the report, and how many compiles it took."""
        before = len(scripted.compiles()) if (scripted.state / "compiles").exists() else 0
        where, options = changed(settings, {"platform": platform}), Options(dumps=False, **options)
        report = check(model, where, out=tmp_path / "o", options=options, diagnose=diagnose, inputs=inputs)
        return report, len(scripted.compiles()) - before

    return first_trial


def test_the_same_offline_command_compiles_nothing_and_says_so(run, scripted, tmp_path):
    settings = scripted(FAULT)
    (first, compiles), (second, again) = run(settings), run(settings)
    assert (compiles, again) == (1, 0) and second.failure == first.failure and "--no-cache" in " ".join(second.notes)
    assert first.failure.lines[-1] in (tmp_path / "o" / second.trials[0].log).read_text()
    assert run(settings, remember=False)[1] == 1


def test_another_option_model_or_environment_is_tried_anew(run, scripted, tmp_path):
    settings = scripted(FAULT)
    run(settings)
    assert run(changed(settings, {"NPU_TILES": "1"}))[1] == 1
    assert run(scripted())[0].verdict == "pass"
    chain(tmp_path / "m.onnx", batch=1, planted="Sin")
    assert run(scripted(FAULT))[0].verdict == "pass"


def test_a_loader_is_remembered_only_for_the_very_same_files(scripted, tmp_path):
    settings = changed(scripted({"dynamic": True, "offline_too": True}), {"platform": "4000"})
    model = save(model_from("g (float[1,L] x) => (float[1,L] y) { y = Abs(x) }"), tmp_path / "m.onnx")

    def is_remembered(name):
        report = fix(model, tmp_path / name, settings, out=tmp_path / "o", options=Options(dumps=False))
        (trial,) = (trial for trial in report.trials if trial.purpose == "The loader, on the CPU")
        return trial.remembered

    assert [is_remembered(name) for name in ("a.onnx", "a.onnx", "b.onnx")] == [False, True, False]
    for file in tmp_path.glob("a[._]*.onnx"):
        before = digest_of_loader(tmp_path / "a_chain.py")
        file.write_bytes(file.read_bytes() + b"x")
        assert digest_of_loader(tmp_path / "a_chain.py") != before


def test_a_devices_trial_is_never_remembered(run, scripted):
    settings = scripted(FAULT)
    assert run(settings, platform=None)[1] == run(settings, platform=None)[1] > 0


def test_a_run_that_met_a_flaky_failure_leaves_nothing(run, scripted):
    settings = scripted(FAULT | {"times": 1})
    assert run(settings, diagnose=True)[0].verdict == "error" and run(settings)[0].verdict == "pass"


def test_nothing_computed_from_the_users_inputs_is_stored(run, scripted, tmp_path):
    np.savez(tmp_path / "mine.npz", x=randoms(1, 24))
    run(scripted(), diagnose=True, inputs=tmp_path / "mine.npz")
    stored = [cache.msgspec.msgpack.decode(file.read_bytes()) for file in (tmp_path / "cache/trials").iterdir()]
    assert stored and not any(entry["outputs"] for entry in stored)


def test_the_cache_is_bounded_and_a_damaged_entry_is_passed_over(run, scripted, tmp_path, monkeypatch):
    settings = scripted(FAULT)
    run(settings)
    for file in (tmp_path / "cache/trials").iterdir():
        file.write_bytes(file.read_bytes()[:50])
    monkeypatch.setattr(cache, "MOST_BYTES", 10)
    assert run(settings)[1] == 1 and not list((tmp_path / "cache/trials").iterdir())


def test_the_command_line_starts_without_the_heavy_libraries():
    script = "import sys, npudoctor.cli; sys.exit('numpy' in sys.modules or 'onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0
