"""The stage after a compile, where no device can run the model: its emulation in FP16."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec

from npudoctor.core.emulating import Subject, emulation_feeds, is_light, problems_by_scale
from npudoctor.core.evidence import Evidence
from npudoctor.core.run_facts import Emulated, NotEmulated
from npudoctor.core.setups import Variant, Workshop
from npudoctor.core.trial import EMULATE, Trial
from npudoctor.graph.arrays import Feed
from npudoctor.graph.formats import ONNX
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.numerics.feeder import UNSEEN, Scales
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials.budget import OutOfTime
from npudoctor.trials.lab import Lab
from npudoctor.trials.order import Order
from npudoctor.trials.scheduler import Job

_POLL_SECONDS, _IDLE_POLLS = 0.5, 3  # most refusals come sooner, and a core is free for a moment between any two trials


class Emulating(Workshop, Protocol):
    """What this stage needs of a case."""

    lab: Lab
    evidence: Evidence

    def choose_sizes(self, variant: Variant) -> None: ...

    def note_inputs(self, graph: GraphFile, feeds: Sequence[Feed]) -> None: ...

    def other_scales(self, variant: Variant) -> Scales: ...

    def why_not_fed(self, graph: GraphFile) -> str | None: ...


def compiled_and_emulated(case: Emulating, order: Order, compile_it: Callable[[], Trial]) -> Trial:
    """Returns the compile's trial or, if that passed, one that has gone on to the next stage."""
    assert order.emulation
    trial, found = _side_by_side(case, order, order.emulation, compile_it)
    if isinstance(found, Accuracy):
        trial = msgspec.structs.replace(trial, stage=EMULATE, accuracy=found)
        case.evidence.add(Emulated())
    elif found:
        case.evidence.add(found)
        if order.target.reach == "emulate":  # for which nothing else was shown
            trial = msgspec.structs.replace(
                trial, verdict="unavailable", kind="unavailable", reason="Nothing was emulated."
            )
    return trial


def _side_by_side(
    case: Emulating, order: Order, subject: Subject, compile_it: Callable[[], Trial]
) -> tuple[Trial, Accuracy | NotEmulated | None]:
    has_ended = threading.Event()
    trial: Trial | None = None
    found = None

    def emulate(cancel: threading.Event) -> Accuracy | NotEmulated | None:
        idle = 0  # choosing sizes would change the case, so a graph that lacks some waits its turn
        while not has_ended.wait(_POLL_SECONDS) and not cancel.is_set() and idle < _IDLE_POLLS:
            idle = idle + 1 if case.lab.has_idle_core and not case.sizes(subject.graph) else 0
        if trial and not trial.passed:
            return None
        with case.lab.given_up_on(cancel):
            return _emulate(case, order, subject)

    jobs: list[Job[Trial | Accuracy | NotEmulated | None]] = [lambda cancel: compile_it(), emulate]
    with contextlib.closing(case.lab.as_they_end(jobs, len(jobs))) as results:
        for _, result in results:
            if not isinstance(result, Trial):
                found = result
                continue
            trial = result
            has_ended.set()
            if not trial.passed:
                return trial, None
    assert trial
    return trial, found


def _emulate(case: Emulating, order: Order, subject: Subject) -> Accuracy | NotEmulated:
    if subject.graph.format is not ONNX:
        return NotEmulated(kind=subject.graph.format)
    try:
        case.choose_sizes(order.setup.variant.unedited())
        if not (feeds := emulation_feeds(case, order.setup.variant, subject.graph)):
            return NotEmulated(why_not_fed=case.why_not_fed(subject.graph))
        found = case.fp16.accuracy(subject.graph, subject.original, feeds, subject.arithmetic)
        if order.whole and not order.setup.variant.edits:
            case.note_inputs(subject.graph, feeds)
        if isinstance(found, Accuracy) and (order.scales or (order.whole and not found.problem)):
            scales = order.scales or _other_scales(case, order.setup.variant, subject.graph)
            found = msgspec.structs.replace(found, scales=problems_by_scale(case, subject, scales))
    except OutOfTime:
        return NotEmulated()
    if isinstance(found, Outcome):
        return NotEmulated(failure=found)
    is_judged = (found.compared or found.problem) and not found.reference_too
    return found if is_judged else NotEmulated(accuracy=found)


def _other_scales(case: Emulating, variant: Variant, graph: GraphFile) -> Scales:
    scales = case.other_scales(variant) if is_light(graph) else {}
    return {name: feeds for name, feeds in scales.items() if name != UNSEEN}  # those are among the verdict's feeds
