"""The trials that give the verdict: the model as it was asked for, and at other batches."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace

from npudoctor.core.evidence import Fault
from npudoctor.core.run_facts import (
    Baseline,
    BlindGuesses,
    DataDependent,
    DefaultsFrozen,
    FirstTrial,
    HasDefaults,
    InputsRefused,
    Inspected,
    Invalid,
    OtherBatch,
    ReferenceFails,
    ReferenceRuns,
    StoodIn,
    Unreached,
)
from npudoctor.core.setups import Setup
from npudoctor.core.toolchain import Adviser
from npudoctor.core.trial import Trial
from npudoctor.errors import InputError
from npudoctor.graph.arrays import Feed
from npudoctor.graph.formats import ONNX
from npudoctor.graph.queries import label, optional_inputs
from npudoctor.graph.reading import why_invalid
from npudoctor.graph.static import data_dependent_nodes
from npudoctor.search.case import Case
from npudoctor.search.head_start import Diagnosis, run_with_head_start
from npudoctor.supervisor.outcome import Outcome
from npudoctor.text import describe_sizes, shell_words
from npudoctor.trials.budget import OutOfTime
from npudoctor.trials.order import Order

_OTHER_BATCHES = (1, 2)  # some nets have given NaN at batch 1 only


def require_readable(case: Case, setup: Setup) -> None:
    """Raises InputError if the target cannot read this kind of file at all."""
    kind, target = case.graph(setup.variant).format, setup.target
    if kind.suffix not in target.toolchain.suffixes:
        raise InputError(
            f"The {target.toolchain.runtime} runtime cannot read {kind.name} files. Choose another --target."
        )


def note_what_is_left(case: Case, setup: Setup) -> None:
    """Says what a trial of the whole model does not reach."""
    graph, is_offline = case.graph(setup.variant), setup.target.reach == "compile"
    why_not_fed = None if not setup.target.infers or case.feeds(graph) else case.why_not_fed(graph)
    branches = [label(node) for node in graph.model.graph.all_nodes() if node.op_type == "If"]
    case.evidence.add(Unreached(is_offline, why_not_fed, branches))


def inspect_model(case: Case, setup: Setup) -> None:
    """Notes what can be known of the model before any device sees it."""
    evidence, graph = case.evidence, case.graph(setup.variant)
    evidence.add(Inspected(graph))
    if case.model.is_authored and graph.format is ONNX:
        if complaint := why_invalid(graph):
            evidence.add(Invalid(complaint))
        given = case.given.feeds[0] if case.given else {}
        if names := [name for name in optional_inputs(graph.model) if name not in given]:
            evidence.add(HasDefaults(names))
        if setup.target.infers and (names := case.frozen_defaults(graph, setup.target)):
            evidence.add(DefaultsFrozen(names))
        if nodes := data_dependent_nodes(graph.model):
            evidence.add(DataDependent([(label(node), node.op_type) for node in nodes]))


def first_trial(
    case: Case,
    setup: Setup,
    purpose: str = "The whole model",
    adjust: Callable[[Order], Order] = lambda order: order,
    may_stand_in: bool = True,
    diagnosis: Diagnosis = "none",
) -> Baseline:
    """Runs the whole model. Raises InputError if it is the inputs that fail, and not the target."""
    if setup.target.infers:
        case.choose_sizes(setup.variant)

    def run(setup: Setup) -> Trial:
        order = adjust(case.whole(setup, purpose))
        if case.sizes_refused:
            order = replace(order, feeds=(), wants_outputs=False, original=None)
        if order.graph and order.feeds:
            case.note_inputs(case.graph(setup.variant), order.feeds)
        return run_with_head_start(case, order, diagnosis)

    trial = run(setup)
    if not trial.passed and may_stand_in and (stand_in := Adviser.of(setup.target).stand_in(setup.target, trial)):
        case.evidence.add(StoodIn(setup.target, trial))
        setup = replace(setup, target=stand_in[0])
        trial = run(setup)
    case.evidence.add(FirstTrial(setup, trial))
    if refusal := case.sizes_refused if trial.passed else _refusal_of_inputs(case, setup, trial):
        raise unfit_inputs(case, setup, refusal)
    if trial.is_not_finite_in_fp32_too and case.feeder.has_only_nan:
        raise InputError(
            f"Even the reference on the CPU gives NaN for {case.model.name}, on each kind of input that npudoctor made "
            "up, so they prove nothing. Give real inputs with --inputs."
        )
    if trial.failed and trial.stage == "infer" and case.model.is_authored and not case.has_own_inputs:
        meanings = case.feeder.meanings(case.shapes(case.graph(setup.variant)))
        if names := [name for name, meaning in meanings.items() if meaning == "unknown"]:
            case.evidence.add(BlindGuesses(names))
    return Baseline(case.model, setup, trial)


def ask_the_reference(case: Case, fault: Fault) -> None:
    """If the reference fails too, the target is not to blame."""
    if not case.model.is_authored or fault.trial.accuracy:
        return
    graph = case.graph(fault.setup.variant)
    case.choose_sizes(fault.setup.variant)
    if case.sizes_refused:
        case.evidence.add(InputsRefused(unfit_inputs(case, fault.setup, case.sizes_refused)))
    elif feeds := case.feeds(graph):
        answer = case.referee.reference(graph, feeds)
        if not isinstance(answer, Outcome):
            case.evidence.add(ReferenceRuns())
        elif answer.failed and not answer.hit_our_cap and graph.format is ONNX:  # others have only their own runtime
            case.evidence.add(ReferenceFails(answer))


def unfit_inputs(case: Case, setup: Setup, refusal: Outcome) -> InputError:
    """Returns the error that says which sizes or inputs to give."""
    start = f"Even the reference on the CPU cannot run {case.model.name}"
    said = f"The reference said: {refusal.reason or refusal.kind}"
    if case.has_own_inputs:
        return InputError(
            f"{start} on your --inputs{_first_refused(case, setup)}. Check them against the model. {said}"
        )
    if sizes := case.sizes(case.graph(setup.variant)):
        flags = shell_words([word for name in sizes for word in ("--dim", f"{name}=SIZE")])
        return InputError(
            f"{start} at the sizes that npudoctor guessed ({describe_sizes(sizes)}). "
            f"Give the real ones with {flags}, or real inputs with --inputs. {said}"
        )
    given = "Check the sizes that you gave, or give" if setup.variant.shapes or setup.variant.dims else "Give"
    return InputError(f"{start} on the inputs that npudoctor made up. {given} real inputs with --inputs. {said}")


def _first_refused(case: Case, setup: Setup) -> str:
    """The file to look at. Bisection takes few compiles even among many."""
    feeds = case.given.feeds

    def is_refused(last: int) -> bool:
        return _refusal(case, setup, feeds[: last + 1]) is not None

    return f", first at {case.given.files[bisect.bisect(range(len(feeds) - 1), False, key=is_refused)]}"


def _refusal_of_inputs(case: Case, setup: Setup, trial: Trial) -> Outcome | None:
    if not trial.failed or trial.stage != "infer" or trial.verdict not in ("error", "crash"):
        return None
    graph = case.graph(setup.variant)
    return _refusal(case, setup, case.feeds(graph))


def _refusal(case: Case, setup: Setup, feeds: Sequence[Feed]) -> Outcome | None:
    graph, target = case.graph(setup.variant), setup.target
    answer = case.referee.reference(graph, feeds)
    if isinstance(answer, Outcome):
        return answer if (answer.kind, answer.stage) == ("error", "infer") else None
    return case.referee.refusal(graph, feeds, target.toolchain.implementation(target)) if case.given else None


def other_batches(case: Case, setup: Setup) -> Baseline | None:
    """Tries batch 1 and 2, beside the user's own. Returns the trial that fails, if one does."""
    variant = setup.variant
    if setup.target.reach != "run" or variant.shapes or variant.dims or case.has_own_inputs:
        return None
    own = variant.batch if isinstance(variant.batch, int) else 1
    for batch in _OTHER_BATCHES if case.model.takes_any_batch() else ():
        if batch == own or setup.avoids_batch(batch):
            continue
        other = setup.with_variant(batch=batch)
        order = case.whole(other, f"The whole model at batch {batch}")
        try:
            trial = case.run(order)
        except OutOfTime:
            case.evidence.add(OtherBatch(batch, own, None))
            return None
        fails = trial.failed and trial.verdict != "timeout"
        is_no_batch = fails and isinstance(case.referee.reference(case.graph(other.variant), order.feeds), Outcome)
        case.evidence.add(OtherBatch(batch, own, trial, is_no_batch))
        if fails and not is_no_batch:
            return Baseline(case.model, other, trial)
    return None
