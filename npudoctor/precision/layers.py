"""The error of each layer under emulation, from a sample of its values."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.graph.editing import Editor
from npudoctor.graph.rewrites.site import given
from npudoctor.numerics.comparator import malformed, measure
from npudoctor.numerics.taps import as_fp32
from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.precision.emulation import Emulation, Place
from npudoctor.precision.ranges import Run
from npudoctor.precision.twin import Twin

BROKEN = 10.0  # the error of a layer that is not finite
_SAMPLES = 1024
_STRIDE = 2_654_435_761  # a prime, so that the sample follows no axis
_MOD_SINCE = 10


def errors_by_layer(
    model: ir.Model,
    arithmetic: Arithmetic,
    feeds: Sequence[Feed],
    run: Run,
    wanted: Callable[[Place], bool] = lambda place: True,
) -> dict[str, float]:
    """Returns the error of each result in the main graph, by name. It is empty if the CPU cannot run the model."""
    emulation = Emulation(model, arithmetic, wanted)
    got = _sampled(emulation.twin, emulation.held, feeds, run)
    expected = _sampled(Twin(model), {}, feeds, run) if got else []
    return {name: _error(name, got, expected) for name in (expected[0] if expected else ())}


def _sampled(twin: Twin, held: Mapping[ir.Value, ir.Value], feeds: Sequence[Feed], run: Run) -> list[Feed]:
    graph, editor, samples = twin.model.graph, Editor(twin.model, "sample"), dict[str, ir.Value]()
    spread = editor.constant(np.arange(_SAMPLES, dtype=np.int64) * _STRIDE)
    for value, name in twin.names.items():
        if value in twin.computed and value.graph is graph and value.producer() in twin.labels:
            samples[name] = _sample(editor, shown := held.get(value, value), spread)
            editor.insert_after(given(shown.producer()))
    graph.outputs[:] = samples.values()
    outputs = run(twin.model, feeds) if samples else None
    return [{name: feed[str(sample.name)] for name, sample in samples.items()} for feed in outputs or ()]


def _sample(editor: Editor, value: ir.Value, spread: ir.Value) -> ir.Value:
    flat = editor.op("Reshape", as_fp32(editor, value), editor.integers([-1]))
    if editor.opset < _MOD_SINCE:
        return editor.slice(flat, 0, 0, _SAMPLES)
    flat = editor.op("Concat", flat, editor.constant(np.zeros(1, np.float32)), axis=0)  # it may be empty
    return editor.op("Gather", flat, editor.op("Mod", spread, editor.op("Size", flat)))


def _error(name: str, got: list[Feed], expected: list[Feed]) -> float:
    if (problem := malformed(name, got, expected, {})) and not problem.reference_too:
        return BROKEN
    return min(measure(name, got, expected, {"negligible": 1e-30}).get("error", 0), BROKEN)
