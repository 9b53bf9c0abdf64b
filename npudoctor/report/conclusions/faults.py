"""The list of faults, each with its reproducer and its remedy."""

from npudoctor.core.family import Audience
from npudoctor.core.remedies import Remedies
from npudoctor.report.conclusions.blame import owner
from npudoctor.report.findings import FaultFound
from npudoctor.search import evidence as seen
from npudoctor.search.evidence import Evidence, Fault
from npudoctor.search.records import Reproducer
from npudoctor.search.wording import in_words


def distinct_faults(evidence: Evidence) -> list[list[Fault]]:
    """Groups each fault with those after it that turned out to be the same: one message, at the same nodes."""
    groups: list[list[Fault]] = []
    baseline = evidence.last(seen.Baseline)
    faults = evidence.of(Fault)
    if not faults and baseline and baseline.model and baseline.trial.failed:
        faults = [baseline.as_fault()]
    for fault in faults:
        if groups and _is_same(groups[-1][-1], fault, evidence):
            groups[-1].append(fault)
        else:
            groups.append([fault])
    return groups


def fault_found(group: list[Fault], evidence: Evidence) -> FaultFound:
    first, saved = group[0], reproducer_of(group[0], evidence)
    operators = [operator for found in evidence.about(first, seen.Isolated) for _, operator in found.nodes]
    return FaultFound(
        kind=first.trial.kind,
        summary=in_words(first.trial),
        operators=operators,
        reproducer=saved.path if saved else None,
        remedy=_remedy(group[-1], evidence),
        stage=first.trial.stage,
        owner=owner(first, evidence),
        trial=first.trial.id,
        details=saved,
    )


def reproducer_of(fault: Fault, evidence: Evidence) -> Reproducer | None:
    return next((saved.reproducer for saved in reversed(evidence.about(fault, seen.ReproducerSaved))), None)


def _is_same(earlier: Fault, later: Fault, evidence: Evidence) -> bool:
    cuts = [[found.nodes for found in evidence.about(fault, seen.Isolated)] for fault in (earlier, later)]
    return earlier.trial.signature == later.trial.signature and bool(cuts[0]) and cuts[0] == cuts[1]


def _remedy(fault: Fault, evidence: Evidence) -> str | None:
    removed = [
        step.remedies for step in evidence.about(fault, seen.Removed) if step.changed_the_failure or step.cured_the_cut
    ]
    cures = [cure for cure in evidence.about(fault, seen.Cure) if cure.remedies[0].route != "device"]
    cures.sort(key=lambda cure: Audience.of(fault.model).routes.index(cure.remedies[0].route))
    if known := [*removed, *(cure.remedies for cure in cures)]:
        return _in_words(known[0])
    return "leave that part of the model to the CPU" if evidence.about(fault, seen.SplitFound) else None


def _in_words(remedies: Remedies) -> str:
    return " and ".join(remedy.described for remedy in remedies)
