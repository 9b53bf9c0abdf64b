"""Taps, and FP16 headroom."""

import numpy as np
import onnx_ir as ir
import pytest
from numerics_support import Bench, Failing, OpenVino, Ort, parsed
from support import SHARED, needs_shared

from npudoctor.numerics.headroom import FP16_MAX, layer_peaks
from npudoctor.numerics.taps import error_by_layer, recorded_values, value_ranges

STEPS = "g (float[30,30] x) => (float[30,30] y) { a = Abs(x)  b = Neg(a)  y = Exp(b) }"


def peaks(folder, model, witnesses=None, **feed):
    bench = Bench(folder, model, witnesses, feeds=[feed] if feed else None)
    return dict(layer_peaks(bench.referee, bench.graph, bench.feeds))


@pytest.mark.parametrize("gain", [1, 1e5])
@pytest.mark.parametrize("mask", [-3.4e38, -1e9, -65504, -np.inf])
@pytest.mark.parametrize(
    "masking", ["s = Where(hidden, low, x)", "h = Cast<to=1>(hidden)  bias = Mul(h, low)  s = Add(x, bias)"]
)
def test_headroom_looks_past_a_mask_but_not_past_what_it_masks(masking, mask, gain, tmp_path):
    text = f"g (float[3] x, bool[3] hidden) => (float[3] y) {{ {masking}  y = Softmax(s) }}"
    if "Mul" in masking:
        mask = max(mask, -3e38)  # zero times infinity is NaN
    scores = np.array([2, -3, 1], np.float32) * gain
    found = peaks(tmp_path, parsed(text, low=np.array(mask, np.float32)), x=scores, hidden=np.array([0, 0, 1], bool))
    assert max(found.values()) == 3 * gain


def test_a_large_gain_is_no_mask(tmp_path):
    text = "g (float[3] x) => (float[3] y) <float gain = {-1e6}> { big = Mul(x, gain)  y = Softmax(big) }"
    assert peaks(tmp_path, parsed(text), x=np.array([1, 2, 3], np.float32))["big"] == 3e6


@pytest.mark.parametrize("witness", [Ort, OpenVino])
def test_headroom_covers_values_cast_from_integers(witness, tmp_path):
    text = """g (uint8[1,64] x) => (float[1,1] y) <float scale = {1e-5}> {
        sum = MatMulInteger(x, w)  wide = Cast<to=1>(sum)  y = Mul(wide, scale) }"""
    model = parsed(text, w=np.full((64, 1), 50, np.uint8))
    assert peaks(tmp_path, model, [witness()], x=np.full((1, 64), 100, np.uint8))["wide"] == 320_000


@needs_shared
@pytest.mark.parametrize("case", ["verdicts/int8-conv-wide", "fp16-overflow"])
def test_the_shared_cases_overflow(case, tmp_path):
    assert max(peaks(tmp_path, ir.load(SHARED / f"cases/{case}.onnx")).values()) > 2 * FP16_MAX


def test_an_overflow_that_only_saturates_does_not_count(tmp_path):
    text = "g (float[1] x) => (float[1] y) { big = Mul(x, x)  y = Tanh(big) }"
    assert peaks(tmp_path, parsed(text), x=np.array([1000], np.float32)) == {"y": 1}


def test_nothing_is_claimed_without_a_witness(tmp_path):
    bench = Bench(tmp_path, parsed(STEPS), [Failing("compile")])
    asked = bench.referee, bench.graph, bench.feeds
    assert layer_peaks(*asked) is None and value_ranges(*asked) == {} and recorded_values(*asked, ["a"], 4) == ({}, {})


def test_recorded_values_and_ranges(tmp_path):
    bench = Bench(tmp_path, parsed(STEPS))
    shapes, values = recorded_values(bench.referee, bench.graph, bench.feeds, ["b"], 4)
    assert shapes["b"].tolist() == [30, 30] and (values["b"] == -abs(bench.feeds[0]["x"][0, :4])).all()
    fed, ranges = np.array([feed["x"] for feed in bench.feeds]), value_ranges(bench.referee, bench.graph, bench.feeds)
    assert ranges["x"] == (fed.min(), fed.max()) and ranges["b"] == (-abs(fed).max(), -abs(fed).min())


def test_integers_have_ranges_and_a_value_that_ever_holds_nan_has_none(tmp_path):
    text = "g (float[2] x, int64[2] i) => (float[2] y, int64[2] j) { y = Sqrt(x)  j = Neg(i) }"
    feeds = [{"x": np.array([4, last], np.float32), "i": np.array([3, 7])} for last in (1, -1)]
    bench = Bench(tmp_path, parsed(text), feeds=feeds)
    assert value_ranges(bench.referee, bench.graph, feeds) == {"x": (-1, 4), "i": (3, 7), "j": (-7, -3)}


def test_the_error_begins_at_the_layer_that_is_wrong(tmp_path):
    bench = Bench(tmp_path, parsed(STEPS))

    def without_negation(graph):
        model = graph.load()
        model.graph.node("b").op_type = "Identity"
        return Ort().run(bench.referee.store.save(model), bench.feeds)

    errors = error_by_layer(bench.referee, bench.graph, bench.feeds, without_negation)
    assert errors[:2] == [("a", 0), ("b", 2)] and errors[2][1] > 1
    assert error_by_layer(bench.referee, bench.graph, bench.feeds, lambda graph: None) == []
