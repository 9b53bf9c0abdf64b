"""Whose bug a fault appears to be. Blame follows the evidence, from the most telling to the least."""

from npudoctor.core.evidence import Evidence, Fault
from npudoctor.core.fault_facts import Control, Isolated, OptimizersFound, Removed, Shipped, Tried
from npudoctor.core.known_errors import known_error
from npudoctor.core.remedies import FixShapes, MoveTo, Remedy, SetBatch
from npudoctor.core.run_facts import DataDependent, OutOfBudget, ReferenceFails, ReferenceRuns
from npudoctor.core.toolchain import Adviser, Narrator
from npudoctor.core.trial import DECLINED, MACHINE_STOPPED
from npudoctor.report.conclusions.fp16_words import precision_owner


def owner(fault: Fault, evidence: Evidence) -> str:
    """Returns an empty text where no trial showed that there is a bug."""
    trial, target = fault.trial, fault.setup.target
    isolated = next(iter(evidence.about(fault, Isolated)), None)
    never_again = any(control.never_came_back for control in evidence.about(fault, Control))
    has_culprit = isolated and len(isolated.nodes) <= max(isolated.model_nodes / 2, 1)
    if trial.kind == MACHINE_STOPPED or never_again or (trial.hit_our_cap and not has_culprit) or not trial.stages:
        return ""
    if trial.stage in ("start", "import", "devices"):
        return "the set-up: it fails before the model is read"
    if blamed := precision_owner(fault, evidence):
        return blamed
    if isolated and isolated.anything_fails:
        return "the settings or the set-up: it fails whatever the model"
    if blamed := _the_model(fault, evidence, isolated) or _a_part_of_the_toolchain(fault, evidence, isolated):
        return blamed
    if trial.accuracy and trial.accuracy.by_rounding:
        return "the precision, and perhaps in nobody's code: rounding alone can move the outputs so far"
    if trial.kind == DECLINED:
        return ""  # a provider need not take every operator
    if evidence.of(OutOfBudget) and trial.verdict != "crash" and not (isolated or _what_helped(fault, evidence)):
        return ""  # the trials that would tell a refusal from a bug did not end
    known = known_error(fault)
    if known and known.blames in ("set-up", "driver") and not known.is_guess:
        return f"{known.owner}: {known.cause.rstrip('.')}"
    elsewhere = any(t.result == "same" and _is_other_runtime(t.remedies[0]) for t in evidence.about(fault, Tried))
    below = Narrator.of(target).owner(target, trial, elsewhere)
    is_sound = trial.accuracy or evidence.of(ReferenceRuns) or not fault.model.is_authored
    return below if is_sound else f"{below}. The model may be at fault too, as no reference was seen to run it"


def _the_model(fault: Fault, evidence: Evidence, isolated: Isolated | None) -> str | None:
    trial, target = fault.trial, fault.setup.target
    if trial.is_not_finite_in_fp32_too:
        return "the model, or its inputs: the FP32 reference on the CPU is not finite either"
    if isolated and isolated.is_invalid:
        return "the model: that part of it is not valid ONNX"
    if evidence.of(ReferenceFails):
        return "the model: the reference on the CPU fails too"
    if not target.toolchain.needs_static_shapes(target) or trial.stage == "read":
        return None
    crash = ", although the compiler should refuse that and not crash" if trial.verdict == "crash" else ""
    if any(_fixes_sizes(remedy, fault) for remedy in _what_helped(fault, evidence)):
        return f"the model: it has dynamic dimensions, which this device does not take{crash}"
    shifting = {node for found in evidence.of(DataDependent) for node in found.nodes}
    passes_without_them = (
        shifting and not isolated and any(remedy.moves_culprit for remedy in _what_helped(fault, evidence))
    )
    if passes_without_them or (isolated and shifting.intersection(isolated.nodes)):
        return f"the model: a shape in it depends on the data, which this device does not take{crash}"
    return None


def _a_part_of_the_toolchain(fault: Fault, evidence: Evidence, isolated: Isolated | None) -> str | None:
    target = fault.setup.target
    toolchain, helped = target.toolchain, _what_helped(fault, evidence)
    if fault.trial.stage == "read":
        return f"{Narrator.of(target).reader(target)}: it fails before any device is involved"
    if isolated and isolated.misread:
        return f"{Narrator.of(target).reader(target)}: the shape is wrong before any device is involved"
    optimizer, switched_off = Adviser.of(target).optimizer(target), evidence.about(fault, OptimizersFound)
    if optimizer and (switched_off or optimizer.off in helped):
        passes = [name for found in switched_off for name in found.passes]
        return (
            f"{optimizer.title}, in {' and '.join(passes)}" if passes else f"{optimizer.title}: it passes unoptimized"
        )
    if move := next(filter(_is_other_runtime, helped), None):
        return f"how the {toolchain.runtime} runtime is used: on the same release, the model passes if you {move.step}"
    return None


def _what_helped(fault: Fault, evidence: Evidence) -> list[Remedy]:
    """The single remedies with which the whole model passed, or failed in another way."""
    cures = [cure.remedies for cure in evidence.about(fault, Shipped)]
    steps = evidence.about(fault, Removed)
    kept = [step.remedies for step in steps if step.changed_the_failure or step.remedies[0].moves_culprit]
    return [remedies[0] for remedies in (*cures, *kept) if len(remedies) == 1]


def _fixes_sizes(remedy: Remedy, fault: Fault) -> bool:
    fixes_batch = isinstance(remedy, SetBatch) and not isinstance(fault.setup.variant.batch, int)
    return fixes_batch or (isinstance(remedy, FixShapes) and bool(remedy.sizes))


def _is_other_runtime(remedy: Remedy) -> bool:
    return isinstance(remedy, MoveTo) and list(remedy.changes) == ["runtime"]
