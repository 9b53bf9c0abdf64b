"""Uses the core that a long first compile leaves idle, for work that a diagnosis would need next.

Nothing is concluded here. The results are remembered, so a diagnosis that asks for them again has them at once.
"""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from npudoctor.core.trial import Trial
from npudoctor.search.case import Case
from npudoctor.search.oracle import Oracle
from npudoctor.search.reducer import Reducer
from npudoctor.supervisor.child import Cancelled
from npudoctor.trials.budget import OutOfTime
from npudoctor.trials.order import Order
from npudoctor.trials.scheduler import Job

_LEAST_WEIGHT_BYTES = 2**27  # a smaller net is compiled before a head start could gain anything

Diagnosis = Literal["none", "possible", "expected"]  # whether one follows the first trial
_Work = Callable[[Case, Order, threading.Event], None]


def run_with_head_start(case: Case, whole: Order, diagnosis: Diagnosis) -> Trial:
    """Returns the trial of the whole model."""
    meanwhile = _work_ahead(case, whole, diagnosis) if _leaves_a_core_idle(case, whole) else None
    if not meanwhile:
        return case.run(whole)
    jobs: list[Job[Trial | None]] = [partial(case.run, whole), partial(meanwhile, case, whole)]
    trial = None
    with contextlib.closing(case.lab.as_they_end(jobs, len(jobs))) as results:
        for _, result in results:
            trial = trial or result
            if trial and not trial.failed:
                break
    assert trial
    return trial


def _leaves_a_core_idle(case: Case, whole: Order) -> bool:
    is_large = whole.graph is not None and whole.graph.weight_bytes >= _LEAST_WEIGHT_BYTES
    return case.lab.width(whole.target) > 1 and is_large and not whole.target.infers


def _work_ahead(case: Case, whole: Order, diagnosis: Diagnosis) -> _Work | None:
    if diagnosis != "none" and (case.model.blocks(whole.setup.variant) or 1) > 1:
        return _reduce_one_block
    # The reference cannot be cut short, so it would delay the verdict on a healthy model.
    return _run_the_reference if diagnosis == "expected" and case.model.is_authored else None


def _run_the_reference(case: Case, whole: Order, cancel: threading.Event) -> None:
    graph = case.graph(whole.setup.variant)
    # Choosing sizes would change the case under the trial that is running.
    if not case.sizes(graph) and (feeds := case.feeds(graph)):
        with contextlib.suppress(OutOfTime):
            case.referee.reference(graph, feeds)


def _reduce_one_block(case: Case, whole: Order, cancel: threading.Event) -> None:
    def stop_if_unwanted(gain: object) -> None:
        if cancel.is_set():
            raise Cancelled

    short = case.graph(whole.setup.variant.choosing(blocks=1))
    order = replace(case.order(short, whole.setup, "The net cut to 1 block", infers=False), quick=True)
    with contextlib.suppress(OutOfTime):
        trial = case.run(order, cancel)
        if trial.verdict in ("crash", "error"):
            Reducer(Oracle(case, whole.setup, trial), short, stop_if_unwanted).remove_nodes()
