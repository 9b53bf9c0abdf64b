"""Intel's NPU compiler itself, with no NPU. The first run downloads two OpenVINO releases."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest
from support import ROOT, SHARED, cli, needs_compiler, needs_shared

from npudoctor import Options, Progress, Settings, check, fix, read_report
from npudoctor.core.packages import install
from npudoctor.settings import changed

pytestmark = needs_compiler
BAD, FIXED = "2026.2.1", "2026.3.0"
OFFLINE = Settings(platform="lunar-lake")
B40_WIDTHS = "katago:b2c768nbt"


def packages(release):
    return install(f"openvino=={release}", Progress())


def diagnosed(case, tmp_path):
    return check(SHARED / f"cases/{case}.onnx", OFFLINE, out=tmp_path, options=Options(dumps=False))


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_a_healthy_net_compiles_with_the_installed_release(runtime, tmp_path):
    report = check(settings=changed(OFFLINE, {"runtime": runtime}), out=tmp_path, diagnose=False)
    assert (report.verdict, report.ran_on["compiler"]) == ("pass", "PLUGIN compiler")
    assert any("Loading and inference" in line for line in report.not_tested)


def test_a_user_with_a_chinese_name(tmp_path):
    home = tmp_path / "王 小明"
    installed = Path(importlib.util.find_spec("openvino").origin).parent
    shutil.copytree(installed, home / "packages/openvino", ignore=shutil.ignore_patterns("*gpu*.dll", "*.lib"))
    env = {"TMP": str(home), "TEMP": str(home), "PYTHONPATH": f"{home / 'packages'}{os.pathsep}{ROOT}"}
    for where in (["--platform", "4000"], ["--platform", "4000", "--runtime", "onnxruntime"], ["--device", "CPU"]):
        done = cli("check", *where, "--no-diagnose", cwd=home, env=env)
        assert done.returncode == 0, done.text


def test_the_drivers_compiler_is_unavailable_offline(tmp_path):
    report = check(settings=changed(OFFLINE, {"NPU_COMPILER_TYPE": "DRIVER"}), out=tmp_path, diagnose=False)
    assert report.verdict == "unavailable"


def test_of_two_builds_the_one_that_works_is_the_workaround(tmp_path):
    apps = [word for release in (FIXED, BAD) for word in ("--app", packages(release) / "openvino/libs")]
    arguments = "--blocks", 1, "--platform", "4000", "--no-diagnose", "--no-dumps", "--out", "o"
    done = cli("check", B40_WIDTHS, *apps, *arguments, cwd=tmp_path)
    assert done.returncode == 1 and f"{FIXED} against {BAD}" in done.text
    assert read_report(tmp_path / "o/report.json").workarounds[0].settings == {"openvino": FIXED}


@needs_shared
def test_a_dynamic_channel_count_is_named(tmp_path):
    report = diagnosed("dynamic-conv-abort", tmp_path)
    assert report.verdict == "crash" and "it must be 1" in " ".join(report.causes)
    assert "Dynamic dimensions are the cause" in " ".join(report.causes)


@needs_shared
def test_a_floor_of_integers_is_quoted_called_invalid_and_dropped(tmp_path):
    settings, model = changed(OFFLINE, {"openvino": "2026.0.0"}), SHARED / "cases/verdicts/floor-int64.onnx"
    report = fix(model, tmp_path / "f.onnx", settings, out=tmp_path / "o", options=Options(dumps=False))
    assert "si64" in report.failure.summary and "not valid ONNX" in report.failure.owner and report.exit_code == 0


@needs_shared
def test_three_faults_are_fixed(tmp_path):
    report = fix(
        SHARED / "cases/three-faults.onnx",
        tmp_path / "f.onnx",
        OFFLINE,
        out=tmp_path / "o",
        options=Options(dumps=False),
    )
    assert [fault.operators for fault in report.faults[:2]] == [["ScatterND"], ["Slice"]]
    assert "reduction=add" in report.causes[0] and "steps=[-1]" in report.causes[1]
    assert report.faults[2].remedy.startswith("static shapes") and report.exit_code == 0
    assert not [trial for trial in report.trials if "unchanged" in trial.purpose]  # each refusal names its cause
