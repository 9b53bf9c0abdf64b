"""A decoder is judged on caches that it could have made itself."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from serving_support import decoder
from toys.toy_target import Chip, searched

from npudoctor.trials.exchange import Exchange


def fed_to_the_chip(model, folder, monkeypatch, **variant):
    chip, feeds, request = Chip(lambda model, options: None, infers=True), [], Exchange.request

    def noting(exchange):
        feeds.extend(exchange._plan.feeds if exchange._plan.target.toolchain is chip else ())
        return request(exchange)

    monkeypatch.setattr(Exchange, "request", noting)
    searched(model, chip, folder, **variant)
    return feeds


def own_entries(model, place):
    """What each token of the vocabulary adds to the cache at that place."""
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    feed = {"ids": np.arange(50)[:, None], "past_key": np.zeros((50, place, 8), "f")}
    feed |= {"attention_mask": np.ones((50, place + 1), np.int64), "position_ids": np.full((50, 1), place)}
    return session.run(["present_key"], feed)[0][:, -1]


@pytest.mark.parametrize(("variant", "past"), [({}, 31), ({"dims": {"past": 100, "new": 1}, "batch": 2}, 100)])
def test_each_entry_is_that_of_some_token_at_its_place(variant, past, tmp_path, monkeypatch):
    going_on, starting, *_ = fed_to_the_chip(decoder(), tmp_path, monkeypatch, **variant)
    for place in (0, 7, past - 1):
        assert np.abs(own_entries(decoder(), place) - going_on["past_key"][-1, place]).max(axis=1).min() < 1e-5
    assert (going_on["position_ids"][0].tolist(), going_on["attention_mask"].all()) == ([past], True)
    assert (starting["position_ids"][0].tolist(), starting["attention_mask"][0].tolist()) == ([0], [0] * past + [1])


def test_a_decoder_that_takes_no_prompt_is_still_fed(tmp_path, monkeypatch):
    model = ir.from_proto(decoder(has_positions=False, has_mask=False))
    model.graph.inputs[0].shape = ir.Shape([1, 1])
    feed, *_ = fed_to_the_chip(ir.to_proto(model), tmp_path, monkeypatch)
    assert feed["past_key"].shape == (1, 31, 8) and feed["past_key"].std() == pytest.approx(1, 0.2)
