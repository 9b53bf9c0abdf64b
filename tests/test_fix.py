"""The loop over several faults, against the scripted device."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from support import SHARED, cli, linux_only, model_from, needs_shared, randoms, run_on_cpu, save

from npudoctor import Options, Settings, check, fix, read_report
from npudoctor.report.summary import headline
from npudoctor.settings import changed

pytestmark = linux_only
QUICK = Options(dumps=False, max_resets=99)


def offline(scripted, *faults):
    return changed(scripted(*({**fault, "offline_too": True} for fault in faults)), {"platform": "4000"})


def test_three_faults_are_removed_in_turn_and_the_bundle_shows_each(scripted, tmp_path):
    faults = {"dynamic": True, "message": "Upper bounds are not specified"}, {"op": "Softplus", "does": "abort"}
    settings = offline(scripted, *faults, {"op": "Sub", "message": "no subtraction"})
    model = model_from("g (float[1,L] x) => (float[1,L] y) { a = Softplus(x)  b = Abs(a)  y = Sub(b, x) }")
    words = "--platform", "4000", "--openvino", settings.openvino, "--no-dumps", "--out", "o"
    done = cli("fix", save(model, tmp_path / "m.onnx"), "-o", "fixed.onnx", *words, cwd=tmp_path)
    report = read_report(tmp_path / "o/report.json")
    assert (done.returncode, report.fixed, report.checked) == (0, "fixed.onnx", "emulate")
    assert [(fault.kind, fault.operators) for fault in report.faults[1:]] == [
        ("abort", ["Softplus"]),
        ("error", ["Sub"]),
    ]
    assert report.faults[0].remedy == "static shapes" and all(fault.remedy for fault in report.faults)
    assert not any("NPU_TILES" in compiled["config"] for compiled in scripted.compiles())
    assert "as fixed.onnx and, through fixed_chain.py, for any L, and is right in emulated FP16" in headline(report)
    feed = {"x": randoms(1, 256)}
    np.testing.assert_allclose(
        *(run_on_cpu(m, feed)[0] for m in (onnx.load(tmp_path / "fixed.onnx"), model)), atol=1e-5
    )
    assert all(
        name in (tmp_path / "o/report.html").read_text() for name in ('id="faults"', 'id="picture"', "Reproducer 3")
    )

    zipfile.ZipFile(tmp_path / "o/bundle.zip").extractall(received := tmp_path / "received")
    env = os.environ | {"PYTHONPATH": str(scripted.packages())}
    for fault, said in zip(report.faults, (b"Upper bounds", b"exit code", b"no subtraction"), strict=True):
        repro = subprocess.run(
            [sys.executable, "repro.py", fault.reproducer], cwd=received, env=env, capture_output=True
        )
        assert repro.returncode == 1 and said in repro.stdout.splitlines()[-1]


@pytest.mark.slow
def test_two_wrong_results_are_two_faults(scripted, tmp_path):
    settings = scripted({"op": "Softplus", "does": "wrong"}, {"op": "Sub", "does": "wrong"})
    model = save(
        model_from("g (float[1,8] x) => (float[1,8] y) { a = Softplus(x)  y = Sub(a, x) }"), tmp_path / "m.onnx"
    )
    report = fix(model, tmp_path / "fixed.onnx", settings, out=tmp_path / "o", options=QUICK)
    assert [fault.operators for fault in report.faults] == [["Softplus"], ["Sub"]]
    assert [fault.stage for fault in report.faults] == ["infer", "infer"]
    assert (report.exit_code, report.checked) == (0, "compare") and report.layer_errors[0][0] == "a"
    assert 'id="errors"' in (tmp_path / "o/report.html").read_text()


def test_a_repair_inside_a_function_reaches_the_file(scripted, tmp_path):
    text = """g (float[1,4] x) => (float[1,4] y) { a = Abs(x)  y = local.F(a) }
        <domain: "local", opset_import: ["" : 17]> F (p) => (r) { q = Softplus(p)  r = Neg(q) }"""
    model, settings = save(model_from(text), tmp_path / "m.onnx"), offline(scripted, {"op": "Softplus"})
    report = fix(model, tmp_path / "fixed.onnx", settings, out=tmp_path / "o", options=QUICK)
    assert report.exit_code == 0 and b"Softplus" not in (tmp_path / "fixed.onnx").read_bytes()


def test_a_fault_that_nothing_cures_is_exit_1_with_no_file(scripted, tmp_path):
    model = save(model_from("g (float[1,2] x) => (float[1,2] y) { y = Erf(x) }"), tmp_path / "m.onnx")
    report = fix(model, tmp_path / "fixed.onnx", offline(scripted, {"op": "Erf"}), out=tmp_path / "o", options=QUICK)
    assert (report.exit_code, report.fixed, report.faults[0].remedy) == (1, None, None)
    assert not (tmp_path / "fixed.onnx").exists()


def test_the_static_file_has_the_users_sizes(scripted, tmp_path):
    text = "g (float[1,L] x, float[L] z) => (float[1,L] y) { y = Add(x, z) }"
    settings = changed(offline(scripted, {"dynamic": True}), {"dims": {"L": 7}})
    report = check(save(model_from(text), tmp_path / "m.onnx"), settings, out=tmp_path / "o", options=QUICK)
    inputs = onnx.load(tmp_path / "o/m.static.onnx").graph.input
    assert report.exit_code == 0 and [value.type.tensor_type.shape.dim[-1].dim_value for value in inputs] == [7, 7]


def test_no_pairs_of_settings_are_tried_against_an_error_about_the_graph(scripted, tmp_path):
    model = save(model_from("g (float[1,2] x) => (float[1,2] y) { y = Erf(x) }"), tmp_path / "m.onnx")
    settings = offline(scripted, {"op": "Erf", "message": "Unsupported operation y with type Erf"})
    report = check(model, settings, out=tmp_path / "o", options=QUICK)
    assert report.experiments and not any(experiment.is_pair for experiment in report.experiments)


@pytest.mark.slow
def test_a_slow_compile_has_a_culprit_and_a_size(scripted, tmp_path):
    text = "g (float[1,16] x) => (float[1,16] y) { a = Abs(x)  b = Erf(a)  c = Neg(b)  y = Abs(c) }"
    settings = offline(scripted, {"op": "Erf", "does": "spin", "from_size": 9})
    words = "--platform", "4000", "--openvino", settings.openvino, "--timeout", 1.5, "--out", "o"
    done = cli("reduce", save(model_from(text), tmp_path / "m.onnx"), "-o", "r.onnx", *words, cwd=tmp_path)
    (limit,) = read_report(tmp_path / "o/report.json").reproducer.thresholds
    assert done.returncode == 4 and "| 1 node of 4: Erf" in done.text
    assert limit.passes_at < 9 <= limit.fails_at < 16


@needs_shared
@pytest.mark.slow
def test_an_fp16_overflow_is_rescaled_and_the_repairs_headroom_is_given(scripted, tmp_path):
    settings = scripted(precision="f16")
    report = fix(SHARED / "cases/fp16-overflow.onnx", tmp_path / "f.onnx", settings, out=tmp_path / "o", options=QUICK)
    peaks = {bool(found.of): max(peak for _, peak in found.layers) for found in report.headroom}
    assert (report.verdict, report.exit_code) == ("wrong-result", 0) and peaks[True] < 65504 < peaks[False]
    assert [node.how for node in report.precision.nodes] == ["overflow"]


def test_a_healthy_model_is_written_as_it_is(tmp_path):
    model = model_from("g (float[1,2] x) => (float[1,2] y) { y = Erf(x) }")
    report = fix(save(model, tmp_path / "m.onnx"), tmp_path / "f.onnx", Settings(device="CPU"), out=tmp_path / "o")
    assert (report.exit_code, report.faults) == (0, [])
    assert [node.op_type for node in onnx.load(tmp_path / "f.onnx").graph.node] == ["Erf"]
