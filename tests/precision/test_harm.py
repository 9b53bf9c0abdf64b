"""Naming the nodes that FP16 harms."""

import itertools

import numpy as np
import pytest
from precision_support import PLAIN, error, floats, in_fp32, run, typed, under
from support import randoms
from test_emulation import WHERE_IT_OVERFLOWS

from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.precision.harm import locate_harm
from npudoctor.precision.islands import with_islands
from npudoctor.precision.ranges import measure_ranges

WEIGHTS = {"k": 400.0, "tiny": 1e-5, "offset": 3000.0, "two": 2.0, "eps": 1e-12, "low": -3e38, "one": 1.0}


def located(model, feed, arithmetic=PLAIN, run=run):
    wanted, ranges = in_fp32(model, **feed), measure_ranges(model, [feed], run, arithmetic.inside)
    return locate_harm(model, arithmetic, [feed], ranges, run, lambda outputs: error(outputs[0]["y"], wanted) / 0.02)


def named(harms):
    return [(harm.node, harm.how) for harm in harms.nodes]


def among_healthy_layers(nodes, count=20, dtype=np.float32):
    """`nodes` make `q` from `p`."""

    def layers(name, start):
        names = [start, *(f"{name}{index}" for index in range(count))]
        return "".join(f" {new} = Sin({old})" for old, new in itertools.pairwise(names)), names[-1]

    (before, p), (after, y) = layers("before", "x"), layers("after", "q")
    text = f"g (T[8,16] x) => (T[8,16] y) {{ {before}  p = Add({p}, x)  {nodes}  {after}  y = Identity({y}) }}"
    return typed(text, dtype=dtype, **WEIGHTS)


@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        ("a = Mul(p, k)  s = Mul(a, a)  t = Add(s, one)  r = Sqrt(t)  q = Div(r, k)", [("s", "overflow")]),
        ("a = Mul(p, k)  c = Mul(a, a)  u = Tanh(c)  s = Pow(a, two)  r = Sqrt(s)  v = Div(r, k)  q = Mul(u, v)",
         [("s", "overflow")]),
        ("a = Mul(p, tiny)  s = Mul(a, a)  r = Sqrt(s)  q = Div(r, tiny)", [("s", "underflow")]),
        ("a = Add(p, offset)  q = Sub(a, offset)", [("a", "rounding")]),
        ("z = Sub(p, p)  v = Add(z, eps)  r = Sqrt(v)  n = Div(z, r)  q = Add(n, p)", [("v", "underflow")]),
        ("a = Mul(p, k)  s = Mul(a, a)  r = Sqrt(s)  d = Div(r, k)  b = Add(d, offset)  q = Sub(b, offset)",
         [("s", "overflow"), ("b", "rounding")]),
    ],
)  # fmt: skip
def test_it_names_where_each_harm_begins_and_nothing_else(nodes, wanted):
    assert named(located(among_healthy_layers(nodes), {"x": randoms(8, 16)})) == wanted


def test_it_names_a_node_in_a_body():
    harms = located(typed(WHERE_IT_OVERFLOWS["loop"]), {"x": floats(3, 300)})
    assert [(harm.operator, harm.how, harm.size) for harm in harms.nodes] == [("Mul", "overflow", 90_000)]


def test_an_input_or_a_constant_counts_for_the_node_that_reads_it():
    model = typed("g (T[2] x) => (T[2] y) { y = Mul(x, tiny) }", **WEIGHTS)
    assert [(harm.node, harm.what) for harm in located(model, {"x": floats(1e5, 1)}).nodes] == [("y", "input")]


def test_it_names_a_sum_inside_an_operator():
    model = typed("g (T[2,4096] x) => (T[2,1] y) { a = Abs(x)  m = ReduceMean<axes=[1]>(a)  y = Sin(m) }")
    [harm] = located(model, {"x": np.full((2, 4096), 20, np.float32)}, Arithmetic(inside=frozenset({"means"}))).nodes
    assert (harm.node, harm.how, harm.what, harm.size) == ("m", "overflow", "inside", 81_920)


def test_a_large_graph_takes_few_processes():
    calls = []

    def counting(model, feeds):
        calls.append(len(feeds))
        return run(model, feeds)

    model = among_healthy_layers("a = Add(p, offset)  q = Sub(a, offset)", 100)
    assert named(located(model, {"x": randoms(8, 16)}, run=counting)) == [("a", "rounding")]
    assert len(calls) <= 8 and sum(calls) < 40


def test_nothing_is_named_if_the_outputs_are_wrong_without_any_rounding():
    model, feed = typed(WHERE_IT_OVERFLOWS["main graph"]), {"x": floats(3, 300)}
    assert locate_harm(model, PLAIN, [feed], measure_ranges(model, [feed], run), run, lambda outputs: 9) is None


def test_a_loss_at_every_node_is_not_laid_on_a_few():
    steps = "".join(f" v{index + 1} = Add(v{index}, tick)" for index in range(200))
    model = typed(f"g (T[64] v0) => (T[64] y) {{ {steps}  y = Sub(v200, v0) }}", tick=0.01)
    harms = located(model, {"v0": 10 + np.abs(randoms(64))})
    assert harms.is_spread and len(harms.nodes) == 1


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Mul(p, k)  s = Mul(a, a)  t = Transpose<perm=[0,1]>(s)  r = Sqrt(t)  q = Div(r, k)",
        "a = Add(p, offset)  t = Relu(a)  q = Sub(t, offset)",
    ],
)
def test_the_nodes_that_it_lists_are_enough_in_fp32(nodes):
    model, x = among_healthy_layers(nodes, dtype=np.float16), randoms(8, 16).astype(np.float16)
    honouring, wanted = Arithmetic(narrows=False), in_fp32(model, x=x)
    harms = located(model, {"x": x}, honouring)
    mixed, changed = with_islands(model, harms.in_fp32)
    assert len(changed) == 3
    assert error(under(honouring, model, x=x), wanted) > 0.1 > 0.02 > error(under(honouring, mixed, x=x), wanted)
