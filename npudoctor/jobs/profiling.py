"""Where does the time go, and is there a faster spelling?"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median

import msgspec

from npudoctor.core.fault_facts import Cure
from npudoctor.core.profiler import Profiler, is_estimated, work_in
from npudoctor.core.run_facts import Baseline, FileWritten
from npudoctor.core.setups import Setup
from npudoctor.core.speed_facts import NotProfiled, NotRespelled, Profiled, Unwritten
from npudoctor.core.strategy import Goal
from npudoctor.core.target import Target
from npudoctor.core.trial import Trial
from npudoctor.files import write_whole
from npudoctor.graph.formats import ONNX
from npudoctor.jobs.session import Session
from npudoctor.profiles.building import profile_of, timed_tasks
from npudoctor.profiles.naming import name_every_node
from npudoctor.profiles.perfetto import trace
from npudoctor.profiles.recording import Recording
from npudoctor.search.case import Case
from npudoctor.search.hastening import speed_order
from npudoctor.strategies.speed import FASTER

TRACES = ("trace.json", "trace-after.json")


def take_profile(session: Session, case: Case, setup: Setup, trial: Trial, title: str, is_after: bool = False) -> None:
    """`trial` is the setup's own. Offline, it has asked the compiler already."""
    target, asked = setup.target, None
    for place in _places(case, target):
        asked = trial if is_estimated(target) else _profiled_run(case, replace(setup, target=place))
        if recording := Profiler.of(target).recording(place, asked):
            case.evidence.add(_profiled(session, case, setup, place, asked, recording, title, is_after))
            return
    if not is_after:
        case.evidence.add(NotProfiled(target, asked))


def respell(session: Session, case: Case, run: Baseline, timing: Mapping[str, float], path: Path) -> None:
    """Writes a faster spelling to `path`, or says why not."""
    why = _why_no_search(case, run)
    try:
        if not why:
            why = Unwritten.CUT_SHORT
            session.engine(case, Goal(file=path), FASTER).hasten(run.setup, run.trial, timing)
            why = Unwritten.NO_GAIN
    finally:
        cure = case.evidence.last(Cure)
        case.evidence.add(FileWritten(str(path), cure.trial) if cure else NotRespelled(path, why or Unwritten.NO_GAIN))
    if cure:
        take_profile(session, case, cure.setup, cure.trial, path.name, is_after=True)


def _why_no_search(case: Case, run: Baseline) -> Unwritten | None:
    if not run.trial.passed:
        return Unwritten.NO_PASS
    if case.graph(run.setup.variant).format is not ONNX:
        return Unwritten.NOT_ONNX
    has_figures = work_in(run.setup.target, run.trial) or run.trial.info.get("latencies")
    return None if has_figures else Unwritten.NO_FIGURES


def _places(case: Case, target: Target) -> list[Target]:
    earlier = case.evidence.last(Profiled)
    return [earlier.profiled_on] if earlier else list(Profiler.of(target).profiled_on(target))


def _profiled_run(case: Case, setup: Setup) -> Trial:
    graph = case.graph(setup.variant)
    if not all(node.name for node in graph.model.graph.all_nodes()):  # a profiler knows a node only by its name
        model = graph.load()
        name_every_node(model)
        graph = case.store.save(model)
    order = speed_order(case, graph, setup, "The whole model, with the profiler")
    return case.run(replace(order, feeds=order.feeds[:1], profiles=True))


def _profiled(
    session: Session,
    case: Case,
    setup: Setup,
    place: Target,
    trial: Trial,
    recording: Recording,
    title: str,
    is_after: bool,
) -> Profiled:
    model, latencies, saved = case.graph(setup.variant).model, trial.info.get("latencies"), None
    if recording.tasks:
        with session.files.writing(session.files.out / TRACES[is_after]) as file:
            write_whole(file, trace(timed_tasks(recording, model), title))
        saved = session.files.relative(file)
    profile = msgspec.structs.replace(
        profile_of(recording, model, is_on_cpu=place.device == "CPU"),
        of=title,
        latency_ms=round(1000 * median(latencies), 4) if latencies else None,
        work=work_in(place, trial),
        trace=saved,
    )
    return Profiled(setup.target, place, trial, profile, is_after)
