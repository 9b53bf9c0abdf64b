"""Qualcomm's toolchain. The slow tests download it, which accepts its licence, and run the real simulator."""

import platform
import sys

import pytest
from support import SHARED, cli, model_from, needs_shared, save

from npudoctor import Options, Settings, check, fix
from npudoctor.cli.options import given_settings
from npudoctor.settings import changed
from npudoctor.toolchains.qualcomm import toolchain
from npudoctor.toolchains.qualcomm.hardware import windows_checks

simulated = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs the simulator")
X_ELITE = Settings.for_target("snapdragon-x-elite")
AGREED = Options(accept_licence=True, dumps=False)


@simulated
def test_nothing_is_downloaded_without_consent(tmp_path):
    save(model_from("g (float[1,4] x) => (float[1,4] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    cache = tmp_path / "cache"
    done = cli("check", "m.onnx", "--target", "snapdragon-x-elite", cwd=tmp_path, env={"NPUDOCTOR_CACHE": str(cache)})
    assert done.returncode == 3 and "--accept-licence" in done.text and "Intel" not in done.text
    assert not list(cache.rglob("*"))


def test_on_a_snapdragon_the_npu_is_qualcomms(monkeypatch):
    assert given_settings({}) == {}
    monkeypatch.setattr(toolchain, "is_snapdragon", lambda: True)
    for typed in ({}, {"device": "npu"}, {"target": "npu"}):
        assert given_settings(typed)["provider"] == "QNNExecutionProvider"
    assert given_settings({"device": "CPU"}) == {"device": "CPU"}
    assert given_settings({"platform": "lunar-lake"}) == {"platform": "lunar-lake"}


def test_env_names_a_missing_driver_and_an_emulated_python():
    driver = [("Snapdragon(R) X Elite - Qualcomm(R) Hexagon(TM) NPU", "30.0.140.1000")]
    assert [c.status for c in windows_checks(driver, "win-arm64")[1]] == ["ok", "ok"]
    assert [(c.name, c.status) for c in windows_checks([], "win-amd64")[1]] == [
        ("NPU", "failed"),
        ("Python", "warning"),
    ]


@pytest.mark.slow
@simulated
@needs_shared
def test_a_go_net_passes_and_the_report_says_that_a_simulator_ran(tmp_path):
    report = check(SHARED / "nets/g170-b6c96.bin.gz", X_ELITE, out=tmp_path, options=AGREED, diagnose=False)
    assert (report.verdict, report.checked, report.placement.share) == ("pass", "compare", 1)
    assert "simulator" in report.ran_on["device"] and any("simulator" in line for line in report.not_tested)


@pytest.mark.slow
@simulated
def test_a_coarse_softplus_is_found_and_repaired(tmp_path):
    text = """g (float[1,256] x) => (float[1,256] y) <float low = {-3.0}> {
        shifted = Add(x, low)  soft = Softplus(shifted)  gate = Tanh(soft)  y = Mul(shifted, gate) }"""
    model = save(model_from(text), tmp_path / "m.onnx")
    report = fix(model, tmp_path / "fixed.onnx", X_ELITE, out=tmp_path / "out", options=AGREED)
    assert (report.verdict, report.exit_code) == ("wrong-result", 0) and "Softplus" in report.faults[0].operators


@pytest.mark.slow
@simulated
@needs_shared
def test_every_declined_operator_is_listed_at_once(tmp_path):
    settings = changed(X_ELITE, {"dims": {"batch_size": 1, "height": 9, "width": 9}})
    report = check(SHARED / "nets/kaya-b3c64nbt.uint8.onnx", settings, out=tmp_path, options=AGREED, diagnose=False)
    declined = {entry.operator for entry in report.placement.declined}
    assert declined == {"ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"} and report.exit_code == 1


@pytest.mark.slow
@simulated
@needs_shared
def test_a_crash_of_one_release_is_gone_in_the_next(tmp_path):
    def verdict(release):
        settings = changed(X_ELITE, {"releases": {"onnxruntime-qnn": release}})
        model = SHARED / "cases/qnn/pad-then-quantize.onnx"
        return check(model, settings, out=tmp_path / release, options=AGREED, diagnose=False).verdict

    assert (verdict("2.5.0"), verdict("2.6.0")) == ("crash", "pass")
