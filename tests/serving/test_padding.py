"""Each model is served in-process, and then called at sizes and on values that the planner did not choose."""

import numpy as np
import pytest
from serving_support import END, LocalCpu, Serving, encoder, noise, parse, tokens, typed

from npudoctor.errors import InputError
from npudoctor.graph.spans import Span
from npudoctor.serving.dimensions import find_dimensions
from npudoctor.serving.extent import extent_of
from npudoctor.serving.obstacles import Obstacle, Unservable
from npudoctor.serving.sampler import Sampler
from npudoctor.serving.wishes import Wishes


def text(batch, length, has_mask=True):
    mask = (np.arange(length) < np.linspace(length, 1, batch)[:, None]).astype(np.int64)
    return {"ids": tokens(batch, length)} | ({"attention_mask": mask} if has_mask else {})


@pytest.mark.parametrize(("has_mask", "how"), [(True, "padding"), (False, "masks")])
def test_an_encoder_takes_every_length_that_its_table_has_and_any_batch(has_mask, how):
    serving = Serving(typed(encoder(has_mask)))
    length = serving.served["length"]
    assert (length.least, length.most, length.how, length.source, length.compiled) == (1, 128, how, "graph", (32, 128))
    for batch, size in (1, 1), (1, 32), (1, 33), (4, 77), (2, 128):
        serving.assert_same(text(batch, size, has_mask))
    assert serving.refuses(text(1, 129, has_mask))
    whole = serving.service.program.parts[serving.service.whole]
    assert {value.name: value.shape for value in whole.graph.inputs} == dict.fromkeys(text(1, 1, has_mask), (1, 128))


@pytest.mark.parametrize(
    ("wishes", "expected"),
    [
        ({"asked": {"length": Span(5, 100)}}, (5, 100, "asked", (100,))),
        ({"asked": {"length": Span(1, 60, (7, 20, 60))}}, (1, 60, "asked", (7, 20, 60))),
        ({"config": {"max_position_embeddings": 64}}, (1, 64, "config", (64,))),
        ({"config": {"max_position_embeddings": 130}}, (1, 128, "graph", (32, 128))),
        ({"config": {"max_position_embeddings": "many"}}, (1, 128, "graph", (32, 128))),
        ({"feeds": [text(1, 9), text(2, 50)], "config": {"n_positions": 40}}, (1, 50, "feeds", (50,))),
        ({"feeds": [text(1, 48)] * 3}, (48, 48, "feeds", (48,))),
    ],
)
def test_the_sizes_come_from_the_user_the_feeds_or_the_config(wishes, expected):
    length = Serving(typed(encoder()), **wishes).served["length"]
    assert (length.least, length.most, length.source, length.compiled) == expected


def test_a_table_of_positions_may_be_longer_than_any_guess():
    assert Serving(typed(encoder(positions=600))).served["length"].most == 600


def test_a_size_that_the_graph_does_not_allow_is_an_error():
    with pytest.raises(InputError, match=r"--dim length=1\.\.200: the model itself runs only up to length=128"):
        Serving(typed(encoder()), asked={"length": Span(1, 200)})


def signal(nodes, opset=17):
    """It first takes the mean away, so that no padding would do without masks."""
    return parse(
        f"""g (float[1, 4, n] x) => (float[] y) {{
            raw = Conv<pads=[1, 1]>(x, w, b) mean = ReduceMean<axes=[2]>(raw) a = Sub(raw, mean) {nodes}
        }}""",
        opset,
        **{"w": (4, 4, 3), "b": (4,), "w4": (4, 4, 4), "lstm_w": (2, 12, 4), "lstm_r": (2, 12, 3), "b2": (2,)},
        **{"last": [-1], "back3": [-3], "one": [1], "two": [2], "zero": [0], "end": [END], "start": [-END]},
        **{"pads": [0, 0, 2, 0, 0, 3], "groups": [0, 2, -1], "twice": np.array([1, 1, 2], "f"), "seven": 7.0, "i2": 2},
    )


