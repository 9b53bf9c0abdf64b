"""`tune` with the engine and the verifier, on a chip that needs no child."""

import json

import numpy as np
import onnx
import pytest
from net_files import net_file
from speed_support import PricingChip, fusing_mish, largest_difference, scaled_mish, tuned
from support import model_from, randoms, save
from test_katago_loader import assert_katago_would_load

from npudoctor import InputError, Progress, Settings, read_report
from npudoctor.families.katago import advice
from npudoctor.graph.rewrites import speed
from npudoctor.jobs.export import export


def said(report):
    return " ".join(report.advice)


def test_the_unfused_mish_is_named_and_the_file_takes_the_calls_of_the_original(tmp_path):
    model = scaled_mish()
    onnx.helper.set_model_props(model, {"labels": "<b>cat</b>"})
    model.graph.node[2].name = "<script>soft"
    report = tuned(model, PricingChip(fusing_mish), tmp_path)
    assert report.exit_code == 0 and report.fixed == str(tmp_path / "fast.onnx")
    assert report.causes[0].startswith("Mish is not fused, at 1 place") and "estimate" in report.causes[0]
    assert (report.profile.work.vector_tasks, report.profile_after.work.vector_tasks) == (3, 1)
    assert not any(cause.kind == "unfused" for cause in report.profile_after.causes)
    assert report.workarounds[0].verified and "No device has timed it" in report.workarounds[0].summary

    fast = onnx.load(tmp_path / "fast.onnx")
    assert (fast.graph.input, fast.graph.output) == (model.graph.input, model.graph.output)
    assert fast.metadata_props == model.metadata_props
    assert largest_difference(model, fast, {"x": randoms(5, 16, 32, 32)}) < 1e-5

    out = tmp_path / "out"
    assert read_report(out / "report.json").profile == report.profile
    assert not any("profile" in trial.info for trial in report.trials)
    assert json.loads((out / report.profile_after.trace).read_bytes())["traceEvents"]
    page = (out / "report.html").read_text(encoding="utf-8")
    assert all(f'id="{name}"' in page for name in ("schedule", "schedule-after", "time-map", "spellings"))
    assert "<script>" not in page and "&lt;script&gt;soft" in page

    tuned(model, PricingChip(fusing_mish), tmp_path, output=None)
    assert (out / "trace.json").exists() and not (out / "trace-after.json").exists()


def test_a_value_that_would_overflow_is_left_as_it_was(tmp_path):
    np.savez(tmp_path / "in.npz", x=randoms(1, 16, 32, 32))
    report = tuned(scaled_mish(gain=1000), PricingChip(fusing_mish), tmp_path, inputs=[tmp_path / "in.npz"])
    assert report.exit_code == 0 and not report.fixed and not (tmp_path / "fast.onnx").exists()
    assert "left out at 1 of its 1 place" in said(report) and "fast.onnx was not written" in said(report)


def test_a_spelling_that_only_hides_its_cost_is_refused(tmp_path):
    def free_mish(model):
        return [(name, kernel, unit, time * (kernel != "Mish")) for name, kernel, unit, time in fusing_mish(model)]

    report = tuned(scaled_mish(), PricingChip(free_mish), tmp_path)
    assert not report.fixed and "it adds unpriced tasks (Mish)" in report.spellings[0].screened


def test_a_spelling_that_gains_on_the_cut_alone_is_refused(tmp_path):
    tail = " ".join(f"v{n + 1} = Conv<pads=[1,1,1,1]>(v{n}, w)" for n in range(30))
    text = f"""g (float[1,2,4,4] x) => (float[1,2,4,4] v30) <float eight = {{8}}> {{
        full = Mul(x, eight)  soft = Softplus(full)  gate = Tanh(soft)  v0 = Mul(x, gate)  {tail} }}"""

    def spilling_when_whole(model):
        tasks = list(fusing_mish(model))
        is_whole_and_fused = {"Mish", "v30"} <= {word for task in tasks for word in task}
        return [(*task[:3], task[3] * (1 if task[1] != "Conv" else 0.1 + is_whole_and_fused)) for task in tasks]

    report = tuned(model_from(text, w=randoms(2, 2, 3, 3) / 4), PricingChip(spilling_when_whole), tmp_path)
    row = report.spellings[0]
    assert not report.fixed and row.screened.startswith("1 vector task") and "too little" in row.proved


