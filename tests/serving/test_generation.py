import numpy as np
import pytest
from serving_support import Serving, decoder, generate, noise, parse, tokens, typed

from npudoctor.graph.spans import Span
from npudoctor.serving.feedback import fed_back
from npudoctor.serving.obstacles import Obstacle

EXPORTS = {
    "with positions": ({}, "size"),
    "without positions": ({"has_positions": False}, "masked"),
    "without a mask": ({"has_positions": False, "has_mask": False}, "masked"),
    "merged": ({"has_positions": False, "is_merged": True}, "masked"),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_a_greedy_loop_gives_the_same_logits_and_the_same_cache_up_to_the_last_position(export):
    options, kind = EXPORTS[export]
    model = typed(decoder(**options))
    serving, names = Serving(model), [value.name for value in model.graph.inputs]
    assert (serving.served["past"].most, serving.served["new"].compiled) == (159, (1, 64))
    assert kind in list(serving.service.program.parts)[-1]
    assert (serving.service.whole, serving.service.obstacles) == (None, [])
    for prompt, count in (tokens(1, 1), 20), (tokens(2, 10), 5), (tokens(1, 150), 11):
        results = (generate(run, names, prompt, count) for run in (serving.run, serving.original))
        for got, wanted in zip(*results, strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-4, strict=True)


def call(past, new):
    feed = {"ids": tokens(1, new), "past_key": noise(1, past, 8), "attention_mask": np.ones((1, past + new), np.int64)}
    return feed | {"position_ids": np.arange(past, past + new)[None]}


@pytest.mark.parametrize("asked", [{"past": Span(0, 39)}, {"past + 1": Span(1, 40)}])
def test_the_capacity_of_the_cache_can_be_asked_for(asked):
    serving = Serving(typed(decoder()), asked=asked)
    serving.assert_same(call(3, 37))
    serving.assert_same(call(39, 1))
    assert serving.refuses(call(39, 2))


def test_a_prompt_is_not_cut_into_chunks_if_later_tokens_affect_earlier_ones():
    serving = Serving(typed(decoder(is_causal=False)))
    assert serving.service.obstacles == [Obstacle("tokens")]
    serving.assert_same(call(5, 64))
    assert serving.refuses(call(5, 65))


@pytest.mark.parametrize(
    ("inputs", "pairs"),
    [
        ("x, state", {"state": "state_out"}),
        ("x, h0", {"h0": "y"}),
        ("x, mean", {}),
        ("x, encoder_hidden_states", {}),
    ],
)
def test_an_input_is_taken_for_state_only_if_it_is_named_so_and_an_output_continues_it(inputs, pairs):
    first, second = inputs.split(", ")
    model = parse(
        f"""g (float[1, 4] {first}, float[1, 4] {second}) => (float[1, 4] y, float[1, 4] state_out, float[1, 4] h) {{
            y = Add({first}, {second}) state_out = Tanh(y) h = Neg({first})
        }}"""
    )
    assert fed_back(model) == pairs


def test_an_input_that_starts_a_recurrent_node_is_state_whatever_its_name():
    model = parse(
        "g (float[5, 1, 4] x, float[1, 1, 3] a) => (float[5, 1, 1, 3] y, float[1, 1, 3] b) "
        "{ y, b = GRU<hidden_size=3>(x, w, r, , , a) }",
        w=(1, 9, 4),
        r=(1, 9, 3),
    )
    assert fed_back(model) == {"a": "b"}
