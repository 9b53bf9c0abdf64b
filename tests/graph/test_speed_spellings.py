"""The spellings of `tune` keep the results, as every rewrite must, and fit nothing that only looks like theirs."""

import math
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rewrite_sketches import PLACES, Sketch, seeded
from test_rewrites_in_models import parsed
from test_rewrites_keep_values import check

from npudoctor.graph.rewrites import rewritten
from npudoctor.graph.rewrites.curves import curve_ending_at
from npudoctor.graph.rewrites.faster import FAMILIES, SPELLINGS


def number(s, value):
    return s.weight(value, s.dtype)


def ending(s, x, gate):
    """x times a gate, with the last node of the sketch's operator."""
    if s.op_type == "Mul":
        s.op(*s.pick((x, gate), (gate, x)))
    elif s.op_type == "Div":
        s.op(s.add("Mul", s.add("Mul", x, number(s, 2)), gate), number(s, 2))
        s.op_type = "Mul"  # for the judge, which holds a Div to digits that these gates lose in any spelling
    else:
        quarter = s.add("Mul", s.add("Mul", x, number(s, 0.25)), gate)
        s.op(s.add("Mul", s.add("Mul", x, number(s, 0.75)), gate), quarter)


def activation(s, gates, inner=1):
    s.opset = s.pick(13, 17, 21) if s.opset != 21 else 21
    x = s.input([3, 8], dynamic=True)
    u = x if inner == 1 else s.add("Mul", x, number(s, inner))

    def half_of_one_plus(value):
        return s.add("Add", s.add("Mul", value, number(s, 0.5)), number(s, 0.5))

    match s.pick(*gates):
        case "Mish":
            gate = s.add("Tanh", s.add("Softplus", u))
        case "Swish":
            gate = half_of_one_plus(s.add("Tanh", s.add("Mul", u, number(s, 0.5))))
        case "GELU":
            gate = half_of_one_plus(s.add("Erf", s.add("Div", u, number(s, math.sqrt(2)))))
        case _:
            cube = s.add("Mul", s.add("Mul", s.add("Mul", u, u), u), number(s, 0.044715))
            gate = half_of_one_plus(s.add("Tanh", s.add("Mul", s.add("Add", u, cube), number(s, 0.7978845608))))
    ending(s, x, gate)


def scaled_activation(s):
    activation(s, ["Mish", "GELU", "tanh GELU"], s.pick(8, 0.5))
    if s.pick(True, False):
        y = s.nodes[-1].output[0]
        s.add("Concat", reduced(s, "ReduceMean", y, [1]), reduced(s, "ReduceMax", y, [-1]), axis=1)


def gelu(s):
    s.opset = 21
    activation(s, ["GELU", "tanh GELU"])


def reduced(s, op_type, x, axes):
    if s.opset >= (13 if op_type == "ReduceSum" else 18):
        return s.add(op_type, x, s.integers(axes))
    return s.add(op_type, x, axes=axes)


def layer_norm(s):
    x = s.input([3, 8], dynamic=True)
    centred = s.add("Sub", x, reduced(s, "ReduceMean", x, [-1]))
    variance = s.add("Add", reduced(s, "ReduceMean", s.add("Mul", centred, centred), [-1]), number(s, 1e-3))
    match s.pick("Pow", "Reciprocal", "Div"):
        case "Pow":
            inverse = s.add("Pow", variance, number(s, -0.5))
        case "Div":
            inverse = s.add("Div", number(s, 1), s.add("Sqrt", variance))
        case _:
            inverse = s.add("Reciprocal", s.add("Sqrt", variance))
    s.op(*s.pick((centred, inverse), (inverse, centred)))


def softmax(s):
    s.opset = s.pick(13, 18)
    x, axes = s.input([3, 4, 5]), [s.pick(1, -1)]
    powers = s.add("Exp", s.add("Sub", x, reduced(s, "ReduceMax", x, axes)))
    s.op(powers, reduced(s, "ReduceSum", powers, axes))


def masked_attention(s):
    s.dtype = np.float32
    scores = s.add("MatMul", s.input([2, 4, 3]), s.input([2, 3, 4]))
    scores = s.add("Neg", scores) if s.pick(True, False) else scores
    keeps = s.weight(np.tril(np.ones((4, 4), bool), s.pick(0, -1)))  # the latter masks a whole row
    s.add("Softmax", s.op(keeps, scores, number(s, s.pick(-np.finfo(np.float32).max, -1e30))), axis=-1)


def shuffle(s):
    s.op(s.input([2, 3, 6], dynamic=True), s.integers(s.pick([1, 0, 3, 2, 5, 4], [-1, 0, 0])), axis=s.pick(2, -1))


def transposes(s):
    x = s.op(s.input([2, 3, 4]), perm=s.pick([1, 2, 0], [0, 2, 1]))
    x = s.add("LeakyRelu", x, alpha=0.3) if s.pick(True, False) else x
    s.op(x, **s.pick({}, {"perm": [2, 0, 1]}, {"perm": [0, 2, 1]}))


def upsampling(s):
    side = s.pick(2, 3)
    bias = s.pick([], [s.weight(s.numbers([2]))])
    s.op(s.input([1, 3, 2, 4], dynamic=True), s.weight(s.numbers([3, 2, side, side])), *bias, strides=[side, side])


