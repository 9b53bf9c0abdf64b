"""Holds a repair against the original at the scales that its verdict was not taken at."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from npudoctor.core.remedies import Fold
from npudoctor.core.setups import Setup
from npudoctor.core.trial import Trial
from npudoctor.graph.arrays import Feed
from npudoctor.graph.defaults import tunable_defaults
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.numerics.feeder import UNSEEN, Scales
from npudoctor.search.case import Case
from npudoctor.supervisor.outcome import Outcome

_HARMLESS = ("wrong-result", "error")  # failures whose repeat costs neither a device's reset nor a long wait
_OTHER_DEFAULTS = "other values of the inputs that have a default"


def worse_than_the_original(case: Case, setup: Setup, passed: Trial, first: Trial) -> Accuracy | None:
    """Returns how an edited file is wrong where the original is right, if it is anywhere.

    `passed` is its own trial, and `first` the failure of the model as it came.
    """
    if not setup.variant.edits or case.plan(setup.variant).chain:
        return None
    for scale, problem in (*_on_the_cpu(case, setup), *_on_the_target(case, setup, passed, first)):
        return Accuracy(kind="wrong-values", problem=f"with {scale}, {problem}")
    return None


def _on_the_cpu(case: Case, setup: Setup) -> Iterator[tuple[str, str]]:
    edited, original = (case.graph(variant) for variant in (setup.variant, setup.variant.unedited()))
    edited, original = case.repeatable(edited) or edited, case.repeatable(original) or original
    if case.why_not_fed(original):
        return
    scales = {scale: feeds for scale, feeds in _repair_scales(case, setup).items() if scale != UNSEEN}
    if scales:
        case.referee.reference(edited, [feed for feeds in scales.values() for feed in feeds])  # one compile for all
    for scale, feeds in (scales | _with_other_defaults(case, original)).items():
        outputs = case.referee.reference(edited, feeds)
        if not isinstance(outputs, Outcome):
            judged = case.referee.judge(
                edited,
                feeds,
                outputs,
                precision="f32",
                domain=case.model.domain,
                suspect="",
                original=original,
                exact=setup.variant.is_exact,
            )
            if judged.problem:
                yield scale, judged.problem
        elif outputs.stage == "infer" and outputs.verdict == "error":
            yield scale, f"it fails: {outputs.reason}"


def _on_the_target(case: Case, setup: Setup, passed: Trial, first: Trial) -> Iterator[tuple[str, str]]:
    """A scale at which the original is wrong there too, or cannot run, is no objection. It limits the claim."""
    wrong = {
        scale: problem for scale, problem in (passed.accuracy.scales if passed.accuracy else {}).items() if problem
    }
    if UNSEEN in wrong and not case.given:
        yield UNSEEN, wrong[UNSEEN]
    elif wrong and (first.verdict in _HARMLESS or (first.verdict == "crash" and not setup.target.uses_hardware)):
        edits = tuple(edit for edit in setup.variant.edits if isinstance(edit, Fold))
        order = case.order(
            case.graph(replace(setup.variant, edits=edits)), setup, "Without the repair, at other scales"
        )
        scales = {scale: feeds for scale, feeds in _repair_scales(case, setup).items() if scale in wrong}
        before = case.run(replace(order, scales=scales)).accuracy
        yield from ((scale, problem) for scale, problem in wrong.items() if before and before.scales.get(scale) == "")


def _repair_scales(case: Case, setup: Setup) -> Scales:
    is_repaired = not all(isinstance(edit, Fold) for edit in setup.variant.edits)
    return case.other_scales(setup.variant) if is_repaired else {}


def _with_other_defaults(case: Case, original: GraphFile) -> dict[str, list[Feed]]:
    """Only such values as the original takes."""
    defaults = {name: tensor.numpy() for name, tensor in tunable_defaults(original.model).items()}
    usable = []
    for name, default in defaults.items():
        if default.dtype.kind in "fiub":
            other = (
                ~default if default.dtype == bool else 1.5 * default + 0.1 if default.dtype.kind == "f" else default + 1
            )
            feeds = [case.feeds(original)[0] | {name: np.asarray(other, default.dtype)}]
            runs = not isinstance(case.referee.reference(original, feeds), Outcome)
            usable += feeds if runs and all(case.referee.finite(original, feeds)) else []
    return {_OTHER_DEFAULTS: [defaults | feed for feed in usable]} if usable else {}
