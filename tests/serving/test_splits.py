import numpy as np
import pytest
from serving_support import END, LocalCpu, Serving, noise, parse, session_of

from npudoctor.graph.queries import copy_of, set_input_shapes
from npudoctor.graph.split.building import split
from npudoctor.graph.split.survey import Survey, recorded_shapes, shape_recorder
from npudoctor.graph.static import fold_shapes
from npudoctor.serving.splits import chained, edge_sizes
from npudoctor.serving.wishes import Wishes
from npudoctor.strategies.splitting import served_split


def surveyed(model, *feeds):
    record, folded = session_of(shape_recorder(model)), copy_of(model)
    set_input_shapes(folded, {name: array.shape for name, array in feeds[0].items()})
    fold_shapes(folded)
    return Survey(model, recorded_shapes(model, [next(iter(record(feed).values())) for feed in feeds]), folded)


def served(model, result):
    return Serving(model, chained(result.pieces, Wishes(), LocalCpu()))


def assert_chain_agrees(model, result, feed):
    served(model, result).assert_same(feed)


def layout(result):
    """Each part's place and its operators, without the constants."""
    return [
        (
            "target" if piece.on_target else "cpu",
            " ".join(n.op_type for n in piece.model.graph if n.op_type != "Constant"),
        )
        for piece in result.pieces
    ]


def nodes_of(model, operator):
    return [node for node in model.graph if node.op_type == operator]


def voice(middle="c = Relu(b)"):
    """Keeps the positions that are marked, and makes a signal twice as long from them."""
    return parse(
        f"""g (float[1, 4, n] x, bool[n] marks) => (float[1, 1, ?] y) {{
            a = Compress<axis=2>(x, marks)
            b = Conv<pads=[2, 2], dilations=[2]>(a, w1, bias)
            {middle}
            d = ConvTranspose<strides=[2], pads=[1, 1]>(c, w2)
            shape = Shape(d)
            ones = ConstantOfShape<value=float[1]{{1}}>(shape)
            e = Add(d, ones)
            y = Conv<pads=[1, 1]>(e, w3)
        }}""",
        w1=(8, 4, 3),
        bias=(8,),
        w4=(8, 8, 3),
        last=[-1],
        start=[-END],
        two=[2],
        zero=0,
        one=1,
        w2=(8, 4, 4),
        w3=(1, 4, 3),
    )


def speech(size, marked):
    x = np.random.default_rng(size).normal(size=(1, 4, size)).astype("f")
    return {"x": x, "marks": np.arange(size) < marked}


def voice_split(model):
    return split(surveyed(model, speech(40, 30), speech(40, 21), speech(20, 17)))


@pytest.mark.parametrize(
    "middle", ["c = Relu(b)", "c = Conv<strides=[2], pads=[1, 1]>(b, w4)", "c = Conv<strides=[3]>(b, w4)"]
)
def test_a_length_that_depends_on_the_data_is_exact_from_the_least_to_several_chunks(middle):
    result = voice_split(model := voice(middle))
    assert [place for place, _ in layout(result)] == ["cpu", "target"]
    serving = served(model, result)
    (length,) = serving.service.served
    assert (length.how, length.most, length.least <= 3) == ("tiles", None, True)
    (chunk,) = length.compiled
    for size in length.least, 4, chunk - 1, chunk, chunk + 1, 3 * chunk + 2:
        serving.assert_same(speech(size + 3, size))


