"""What inputs a verdict rests on, and at which scales it holds."""

from npudoctor.core.evidence import Evidence
from npudoctor.core.fault_facts import Cure
from npudoctor.core.run_facts import Baseline, FileWritten, InputsChosen
from npudoctor.numerics.feeder import UNSEEN
from npudoctor.report.conclusions.sections import Statements
from npudoctor.report.findings import InputsUsed


def inputs_used(evidence: Evidence) -> InputsUsed | None:
    """The scales are those of the file that `fix` wrote, or else of the model as it came."""
    if not (chosen := evidence.last(InputsChosen)):
        return None
    if chosen.is_given:
        return InputsUsed(source="given", feeds=chosen.feeds)
    subject = evidence.last(FileWritten) or evidence.last(Baseline)
    accuracy = subject.trial.accuracy if subject and subject.trial.passed else None
    if isinstance(subject, FileWritten) and (cure := evidence.last(Cure)) and cure.plan.chain:
        accuracy = cure.agreement  # a part's own trial says nothing of the whole
    others = {scale: problem for scale, problem in accuracy.scales.items() if scale != UNSEEN} if accuracy else {}
    likely = chosen.scales or (["ordinary values"] if any(others.values()) else [])
    held = [*likely, *(scale for scale, problem in others.items() if not problem)]
    return InputsUsed(
        source="made-up",
        feeds=chosen.feeds,
        kinds=dict(chosen.meanings),
        scales=held if accuracy and accuracy.compared else [],
        wrong_at={scale: problem for scale, problem in others.items() if problem},
    )


def about_scales(evidence: Evidence) -> Statements:
    used = inputs_used(evidence)
    for scale, problem in used.wrong_at.items() if used else ():
        advice = "The model does not seem to be made for those. If yours are such, test with them: `npudoctor record`"
        yield "warnings", f"With {scale}, {problem}. {advice}."