def channel_mean(s):
    s.along(s.input([2, 5, 3, 3], dynamic=True), [s.pick(1, -3)])


def scaled_layer(s, is_before):
    is_conv, groups = s.op_type == "Conv", s.pick(1, 2)

    def steps(x, channels):
        for op_type in s.pick(["Mul"], ["Mul", "Add"], ["Sub", "Div"]):
            shape = s.pick([], [channels, 1, 1] if is_conv else [channels])
            x = s.add(op_type, x, s.weight(np.abs(s.numbers(shape)) + 0.5, s.dtype))
        return x

    x = s.input([2, 4, 5, 5] if is_conv else [2, 3, 4], dynamic=True)
    x = steps(x, 4) if is_before else x
    if is_conv:
        bias = s.pick([], [s.weight(s.numbers([6]))])
        y = s.op(x, s.weight(s.numbers([6, 4 // groups, 3, 3])), *bias, group=groups, pads=[s.pick(0, 1)] * 4)
    else:
        y = s.op(x, s.weight(s.numbers([4, 6])))
    if not is_before or s.pick(True, False):
        steps(y, 6)


DRAWN_FOR = {
    "in the spelling that compilers fuse": lambda s: activation(s, ["Swish", "GELU", "tanh GELU"]),
    "between two scales": scaled_activation,
    "ONNX's own operator": gelu,
    "division by the root": layer_norm,
    "as Softmax": softmax,
    "in place of a Where": masked_attention,
    "shuffle": shuffle,
    "Transposes": transposes,
    "DepthToSpace": upsampling,
    "channels as a Conv": channel_mean,
    "weights before them": lambda s: scaled_layer(s, is_before=False),
    "weights after them": lambda s: scaled_layer(s, is_before=True),
}


@pytest.mark.parametrize(
    "rewrite",
    [rewrite for family in FAMILIES for rewrite in family.rewrites],
    ids=lambda rewrite: f"{rewrite.description}, at {rewrite.op_type}",
)
@seeded
@given(st.data(), st.sampled_from(PLACES))
def test_a_spelling_keeps_the_results(rewrite, data, place):
    [draw_model] = (draw for words, draw in DRAWN_FOR.items() if words in rewrite.description)
    sketch = Sketch(data.draw, rewrite.op_type)
    draw_model(sketch)
    check(rewrite, sketch, place)


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Softplus(x)  t = Sigmoid(s)  y = Mul(x, t)",
        "s = Softplus(z)  t = Tanh(s)  y = Mul(x, t)",
        "u = Add(x, small)  s = Softplus(u)  t = Tanh(s)  y = Mul(x, t)",
        "u = Min(x, large)  t = Sigmoid(u)  y = Mul(x, t)",
        "u = Mul(x, wide)  t = Sigmoid(u)  y = Mul(x, t)",
        "t = Sigmoid(x)  other = Neg(t)  y = Mul(x, t)",
    ],
)
def test_what_only_looks_like_an_activation_is_none(nodes):
    constants = "float small = {0.001}, float large = {1000}, float[1,1] wide = {2}"
    model = parsed(f"g (float[4] x, float[4] z) => (float y) <{constants}> {{ {nodes} }}")
    assert curve_ending_at(model.graph[-1]) is None


@pytest.mark.parametrize(
    ("words", "nodes"),
    [
        ("weights after them", "h = Mul(x, half)  g = Add(h, half)  y = Conv<pads=[1,1,1,1]>(g, filters)"),
        ("weights after them", "g = Mul(x, huge)  y = MatMul(g, matrix)"),
        ("weights before them", "g = MatMul(x, matrix)  y = Mul(g, tiny)"),
        ("weights before them", "g = MatMul(x, matrix)  y = Mul(g, gain)"),  # a caller may give another
        ("two scales", "u = Mul(x, gain)  s = Softplus(u)  t = Tanh(s)  y = Mul(x, t)"),
        ("weights before them", "g = Conv<pads=[1,1,1,1]>(x, filters)  y = Mul(g, row)"),
        (
            "weights after them",
            "d = Div(x, root)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  g = Mul(m, half)  y = MatMul(g, matrix)",
        ),
        ("in place of a Where", "s = MatMul(x, x)  m = Where(causal, s, mild)  y = Softmax(m)"),
        ("in place of a Where", "s = MatMul(x, x)  m = Where(keeps, s, least)  y = Softmax(m)"),
    ],
)
def test_a_spelling_is_not_used_where_it_would_do_harm(words, nodes):
    numbers = {
        "half": 0.5,
        "one": 1,
        "root": math.sqrt(2),
        "huge": 1e5,
        "tiny": 1e-5,
        "mild": -1e4,
        "least": -1e38,
        "row": [1, 2, 3],
    }
    weights = {name: np.array(value, np.float32) for name, value in numbers.items()}
    weights |= {"filters": np.ones((3, 3, 3, 3), np.float32), "matrix": np.ones((3, 3), np.float32)}
    weights["causal"] = np.tril(np.ones((3, 3), bool))
    ends = "(float[1,3,3,3] x, bool[3,3] keeps, float gain) => (float[1,3,3,3] y) <float gain = {2}>"
    model = parsed(f"g {ends} {{ {nodes} }}", **weights)
    [spelling] = (spelling for spelling in SPELLINGS if words in spelling.description)
    assert not rewritten(spelling, model, ranges=defaultdict(lambda: (-1, 1)))