def test_lengths_that_meet_stay_in_one_part_and_what_has_none_runs_first():
    model = parse(
        """g (float[1, 4, n] x, bool[n] marks, float[1, 4, 1] style) => (float[1, 4, ?] y, float[1, 4, ?] z) {
            a = Compress<axis=2>(x, marks)  twice = Concat<axis=2>(a, a)  thrice = Concat<axis=2>(a, a, a)
            gain = Conv(style, w)  b = Conv(a, w)  c = Conv<strides=[2]>(twice, w)  d = Add(b, c)  y = Mul(d, gain)
            e = Conv(thrice, w)  z = Mul(e, gain)
        }""",
        w=(4, 4, 1),
    )

    def feed(size, marked):
        return speech(size, marked) | {"style": noise(1, 4, 1)}

    result = split(surveyed(model, feed(40, 30), feed(40, 21), feed(20, 17)))
    assert layout(result)[1:] == [("target", "Conv Conv Conv Add Mul"), ("target", "Conv Mul")]
    assert_chain_agrees(model, result, feed(200, 150))


def test_samples_follow_frames_in_one_part_whichever_it_reads_first():
    model = parse(
        """g (float[1, 4, n] x, bool[n] marks) => (float[1, 4, ?] y) {
            a = Compress<axis=2>(x, marks)  samples = Concat<axis=2>(a, a, a)
            b = Conv<strides=[3]>(samples, w)  c = Conv(a, w)  y = Add(b, c)
        }""",
        w=(4, 4, 1),
    )
    serving = served(model, voice_split(model))
    assert [length.how for length in serving.service.served] == ["tiles"]
    serving.assert_same(speech(200, 150))


def test_a_part_that_would_take_just_one_of_the_lengths_that_data_gives_stays_on_the_cpu():
    model = parse(
        """g (float[1, 4, n] x, bool[n] marks) => (float[1, 4, ?] y, float[1, 4, ?] z) {
            a = Compress<axis=2>(x, marks)  twice = Concat<axis=2>(a, a)  thrice = Concat<axis=2>(a, a, a)
            b = Conv<strides=[2]>(twice, w)  c = Conv<strides=[3]>(thrice, w)  y = Add(b, c)  z = Conv(a, w)
        }""",
        w=(4, 4, 1),
    )
    survey = surveyed(model, speech(40, 30), speech(40, 21), speech(20, 17))
    result, service = served_split(survey, set(), Wishes(), LocalCpu())
    assert [operators for place, operators in layout(result) if place == "target"] == ["Conv"]
    Serving(model, service).assert_same(speech(200, 150))


def test_a_long_length_gets_larger_tiles():
    result = split(surveyed(model := voice(), speech(5000, 4500), speech(5000, 4400), speech(4300, 4200)))
    assert served(model, result).service.served[0].compiled == (1024,)


def test_two_lengths_are_chunked_each_on_its_own():
    model = parse(
        """g (float[n, 8] a, bool[n] a_marks, float[m, 8] b, bool[m] b_marks) => (float[?, 8] y, float[?, 8] z) {
            c = Compress<axis=0>(a, a_marks) d = Compress<axis=0>(b, b_marks) y = MatMul(c, w) z = MatMul(d, w)
        }""",
        w=(8, 8),
    )

    def feed(n, m):
        return {"a": noise(n, 8), "a_marks": np.ones(n, bool), "b": noise(m, 8), "b_marks": np.ones(m, bool)}

    result = split(surveyed(model, feed(32, 32), feed(17, 32), feed(32, 18)))
    assert layout(result)[1:] == [("target", "MatMul"), ("target", "MatMul")]  # or each would run for the other's tiles
    serving = served(model, result)
    for sizes in (1, 200), (130, 5), (65, 64):
        serving.assert_same(feed(*sizes))
    tried = list(edge_sizes(model, {"n": 32, "m": 32}, result.pieces, serving.service.served))
    assert {sizes["m"] for sizes in tried if sizes["n"] == 32} == {1, 63, 65, 147}


