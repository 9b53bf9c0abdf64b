"""Holds a repair against the original at the scales that its verdict was not taken at."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import msgspec
import numpy as np

from npudoctor.core.emulating import subject_of
from npudoctor.core.fault_facts import Doubt, Tried
from npudoctor.core.remedies import Fold, is_folded
from npudoctor.core.setups import Setup
from npudoctor.core.trial import Trial
from npudoctor.graph.arrays import Array, Feed
from npudoctor.graph.defaults import tunable_defaults
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.accuracy import Accuracy, Precision
from npudoctor.numerics.feeder import UNSEEN, Scales
from npudoctor.numerics.randomness import is_random
from npudoctor.search.case import Case, is_repair
from npudoctor.search.cpu import loader_of
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials.order import Order

_HARMLESS = ("wrong-result", "error")  # failures whose repeat costs neither a device's reset nor a long wait
_OTHER_DEFAULTS = "other values of the inputs that have a default"


def at_other_scales(case: Case, tried: Tried, setup: Setup, first: Trial, script: Path | None) -> Tried:
    """Doubts an edited plan that is wrong where the original is right. Otherwise it notes where the plan holds.

    `first` is the failure of the model as it came, and `script` the loader, if the plan has several parts.
    """
    if not tried.agreement or case.why_not_fed(original := case.graph(setup.variant.unedited())):
        return tried
    plan, target = case.plan(setup.variant), setup.target
    if plan.chain and (not script or is_random(original.model)):  # its files would draw numbers of their own
        return tried
    on_target = (
        tried.trial.accuracy.scales if tried.trial.accuracy and (tried.trial.is_emulated or not plan.chain) else {}
    )
    if plan.chain and target.infers and target.toolchain.has_loader:
        precision = target.toolchain.precision(target, tried.trial)
        on_target = _problems(case, setup, case.other_scales(setup.variant), script, precision)
    harms = _harms_on_the_cpu(case, setup, script) or _harms_on_the_target(case, setup, on_target, first)
    for scale, problem in harms.items():
        worse = Accuracy(kind="wrong-values", problem=f"with {scale}, {problem}")
        return replace(tried, agreement=worse, doubt=Doubt.CHANGES_OUTPUTS)
    return replace(tried, agreement=msgspec.structs.replace(tried.agreement, scales=on_target))


def _problems(
    case: Case, setup: Setup, scales: Scales, script: Path | None, on_target: Precision | None = None
) -> dict[str, str]:
    """Runs the plan once on all the feeds. Returns what is wrong at each scale that was compared, or nothing."""
    plan, original = case.plan(setup.variant), case.graph(setup.variant.unedited())
    truth, feeds = case.repeatable(original) or original, list(chain(*scales.values()))
    graph = truth if plan.chain else case.repeatable(plan.parts[0].graph) or plan.parts[0].graph
    if not feeds:
        return {}
    answer = (
        _through_loader(case, setup, feeds, script, bool(on_target)) if script else case.referee.reference(graph, feeds)
    )
    if isinstance(answer, Outcome):
        is_refused = (answer.verdict, answer.stage) == ("error", "infer")
        return {" or ".join(scales): f"it fails: {answer.reason}"} if is_refused else {}
    suspect = setup.target.toolchain.implementation(setup.target) if on_target else ""
    remaining, problems = iter(answer), dict[str, str]()
    for scale, own in scales.items():
        if all(outputs := list(islice(remaining, len(own)))):  # the loader gives none for a size that it does not serve
            judged = case.referee.judge(
                graph,
                own,
                outputs,
                precision=on_target or "f32",
                domain=case.model.domain,
                suspect=suspect,
                original=truth,
                exact=setup.variant.is_exact,
            )
            problems |= {scale: judged.problem} if judged.compared else {}
    return problems


def _through_loader(case: Case, setup: Setup, feeds: list[Feed], script: Path, on_target: bool) -> list[Feed] | Outcome:
    original, loader = case.graph(setup.variant.unedited()), loader_of(script, cpu_only=not on_target)
    if not on_target:
        return case.cpu.ask(original, feeds, "The loader at other scales, on the CPU", loader)
    order = Order(original, setup, "The loader at other scales", feeds=feeds, wants_outputs=True, loader=loader)
    trial, outputs = case.lab.run(order)
    return trial if outputs is None else outputs


def _harms_on_the_cpu(case: Case, setup: Setup, script: Path | None) -> dict[str, str]:
    plan = case.plan(setup.variant)
    scales = dict(case.other_scales(setup.variant)) if is_repair(plan) else {}
    scales.pop(UNSEEN, None)  # in FP32 they would show nothing that the search's own did not
    if not plan.chain:  # a loader's own feeds vary them
        scales |= _with_other_defaults(case, case.graph(setup.variant.unedited()), plan.parts[0].graph)
    return {scale: problem for scale, problem in _problems(case, setup, scales, script).items() if problem}


def _harms_on_the_target(case: Case, setup: Setup, found: Mapping[str, str], first: Trial) -> dict[str, str]:
    """A scale at which the original is wrong there too, or cannot run, is no objection. It limits the claim."""
    wrong = {scale: problem for scale, problem in found.items() if problem}
    if UNSEEN in wrong and not case.given:
        return {UNSEEN: wrong[UNSEEN]}
    may_repeat = first.verdict in _HARMLESS or (first.verdict == "crash" and not setup.target.uses_hardware)
    if not (wrong and may_repeat and is_repair(case.plan(setup.variant))):
        return {}
    scales = {scale: feeds for scale, feeds in case.other_scales(setup.variant).items() if scale in wrong}
    if not scales:
        return wrong  # it could not run them at all
    feeds, variant = next(iter(scales.values())), setup.variant.unedited()
    if case.sizes(case.graph(variant)) or is_folded(setup.variant):  # or the target may leave all of it to the CPU
        variant = replace(variant, shapes={name: array.shape for name, array in feeds[0].items()}, edits=(Fold(),))
    graph = case.graph(variant)
    order = Order(
        graph,
        setup,
        "Without the repair, at other scales",
        feeds=feeds[:1],
        scales=scales,
        wants_outputs=True,
        original=graph,
        emulation=subject_of(case, replace(setup, variant=variant)) if setup.target.emulates else None,
    )
    before = case.run(order).accuracy
    return {scale: problem for scale, problem in wrong.items() if before and before.scales.get(scale) == ""}


def _with_other_defaults(case: Case, original: GraphFile, edited: GraphFile) -> dict[str, list[Feed]]:
    """Only such values as the original takes."""
    defaults = {name: tensor.numpy() for name, tensor in tunable_defaults(original.model).items()}
    usable = []
    for name, default in defaults.items():
        if default.dtype.kind in "fiub":
            feeds = [feed | defaults | {name: _another(default)} for feed in case.feeds(edited)[:1]]
            runs = not isinstance(case.referee.reference(original, feeds), Outcome)
            usable += feeds if runs and all(case.referee.finite(original, feeds)) else []
    return {_OTHER_DEFAULTS: usable} if usable else {}


def _another(default: Array) -> Array:
    if default.dtype.kind == "f":
        return np.asarray(1.5 * default + 0.1, default.dtype)
    return np.asarray(~default if default.dtype.kind == "b" else default + 1)
