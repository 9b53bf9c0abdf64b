"""Each kind of output is judged by what it is for, and within what rounding can do to it."""

import json

import numpy as np
import onnx_ir as ir
import pytest
from numerics_support import Bench, Ort, parsed
from support import SHARED, needs_shared, randoms

from npudoctor.numerics.comparator import first_problem

every_precision = pytest.mark.parametrize("precision", ["f32", "f16", "bf16"])
LINEAR = "g (float[4,24] x) => (float[4,24] y) { y = MatMul(x, w) }"


def noise(array):
    return randoms(*array.shape, seed=7)


def classifier(tail, output="float[1,1000] y", **weights):
    text = f"g (float[1,24] x) => ({output}) {{ logits = MatMul(x, w)  {tail} }}"
    return parsed(text, w=randoms(24, 1000) / 5, **weights)


@every_precision
@pytest.mark.parametrize("fake", [np.zeros_like, lambda y: np.full_like(y, 1e-3), lambda y: y[:, ::-1]])
def test_made_up_probabilities_are_wrong(fake, precision, tmp_path):
    bench = Bench(tmp_path, classifier("y = Softmax(logits)"))
    assert bench.judge(bench.altered("y", fake), precision).kind == "wrong-values"
    assert not bench.judge(bench.altered("y", lambda y: y.astype(np.float16)), precision).problem


@every_precision
def test_another_class_is_wrong(precision, tmp_path):
    bench = Bench(tmp_path, classifier("y = ArgMax<axis=1>(logits)", "int64[1,1] y"))
    assert bench.judge(bench.right, precision).errors == {"y": 0}
    assert bench.judge(bench.altered("y", lambda y: y + 1), precision).kind == "wrong-values"
    assert bench.judge(bench.altered("y", lambda y: y + 5000), precision).kind == "wrong-values"


@pytest.mark.parametrize(
    ("node", "right", "tied", "wrong"),
    [
        ("y = ArgMax<axis=1>(s)", [[1], [0], [3]], [[2], [0], [3]], [[1], [3], [3]]),
        ("v, y = TopK(s, k)", [[1, 2], [0, 1], [3, 2]], [[2, 1], [0, 1], [3, 2]], [[1, 2], [1, 0], [3, 2]]),
    ],
)
def test_a_near_tie_may_go_either_way_in_16_bits(node, right, tied, wrong, tmp_path):
    text = f"g (float[3,4] x) => (int64[3,N] y) <int64[1] k = {{2}}> {{ s = Tanh(x)  {node} }}"
    scores = np.array([[0, 0.9001, 0.9, 0.2], [0.9, 0.5, 0, 0.1], [0, 0.1, 0.5, 0.9]], np.float32)
    bench = Bench(tmp_path, parsed(text), feeds=[{"x": scores}])
    assert bench.right[0]["y"].tolist() == right
    accuracy = bench.judge([{"y": np.array(tied)}], "f16")
    assert accuracy.compared and not accuracy.problem
    assert bench.judge([{"y": np.array(tied)}], "f32").problem and bench.judge([{"y": np.array(wrong)}], "f16").problem


@every_precision
@pytest.mark.parametrize("mask", [-1e4, -3e38, -np.inf])
def test_a_masked_logit_does_not_hide_noise(mask, precision, tmp_path):
    bias = np.zeros(1000, np.float32)
    bias[3] = mask
    bench = Bench(tmp_path, classifier("y = Add(logits, bias)", bias=bias))
    assert bench.judge(bench.altered("y", lambda y: np.where(bias, y, noise(y))), precision).kind == "wrong-values"
    assert bench.judge(bench.altered("y", lambda y: np.where(bias, 0, y)), precision).kind == "wrong-values"
    assert not bench.judge(bench.altered("y", lambda y: np.maximum(y, -65504)), precision).problem


