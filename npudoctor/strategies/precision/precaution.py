"""Gives a model that is right in FP16 by a narrow margin, or only by its compiler's grace, room to spare."""

import math
from collections.abc import Callable
from dataclasses import replace

from npudoctor.core.emulating import emulation_feeds, few_feeds, is_light, problems_by_scale, subject_of
from npudoctor.core.setups import Setup, Workshop
from npudoctor.graph.formats import ONNX
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.numerics.feeder import Scales
from npudoctor.precision.angles import angles_of
from npudoctor.precision.arithmetic import LARGEST, MARGIN
from npudoctor.precision.masks import masks_of
from npudoctor.precision.repair import Aims
from npudoctor.strategies.precision.remedies import Mend
from npudoctor.supervisor.outcome import Outcome


def may_need_room(setup: Setup, graph: GraphFile) -> bool:
    """A device shows for itself whether a margin holds, but not the error of positions past the made-up ones."""
    target = setup.target
    narrows = target.toolchain.arithmetic(target, Outcome(verdict="pass")).narrows
    return graph.format is ONNX and (target.emulates or (narrows and bool(angles_of(graph.model))))


def precaution(workshop: Workshop, setup: Setup, scales: Callable[[], Scales]) -> Mend | None:
    """Returns the edit, if it is needed, right whether or not a compiler fuses and clamps, and worse at no scale.

    A model that is wrong as it is gets none: that is a fault, which the search names and removes.
    """
    before, bench = subject_of(workshop, setup), workshop.fp16
    graph, _, known = before
    strict, feeds = replace(known, fuses=False, clamps_constants=False), few_feeds(workshop, graph)
    is_thin = any(layer.peak > LARGEST / MARGIN for layer in bench.layers(graph, feeds, strict) or ())
    has_mask = known.clamps_constants and any(LARGEST < mask.size < math.inf for mask in masks_of(graph.model))
    is_at_risk = is_thin or has_mask or angles_of(graph.model)
    if not (feeds and is_at_risk and _is_right(bench.accuracy(graph, graph, feeds, known))):
        return None
    mend = Mend(Aims())
    mend = replace(mend, kinds=tuple(mend.changes(workshop.graph(setup.variant), workshop)[1]))
    after = subject_of(workshop, mend.apply(setup))
    feeds = emulation_feeds(workshop, mend.apply(setup).variant, after.graph)
    if not (mend.kinds and all(_is_right(bench.accuracy(after.graph, graph, feeds, one)) for one in (strict, known))):
        return None
    others = scales() if is_light(graph) else {}
    wrong = {name: others[name] for name, problem in problems_by_scale(workshop, after, others).items() if problem}
    return mend if all(problems_by_scale(workshop, before, wrong).values()) else None


def _is_right(found: object) -> bool:
    return isinstance(found, Accuracy) and found.compared and not (found.problem or found.not_compared)
