"""Respelling and rescaling, judged in real FP16."""

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from precision_support import PLAIN, error, floats, in_fp32, in_real_fp16, run, typed, under
from support import randoms
from test_emulation import WHERE_IT_OVERFLOWS

from npudoctor.graph.queries import operators
from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.precision.ranges import measure_ranges
from npudoctor.precision.repair import Aims, repaired

W = {f"w{index}": randoms(16, 16, seed=index) / 4 for index in range(1, 5)}
W |= {"wide": 3e4 * W["w1"], "narrow": W["w2"] / 300, "gamma": 1 + randoms(16) / 9, "bias": randoms(16, seed=5)}
W |= {
    "faint": W["gamma"] / 1000,
    "two": 2.0,
    "one": 1.0,
    "eps": 1e-6,
    "k": 400.0,
    "tiny": 1e-5,
    "n": 16.0,
    "last": np.array([1]),
    "low": -3e38,
}
RMS = "s = Pow({0}, two)  m = ReduceMean<axes=[1]>(s)  a = Add(m, eps)  r = Sqrt(a)  {1} = Div({0}, r)"
X = randoms(8, 16)


def graph(nodes, dtype=np.float32, opset=17):
    return typed(f"g (T[8,16] x) => (T[?,?] y) {{ {nodes} }}", opset, dtype, **W)


def mended(model, aims=Aims(), limit=0.01, **feed):  # noqa: B008
    """Checks that it was wrong and is right, with the same values in FP32, and a margin of 4."""
    wanted, repair = in_fp32(model, **feed), repaired(model, [feed], run, aims)
    assert not error(under(PLAIN, model, **feed), wanted) < 0.03
    assert error(in_real_fp16(repair.model, **feed), wanted) < limit
    assert error(in_fp32(repair.model, **feed), wanted) < 1e-3
    ranges = measure_ranges(repair.model, [feed], run)
    assert max(seen.peak for name, seen in ranges.items() if name not in feed) <= 65504 / 4
    assert [(v.name, v.dtype) for v in repair.model.graph.outputs] == [(v.name, v.dtype) for v in model.graph.outputs]
    return repair


FOLDED = {
    "a gain": "a = Mul(x, k)  s = Mul(a, a)  r = Sqrt(s)  y = Div(r, k)",
    "a chain": "a = Gemm(x, wide, bias)  b = Relu(a)  c = MatMul(b, w3)  d = Mul(c, n)  y = MatMul(d, narrow)",
    "a residual stream, and a norm with its epsilon": """a = MatMul(x, wide)  b = MatMul(a, w2)  c = Relu(b)
        d = MatMul(c, w3)  e = Add(a, d)  f = Add(e, bias)  h = Add(f, e)  y = LayerNormalization(h, gamma, bias)""",
    "attention": """h = Mul(x, k)  q = MatMul(h, w1)  key = MatMul(h, w2)  v = MatMul(x, w3)  t = Transpose(key)
        s = MatMul(q, t)  u = Mul(s, tiny)  p = Softmax(u)  y = MatMul(p, v)""",
    "linear attention": """h = Mul(x, k)  q = Relu(h)  t = Transpose(q)  kv = MatMul(t, q)  o = MatMul(q, kv)
        total = ReduceMean<axes=[1]>(o)  guarded = Add(total, eps)  y = Div(o, guarded)""",
    "a transposed weight": "t = Transpose(wide)  a = MatMul(x, t)  b = Add(a, a)  y = MatMul(b, narrow)",
    "a batch norm": """a = MatMul(x, wide)  b = Add(a, a)  y = BatchNormalization(b, faint, bias, bias, gamma)""",
}


