"""What is the smallest graph that fails in the same way?"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from npudoctor.core.options import Options
from npudoctor.jobs.output_files import guard_output
from npudoctor.jobs.session import Session, Show, run_session
from npudoctor.progress import Progress
from npudoctor.report.conclusions.faults import reproducer_of
from npudoctor.report.report import Report
from npudoctor.search.baseline import first_trial, require_readable
from npudoctor.search.case import Case
from npudoctor.search.diagnosis import find_reproducer
from npudoctor.search.evidence import Baseline
from npudoctor.search.inquiry import reached_the_model
from npudoctor.search.records import Reproducer
from npudoctor.settings import Settings, setup_of
from npudoctor.text import count
from npudoctor.toolchains.command import checker

_TRIES = 3  # before saying that it does not fail
_CHEAP_SECONDS = 30


def reduce(
    source: str,
    settings: Settings,
    path: Path,
    out: Path,
    options: Options,
    progress: Progress,
    show: Show | None = None,
    command: Sequence[str] = (),
    inputs: Path | None = None,
    read: Sequence[Path] = (),
) -> Report:
    """`read`: the files that the settings came from."""
    given = [Path(file) for file in (source, inputs, *read, *command) if file]
    guard_output(path, given)

    def job(session: Session) -> None:
        bench, setup = session.bench, setup_of(settings)
        if command:
            setup = replace(setup, target=checker(command))
        bench.lab.prepare(setup)
        case = Case(bench, session.load(source), setup.variant, inputs)
        guard_output(path, case.model.files, case.graph(setup.variant).format.suffix)
        require_readable(case, setup)
        session.begin(setup, command)
        first = first_trial(case, setup, diagnosis="none" if command else "expected")
        baseline, tries = _until_it_fails(case, first)
        bench.evidence.add(baseline)
        if baseline.trial.passed:
            bench.remark("advice", f"The model does not fail, in {count(tries, 'run')}, so there is nothing to reduce.")
        elif baseline.trial.failed and reached_the_model(baseline.trial):
            if tries > 1:
                bench.remark("warnings", f"The failure is flaky: it showed only in run {tries} of the whole model.")
            find_reproducer(case, fault := baseline.as_fault(), path, asks_reference=not command)
            bench.remark("advice", *_about(reproducer_of(fault, bench.evidence), path))

    return run_session("reduce", out, given, replace(options, dumps=False), progress, show, job, [path])


def _until_it_fails(case: Case, baseline: Baseline) -> tuple[Baseline, int]:
    trial, tries = baseline.trial, 1
    while trial.passed and tries < _TRIES and trial.seconds < _CHEAP_SECONDS:
        trial, tries = case.run(replace(case.whole(baseline.setup), repeat=-tries)), tries + 1
    return replace(baseline, trial=trial), tries


def _about(found: Reproducer | None, path: Path) -> list[str]:
    if not found:
        return ["No smaller graph was seen to fail, so nothing was written."]
    weights = "synthetic weights" if found.synthetic_weights else "the model's own weights"
    lines = [f"Wrote {path}: {count(found.nodes, 'node')} of {found.model_nodes:,}, with {weights}."]
    if found.runs:
        minimal = " No single node can go." if found.minimal else ""
        lines.append(f"It failed in {found.failures} of {found.runs} fresh runs.{minimal}")
    if found.passing:
        lines.append(f"{Path(found.passing).name} passes: {found.passing_change}.")
    return lines + [str(limit) for limit in found.thresholds if not limit.passed]
