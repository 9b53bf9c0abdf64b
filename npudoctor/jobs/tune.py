"""Which settings are fastest here, where does the time go, and is there a faster spelling?"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from npudoctor.core.family import Alternatives
from npudoctor.core.options import Options
from npudoctor.core.profiler import Profiler, is_estimated
from npudoctor.core.records import Measurement
from npudoctor.core.run_facts import Baseline, DeviceMissing, Measured, SettingsFailed, Tallied
from npudoctor.core.setups import Setup, Variant
from npudoctor.core.speed_facts import FailedWithProfile
from npudoctor.errors import InputError
from npudoctor.graph.queries import fed_inputs, weight_count
from npudoctor.jobs.measuring import measurement
from npudoctor.jobs.output_files import guard_output
from npudoctor.jobs.profiling import TRACES, respell, take_profile
from npudoctor.jobs.ranking import best_of, ranking
from npudoctor.jobs.session import Session, Show, run_session
from npudoctor.progress import Progress
from npudoctor.report.report import Report
from npudoctor.search.baseline import first_trial
from npudoctor.search.case import Case
from npudoctor.search.hastening import for_speed
from npudoctor.search.measuring import measure_headroom
from npudoctor.settings import Settings, changed, setup_of, uses_openvino
from npudoctor.text import describe_changes
from npudoctor.trials.order import Order

_DEVICES = ("NPU", "GPU", "CPU")
_BATCHES = (1, 4, 16)


class _Grid(NamedTuple):
    settings: Settings
    devices: Sequence[str]  # with none, each that is there
    batches: Sequence[int]  # with none, the model's own
    timing: dict[str, float]


class _Cell(NamedTuple):
    case: Case
    run: Baseline
    row: Measurement


def tune(
    sources: Sequence[str],
    settings: Settings,
    devices: Sequence[str],
    batches: Sequence[int],
    timing: dict[str, float],
    out: Path,
    options: Options,
    progress: Progress,
    show: Show | None = None,
    read: Sequence[Path] = (),
    file: Path | None = None,
    inputs: Sequence[Path] = (),
) -> Report:
    """With no `devices`, tries each that is there. `read`: the files that the settings came from.

    With a `file`, it looks for a faster spelling of the one model, and writes it there.
    """
    setup, given = setup_of(settings), [*map(Path, sources), *read, *inputs]
    if is_estimated(setup.target):
        devices = [settings.device]
    elif not batches:
        batches = _BATCHES
    if file and len(sources) > 1:
        raise InputError("-o writes one model, and several were given. Tune them one at a time.")
    if file and file.resolve() in [out.resolve() / name for name in TRACES]:
        raise InputError(f"{file} is a part of the report. Choose another name, or another folder with --out.")
    if file:
        guard_output(file, given)

    def job(session: Session) -> None:
        cases = [session.case(session.load(source), setup, inputs) for source in sources]
        session.begin(setup, devices, batches)
        if file:
            session.take_over(file, cases[0], setup)
        groups = _table(session, cases, _Grid(settings, devices, batches, timing))
        if subject := _subject(groups[0]) if groups else None:
            _explain(session, subject, timing, file)

    return run_session("tune", out, given, options, progress, show, job, [file] if file else [])


def _table(session: Session, cases: Sequence[Case], grid: _Grid) -> list[list[_Cell]]:
    """Returns the cells of each model, with those of its variants."""
    groups: dict[Case, list[_Cell]] = {}
    try:
        for case in cases:
            original = cases[0] if _are_variants(cases[0], case, setup_of(grid.settings).variant) else case
            for cell in _measure(case, original, grid):
                groups.setdefault(original, []).append(cell)
                case.evidence.add(Measured(cell.row))
    finally:
        _judge(session, [cell for cells in groups.values() for cell in cells])
        winners = [_recommend(cells) for cells in groups.values()]
    for case, run, _ in filter(None, winners):
        cases_of_headroom = Alternatives.of(case.model).headroom_cases(run.setup.variant)
        if any(entry.guard and not run.setup.variant.choices[entry.guard] for entry in cases_of_headroom):
            measure_headroom(case, run.setup.variant)
    return list(groups.values())


def _explain(session: Session, cell: _Cell, timing: dict[str, float], file: Path | None) -> None:
    case, run, row = cell
    if run.trial.passed or row.work:
        take_profile(session, case, run.setup, run.trial, f"{row.name}, {describe_changes(row.settings)}")
    if file:
        respell(session, case, run, timing, file)


def _measure(case: Case, original: Case, grid: _Grid) -> Iterator[_Cell]:
    settings, plain = grid.settings, setup_of(grid.settings).variant
    for device in grid.devices or _DEVICES:
        for choices in _choices(case, plain, grid.batches):
            shown: dict[str, Any] = {"device": device, **choices}
            own_device = uses_openvino(settings) or device == settings.device  # another provider has only one
            setup = setup_of(changed(settings, shown | ({} if own_device else {"provider": None})))
            setup = replace(setup, variant=case.model.with_defaults(setup.variant))
            if case.model.is_authored:  # an NPU needs static shapes, and the others gain by them
                case.choose_sizes(setup.variant)
                setup = setup.with_variant(shapes=case.shapes(case.graph(setup.variant)))
            run = _run(case, original, setup, f"{case.model.name}: {describe_changes(shown)}", grid)
            if run.setup.target.provider:
                shown["provider"] = run.setup.target.provider
            if run.trial.verdict != "unavailable" or grid.devices:
                yield _Cell(case, run, measurement(case.model.name, shown, run))
            if run.trial.verdict == "unavailable":
                case.evidence.add(DeviceMissing(device, run.trial))
                break


def _run(case: Case, original: Case, setup: Setup, purpose: str, grid: _Grid) -> Baseline:
    def plainly(order: Order) -> Order:
        if is_estimated(order.target):  # a simulator's time says nothing
            return replace(order, feeds=(), wants_outputs=False, original=None)
        truth = original.graph(replace(order.setup.variant, choices=setup_of(grid.settings).variant.choices))
        return replace(order, original=order.original and truth)

    if is_estimated(setup.target) and not Profiler.of(setup.target).profiled_on(setup.target):
        return first_trial(case, setup, purpose, plainly)
    run = first_trial(case, setup, purpose, lambda order: for_speed(plainly(order), grid.timing))
    if is_estimated(setup.target) and run.trial.verdict in ("error", "crash"):  # it may be the asking that fails
        failed, run = run.trial, first_trial(case, setup, f"{purpose}, with no profile", plainly)
        if run.trial.passed:
            case.evidence.add(FailedWithProfile(failed))
    return run


def _choices(case: Case, variant: Variant, batches: Sequence[int]) -> list[dict[str, Any]]:
    """Only the settings that change this model's graph, with the user's own first."""
    axes = dict(Alternatives.of(case.model).tuning(variant))
    if batches and case.model.takes_any_batch() and not (variant.shapes or case.given):
        axes["batch"] = list(dict.fromkeys(batches))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _are_variants(first: Case, other: Case, variant: Variant) -> bool:
    """The same inputs and outputs, and about as many weights."""
    if not (first.model.is_authored and other.model.is_authored):
        return False
    models = [case.graph(variant).model for case in (first, other)]
    ports = [[value.name for value in (*fed_inputs(model), *model.graph.outputs)] for model in models]
    return ports[0] == ports[1] and math.isclose(*map(weight_count, models), rel_tol=0.25)


def _judge(session: Session, cells: Sequence[_Cell]) -> None:
    """It works if each model has a correct cell, and each device that was named is there."""
    passed = {cell.case for cell in cells if cell.run.trial.passed}
    bad = [cell.run for cell in cells if cell.row.verdict == "unavailable" or cell.case not in passed]
    on_devices = (cell for cell in cells if not is_estimated(cell.run.setup.target))
    label = ", ".join(dict.fromkeys(cell.row.settings["device"] for cell in on_devices))
    if not bad and (failed := [cell.run.trial for cell in cells if not cell.run.trial.passed]):
        session.evidence.add(SettingsFailed(failed, len(cells)))
    if bad:
        session.evidence.add(replace(bad[0], name=bad[0].trial.purpose))
        session.evidence.add(Tallied(bad[0].trial.verdict, label))
    elif session.lab.trials:
        session.evidence.add(Tallied("pass" if passed else "unavailable", label))


def _recommend(cells: Sequence[_Cell]) -> _Cell | None:
    rows = [cell.row for cell in cells]
    best = best_of(rows, cells[0].run.setup.target)
    winner = next((cell for cell in cells if cell.row is best), None)
    case, run, _ = winner or cells[0]
    if fact := ranking(rows, case.model, run.setup.target):
        case.evidence.add(fact)
    return winner


def _subject(cells: Sequence[_Cell]) -> _Cell | None:
    """The user's own settings, on the first device that is there. If those fail, the next that do not."""
    reached = [cell for cell in cells if cell.run.trial.verdict != "unavailable"]
    return next((cell for cell in reached if cell.run.trial.passed or cell.row.work), next(iter(reached), None))
