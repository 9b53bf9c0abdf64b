"""Builds the report, once, from the evidence. Nothing here runs a trial or changes anything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import msgspec

from npudoctor.core.evidence import AboutFault, Evidence
from npudoctor.core.fault_facts import Isolated, Shipped, Tried
from npudoctor.core.profiler import without_profile
from npudoctor.core.records import Checked, Measurement
from npudoctor.core.remedies import FixShapes, Remedies
from npudoctor.core.run_facts import (
    Baseline,
    CutShort,
    EarlierRun,
    FileWritten,
    FirstTrial,
    HeadroomMeasured,
    LayerErrors,
    Loaded,
    Measured,
    ProgramRan,
    ReleasesTried,
    Requested,
    SizesChosen,
    Tallied,
)
from npudoctor.core.speed_facts import Profiled
from npudoctor.core.toolchain import Narrator
from npudoctor.core.trial import Trial
from npudoctor.graph.placement import Stretch, stretches
from npudoctor.host.event_parsing import Event
from npudoctor.host.facts import Check
from npudoctor.report.conclusions import verdict
from npudoctor.report.conclusions.changes import changes_since
from npudoctor.report.conclusions.experiments import experiments
from npudoctor.report.conclusions.faults import distinct_faults, fault_found
from npudoctor.report.conclusions.fp16_words import precision_found
from npudoctor.report.conclusions.inputs import about_scales, inputs_used
from npudoctor.report.conclusions.outcomes import in_words
from npudoctor.report.conclusions.picture import picture
from npudoctor.report.conclusions.sections import Section
from npudoctor.report.conclusions.spellings import faster_file, spellings
from npudoctor.report.conclusions.statements import statements
from npudoctor.report.conclusions.usage import usage
from npudoctor.report.conclusions.workarounds import workarounds
from npudoctor.report.findings import Failure, FaultFound, ModelFacts
from npudoctor.report.report import Report
from npudoctor.supervisor.dumps import Dump


@dataclass(frozen=True)
class Surroundings:
    """What the report says of the run, apart from what the trials showed."""

    tool: str
    command: str
    created: str
    trials: Sequence[Trial]
    environment: Sequence[Check]
    variables: Mapping[str, str]
    events: Sequence[Event]
    packages: Sequence[str]
    strict: bool = False


def build_report(evidence: Evidence, around: Surroundings) -> Report:
    baseline, tallied, rows = evidence.last(Baseline), evidence.last(Tallied), rows_of(evidence)
    subject = baseline or evidence.last(Requested)
    faults = [fault_found(group, evidence) for group in distinct_faults(evidence)]
    ways, said = faster_file(evidence) or workarounds(evidence), _sections(evidence)
    if baseline and baseline.model and baseline.trial.failed and not ways:
        said["next_steps"] = [*verdict.with_no_workaround(baseline, evidence), *said["next_steps"]]
    if remembered := sum(trial.remembered for trial in around.trials):
        said["notes"].append(
            f"{remembered} of the trials were remembered from an earlier run. --no-cache runs them anew."
        )
    written, releases = evidence.last(FileWritten), evidence.last(ReleasesTried)
    layers, cut_short = evidence.last(LayerErrors), evidence.last(CutShort)
    outcome = baseline.trial.verdict if baseline else "timeout"
    report = Report(
        verdict=tallied.verdict if tallied else outcome,
        checked=_checked(evidence),
        sizes=verdict.fixed_sizes(baseline, evidence) if baseline else {},
        inputs=None if rows else inputs_used(evidence),
        failure=_failure(baseline, faults, evidence) if baseline and not baseline.trial.passed else None,
        ran_on=ran_on(evidence),
        faults=faults,
        reproducer=faults[0].details if faults else None,
        workarounds=ways,
        fixed=written.path if written else None,
        experiments=experiments(evidence),
        releases=releases.releases if releases else None,
        accuracy=baseline.trial.accuracy if baseline and not rows else None,
        placement=placed.placement if (placed := _placed(evidence)) and not rows else None,
        precision=precision_found(evidence),
        headroom=[found.headroom for found in evidence.of(HeadroomMeasured)],
        layer_errors=list(layers.layers) if layers else [],
        model_map=_model_map(evidence),
        picture=picture(evidence),
        usage=usage(evidence),
        **said,
        objections=objections(evidence) if around.strict else [],
        tool=around.tool,
        command=around.command,
        created=around.created,
        interrupted=cut_short is not None,
        bug=repr(cut_short.bug) if cut_short and cut_short.bug else None,
        models=[ModelFacts(f.model.name, f.model.description, f.model.sha256) for f in evidence.of(Loaded)],
        settings=subject.setup.flat() if subject and evidence.of(Loaded) else {},
        packages=" ".join(around.packages),
        issue_form=list(Narrator.of(subject.setup.target).issue_form) if subject else [],
        measurements=rows,
        profile=next((found.profile for found in evidence.of(Profiled) if not found.is_after), None),
        profile_after=next((found.profile for found in evidence.of(Profiled) if found.is_after), None),
        spellings=spellings(evidence),
        trials=list(map(without_profile, around.trials)),
        environment=list(around.environment),
        variables=dict(around.variables),
        events=list(around.events),
    )
    return (_without_false_timeouts(report) if cut_short else report).storable()


def _without_false_timeouts(report: Report) -> Report:
    """What an interruption kept from ending was not tested. It did not run out of time."""
    rows = [
        msgspec.structs.replace(row, verdict="unavailable") if row.verdict == "timeout" and row.trial is None else row
        for row in report.measurements
    ]
    is_untested = report.verdict == "timeout" and not report.failure
    return msgspec.structs.replace(report, verdict="unavailable" if is_untested else report.verdict, measurements=rows)


def with_dumps(report: Report, dumps: Sequence[Dump]) -> Report:
    """Returns the report with the dumps, which are taken after its verdict and advice were shown."""
    failure = report.failure
    for dump in dumps:
        if failure and dump.signature == failure.signature and dump.library:
            failure = msgspec.structs.replace(failure, library=dump.library, kind=dump.kind or failure.kind)
    return msgspec.structs.replace(report, dumps=list(dumps), failure=failure)


def _sections(evidence: Evidence) -> dict[str, Any]:
    """Each section's sentences, once each. With several faults, the causes are grouped and numbered."""
    groups, baseline = distinct_faults(evidence), evidence.last(Baseline)
    numbers = {fault: number for number, group in enumerate(groups, 1) for fault in group}
    repeats = {fault for group in groups for fault in group[1:]}
    lines = [(0, *statement) for statement in verdict.about_baseline(baseline)] if baseline else []
    if (placed := _placed(evidence)) and placed.passed and placed.placement and not evidence.of(Measured):
        lines += [(0, *said) for said in verdict.about_placement(placed.placement, bool(evidence.of(FileWritten)))]
    lines += [(0, *said) for said in about_scales(evidence)]
    serves_its_own_sizes = any(found.plan.served for found in evidence.of(Shipped))
    for item in evidence:
        if isinstance(item, SizesChosen) and serves_its_own_sizes:
            continue
        if isinstance(item, Isolated) and item.fault in repeats:
            continue
        number = numbers.get(item.fault, 0) if isinstance(item, AboutFault) else 0
        lines += [(number, *statement) for statement in statements(item)]
    for earlier in evidence.of(EarlierRun):
        lines += [(0, "advice", text) for text in changes_since(earlier, rows_of(evidence), ran_on(evidence))]
    sections: dict[str, Any] = {section: [] for section in get_args(Section)}
    for number, section, text in sorted(dict.fromkeys(lines), key=lambda line: line[0]):
        is_cause = section in ("causes", "places")
        numbered = f"Fault {number}: {text}" if is_cause and number and len(groups) > 1 else text
        sections["causes" if is_cause else section].append(numbered)
        if section == "places":
            sections["places"].append(numbered)
    sections["tabled"] = sections.pop("places")
    return sections


