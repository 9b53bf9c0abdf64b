import numpy as np
import onnx
import onnx_ir as ir
import pytest

from npudoctor.errors import InputError
from npudoctor.graph import sizes


def model_of(inputs, body="y = Constant<value_int=0>()", **weights):
    """`inputs` has each input's shape by its name, and `weights` likewise."""
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g () => (float y) {{ {body} }}')
    proto.graph.input.extend(onnx.helper.make_tensor_value_info(name, 1, shape) for name, shape in inputs.items())
    for name, shape in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(shape, np.float32), name))
    return ir.from_proto(proto)


def first_guess(model, **options):
    return sizes.shapes_for(model, next(sizes.size_choices(model, **options)))


def decoder(mask_length):
    cache = ["batch", 6, "past", 64]
    return model_of({"ids": ["batch", "new"], "attention_mask": ["batch", mask_length], "past_key_values.0.key": cache})


def test_open_dimensions_go_by_name_or_else_by_place():
    model = model_of({"a": ["n", None, 4], "b": [2, "n"]})
    assert sizes.open_dimensions(model) == {"n": [("a", 0), ("b", 1)], "a[1]": [("a", 1)]}
    assert sizes.has_open_batch(model)
    assert not sizes.has_open_batch(model_of({"b": [2, "n"]}))


def test_a_named_dimension_is_set_everywhere_and_formulas_follow():
    assert sizes.requested_shapes(decoder("past + new"), {}, {"past": 7, "new": 2}, None) == {
        "ids": ["batch", 2],
        "attention_mask": ["batch", 9],
        "past_key_values.0.key": ["batch", 6, 7, 64],
    }
    assert "attention_mask" not in sizes.requested_shapes(decoder("past + new"), {}, {"past": 7}, None)


def test_shape_holds_over_dim_and_dim_over_batch_and_zero_stays_open():
    model = model_of({"a": ["n", "h", "w"], "b": ["m", "h"], "c": [1]})
    assert sizes.requested_shapes(model, {"a": [0, 5, 0]}, {"h": 6, "m": 2}, 3) == {"a": [3, 5, "w"], "b": [2, 6]}


@pytest.mark.parametrize(
    ("shapes", "dims", "batch", "message"),
    [
        ({"z": [1]}, {}, None, "no input 'z'. The inputs are: a."),
        ({"a": [2, 2, 2]}, {}, None, "'a' is 1xhxw, so it cannot be 2x2x2."),
        ({}, {"height": 2}, None, "no open dimension 'height'. The open ones are: h, w."),
        ({}, {}, 2, "batch is fixed"),
    ],
)
def test_sizes_that_cannot_be_are_refused(shapes, dims, batch, message):
    with pytest.raises(InputError, match=message):
        sizes.requested_shapes(model_of({"a": [1, "h", "w"]}), shapes, dims, batch)


@pytest.mark.parametrize("mask_length", ["past + 1", "past+new", "total_sequence_length", None])
def test_a_cache_is_no_image_and_its_mask_covers_past_and_present(mask_length):
    assert first_guess(decoder(mask_length)) == {
        "ids": (1, 1),
        "attention_mask": (1, 32),
        "past_key_values.0.key": (1, 6, 31, 64),
    }


@pytest.mark.parametrize(
    ("name", "shape", "guess"),
    [
        ("x", [None, None, None, None], (1, 3, 224, 224)),
        ("x", [None, None, None, 3], (1, 224, 224, 3)),
        ("input_values", ["batch_size", "sequence_length"], (1, 16000)),
        ("audio_signal", ["b", 80, "t"], (1, 80, 32)),
        ("x", ["seq_len", "batch", 8], (32, 1, 8)),
    ],
)
def test_names_and_ranks_say_what_a_dimension_counts(name, shape, guess):
    assert first_guess(model_of({name: shape})) == {name: guess}


@pytest.mark.parametrize(
    ("body", "weights", "guess"),
    [
        (  # Whisper's encoder
            "a = Conv<strides=[2], pads=[1,1]>(x, w) b = Transpose<perm=[0,2,1]>(a) y = Add(b, table)",
            {"w": (4, 80, 3), "table": (1500, 4)},
            (1, 80, 3000),
        ),
        (  # a vision transformer, with a class token
            "a = Conv<strides=[16,16]>(x, w) b = Identity(a) y = Add(b, table)",
            {"w": (4, 3, 16, 16), "table": (1, 577, 4)},
            (1, 3, 384, 384),
        ),
        (  # LeNet
            "a = Conv(x, w) b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a) c = Flatten(b) y = Gemm<transB=1>(c, d)",
            {"w": (4, 1, 5, 5), "d": (10, 4 * 12 * 12)},
            (1, 1, 28, 28),
        ),
        ("s = Constant<value=int64[2]{-1, 784}>() y = Reshape(x, s)", {}, (1, 28, 28)),
    ],
)
def test_the_graph_says_which_size_it_was_made_for(body, weights, guess):
    assert first_guess(model_of({"x": [None] * len(guess)}, body, **weights)) == {"x": guess}


def test_guesses_are_few_and_distinct_and_all_keep_hints_and_weights():
    model = model_of({"x": ["n", "c", "h", "w"]}, "y = Conv(x, k)", k=(4, 22, 3, 3))
    assert sizes.required_sizes(model) == {("x", 1): 22}
    choices = list(sizes.size_choices(model, {("x", 2): 19}))
    assert [(choice["c"], choice["h"]) for choice in choices] == [(22, 19)] * 5
    assert [choice["w"] for choice in choices] == [224, 256, 640, 320, 32]
    assert list(sizes.size_choices(model_of({"x": [1]}))) == [{}]


def test_dimensions_without_a_size_get_the_first_guess():
    assert sizes.shapes_for(decoder("past + 1"), {"past": 4, "gone": 9})["attention_mask"] == (1, 5)


def test_a_question_mark_is_no_name_and_ties_nothing():
    assert list(sizes.open_dimensions(model_of({"x": ["?", 3, "?", "?"]}))) == ["x[0]", "x[2]", "x[3]"]


def test_the_open_axis_of_a_recurrent_state_is_the_batch():
    model = model_of({"input": [None, None], "state": [2, None, 128]})
    assert sizes.requested_shapes(model, {}, {}, 4) == {"input": [4, None], "state": [2, 4, 128]}