RULES = {
    "strides": "c = Conv<pads=[1, 1], strides=[2]>(a, w, b) y = ConvTranspose<strides=[2], pads=[1, 1]>(c, w4, b)",
    "max pool": "c = Neg(a) y = MaxPool<kernel_shape=[3], strides=[2], pads=[1, 1]>(c)",
    "average pool": "y = AveragePool<kernel_shape=[3], pads=[1, 1]>(a)",
    "ceil mode": "y = AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1>(a)",
    "squeeze and excite": "c = Relu(a) m = GlobalAveragePool(c) y = Mul(a, m)",
    "mean of all": "c = Relu(a) y = ReduceMean<keepdims=0>(c)",
    "maximum": "y = ReduceMax<axes=[2]>(a)",
    "best place": "c = ArgMax<axis=2>(a) y = Cast<to=1>(c)",
    "softmax": "y = LogSoftmax(a)",
    "instance norm": "y = InstanceNormalization(a, b, b)",
    "group norm": "s = Shape(a) c = Reshape(a, groups) d = InstanceNormalization(c, b2, b2) y = Reshape(d, s)",
    "gram matrix": 'y = Einsum<equation="bct,bdt->bcd">(a, a)',
    "last places": "y = Slice(a, back3, end, two)",
    "last place": "y = Gather<axis=2>(a, last)",
    "reversed": "y = Slice(a, last, start, two, last)",
    "trimmed": "y = Slice(a, one, last, two)",
    "reflected": 'c = Pad<mode="reflect">(a, pads) y = Conv(c, w4)',
    "padded": "y = Pad(a, pads, seven)",
    "interpolated": 'y = Resize<mode="linear">(a, , twice)',
    "by its length": "s = Shape(a) n = Gather(s, i2) f = Cast<to=1>(n) y = Div(a, f)",
    "summed backwards": "y = CumSum<reverse=1>(a, i2)",
    "appended to": "m = ReduceMin<axes=[2]>(a) c = Concat<axis=2>(a, m, a) y = Softmax(c)",
    "both ways": "t = Transpose<perm=[2, 0, 1]>(a) "
    'y = LSTM<hidden_size=3, direction="bidirectional">(t, lstm_w, lstm_r)',
    "not finite in the padding": "c = Abs(x) d = Log(c) y = Conv<pads=[1, 1]>(d, w)",
}


@pytest.mark.parametrize("rule", RULES)
def test_added_masks_keep_the_real_results(rule):
    serving = Serving(signal(RULES[rule]), asked={"n": Span(4, 40, (40,))})
    assert (serving.served["n"].how, serving.service.obstacles) == ("masks", [])
    for size in 4, 7, 18, 39, 40:
        serving.assert_same({"x": noise(1, 4, size)})


def test_a_signal_is_served_only_from_the_length_that_can_be_reflected():
    length = Serving(signal(RULES["reflected"]), asked={"n": Span(1, 40)}).served["n"]
    assert (length.how, length.least) == ("masks", 4)


def test_a_model_that_reads_only_its_last_places_is_padded_in_front():
    model = parse("g (float[1, 4, n] x) => (float[1, 4, 1] y) { a = Relu(x) y = Gather<axis=2>(a, last) }", last=[-1])
    serving = Serving(model)
    assert (serving.served["n"].how, serving.service.program.step["side"]) == ("padding", "before")
    serving.assert_same({"x": noise(1, 4, 11)})


def test_a_maximum_that_no_trial_would_notice_is_masked_all_the_same():
    """As in a spectrogram that is cut off far below its peak. The frame that straddles the end may be that peak."""
    model = parse(
        """g (float[1, 1, n] x) => (float[1, 1, ?] y) {
            a = Conv(x, w) top = ReduceMax(a) floor = Sub(top, range) y = Max(a, floor)
        }""",
        w=np.array([[[1, -1]]], "f"),
        range=1000.0,
    )
    serving = Serving(model, asked={"n": Span(2, 20)})
    serving.assert_same({"x": np.array([[[0, 900, 1800, 2700]]], "f")})


def test_an_operator_with_no_rule_is_named_and_only_the_very_sizes_are_served():
    serving = Serving(signal("y, places = TopK(a, two)"), asked={"n": Span(4, 40, (16, 40))})
    assert serving.service.obstacles == [Obstacle("operator", "TopK", "y")]
    assert (serving.served["n"].how, serving.served["n"].compiled) == ("fixed", (16, 40))
    serving.assert_same({"x": noise(1, 4, 16)})
    assert serving.refuses({"x": noise(1, 4, 17)})


def test_padding_that_depends_on_a_remainder_is_served_in_multiples_of_the_stride():
    model = signal('c = Conv<auto_pad="SAME_UPPER", strides=[2]>(a, w) y = Softmax(c)')
    serving = Serving(model, asked={"n": Span(1, 40)})
    assert (serving.served["n"].step, serving.service.obstacles) == (2, [Obstacle("remainder")])
    serving.assert_same({"x": noise(1, 4, 14)})
    assert serving.refuses({"x": noise(1, 4, 15)})


def picture(middle="c = Relu(b)", last="y = Conv<pads=[1, 1, 1, 1]>(d, w3)"):
    return parse(
        f"""g (float[batch, 1, height, width] x) => (float[?, ?, ?, ?] y) {{
            b = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, w1, bias) {middle}
            d = ConvTranspose<strides=[2, 2]>(c, w2, bias) {last}
        }}""",
        **{"w1": (2, 1, 3, 3), "bias": (2,), "w2": (2, 2, 2, 2), "w3": (1, 2, 3, 3)},
    )