def rows_of(evidence: Evidence) -> list[Measurement]:
    return [found.row for found in evidence.of(Measured)]


def _failure(baseline: Baseline, faults: Sequence[FaultFound], evidence: Evidence) -> Failure:
    trial, reached = baseline.trial, evidence.last(ProgramRan)
    return Failure(
        stage=(reached.explained.stage or "run") if reached and reached.explained else trial.stage,
        kind=trial.kind,
        summary=f"{baseline.name}: {in_words(trial)}" if baseline.name else in_words(trial),
        status=trial.status,
        lines=trial.lines,
        signature=trial.signature,
        trial=trial.id,
        owner=faults[0].owner if faults else "",
    )


def _checked(evidence: Evidence) -> Checked | None:
    if rows := rows_of(evidence):
        depths = [row.checked for row in rows if row.checked]
        passed = (tallied := evidence.last(Tallied)) and tallied.verdict == "pass"
        return min(depths, key=get_args(Checked).index) if depths and passed else None
    if written := evidence.last(FileWritten):
        return verdict.checked(written.trial)
    baseline = evidence.last(Baseline)
    return verdict.checked(baseline.trial) if baseline and baseline.model else None


def ran_on(evidence: Evidence) -> dict[str, str]:
    """Returns the target, and the releases, device and compiler that really ran."""
    baseline, tallied, requested = evidence.last(Baseline), evidence.last(Tallied), evidence.last(Requested)
    subject, facts = baseline or requested, dict[str, str]()
    if subject:
        facts["target" if evidence.of(Loaded) else "program"] = subject.setup.target.label
    if tallied and tallied.label:
        facts["target"] = tallied.label
    for first in [baseline] if baseline else evidence.of(FirstTrial):
        facts |= Narrator.of(first.setup.target).ran_on(first.setup.target, first.trial)
    return facts


