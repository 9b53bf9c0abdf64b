"""The only maker of a `Cure`. docs/verdicts.md says what that word claims."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from npudoctor.core.fault_facts import Cure, Doubt, Tried, Unjudged
from npudoctor.core.profiler import is_estimated
from npudoctor.core.remedies import Remedies, applied, name_of, only_informs
from npudoctor.core.setups import Setup
from npudoctor.core.target import DEVICE_STAGES
from npudoctor.core.trial import SLOW, Trial
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.search.agreement import agreement, in_emulation
from npudoctor.search.case import Case
from npudoctor.search.hastening import doubt_of_speed
from npudoctor.search.inquiry import CHEAP_SECONDS, Inquiry
from npudoctor.search.scales import at_other_scales
from npudoctor.search.screening import Screener
from npudoctor.search.shipping import Shipper, Staged
from npudoctor.search.state import compare_over_steps
from npudoctor.trials.order import BRIEF_TIMING, Order


class Step(NamedTuple):
    """A fault, and the remedies that are to remove it."""

    screener: Screener
    remedies: Remedies


def verify(steps: Sequence[Step], shipper: Shipper, cancel: threading.Event) -> Tried:
    """Tries the last step's remedies on the whole plan, after those of the earlier ones.

    It is a cure if every part passes, as often as rules out luck for each fault, and gives the original's outputs.
    """
    screener, remedies = steps[-1]
    case, fault = screener.inquiry.case, screener.inquiry.fault
    setup = applied(fault.setup, remedies)
    orders = case.orders(setup, f"Whole model: {name_of(remedies)}")
    if fault.trial.kind == SLOW:
        orders = [replace(order, profiles=is_estimated(setup.target)) for order in orders]
    is_timed = orders[0].whole and orders[0].feeds and setup.target.reach == "run" and not only_informs(remedies)
    if len(orders) == 1:
        trials = [case.run(replace(orders[0], timing=BRIEF_TIMING) if is_timed else orders[0], cancel)]
    else:
        trials = _up_to_a_failure(case, orders)
    part = next((index for index, trial in enumerate(trials) if not _passed(trial, orders[index])), None)
    tried = Tried(fault, remedies, trials[part or 0], part=part or 0)
    if part is not None or only_informs(remedies):
        case.evidence.add(tried)
        return tried
    with shipper.staging(setup) as staged:
        tried = _tested_further(tried, steps, orders, [trial.seconds for trial in trials], staged)
        case.evidence.add(tried)
        if tried.trial is trials[0]:
            _ship(case, tried, setup, shipper, staged)
    return tried


def _up_to_a_failure(case: Case, orders: Sequence[Order]) -> list[Trial]:
    """Returns the trials in order. Those after the first that fails are given up."""
    ended, trials = dict[int, Trial](), list[Trial]()
    with contextlib.closing(case.as_they_end(orders, orders[0].target)) as results:
        for index, trial in results:
            ended[index] = trial
            while (place := len(trials)) in ended:
                trials.append(ended[place])
                if not _passed(ended[place], orders[place]):
                    return trials
    return trials


def is_beyond_luck(inquiry: Inquiry, setup: Setup, purpose: str) -> bool:
    """Says whether another setup, which passed once, goes on doing so as often as this fault calls for."""
    needed = inquiry.control().passes_needed
    return needed is not None and not _first_failure(inquiry.case, inquiry.case.orders(setup, purpose), needed)


def _tested_further(
    tried: Tried, steps: Sequence[Step], orders: Sequence[Order], times: Sequence[float], staged: Staged | None
) -> Tried:
    case, setup = steps[-1].screener.inquiry.case, orders[0].setup
    if any(step.screener.inquiry.control().passes_needed is None for step in steps):
        return replace(tried, doubt=Doubt.TOO_FLAKY)
    agreed = agreement(case, setup, tried.trial, staged and staged.script) if setup.variant.edits else None
    tried = replace(tried, agreement=agreed, doubt=_doubt(tried, agreed))
    if not tried.doubt:
        tried = at_other_scales(case, tried, setup, steps[0].screener.inquiry.fault.trial, staged and staged.script)
    if not tried.doubt and (run := compare_over_steps(case, setup)) and run.failed:
        return replace(tried, trial=run)
    if not tried.doubt and tried.trial.is_emulated and agreed and (found := in_emulation(case, setup, tried.trial)):
        tried = replace(tried, in_fp16=found, doubt=Doubt.WRONG_IN_FP16 if found.problem else None)
    if not tried.doubt and case.plan(setup.variant).unserved:
        tried = replace(tried, doubt=Doubt.SIZES_NOT_SERVED)
    if not tried.doubt and tried.fault.trial.kind == SLOW:
        tried = doubt_of_speed(case, tried, setup)
    if tried.doubt is Doubt.CHANGES_OUTPUTS:
        return tried
    relapses = (_relapse(tried, step, orders, times) for step in steps)
    return next(filter(None, relapses), tried)


def _relapse(tried: Tried, step: Step, orders: Sequence[Order], times: Sequence[float]) -> Tried | None:
    """Repeats the plan as often as this step's fault calls for, and returns the failure if there is one."""
    inquiry, parts = step.screener.inquiry, list(range(len(orders)))
    control, chain = inquiry.control(), inquiry.case.plan(orders[0].setup.variant).chain
    passes = control.passes_needed or 1
    # A slow model's small graph stands in for it, where that was seen to pass.
    small = step.screener.passed(step.remedies) if sum(times) > CHEAP_SECONDS else None
    if chain and chain.share is None and not (small or control.is_flaky):
        # Each compiled size is the whole model, and so counts as one pass. The quickest makes up the rest.
        passes, parts = passes - (len(orders) - 1), [min(parts, key=times.__getitem__)]
    chosen = [small] if small else [orders[part] for part in parts]
    again = [replace(order, purpose=f"Again: {name_of(step.remedies)}") for order in chosen]
    if not (failure := _first_failure(inquiry.case, again, passes)):
        return None
    index, trial = failure
    if inquiry.oracle.matches(trial):
        inquiry.note_wavering()
    return Tried(tried.fault, tried.remedies, trial, on_cut=bool(small), part=parts[index])


