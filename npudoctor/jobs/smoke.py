"""Is this machine's accelerator sound?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from npudoctor.core.evidence import Evidence
from npudoctor.core.family import Model
from npudoctor.core.options import Options
from npudoctor.core.records import Measurement
from npudoctor.core.run_facts import Baseline, EarlierRun, Measured, SmokeFailed, Tallied
from npudoctor.defaults import DEFAULT_MODEL
from npudoctor.jobs.measuring import measurement
from npudoctor.jobs.session import Session, Show, run_session
from npudoctor.jobs.smoke_file import SmokeCase, at_each_size, read_cases
from npudoctor.progress import Progress
from npudoctor.report.assembly import rows_of
from npudoctor.report.report import Report
from npudoctor.search.baseline import ask_the_reference, first_trial, note_what_is_left
from npudoctor.search.case import Case
from npudoctor.search.inquiry import find_reproducer
from npudoctor.settings import Settings, changed, setup_of, validated, with_implied_fields
from npudoctor.text import as_unicode, describe_changes
from npudoctor.trials.order import BRIEF_TIMING

LADDER = (DEFAULT_MODEL, "katago:b2c768nbt", "katago:b2c64tf", "builtin:int8-convnet")
_MILDNESS = {"unavailable": 1, "timeout": 2}  # a failure decides the verdict before either of these


def smoke(
    sources: Sequence[str],
    given: dict[str, Any],
    out: Path,
    options: Options,
    progress: Progress,
    show: Show | None = None,
    baseline: Report | None = None,
    diagnose: bool = True,
    read: Sequence[Path] = (),
    outputs: Sequence[Path] = (),
) -> Report:
    """`read` and `outputs`: the files that the caller has read, and those that it will write."""
    entries = [one for entry in _entries(sources or LADDER, with_implied_fields(given)) for one in at_each_size(entry)]

    def job(session: Session) -> None:
        evidence = session.evidence
        models = {source: session.load(source) for source in dict.fromkeys(entry.source for entry in entries)}
        session.begin(setup_of(entries[0].settings), entries)
        runs: list[tuple[Case, Baseline]] = []
        try:
            for entry in entries:
                runs.append(_measure(session, models[entry.source], entry))
        finally:
            for entry in entries[len(runs) :]:  # nothing may be skipped silently
                model, shown = models[entry.source].name, entry.shown
                row = Measurement(name=entry.name, model=model, settings=shown, verdict="timeout", detail="not run")
                evidence.add(Measured(row))
            worst = _conclude(evidence, runs)
            if baseline:
                evidence.add(EarlierRun(baseline.measurements, baseline.ran_on))
        if worst and worst[1].trial.failed:
            case, run = worst
            evidence.add(SmokeFailed(case.model))
            if diagnose and run.trial.reached_the_model:
                ask_the_reference(case, fault := run.as_fault())
                find_reproducer(case, fault, session.files)

    files = [*map(Path, sources), *(Path(entry.source) for entry in entries), *read]
    return run_session("smoke", out, files, options, progress, show, job, outputs)


def _entries(sources: Sequence[str], given: dict[str, Any]) -> list[SmokeCase]:
    cases: list[SmokeCase] = []
    for source in sources:
        if source.lower().endswith(".toml"):
            cases += read_cases(Path(source), given)
        else:
            cases.append(SmokeCase(as_unicode(Path(source).name), source, validated(changed(Settings(), given)), {}))
    names = [case.name for case in cases]
    for case in cases:  # a baseline is matched by name
        if names.count(case.name) > 1:
            case.name += f" ({describe_changes(case.shown) or case.source})"
    return cases


def _measure(session: Session, model: Model, entry: SmokeCase) -> tuple[Case, Baseline]:
    setup = setup_of(entry.settings)
    case = session.case(model, setup)
    timing = BRIEF_TIMING if setup.target.reach == "run" else None
    demanding = partial(replace, timing=timing, all_on_target=True)
    run = first_trial(case, setup, entry.name, demanding, may_stand_in=False)
    case.evidence.add(Measured(measurement(entry.name, entry.shown, run, entry.expected)))
    if run.trial.verdict != "unavailable":
        note_what_is_left(case, setup)
    return case, replace(run, name=entry.name)


def _conclude(evidence: Evidence, runs: Sequence[tuple[Case, Baseline]]) -> tuple[Case, Baseline] | None:
    """Returns the run that decides the verdict, if one does."""
    rows = rows_of(evidence)
    bad = [run for run, row in zip(runs, rows, strict=False) if not row.as_expected]
    if not bad:
        evidence.add(Tallied("pass" if len(runs) == len(rows) else "timeout"))
        return None
    worst = min(bad, key=lambda run: _MILDNESS.get(run[1].trial.verdict, 0))
    evidence.add(worst[1])
    return worst
