"""The remedy that turns a plan of one part into parts for the target and parts for the CPU."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from npudoctor.core.remedies import Fold, Remedy, Route
from npudoctor.core.setups import Chain, Edit, Part, Plan, Setup, Variant, Workshop
from npudoctor.graph.arrays import Feed
from npudoctor.graph.placement import LEAST_SHARE
from npudoctor.graph.queries import fed_inputs, is_static, label
from npudoctor.graph.sizes import open_dimensions
from npudoctor.graph.split import chain
from npudoctor.graph.split.building import split
from npudoctor.graph.split.survey import Survey, recorded_shapes, shape_recorder
from npudoctor.graph.static import data_dependent_nodes
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.randomness import is_random, with_fixed_noise
from npudoctor.supervisor.outcome import Outcome

_PATIENCE = 60  # seconds
_FEEDS = 2
_SHORTER = 0.5
_BEYOND_A_CHUNK = 1.5
_MOST_LONGER = 16


class CannotSplit(Exception):
    def __init__(self, outcome: Outcome | None = None) -> None:
        """With no outcome of the reference, too little would be left for the target."""
        self.outcome = outcome


@dataclass(frozen=True)
class Splitting(Remedy, Edit):
    unsplit: Variant = field(hash=False)
    on_cpu: frozenset[str] = frozenset()  # by label
    may_chunk: bool = True
    is_lean: bool = False  # its light ends are on the CPU already
    changes_graph = True
    moves_culprit = True

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    @property
    def route(self) -> Route:
        return "split"

    @property
    def name(self) -> str:
        return "leave that part of the model to the CPU"

    def apply(self, setup: Setup) -> Setup:
        """It takes the place of an earlier split, so that the rewrites of that one's parts still follow."""
        if not any(isinstance(edit, Splitting) for edit in setup.variant.edits):
            return replace(setup, variant=self.unsplit.edited(self))
        return setup.with_variant(edits=tuple(self if isinstance(e, Splitting) else e for e in setup.variant.edits))

    def edit(self, plan: Plan, workshop: Workshop) -> Plan:
        survey = _survey(workshop, plan)
        on_cpu = {node for node in survey.model.graph if label(node) in self.on_cpu}
        if not self.may_chunk:
            on_cpu |= {node for value in survey.unfixed if (node := value.producer())}
        if not (found := split(survey, on_cpu)) or found.share < LEAST_SHARE:
            raise CannotSplit
        parts = []
        for name, runs_on in ((part["model"], part["runs_on"]) for part in found.plan["parts"]):
            light_end = [] if self.is_lean else [label(node) for node in found.light_ends[name]]
            graph = workshop.store.save(found.models[name])
            parts.append(Part(graph, name, runs_on, light_end, _PATIENCE if light_end else None))
        feeds = _edge_feeds(workshop, plan.parts[0].graph, survey, found.plan)
        return replace(plan, parts=parts, chain=Chain(found.plan, feeds, found.share, found.on_target))


def _survey(workshop: Workshop, plan: Plan) -> Survey:
    """Records the model's shapes on a witness: at the user's sizes on different data, and at smaller ones."""
    graph = plan.parts[0].graph
    model, feeds = graph.model, workshop.feeds(graph)[:_FEEDS]
    values = (*fed_inputs(model), *(value for node in model.graph for value in node.outputs if value.uses()))
    if not feeds or (all(map(is_static, values)) and not data_dependent_nodes(model)):
        return Survey(model)
    recorder = shape_recorder(model)
    saved = workshop.store.save((is_random(model) and with_fixed_noise(recorder)) or recorder)
    feeds += _resized(workshop, graph, 1)[len(feeds) : _FEEDS]  # the user gives only one
    record = partial(workshop.referee.reference, saved, purpose="Recording the shapes inside the model")
    shorter = _resized(workshop, graph, _SHORTER)[:1] if open_dimensions(model) else []
    answer = record(feeds + shorter)
    if isinstance(answer, Outcome) and shorter:
        answer = record(feeds)
    if isinstance(answer, Outcome):
        raise CannotSplit(answer)
    static = (
        plan.variant
        if Fold() in plan.variant.edits
        else replace(plan.variant, shapes=workshop.shapes(graph)).edited(Fold())
    )
    runs = [recorded_shapes(model, *outputs.values()) for outputs in answer]
    return Survey(model, runs, workshop.graph(static).model)


def _edge_feeds(workshop: Workshop, graph: GraphFile, survey: Survey, program: chain.Plan) -> list[Feed]:
    """Returns inputs at the user's sizes and, if the chain takes any, ones that need padding and several chunks."""
    feeds = workshop.feeds(graph)[:_FEEDS]
    if not any(None in shape for shape in program["inputs"].values()):
        return feeds
    longer = 0.0
    for chunks in filter(None, (part["chunks"] for part in program["parts"])):
        name, along = next(iter(chunks["inputs"].items()))
        if (length := survey.runs[0][name][along["axis"]] / along["per_step"]) <= chunks["length"]:
            longer = max(longer, min(_BEYOND_A_CHUNK * chunks["length"] / max(length, 1), _MOST_LONGER))
    return [feeds[0], _resized(workshop, graph, longer or _SHORTER)[0]]


def _resized(workshop: Workshop, graph: GraphFile, factor: float) -> list[Feed]:
    """Made-up inputs, with each open dimension but the batch scaled."""
    places = open_dimensions(graph.model)
    sizes = {
        name: size if size == 1 and places[name][0][1] == 0 else math.ceil(factor * size)
        for name, size in workshop.sizes(graph).items()
    }
    return workshop.feeds(graph, sizes)
