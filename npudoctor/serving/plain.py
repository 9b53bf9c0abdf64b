"""Finds by trial a padding that the model itself ignores: on which side, with what, and through which mask."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from npudoctor.graph.arrays import Feed
from npudoctor.graph.axes import mixed_axes
from npudoctor.graph.queries import opset
from npudoctor.loader.padding import run_padded
from npudoctor.loader.plan import Arrays, Compiled, Geometry, Padded, Sizes, Step
from npudoctor.serving.comparing import agrees, is_telling, tolerance_for
from npudoctor.serving.program import Cpu, run_of
from npudoctor.serving.sampler import Sampler
from npudoctor.serving.trace import Trace

_HIDING = (0.0, 1.0, -1e4)  # what a mask may hold where a place is to be ignored
_EXTREMES = ("ReduceMax", "ReduceMin", "GlobalMaxPool", "ArgMax", "ArgMin", "TopK", "DynamicQuantizeLinear")
_LOUD = 5.0  # times the largest real value


def ignored_padding(
    sampler: Sampler, geometry: Geometry, feeds: Sequence[Feed], room: Sizes, pad_token: int | None, cpu: Cpu
) -> Padded | None:
    """Returns a step under which `feeds`, padded to `room`, give their own outputs. It names no part yet.

    Floats must be ignored whatever they are. Zeros that do no harm on these feeds, as in a maximum, may on others.
    """
    model, compiled = sampler.model, [Compiled(sizes=room, step=run_of(""))]
    steps: list[Padded] = [
        step | {"compiled": compiled} for step in _candidates(geometry, feeds[0], pad_token, bool(sampler.caches))
    ]
    trials = [(_loud(step, feed) if index else step, feed) for step in steps for index, feed in enumerate(feeds)]
    outputs = cpu.run(model, [*feeds, *(_padded_feed(step, feed) for step, feed in trials)])
    wanted, tolerance = outputs[: len(feeds)], tolerance_for(model)
    if not all(map(is_telling, wanted)):
        return None
    results = [got and _cropped(*trial, got) for trial, got in zip(trials, outputs[len(feeds) :], strict=True)]
    for index, step in enumerate(steps):
        own = results[index * len(feeds) : (index + 1) * len(feeds)]
        if all(agrees(got, one or {}, tolerance) for got, one in zip(own, wanted, strict=True)):
            return step
    return None


def could_fool_a_trial(trace: Trace) -> set[str]:
    """Returns the operators that take an extreme along a padded axis. Padding changes that only now and then."""
    found = set()
    for node in trace.model.graph:
        if node.op_type in _EXTREMES and (source := node.inputs[0]) is not None:
            sizes = trace.fixed_sizes(source) or []
            axes = (mixed_axes(node, trace.example, opset(trace.model)) or {}).get(0, ())
            if None in (size for axis, size in enumerate(sizes) if axis in axes):
                found.add(node.op_type)
    return found


def _candidates(geometry: Geometry, feed: Feed, pad_token: int | None, has_cache: bool) -> Iterator[Padded]:
    padded = [name for name, shape in geometry["inputs"].items() if any(isinstance(size, str) for size in shape)]
    masks = [name for name in padded if "mask" in name.lower() or feed[name].dtype == np.bool_]
    floats = [name for name in padded if name not in masks and feed[name].dtype.kind == "f"]
    integers = [name for name in padded if name not in (*masks, *floats)]
    is_float = any(feed[name].dtype.kind == "f" for name in masks)
    hiding = _HIDING[: 3 if is_float else 2] if masks else _HIDING[:1]
    tokens = dict.fromkeys([None, 0, pad_token]) if integers and not has_cache else [None]
    for side, hidden, token in itertools.product(("after",) if has_cache else ("after", "before"), hiding, tokens):
        fills = dict.fromkeys(floats, 0.0) | dict.fromkeys(masks, hidden)
        if token is not None:
            fills |= {name: 0 if index else token for index, name in enumerate(integers)}
        yield Padded(
            kind="padded", geometry=geometry, side=side, fills=fills, facts={}, prelude=None, prepared={}, compiled=[]
        )


def _loud(step: Padded, feed: Feed) -> Padded:
    floats = [name for name in step["fills"] if feed[name].dtype.kind == "f" and "mask" not in name.lower()]
    return step | {"fills": step["fills"] | {name: _LOUD * float(np.abs(feed[name]).max(initial=1)) for name in floats}}


def _padded_feed(step: Padded, feed: Feed) -> Feed:
    padded: Feed = {}

    def keep(part: Step, values: Arrays) -> Arrays:
        padded.update(values)
        return {}

    run_padded(step, feed, keep)
    return padded


def _cropped(step: Padded, feed: Feed, outputs: Feed) -> Feed:
    return run_padded(step, feed, lambda part, values: outputs)
