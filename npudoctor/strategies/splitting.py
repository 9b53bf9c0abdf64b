"""The remedy that turns each part for the target into parts for the target and parts for the CPU."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx_ir as ir

from npudoctor.core.remedies import Remedy, Route
from npudoctor.core.setups import Chain, Edit, Part, Plan, Setup, Variant, Workshop
from npudoctor.graph.arrays import Feed
from npudoctor.graph.defaults import lift_defaults
from npudoctor.graph.placement import LEAST_SHARE
from npudoctor.graph.queries import fed_inputs, is_static, label
from npudoctor.graph.sizes import shapes_for
from npudoctor.graph.split.building import Split, split
from npudoctor.graph.split.survey import Survey, recorded_shapes, shape_recorder
from npudoctor.graph.static import data_dependent_nodes
from npudoctor.graph.store import GraphFile
from npudoctor.loader.plan import Step
from npudoctor.numerics.randomness import is_random, with_fixed_noise
from npudoctor.serving.obstacles import Unservable
from npudoctor.serving.planner import renamed
from npudoctor.serving.program import Cpu, run_of, with_runs
from npudoctor.serving.pruning import is_spare
from npudoctor.serving.sampler import varied
from npudoctor.serving.sections import at_shapes
from npudoctor.serving.service import Service
from npudoctor.serving.splits import TiedToOneLength, chained, edge_sizes, served_by_inputs, survey_sizes
from npudoctor.serving.wishes import Wishes
from npudoctor.strategies.serving import DropSize, parts_of
from npudoctor.supervisor.outcome import Outcome

_PATIENCE = 60  # seconds
_FEEDS = 2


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
        """Of several compiled sizes, each is split on its own, and the last gives the figures."""
        if plan.chain and plan.chain.whole and is_spare(plan.chain.step, plan.chain.whole):
            plan = DropSize(plan.chain.whole).edit(plan, workshop)
        parts, steps = list[Part](), dict[str, Step]()
        for part in plan.parts:
            if part.runs_on == "cpu":
                parts.append(part)
                continue
            found, service = self._split(part.graph, plan.variant, workshop)
            service = replace(service, program=renamed(service.program, f"{part.name}-"))
            steps[part.name] = service.program.step
            parts += [self._with_patience(new, found) for new in parts_of(service, workshop.store)]
        names = {part.name: f"part{number}" for number, part in enumerate(parts, 1)}
        step = with_runs(plan.chain.step if plan.chain else run_of(""), lambda name: steps.get(name, run_of(name)))
        chain = Chain(
            with_runs(step, lambda name: run_of(names[name])),
            plan.chain.feeds if plan.chain else service.feeds,
            share=found.share,
            on_target=found.on_target,
        )
        parts = [replace(part, name=names[part.name]) for part in parts]
        served, obstacles = [*plan.served, *service.served], [*plan.obstacles, *service.obstacles]
        return replace(plan, parts=parts, chain=chain, served=served, obstacles=obstacles)

    def _split(self, graph: GraphFile, variant: Variant, workshop: Workshop) -> tuple[Split, Service]:
        model, sizes, wishes = graph.load(), workshop.sizes(graph), workshop.wishes(variant)
        defaults = lift_defaults(model)

        def feeds_at(others: Sequence[dict[str, int]]) -> list[Feed]:
            """At the user's sizes and then at the others, with other values in turn."""
            made = [workshop.feeds(graph, one) for one in (sizes, *others)]
            own = [*workshop.feeds(graph), *made[0]][:_FEEDS]
            feeds = [*own, *(feeds[turn % len(feeds)] for turn, feeds in enumerate(made[1:]))]
            return [
                {name: varied(one, turn) for name, one in defaults.items()} | feed for turn, feed in enumerate(feeds)
            ]

        survey = _survey(workshop, model, sizes, feeds_at(survey_sizes(model, sizes, wishes)))
        on_cpu = {node for node in model.graph if label(node) in self.on_cpu}
        if not self.may_chunk:
            on_cpu |= {node for value in survey.unfixed if (node := value.producer())}
        found, service = served_split(survey, on_cpu, wishes, workshop.cpu)
        feeds = feeds_at(list(edge_sizes(model, sizes, found.pieces, service.served)))
        if sizes:  # the original may refuse such a size
            outputs = workshop.cpu.run(shape_recorder(model, inside=False), feeds)
            feeds = list(itertools.compress(feeds, outputs))
        return found, replace(service, feeds=feeds, served=served_by_inputs(survey, sizes, service.served))

    def _with_patience(self, part: Part, found: Split) -> Part:
        inside = set(map(label, part.graph.model.graph))
        ends = (list(map(label, piece.light_end)) for piece in found.pieces if not self.is_lean)
        light_end = next((labels for labels in ends if inside.intersection(labels)), [])
        return (
            replace(part, light_end=light_end, patience=_PATIENCE) if light_end and part.runs_on == "target" else part
        )


def served_split(survey: Survey, on_cpu: set[ir.Node], wishes: Wishes, cpu: Cpu) -> tuple[Split, Service]:
    """Raises CannotSplit if too little is left for the target."""
    if not (found := split(survey, on_cpu)) or found.share < LEAST_SHARE:
        raise CannotSplit
    try:
        return found, chained(found.pieces, wishes, cpu)
    except Unservable:
        raise CannotSplit from None
    except TiedToOneLength as tied:
        return served_split(survey, on_cpu.union(tied.piece.nodes), wishes, cpu)


def _survey(workshop: Workshop, model: ir.Model, sizes: dict[str, int], feeds: Sequence[Feed]) -> Survey:
    """Records the model's shapes on the CPU. The first feeds are at the user's sizes, and must run."""
    values = (*fed_inputs(model), *(value for node in model.graph for value in node.outputs if value.uses()))
    if not feeds or (all(map(is_static, values)) and not data_dependent_nodes(model)):
        return Survey(model)
    recorder = shape_recorder(model)
    recorder = (is_random(model) and with_fixed_noise(recorder)) or recorder
    answers = workshop.cpu.run(recorder, feeds)
    if not answers[0]:  # another witness may run it, or else say why not
        purpose = "Recording the shapes inside the model"
        answer = workshop.referee.reference(workshop.store.save(recorder), feeds[:_FEEDS], purpose=purpose)
        if isinstance(answer, Outcome):
            raise CannotSplit(answer)
        answers = list(answer)
    runs = recorded_shapes(model, [array for outputs in answers if outputs for array in outputs.values()])
    return Survey(model, runs, at_shapes(model, shapes_for(model, sizes)))
