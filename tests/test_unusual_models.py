"""Models on which a plain comparison with the references would claim too much, or blame the wrong one."""

import numpy as np
import onnx_ir as ir
import pytest
from support import linux_only, model_from, randoms, save

from npudoctor import Options, Settings, check
from npudoctor.core.probing import PROBES
from npudoctor.graph.sizes import has_open_batch, requested_shapes

pytestmark = linux_only
ORT_CPU = Settings.for_target("onnxruntime-cpu")
DETECTOR = """g (float[1,8] x) => (float[n] found) <float limit = {%s}, int64[1] flat = {-1}> {
    row = Reshape(x, flat)  high = Greater(row, limit)  found = Compress(row, high) }"""


def lstm(arguments="", lengths=""):
    inputs = "float[steps,batch,4] x" + (", int32[batch] lens" if lengths else "")
    text = f"g ({inputs}) => (float[1,batch,8] h) {{ y, h = LSTM<hidden_size=8{arguments}>(x, w, r, b{lengths}) }}"
    return model_from(text, w=randoms(1, 32, 4), r=randoms(1, 32, 8, seed=1) / 3, b=randoms(1, 64, seed=2))


def checked(model, tmp_path, settings=ORT_CPU, **keywords):
    return check(save(model, tmp_path / "m.onnx"), settings, out=tmp_path / "o", diagnose=False, **keywords)


def test_two_witnesses_that_ignore_the_lengths_do_not_outvote_a_right_lstm(tmp_path):
    np.savez(tmp_path / "short.npz", x=randoms(12, 1, 4), lens=np.array([3], np.int32))
    report = checked(lstm(lengths=", lens"), tmp_path, inputs=tmp_path / "short.npz")
    assert report.verdict == "pass" and "onnx.reference" not in report.accuracy.witnesses


@pytest.mark.parametrize(
    ("arguments", "ignored"),
    [
        (", clip=0.5", "clip"),
        (", input_forget=1", "input_forget"),
        (', activations=["Relu", "Tanh", "Tanh"]', "activations"),
        (', input_forget=0, activations=["Sigmoid", "Tanh", "Tanh"]', None),
    ],
)
def test_the_python_reference_knows_what_it_would_ignore(arguments, ignored, monkeypatch):
    monkeypatch.syspath_prepend(PROBES)
    from onnx_probe import _ignored_argument

    assert _ignored_argument(lstm(arguments).graph.node[0]) == ignored


@pytest.mark.parametrize(("limit", "depth"), [("1000.0", "infer"), ("-1000.0", "compare")])
def test_a_model_that_selects_nothing_is_not_called_right(limit, depth, tmp_path):
    report = checked(model_from(DETECTOR % limit), tmp_path, options=Options(strict=True))
    assert (report.verdict, report.checked, report.exit_code) == ("pass", depth, int(depth == "infer"))
    assert any("selects nothing" in line for line in report.not_tested) == (depth == "infer")


def test_a_branch_that_may_not_have_run_is_named_as_untested(tmp_path):
    text = """g (float[1,4] x) => (float[1,4] y) <float limit = {20.0}> {
        top = ReduceMax<keepdims=0>(x)  high = Greater(top, limit)
        y = If(high) <then_branch = a () => (float[1,4] u) { u = Neg(x) },
                      else_branch = b () => (float[1,4] v) { v = Relu(x) }> }"""
    report = checked(model_from(text), tmp_path)
    assert "Any branch that these inputs do not take. The model has 1 If node, such as 'y'." in report.not_tested


@pytest.mark.parametrize(
    ("inputs", "wanted", "is_batched"),
    [
        ("float[steps,batch,4] x, int32[batch] n", {"x": ["steps", 2, 4], "n": [2]}, True),
        ("float[seq_len,N,4] x, int32[N] n", {"x": ["seq_len", 2, 4], "n": [2]}, True),
        ("float[7,batch,4] x", {"x": [7, 2, 4]}, True),
        ("float[N,seq_len] x", {"x": [2, "seq_len"]}, True),
        ("float[seq_len,4] x", {"x": [2, 4]}, False),
    ],
)
def test_the_batch_is_set_on_its_own_axis(inputs, wanted, is_batched):
    model = ir.from_proto(model_from(f"g ({inputs}) => (float y) {{ y = ReduceMax<keepdims=0>(x) }}"))
    assert (requested_shapes(model, {}, {}, 2), has_open_batch(model)) == (wanted, is_batched)
