"""Is this machine's accelerator sound?"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from npudoctor.diagnosis import conclusions
from npudoctor.diagnosis.case import Case
from npudoctor.diagnosis.investigation import find_reproducer
from npudoctor.diagnosis.planner import Planner
from npudoctor.jobs.measuring import measurement
from npudoctor.jobs.session import Session, Show, session
from npudoctor.jobs.smoke_file import SmokeCase, read_cases
from npudoctor.models import quantized
from npudoctor.models.model import Model
from npudoctor.progress import Progress
from npudoctor.report.report import Measurement, Report
from npudoctor.settings import DEFAULT_MODEL, Options, Settings, describe_changes
from npudoctor.trials.trial import BRIEF_TIMING, Plan

LADDER = (DEFAULT_MODEL, "katago:b2c768nbt", "katago:b2c64tf", quantized.NAME)
_SLOWER = 1.25
_SLOWER_COMPILE, _COMPILE_NOISE_SECONDS = 1.5, 2


def smoke(
    sources: Sequence[str],
    given: dict[str, Any],
    out: Path,
    options: Options,
    progress: Progress,
    show: Show | None = None,
    baseline: Report | None = None,
    diagnose: bool = True,
) -> Report:
    cases = _cases(sources or LADDER, given)
    with session("smoke", out, [Path(case.source) for case in cases], options, progress, show) as current:
        report, planner = current.report, Planner(current.lab)
        models = {source: current.load(source) for source in dict.fromkeys(case.source for case in cases)}
        current.begin(cases[0].settings, cases)
        # Until it has run, each is a failure: nothing may be skipped silently.
        report.measurements = [
            Measurement(
                name=case.name, model=models[case.source].name, settings=case.shown, verdict="timeout", detail="not run"
            )
            for case in cases
        ]
        try:
            for index, case in enumerate(cases):
                report.measurements[index] = _measure(current, planner, models[case.source], case)
        finally:
            worst = _conclude(current)
            report.advice += changes_since(baseline, report) if baseline else []
        if cases[0].settings.offline:
            report.not_tested.append("Loading and inference: an offline compile uses no device, driver or firmware.")
        if worst is not None:
            _follow_up(current, planner, models[cases[worst].source], cases[worst].settings, diagnose)
    return current.report


def _cases(sources: Sequence[str], given: dict[str, Any]) -> list[SmokeCase]:
    cases: list[SmokeCase] = []
    for source in sources:
        if source.lower().endswith(".toml"):
            cases += read_cases(Path(source), given)
        else:
            cases.append(SmokeCase(Path(source).name, source, Settings().changed(given).checked(), {}))
    names = [case.name for case in cases]
    for case in cases:  # a baseline is matched by name
        if names.count(case.name) > 1:
            case.name += f" ({describe_changes(case.shown) or case.source})"
    return cases


def _measure(current: Session, planner: Planner, model: Model, case: SmokeCase) -> Measurement:
    def plan_for(settings: Settings) -> Plan:
        return replace(
            planner.whole(model.graph(settings, current.lab.store), settings, case.name), timing=BRIEF_TIMING
        )

    strict = case.settings.changed({"provider": case.settings.provider or "OpenVINOExecutionProvider"})
    trial, settings = current.first_trial(strict, plan_for)  # naming the provider forbids any stand-in
    row = measurement(case.name, model.name, case.shown, plan_for(settings), trial)
    row.expected = case.expected
    current.lab.progress.finding(f"{case.name}: {trial.verdict}")
    if trial.passed and case.expected != "pass":
        current.report.warnings.append(
            f"{case.name} was expected to {'fail' if case.expected == 'fail' else f'give {case.expected}'}, "
            "and passes now."
        )
    return row


def _conclude(current: Session) -> int | None:
    """The index of the row that decides the verdict: a failure first, then a missing device, then a timeout."""
    rows = current.report.measurements
    bad = [index for index, row in enumerate(rows) if not row.as_expected]
    if not bad:
        current.report.verdict = "pass"
        return None
    worst = min(bad, key=lambda index: {"unavailable": 1, "timeout": 2}.get(rows[index].verdict, 0))
    if trial := next((trial for trial in current.lab.trials if trial.id == rows[worst].trial), None):
        current.conclude(trial)
    return worst


def _follow_up(current: Session, planner: Planner, model: Model, settings: Settings, diagnose: bool) -> None:
    report = current.report
    if not report.failure or report.verdict == "unavailable":
        return
    trial = next(trial for trial in current.lab.trials if trial.id == report.failure.trial)
    current.focus_on(trial, settings)
    report.failure.summary = f"{trial.purpose}: {report.failure.summary}"
    report.failure.owner = conclusions.owner(report, settings)
    report.next_steps.append(f"`npudoctor check` on {model.name}, with the same options, looks for a workaround.")
    if diagnose:
        find_reproducer(Case(model, settings, trial, planner, report))


def changes_since(baseline: Report, report: Report) -> list[str]:
    before = {row.name: row for row in baseline.measurements}
    lines = [
        f"Changed since the baseline: {old} is now {new}."
        for key, new in report.ran_on.items()
        if (old := baseline.ran_on.get(key, new)) != new
    ]
    for row in report.measurements:
        if not (was := before.pop(row.name, None)):
            lines.append(f"New model: {row.name}.")
        elif was.verdict != row.verdict:
            kind = "Fixed" if row.verdict == "pass" else "New failure" if was.verdict == "pass" else "Fails differently"
            lines.append(f"{kind}: {row.name} went from {was.verdict} to {row.verdict}.")
        else:
            lines += _slowdowns(was, row)
    lines += [f"No longer tested: {name}." for name in before]
    return lines or ["Nothing changed since the baseline."]


def _slowdowns(was: Measurement, row: Measurement) -> list[str]:
    lines = []
    noise = max(was.spread or 0, row.spread or 0)
    if was.latency_ms and row.latency_ms and row.latency_ms > was.latency_ms * (_SLOWER + noise):
        lines.append(f"Slower: {row.name} takes {row.latency_ms:.2f} ms, from {was.latency_ms:.2f} ms.")
    if (
        was.compile_seconds
        and row.compile_seconds
        and row.compile_seconds > was.compile_seconds * _SLOWER_COMPILE + _COMPILE_NOISE_SECONDS
    ):
        lines.append(f"Slower: {row.name} compiles in {row.compile_seconds:.1f} s, from {was.compile_seconds:.1f} s.")
    return lines
