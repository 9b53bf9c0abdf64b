"""Numbers on which a plainer spelling would go wrong, and what a rewrite must refuse."""

import math

import numpy as np
import pytest
from rewrite_edges import by_reference, ranges
from rewrite_sketches import unoptimized
from test_rewrites_in_models import as_bytes, named, offered, parsed

from npudoctor.graph.queries import copy_of, operators, opset, optional_inputs
from npudoctor.graph.rewrites import candidates, has_rewrite, rewritten
from npudoctor.graph.static import fold_shapes

INF, NAN = math.inf, math.nan
NORM = "float16[1,4] x) => (float16[1,4] y) <float16[4] g = {15360, 15360, 15360, 15360}>"  # the bits of 1
ONE_HOT = "float[3] x, float[1] u) => (float[3] y) <int64[1,1] i = {1}>"


def every_spelling(model, op_type, feed):
    """Yields the model after each rewrite of that operator which fits it at these inputs."""
    for rewrite in candidates(model):
        copy = copy_of(model)
        if rewrite.concerns([op_type]) and rewritten(rewrite, copy, ranges=ranges(model, feed)):
            yield rewrite.description, copy


@pytest.mark.parametrize(
    ("ends", "nodes", "given", "right"),
    [
        (NORM, "y = LayerNormalization<epsilon=1e-12>(x, g)", [[[7, 7, 7, 7]]], [[0, 0, 0, 0]]),
        (NORM, "y = LayerNormalization(x, g)", [[[400, 0, 0, 0]]], [[3**0.5, *[-(3**-0.5)] * 3]]),
        (NORM, "y = LayerNormalization(x, g)", [[[6e4, -6e4, -6e4, -6e4]]], [[3**0.5, *[-(3**-0.5)] * 3]]),
        ("float16[4096] x) => (float16[1] y)", "y = ReduceMean(x)", [[20] * 4096], [20]),
        ("float16[1] x, float16[1] b) => (float16[1] y)", "y = Div(x, b)", [[1e-3], [1e-5]], [100]),
        ("float[4] x) => (float[4] y)", "q = Div(x, x)  y = Floor(q)", [[41, 47, 55, 61]], [1] * 4),
        ("float[41] x) => (float[1] y)", "m = ReduceMean(x)  y = Floor(m)", [[1] * 41], [1]),
        ("float[1] x) => (float[1] y)", "s = Softplus(x)  y = Log(s)", [[-18]], [-18]),
        ("float[1] x) => (float[1] y)", "s = Sigmoid(x)  y = Log(s)", [[-18]], [-18]),
        ("float16[1] x) => (float16[1] y)", "y = Tanh(x)", [[1e-4]], [1e-4]),
        ("float[2] x) => (float[1] y)", "y = ReduceLogSumExp(x)", [[-INF, -INF]], [-INF]),
        ("float[1,1] x, float[1] c) => (float[1,1] y)", "y = Gemm<beta=0.0>(x, x, c)", [[[3]], [NAN]], [[9]]),
        ("float16[1,1] x) => (float16[1,1] y)", "y = Gemm<alpha=0.01>(x, x)", [[[400]]], [[1600]]),
        (ONE_HOT, 'y = ScatterND<reduction="add">(x, i, u)', [[1, 2, 3], [-INF]], [1, -INF, 3]),
        (ONE_HOT, 'y = ScatterND<reduction="add">(x, i, u)', [[1, 2, 3], [NAN]], [1, NAN, 3]),
        (ONE_HOT, "y = ScatterND(x, i, u)", [[1, 2, 3], [-INF]], [1, -INF, 3]),
    ],
)
def test_every_spelling_that_fits_gives_the_right_value(ends, nodes, given, right):
    model = parsed(f"g ({ends} {{ {nodes} }}")
    feed = {v.name: np.array(x, v.dtype.numpy()) for v, x in zip(model.graph.inputs, given, strict=True)}
    op_type = model.graph[0].op_type
    spellings = [(name, copy) for name, copy in every_spelling(model, op_type, feed) if op_type not in operators(copy)]
    assert spellings or op_type == "Div"
    for description, copy in spellings:
        for run in (by_reference, unoptimized):
            np.testing.assert_allclose(run(copy, feed)[0], right, rtol=3e-3, err_msg=description)


