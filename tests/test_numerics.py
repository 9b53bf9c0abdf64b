"""On the real runtimes, on the CPU."""

import numpy as np
import pytest
from support import SHARED, chain, cli, linux_only, model_from, needs_shared, randoms, save

from npudoctor import Options, Progress, Settings, check, read_report
from npudoctor.core.records import Measurement
from npudoctor.families.loading import load_model
from npudoctor.graph.sizes import shapes_for
from npudoctor.jobs.ranking import ties
from npudoctor.jobs.tune import tune
from npudoctor.numerics.feeds import make_feeds
from npudoctor.settings import changed, setup_of

CPU = Settings(device="CPU")
BRIEFLY = {"rounds": 2, "seconds": 0.02}
KAYA = [str(SHARED / f"nets/kaya-b3c64nbt.{kind}.onnx") for kind in ("fp32", "fp16", "uint8")]
SQUARES = """g (float[1,24] x) => (float[1,24] y) <float gain = {900.0}> {
    a = Mul(x, gain)  squared = Mul(a, a)  norm = Sqrt(squared)  y = Div(squared, norm) }"""


def tuned(sources, tmp_path, settings=CPU, batches=(1,)):
    return tune(sources, settings, ["CPU"], batches, BRIEFLY, tmp_path / "o", Options(), Progress())


@linux_only
@needs_shared
@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("net", sorted(SHARED.glob("nets/*")), ids=lambda path: path.name)
@pytest.mark.slow
def test_no_healthy_net_is_called_wrong(net, runtime, tmp_path):
    report = check(net, changed(CPU, {"runtime": runtime}), out=tmp_path, diagnose=False)
    assert (report.verdict, report.checked) == ("pass", "compare")
    assert report.accuracy.worst < 0.1 and report.accuracy.go.positions > 4


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_the_first_command_of_the_readme(runtime, tmp_path):
    done = cli("check", "--device", "CPU", "--runtime", runtime, cwd=tmp_path)
    assert done.returncode == 0 and "\x1b" not in done.text
    for phrase in ("best move", "Batch 2 passes too", "Skipping scale8 is safe"):
        assert phrase in done.text
    assert [h.scale8 for h in read_report(tmp_path / "b4c32-npudoctor/report.json").headroom] == [True, False]


def test_a_pass_offers_the_katago_beside_the_model(tmp_path):
    (tmp_path / "katago.exe").touch()
    done = cli("check", "--device", "CPU", "--no-diagnose", cwd=tmp_path)
    assert "Your own program's OpenVINO" in done.text and "add --app katago.exe" in done.text


def test_an_fp32_pass_still_warns_of_the_layer_that_fp16_cannot_hold(tmp_path):
    settings = changed(CPU, {"INFERENCE_PRECISION_HINT": "f32"})
    report = check(save(model_from(SQUARES), tmp_path / "m.onnx"), settings, out=tmp_path / "o")
    assert report.exit_code == 0 and "node 'squared' reaches" in report.warnings[0]


@needs_shared
def test_the_shared_overflow_case_warns_of_energy(tmp_path):
    done = cli("check", SHARED / "cases/fp16-overflow.onnx", "--device", "CPU", "--out", "o", cwd=tmp_path)
    assert "node 'energy'" in done.text and "node 'energy'" in read_report(tmp_path / "o/report.json").warnings[0]


@linux_only
@pytest.mark.slow
def test_a_model_that_really_overflows_is_a_wrong_result_at_its_first_bad_node(tmp_path):
    text = "g (float[1,24] x) => (float[1,24] y) { a = Abs(x)  b = Mul(a, w)  boom = Exp(b)  y = Sub(boom, x) }"
    model = save(model_from(text, w=np.full(24, 300, np.float32)), tmp_path / "m.onnx")
    settings = changed(CPU, {"runtime": "onnxruntime", "provider": "CPUExecutionProvider"})
    report = check(model, settings, out=tmp_path / "o")
    assert (report.verdict, report.failure.kind, report.exit_code) == ("wrong-result", "non-finite", 1)
    assert "first node to go wrong is 'boom'" in report.causes[0] and report.failure.owner.startswith("the model")
    assert "boom" in [operator.name for operator in report.reproducer.operators]


