"""What the graph, a name or a config says about an input shows in the values that are made up for it."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numerics_support import parsed, shapes_of
from onnx.reference import ReferenceEvaluator
from support import SAVED_AS, model_from, randoms

from npudoctor.graph.queries import infer_types
from npudoctor.numerics.inputs import signals
from npudoctor.numerics.inputs.config import NO_CONFIG, ModelConfig, read_config
from npudoctor.numerics.inputs.intervals import Interval
from npudoctor.numerics.inputs.made_up import MadeUp
from npudoctor.numerics.inputs.ranges import Ranges

KERNEL = randoms(8, 3, 3, 3) / 5


def made_up(text, config=NO_CONFIG, **weights):
    model = parsed(text, **{name: np.asarray(weight) for name, weight in weights.items()})
    infer_types(model)
    return MadeUp(model, shapes_of(model, 40), config)


def values(maker, name="x", scale=None):
    return np.stack([feed[name] for feed in maker.feeds(scale=scale, count=8)])


def f32(numbers):
    return np.array(numbers, np.float32)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"]),
            st.integers(-9, 9).filter(bool),
            st.booleans(),
        ),
        min_size=1,
        max_size=4,
    ),
    st.integers(-50, 50),
    st.integers(0, 60),
)
def test_every_result_lies_in_its_interval(steps, low, width):
    operands = [
        f"c{n}, v{n}" if swap and op not in ("Div", "Mod") else f"v{n}, c{n}" for n, (op, _, swap) in enumerate(steps)
    ]
    nodes = " ".join(f"v{n + 1} = {step[0]}({operands[n]})" for n, step in enumerate(steps))
    text = f"g (int64[N] v0) => (int64[N] v{len(steps)}) {{ {nodes} }}"
    weights = {f"c{n}": np.array(step[1]) for n, step in enumerate(steps)}
    (results,) = ReferenceEvaluator(model_from(text, **weights)).run(None, {"v0": np.arange(low, low + width + 1)})
    model = parsed(text, **weights)
    infer_types(model)
    found = Ranges({model.graph.inputs[0]: Interval(low, low + width)}, {}).of(model.graph.outputs[0])
    assert found.holds(Interval(results.min(), results.max())) and found.magnitude < 1e6


@pytest.mark.parametrize(
    ("nodes", "low", "high"),
    [
        ("a = Add(x, c)  y = Log(a)", -0.25, np.inf),
        ("a = Sub(c, x)  y = Sqrt(a)", -np.inf, 0.25),
        ("a = Div(x, c)  y = Acos(a)", -0.25, 0.25),
        ("a = Sub(x, far)  y = Log(a)", 273, np.inf),
        ("a = Sub(one, x)  b = Div(x, a)  y = Log(b)", 0, 1),
    ],
)
def test_floats_stay_where_the_graph_is_defined_and_still_vary(nodes, low, high):
    x = values(made_up(f"g (float[99] x) => (float[99] y) {{ {nodes} }}", c=f32(0.25), far=f32(273), one=f32(1)))
    assert low < x.min() and x.max() < high and x.std() > 0.1


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Mul(x, x)  m = ReduceSum(s)  n = Sqrt(m)  y = Div(x, n)",
        "s = Mul(x, x)  a = ReduceMean(s)  m = ReduceMean(x)  b = Mul(m, m)  v = Sub(a, b)  n = Sqrt(v)  y = Div(x, n)",
    ],
)
def test_a_norm_restricts_nothing(nodes):
    x = values(made_up(f"g (float[99] x) => (float[99] y) {{ {nodes} }}"))
    assert x.min() < -2 and x.max() > 2


def test_readings_have_the_size_that_the_graph_standardizes():
    text = "g (float[50,2] x) => (float[50,4] y) { a = Sub(x, mean)  b = Div(a, deviation)  y = MatMul(b, w) }"
    x = values(made_up(text, mean=f32([101325, 15]), deviation=f32([900, 0.1]), w=randoms(2, 4))).reshape(-1, 2)
    assert x.mean(0) == pytest.approx([101325, 15], 0.002) and x.std(0) == pytest.approx([900, 0.1], 0.15)


def test_a_mere_gain_does_not_shrink_the_inputs():
    text = "g (float[50,2] x) => (float[50,4] y) { a = Mul(x, gain)  y = MatMul(a, w) }"
    assert values(made_up(text, gain=f32(900), w=randoms(2, 4))).std() == pytest.approx(1, 0.1)


@pytest.mark.parametrize(
    ("nodes", "low", "high"),
    [("i = Identity(x)", 0, 29), ("i = Sub(x, ten)", 10, 39), ("i = Div(x, ten)", 0, 299), ("i = Mul(x, ten)", 0, 2)],
)
def test_indices_cover_all_that_their_table_allows(nodes, low, high):
    x = values(made_up(f"g (int64[9] x) => (float[9,4] y) {{ {nodes}  y = Gather(t, i) }}", t=randoms(30, 4), ten=10))
    assert (x.min(), x.max()) == (low, high)


def test_two_integers_that_are_added_stay_in_their_table_together():
    maker = made_up(
        "g (int64[9] x, int64[9] z) => (float[9,4] y) { i = Add(x, z)  y = Gather(t, i) }", t=randoms(30, 4)
    )
    assert (values(maker) + values(maker, "z")).max() == 29


@pytest.mark.parametrize("remainder", ["i = Mod(h, day)", "d = Div(h, day)  w = Mul(day, d)  i = Sub(h, w)"])
@pytest.mark.parametrize("ticks", [1, 1000, 10**9])
def test_time_stamps_are_known_by_their_arithmetic(remainder, ticks):
    text = f"g (int64[9] x) => (float[9,4] y) {{ h = Div(x, hour)  {remainder}  y = Gather(t, i) }}"
    maker = made_up(text, t=randoms(24, 4), hour=3600 * ticks, day=24)
    seconds = values(maker) // ticks
    assert 1.7e9 < seconds.min() < seconds.max() < 2**31 and len(set((seconds // 3600 % 24).flat)) > 12
    assert maker.scales("possible") == (["integers past 2^31"] if ticks == 1 else [])


def test_ids_that_are_hashed_have_every_magnitude():
    text = "g (int64[9] x) => (float[9,4] y) { h = Mul(x, c)  i = Mod(h, n)  y = Gather(t, i) }"
    x = values(made_up(text, t=randoms(97, 4), n=97, c=1000))
    assert 0 <= x.min() < 2**16 and 2**50 < int(x.max()) < 2**63 // 1000 + 1


def test_time_steps_run_over_the_whole_schedule():
    text = "g (int64[1] x) => (float[8] y) { f = Cast<to=1>(x)  a = Mul(f, w)  y = Sin(a) }"
    assert values(made_up(text, w=randoms(8))).max() == 999
    assert values(made_up(text, ModelConfig({"num_train_timesteps": 50}), w=randoms(8))).max() == 49


def test_plain_integers_are_small_but_also_tried_past_32_bits():
    maker = made_up("g (int64[9] x) => (int64[9] y) { y = Add(x, x) }")
    assert values(maker).max() == 1000 and 2**31 < values(maker, scale="integers past 2^31").max() < 2**62


def test_an_integer_that_is_only_compared_with_its_classes_takes_no_other_value():
    maker = made_up("g (int32[9,1] x) => (bool[9,257] y) { y = Equal(x, c) }", c=np.arange(257, dtype=np.int32))
    assert (values(maker).min(), values(maker).max(), maker.scales("possible")) == (0, 256, [])


def test_the_rows_of_a_batch_of_grey_pictures_differ():
    first, second = signals.pictures((2, 16, 32, 32), np.random.default_rng(0))
    assert (first != second).any()


def test_an_integer_that_sets_a_size_stays_small():
    maker = made_up("g (int64 x) => (int64[N] y) { y = Range(zero, x, one) }", zero=0, one=1)
    assert values(maker).max() == 1 and maker.meanings == {"x": "unknown"} and not maker.scales("possible")


@pytest.mark.parametrize(
    ("kind", "nodes", "shown", "hidden"),
    [
        ("int64", "f = Cast<to=1>(m)  o = Sub(one, f)  b = Mul(o, never)  s = Add(x, b)", 1, 0),
        ("int64", "f = Cast<to=1>(m)  b = Mul(f, never)  s = Add(x, b)", 0, 1),
        ("bool", "s = Where(m, never, x)", 0, 1),
        ("bool", "o = Not(m)  s = Where(o, never, x)", 1, 0),
        ("float", "s = Add(x, m)", 0, -1e4),
    ],
)
def test_a_mask_has_the_polarity_that_the_graph_gives_it(kind, nodes, shown, hidden):
    name = "mask" if kind == "float" else "m"
    text = f"g (float[1,10] x, {kind}[1,10] {name}) => (float[1,10] y) {{ {nodes}  y = Softmax(s) }}"
    maker = made_up(text.replace("(x, m)", f"(x, {name})"), one=f32(1), never=f32(-1e9))
    assert values(maker, name)[:2, 0].tolist() == [[shown] * 10, [shown] * 6 + [hidden] * 4]


def test_tokens_are_padded_where_their_mask_is_zero():
    text = (
        "g (int64[1,N] input_ids, int64[1,N] attention_mask) => (int64[1,N] y) { y = Mul(input_ids, attention_mask) }"
    )
    maker = made_up(text, ModelConfig({"vocab_size": 500, "pad_token_id": 7}))
    ids, mask = values(maker, "input_ids"), values(maker, "attention_mask")
    assert mask[0].all() and not mask.all() and (ids[mask == 0] == 7).all() and ids.max() == 499


def test_pictures_have_a_natural_spectrum_and_speech_has_pauses():
    picture = signals.pictures((1, 3, 128, 128), np.random.default_rng(0))[0]
    power = np.abs(np.fft.rfft(picture, axis=-1)).mean((0, 1)) ** 2
    assert power[2] > 20 * power[40] and np.corrcoef(picture.reshape(3, -1)).min() > 0.4
    voice = signals.speech((1, 16000), 16000, np.random.default_rng(0))[0]
    loudness, spectrum = voice.reshape(50, -1).std(1), np.abs(np.fft.rfft(voice)) ** 2
    assert loudness.max() > 20 * loudness.min() and spectrum[80:4000].sum() > 0.95 * spectrum.sum()


def convnet(before="a = Identity(x)", after="y = Relu(c)", kernel=KERNEL, config=NO_CONFIG, **weights):
    text = f"g (float[1,3,32,32] x) => (float[1,8,30,30] y) {{ {before}  c = Conv(a, k)  {after} }}"
    return made_up(text, config, k=kernel, **weights)


def test_with_no_clue_pictures_come_in_each_usual_range():
    maker = convnet()
    assert maker.scales("likely") == ["images in 0..1", "normalized images"]
    assert maker.scales("possible") == ["images in 0..255"] and values(maker, scale="images in 0..255").max() > 200


def test_the_graphs_own_normalization_and_faint_weights_tell_the_range():
    normalizes = "s = Sub(x, mean)  a = Div(s, deviation)"
    assert convnet(normalizes, mean=f32(0.45), deviation=f32(0.22)).scales("likely") == ["images in 0..1"]
    assert convnet(normalizes, mean=f32(127.5), deviation=f32(127.5)).scales("likely") == ["images in 0..255"]
    assert convnet(kernel=KERNEL / 60).scales("likely") == ["images in 0..255"]


@pytest.mark.parametrize("scale", ["images in 0..1", "normalized images", "images in 0..255"])
def test_a_norms_stored_statistics_tell_the_range(scale):
    trained_on = np.concatenate([feed["x"] for feed in convnet().feeds(seed=5, scale=scale, count=16)])
    windows = np.lib.stride_tricks.sliding_window_view(trained_on, (3, 3), (2, 3))
    seen = np.einsum("ncyxhw,ochw->nyxo", windows, KERNEL, optimize=True).reshape(-1, 8)
    stored = {"one": np.ones(8, np.float32), "mean": seen.mean(0), "variance": seen.var(0)}
    assert convnet(after="y = BatchNormalization(c, one, one, mean, variance)", **stored).scales("likely") == [scale]


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_config_beside_the_model_tells_the_range(save, tmp_path):
    text = json.dumps({"do_normalize": True, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}, indent=1)
    (tmp_path / "Preprocessor_Config.json").write_bytes(save(text))
    (tmp_path / "onnx").mkdir()
    x = values(convnet(config=read_config(tmp_path / "onnx" / "model.onnx")))
    assert (x.min(), x.max()) == (-1, 1)


@pytest.mark.parametrize(
    "text", ["{", "[1]", "[" * 10**5, '{"image_std": [0], "image_mean": "grey", "vocab_size": -1}'], ids=range(4)
)
def test_a_config_that_makes_no_sense_changes_nothing(text, tmp_path):
    (tmp_path / "config.json").write_text(text)
    config = read_config(tmp_path / "model.onnx")
    assert (values(convnet(config=config)) == values(convnet())).all()
    assert config.unreadable == (() if "grey" in text else ("config.json",))


def test_another_seed_gives_feeds_that_were_not_seen():
    first, again, other = (convnet().feeds(seed)[0]["x"] for seed in (0, 0, 1))
    assert (first == again).all() and np.mean(first == other) < 0.1


def test_what_comes_with_a_sample_rate_is_audio():
    maker = made_up("g (float[1,512] x, float[1,512] state, int64 sr) => (float[1,512] y) { y = Add(x, state) }")
    assert (maker.meanings["x"], maker.meanings["state"]) == ("audio", "numbers")
