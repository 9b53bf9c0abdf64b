"""FP16 on the CPU: range and all, wherever a float is, and by each target's rules."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from precision_support import PLAIN, error, floats, in_fp32, in_real_fp16, typed, under
from support import randoms

from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.precision.emulation import emulated

ROOT = "s = Mul(x, x)  y = Sqrt(s)"
WHERE_IT_OVERFLOWS = {
    "main graph": f"g (T[2] x) => (T[2] y) {{ {ROOT} }}",
    "behind a node with an FP16 kernel": "g (T[2] x) => (T[2] y) { s = Mul(x, x)  t = Transpose(s)  y = Sqrt(t) }",
    "function": f'g (T[2] x) => (T[2] y) {{ y = local.f(x) }} <domain: "local", opset_import: ["" : 17]> '
    f"f (x) => (y) {{ {ROOT} }}",
    "branch": """g (T[2] x) => (T[2] y) <bool yes = {1}> { y = If(yes) <
        then_branch = a () => (T[2] r) { s = Mul(x, x)  r = Sqrt(s) },
        else_branch = b () => (T[2] r) { s = Neg(x)  r = Abs(s) }> }""",
    "loop": """g (T[2] x) => (T[2] y) <int64 n = {2}, bool yes = {1}> { y = Loop(n, yes, x) <
        body = a (int64 i, bool go, T[2] v) => (bool on, T[2] r) {
            on = Identity(go)  s = Mul(v, v)  r = Sqrt(s) }> }""",
    "scan": """g (T[2] x) => (T[2] y) <int64[1] c = {1}> { u = Unsqueeze(x, c)  z = Scan(u) <num_scan_inputs = 1,
        body = a (T[1] v) => (T[1] r) { s = Mul(v, v)  r = Sqrt(s) }>  y = Squeeze(z, c) }""",
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("place", WHERE_IT_OVERFLOWS)
def test_it_overflows_wherever_a_float_is_whatever_its_type(place, dtype):
    model, x = typed(WHERE_IT_OVERFLOWS[place], dtype=dtype), np.array([3, 300], dtype)
    got = under(PLAIN, model, x=x)
    assert got.tolist() == [3, np.inf] and got.dtype == dtype
    assert in_fp32(model, x=x).tolist() == [3, 300]
    onnx.checker.check_model(ir.to_proto(emulated(model, PLAIN)), full_check=True)


def test_it_goes_on_after_an_operator_that_onnx_does_not_know():
    model = typed("g (T[2] x) => (T[2] y) { a = com.microsoft.Gelu(x)  s = Mul(a, a)  y = Sqrt(s) }")
    model.opset_imports["com.microsoft"] = 1
    assert under(PLAIN, model, x=floats(30, 300)).tolist() == [30, np.inf]


@pytest.mark.parametrize("opset", [7, 11, 17])
def test_it_gives_the_very_bits_of_real_fp16(opset):
    text = "g (T[500] x) => (T[500] y) { a = Mul(x, w)  b = Add(a, x)  c = Relu(b)  d = Div(c, w)  y = Mul(d, d) }"
    model = typed(text, opset, w=randoms(500, seed=1))
    x = randoms(500) * np.logspace(-6, 3, 500, dtype=np.float32)
    wanted = in_real_fp16(model, x=x)
    assert np.isinf(wanted).any() and ((wanted > 0) & (wanted < 2**-14)).any()
    np.testing.assert_array_equal(under(PLAIN, model, x=x), wanted)


def test_a_target_that_honours_types_rounds_only_fp16():
    text = "g (float[1] x) => (float[1] y) { s = Mul(x, x)  r = Sqrt(s)  h = Cast<to=10>(r)  y = Cast<to=1>(h) }"
    assert under(Arithmetic(narrows=False), typed(text), x=floats(3001)).tolist() == [3000]


def test_a_constant_is_clamped_only_by_a_compiler_that_does_so():
    model = typed("g (T[2] x) => (T[2] y) { y = Mul(x, low) }", low=-3e38)
    assert np.isnan(under(PLAIN, model, x=floats(0, 1))[0])
    assert under(Arithmetic(clamps_constants=True), model, x=floats(0, 1)).tolist() == [0, -65504]


NORM = "g (T[4,8] x) => (T[4,8] y) {{ s = Pow(x, two)  m = ReduceMean<axes=[{}]>(s)  a = Add(m, eps)  {} }}"


@pytest.mark.parametrize(
    ("axis", "division", "is_fused"),
    [
        (-1, "r = Sqrt(a)  y = Div(x, r)", True),
        (1, "r = Sqrt(a)  i = Div(one, r)  y = Mul(x, i)", True),
        (1, "i = Pow(a, power)  y = Mul(i, x)", True),
        (0, "r = Sqrt(a)  y = Div(x, r)", False),
        (1, "r = Sqrt(a)  n = Div(x, r)  y = Add(n, r)", False),
    ],
)
def test_a_fused_norm_squares_in_fp32(axis, division, is_fused):
    model, x = typed(NORM.format(axis, division), two=2.0, eps=1e-6, one=1.0, power=-0.5), randoms(4, 8) * 1000
    assert error(under(PLAIN, model, x=x), in_fp32(model, x=x)) > 0.5
    assert (error(under(Arithmetic(fuses=True), model, x=x), in_fp32(model, x=x)) < 0.002) == is_fused


def test_a_compiler_that_guards_a_root_spoils_a_small_variance():
    model, x = typed(NORM.format(0, "r = Sqrt(a)  y = Div(x, r)"), two=2.0, eps=1e-6), randoms(4, 8) / 300
    guarding = Arithmetic(fuses=True, least_under_root=1e-4)
    assert error(under(PLAIN, model, x=x), in_fp32(model, x=x)) < 0.02
    assert error(under(guarding, model, x=x), in_fp32(model, x=x)) > 0.5


def test_an_option_keeps_a_value_in_fp32_only_between_two_operators_that_it_names():
    model = typed(WHERE_IT_OVERFLOWS["main graph"])
    assert under(replace(PLAIN, wide_operators=frozenset({"Mul", "Sqrt"})), model, x=floats(3, 300))[1] == 300
    assert under(replace(PLAIN, wide_operators=frozenset({"Mul", "Sqrt"})), model, x=floats(3, 1e5))[1] == np.inf
    assert under(replace(PLAIN, wide_nodes=frozenset("sy")), model, x=floats(3, 1e5))[1] == 1e5
    assert under(replace(PLAIN, wide_operators=frozenset({"Mul"})), model, x=floats(3, 300))[1] == np.inf


def test_what_a_compiler_folds_is_not_rounded():
    model = typed("g (T[1] x) => (T[1] y) { s = Mul(c, c)  r = Sqrt(s)  y = Mul(x, r) }", c=300.0)
    assert under(PLAIN, model, x=floats(2)).tolist() == [600]


def test_floats_that_decide_a_size_are_not_rounded():
    text = """g (T[N] x) => (T[?] y) { n = Shape(x)  f = Cast<to=1>(n)  h = Mul(f, one)  m = Cast<to=7>(h)
        y = Reshape(x, m) }"""
    assert under(PLAIN, typed(text, one=1.0), x=np.ones(4099, np.float32)).shape == (4099,)


@pytest.mark.parametrize(
    ("kind", "node", "x"),
    [
        ("means", "y = ReduceMean<axes=[1]>(x)", np.full((2, 4096), 20)),
        ("norms", "y = ReduceL2<axes=[1]>(x)", np.full((2, 4096), 20)),
        ("norms", "y = LayerNormalization(x, w)", 20 * randoms(2, 4096)),
        ("epsilon", "y = LayerNormalization<epsilon=1e-12>(x, w, w)", np.zeros((2, 4096))),
        ("products", "y = MatMul(x, w)", randoms(200, 4096)),
    ],
)
def test_a_sum_inside_an_operator_counts_only_when_asked_for(kind, node, x):
    model, x = typed(f"g (T[N,4096] x) => (T[] y) {{ {node} }}", w=randoms(4096, seed=1)), x.astype(np.float32)
    wanted = in_fp32(model, x=x)
    assert error(under(PLAIN, model, x=x), wanted) < 0.001
    assert error(under(Arithmetic(inside=frozenset({kind})), model, x=x), wanted) > 0.005