@pytest.mark.parametrize("case", FOLDED)
def test_scales_are_folded_into_the_weights(case):
    model = graph(FOLDED[case])
    repair = mended(model, x=X)
    assert list(repair.changes) == ["scales"]
    assert len(repair.model.graph) <= len(model.graph)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "nodes",
    [
        "s = Mul(x, x)  y = Sqrt(s)",
        "t = Transpose(x)  s = MatMul(x, t)  r = Relu(s)  top = ReduceMax(r)  y = Div(r, top)",
        "s = Mul(x, x)  c = Mul(s, x)  m = ReduceMax(c)  u = Tanh(x)  d = Div(c, m)  y = Add(d, u)",
        RMS.format("x", "y"),
    ],
)
def test_where_no_weight_is_a_mul_is_added(nodes, dtype):
    mended(graph(nodes, dtype), x=(X * 900).astype(dtype))


@pytest.mark.parametrize("place", WHERE_IT_OVERFLOWS)
def test_it_reaches_into_bodies_and_functions(place):
    repair = repaired(typed(WHERE_IT_OVERFLOWS[place]), [{"x": floats(30, 300)}], run, Aims())
    np.testing.assert_allclose(under(PLAIN, repair.model, x=floats(50, 590)), [50, 590], rtol=1e-3)


def test_a_norm_holds_for_data_far_beyond_what_was_measured_and_can_still_be_fused():
    model = graph(RMS.format("x", "y"))
    repair, rows = mended(model, x=X * 300), np.array([0, 0.1, 1, 10, 100, 1e3, 1e4, 2e4], np.float32)[:, None]
    assert error(in_real_fp16(repair.model, x=X * rows), in_fp32(model, x=X * rows)) < 0.002
    faint, fusing = X / 300, Arithmetic(fuses=True, least_under_root=1e-4)
    assert error(under(fusing, repair.model, x=faint), in_fp32(model, x=faint)) < 0.002


def test_a_scaled_epsilon_still_guards_a_row_of_zeros():
    repair = mended(graph(FOLDED["linear attention"]), x=X)
    assert not in_real_fp16(repair.model, x=0 * X).any()


@pytest.mark.parametrize(
    ("kind", "nodes", "x"),
    [
        ("masks", "g = Greater(x, one)  h = Cast<to=1>(g)  b = Mul(h, low)  s = Add(x, b)  y = Softmax(s)", X),
        ("means", "s = ReduceSum(x, last)  y = Div(s, n)", 9000 + X),
        ("softmax", "e = Exp(x)  s = ReduceSum(e, last)  y = Div(e, s)", 8 * X),
        ("softmax", "e = Exp(x)  s = ReduceSum(e, last)  y = Log(s)", 8 * X),
        ("softmax", "e = Exp(x)  a = Add(e, one)  y = Log(a)", 8 * X),
        ("logs", "a = Mul(x, k)  s = Mul(a, a)  y = Log(s)", X),
        ("variances", "m = ReduceMean<axes=[1]>(x)  s = Mul(x, x)  a = ReduceMean<axes=[1]>(s)  b = Mul(m, m)"
         "  y = Sub(a, b)", 30 + X),
        ("scales", "a = Mul(x, tiny)  s = Mul(a, a)  r = Sqrt(s)  y = Div(r, tiny)", X),
        ("epsilons", "e = Constant<value_float=1e-12>()  s = Mul(x, x)  a = Add(s, e)  r = Sqrt(a)  y = Div(x, r)",
         np.round(X)),
    ],
)  # fmt: skip
def test_a_formula_that_no_scale_helps_is_respelled(kind, nodes, x):
    assert kind in mended(graph(nodes), Aims(underflow=True, digits=True), x=x).changes


def test_a_log_of_a_softmax_is_made_one_operator():
    repair = repaired(graph("p = Softmax(x)  y = Log(p)"), [{"x": 8 * X}], run, Aims())
    assert operators(repair.model) == {"LogSoftmax"}


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Cast<to=1>(now)  b = Cast<to=1>(then)  y = Sub(a, b)",
        "a = Cast<to=1>(now)  y = Mod<fmod=1>(a, k)",
        "a = Cast<to=1>(now)  d = Div(a, k)  i = Cast<to=7>(d)  j = Mod(i, seven)  y = Cast<to=1>(j)",
        "a = Cast<to=1>(now)  y = Mul(a, small)",
    ],
)
def test_whole_numbers_stay_integers_for_as_long_as_they_are_large(nodes):
    model = typed(f"g (int64[9] now, int64[9] then) => (T[9] y) {{ {nodes} }}", k=400.0, small=1e-3, seven=np.array(7))
    then = 1_000_003 + 1234 * np.arange(9)
    assert "integers" in mended(model, now=then + np.arange(9), then=then).changes


