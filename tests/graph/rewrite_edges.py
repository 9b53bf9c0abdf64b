"""Holds a rewrite against its original on the numbers that break formulas.

ONNX's reference runs the original in FP64, and the rewritten model in its own type. It rounds to FP16 after each node,
as a device does and ONNX Runtime's CPU does not.
"""

import functools
import warnings

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from npudoctor.graph.queries import copy_of, dims, fed_inputs, operators
from npudoctor.graph.rewrites import rewritten

# Each of their results is judged by its own size, and not by the largest.
EXACT_IN_THE_TAILS = (
    "Softplus",
    "Mish",
    "Sigmoid",
    "Tanh",
    "Log1p",
    "Expm1",
    "Elu",
    "Selu",
    "Celu",
    "Pow",
    "Div",
    "Softmax",
)
# ONNX does not say what these make of such numbers, or its reference has no right answer to hold them against.
_NOT_FINITE = ("GridSample", "DFT", "STFT", "Cast", "LpNormalization")
UNDEFINED = {
    "NaN": (*_NOT_FINITE, "TopK", "MaxPool", "AveragePool", "LpPool", "ScatterND"),
    "infinities": (*_NOT_FINITE, "Resize", "Pow", "LogSoftmax", "AveragePool"),
    "a row of -inf": (*_NOT_FINITE, "Resize", "Pow"),
    "one number": ("GroupNormalization",),
}


def _with(x, *numbers):
    x = x.copy()
    x.reshape(-1)[: len(numbers)] = numbers[: x.size]
    return x


def _first_row(x, number):
    x = x.copy()
    x[0] = number
    return x


EDGES = {
    "infinities": lambda x: _with(x, -np.inf, 1, np.inf),
    "a row of -inf": lambda x: _first_row(x, -np.inf),
    "NaN": lambda x: _with(x, np.nan),
    "a row of zeros": lambda x: _first_row(x, 0),
    "one number": lambda x: np.full_like(x, 20.1),
    "whole numbers": lambda x: np.round(x * 20),
    "large": lambda x: x * 200,
    "small": lambda x: x / 500,
    "a wide range": lambda x: x * np.resize([1e-3, 4, 300], x.shape).astype(x.dtype),
}


def every_value(model, feed, evaluator=None):
    with warnings.catch_warnings(action="ignore"):
        values = (evaluator or ReferenceEvaluator(ir.to_proto(model))).run(None, feed, intermediate=True)
    return {name: value for name, value in values.items() if name}


def by_reference(model, feed, evaluator=None):
    values = every_value(model, feed, evaluator)
    return [np.asarray(values[value.name]) for value in model.graph.outputs]


def ranges(model, feed):
    arrays = {name: np.asarray(value) for name, value in every_value(model, feed).items()}
    return {name: (float(x.min()), float(x.max())) for name, x in arrays.items() if x.size}


def check(rewrite, sketch):
    original = sketch.model()
    model = copy_of(original)
    if not rewrite.needs_ranges:
        rewritten(rewrite, model)
    evaluator = functools.cache(lambda one: ReferenceEvaluator(ir.to_proto(one)))
    for edge, feed in _feeds(sketch, original, operators(original) | operators(model)):
        try:
            true = by_reference(original, _in_fp64(original, feed), evaluator(original))
        except (ValueError, IndexError, TypeError):  # the reference's operators refuse some empty inputs
            assert edge == "no rows"
            continue
        if rewrite.needs_ranges:
            rewritten(rewrite, model := copy_of(original), ranges=ranges(original, feed))
        difference = _difference(by_reference(model, feed, evaluator(model)), true, sketch)
        if difference:  # which is no fault of the rewrite if the operator that it keeps is just as wrong
            is_kept = sketch.op_type in operators(model)
            assert is_kept and _difference(by_reference(original, feed), true, sketch), f"{edge}: {difference}"


def _feeds(sketch, model, used):
    floats = [name for name, x in sketch.feed.items() if x.dtype.kind == "f" and x.ndim and name not in sketch.settings]
    for edge, change in EDGES.items():
        for name in () if sketch.op_type in UNDEFINED.get(edge, ()) else floats:
            yield edge, {**sketch.feed, name: change(sketch.feed[name])}
    open_rows = [value.name for value in fed_inputs(model) if dims(value)[:1] == ["N"]]
    if open_rows and "GlobalAveragePool" not in used:  # its reference divides by the rows
        yield "no rows", {**sketch.feed, **{name: sketch.feed[name][:0] for name in open_rows}}


def _in_fp64(model, feed):
    numbers = {name: tensor.numpy() for name, tensor in model.graph.initializers.tensor_items()} | feed
    return {name: x.astype(float) if x.dtype.kind == "f" else x for name, x in numbers.items()}


def _difference(results, true, sketch):
    try:
        for result, wanted in zip(results, true, strict=True):
            assert result.shape == wanted.shape or result.size == wanted.size == 0
            _compare(result.reshape(-1), wanted.reshape(-1), sketch)
    except AssertionError as error:
        return str(error) or "the shapes differ"
    return None


def _compare(result, wanted, sketch):
    if result.dtype.kind != "f":
        np.testing.assert_array_equal(result, wanted)
        return
    info = np.finfo(sketch.dtype if np.dtype(sketch.dtype).kind == "f" else result.dtype)
    largest, tolerance = np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 1e-2 if info.bits == 16 else 1e-4
    slack = 8 * float(info.smallest_subnormal if info.bits == 16 else info.tiny)
    if sketch.op_type not in EXACT_IN_THE_TAILS:
        slack += tolerance * largest
        if largest > info.max / 4:  # a sum of such numbers may overflow in the original too
            return
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(result.astype(float), wanted.astype(result.dtype), rtol=tolerance, atol=slack)
