"""What is emulated for a setup, and on which feeds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from npudoctor.core.setups import Setup, Variant, Workshop
from npudoctor.core.trial import Trial
from npudoctor.graph.arithmetic import arithmetic as work_of
from npudoctor.graph.arrays import Feed
from npudoctor.graph.queries import label
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.supervisor.outcome import Outcome

# Multiply-adds: a second or two of one core, and for the user's own feeds ten times that.
_WORK_FOR_MADE_UP, _WORK_FOR_GIVEN = 1e11, 1e12
_FEEDS_AT_ALL_SCALES, _UNSEEN_SEED = 10, 1


class Subject(NamedTuple):
    """A graph, the one whose outputs it must give, and how the target would compute it."""

    graph: GraphFile
    original: GraphFile
    arithmetic: Arithmetic


def subject_of(workshop: Workshop, setup: Setup, trial: Trial | None = None) -> Subject:
    """A plan of several parts is emulated in one piece, where each node gets the values that it really would.

    `trial` is one on the target, which may have told its precision.
    """
    plan, target = workshop.plan(setup.variant), setup.target
    variant = in_one_piece(workshop, setup.variant)
    on_target = {label(node) for part in plan.on_target for node in part.graph.model.graph} if plan.chain else set()
    on_cpu = {label(node) for part in plan.parts if part.runs_on == "cpu" for node in part.graph.model.graph}
    arithmetic = target.toolchain.arithmetic(target, trial or Outcome(verdict="pass"))
    # An edit that is meant to alter the outputs would hide what FP16 does.
    inexact = [place for place, edit in enumerate(variant.edits, 1) if not edit.exact]
    original = workshop.graph(replace(variant, edits=variant.edits[: max(inexact, default=0)]))
    graph, original = (workshop.repeatable(one) or one for one in (workshop.graph(variant), original))
    return Subject(graph, original, replace(arithmetic, wide_nodes=frozenset(on_cpu - on_target)))


def edits_before_parts(workshop: Workshop, variant: Variant) -> int:
    """Returns how many of the edits leave the model in one piece."""
    counts = range(1, len(variant.edits) + 1)
    chained = (count for count in counts if workshop.plan(replace(variant, edits=variant.edits[:count])).chain)
    return next(chained, len(variant.edits) + 1) - 1


def in_one_piece(workshop: Workshop, variant: Variant) -> Variant:
    count = edits_before_parts(workshop, variant)
    return replace(variant, edits=(*variant.edits[:count], *(edit for edit in variant.edits[count:] if edit.by_part)))


def emulation_feeds(workshop: Workshop, variant: Variant, graph: GraphFile) -> list[Feed]:
    """An edited model also gets feeds that no edit has seen. Of the user's own, a repair leaves some unseen."""
    feeds = list(few_feeds(workshop, graph))
    is_new_needed = feeds and variant.edits and not workshop.has_own_inputs
    return [*feeds, *few_feeds(workshop, graph, _UNSEEN_SEED)] if is_new_needed else feeds


def few_feeds(workshop: Workshop, graph: GraphFile, seed: int = 0) -> Sequence[Feed]:
    """Returns as many feeds as a brief run has time for, and at least one."""
    feeds = workshop.feeds(graph, seed=seed)
    allowed = _WORK_FOR_GIVEN if workshop.has_own_inputs else _WORK_FOR_MADE_UP
    return feeds[-max(1, int(allowed / max(sum(work_of(graph.model).values()), 1))) :]


def is_light(graph: GraphFile) -> bool:
    """Says whether a brief run has time for feeds at other scales too."""
    return sum(work_of(graph.model).values()) <= _WORK_FOR_MADE_UP / _FEEDS_AT_ALL_SCALES


def problems_by_scale(workshop: Workshop, subject: Subject, scales: Mapping[str, Sequence[Feed]]) -> dict[str, str]:
    """Returns what is wrong with the emulation at each scale that could be compared: an empty text if nothing."""
    graph, original, arithmetic = subject
    found = {name: workshop.fp16.accuracy(graph, original, feeds, arithmetic) for name, feeds in scales.items()}
    return {
        name: one.problem for name, one in found.items() if isinstance(one, Accuracy) and (one.compared or one.problem)
    }