FREQUENCIES = 10000.0 ** -(np.arange(8) / 8)
ANGLES = {
    "f": FREQUENCIES,
    "periods": 1 / FREQUENCIES,
    "column": FREQUENCIES.reshape(1, 8, 1),
    "row": FREQUENCIES.reshape(1, 8),
    "middle": np.array([1]),
    "last": np.array([2]),
    "batch": np.array([2, 1, 1]),
    "thrice": np.array([3, 1, 1, 1]),
}
AS_COLUMN = "c = Cast<to=1>(p)  u = Unsqueeze(c, last)"
ROTARY = """e = Expand(column, batch)  w = Cast<to=1>(e)  i = Unsqueeze(p, middle)  c = Cast<to=1>(i)  m = MatMul(w, c)
    t = Transpose<perm=[0,2,1]>(m)  a = Concat<axis=2>(t, t)"""
SMALL_POSITIONS = np.arange(10).reshape(2, 5)


def positioned(nodes, rank=3):
    sizes = ",".join("?" * rank)
    return typed(f"g (int64[2,5] p) => (T[{sizes}] y) {{ {nodes} }}", **ANGLES)


@pytest.mark.parametrize("start", [-3000, 250, 2000, 65530])
@pytest.mark.parametrize(
    ("nodes", "rank"),
    [
        (ROTARY, 3),
        (f"{AS_COLUMN}  a = Mul(f, u)", 3),
        (f"{AS_COLUMN}  a = Div(u, periods)", 3),
        (f"{AS_COLUMN}  a = MatMul(u, row)", 3),
        (f"{AS_COLUMN}  e = Expand(f, thrice)  a = Mul(u, e)", 4),
    ],
)
def test_angles_that_were_mended_at_small_positions_are_right_at_large_ones(nodes, rank, start):
    model = positioned(f"{nodes}  sine = Sin(a)  cosine = Cos(a)  y = Concat<axis=0>(sine, cosine)", rank)
    repair, p = repaired(model, [{"p": SMALL_POSITIONS}], run, Aims()), start + SMALL_POSITIONS
    wanted = in_fp32(model, p=p)
    assert list(repair.changes) == ["angles"]
    assert error(under(PLAIN, model, p=p), wanted) > 0.003
    assert in_fp32(repair.model, p=p).shape == wanted.shape
    assert error(in_fp32(repair.model, p=p), wanted) < 1e-3
    assert error(in_real_fp16(repair.model, p=p), wanted) < 0.002


@pytest.mark.parametrize(
    "nodes",
    [
        f"{AS_COLUMN}  a = Mul(u, f)  s = Sin(a)  y = Add(s, a)",
        f"{AS_COLUMN}  y = Mul(u, f)  s = Sin(y)",
        f"{AS_COLUMN}  a = Mul(u, f)  h = Add(a, a)  y = Sin(h)",
        f"{AS_COLUMN}  r = Sqrt(u)  a = Mul(r, f)  y = Sin(a)",
        f"{AS_COLUMN}  d = Exp(u)  a = Div(f, d)  y = Sin(a)",
    ],
)
def test_what_is_not_only_the_angle_of_a_whole_number_is_left_alone(nodes):
    assert repaired(positioned(nodes), [{"p": SMALL_POSITIONS}], run, Aims()) is None


def test_angles_are_left_alone_where_the_target_keeps_them_in_fp32():
    model = positioned(f"{ROTARY}  y = Sin(a)")
    assert repaired(model, [{"p": SMALL_POSITIONS}], run, Aims(narrows=False)) is None