def _first_failure(case: Case, orders: Sequence[Order], passes: int) -> tuple[int, Trial] | None:
    """Runs each order again, in new processes, until it has passed so often. Returns the one that fails instead."""
    repeats = [replace(order, quick=False, repeat=run) for run in range(1, passes) for order in orders]
    with contextlib.closing(case.as_they_end(repeats, orders[0].target)) as trials:
        return next(((at % len(orders), trial) for at, trial in trials if not _passed(trial, repeats[at])), None)


def _passed(trial: Trial, order: Order) -> bool:
    """A part that is not finite in FP32 either was only given inputs that it cannot take. The chain gives real ones."""
    return trial.passed or (not order.whole and trial.is_not_finite_in_fp32_too)


def _doubt(tried: Tried, agreed: Accuracy | None) -> Doubt | None:
    failure, passed = tried.fault.trial, tried.trial
    if agreed and agreed.problem:
        return Doubt.CHANGES_OUTPUTS
    if agreed and not agreed.compared:
        return Doubt.NOT_COMPARED
    uncompared = (name for accuracy in (passed.accuracy, agreed) if accuracy for name in accuracy.not_compared)
    if failure.accuracy and failure.accuracy.output in uncompared:
        return Doubt.WRONG_OUTPUT_NOT_COMPARED
    if (failure.stage in DEVICE_STAGES or failure.is_emulated) and passed.stage == "compile":
        return Doubt.ONLY_COMPILED
    return None


def _ship(case: Case, tried: Tried, setup: Setup, shipper: Shipper, staged: Staged | None) -> None:
    plan = case.plan(setup.variant)
    if tried.doubt in (None, Doubt.SIZES_NOT_SERVED, Doubt.WRONG_IN_FP16) or (
        plan.chain and tried.doubt is Doubt.NOT_COMPARED
    ):
        kind = Unjudged if tried.doubt else Cure
        case.evidence.add(
            kind(
                tried.fault,
                tried.remedies,
                setup,
                plan,
                tried.trial,
                shipper.write(setup, staged),
                tried.agreement,
                tried.in_fp16,
            )
        )