@every_precision
def test_large_coordinates_do_not_hide_wrong_scores(precision, tmp_path):
    sizes = np.array([640, 640, 640, 640, 1], np.float32)
    text = "g (float[1,50,5] x) => (float[1,50,5] y) { s = Sigmoid(x)  y = Mul(s, sizes) }"
    bench = Bench(tmp_path, parsed(text, sizes=sizes))
    assert bench.judge(bench.altered("y", lambda y: y * (sizes > 1)), precision).kind == "wrong-values"


def test_boxes_may_change_places_in_16_bits_but_not_move(tmp_path):
    text = """g (float[100] scores, float[100,4] boxes) => (float[20,4] y) <int64[1] k = {20}> {
        best, which = TopK(scores, k)  y = Gather(boxes, which) }"""
    bench = Bench(tmp_path, parsed(text))
    swapped = bench.altered("y", lambda y: y[[1, 0, *range(2, 20)]])
    assert not bench.judge(swapped, "f16").problem and bench.judge(swapped, "f32").problem
    assert bench.judge(bench.altered("y", noise), "f16").problem


def test_a_blank_mask_is_wrong_however_small_the_object(tmp_path):
    text = "g (float[100,100] x) => (bool[100,100] y) <float edge = {2.8}> { y = Greater(x, edge) }"
    bench = Bench(tmp_path, parsed(text))
    assert 0 < bench.right[0]["y"].mean() < 0.01
    assert bench.judge(bench.altered("y", np.zeros_like), "f16").problem


def test_a_quantized_output_may_be_one_level_off(tmp_path):
    text = "g (float[200] x) => (uint8[200] y) <float s = {0.1}, uint8 z = {128}> { y = QuantizeLinear(x, s, z) }"
    bench = Bench(tmp_path, parsed(text))
    assert not bench.judge(bench.altered("y", lambda y: y + 1)).problem
    assert bench.judge(bench.altered("y", lambda y: np.full_like(y, 128))).problem


def test_integer_arithmetic_must_be_exact(tmp_path):
    bench = Bench(tmp_path, parsed("g (int32[5000] x) => (int32[5000] y) { y = Add(x, x) }"))
    assert bench.judge(bench.altered("y", lambda y: y + (np.arange(5000) == 7)), "f16").problem


@every_precision
def test_15_percent_is_wrong_in_a_float_net(precision, tmp_path):
    bench = Bench(tmp_path, parsed(LINEAR, w=randoms(24, 24)))
    accuracy = bench.judge(bench.altered("y", lambda y: y * 1.15), precision)
    assert accuracy.output == "y" and "off by 15%" in accuracy.problem and accuracy.precision == precision
    assert not accuracy.by_rounding


@needs_shared
@every_precision
def test_the_classifier_whose_pooling_is_misread(precision, tmp_path):
    model = ir.load(SHARED / "cases/verdicts/avgpool-ceil-classifier.onnx")
    bench = Bench(tmp_path, model, [Ort()])
    assert bench.judge(bench.altered("add21_out", lambda y: y * 0.85), precision).problem


def test_one_wrong_value_among_many_is_seen(tmp_path):
    bench = Bench(tmp_path, classifier("y = Tanh(logits)"))
    one_off = bench.altered("y", lambda y: y + 0.03 * (np.arange(1000) == np.abs(y).argmin()))
    assert "has values that are off" in bench.judge(one_off).problem


def test_a_nonzero_excuses_no_missing_output_and_no_other_shape(tmp_path):
    text = "g (float[4,24] x) => (float[4,24] y, int64[2,N] found) { y = Relu(x)  found = NonZero(y) }"
    bench = Bench(tmp_path, parsed(text))
    assert "'y' is missing" in bench.judge([{"found": feed["found"]} for feed in bench.right], "f16").problem
    assert "'y' has the wrong shape" in bench.judge(bench.altered("y", lambda y: y[:3]), "f16").problem
    assert "'found'" in bench.judge(bench.altered("found", lambda found: found[:, :20]), "f16").problem
    assert "'found' has the wrong shape" in bench.judge(bench.altered("found", np.ravel), "f16").problem
    assert bench.judge(bench.right[:1]).problem


