"""The trials that a split needs beside those of its parts: what shapes the model has, and what its chain gives."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event

from npudoctor.core.probing import PROBES
from npudoctor.core.setups import Setup, Variant
from npudoctor.core.target import Target
from npudoctor.graph.arrays import Feed
from npudoctor.graph.queries import fed_inputs, is_static
from npudoctor.graph.sizes import open_dimensions, shapes_for
from npudoctor.graph.split import chain
from npudoctor.graph.split.script import write_script
from npudoctor.graph.split.survey import Survey, recorded_shapes, shape_recorder
from npudoctor.graph.static import data_dependent_nodes
from npudoctor.graph.store import GraphFile
from npudoctor.graph.writer import write_model
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.numerics.feeds import make_feeds
from npudoctor.numerics.randomness import is_random, with_fixed_noise
from npudoctor.search.case import FEW_FEEDS, Case, is_exact
from npudoctor.search.records import Part
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials import parallel
from npudoctor.trials.trial import Plan, Trial

_SHORTER = 0.5
_BEYOND_A_CHUNK = 1.5
_MOST_LONGER = 16


class _PartFailed(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def survey_of(case: Case, variant: Variant) -> Survey | Outcome:
    """Records the model's shapes on a witness: at the user's sizes on different data, and at smaller ones."""
    graph = case.graph(variant)
    model = graph.model
    values = (*fed_inputs(model), *(value for node in model.graph for value in node.outputs if value.uses()))
    if all(map(is_static, values)) and not data_dependent_nodes(model):
        return Survey(model)
    if not (feeds := case.feeds(graph)[:FEW_FEEDS]):
        return Survey(model)
    recorder = shape_recorder(model)
    saved = case.bench.store.save((is_random(model) and with_fixed_noise(recorder)) or recorder)
    feeds += _resized(case, graph, 1)[len(feeds) : FEW_FEEDS]  # the user gives only one
    record = partial(case.bench.referee.reference, saved, purpose="Recording the shapes inside the model")
    shorter = _resized(case, graph, _SHORTER)[:1] if open_dimensions(model) else []
    answer = record(feeds + shorter)
    if isinstance(answer, Outcome) and shorter:
        answer = record(feeds)
    if isinstance(answer, Outcome):
        return answer
    folded = variant if variant.folded else replace(variant, shapes=case.shapes(graph), folded=True)
    return Survey(model, [recorded_shapes(model, *outputs.values()) for outputs in answer], case.graph(folded).model)


def feeds_for(case: Case, graph: GraphFile, survey: Survey, plan: chain.Plan) -> list[Feed]:
    """Returns inputs at the user's sizes and, if the chain takes any, ones that need padding and several chunks."""
    feeds = case.feeds(graph)[:FEW_FEEDS]
    if not any(None in shape for shape in plan["inputs"].values()):
        return feeds
    longer = 0.0
    for chunks in filter(None, (part["chunks"] for part in plan["parts"])):
        name, along = next(iter(chunks["inputs"].items()))
        if (length := survey.runs[0][name][along["axis"]] / along["per_step"]) <= chunks["length"]:
            longer = max(longer, min(_BEYOND_A_CHUNK * chunks["length"] / max(length, 1), _MOST_LONGER))
    return [feeds[0], _resized(case, graph, longer or _SHORTER)[0]]


def agreement(
    case: Case,
    setup: Setup,
    passed: Trial,
    plan: chain.Plan,
    graphs: Mapping[str, GraphFile],
    feeds: list[Feed],
) -> Accuracy | Outcome:
    """Runs the chain as its script would, and holds it against the original.

    Where the target only compiles, a witness stands in for it. `passed` is a trial of a part on the target.
    """
    referee, target = case.bench.referee, setup.target
    repeatable = {name: case.repeatable(graph) or graph for name, graph in graphs.items()}
    original, exact = case.graph(setup.variant.unedited()), is_exact(setup.variant)
    truth = case.repeatable(original) or original

    def run_part(part: chain.Part, inputs: list[Feed]) -> list[Feed]:
        graph, purpose = repeatable[part["model"]], f"The chain's {part['model']}"
        answer: list[Feed] | Outcome
        if part["runs_on"] == "target" and target.infers:
            trial, outputs = case.bench.lab.run(Plan(graph, setup, purpose, feeds=inputs, wants_outputs=True))
            answer = trial if outputs is None else outputs
        else:
            answer = referee.reference(graph, inputs, purpose=purpose)
        if isinstance(answer, Outcome):
            raise _PartFailed(answer)
        return answer

    def run_whole(feed: Feed, cancel: Event) -> Feed:
        return chain.run_chain(plan, feed, run_part)

    if not feeds:
        return Accuracy()
    try:
        alone = not target.toolchain.runs_side_by_side(target)
        outputs = parallel.run_all(case.bench.lab, (parallel.Job(partial(run_whole, feed), alone) for feed in feeds))
    except _PartFailed as failure:
        return failure.outcome
    precision = target.toolchain.precision(target, passed) if target.infers else "f32"
    suspect = target.toolchain.implementation(target) if target.infers else ""
    return referee.judge(
        truth, feeds, outputs, precision=precision, domain=case.model.domain, suspect=suspect, exact=exact
    )


def write(
    case: Case, destination: Path | None, target: Target, plan: chain.Plan, graphs: Mapping[str, GraphFile]
) -> tuple[list[Part], str]:
    """Writes the parts and their script, named after `destination` or else beside the report, and returns the paths."""
    bench = case.bench
    folder, stem = (destination.parent, destination.stem) if destination else (bench.out, case.model.stem)
    renamed, parts = [], []
    for part in plan["parts"]:
        graph = graphs[part["model"]]
        with (
            bench.files.writing(folder / f"{stem}.{part['model']}.onnx", graph.format.weights_beside) as path,
            bench.progress.task(f"Writing {path.name}", graph.weight_bytes) as advance,
        ):
            write_model(graph.load(), path, advance)
        renamed.append(part | {"model": path.name})
        parts.append(Part(bench.relative_path(path), part["runs_on"]))
    where = {"runtime": target.toolchain.runtime, "device": target.device, "provider": target.provider}
    with bench.files.writing(folder / f"{stem}_chain.py", lambda path: path.with_suffix(".json")) as script:
        write_script(
            script, plan | {"parts": renamed}, where | {"options": dict(target.options)}, PROBES / "chain_runner.py"
        )
    return parts, bench.relative_path(script)


def _resized(case: Case, graph: GraphFile, factor: float) -> list[Feed]:
    """Made-up inputs, with each open dimension but the batch scaled."""
    model, places = graph.model, open_dimensions(graph.model)
    sizes = {
        name: size if size == 1 and places[name][0][1] == 0 else math.ceil(factor * size)
        for name, size in case.sizes(graph).items()
    }
    return make_feeds(model, shapes_for(model, sizes), case.model.domain)
