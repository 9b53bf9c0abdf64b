"""Every rewrite keeps a model's results: across types, opsets and axes, in functions and bodies, and at the edges."""

import numpy as np
import pytest
import rewrite_edges
import rewrite_sketches as particular
import rewrite_sketches_general as broad
from hypothesis import assume, given
from hypothesis import strategies as st
from rewrite_sketches import PLACES, Sketch, product, rearrangement, reduction, seeded, unoptimized, window

from npudoctor.graph.queries import all_nodes, copy_of, operators, opset
from npudoctor.graph.rewrites import candidates, choosing, expansions, general, rewritten, whole
from npudoctor.graph.rewrites.replacing import is_needed
from npudoctor.graph.validity import checker_complaint

NEWEST_IN_ONNXRUNTIME = 23
DRAWN_FOR = {
    choosing.reductions.family: particular.reduction,
    choosing.activations.family: particular.activation,
    choosing.arithmetic.family: particular.calculation,
    choosing.indexing.family: particular.rearrangement,
    choosing.scatters.family: particular.scatter,
    choosing.products.family: particular.product,
    choosing.windows.family: particular.window,
    choosing.redundant.family: particular.nothing,
    choosing.quantized.family: particular.quantization,
    choosing.ranks.family: particular.high_rank,
    choosing.norms.family: broad.norm,
    choosing.volumes.family: broad.volume,
    choosing.linear.family: broad.linear,
    choosing.definitions.family: broad.defined,
    choosing.sampling.family: broad.sampled,
    choosing.unrolling.family: broad.repeated,
    choosing.recurrent.family: broad.recurrence,
}


def rounding_as_identity(model):
    """ONNX has no Floor of integers, so no runtime can say what it gives."""
    model = copy_of(model)
    for node in all_nodes(model):
        if node.op_type in ("Floor", "Ceil", "Round") and model.graph.inputs[0].dtype.is_integer():
            node.op_type = "Identity"
    return model


def ends_of(model):
    return [(value.name, value.dtype) for value in (*model.graph.inputs, *model.graph.outputs)]


def check(rewrite, sketch, place):
    """Discards the example unless the rewrite fits it, and returns the rewritten model."""
    is_known = sketch.oracle == "onnxruntime" and sketch.opset <= NEWEST_IN_ONNXRUNTIME
    if rewrite.needs_ranges or (place in ("Loop", "Scan") and not is_known):  # the reference stacks their rows wrongly
        place = "main graph"
    original = sketch.model(place)
    model, valid = copy_of(original), rounding_as_identity(original)
    assume(rewritten(rewrite, model, ranges=rewrite_edges.ranges(valid, sketch.feed) if rewrite.needs_ranges else {}))
    assert ends_of(model) == ends_of(original)
    assert all(any(map(is_needed, node.outputs)) for node in all_nodes(model))
    assert checker_complaint(valid) or not checker_complaint(model)
    expected = (unoptimized if is_known else rewrite_edges.by_reference)(valid, sketch.feed)
    run = unoptimized if sketch.opset <= NEWEST_IN_ONNXRUNTIME else rewrite_edges.by_reference
    tolerance = 1e-2 if sketch.dtype == np.float16 or not rewrite.exact else 1e-5
    for result, wanted in zip(run(model, sketch.feed), expected, strict=True):
        scale = max(1, np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0))
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(result.astype(float), wanted.astype(float), rtol=0, atol=tolerance * scale)
    if rewrite.exact and sketch.has_a_reference:
        rewrite_edges.check(rewrite, sketch)
    return model


def each_particular_rewrite():
    for family in (*choosing.PARTICULAR, *choosing.BY_DEFINITION):
        for op_type in dict.fromkeys(rewrite.op_type for rewrite in family.rewrites if family is not expansions.family):
            for rewrite in family.rewrites_of(op_type):
                if "divided by" not in rewrite.description:  # the oracles disagree, so those have a test of their own
                    yield pytest.param(rewrite, DRAWN_FOR[family], id=rewrite.description)


def drawn(data, draw_model, op_type):
    sketch = Sketch(data.draw, op_type)
    draw_model(sketch)
    return sketch


