"""Looks at the values inside a graph, by giving it more outputs. Each is small, so memory stays bounded."""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array, Feed
from npudoctor.graph.editing import Editor
from npudoctor.graph.formats import ONNX
from npudoctor.graph.queries import FLOAT_TYPES, dims, fed_inputs, infer_types, is_static, label
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.comparator import malformed, measure
from npudoctor.numerics.purposes import following
from npudoctor.numerics.referee import Referee
from npudoctor.supervisor.outcome import Outcome

Tap = Callable[[Editor, ir.Value], ir.Value]
_MOST_LAYERS, _SAMPLES = 300, 512
_WITH_RANGES = (*FLOAT_TYPES, ir.DataType.INT64, ir.DataType.INT32)
_BROKEN = 10.0  # the error given to a layer that is missing or not finite


def as_fp32(editor: Editor, value: ir.Value) -> ir.Value:
    """Casts a value, unless it is FP32 already."""
    return value if value.dtype == ir.DataType.FLOAT else editor.op("Cast", value, to=ir.DataType.FLOAT)


def float_results(model: ir.Model) -> dict[str, ir.Value]:
    """Returns the floats that the main graph's nodes give, in order and by name."""
    results = (value for node in model.graph for value in node.outputs)
    return {value.name: value for value in results if value.name and value.dtype in FLOAT_TYPES}


def read_taps(
    referee: Referee, graph: GraphFile, feeds: Sequence[Feed], names: Collection[str], taps: Sequence[Tap], purpose: str
) -> list[dict[str, list[Array]]]:
    """Returns, for each feed, the taps of each named value. It is empty if no witness can give them."""
    if not (feeds and names):
        return []
    tapped, outputs = _tapped(referee, graph, names, taps)
    runs = referee.reference(tapped, feeds, purpose=purpose) if outputs else []
    if isinstance(runs, Outcome):
        return []
    return [
        {name: [run[tap] for tap in made] for name, made in outputs.items() if run.keys() >= set(made)} for run in runs
    ]


def recorded_values(
    referee: Referee, graph: GraphFile, feeds: Sequence[Feed], names: Collection[str], most: int
) -> tuple[Feed, Feed]:
    """Returns the shapes of the named values, and their first `most` elements, from one run on a witness."""
    taps: list[Tap] = [
        lambda editor, value: editor.op("Shape", value),
        lambda editor, value: _head(editor, value, most),
    ]
    found = next(iter(read_taps(referee, graph, feeds[:1], names, taps, "Recording shapes on the CPU")), {})
    return {name: pair[0] for name, pair in found.items()}, {name: pair[1] for name, pair in found.items()}


def value_ranges(referee: Referee, graph: GraphFile, feeds: Sequence[Feed]) -> dict[str, tuple[float, float]]:
    """Returns the least and the greatest number of each input and result, but for those that ever hold NaN.

    It is empty if none can be had.
    """
    if graph.format is not ONNX:
        return {}
    taps: list[Tap] = [
        lambda editor, value: editor.op("ReduceMin", as_fp32(editor, value), keepdims=0),
        lambda editor, value: editor.op("ReduceMax", as_fp32(editor, value), keepdims=0),
        lambda editor, value: editor.op("ReduceL1", as_fp32(editor, value), keepdims=0),  # those two may skip a NaN
    ]
    results = (value for node in graph.model.graph for value in node.outputs if isinstance(value.type, ir.TensorType))
    names = [value.name for value in results if value.name and value.dtype in _WITH_RANGES]
    runs = read_taps(referee, graph, feeds, names, taps, "Recording ranges on the CPU")
    ranges: dict[str, tuple[float, float]] = {}
    with_nan = set()
    for feed, run in zip(feeds, runs, strict=False):
        inputs = {name: [x.min(), x.max(), x.max()] for name, x in feed.items() if x.dtype.kind in "fi" and x.size}
        for name, (least, greatest, total) in (inputs | run).items():
            if np.isnan(total):
                with_nan.add(name)
            elif least <= greatest:  # or it is empty
                low, high = ranges.get(name, (math.inf, -math.inf))
                ranges[name] = min(low, float(least)), max(high, float(greatest))
    return {name: ends for name, ends in ranges.items() if name not in with_nan}


def error_by_layer(
    referee: Referee, graph: GraphFile, feeds: Sequence[Feed], run: Callable[[GraphFile], list[Feed] | None]
) -> list[tuple[str, float]]:
    """Returns the error of layers spread over the graph, in order, from a sample of each one's values.

    `run` runs a graph with these feeds on the target. The result is empty if either side cannot.
    """
    model = graph.model
    computed = following(model, fed_inputs(model))
    results = [(name, value.producer()) for name, value in float_results(model).items() if value in computed]
    if not (feeds and results and graph.format is ONNX):
        return []
    step = math.ceil(len(results) / _MOST_LAYERS)
    layers = {name: label(node) for name, node in results[(len(results) - 1) % step :: step] if node}
    tapped, outputs = _tapped(referee, graph, layers, [_sample])
    expected = referee.reference(tapped, feeds, purpose="Sampling layers on the CPU")
    if isinstance(expected, Outcome) or not (got := run(tapped)):
        return []
    errors = []
    for name, (tap,) in outputs.items():
        broken = malformed(tap, got, expected, {})
        error = _BROKEN if broken else measure(tap, got, expected, {}).get("error", 0)
        errors.append((layers[name], round(min(error, _BROKEN), 6)))
    return errors


def _tapped(
    referee: Referee, graph: GraphFile, names: Collection[str], taps: Sequence[Tap]
) -> tuple[GraphFile, dict[str, list[str]]]:
    """The graph with the taps as its only outputs, and their names for each value."""
    model, wanted = graph.load(), set(names)
    editor, made = Editor(model, "tap"), dict[str, list[ir.Value]]()
    for node in list(model.graph):
        for value in node.outputs:
            if value.name and value.name in wanted:
                made[value.name] = [tap(editor, value) for tap in taps]
                editor.insert_after(node)  # so that the value can be freed early
    model.graph.outputs[:] = [value for values in made.values() for value in values]
    if graph.format is not ONNX:  # ONNX runtimes work the types out by themselves
        infer_types(model)
    return referee.store.save(model), {name: [value.name or "" for value in values] for name, values in made.items()}


def _flat(editor: Editor, value: ir.Value) -> ir.Value:
    return editor.op("Reshape", value, editor.integers([-1]))


def _head(editor: Editor, value: ir.Value, most: int) -> ir.Value:
    return editor.slice(_flat(editor, value), 0, 0, most)


def _sample(editor: Editor, value: ir.Value) -> ir.Value:
    size = math.prod(int(size or 0) for size in dims(value) or []) if is_static(value) else 0
    if size <= _SAMPLES:
        return _head(editor, value, _SAMPLES)
    places = np.sort(np.random.default_rng(0).integers(0, size, _SAMPLES))
    return editor.op("Gather", _flat(editor, value), editor.constant(places))