def test_a_local_net_takes_pictures_of_any_size_in_tiles():
    serving = Serving(picture(), asked={"height": Span(1, 40), "width": Span(1, 40)})
    assert [(one.how, one.most) for one in serving.service.served] == [("tiles", None)] * 2 + [("rows", None)]
    for shape in (1, 1), (40, 40), (41, 3), (97, 120):
        serving.assert_same({"x": noise(2, 1, *shape)})


def test_a_net_that_looks_at_the_whole_picture_is_never_tiled():
    model = picture("m = GlobalMaxPool(b) c = Min(b, m)")
    serving = Serving(model, asked={"height": Span(1, 40), "width": Span(1, 40)})
    assert serving.served["width"].how == "masks"
    assert serving.refuses({"x": noise(1, 1, 20, 41)})


def test_sizes_that_the_model_itself_refuses_are_not_served():
    serving = Serving(picture(last="y = Add(d, x)"), asked={"height": Span(1, 40), "width": Span(1, 40)})
    assert serving.served["width"].step == 2
    serving.assert_same({"x": noise(1, 1, 6, 90)})
    assert serving.refuses({"x": noise(1, 1, 6, 91)})


def test_the_height_of_a_line_of_text_is_the_one_that_its_windows_were_made_for():
    model = parse(
        """g (float[1, 1, height, width] x) => (float[1, 2, ?] y) {
            a = Conv<pads=[1, 1, 1, 1], strides=[4, 2]>(x, w) b = AveragePool<kernel_shape=[6, 1], strides=[6, 1]>(a)
            c = Squeeze(b, two) y = Softmax(c)
        }""",
        w=(2, 1, 3, 3),
        two=[2],
    )
    serving = Serving(model)
    assert (serving.served["height"].compiled, serving.served["width"].most) == ((24,), 4096)
    serving.assert_same({"x": noise(1, 1, 24, 333)})


def test_a_guess_stays_small_enough_to_run():
    """Every place of a picture attends to every other."""
    model = parse(
        """g (float[1, 1, height, width] x) => (float[1, 1, ?] y) {
            a = Conv<strides=[4, 4]>(x, w) b = Reshape(a, flat) c = Transpose<perm=[0, 2, 1]>(b) d = MatMul(c, b)
            y = ReduceMean<axes=[1]>(d)
        }""",
        w=(1, 1, 4, 4),
        flat=[1, 1, -1],
    )
    sampler = Sampler(model, {}, {}, LocalCpu())
    extent = extent_of(sampler, find_dimensions(sampler, Wishes()), Wishes())
    assert (extent.most("height"), extent.most("width")) == (320, 320)


def test_a_model_whose_output_no_trial_could_compare_is_not_served():
    model = parse("g (float[batch, 4] x) => (seq(float[1, 4]) y) { y = SplitToSequence(x) }")
    with pytest.raises(Unservable):
        Serving(model)


def test_rows_that_affect_each_other_are_not_looped_over_but_can_be_padded():
    model = parse("g (float[batch, 8] x) => (float[batch, 8] y) { m = ReduceMax(x) y = Min(x, m) }")
    serving = Serving(model)
    assert serving.service.obstacles == [Obstacle("rows", "ReduceMax", "m")]
    assert serving.refuses({"x": noise(2, 8)})
    Serving(model, asked={"batch": Span(1, 6)}).assert_same({"x": noise(5, 8)})


def test_dimensions_with_no_names_are_tied_by_trial_and_a_branch_becomes_a_constant():
    model = parse(
        """g (float[?, ?] x, float[?, ?] gain, float[2, ?, 3] state, int64 sr) => (float[?, 3] y) {
            is_wide = Equal(sr, wide)
            y = If(is_wide) <then_branch = a () => (float[?, 3] fast) {
                loud = Mul(x, gain) level = ReduceMean<axes=[1]>(loud) h = Gather(state, first) fast = Add(h, level)
            }, else_branch = b () => (float[?, 3] slow) { slow = Gather(state, first) }>
        }""",
        wide=16000,
        first=0,
    )
    serving = Serving(model)
    feed = {"x": noise(3, 77), "gain": noise(3, 77, seed=2), "state": noise(2, 3, 3), "sr": np.array(16000)}
    serving.assert_same(feed)
    assert serving.refuses(feed | {"sr": np.array(8000)})
    assert serving.service.whole is None
    Serving(model, feeds=[feed | {"sr": np.array(8000)}]).assert_same(feed | {"sr": np.array(8000)})
