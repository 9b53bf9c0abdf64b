"""An offset, a tiny scale, a large column, many right feeds or a TopK hide no error, and rounding excuses little."""

import numpy as np
import pytest
from numerics_support import Bench, OpenVino, Ort, Skewed, Specification, parsed
from support import randoms

in_16_bits = pytest.mark.parametrize("precision", ["f16", "bf16"])


def regression(folder, spreads, offsets, rows=16, **more):
    text = f"g (float[{rows},24] x) => (float[{rows},N] y) {{ h = MatMul(x, w)  s = Mul(h, a)  y = Add(s, b) }}"
    a, b = np.array(spreads, np.float32), np.array(offsets, np.float32)
    return Bench(folder, parsed(text, w=randoms(24, len(a)) / 5, a=a, b=b), [Ort()], **more)


def in_fp16(y):
    return y.astype(np.float16)


@in_16_bits
@pytest.mark.parametrize(
    ("spreads", "offsets", "column"),
    [
        ([1] * 20, [500] * 20, slice(None)),
        ([1e-6] * 20, [0] * 20, slice(None)),
        ([2000, 1, 1], [-258000, 7, 3], 0),
        ([3, 1, 1], [-258000, 7, 3], 0),
        ([2000, 1, 1], [30000, 7, 3], 1),
        ([1e4] * 3 + [1e-3], [0] * 4, 3),
        ([100] * 30 + [0.01] * 2, [0] * 32, 31),
        ([1] * 40, np.linspace(100, 900, 40), slice(None)),
        (np.logspace(-2, 3, 20), np.logspace(-1, 4, 20), 4),
    ],
)
def test_a_third_of_what_varies_is_lost(spreads, offsets, column, precision, tmp_path):
    bench = regression(tmp_path, spreads, offsets)

    def damped(y):
        y[:, column] -= (y - np.array(offsets))[:, column] / 3
        return y

    accuracy = bench.judge(bench.altered("y", damped), precision)
    assert accuracy.kind == "wrong-values" and accuracy.worst > 0.05
    assert not bench.judge(bench.right, precision).problem


def test_a_large_negative_quantity_that_overflows_is_no_mask(tmp_path):
    bench = regression(tmp_path, [2000, 1, 1], [-258000, 7, 3])
    accuracy = bench.judge(bench.altered("y", lambda y: np.where(y < -65504, -np.inf, y)), "f16")
    assert accuracy.kind == "non-finite"


def test_a_large_column_hides_nothing_in_a_single_row(tmp_path):
    bench = regression(tmp_path, [1, 1, 1], [30000, 7, 3], rows=1, feeds=[{"x": randoms(1, 24)}])
    assert bench.judge(bench.altered("y", lambda y: y * [1, 1.3, 1.3]), "f16").problem


def test_an_offset_shows_in_as_few_as_four_rows(tmp_path):
    bench = regression(tmp_path, [1], [5000], rows=4, feeds=[{"x": randoms(4, 24)}])
    assert "in what varies" in bench.judge(bench.altered("y", lambda y: 5000 + (y - 5000) / 2)).problem


def test_an_offset_that_costs_the_digits_is_blamed_on_precision(tmp_path):
    bench = regression(tmp_path, [1] * 20, [5000] * 20)
    accuracy = bench.judge(bench.altered("y", in_fp16), "f16")
    assert "in what varies" in accuracy.problem and accuracy.by_rounding


@pytest.mark.parametrize(
    ("spreads", "offsets"), [([1] * 3, [5, -3, 0]), ([0] * 20, [0.1] * 20), ([1e-3] * 500, randoms(500)), ([1], [0])]
)
@pytest.mark.parametrize("rows", [1, 16])
def test_plain_rounding_raises_no_alarm(spreads, offsets, rows, tmp_path):
    bench = regression(tmp_path, spreads, offsets, rows)
    accuracy = bench.judge(bench.altered("y", in_fp16), "f16")
    assert accuracy.compared and not accuracy.problem


def test_rows_that_repeat_do_not_make_an_offset_of_two_values_that_lie_close(tmp_path):
    feeds = [{"x": np.repeat(randoms(1, 24, seed=seed), 16, axis=0)} for seed in (1, 2)]
    bench = regression(tmp_path, [1, 1, 0.01], [0, 0, 1], feeds=feeds)
    assert not bench.judge(bench.altered("y", lambda y: y * 1.005), "f16").problem


