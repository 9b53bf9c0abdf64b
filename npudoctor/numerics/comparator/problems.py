"""Says what is wrong with an output."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from .measures import measure
from .rules import FP16_MAX, Feed, Measures, Rule, counted, masked, same, shapes_fit

_WORDS = {
    "error": "is off by {} from the FP32 reference",
    "one": "is off by {} from the FP32 reference for one of the inputs",
    "varying": "is off by {} from the FP32 reference in what varies",
    "small": "is off by {} from the FP32 reference in its smaller values",
    "peak": "has values that are off by {} from the FP32 reference",
    "best": "puts a choice first that the FP32 reference finds worse by {}",
}


class Problem(NamedTuple):
    kind: Literal["non-finite", "wrong-values"]
    text: str
    reference_too: bool = False


def first_problem(got: list[Feed], expected: list[Feed], rules: Mapping[str, Any]) -> str | None:
    """Says what is wrong with the outputs, if anything. With none expected, it looks for missing and broken ones."""
    for name in rules or (got[0] if got else ()):
        rule = rules.get(name, {})
        if problem := malformed(name, got, expected, rule):
            return problem.text
        comparable = rule.get("limits") and expected and name in expected[0]
        if comparable and (problem := excess(name, measure(name, got, expected, rule), rule)):
            return problem.text
    return None


def malformed(name: str, got: list[Feed], expected: list[Feed], rule: Rule) -> Problem | None:
    """Finds what no rounding excuses: an output that is missing, has another shape, or is not finite."""
    if len(got) < len(expected) or any(name not in feed for feed in got):
        return Problem("wrong-values", f"the output {name!r} is missing")
    broken, too, total = 0, 0, 0
    for index, feed in enumerate(got):
        ours, theirs = feed[name], expected[index].get(name) if expected else None
        if theirs is not None and not shapes_fit(ours, theirs, rule):
            shapes = f"{list(ours.shape)}, and the reference {list(theirs.shape)}"
            return Problem("wrong-values", f"the output {name!r} has the wrong shape: it has {shapes}")
        if ours.dtype.kind != "f":
            continue
        bad = ~np.isfinite(ours) & counted(ours, index, rule)
        if theirs is None or theirs.shape != ours.shape:
            bad &= (ours != -np.inf) & (not rule.get("non_finite_inputs"))  # minus infinity masks a logit
        else:
            wanted = theirs.astype(np.float64)
            bad &= ~((ours == -np.inf) & (wanted < -FP16_MAX) & masked(wanted))
            if rule.get("non_finite_inputs"):
                bad &= ~same(ours, theirs)
            too += int((bad & ~np.isfinite(theirs)).sum())
        broken, total = broken + int(bad.sum()), total + ours.size
    if not broken:
        return None
    text = f"the output {name!r} has NaN or infinity in {broken:,} of {total:,} values"
    return Problem("non-finite", text, reference_too=too == broken and not rule.get("non_finite_inputs"))


def excess(name: str, measures: Measures, rule: Rule) -> Problem | None:
    """Words the first measure that is over its limit."""
    limits = rule.get("limits", {})
    if not (which := over_its_limit(measures, limits)):
        return None
    words = _WORDS[which].format(percent(measures[which]))
    return Problem("wrong-values", f"the output {name!r} {words}, where {percent(limits[which])} is allowed")


def over_its_limit(measures: Measures, limits: Measures) -> str | None:
    """Returns the first measure that is."""
    return next((which for which in _WORDS if which in limits and measures.get(which, 0) > limits[which]), None)


def percent(fraction: float) -> str:
    """Spells a fraction as a percentage, with few digits."""
    if fraction > 100:
        return "over 10,000%"
    return f"{fraction:,.0%}" if fraction >= 0.1 else f"{100 * fraction:.2g}%"