def test_the_allowance_follows_the_model_and_is_measured_only_when_needed(tmp_path):
    text = "g (float[4,24] x) => (float[4,24] y) <float big = {200.0}> { a = Add(x, big)  y = Sub(a, big) }"
    bench = Bench(tmp_path, parsed(text))
    assert not bench.judge(bench.right, "f16").problem
    assert [len(witness.asked) for witness in bench.witnesses] == [1, 0]
    in_fp16 = [{"y": ((feed["x"] + 200).astype(np.float16) - np.float16(200))} for feed in bench.feeds]
    accuracy = bench.judge(in_fp16, "f16")
    assert not accuracy.problem and 0.02 < accuracy.worst < accuracy.rules["y"]["limits"]["error"]
    assert bench.judge(in_fp16, "f32").problem


def test_rounding_is_measured_inside_a_branch(tmp_path):
    text = """g (float[4,24] x) => (float[4,24] y) <float big = {200.0}, bool yes = {1}> { y = If(yes) <
        then_branch = t () => (float[4,24] b) { a = Add(x, big)  b = Sub(a, big) },
        else_branch = e () => (float[4,24] c) { c = Neg(x) }> }"""
    bench = Bench(tmp_path, parsed(text))
    accuracy = bench.judge(bench.altered("y", lambda y: (y + 200).astype(np.float16) - np.float16(200)), "f16")
    assert accuracy.worst > 0.02 and not accuracy.problem


def test_an_output_that_rounding_destroys_is_wrong_and_blamed_on_precision(tmp_path):
    text = "g (float[4,24] x) => (float[4,24] y) <float gain = {3000.0}> { a = Mul(x, gain)  y = Sin(a) }"
    bench = Bench(tmp_path, parsed(text))
    in_fp16 = [{"y": np.sin((feed["x"] * 3000).astype(np.float16)).astype(np.float32)} for feed in bench.feeds]
    accuracy = bench.judge(in_fp16, "f16")
    assert accuracy.by_rounding and "where 5% is allowed" in accuracy.problem
    assert bench.judge(bench.altered("y", lambda y: y * np.nan), "f16").kind == "non-finite"


def test_what_the_last_digits_of_fp32_decide_cannot_be_judged(tmp_path):
    text = "g (float[4,24] x) => (float[4,24] y) <float gain = {3e8}> { a = Mul(x, gain)  y = Sin(a) }"
    bench = Bench(tmp_path, parsed(text))
    accuracy = bench.judge(bench.altered("y", lambda y: np.sin(noise(y) * 9)))
    assert not accuracy.problem and not accuracy.compared
    assert "beyond recognition" in accuracy.not_compared["y"] and "cannot be judged" in accuracy.warnings[0]


def test_a_length_that_follows_rounded_values_cannot_be_judged(tmp_path):
    text = """g (float[1] x) => (float[N] y) <float zero = {0.0}, float one = {1.0}> {
        end = Squeeze(x)  y = Range(zero, end, one) }"""
    bench = Bench(tmp_path, parsed(text), feeds=[{"x": np.array([100.01], np.float32)}])
    assert "its length" in bench.judge(bench.altered("y", lambda y: y[:-1]), "f16").not_compared["y"]
    assert bench.judge(bench.altered("y", lambda y: y[:-1]), "f32").problem
    assert bench.judge(bench.altered("y", lambda y: y[:9]), "f16").problem


