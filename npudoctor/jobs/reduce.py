"""What is the smallest graph that fails in the same way?"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from npudoctor.core.options import Options
from npudoctor.core.run_facts import Baseline, Reduced
from npudoctor.jobs.output_files import guard_output
from npudoctor.jobs.session import Session, Show, run_session
from npudoctor.progress import Progress
from npudoctor.report.conclusions.faults import reproducer_of
from npudoctor.report.report import Report
from npudoctor.search.baseline import ask_the_reference, first_trial
from npudoctor.search.case import Case
from npudoctor.search.inquiry import find_reproducer
from npudoctor.settings import Settings, setup_of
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
    inputs: Sequence[Path] = (),
    read: Sequence[Path] = (),
) -> Report:
    """`read`: the files that the settings came from."""
    given = [Path(source), *inputs, *read, *map(Path, filter(None, command))]
    guard_output(path, given)

    def job(session: Session) -> None:
        setup = setup_of(settings)
        if command:
            setup = replace(setup, target=checker(command))
        session.lab.prepare(setup)
        case = session.case(session.load(source), setup, inputs)
        session.begin(setup, command)
        session.take_over(path, case, setup)
        first = first_trial(case, setup, diagnosis="none" if command else "expected")
        baseline, tries = _until_it_fails(case, first)
        case.evidence.add(baseline)
        if baseline.trial.passed:
            case.evidence.add(Reduced(tries, False, path))
        elif baseline.trial.failed and baseline.trial.reached_the_model:
            fault = baseline.as_fault()
            if not command:
                ask_the_reference(case, fault)
            find_reproducer(case, fault, session.files, path)
            case.evidence.add(Reduced(tries, True, path, reproducer_of(fault, case.evidence)))

    return run_session("reduce", out, given, replace(options, dumps=False), progress, show, job, [path])


def _until_it_fails(case: Case, baseline: Baseline) -> tuple[Baseline, int]:
    trial, tries = baseline.trial, 1
    while trial.passed and tries < _TRIES and trial.seconds < _CHEAP_SECONDS:
        trial, tries = case.run(replace(case.whole(baseline.setup), repeat=-tries)), tries + 1
    return replace(baseline, trial=trial), tries
