"""Tells the user what is found, as it is found."""

from collections.abc import Sequence
from pathlib import Path

from npudoctor.core.evidence import Fact, Fault
from npudoctor.core.fault_facts import LikelyCures, Shipped
from npudoctor.core.remedies import name_of
from npudoctor.core.run_facts import Baseline, Measured, MovedAside
from npudoctor.progress import Progress
from npudoctor.report import folder
from npudoctor.report.bundle import DUMP_NOTICE
from npudoctor.report.conclusions.command_words import moved_aside
from npudoctor.report.conclusions.outcomes import in_words
from npudoctor.report.conclusions.statements import statements
from npudoctor.report.conclusions.workarounds import of_shipped
from npudoctor.report.report import Report

_MOST_LEFT_OUT = 3


def narrate(item: Fact, progress: Progress, goes_on_after_a_cure: bool) -> None:
    for section, text in statements(item):
        if section in ("causes", "places"):
            progress.interim(text)
    match item:
        case Baseline(trial=trial, model=model) if model and trial.passed:
            has_inferred = trial.stage not in ("compile", "emulate")
            progress.interim("The model compiles and infers." if has_inferred else "The model compiles.")
        case Baseline(trial=trial, model=model, name="") if model:
            progress.interim(in_words(trial))
        case Fault(applied=applied) if applied:
            progress.interim(f"With {applied[-1].name}, it still fails. {in_words(item.trial)}")
        case LikelyCures(candidates=candidates):
            progress.interim(f"Likely cures, not yet verified: {'; '.join(map(name_of, candidates))}.")
        case Shipped(fault=fault) if not fault.timing:
            found = of_shipped(item)
            progress.interim(
                f"{'Verified' if found.verified else 'Unverified'} workaround: {found.summary}",
                is_awaited=goes_on_after_a_cure,
            )
        case MovedAside():
            progress.finding(moved_aside(item))
        case Measured(row) if row.trial is not None:
            progress.interim(f"{row.name}: {row.verdict}")


def tell_what_was_written(report: Report, out: Path, left_out: Sequence[str], progress: Progress) -> None:
    if report.failure and report.failure.library:
        progress.finding(f"The {report.failure.kind} is in {report.failure.library}.")
    progress.finding(f"Report: {out / 'report.html'}")
    if report.failure and report.verdict != "unavailable":
        progress.finding(
            f"For a bug report, paste issue.md and attach {folder.BUNDLE}, from that folder. Nothing was uploaded."
        )
        reproducers = filter(None, (fault.details for fault in report.faults))
        if any(not (found.synthetic_weights or found.withheld) for found in reproducers):
            progress.finding("A reproducer in the bundle has a part of the model's own weights.")
        for what in left_out[:_MOST_LEFT_OUT]:
            progress.finding(f"The bundle leaves out {what}.")
    if any(dump.path for dump in report.dumps):
        progress.finding(f"{DUMP_NOTICE} {folder.BUNDLE_WITHOUT_DUMPS} has none.")
