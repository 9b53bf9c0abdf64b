"""`tune` on the real runtimes and compilers."""

import pytest
from speed_support import scaled_mish
from support import cli, linux_only, save
from test_browser import needs_browser
from test_qualcomm import simulated
from test_webgpu import needs_adapter
from test_wine import needs_wine

from npudoctor import Options, Progress, Settings, read_report
from npudoctor.jobs.tune import tune

slow = pytest.mark.slow


def tuned(target, tmp_path, file=None, **fields):
    model, settings = scaled_mish(1), Settings.for_target(target, **fields)
    for node in model.graph.node:
        node.name = ""
        if node.op_type == "Conv":  # the browser's older kernels need them
            node.attribute.add(name="dilations", ints=[1, 1], type="INTS")
            node.attribute.add(name="strides", ints=[1, 1], type="INTS")
    grid = settings, [settings.device], [], {"rounds": 2, "seconds": 0.02}
    options = Options(accept_licence=True, dumps=False, remember=False)
    return tune([str(save(model, tmp_path / "m.onnx"))], *grid, tmp_path / "o", options, Progress(), file=file)


@linux_only
@pytest.mark.parametrize(
    ("target", "unit"),
    [
        ("cpu", "cpu"),
        ("onnxruntime-cpu", "cpu"),
        pytest.param("webgpu", "gpu", marks=[slow, needs_adapter]),
        pytest.param("web-wasm", "cpu", marks=[slow, needs_browser]),
        pytest.param("web-webgpu", "gpu", marks=[slow, needs_browser]),
    ],
)
def test_a_runtimes_profiler_times_the_models_own_nodes(target, unit, tmp_path):
    profile = tuned(target, tmp_path).profile
    assert profile.source == "measured" and profile.units[unit] > 0.9
    assert {("first", "Conv"), ("soft", "Softplus")} <= {(node.name, node.operator) for node in profile.nodes}
    assert "unfused" in [cause.kind for cause in profile.causes]


@linux_only
def test_a_compiler_that_writes_no_schedule_gets_a_message_and_no_figure(scripted, tmp_path):
    release, model = scripted().openvino, save(scaled_mish(1), tmp_path / "m.onnx")
    offline = "--target", "lunar-lake", "--openvino", release
    done = cli("tune", model, *offline, "-o", "fast.onnx", "--out", "o", cwd=tmp_path)
    assert done.returncode == 0 and "wrote no schedule" in done.text and " ms" not in done.text
    assert read_report(tmp_path / "o/report.json").profile is None and not (tmp_path / "fast.onnx").exists()


@slow
@linux_only
@needs_wine
@pytest.mark.xdist_group("wine")
@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_intels_compiler_fuses_the_respelled_mish(runtime, tmp_path):
    report = tuned("lunar-lake", tmp_path, tmp_path / "fast.onnx", runtime=runtime)
    assert report.fixed and any(cause.startswith("Mish is not fused") for cause in report.causes)
    assert report.profile_after.work.vector_tasks * 3 == report.profile.work.vector_tasks


@slow
@simulated
def test_qualcomms_compiler_gives_traffic_and_no_time(tmp_path):
    profile = tuned("snapdragon-x-elite", tmp_path).profile
    assert profile.work.traffic.read > 16 * 32 * 32 * 2 and (profile.milliseconds, profile.nodes) == (None, [])
