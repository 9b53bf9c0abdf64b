"""Models on which a plain comparison with the references would claim too much, or blame the wrong one."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from support import linux_only, model_from, randoms, run_on_cpu, save

from npudoctor import Options, Settings, check, fix
from npudoctor.core.probing import PROBES
from npudoctor.graph.sizes import has_open_batch, requested_shapes, shapes_for
from npudoctor.numerics.domain import Domain
from npudoctor.numerics.feeds import make_feeds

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


def test_a_reference_that_overflows_inside_does_not_clear_a_target_that_does(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(PROBES)
    monkeypatch.setenv("NPUDOCTOR_EVENTS", str(tmp_path / "events"))
    from onnx_probe import Session

    model = model_from("g (float16[2] x) => (float16[2] y) { square = Mul(x, x)  y = Div(x, square) }")
    session = Session({"model": save(model, tmp_path / "m.onnx")})
    assert session.run({"x": np.float16([2, 4])})["y"].tolist() == [0.5, 0.25]
    with pytest.raises(OverflowError), np.errstate(over="ignore"):
        session.run({"x": np.float16([2, 400])})


def test_an_input_with_a_default_can_be_given_and_stays_an_input(scripted, tmp_path):
    text = "g (float[1,S] x, float gain) => (float[1,S] y) <float gain = {0.5}> { e = Exp(gain)  y = Mul(x, e) }"
    model, settings = save(model_from(text), tmp_path / "m.onnx"), scripted({"dynamic": True})
    np.savez(tmp_path / "in.npz", x=np.ones((1, 3)), gain=2.0)
    more = {"out": tmp_path / "o", "options": Options(dumps=False), "inputs": tmp_path / "in.npz"}
    report = fix(model, tmp_path / "f.onnx", settings, **more)
    assert report.checked == "compare" and any("no program can give it 'gain'" in line for line in report.warnings)
    written, x = onnx.load(tmp_path / "f.onnx"), np.ones((1, 3), np.float32)
    assert run_on_cpu(written, {"x": x})[0] == pytest.approx(np.exp(0.5))
    assert run_on_cpu(written, {"x": x, "gain": np.array(2, np.float32)})[0] == pytest.approx(np.exp(2))


@pytest.mark.parametrize(("name", "is_guessed"), [("mode", True), ("lengths", False)])
def test_a_failure_on_integers_of_unknown_meaning_comes_with_a_warning(name, is_guessed, scripted, tmp_path):
    text = f"g (float[1,4] x, int64[1] {name}) => (float[1,4] y) {{ f = Cast<to=1>({name})  y = Add(x, f) }}"
    report = checked(model_from(text), tmp_path, scripted({"op": "Add", "does": "error", "stage": "infer"}))
    assert report.failure.stage == "infer"
    assert any(f"which values are valid for '{name}'" in line for line in report.warnings) == is_guessed


def made_up(text, **sizes):
    model = ir.from_proto(model_from(text))
    return make_feeds(model, shapes_for(model, sizes), Domain())


@pytest.mark.parametrize(("past", "present", "total"), [("P", "T", 32), ("31", "31", 31)])
def test_the_lengths_of_an_attention_fit_its_cache(past, present, total):
    text = f"""g (float[1,1,32] q, float[1,1,16] k, float[1,1,{past},16] old, int32[1] last, int32 all)
        => (float[1,1,32] y, float[1,1,{present},16] new) {{
        y, new, values = com.microsoft.GroupQueryAttention(q, k, k, old, old, last, all) }}"""
    assert {(feed["last"].item(), feed["all"].item()) for feed in made_up(text, P=31)} == {(total - 1, total)}


def test_boxes_have_an_area_and_are_in_an_image_that_exists():
    text = "g (float[1,4,8,8] x, float[9,4] boxes, int64[9] i) => (float[9,4,1,1] y) { y = RoiAlign(x, boxes, i) }"
    for feed in made_up(text):
        assert not feed["i"].any() and (feed["boxes"][:, 2:] > feed["boxes"][:, :2]).all()


def test_a_mask_hides_neither_every_token_nor_one_side_of_a_blend():
    text = "g (bool[1,8] key_padding_mask, float[1,1,8,8] mask) => (float[1,1,8,8] y) { y = Relu(mask) }"
    first, *others = made_up(text)
    assert not first["key_padding_mask"].any()
    assert all(not feed["key_padding_mask"].all() and 0.25 <= feed["mask"].mean() <= 0.75 for feed in (first, *others))
