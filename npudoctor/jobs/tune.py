"""Which settings are fastest here, and are they still correct?"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from npudoctor.core.family import Alternatives
from npudoctor.core.options import Options
from npudoctor.core.records import Measurement
from npudoctor.core.run_facts import Baseline, DeviceMissing, Fastest, Measured, SettingsFailed, Tallied
from npudoctor.core.setups import Variant
from npudoctor.errors import InputError
from npudoctor.graph.queries import fed_inputs, weight_count
from npudoctor.jobs.measuring import measurement
from npudoctor.jobs.session import Session, Show, run_session
from npudoctor.progress import Progress
from npudoctor.report.report import Report
from npudoctor.search.baseline import first_trial
from npudoctor.search.case import Case
from npudoctor.search.measuring import measure_headroom
from npudoctor.settings import Settings, changed, setup_of, uses_openvino
from npudoctor.text import describe_changes
from npudoctor.trials.order import Order

_DEVICES = ("NPU", "GPU", "CPU")
_LEAST_NOISE = 0.03


class _Grid(NamedTuple):
    settings: Settings
    devices: Sequence[str]  # with none, each that is there
    batches: Sequence[int]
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
) -> Report:
    """With no `devices`, tries each that is there. `read`: the files that the settings came from."""
    setup = setup_of(settings)
    if setup.target.reach != "run":
        raise InputError(
            f"tune needs a real device to time, so it cannot use {setup.target.label}. Choose another --target."
        )

    def job(session: Session) -> None:
        cases = [session.case(session.load(source), setup) for source in sources]
        session.begin(setup, devices, batches)
        groups: dict[Case, list[_Cell]] = {}
        try:
            for case in cases:
                original = cases[0] if _are_variants(cases[0], case, setup.variant) else case
                for cell in _measure(case, original, _Grid(settings, devices, batches, timing)):
                    groups.setdefault(original, []).append(cell)
                    case.evidence.add(Measured(cell.row))
        finally:
            _judge(session, [cell for cells in groups.values() for cell in cells])
            winners = [_recommend(cells) for cells in groups.values()]
        for case, run, _ in filter(None, winners):
            cases_of_headroom = Alternatives.of(case.model).headroom_cases(run.setup.variant)
            if any(entry.guard and not run.setup.variant.choices[entry.guard] for entry in cases_of_headroom):
                measure_headroom(case, run.setup.variant)

    return run_session("tune", out, [*map(Path, sources), *read], options, progress, show, job)


def _measure(case: Case, original: Case, grid: _Grid) -> Iterator[_Cell]:
    settings, plain = grid.settings, setup_of(grid.settings).variant

    def timed(order: Order) -> Order:
        truth = original.graph(replace(order.setup.variant, choices=plain.choices))
        return replace(order, timing=grid.timing, original=order.original and truth)

    for device in grid.devices or _DEVICES:
        for choices in _choices(case, plain, grid.batches):
            shown: dict[str, Any] = {"device": device, **choices}
            own_device = uses_openvino(settings) or device == settings.device  # another provider has only one
            setup = setup_of(changed(settings, shown | ({} if own_device else {"provider": None})))
            if case.model.is_authored:  # an NPU needs static shapes, and the others gain by them
                case.choose_sizes(setup.variant)
                setup = setup.with_variant(shapes=case.shapes(case.graph(setup.variant)))
            run = first_trial(case, setup, f"{case.model.name}: {describe_changes(shown)}", timed)
            if run.setup.target.provider:
                shown["provider"] = run.setup.target.provider
            if run.trial.verdict != "unavailable" or grid.devices:
                yield _Cell(case, run, measurement(case.model.name, shown, run))
            if run.trial.verdict == "unavailable":
                case.evidence.add(DeviceMissing(device, run.trial))
                break


def _choices(case: Case, variant: Variant, batches: Sequence[int]) -> list[dict[str, Any]]:
    """Only the settings that change this model's graph, with the user's own first."""
    axes = dict(Alternatives.of(case.model).tuning(variant))
    if case.model.takes_any_batch() and not variant.shapes:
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
    label = ", ".join(dict.fromkeys(cell.row.settings["device"] for cell in cells))
    if not bad and (failed := [cell.run.trial for cell in cells if not cell.run.trial.passed]):
        session.evidence.add(SettingsFailed(failed, len(cells)))
    if bad:
        session.evidence.add(replace(bad[0], name=bad[0].trial.purpose))
        session.evidence.add(Tallied(bad[0].trial.verdict, label))
    elif session.lab.trials:
        session.evidence.add(Tallied("pass" if passed else "unavailable", label))


def _recommend(cells: Sequence[_Cell]) -> _Cell | None:
    correct = [cell for cell in cells if cell.row.verdict == "pass" and cell.row.per_second]
    fastest = ties([cell.row for cell in correct]) if correct else []
    winner = next((cell for cell in correct if cell.row is fastest[0]), None)
    case, run, _ = winner or cells[0]
    case.evidence.add(Fastest(case.model, run.setup.target, fastest))
    return winner


def ties(rows: Sequence[Measurement]) -> list[Measurement]:
    """Those that cannot be told from the fastest, in the table's order, which has the defaults first."""
    fastest = max(rows, key=lambda row: row.per_second or 0)

    def noise(row: Measurement) -> float:
        return max(_LEAST_NOISE, ((row.spread or 0) + (fastest.spread or 0)) / 2)

    return [row for row in rows if (row.per_second or 0) * (1 + noise(row)) >= (fastest.per_second or 0)]