def _placed(evidence: Evidence) -> Trial | None:
    """The trial whose placement is reported: of the file that `fix` wrote, or else of the model as it came.

    A provider that needs static shapes declines everything without them, which says nothing of the operators.
    """
    if written := evidence.last(FileWritten):
        return written.trial
    only_static = (
        step.trial
        for step in evidence.of(Tried)
        if step.fault.number == 1 and not step.on_cut and step.trial.placement and _only_fixes_shapes(step.remedies)
    )
    baseline = evidence.last(Baseline)
    return next(only_static, baseline.trial if baseline else None)


def _only_fixes_shapes(remedies: Remedies) -> bool:
    return all(isinstance(remedy, FixShapes) and not remedy.left_open for remedy in remedies)


def _model_map(evidence: Evidence) -> list[Stretch]:
    if chains := [
        found.plan.chain for found in evidence.of(Shipped) if found.plan.chain and found.plan.chain.on_target
    ]:
        return stretches(chains[-1].on_target)
    return trial.model_map if (trial := _placed(evidence)) else []


def objections(evidence: Evidence) -> list[str]:
    """Returns what --strict holds against a pass."""
    baseline, tallied, written = evidence.last(Baseline), evidence.last(Tallied), evidence.last(FileWritten)
    if not (written or (tallied.verdict == "pass" if tallied else baseline and baseline.trial.passed)):
        return []
    firsts, placed = evidence.of(FirstTrial), None if evidence.of(Measured) else _placed(evidence)
    leaves_work = placed and placed.passed and placed.placement and placed.placement.declined
    is_warned = (
        leaves_work
        or any(about_scales(evidence))
        or any(fact.warns for fact in evidence)
        or (baseline and verdict.caveats(baseline))
    )
    trials = [written.trial] if written else [first.trial for first in firsts if first.trial.passed]
    is_unsure = any(first.setup.target.infers for first in firsts) and any(
        verdict.checked(t) != "compare" for t in trials
    )
    reasons = {"there is a warning": is_warned, "not every output could be compared": is_unsure}
    return [reason for reason, holds in reasons.items() if holds]
