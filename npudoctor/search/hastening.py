"""Slowness as a fault: how its trials are asked for, and what a cure must show beyond being right."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from npudoctor.core.fault_facts import Doubt, Tried
from npudoctor.core.profiler import gain_between, is_estimated
from npudoctor.core.remedies import name_of
from npudoctor.core.setups import Setup
from npudoctor.core.speed_facts import OtherSizesAgree, SpellingTried
from npudoctor.core.trial import SLOW, Trial
from npudoctor.graph.queries import dims, fed_inputs
from npudoctor.graph.sizes import open_dimensions
from npudoctor.graph.store import GraphFile
from npudoctor.search.case import FEW_FEEDS, Case
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials.order import Order

_SCREENING = {"rounds": 4, "seconds": 0.2}
_PROCESSES = 2  # for each form; a runtime's speed differs from one to the next


def as_slow(passed: Trial) -> Trial:
    return msgspec.structs.replace(passed, kind=SLOW, signature=SLOW)


def for_speed(order: Order, timing: Mapping[str, float] = _SCREENING) -> Order:
    """Returns the trial that shows how fast a graph is: timed on a device, and else its compiler's profile."""
    if is_estimated(order.target):
        return replace(order, profiles=True)
    return replace(order, timing={**timing, "as_deployed": True})  # with no checks that only serve a diagnosis


def speed_order(case: Case, graph: GraphFile, setup: Setup, purpose: str) -> Order:
    return for_speed(case.order(graph, setup, purpose, infers=not is_estimated(setup.target), compares=False))


def doubt_of_speed(case: Case, tried: Tried, setup: Setup) -> Tried:
    """Holds a plan that passed, and is right at its size, against the one that was too slow."""
    fault = tried.fault
    before, after = ([fault.trial], [tried.trial]) if is_estimated(setup.target) else _in_turns(case, tried, setup)
    gain = gain_between(setup.target, before, after)
    places = len(case.plan(setup.variant).rewritten)
    case.evidence.add(SpellingTried(fault, name_of(tried.remedies), places, gain, on_cut=False))
    return replace(tried, doubt=Doubt.NOT_FASTER) if gain.refusal else _at_other_sizes(case, tried, setup)


def _in_turns(case: Case, tried: Tried, setup: Setup) -> tuple[list[Trial], list[Trial]]:
    """So that a machine which warms up, or gets busy, favours neither."""
    forms = {"the original": tried.fault.setup, name_of(tried.remedies): setup}
    orders = [speed_order(case, case.graph(form.variant), form, f"Timing {name}") for name, form in forms.items()]
    first = _PROCESSES * len([found for found in case.evidence.about(tried.fault, SpellingTried) if not found.on_cut])
    trials = [
        case.run(replace(for_speed(order, tried.fault.timing or _SCREENING), repeat=turn + 1))
        for turn in range(first, first + _PROCESSES)
        for order in orders
    ]
    return trials[::2], trials[1::2]


def _at_other_sizes(case: Case, tried: Tried, setup: Setup) -> Tried:
    """The file keeps the original's open sizes, so it is also compared at others than those that it was tuned for."""
    shipped = case.model.as_shipped(setup.variant)
    edited, original = (case.repeatable(graph) or graph for graph in map(case.graph, (shipped, shipped.unedited())))
    tuned = {value.name: dims(value) or [] for value in fed_inputs(case.graph(setup.variant.unedited()).model)}
    places = {name: found[0] for name, found in open_dimensions(original.model).items()}
    own = {name: int(tuned[source][axis] or 1) for name, (source, axis) in places.items()}
    every = {name: size // 2 if size >= 8 else size + 1 for name, size in own.items()}
    for sizes in (
        [every, *(own | {name: every[name]} for name in own)] if own and not case.why_not_fed(original) else ()
    ):
        feeds = case.feeds(original, sizes)[:FEW_FEEDS]
        if not feeds or isinstance(case.referee.reference(original, feeds), Outcome):
            continue
        if isinstance(outputs := case.referee.reference(edited, feeds), Outcome):
            return replace(tried, doubt=Doubt.CHANGES_OUTPUTS)
        agreed = case.referee.judge(
            edited, feeds, outputs, precision="f32", domain=case.model.domain, suspect="", original=original
        )
        if agreed.problem:
            return replace(tried, agreement=agreed, doubt=Doubt.CHANGES_OUTPUTS)
        if agreed.compared:
            case.evidence.add(OtherSizesAgree(tried.fault, sizes))
            break
    return tried
