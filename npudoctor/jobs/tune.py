"""Which settings are fastest here, and are they still correct?"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from npudoctor.diagnosis.advice import config_lines
from npudoctor.diagnosis.headroom import check_headroom
from npudoctor.diagnosis.planner import Planner
from npudoctor.errors import InputError
from npudoctor.jobs.measuring import measurement
from npudoctor.jobs.session import Session, Show, session
from npudoctor.models import graphs, shapes
from npudoctor.models.model import KataGoModel, Model
from npudoctor.progress import Progress
from npudoctor.report.report import Measurement, Report
from npudoctor.settings import CPU_PROVIDER, Options, Settings, describe_changes
from npudoctor.trials.trial import Plan

_DEVICES = ("NPU", "GPU", "CPU")
_LEAST_NOISE = 0.03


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
) -> Report:
    """With no `devices`, tries each that is there."""
    if settings.offline:
        raise InputError("tune runs the model, which an offline compile cannot. Leave out --platform.")
    with session("tune", out, [*map(Path, sources)], options, progress, show) as current:
        models = [current.load(source) for source in sources]
        current.begin(settings, devices, batches)
        report, planner = current.report, Planner(current.lab)
        groups: dict[Model, list[tuple[Model, Measurement]]] = {}
        try:
            for model in models:
                reference = models[0] if _are_variants(models[0], model) else model
                for row in _measure(current, planner, model, reference, settings, devices, batches, timing):
                    groups.setdefault(reference, []).append((model, row))
                    report.measurements.append(row)
        finally:
            report.ran_on["target"] = ", ".join(dict.fromkeys(row.settings["device"] for row in report.measurements))
            _judge(current)
            winners = [_recommend(report, rows) for rows in groups.values()]
        for model, row in filter(None, winners):
            if row.settings.get("scale8") is False:
                check_headroom(planner, model, settings.changed(row.settings), report)
    return current.report


def _measure(
    current: Session,
    planner: Planner,
    model: Model,
    reference: Model,
    settings: Settings,
    devices: Sequence[str],
    batches: Sequence[int],
    timing: dict[str, float],
) -> Iterator[Measurement]:
    store = current.lab.store

    def plan_for(cell: Settings) -> Plan:
        if not isinstance(model, KataGoModel):  # an NPU needs static shapes, and the others gain by them
            cell = cell.changed({"shapes": shapes.concrete_shapes(model.draft(cell).proto.graph, cell)})
        plan = planner.whole(model.graph(cell, store), cell, f"{model.name}: {describe_changes(shown)}")
        plain = cell.changed({"scale8": settings.scale8, "nhwc": settings.nhwc})
        return replace(planner.judged(plan, reference.graph(plain, store)), timing=timing)

    for device in devices or _DEVICES:
        for cell in _cells(model, settings, batches):
            shown: dict[str, Any] = {"device": device, **cell}
            own_device = settings.uses_openvino or device == settings.device  # another provider has only one
            trial, used = current.first_trial(
                settings.changed(shown | ({} if own_device else {"provider": None})), plan_for
            )
            if trial.verdict != "unavailable" or devices:
                provider = {} if used.uses_openvino else {"provider": used.provider}
                yield measurement(model.name, model.name, shown | provider, plan_for(used), trial)
            if trial.verdict == "unavailable":
                note = f"{device}: {trial.reason}."
                current.report.not_tested += [note] * (note not in current.report.not_tested)
                break


def _cells(model: Model, settings: Settings, batches: Sequence[int]) -> list[dict[str, Any]]:
    """Only the settings that change this model's graph, with the user's own first."""
    axes: dict[str, Sequence[Any]] = {}
    if isinstance(model, KataGoModel):
        if model.net.takes_scale8:
            axes["scale8"] = settings.scale8, not settings.scale8
        if model.net.is_transformer:
            axes["nhwc"] = settings.nhwc, not settings.nhwc
    if isinstance(model, KataGoModel) or shapes.has_open_batch(model.draft(settings).proto.graph):
        axes["batch"] = list(dict.fromkeys(batches))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _are_variants(first: Model, other: Model) -> bool:
    """The same inputs and outputs, and about as many weights."""
    if isinstance(first, KataGoModel) or isinstance(other, KataGoModel):
        return False
    a, b = (model.draft(Settings()).proto.graph for model in (first, other))
    ports = [[value.name for value in (*graphs.fed_inputs(graph), *graph.output)] for graph in (a, b)]
    weights = [sum(math.prod(tensor.dims) for tensor in graph.initializer) for graph in (a, b)]
    return ports[0] == ports[1] and math.isclose(*weights, rel_tol=0.25)


def _judge(current: Session) -> None:
    """It works if each model has a correct cell, and each device that was named is there."""
    report = current.report
    passed = {row.model for row in report.measurements if row.verdict == "pass"}
    bad = [row for row in report.measurements if row.verdict == "unavailable" or row.model not in passed]
    if bad:
        current.conclude(next(trial for trial in current.lab.trials if trial.id == bad[0].trial))
    elif report.measurements or current.lab.trials:
        report.verdict = "pass" if passed else "unavailable"


def _recommend(report: Report, rows: list[tuple[Model, Measurement]]) -> tuple[Model, Measurement] | None:
    correct = [(model, row) for model, row in rows if row.verdict == "pass" and row.per_second]
    if not correct:
        report.advice.append(f"{rows[0][0].name}: no setting both ran and gave correct results.")
        return None
    tied = ties([row for _, row in correct])
    model, best = next(entry for entry in correct if entry[1] is tied[0])
    report.advice.append(
        f"{best.name}: the fastest correct setting is {describe_changes(best.settings)}, "
        f"at {best.per_second:,.1f} evaluations a second."
    )
    if others := [
        f"{row.name + ' ' if row.name != best.name else ''}{describe_changes(row.settings)}" for row in tied[1:]
    ]:
        report.advice.append(f"It ties, within the noise, with: {'; '.join(others)}.")
    if isinstance(model, KataGoModel):
        report.advice += ["For the KataGo config:", *(config_lines(best.settings) or ["(it cannot set this provider)"])]
        if best.settings["device"] == "CPU" and "provider" not in best.settings:
            caveat = f"KataGo's `cpu` provider: OpenVINO's CPU device was timed. --provider {CPU_PROVIDER} times it."
            report.not_tested += [caveat] * (caveat not in report.not_tested)
    return model, best


def ties(rows: Sequence[Measurement]) -> list[Measurement]:
    """Those that cannot be told from the fastest, in the table's order, which has the defaults first."""
    fastest = max(rows, key=lambda row: row.per_second or 0)

    def noise(row: Measurement) -> float:
        return max(_LEAST_NOISE, ((row.spread or 0) + (fastest.spread or 0)) / 2)

    return [row for row in rows if (row.per_second or 0) * (1 + noise(row)) >= (fastest.per_second or 0)]