def test_a_quantized_layer_keeps_its_small_weights():
    text = "g (uint8[2,64] x) => (T[2,3] y) { s = MatMulInteger(x, w, zero)  f = Cast<to=1>(s)  y = Mul(f, scale) }"
    model = typed(text, w=np.full((64, 3), 50, np.uint8), zero=np.array(3, np.uint8), scale=1e-4)
    repair = mended(model, x=np.arange(128, dtype=np.uint8).reshape(2, 64))
    assert repair.model.graph.initializers["w"].dtype == ir.DataType.UINT8


def test_a_sum_inside_an_operator_is_kept_in_range_when_that_is_asked_for():
    model, x = graph("a = Mul(x, k)  m = ReduceMean<axes=[1]>(a)  y = Div(m, k)"), 20 + X
    summing = Arithmetic(inside=frozenset({"means"}))
    repair = repaired(model, [{"x": x}], run, Aims(inside=summing.inside))
    assert error(under(summing, model, x=x), in_fp32(model, x=x)) == np.inf
    assert error(under(summing, repair.model, x=x), in_fp32(model, x=x)) < 0.002


@pytest.mark.parametrize("nodes", ["y = Sin(x)", "s = Mul(x, x)  y = Neg(s)", "s = Mul(x, x)  y = Sin(s)"])
def test_what_is_needed_at_its_true_size_is_not_made_worse(nodes):
    model = graph(nodes)
    repair = repaired(model, [{"x": 900 * X}], run, Aims())
    assert repair is None or error(in_fp32(repair.model, x=900 * X), in_fp32(model, x=900 * X)) == 0


def test_an_input_with_a_huge_offset_is_not_called_repaired_on_small_feeds():
    model = typed("g (T[2] x) => (T[2] y) { a = Add(x, c)  y = Mul(a, w) }", c=floats(-101325, -288), w=1e-3)
    assert repaired(model, [{"x": floats(1, 2)}], run, Aims()) is None


def test_a_table_that_is_the_last_layer_too_is_not_stored_twice():
    text = """g (int64[8] ids) => (T[8,70000] y) { e = Gather(table, ids)  s = Mul(e, e)  r = Sqrt(s)
        z = LayerNormalization(r, gamma)  t = Transpose(table)  y = MatMul(z, t) }"""
    model = typed(text, table=200 * randoms(70_000, 16), **W)
    repair = mended(model, ids=np.arange(8))
    assert sum(tensor.size > 10**6 for tensor in repair.model.graph.initializers.tensors()) == 1


UNARY = ["Relu({})", "Tanh({})", "Abs({})", "MatMul({}, w1)", "Gemm({}, w2, bias)", "Mul({}, k)", "Div({}, n)"]
UNARY += ["Add({}, bias)", "Pow({}, two)", "LayerNormalization({}, gamma, bias)", "Softmax({})", "Clip({}, one, k)"]
BINARY = ["Add({}, {})", "Mul({}, {})", "Max({}, {})", "Sub({}, {})", "Mean({}, {})", "PRelu({}, {})"]
STEPS = st.tuples(st.sampled_from(UNARY + BINARY), st.integers(0, 3), st.integers(0, 3))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(STEPS, min_size=3, max_size=12), st.booleans())
def test_no_choice_of_scales_changes_what_a_model_gives(steps, underflow):
    names, nodes = ["x"], ""
    for spelling, *back in steps:
        nodes += f" v{len(names)} = " + spelling.format(*(names[max(len(names) - 1 - far, 0)] for far in back))
        names.append(f"v{len(names)}")
    model = graph(f"{nodes}  y = Concat<axis=0>({names[-1]}, {names[-2]})")
    if repair := repaired(model, [{"x": 200 * X}], run, Aims(underflow=underflow)):
        np.testing.assert_allclose(in_fp32(repair.model, x=90 * X), in_fp32(model, x=90 * X), rtol=1e-4, atol=1e-30)
