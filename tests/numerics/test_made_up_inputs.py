"""Made-up inputs are valid, the user's are checked, and random draws are the same on both sides."""

import numpy as np
import pytest
from numerics_support import Bench, OpenVino, Ort, parsed, shapes_of
from support import randoms

from npudoctor.numerics.domain import Domain
from npudoctor.numerics.feeds import make_feeds, why_not_fed
from npudoctor.numerics.randomness import is_random, with_fixed_noise

PLAIN = parsed("g (float[N,4] x) => (float[N,4] y) { y = Tanh(x) }")


def first_feed(text, size=40, **weights):
    model = parsed(text, **weights)
    return make_feeds(model, shapes_of(model, size), Domain())[0]


def test_a_text_models_inputs():
    feed = first_feed(
        """g (int64[1,N] ids, int64[1,N] attention_mask, int64[1,N] position_ids, int64[1] input_lengths,
              float[3] scales, float[1] speed) => (float[1,N,4] y) { i = Cast<to=6>(ids)  y = Gather(table, i) }""",
        table=randoms(30, 4),
    )
    assert feed["ids"].min() >= 0 and 15 < feed["ids"].max() < 30
    assert feed["attention_mask"].all() and feed["position_ids"].tolist() == [list(range(40))]
    assert feed["input_lengths"].tolist() == [40] and feed["scales"].min() > 0.5 and feed["speed"].min() > 0.5


@pytest.mark.parametrize(("node", "top"), [("Relu(image)", 1), ("Div(image, full)", 255)])
def test_an_image_is_in_the_range_that_the_model_expects(node, top):
    image = first_feed(f"g (float[1,3,N,N] image) => (float[1,3,N,N] y) <float full = {{255.0}}> {{ y = {node} }}")
    assert image["image"].min() >= 0 and 0.8 * top < image["image"].max() <= top


@pytest.mark.parametrize("operator", ["Log", "Sqrt", "Acos", "Acosh", "Atanh"])
def test_values_stay_where_the_operator_is_defined(operator, tmp_path):
    bench = Bench(tmp_path, parsed(f"g (float[99] x) => (float[99] y) {{ y = {operator}(x) }}"))
    assert np.isfinite(bench.right[0]["y"]).all()


def test_values_do_not_depend_on_the_float_type():
    single, half = (first_feed(f"g ({t}[9] x) => ({t}[9] y) {{ y = Tanh(x) }}")["x"] for t in ("float", "float16"))
    assert half.dtype == np.float16 and (single.astype(np.float16) == half).all()


def test_what_cannot_be_fed_has_a_reason():
    assert why_not_fed(PLAIN, {"x": (1, 4)}) is None and "2 GB" in why_not_fed(PLAIN, {"x": (2**28, 4)})
    for kind, reason in [("bfloat16[1]", "numpy lacks"), ("string[1]", "numpy lacks"), ("seq(float[1])", "known rank")]:
        assert reason in why_not_fed(parsed(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"), {"x": (1,)})


@pytest.mark.parametrize(
    ("node", "output", "mean", "spread"),
    [
        ("RandomNormalLike<mean=3.0, scale=2.0>(x)", "float[N,90]", 3, 2),
        ("RandomUniformLike<low=1.0, high=2.0, dtype=11>(x)", "double[N,90]", 1.5, 0.29),
        ("RandomNormal<shape=[200,90]>()", "float[200,90]", 0, 1),
        ("Bernoulli(x)", "float[N,90]", 0.25, 0.43),
        ("Multinomial<sample_size=9>(x)", "int32[N,9]", 44.5, 26),
    ],
)
def test_both_sides_draw_the_same_numbers(node, output, mean, spread, tmp_path):
    model = parsed(f"g (float[N,90] x) => ({output} y) {{ y = {node} }}")
    fixed = with_fixed_noise(model)
    assert is_random(model) and not is_random(fixed)
    bench = Bench(tmp_path, fixed, [Ort()], feeds=[{"x": np.full((200, 90), 0.25, np.float32)}])
    drawn = OpenVino().run(bench.graph, bench.feeds)
    assert (drawn[0]["y"].mean(), drawn[0]["y"].std()) == pytest.approx((mean, spread), rel=0.05, abs=0.03)
    assert bench.judge(drawn).summary == "error 0.00%" and bench.judge(bench.altered("y", np.zeros_like)).problem


def test_a_graph_that_is_still_random_is_not_compared(tmp_path):
    text = "g (float[9] x) => (float[9] y) <float ratio = {0.5}, bool train = {1}> { y = Dropout(x, ratio, train) }"
    bench = Bench(tmp_path, parsed(text))
    assert with_fixed_noise(bench.graph.model) is None and not is_random(parsed(text.replace("{1}", "{0}")))
    accuracy = bench.judge(bench.right)
    assert not accuracy.compared and "random numbers" in accuracy.not_compared["y"]