@pytest.mark.parametrize(
    "middle",
    [
        "m = ReduceMean<axes=[2]>(b) c = Sub(b, m)",
        "c = Softmax<axis=-1>(b)",
        "c = InstanceNormalization(b, bias, bias)",
        "axis = Constant<value_int=2>() c = CumSum(b, axis)",
        "c = Slice(b, last, start, two, last)",
        "s = Shape(b) n = Gather(s, two) f = Cast<to=1>(n) c = Div(b, f)",
        "s = Shape(b) n = Gather(s, two) e1 = Squeeze(n) r = Range(zero, e1, one) f = Cast<to=1>(r) c = Mul(b, f)",
    ],
)
def test_a_node_that_needs_the_whole_length_stays_on_the_cpu(middle):
    result = voice_split(model := voice(middle))
    assert [place for place, _ in layout(result)] == ["cpu", "target", "cpu", "target"]
    assert_chain_agrees(model, result, speech(70, 61))


def test_what_follows_a_length_that_was_never_seen_to_change_stays_on_the_cpu():
    model = parse(
        """g (float[8, 8] x) => (float[?, 8] y) {
            a = MatMul(x, w)
            top = ReduceMax<axes=[1], keepdims=0>(a)
            limit = Constant<value_float=1000.0>()
            found = Greater(top, limit)
            kept = Compress<axis=0>(a, found)
            y = MatMul(kept, w)
        }""",
        w=(8, 8),
    )
    result = split(surveyed(model, {"x": np.ones((8, 8), "f")}, {"x": np.zeros((8, 8), "f")}))
    assert layout(result) == [("target", "MatMul ReduceMax Greater"), ("cpu", "Compress MatMul")]
    assert_chain_agrees(model, result, {"x": 1e3 * np.eye(8, dtype="f")})


def layers(first, second):
    return parse(
        """g (float[1, 8] x) => (float[1, 8] y) {
            a = MatMul(x, w1) b = MatMul(a, w2) c = Erf(b) d = MatMul(c, w3) e = MatMul(d, w4) y = Add(e, b)
        }""",
        w1=(8, first),
        w2=(first, 8),
        w3=(8, second),
        w4=(second, 8),
    )


@pytest.mark.parametrize(
    ("widths", "places", "share"),
    [
        ((100, 100), ["target", "cpu", "target"], 0.998),
        ((100, 5), ["target", "cpu"], 0.943),
        ((5, 100), ["cpu", "target"], 0.948),
    ],
)
def test_only_a_part_with_enough_arithmetic_goes_on_the_target(widths, places, share):
    model = layers(*widths)
    result = split(Survey(model), nodes_of(model, "Erf"))
    assert [place for place, _ in layout(result)] == places
    assert result.share == pytest.approx(share, abs=0.001)
    assert_chain_agrees(model, result, {"x": np.ones((1, 8), "f")})


@pytest.mark.parametrize(("widths", "light"), [((5, 100), "a b c"), ((100, 5), "c d e y"), ((100, 100), "")])
def test_the_light_end_of_a_part_is_half_of_it_with_little_arithmetic(widths, light):
    (piece,) = split(Survey(layers(*widths))).pieces
    assert [node.outputs[0].name for node in piece.light_end] == light.split()


def test_there_is_no_split_if_the_cpu_must_do_all_the_arithmetic():
    model = layers(4, 4)
    assert split(Survey(model), list(model.graph)) is None


def test_random_numbers_are_drawn_on_the_cpu():
    model = parse("g (float[8, 8] x) => (float[8, 8] y) { r = RandomNormalLike(x) y = MatMul(r, x) }")
    assert layout(split(Survey(model))) == [("cpu", "RandomNormalLike"), ("target", "MatMul")]


def test_a_part_that_follows_the_size_of_an_input_is_served_like_a_whole_model():
    model = parse(
        "g (float[length, 8] x) => (int64[2, ?] y) { a = MatMul(x, w) b = Softmax<axis=0>(a) y = NonZero(b) }", w=(8, 8)
    )
    serving = served(model, split(surveyed(model, {"x": noise(6, 8)}, {"x": noise(3, 8)})))
    assert (serving.served["length"].how, serving.served["length"].most) == ("masks", 512)
    serving.assert_same({"x": noise(45, 8)})
