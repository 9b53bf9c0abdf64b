"""The trials that give the verdict: the model as it was asked for, and at other batches."""

from collections.abc import Callable
from dataclasses import replace

from npudoctor.core.setups import Setup
from npudoctor.core.toolchain import Adviser
from npudoctor.errors import InputError
from npudoctor.graph.formats import ONNX
from npudoctor.graph.queries import label, optional_inputs
from npudoctor.graph.reading import why_invalid
from npudoctor.graph.static import data_dependent_nodes
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.plausible import blind_guesses
from npudoctor.search.case import Case
from npudoctor.search.evidence import Baseline, DataDependent, FirstTrial, Invalid
from npudoctor.search.head_start import Diagnosis, run_with_head_start
from npudoctor.search.wording import in_words
from npudoctor.supervisor.outcome import Outcome
from npudoctor.text import count, describe_sizes, quoted_few, shell_words
from npudoctor.trials.lab import OutOfTime
from npudoctor.trials.trial import Plan, Trial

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
    if not setup.target.infers:
        case.bench.remark("not_tested", "Loading and inference: an offline compile uses no device, driver or firmware.")
    elif not case.feeds(graph := case.graph(setup.variant)):
        case.bench.remark("not_tested", f"Loading and inference: {case.why_not_fed(graph)}.")
    elif choices := [node for node in graph.model.graph.all_nodes() if node.op_type == "If"]:
        where = f"{count(len(choices), 'If node')}, such as {label(choices[0])!r}"
        case.bench.remark("not_tested", f"Any branch that these inputs do not take. The model has {where}.")


def inspect_model(case: Case, setup: Setup) -> None:
    """Notes what can be known of the model before any device sees it."""
    evidence, graph = case.bench.evidence, case.graph(setup.variant)
    if case.model.is_authored and graph.format is ONNX:
        if complaint := why_invalid(graph):
            evidence.add(Invalid(complaint))
        if names := optional_inputs(graph.model):
            what = f"Other values for the inputs that have a default ({quoted_few(names)}), even if --inputs has them"
            case.bench.remark("not_tested", f"{what}. A model that npudoctor writes may hold them as constants.")
        if nodes := data_dependent_nodes(graph.model):
            evidence.add(DataDependent([(label(node), node.op_type) for node in nodes]))


def first_trial(
    case: Case,
    setup: Setup,
    purpose: str = "The whole model",
    adjust: Callable[[Plan], Plan] = lambda plan: plan,
    may_stand_in: bool = True,
    diagnosis: Diagnosis = "none",
) -> Baseline:
    """Runs the whole model. Raises InputError if it is the inputs that fail, and not the target."""
    if setup.target.infers:
        case.choose_sizes(setup.variant)

    def run(setup: Setup) -> Trial:
        plan = adjust(case.whole(setup, purpose))
        if case.sizes_refused:
            plan = replace(plan, feeds=(), wants_outputs=False, original=None)
        return run_with_head_start(case, plan, diagnosis)

    trial = run(setup)
    if not trial.passed and may_stand_in and (stand_in := Adviser.of(setup.target).stand_in(setup.target, trial)):
        other, warning = stand_in
        case.bench.remark("warnings", warning)
        setup = replace(setup, target=other)
        trial = run(setup)
    case.bench.evidence.add(FirstTrial(setup, trial))
    if refusal := case.sizes_refused if trial.passed else _refusal_of_inputs(case, setup, trial):
        raise unfit_inputs(case, setup, refusal)
    if trial.failed and trial.stage == "infer" and case.model.is_authored and not case.has_own_inputs:
        _warn_of_guesses(case, case.graph(setup.variant))
    return Baseline(case.model, setup, trial)


def _warn_of_guesses(case: Case, graph: GraphFile) -> None:
    if names := blind_guesses(graph.model, case.shapes(graph)):
        case.bench.remark(
            "warnings",
            f"npudoctor does not know which values are valid for {quoted_few(names)}, and gave 0 and 1. "
            "That alone can cause this failure. Confirm it with real inputs, through --inputs.",
        )


def unfit_inputs(case: Case, setup: Setup, refusal: Outcome) -> InputError:
    """Returns the error that says which sizes or inputs to give."""
    start = f"Even the reference on the CPU cannot run {case.model.name}"
    said = f"The reference said: {refusal.reason or refusal.kind}"
    if case.has_own_inputs:
        return InputError(f"{start} on your --inputs. Check them against the model. {said}")
    if sizes := case.sizes(case.graph(setup.variant)):
        flags = shell_words([word for name in sizes for word in ("--dim", f"{name}=SIZE")])
        return InputError(
            f"{start} at the sizes that npudoctor guessed ({describe_sizes(sizes)}). "
            f"Give the real ones with {flags}, or real inputs with --inputs. {said}"
        )
    given = "Check the sizes that you gave, or give" if setup.variant.shapes or setup.variant.dims else "Give"
    return InputError(f"{start} on the inputs that npudoctor made up. {given} real inputs with --inputs. {said}")


def _refusal_of_inputs(case: Case, setup: Setup, trial: Trial) -> Outcome | None:
    if not trial.failed or trial.stage != "infer" or trial.verdict not in ("error", "crash"):
        return None
    graph = case.graph(setup.variant)
    answer = case.bench.referee.reference(graph, case.feeds(graph))
    return answer if isinstance(answer, Outcome) and (answer.kind, answer.stage) == ("error", "infer") else None


def other_batches(case: Case, setup: Setup) -> Baseline | None:
    """Tries batch 1 and 2, beside the user's own. Returns the trial that fails, if one does."""
    variant, remark = setup.variant, case.bench.remark
    if setup.target.reach != "run" or variant.shapes or variant.dims or case.has_own_inputs:
        return None
    own = variant.batch if isinstance(variant.batch, int) else 1
    for batch in _OTHER_BATCHES if case.model.takes_any_batch() else ():
        if batch == own or setup.avoids_batch(batch):
            continue
        other = setup.with_variant(batch=batch)
        plan = case.whole(other, f"The whole model at batch {batch}")
        try:
            trial = case.run(plan)
        except OutOfTime:
            remark("warnings", f"At batch {batch}, which you did not ask for, the run's time was up.")
            return None
        if trial.verdict in ("timeout", "unavailable"):
            remark("warnings", f"At batch {batch}, which you did not ask for, there is no verdict. {in_words(trial)}")
        elif trial.passed:
            remark("notes", f"Batch {batch} passes too.")
        elif isinstance(case.bench.referee.reference(case.graph(other.variant), plan.feeds), Outcome):
            remark("not_tested", f"Batch {batch}: the CPU cannot run it either, so the first axis is no batch.")
        else:
            remark("causes", f"It passes at batch {own}, and fails at batch {batch}.")
            return Baseline(case.model, other, trial)
    return None