def test_a_few_dead_columns_among_many_may_be_flushed(tmp_path):
    bench = regression(tmp_path, [1] * 380 + [1e-9] * 4, [0] * 380 + [1e-8] * 4)
    assert not bench.judge(bench.altered("y", in_fp16), "f16").problem


def test_a_softmax_that_is_spelled_out_gives_probabilities_too(tmp_path):
    text = """g (float[2,9] x) => (float[2,9] y) <int64[1] last = {1}> {
        powers = Exp(x)  total = ReduceSum(powers, last)  y = Div(powers, total) }"""
    bench = Bench(tmp_path, parsed(text))
    rule = bench.judge(bench.right).rules["y"]
    assert (rule["kind"], rule["choices"]) == ("probabilities", 1)


def test_an_output_that_is_only_the_noise_of_a_cancellation_is_not_a_tiny_scale(tmp_path):
    text = "g (float[4,24] x) => (float[4,24] y) { a = Exp(x)  b = Log(a)  y = Sub(b, x) }"
    bench = Bench(tmp_path, parsed(text), [Ort()])
    assert bench.right[0]["y"].any() and not bench.judge(bench.altered("y", np.zeros_like)).problem


def test_scores_near_zero_may_be_flushed(tmp_path):
    text = "g (float[40,1] x) => (float[40,2] y) { low = Add(w, x)  s = Sigmoid(low)  y = Concat<axis=1>(x, s) }"
    bench = Bench(tmp_path, parsed(text, w=np.array(-14, np.float32)), feeds=[{"x": randoms(40, 1)}])
    assert not bench.judge(bench.altered("y", lambda y: y * [1, 0]), "f16").problem


def test_many_right_feeds_do_not_hide_a_small_wrong_one(tmp_path):
    feeds = [{"x": randoms(size, 24, seed=size)} for size in (1, 3000, 4000)]
    bench = Bench(tmp_path, parsed("g (float[N,24] x) => (float[N,24] y) { y = Tanh(x) }"), feeds=feeds)
    outputs = bench.altered("y", lambda y: y * (0.9 if len(y) == 1 else 1))
    assert "for one of the inputs" in bench.judge(outputs, "f16").problem


@in_16_bits
def test_rounding_excuses_no_more_than_5_percent(precision, tmp_path):
    text = "g (float[4,24] x) => (float[4,24] y) <float big = {900.0}> { a = Add(x, big)  y = Sub(a, big) }"
    bench, lenient = Bench(tmp_path, parsed(text)), Bench(tmp_path, parsed(text), tolerance=0.2)
    outputs = bench.altered("y", lambda y: in_fp16(y + 900) - np.float16(900))
    accuracy = bench.judge(outputs, precision)
    assert 0.05 < accuracy.worst < 0.2 and accuracy.problem and accuracy.by_rounding
    assert not lenient.judge(outputs, precision).problem


@pytest.mark.parametrize("tail", ["Identity", "Softmax"])
@pytest.mark.parametrize(("lead", "is_wrong"), [(0.004, False), (0.16, True)])
def test_the_top_choice_may_change_only_by_a_tie(tail, lead, is_wrong, tmp_path):
    logits = np.clip(randoms(1, 1000), -3, 2.5)
    logits[0, :2] = 3 + lead, 3
    text = f"g (float[1,1] x) => (float[1,1000] y) {{ logits = MatMul(x, w)  y = {tail}(logits) }}"
    bench = Bench(tmp_path, parsed(text, w=logits), feeds=[{"x": np.ones((1, 1), np.float32)}])
    accuracy = bench.judge(bench.altered("y", lambda y: y[:, [1, 0, *range(2, 1000)]]), "f16")
    assert accuracy.worst < 0.02 and bool(accuracy.problem) == is_wrong


def test_one_class_in_a_hundred_that_is_no_tie_is_wrong(tmp_path):
    text = "g (float[100,10] x) => (int64[100,1] y) { y = ArgMax<axis=1>(x) }"
    bench = Bench(tmp_path, parsed(text), feeds=[{"x": randoms(100, 10)}])
    outputs = bench.right
    outputs[0]["y"][0] = bench.feeds[0]["x"][0].argmin()
    assert bench.judge(outputs, "f16").problem


