"""Writes the rule for judging each output, before anything is measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array, Feed
from npudoctor.graph.queries import all_graphs, operators, values_of
from npudoctor.numerics.accuracy import Precision
from npudoctor.numerics.comparator import Measures, Rule
from npudoctor.numerics.domain import Domain
from npudoctor.numerics.purposes import Purpose

MOST_ERROR = 0.05  # an output that is further off is wrong, whatever the cause
WIDEST_TIE = 2 * MOST_ERROR  # of the scores' spread: each of two rivals may be off by that much
_ONE_CHOICE_IN = 2000


@dataclass(frozen=True)
class Grain:
    """How coarsely numbers are held."""

    bits: int  # to simulate: fewer than it has, since a device also rounds inside its operators
    floor: float  # an error that needs no explanation
    negligible: float
    own_bits: int = 21  # to simulate how two right runtimes differ in FP32


FP32 = Grain(bits=17, floor=0.002, negligible=1e-4)
_FP16 = Grain(bits=9, floor=0.02, negligible=5e-3)
_BF16 = Grain(bits=7, floor=0.03, negligible=5e-3)
_QUANTIZED_IN_FP32 = replace(_BF16, own_bits=17)  # one value that moves to the next level can move all after it
_INEXACT = replace(_BF16, floor=MOST_ERROR)
_QUANTIZING = ("QuantizeLinear", "DequantizeLinear", "QLinear", "QGemm", "Quantize", "MatMulNBits")


def grain_of(precision: Precision, models: Sequence[ir.Model], exact: bool) -> Grain:
    """Returns the coarsest of the device's precision and the models' own types."""
    if not exact:
        return _INEXACT
    if any(word in operator for model in models for operator in operators(model) for word in _QUANTIZING):
        return _QUANTIZED_IN_FP32 if precision == "f32" else _BF16
    types = {value.dtype for model in models for graph in all_graphs(model) for value in values_of(graph)}
    if precision == "bf16" or ir.DataType.BFLOAT16 in types:
        return _BF16
    return _FP16 if precision == "f16" or ir.DataType.FLOAT16 in types else FP32


def ceilings(limits: Measures, tolerance: float | None) -> Measures:
    """Returns, for these measures, the limits that no rounding lifts. One wrong value has none."""
    most = MOST_ERROR if tolerance is None else tolerance
    return {which: 2 * most if which == "best" else most for which in limits if which != "peak"}


def general_rule(name: str, purpose: Purpose, grain: Grain, tolerance: float | None, domain: Domain) -> Rule:
    """Returns what follows from an output's purpose and the precision."""
    rule = Rule(kind=domain.kind_of(name) or purpose.kind, negligible=grain.negligible)
    if purpose.selected:
        rule |= {"selected": True, "any_length": purpose.elastic}
    if purpose.rows is not None:
        rule["rows"] = purpose.rows
    if purpose.has_scores:
        rule["has_scores"] = True
    if purpose.choices is not None and not domain.knows_its_model:
        rule["choices"] = purpose.choices
    floors = _floors(purpose, grain, rule, domain)
    most = ceilings(floors, tolerance)
    lowered = {which: min(floor, most.get(which, floor)) for which, floor in floors.items()}
    return rule | {"limits": lowered if tolerance is None else most}


def _floors(purpose: Purpose, grain: Grain, rule: Rule, domain: Domain) -> Measures:
    if not purpose.from_floats:
        return {"error": 0}
    if purpose.chooser:
        return {"error": 1 / _ONE_CHOICE_IN}
    if purpose.selected and grain != FP32:  # in 16 bits, the order of near ties means nothing
        return {"error": grain.floor}
    floors = {"error": grain.floor}
    if not domain.knows_its_model:
        floors["one"] = MOST_ERROR
        if rule["kind"] == "values" and not purpose.is_scores:
            floors["varying"] = MOST_ERROR
    floors |= {"small": 5 * grain.floor, "peak": 10 * grain.floor}
    if "choices" in rule or rule["kind"] == "logits":
        floors["best"] = grain.floor
    return floors


def particulars(name: str, feeds: Sequence[Feed], outputs: Sequence[Feed], domain: Domain, scale: float) -> Rule:
    """Returns what the domain and the feeds add to an output's rule."""
    rule = Rule()
    if scale != 1:
        rule["scale"] = scale
    for index, (feed, got) in enumerate(zip(feeds, outputs, strict=True)):
        if name in got and (mask := domain.meaningless(feed, got[name])) is not None and mask.any():
            rule.setdefault("ignored", {})[str(index)] = _ranges(mask)
    if not all(np.isfinite(array).all() for feed in feeds for array in feed.values() if array.dtype.kind == "f"):
        rule["non_finite_inputs"] = True
    return rule


def _ranges(mask: Array) -> list[list[int]]:
    edges = np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False))
    return [[int(start), int(stop)] for start, stop in edges.reshape(-1, 2)]
