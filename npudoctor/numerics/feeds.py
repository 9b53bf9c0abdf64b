"""Inputs to run a graph on, where the user gives none: its family's own, or else made-up ones."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.graph.queries import dims, fed_inputs
from npudoctor.numerics.domain import Domain, Shapes
from npudoctor.numerics.inputs.config import NO_CONFIG, ModelConfig
from npudoctor.numerics.inputs.fitting import is_plain, why_too_large
from npudoctor.numerics.inputs.made_up import MadeUp


def why_not_fed(model: ir.Model, shapes: Shapes) -> str | None:
    """Returns the reason, if no inputs can be made up for this graph."""
    for value in fed_inputs(model):
        if not value.dtype or dims(value) is None:
            return f"the input {value.name!r} is not a tensor of known rank"
        if not is_plain(value.dtype.numpy()):
            return f"the input {value.name!r} has a type that numpy lacks"
    return why_too_large(model, shapes)


def make_feeds(
    model: ir.Model, shapes: Shapes, domain: Domain, *, seed: int = 0, config: ModelConfig = NO_CONFIG
) -> list[Feed]:
    """Makes valid feeds at the likely scales. The first has no padding. The search uses seed 0."""
    known = fitted(domain.inputs(model, shapes, seed), model) if fed_inputs(model) else []
    if known and len(known[0]) == len(fed_inputs(model)):
        return [{value.name or "": feed[value.name or ""] for value in fed_inputs(model)} for feed in known]
    feeds = MadeUp(model, shapes, config).feeds(seed, count=len(known))
    return [feed | own for feed, own in zip(feeds, known, strict=True)] if known else feeds


def fitted(feeds: Sequence[Feed], model: ir.Model) -> list[Feed]:
    """Returns the feeds with only this model's inputs, each in the type that it takes."""
    types = {value.name: value.dtype.numpy() if value.dtype else None for value in model.graph.inputs}
    return [{name: np.asarray(array, types[name]) for name, array in feed.items() if name in types} for feed in feeds]