@in_16_bits
def test_the_logits_after_a_mixture_of_experts_are_no_picked_rows(precision, tmp_path):
    text = """g (float[4] gate) => (float[1,1000] y) <int64[1] k = {2}, int64[1] first = {0}> {
        best, which = TopK(gate, k)  chosen = Gather(experts, which)  shares = Unsqueeze(best, first)
        mixed = MatMul(shares, chosen)  y = MatMul(mixed, w) }"""
    bench = Bench(tmp_path, parsed(text, experts=randoms(4, 32), w=randoms(32, 1000)))
    assert bench.judge(bench.altered("y", lambda y: y[:, ::-1]), precision).worst > 1


def test_rows_that_pass_through_a_layer_are_still_picked(tmp_path):
    text = """g (float[100] scores, float[100,6] rows) => (float[5,40] y) <int64[1] k = {5}> {
        best, which = TopK(scores, k)  chosen = Gather(rows, which)  y = MatMul(chosen, w) }"""
    bench = Bench(tmp_path, parsed(text, w=randoms(6, 40)))
    assert not bench.judge(bench.altered("y", lambda y: y[::-1]), "f16").problem
    assert bench.judge(bench.altered("y", lambda y: y[:, ::-1]), "f16").problem


def quick(witness):
    witness.quick = True
    return witness


def test_a_quick_second_opinion_finds_a_fault_that_the_first_witness_shares(tmp_path):
    model = parsed("g (float[4,24] x) => (float[4,24] y) { y = Tanh(x) }")
    for others, is_wrong in [([Skewed("b"), Skewed("c")], False), ([quick(Skewed("b")), Skewed("c")], True)]:
        bench = Bench(tmp_path, model, [Skewed("a", 2), *others])
        assert bool(bench.judge(bench.altered("y", lambda y: y * 2)).problem) == is_wrong
    bench = Bench(tmp_path, model, [Skewed("a"), quick(Skewed("b")), quick(Skewed("c"))])
    assert bench.judge(bench.right).witnesses == ["a", "b"]


@pytest.mark.parametrize(("first", "node"), [(2**40, "Add(x, x)"), (70_000, "Mul(x, x)"), (3, "Add(x, large)")])
def test_a_witness_that_cuts_integers_does_not_clear_a_target_that_does(first, node, tmp_path):
    model = parsed(f"g (int64[4] x) => (int64[4] y) <int64 large = {{5000000000}}> {{ y = {node} }}")
    feeds = [{"x": first + np.arange(4)}]
    bench = Bench(tmp_path, model, [Ort(), OpenVino()], feeds=feeds)
    cut = OpenVino().run(bench.graph, feeds)
    assert bench.judge(cut, suspect="onnxruntime").kind == "wrong-values"
    alone = Bench(tmp_path, model, [OpenVino()], feeds=feeds)
    assert "2^31" in alone.judge(cut).not_compared["y"]
    both = Bench(tmp_path, model, [Ort(), OpenVino(), Specification()], feeds=feeds)
    assert both.judge(both.right).witnesses == ["ONNX Runtime", "onnx.reference"]


def test_a_slice_to_the_end_is_no_wide_integer(tmp_path):
    text = """g (int64[4] x) => (int64[3] y) <int64[1] a = {1}, int64[1] z = {9223372036854775807}> {
        rest = Slice(x, a, z)  y = Add(rest, rest) }"""
    bench = Bench(tmp_path, parsed(text), [OpenVino()], feeds=[{"x": np.arange(4)}])
    assert bench.judge(bench.right).witnesses == ["OpenVINO"]


def test_a_witness_that_freezes_defaults_still_gets_the_given_value(tmp_path):
    model = parsed("g (float[4] x, float[1] gain) => (float[4] y) { y = Mul(x, gain) }", gain=np.ones(1, np.float32))
    bench = Bench(tmp_path, model, [OpenVino()], feeds=[{"x": randoms(4), "gain": np.full(1, 3, np.float32)}])
    assert bench.judge(bench.right).errors == {"y": 0}


def test_only_feeds_with_a_finite_reference_prove_anything(tmp_path):
    feeds = [{"x": np.array(pair, np.float32)} for pair in ([1, 2], [1, -2], [0, 1], [0, 0])]
    bench = Bench(tmp_path, parsed("g (float[2] x) => (float[2] y) { y = Log(x) }"), [Ort()], feeds=feeds)
    assert bench.referee.finite(bench.graph, feeds) == [True, False, True, False]
    bench.referee.reference(bench.graph, feeds[:1])
    assert len(bench.witnesses[0].asked) == 1
