"""Splitting, end to end, against children/scripted_openvino.py."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import linux_only, model_from, randoms, run_on_cpu, save

from npudoctor import Options, fix
from npudoctor.report.summary import headline

pytestmark = linux_only
QUICK = Options(idle=1.5, dumps=False, max_resets=99)


def voice(path, middle):
    """Keeps the positions that are positive, adds noise, and runs two convolutions over them."""
    text = f"""g (float[1, 4, n] x) => (float[1, 1, ?] y) {{
        level = ReduceMean<axes=[0, 1], keepdims=0>(x)
        zero = Constant<value_float=0.0>()
        marks = Greater(level, zero)
        kept = Compress<axis=2>(x, marks)
        noise = RandomNormalLike(kept)
        a = Add(kept, noise)
        b = Conv<pads=[1, 1]>(a, w1)
        {middle}
        y = Conv<pads=[1, 1]>(c, w2)
    }}"""
    return save(model_from(text, w1=randoms(16, 4, 3), w2=randoms(1, 16, 3)), path)


def fixed(model, settings, tmp_path):
    return fix(model, tmp_path / "fixed.onnx", settings, out=tmp_path / "report", options=QUICK)


def operators(tmp_path, split, place):
    parts = (onnx.load(tmp_path / "report" / part.model) for part in split.parts if part.runs_on == place)
    return [node.op_type for part in parts for node in part.graph.node]


def test_a_shape_that_follows_the_data_is_left_to_the_cpu_and_a_fault_in_the_rest_is_rewritten(scripted, tmp_path):
    settings = scripted({"op": "Compress"}, {"op": "Softplus", "message": "another fault"})
    report = fixed(voice(tmp_path / "m.onnx", "c = Softplus(b)"), settings, tmp_path)
    (split,) = report.workarounds
    assert (report.exit_code, split.verified, split.verified_stage) == (0, True, "infer")
    assert [part.runs_on for part in split.parts] == ["cpu", "target"]
    assert split.share > 0.9
    assert report.fixed == str(tmp_path / "fixed_chain.py")
    assert "depends on the data" in report.faults[-2].owner and report.faults[-1].operators == ["Softplus"]
    assert "Softplus" not in operators(tmp_path, split, "target") + operators(tmp_path, split, "cpu")
    assert json.loads((tmp_path / "fixed_chain.json").read_bytes())["inputs"] == {"x": [1, 4, None]}


def test_a_culprit_that_no_rewrite_cures_is_left_to_the_cpu_and_the_script_gives_the_same_outputs(scripted, tmp_path):
    text = "g (float[4, 24] x) => (float[4, 24] y) { a = MatMul(x, w) b = Atan(a) y = MatMul(b, w) }"
    model = model_from(text, w=randoms(24, 24))
    report = fixed(save(model, tmp_path / "m.onnx"), scripted({"op": "Atan"}), tmp_path)
    (split,) = report.workarounds
    assert (report.exit_code, [part.runs_on for part in split.parts]) == (0, ["target", "cpu", "target"])
    assert operators(tmp_path, split, "cpu") == ["Atan"]
    assert headline(report).endswith(
        f"a split with {split.share:.0%} of the arithmetic on the device, on made-up inputs"
    )

    np.savez(tmp_path / "in.npz", x=randoms(4, 24))
    command = [sys.executable, tmp_path / "report" / split.script, "in.npz", "out.npz", "--cpu-only"]
    subprocess.run(command, cwd=tmp_path, check=True)
    (expected,) = run_on_cpu(model, {"x": randoms(4, 24)})
    assert np.load(tmp_path / "out.npz")["y"] == pytest.approx(expected, abs=1e-4)


def test_a_rewrite_that_needs_the_culprits_readers_is_found_before_any_split(scripted, tmp_path):
    text = "g (int64[4] ids) => (float[4, 8] y) { rows = Gather(table, ids) y = DequantizeLinear(rows, scale) }"
    model = model_from(text, table=np.arange(16, dtype=np.uint8).reshape(2, 8), scale=np.array(0.5, np.float32))
    no_bytes = ({"op": operator, "gives": onnx.TensorProto.UINT8} for operator in ("Gather", "Cast"))
    report = fixed(save(model, tmp_path / "m.onnx"), scripted(*no_bytes), tmp_path)
    assert (report.exit_code, report.faults[0].operators) == (0, ["Gather"])
    assert [node.op_type for node in onnx.load(tmp_path / "fixed.onnx").graph.node] == ["Gather"]
