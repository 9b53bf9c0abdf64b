"""What is the smallest graph that fails in the same way?"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from npudoctor.diagnosis.case import Case
from npudoctor.diagnosis.findings import in_words
from npudoctor.diagnosis.investigation import find_reproducer
from npudoctor.diagnosis.oracle import Oracle, command_plan
from npudoctor.diagnosis.planner import Planner
from npudoctor.jobs.export import guard_target
from npudoctor.jobs.session import Show, session
from npudoctor.progress import Progress
from npudoctor.report.report import Report
from npudoctor.settings import Options, Settings
from npudoctor.text import count
from npudoctor.trials.trial import Plan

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
) -> Report:
    guard_target(path, [Path(source)])
    with session("reduce", out, [Path(source)], replace(options, dumps=False), progress, show) as current:
        report, lab = current.report, current.lab
        if command:
            settings = settings.changed({"device": "CPU", "platform": None})
        else:
            lab.probes.prepare(settings.without_graph())
        model = current.load(source)
        guard_target(path, model.files)
        planner = Planner(lab, (inputs, model.graph(settings, lab.store)) if inputs else None)
        current.begin(settings, command)

        def whole(settings: Settings) -> Plan:
            graph = model.graph(settings, lab.store)
            return (
                command_plan(graph, command, "The whole model")
                if command
                else planner.whole(graph, settings, "The whole model")
            )

        trial, settings = current.first_trial(settings, whole)
        tries = 1
        while trial.passed and tries < _TRIES and trial.seconds < _CHEAP_SECONDS:
            trial, tries = lab.run(replace(whole(settings), repeat=tries)), tries + 1
        current.conclude(trial)
        if command:
            report.ran_on = {"target": "your --check command"}
        if trial.passed:
            report.advice.append(f"The model does not fail, in {count(tries, 'run')}, so there is nothing to reduce.")
        elif trial.failed:
            progress.finding(in_words(trial))
            case = Case(model, settings, trial, planner, report)
            case.oracle = Oracle(planner, settings, trial, command)
            if tries > 1:
                case.oracle.expect_flakiness()
                report.warnings.append(f"The failure is flaky: it showed only in run {tries} of the whole model.")
            find_reproducer(case, path)
            report.advice += _about(report, path)
    return current.report


def _about(report: Report, path: Path) -> list[str]:
    if not (found := report.reproducer):
        return ["No smaller graph was seen to fail, so nothing was written."]
    weights = "synthetic weights" if found.synthetic_weights else "the model's own weights"
    lines = [f"Wrote {path}: {count(found.nodes, 'node')} of {found.model_nodes:,}, with {weights}."]
    if found.runs:
        lines.append(
            f"It failed in {found.failures} of {found.runs} fresh runs.{' No single node can go.' * found.minimal}"
        )
    if found.passing:
        lines.append(f"{Path(found.passing).name} passes: {found.passing_change}.")
    return lines + [str(limit) for limit in found.thresholds if not limit.passes_at]
