"""Reads from a trial what ran where. A pass with too little on the target is a failure."""

from collections.abc import Callable

import msgspec

from npudoctor.core.trial import DECLINED, Trial
from npudoctor.graph.arithmetic import Shapes
from npudoctor.graph.placement import LEAST_SHARE, MOST_NAMED, Placement, left_to_cpu, place
from npudoctor.graph.store import GraphFile
from npudoctor.supervisor.signature import signature
from npudoctor.trials.order import Order


def with_placement(trial: Trial, order: Order, shapes_in: Callable[[GraphFile], Shapes]) -> Trial:
    """Returns the trial itself if its probe said nothing of placement."""
    if "on_cpu" not in trial.info or not order.graph:
        return trial
    info = dict(trial.info)
    on_target, on_cpu = info.pop("on_target"), info.pop("on_cpu")
    placement, model_map = place(order.graph.model, on_target, on_cpu, {})
    if placement.declined and (shapes := shapes_in(order.graph)):  # which costs a run on the CPU
        placement, model_map = place(order.graph.model, on_target, on_cpu, shapes)
    trial = msgspec.structs.replace(trial, info=info, placement=placement, model_map=model_map if order.whole else [])
    is_too_little = order.all_on_target or (order.whole and placement.share < LEAST_SHARE)
    if not (trial.passed and placement.declined and is_too_little):
        return trial
    return as_declined(trial, placement)


def as_declined(trial: Trial, placement: Placement) -> Trial:
    """Returns the pass as the failure that it is to whoever wants all of the work on the target."""
    heaviest = placement.declined[0]
    return msgspec.structs.replace(
        trial,
        verdict="error",
        kind=DECLINED,
        stage="compile",
        reason=left_to_cpu(placement),
        lines=[f"{entry.operator}: {entry.reason}" for entry in placement.declined[:MOST_NAMED]],
        signature=signature(DECLINED, heaviest.operator, heaviest.reason),
    )