@pytest.mark.parametrize(("overflowed", "kind"), [(np.inf, "non-finite"), (65504, "wrong-values")])
def test_overflow_is_no_excuse(overflowed, kind, tmp_path):
    text = "g (float[4,24] x) => (float[4,24] y) <float gain = {900.0}> { a = Mul(x, gain)  y = Mul(a, a) }"
    bench = Bench(tmp_path, parsed(text))
    accuracy = bench.judge(bench.altered("y", lambda y: np.where(y > 65504, overflowed, y)), "f16")
    assert accuracy.kind == kind and not accuracy.reference_too


def test_nan_is_the_models_own_unless_it_was_fed_in(tmp_path):
    model = parsed("g (float[2] x) => (float[2] y) { y = Sqrt(x) }")
    own, fed = (Bench(tmp_path, model, feeds=[{"x": np.array([4, x], np.float32)}]) for x in (-1, np.nan))
    assert own.judge(own.right).reference_too
    assert not fed.judge(fed.right).problem and fed.judge(fed.altered("y", np.nan_to_num)).problem


def test_a_huge_value_is_not_taken_for_rounding(tmp_path):
    model = parsed("g (float[2] x) => (float[2] y) { y = Abs(x) }")
    bench = Bench(tmp_path, model, feeds=[{"x": np.array([1, 3e38], np.float32)}])
    assert bench.judge(bench.altered("y", lambda y: y / 2)).problem


def test_a_model_without_inputs_is_judged(tmp_path):
    bench = Bench(tmp_path, parsed("g () => (float[9] y) { y = Tanh(w) }", w=randoms(9)))
    assert bench.judge(bench.right).compared and bench.judge(bench.altered("y", np.negative)).problem


def test_a_tolerance_replaces_the_allowance(tmp_path):
    model = parsed(LINEAR, w=randoms(24, 24))
    lenient, strict = Bench(tmp_path, model, tolerance=0.2), Bench(tmp_path, model, tolerance=0.001)
    assert not lenient.judge(lenient.altered("y", lambda y: y * 1.15)).problem
    assert strict.judge(strict.altered("y", lambda y: y * 1.002), "bf16").problem


def test_a_changed_graph_is_held_to_the_original(tmp_path):
    weights = randoms(24, 24)
    original = Bench(tmp_path, parsed(LINEAR, w=weights))
    half = parsed(LINEAR.replace("float", "float16"), w=weights.astype(np.float16))
    for model, verdicts in [
        (half, ["", ""]),
        (parsed(LINEAR, w=weights.round(1)), ["wrong-values", ""]),
        (parsed(LINEAR, w=weights.T.copy()), ["wrong-values", "wrong-values"]),
    ]:
        bench = Bench(tmp_path, model)
        assert [bench.judge(bench.right, original=original.graph, exact=e).kind for e in (True, False)] == verdicts


def test_the_rules_let_a_bundle_reach_the_same_verdict(tmp_path):
    bench = Bench(tmp_path, classifier("y = Softmax(logits)"))
    wrong = bench.altered("y", np.zeros_like)
    accuracy = bench.judge(wrong, "f16")
    rules = json.loads(json.dumps(accuracy.rules, allow_nan=False))
    assert first_problem(wrong, bench.right, rules) == accuracy.problem
    assert first_problem(bench.right, bench.right, rules) is None and first_problem(wrong, [], rules) is None
    assert "NaN" in first_problem(bench.altered("y", lambda y: y * np.nan), [], {})


def test_a_state_that_has_settled_is_not_wrong_for_its_last_digits_but_other_outputs_are(tmp_path):
    text = """g (float[40,2] x) => (float[40,2] y, float[40,2] state) <float faint = {0.001}, float level = {1.0}> {
        a = Mul(x, faint)  state = Add(a, level)  y = Add(a, level) }"""
    bench = Bench(tmp_path, parsed(text))
    state, y = (bench.altered(name, lambda array: array.astype(np.float16)) for name in ("state", "y"))
    assert bench.judge(state, "f16").problem and not bench.judge(state, "f16", states=["state"]).problem
    assert bench.judge(y, "f16", states=["state"]).problem