@pytest.mark.parametrize(("rewrite", "draw_model"), list(each_particular_rewrite()))
@seeded
@given(st.data(), st.sampled_from(PLACES))
def test_a_rewrite_keeps_the_results(rewrite, draw_model, data, place):
    check(rewrite, drawn(data, draw_model, rewrite.op_type), place)


def several_outputs(s):
    s.op(s.input([3, 5], s.pick(np.float16, np.float32)), s.integers([2]), outputs=2)


def of_a_shape(s):
    s.op(s.add("Range", s.integers(0), s.add("Gather", s.add("Shape", s.input([2, 5])), s.integers(1)), s.integers(1)))


def of_bytes(s):
    s.opset, s.oracle = 18, "reference"
    s.op(s.input([4], np.int8), s.input([4], np.int8))


def of_integers(s):
    s.op(s.input([4], np.int64), s.integers(7))


@pytest.mark.parametrize(
    ("description", "draw_model"),
    [
        ("NonZero as the constant that it always gives", of_a_shape),
        ("ReduceMean in FP32", reduction),
        ("Conv in FP32", product),
        ("TopK in FP32", several_outputs),
        ("TopK with its default attributes spelled out", several_outputs),
        ("Conv with its default attributes spelled out", window),
        ("MaxPool with its default attributes spelled out", window),
        ("ScatterElements with its default attributes spelled out", rearrangement),
        ("Mod in int32", of_integers),
        ("Equal in int32", of_integers),
        ("Greater on its narrow integers as int32", of_bytes),
    ],
)
@seeded
@given(st.data(), st.sampled_from(PLACES))
def test_a_general_rewrite_keeps_the_results(description, draw_model, data, place):
    op_type = description.split()[0]
    [rewrite] = (rewrite for rewrite in general.family.rewrites_of(op_type) if rewrite.description == description)
    check(rewrite, drawn(data, draw_model, op_type), place)


@pytest.mark.parametrize("op_type", broad.WITH_BODIES)
@seeded
@given(st.data(), st.sampled_from(PLACES))
def test_a_function_body_keeps_the_results(op_type, data, place):
    [rewrite] = expansions.family.rewrites_of(op_type)
    assert op_type not in operators(check(rewrite, drawn(data, broad.with_a_body, op_type), place))


@pytest.mark.parametrize("op_type", ["GridSample", "DFT", "Split", "Pad", "ReduceMax", "ReduceL2"])
@seeded
@given(st.data(), st.sampled_from(PLACES))
def test_an_older_spelling_keeps_the_results(op_type, data, place):
    sketch = drawn(data, broad.newly_spelled, op_type)
    [rewrite] = (rewrite for rewrite in candidates(sketch.model(place)) if "spells it" in rewrite.description)
    assert opset(check(rewrite, sketch, place)) < sketch.opset


@seeded
@given(st.data(), st.sampled_from(PLACES))
def test_a_barrier_keeps_the_results(data, place):
    sketch = Sketch(data.draw, "Add")
    sketch.op(sketch.add("Neg", sketch.input([2, 3], dynamic=True)), sketch.operand([3]))
    [rewrite] = (one for one in candidates(sketch.model()) if one.description == "A barrier between Neg and Add")
    assert "Max" in operators(check(rewrite, sketch, place))


@pytest.mark.parametrize("op_type", ["Loop", "Scan", "SequenceAt", "ConcatFromSequence", "SequenceInsert"])
@seeded
@given(st.data(), st.sampled_from(PLACES[:2]))
def test_no_loop_or_sequence_of_known_length_is_left(op_type, data, place):
    model = check(whole.UNROLLED, drawn(data, broad.repeated, op_type), place)
    assert operators(model).isdisjoint(whole.UNROLLED.op_types)


@pytest.mark.parametrize("rewrite", whole.REWRITES, ids=lambda rewrite: rewrite.description)
@seeded
@given(st.data(), st.sampled_from(PLACES[:3]))
def test_a_rewrite_of_the_whole_graph_keeps_the_results(rewrite, data, place):
    sketch = Sketch(data.draw, "ReduceMean")
    reduction(sketch)
    sketch.add("Neg", sketch.add("Identity", sketch.nodes[-1].output[0]))
    assume(rewrite in candidates(sketch.model(place)))
    model = check(rewrite, sketch, place)
    assert "Identity" not in operators(model) or opset(model) != sketch.opset
