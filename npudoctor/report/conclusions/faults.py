"""The list of faults, each with its reproducer and its remedy."""

from npudoctor.core.evidence import Evidence, Fault
from npudoctor.core.family import Audience
from npudoctor.core.fault_facts import Cure, HarmedByFp16, Isolated, Removed, ReproducerSaved, Shipped
from npudoctor.core.records import Reproducer
from npudoctor.core.remedies import FixShapes, Remedies
from npudoctor.core.run_facts import Baseline
from npudoctor.core.trial import DECLINED
from npudoctor.report.conclusions.blame import owner
from npudoctor.report.conclusions.fault_words import place_of
from npudoctor.report.conclusions.outcomes import in_words
from npudoctor.report.findings import FaultFound
from npudoctor.text import listed

_MOST_BLAMED = 8


def distinct_faults(evidence: Evidence) -> list[list[Fault]]:
    """Groups each fault with those after it that turned out to be the same: one message, at the same nodes."""
    groups: list[list[Fault]] = []
    baseline = evidence.last(Baseline)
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
    operators = [name for found in evidence.about(first, Isolated) for _, name in (*found.nodes, *found.inner)]
    harms = [harm for found in evidence.about(first, HarmedByFp16) if found.harms for harm in found.harms.nodes]
    operators = operators or [harm.operator for harm in harms]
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
        place=next((place_of(found) for found in evidence.about(first, Isolated) if not found.anything_fails), ""),
        brief=_brief(first, operators, evidence),
    )


def reproducer_of(fault: Fault, evidence: Evidence) -> Reproducer | None:
    return next((saved.reproducer for saved in reversed(evidence.about(fault, ReproducerSaved))), None)


def _is_same(earlier: Fault, later: Fault, evidence: Evidence) -> bool:
    cuts = [[found.nodes for found in evidence.about(fault, Isolated)] for fault in (earlier, later)]
    return earlier.trial.signature == later.trial.signature and bool(cuts[0]) and cuts[0] == cuts[1]


def _remedy(fault: Fault, evidence: Evidence) -> str | None:
    removed = [
        step.remedies for step in evidence.about(fault, Removed) if step.changed_the_failure or step.cured_the_cut
    ]
    cures = [cure for cure in evidence.about(fault, Shipped) if cure.stays_on_target]
    routes = Audience.of(fault.model).routes
    cures.sort(key=lambda cure: (not isinstance(cure, Cure), routes.index(cure.remedies[0].route)))
    return next(map(_in_words, [*removed, *(cure.remedies for cure in cures)]), None)


def _in_words(remedies: Remedies) -> str:
    return " and ".join(remedy.described for remedy in remedies)


def _brief(fault: Fault, operators: list[str], evidence: Evidence) -> str:
    """A few words for a matrix's cell. A cut that is still large blames nothing."""
    trial, place = fault.trial, f"at {listed(operators)}" if 0 < len(operators) <= _MOST_BLAMED else ""
    if trial.accuracy and trial.accuracy.errors and trial.kind == "wrong-values":
        return f"{trial.accuracy.worst:.1%} off {place}".strip()
    kept = [step.remedies for step in evidence.about(fault, Removed)] + [
        c.remedies for c in evidence.about(fault, Shipped)
    ]
    if any(isinstance(remedies[0], FixShapes) for remedies in kept):
        return "needs static shapes"
    if trial.kind == DECLINED and trial.placement:
        return f"declines {listed([entry.operator for entry in trial.placement.declined])}"
    return place