@pytest.mark.parametrize("only_from_batch", [1, 2])
def test_a_wrong_spelling_is_never_written(only_from_batch, tmp_path, monkeypatch):
    right = speed._activated

    def wrong(curve, u):
        mixed = u.along("ReduceMean", [0]) + (u - u) if only_from_batch == 2 else -u
        return right(curve, mixed)

    def prices(model):
        return [task for task in fusing_mish(model) if task[1] not in ("Add", "Sub", "ReduceMean", "Neg")]

    monkeypatch.setattr(speed, "_activated", wrong)
    report = tuned(scaled_mish(), PricingChip(prices), tmp_path)
    assert not (tmp_path / "fast.onnx").exists() and "it changes the outputs" in report.spellings[0].proved


@pytest.mark.parametrize(("wobble", "is_written"), [(0.01, True), (0.3, False)])
def test_on_a_device_only_a_gain_beyond_the_spread_is_written(wobble, is_written, tmp_path):
    def rounds(microseconds, turn):  # each process is steady, but they differ
        return [1e-6 * microseconds * (1 + wobble * (turn % 2 if turn > 1 else 0))] * 3

    report = tuned(scaled_mish(), PricingChip(fusing_mish), tmp_path, offline=False, rounds=rounds)
    assert report.profile.source == "measured" and (tmp_path / "fast.onnx").exists() is is_written
    assert ("no faster, beyond the spread" in report.spellings[0].proved) is not is_written


@pytest.mark.parametrize("exported", [False, True])
def test_katago_gets_a_file_that_it_loads_and_the_lines_for_it(exported, tmp_path, monkeypatch):
    monkeypatch.setattr(advice, "katago_runs_on", lambda target: True)
    (source := tmp_path / "net.bin").write_bytes(net_file(blocks=["ordinary_block"]))
    if exported:
        export(str(source), Settings(board=(9, 9)), source := tmp_path / "net.onnx", Progress())
    report = tuned(source, PricingChip(fusing_mish), tmp_path, settings={} if exported else {"board": (9, 9)})
    assert assert_katago_would_load(tmp_path / "fast.onnx") == ((9, 9), False)
    assert report.workarounds[0].config == ["maxBoardSizeForNNBuffer = 9", "requireMaxBoardSize = true"]
    if not exported:
        assert report.profile_after.work.vector_tasks == report.measurements[1].work.vector_tasks
        assert "There is less work with scale8=false" in said(report) and "onnxSkipScale8 = true" in report.advice
        assert report.headroom and all(row.latency_ms is None for row in report.measurements)


def test_settings_are_not_ranked_where_a_task_is_unpriced(tmp_path):
    def free_pooling(model):
        return [(name, kernel, unit, time * (kernel != "ReduceMax")) for name, kernel, unit, time in fusing_mish(model)]

    (tmp_path / "net.bin").write_bytes(net_file(blocks=["ordinary_block"]))
    report = tuned(tmp_path / "net.bin", PricingChip(free_pooling), tmp_path, output=None, settings={"board": (9, 9)})
    assert "not ranked" in said(report) and "ReduceMax" in said(report) and "less work" not in said(report)
    assert "unpriced tasks: 1 of ReduceMax" in report.causes[-1]


def test_with_no_profile_there_is_no_figure_and_no_file(tmp_path):
    report = tuned(scaled_mish(), PricingChip(lambda model: ()), tmp_path)
    assert (report.exit_code, report.profile, report.measurements[0].work) == (0, None, None)
    assert "There is no profile" in said(report) and not (tmp_path / "fast.onnx").exists()


def test_a_model_that_fails_is_sent_to_fix(tmp_path):
    report = tuned(scaled_mish(), PricingChip(fusing_mish, lambda model, options: "no"), tmp_path)
    assert report.exit_code == 1 and "npudoctor fix" in said(report) and not (tmp_path / "fast.onnx").exists()


@pytest.mark.parametrize("output", ["model.onnx", "out/trace.json", "out/report.json"])
def test_the_file_replaces_neither_the_model_nor_the_report(output, tmp_path):
    before = save(scaled_mish(), tmp_path / "model.onnx").read_bytes()
    (tmp_path / "out").mkdir()
    with pytest.raises(InputError, match=r"overwrite the model|part of the report"):
        tuned(tmp_path / "model.onnx", PricingChip(fusing_mish), tmp_path, output=output)
    assert (tmp_path / "model.onnx").read_bytes() == before