def test_an_average_over_a_disputed_window_has_a_spelling_for_each_reading():
    model = parsed("""g (float[1,1,4] x) => (float[1,1,3] y) {
        y = AveragePool<kernel_shape=[3], strides=[2], pads=[1,1], ceil_mode=1, count_include_pad=1>(x) }""")
    feed = {"x": np.full((1, 1, 4), 6, np.float32)}
    last = {
        description.split(", ")[-1]: unoptimized(copy, feed)[0].reshape(-1).tolist()
        for description, copy in every_spelling(model, "AveragePool", feed)
        if "explicit pads" in description
    }
    assert last == {
        "divided by the whole window": [4, 6, 2],
        "divided by no more than the padded input as in PyTorch": [4, 6, 3],
    }


def test_an_input_with_a_default_is_no_constant():
    text = (
        "g (float[2] x, float gain) => (float[2] y) <float gain = {1}> { twice = Mul(gain, gain)  y = Mul(x, twice) }"
    )
    model, feed = parsed(text), {"x": np.ones(2, np.float32), "gain": np.array(3, np.float32)}
    fold_shapes(folded := copy_of(model))
    results = [folded, *(copy for rewrite in candidates(model) if rewritten(rewrite, copy := copy_of(model)))]
    for result in results:
        assert optional_inputs(result) == ["gain"] and unoptimized(result, feed)[0].tolist() == [9, 9]


def test_a_floor_in_fp32_still_sees_the_number_as_it_was_rounded():
    model = parsed("g (float[1] x) => (float16[1] y) { h = Cast<to=10>(x)  y = Floor(h) }")
    assert rewritten(named("Floor in FP32"), model)
    assert by_reference(model, {"x": np.array([2.9999], np.float32)})[0] == 3


@pytest.mark.parametrize(
    "node",
    [
        'z = Pad<mode="wrap">(y, pads)',
        'z = Resize<coordinate_transformation_mode="half_pixel_symmetric">(y, , scales)',
        "z = ReduceMax(y, axes)",  # they are not constant, so no attribute can hold them
    ],
)
def test_a_graph_is_not_taken_to_an_opset_that_lacks_what_it_uses(node):
    weights = {"pads": np.ones(2, np.int64), "scales": np.ones(1, np.float32)}
    model = parsed(f"g (float[3] y, int64[1] axes) => (float[?] z) {{ {node} }}", 19, **weights)
    [rewrite] = (one for one in candidates(model) if one.description == "The graph converted to opset 17")
    assert not rewritten(rewrite, model) and opset(model) == 19


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Loop(n, , x) <body = b (int64 i, bool c, float[2] v) => (bool c, float[2] u) { u = Neg(v) }>",
        """y = Loop(three, yes, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] u) {
            u = Neg(v)  d = Less(i, n) }>""",
        """go = Cast<to=9>(n)  y = If(go) <then_branch = t () => (float[2] p) { a = Gather(x, n)  p = Mul(x, a) },
            else_branch = e () => (float[2] q) { q = Neg(x) }>""",
    ],
)
def test_control_flow_that_depends_on_the_data_is_left(nodes):
    model = parsed(f"g (float[2] x, int64 n) => (float[2] y) <int64 three = {{3}}, bool yes = {{1}}> {{ {nodes} }}")
    before = as_bytes(model)
    tried = [one for one in candidates(model) if "written out" in one.description or "branches," in one.description]
    assert not any(rewritten(rewrite, model) for rewrite in tried) and as_bytes(model) == before


def test_a_barrier_gets_no_barrier_of_its_own():
    model = parsed("g (float[2] x) => (float[2] y) { a = Max(x, x)  y = Neg(a) }")
    assert not any("barrier" in description for description in offered(model))


def test_an_operator_has_a_rewrite_only_if_one_is_aimed_at_it():
    assert all(map(has_rewrite, ("Resize", "Attention", "Split", "SequenceInsert", "LSTM")))
    assert not any(map(has_rewrite, ("NonZero", "ImageDecoder", "Bernoulli", "Unheard")))
