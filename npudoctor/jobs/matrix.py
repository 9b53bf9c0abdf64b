"""Where does it run? Each cell is a brief check, with a report of its own."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from npudoctor import __version__
from npudoctor.core.evidence import Fault
from npudoctor.core.family import Model
from npudoctor.core.installer import Installer
from npudoctor.core.options import Options
from npudoctor.core.run_files import RunFiles
from npudoctor.core.strategy import Goal, Strategy, Turn
from npudoctor.core.toolchain import Inspector
from npudoctor.errors import InputError, UnavailableError
from npudoctor.families.loading import load_model
from npudoctor.host.machine import machine_checks
from npudoctor.host.sleep import awake_seconds, staying_awake
from npudoctor.jobs import environment
from npudoctor.jobs.check import open_case, take_baseline
from npudoctor.jobs.matrix_cells import cells_of, read_cells
from npudoctor.jobs.session import Session, Show, run_session
from npudoctor.progress import Progress
from npudoctor.report import folder
from npudoctor.report.findings import Cell, Failure, ModelFacts
from npudoctor.report.folder_lock import locked
from npudoctor.report.report import Report
from npudoctor.search.baseline import ask_the_reference, other_batches
from npudoctor.search.case import Case
from npudoctor.settings import Request, Settings, changed, setup_of, target_fields, validated
from npudoctor.strategies import shapes
from npudoctor.supervisor.outcome import Verdict
from npudoctor.text import model_stem

MOST_CELLS = 2000
_FAIR_SHARES = 2  # of the time that is left, for one cell's culprit; cells that pass leave theirs


@dataclass(frozen=True)
class _Pairing:
    source: str
    model: Model
    target: str
    settings: Settings
    folder: str  # within the output folder


def matrix(
    sources: Sequence[str],
    targets: Sequence[str],
    given: Mapping[str, Any],
    merged: Sequence[Path],
    out: Path,
    options: Options,
    progress: Progress,
    show: Show | None = None,
    diagnose: bool = True,
    outputs: Sequence[Path] = (),
) -> Report:
    """Tests each model on each target, adds the cells of the `merged` reports, and writes the table into `out`.

    With no `targets`, it takes those that need no download. `outputs` are files that the caller will write.
    """
    earlier = [msgspec.structs.replace(cell, page=None) for path in merged for cell in read_cells(path)]
    models = {source: load_model(source, progress) for source in dict.fromkeys(sources)}
    pairings = list(_pairings(models, targets, given, progress))
    if len(earlier) + len(pairings) > MOST_CELLS:
        raise InputError(f"A matrix has at most {MOST_CELLS:,} cells. Give fewer models, targets or reports.")
    inputs = [*merged, *(file for model in models.values() for file in model.files)]
    with locked(out), staying_awake():
        files = RunFiles(out)
        files.declare(inputs, outputs)
        folder.claim_for_matrix(out, files)
        cells, deadline = list[Cell](), awake_seconds() + options.budget
        try:
            for number, pairing in enumerate(pairings, 1):
                progress.phase(f"{number} of {len(pairings)}: {pairing.model.name} on {pairing.target}")
                left = replace(options, budget=deadline - awake_seconds())
                share = min(1, _FAIR_SHARES / (len(pairings) - len(cells))) if diagnose else 0
                cells.append(_test(pairing, out, inputs, left, progress, share))
                progress.finding(cells[-1].summary)
        finally:
            not_run = [_untested(pairing, "timeout", "it was not run") for pairing in pairings[len(cells) :]]
            report = _report([*cells, *not_run, *earlier], interrupted=bool(not_run)).storable()
            if show:
                show(report)
            folder.write_matrix(out, files, report)
            progress.finding(f"Report: {out / 'report.html'}. The table in Markdown: {out / folder.MATRIX}")
    return report


def _pairings(
    models: Mapping[str, Model], targets: Sequence[str], given: Mapping[str, Any], progress: Progress
) -> Iterator[_Pairing]:
    if models and not targets:
        with progress.task("Looking for the targets that need no download"):
            targets = [target.name for target in environment.targets() if target.usable]
    settings = {name: validated(changed(Settings(), target_fields(name) | dict(given))) for name in targets}
    distinct: list[str] = []
    for name in settings:
        if twin := next((other for other in distinct if settings[other] == settings[name]), None):
            progress.finding(f"{name} is the same target as {twin}, so they share a column.")
        else:
            distinct.append(name)
    for number, ((source, model), name) in enumerate(itertools.product(models.items(), distinct), 1):
        yield _Pairing(source, model, name, settings[name], f"cells/{number}-{model.stem}-{model_stem(name)}")


def _test(
    pairing: _Pairing, out: Path, inputs: Sequence[Path], options: Options, progress: Progress, share: float
) -> Cell:
    """`share`: how much of the budget may go to a diagnosis. With 0 there is none."""

    def job(session: Session) -> None:
        case, setup = open_case(session, pairing.source, Request(pairing.settings), None)
        baseline = take_baseline(case, setup, will_diagnose=False)
        if baseline.trial.passed and share and (failing := other_batches(case, baseline.setup)):
            case.evidence.add(baseline := failing)
        if baseline.trial.failed and share and baseline.trial.reached_the_model:
            with case.lab.budget.at_most(share):
                _name_culprits(session, case, baseline.as_fault())

    if options.budget <= 0:
        return _untested(pairing, "timeout", "the run's time was up; a larger --budget goes further")
    try:
        report = run_session("check", out / pairing.folder, inputs, options, _Quiet(progress), None, job)
    except (InputError, UnavailableError) as error:  # such as a file that this target cannot read
        progress.finding(str(error))
        return _untested(pairing, "unavailable", str(error))
    return cells_of(report, pairing.source, f"{pairing.folder}/report.html")[0]


def _name_culprits(session: Session, case: Case, fault: Fault) -> None:
    ask_the_reference(case, fault)
    session.engine(case, Goal(), [Strategy(shapes.where_needed, Turn.OBVIOUS)]).name_culprits(fault)


def _untested(pairing: _Pairing, verdict: Verdict, why: str) -> Cell:
    model, target = pairing.model, setup_of(pairing.settings).target
    report = Report(
        command="check",
        verdict=verdict,
        failure=Failure(stage="start", kind=verdict, summary=why),
        models=[ModelFacts(model.name, model.description, model.sha256)],
        settings=setup_of(pairing.settings).flat(),
        packages=" ".join(Installer.of(target).pip_packages(target)),
        environment=[*machine_checks(), *Inspector.of(target).hardware(target).checks],
    )
    return cells_of(report, pairing.source)[0]


def _report(cells: Sequence[Cell], interrupted: bool) -> Report:
    verdicts: list[Verdict] = [cell.verdict for cell in cells]
    failures = [cell.verdict for cell in cells if cell.failed and cell.verdict != "pass"]
    mildest: Verdict = "timeout" if "timeout" in verdicts else "pass" if "pass" in verdicts else "unavailable"
    is_strict = any(cell.failed and cell.verdict == "pass" for cell in cells)
    return Report(
        verdict=failures[0] if failures else mildest,
        cells=list(cells),
        objections=["a cell has a warning, or outputs that were not compared"] if is_strict else [],
        tool=f"npudoctor {__version__}",
        command="matrix",
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        interrupted=interrupted,
    )


class _Quiet(Progress):
    """Passes on long tasks and questions, and leaves a cell's findings to its own report."""

    def __init__(self, outer: Progress) -> None:
        self._outer = outer

    @contextlib.contextmanager
    def task(self, what: str, total: float | None = None) -> Iterator[Callable[[int], None]]:
        with self._outer.task(what, total) as advance:
            yield advance

    def confirm(self, question: str) -> bool:
        return self._outer.confirm(question)