def test_a_corrupted_variant_is_wrong_and_never_recommended(tmp_path):
    text = "g (float[N,24] x) => (float[N,24] y) { y = MatMul(x, w) }"
    good = randoms(24, 24)
    variants = {"good": good, "bad": good.T.copy(), "rounded": good.astype(np.float16).astype(np.float32)}
    files = [str(save(model_from(text, w=w), tmp_path / f"{name}.onnx")) for name, w in variants.items()]
    report = tuned(files, tmp_path)
    assert [row.verdict for row in report.measurements] == ["pass", "wrong-result", "pass"]
    assert report.exit_code == 1 and "bad.onnx" not in " ".join(report.advice)


def test_the_users_own_inputs_are_used(tmp_path):
    model = save(model_from("g (float[1,4] x) => (float[1,4] y) { y = Mul(x, x) }"), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=np.full((1, 4), 1000))
    report = check(model, CPU, out=tmp_path / "o", inputs=tmp_path / "in.npz")
    assert report.headroom[0].layers == [("y", 1e6)]


def test_positions_go_from_empty_to_crowded_with_a_valid_mask():
    net = load_model("katago:b4c32")
    graph = net.build(setup_of(Settings(masked=True, batch=1)).variant)
    feeds = make_feeds(graph, shapes_for(graph, {}), net.domain)
    for feed in feeds:
        board, own, other = feed["InputSpatial"][0, :3]
        assert (board == feed["InputMask"][0, 0]).all() and (own + other <= board).all()
    stones = [feed["InputSpatial"][0, 1:3].sum() for feed in feeds]
    assert min(stones) == 0 and max(stones) > 180
    assert {feed["InputMask"].sum() for feed in feeds} == {81, 361}


@linux_only
def test_tune_warns_of_a_setting_that_fails(scripted, tmp_path):
    release = scripted({"op": "Erf", "does": "error", "from_batch": 2}).openvino
    grid = "--device", "NPU", "--batch", 1, "--batch", 2, "--seconds", 0.01
    done = cli("tune", chain(tmp_path / "m.onnx"), *grid, "--openvino", release, "--strict", "--out", "o", cwd=tmp_path)
    warnings = read_report(tmp_path / "o/report.json").warnings
    assert done.returncode == 1 and "1 of the 2 settings did not pass: m.onnx: device=NPU, batch=2." in warnings


@linux_only
@pytest.mark.slow
def test_tune_ends_with_config_lines_and_a_table(tmp_path):
    done = cli("tune", "katago:b4c32", "--batch", 1, "--batch", 2, "--seconds", 0.02, "--out", "o", cwd=tmp_path)
    rows = [row for row in read_report(tmp_path / "o/report.json").measurements if row.settings["device"] == "CPU"]
    assert [(row.settings["scale8"], row.settings["batch"]) for row in rows] == [
        (s, b) for s in (True, False) for b in (1, 2)
    ]
    assert all(row.per_second == pytest.approx(1000 * row.settings["batch"] / row.latency_ms, 0.01) for row in rows)
    assert done.returncode == 0 and "onnxSkipScale8 = " in done.text and "nnMaxBatchSize = " in done.text
    assert (tmp_path / "o/tune.md").read_text().count("| katago:b4c32 | device=CPU") == 4


@linux_only
@needs_shared
@pytest.mark.parametrize("side", [9, 13, 19])
@pytest.mark.slow
def test_kayas_three_files_in_one_table(side, tmp_path):
    report = tuned(KAYA, tmp_path, changed(CPU, {"board": (side, side)}))
    assert [row.verdict for row in report.measurements] == ["pass"] * 3
    assert report.measurements[0].accuracy.worst < report.measurements[2].accuracy.worst
    assert {tuple(t.settings["shapes"]["bin_input"]) for t in report.trials if t.whole} == {(1, 22, side, side)}


@linux_only
def test_a_cell_that_crashes_shows_how_and_the_rest_go_on(scripted, tmp_path):
    settings, model = scripted({"op": "Erf", "does": "abort", "from_batch": 4}), str(chain(tmp_path / "m.onnx"))
    report = tune([model], settings, ["NPU"], [4, 1], BRIEFLY, tmp_path / "o", Options(dumps=False), Progress())
    crashed, passed = report.measurements
    assert "aborted" in crashed.detail and passed.verdict == "pass" and "batch=1" in report.advice[0]


def test_a_difference_within_the_noise_is_a_tie():
    speeds = {"default": (95, 0.2), "steady": (90, 0.01), "fastest": (100, 0.02)}
    rows = [
        Measurement(name=n, model=n, settings={}, verdict="pass", per_second=s, spread=d)
        for n, (s, d) in speeds.items()
    ]
    assert [row.name for row in ties(rows)] == ["default", "fastest"]
