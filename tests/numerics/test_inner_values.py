"""Taps on the values inside a graph."""

import numpy as np
from numerics_support import Bench, Failing, Ort, parsed

from npudoctor.numerics.taps import error_by_layer, recorded_values, value_ranges

STEPS = "g (float[30,30] x) => (float[30,30] y) { a = Abs(x)  b = Neg(a)  y = Exp(b) }"


def test_nothing_is_claimed_without_a_witness(tmp_path):
    bench = Bench(tmp_path, parsed(STEPS), [Failing("compile")])
    asked = bench.referee, bench.graph, bench.feeds
    assert value_ranges(*asked) == {} and recorded_values(*asked, ["a"], 4) == ({}, {})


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
