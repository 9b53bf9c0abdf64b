"""One model under test: its plans, its inputs, and trials whose outputs are judged."""

import threading
from collections.abc import Generator, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec

from npudoctor.core.emulating import subject_of
from npudoctor.core.evidence import Evidence
from npudoctor.core.family import Model
from npudoctor.core.remedies import Fold
from npudoctor.core.run_facts import InputsChosen, SizesChosen
from npudoctor.core.setups import Part, Plan, Setup, Variant
from npudoctor.core.target import Target
from npudoctor.core.trial import Trial
from npudoctor.graph.arithmetic import Shapes
from npudoctor.graph.arrays import Feed
from npudoctor.graph.cutter import MAX_RECORDED_SIZE, Cutter
from npudoctor.graph.defaults import without_defaults
from npudoctor.graph.queries import dims, fed_inputs, optional_inputs, set_input_shapes
from npudoctor.graph.sizes import open_dimensions, shapes_for, size_choices
from npudoctor.graph.spans import asked_hints
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.caches import GrownCaches
from npudoctor.numerics.feeder import Feeder, Scales
from npudoctor.numerics.feeds import why_not_fed
from npudoctor.numerics.inputs.config import NO_CONFIG, read_config
from npudoctor.numerics.inputs.given import Given, read_given
from npudoctor.numerics.purposes import following
from npudoctor.numerics.referee import Referee
from npudoctor.numerics.taps import recorded_values
from npudoctor.precision.bench import Bench
from npudoctor.search.cpu import SupervisedCpu
from npudoctor.search.emulating import compiled_and_emulated
from npudoctor.search.judging import Judge, with_accuracy
from npudoctor.search.placing import with_placement
from npudoctor.serving.planner import Planner
from npudoctor.serving.wishes import Wishes
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials.lab import Lab
from npudoctor.trials.order import Order

FEW_FEEDS = 2  # enough to compare two graphs on the CPU, and all of a family's that a simulator has time for


class Case:
    """It is also the `Workshop` of edits and strategies."""

    def __init__(
        self,
        lab: Lab,
        referee: Referee,
        cpu: Target,
        evidence: Evidence,
        model: Model,
        variant: Variant,
        inputs: Sequence[Path] = (),
    ) -> None:
        """`inputs`: the user's own files and folders of feeds, which must fit that variant."""
        self.lab, self.referee, self.evidence, self.model = lab, referee, evidence, model
        self.store, self.fp16 = referee.store, Bench(referee, model.domain)
        self._planners: dict[str, Planner] = {}
        self._plans: dict[Hashable, Plan] = {}
        self._planning = threading.RLock()
        graph = self.graph(variant)
        file = model.files[0] if model.files else None
        self.given = read_given(inputs, graph.model, file) if inputs else Given()
        self.config = read_config(file) if file and model.is_authored else NO_CONFIG
        self.caches = GrownCaches(partial(self.graph, variant.as_it_came()), referee, self.config)
        self.feeder = Feeder(graph, model.domain, referee, self.given, self.config, self.caches)
        self.cpu = SupervisedCpu(lab, self.store, cpu, self.feeder)
        self._whole = graph
        self._hints = asked_hints(graph.model, variant.spans) | model.size_hints(variant)
        self._sizes = self._own_sizes(graph) if self.given else {}
        self.sizes_refused: Outcome | None = None  # how the reference failed, if it ran with none of our guesses
        self.drift: Order | None = None  # a run of calls that went wrong, which each whole trial then repeats
        self._judge = Judge(lab, referee, model.domain)

    # Plans.

    def plan(self, variant: Variant) -> Plan:
        """Each is made once."""
        key = msgspec.json.encode(variant.flat()), variant.edits
        if key not in self._plans:
            with self._planning:
                self._plans[key] = self._plans.get(key) or replace(self._make(variant), variant=variant)
        return self._plans[key]

    def graph(self, variant: Variant) -> GraphFile:
        (part,) = self.plan(variant).parts
        return part.graph

    def cutter(self, graph: GraphFile) -> Cutter:
        cutter = Cutter(graph.model)
        if names := cutter.to_record():
            cutter.record(*self._recorded(graph, names))
        return cutter

    def wishes(self, variant: Variant) -> Wishes:
        return Wishes(variant.spans, self.given.feeds, self.config.settings)

    def planner(self, variant: Variant) -> Planner:
        graph = self.graph(variant)
        with self._planning:
            if graph.key not in self._planners:
                self._planners[graph.key] = Planner(graph.load(), self.wishes(variant), self.cpu)
            return self._planners[graph.key]

    # Inputs.

    @property
    def has_own_inputs(self) -> bool:
        return bool(self.given)

    def choose_sizes(self, variant: Variant) -> None:
        """Settles on sizes and made-up feeds that the reference can run with, before a device sees any."""
        graph = self.graph(variant)
        if not (self.given or open_dimensions(graph.model).keys() <= self._sizes.keys()):
            self._try_sizes(graph)
        if not (self.sizes_refused or self.why_not_fed(graph)):
            self.feeder.vet(graph, self.shapes(graph))
            if not self.evidence.of(InputsChosen):
                self.note_inputs(graph, self.feeds(graph))

    def note_inputs(self, graph: GraphFile, feeds: Sequence[Feed]) -> None:
        """Says what the verdict rests on."""
        shapes, is_given = self.shapes(graph), bool(self.given)
        meanings, scales = ({}, []) if is_given else (self.feeder.meanings(shapes), self.feeder.likely_scales(shapes))
        self.evidence.add(InputsChosen(is_given, len(feeds), meanings, scales, self.config.unreadable))

    def _try_sizes(self, graph: GraphFile) -> None:
        choices, refusals = list(size_choices(graph.model, self._hints)), list[Outcome]()
        for sizes in choices:
            self._sizes = sizes
            feeds = self.feeds(graph)
            answer = self.referee.reference(graph, feeds) if feeds else None
            if not (isinstance(answer, Outcome) and answer.stage == "infer"):
                break
            refusals.append(answer)
        else:
            self._sizes, self.sizes_refused = choices[0], refusals[0]
        self.evidence.add(SizesChosen(self._sizes))

    def sizes(self, graph: GraphFile) -> dict[str, int]:
        """Returns a size for each dimension that the graph leaves open."""
        names = open_dimensions(graph.model)
        guess = next(size_choices(graph.model, self._hints)) if names.keys() - self._sizes.keys() else {}
        return {name: self._sizes.get(name) or guess[name] for name in names}

    def shapes(self, graph: GraphFile) -> dict[str, tuple[int, ...]]:
        return shapes_for(graph.model, self.sizes(graph))

    def why_not_fed(self, graph: GraphFile) -> str | None:
        return why_not_fed(graph.model, self.shapes(graph))

    def feeds(self, graph: GraphFile, sizes: Mapping[str, int] | None = None, seed: int = 0) -> list[Feed]:
        """Returns inputs for the graph, or none at all if it cannot be fed.

        At other `sizes`, or with a `seed` that the search does not use, they are made up.
        """
        if sizes is not None or seed:
            shapes = self.shapes(graph) if sizes is None else shapes_for(graph.model, sizes)
            return self.feeder.made_up(graph.model, shapes, seed)
        if self.given and self.takes_own_inputs(graph):
            return self.feeder.given(graph)
        if self.why_not_fed(graph):
            return []
        if self.given:
            return self.feeder.for_a_cut(graph.model, self.shapes(graph), self.given.feeds)
        return self._made_up(graph)

    def other_scales(self, variant: Variant) -> Scales:
        """Returns made-up feeds for the whole model at the scales that its verdict is not taken at."""
        plan, original = self.plan(variant), self.graph(variant.unedited())
        if self.sizes_refused or self.why_not_fed(original):
            return {}
        shapes = self.shapes(original if plan.chain else plan.parts[0].graph)
        return self.feeder.other_scales(self.repeatable(original) or original, shapes, is_repair(plan))

    def gets_own_inputs(self, graph: GraphFile) -> bool:
        """Says whether any of the user's data is among the graph's feeds."""
        return bool(self.feeder.given(graph))

    def takes_own_inputs(self, graph: GraphFile) -> bool:
        """Says whether some feed of the user's has all that the graph needs, if they gave any."""
        fitting = self.feeder.given(graph)
        return not self.given or (bool(fitting) and all(value.name in fitting[0] for value in fed_inputs(graph.model)))

    def _made_up(self, graph: GraphFile) -> list[Feed]:
        names, own = ({value.name for value in fed_inputs(one.model)} for one in (graph, self._whole))
        if names == own or names.isdisjoint(own) or self.model.domain.knows_its_model or self.why_not_fed(self._whole):
            return self.feeder.made_up(graph.model, self.shapes(graph))
        return self.feeder.for_a_cut(graph.model, self.shapes(graph), self._made_up(self._whole))

    def _recorded(self, graph: GraphFile, names: Sequence[str]) -> tuple[Feed, Feed]:
        """What a cut records may end in a bundle, so no value comes from the user's data."""
        made_up = [] if self.why_not_fed(graph) else self._made_up(graph)
        shapes, values = recorded_values(self.referee, graph, made_up, names, MAX_RECORDED_SIZE)
        if shapes or not self.given:
            return shapes, values
        shapes, values = recorded_values(self.referee, graph, self.feeds(graph), names, MAX_RECORDED_SIZE)
        model = graph.model
        private = {value.name for value in following(model, model.graph.inputs)}
        return shapes, {name: head[:0] if name in private else head for name, head in values.items()}

    # Trials.

    def order(self, graph: GraphFile, setup: Setup, purpose: str, infers: bool = True, compares: bool = True) -> Order:
        """Returns a trial that goes as far as is asked, and as the target can."""
        if setup.target.reach == "emulate":  # it has no compiler, so what it reads is what its emulation starts from
            graph = self.referee.in_fp32(graph)
        feeds = self.feeds(graph) if infers and setup.target.infers else []
        if setup.target.reach == "simulate" and self.model.domain.knows_its_model and not self.given:
            feeds = feeds[-FEW_FEEDS:]
        original = graph if compares and feeds else None
        if self.given and feeds and self.frozen_defaults(graph, setup.target):
            graph = self.store.save(without_defaults(graph.load(), feeds[0]))
        return Order(graph, setup, purpose, feeds=feeds, wants_outputs=original is not None, original=original)

    def frozen_defaults(self, graph: GraphFile, target: Target) -> list[str]:
        """Returns the inputs that the user gave, and that the target takes only from a model without their default."""
        if not (self.given and target.toolchain.freezes_defaults(target)):
            return []
        return [name for name in optional_inputs(graph.model) if name in self.given.feeds[0]]

    def orders(self, setup: Setup, purpose: str) -> list[Order]:
        """Returns a trial of each part that is on the target. If that only compiles, the first is also emulated."""
        first, *others = self._orders(setup, purpose)
        return [replace(first, emulation=subject_of(self, setup)) if setup.target.emulates else first, *others]

    def _orders(self, setup: Setup, purpose: str) -> list[Order]:
        """An edited model must give the original's outputs.

        One that is meant to alter them is held against itself, or its allowance would hide the target's own errors.
        """
        plan = self.plan(setup.variant)
        if not plan.chain:
            order = self.order(plan.parts[0].graph, setup, purpose)
            truth = setup.variant.unedited() if setup.variant.is_exact else setup.variant
            scales = self.other_scales(setup.variant) if order.original and order.graph is plan.parts[0].graph else {}
            if self.drift:
                order, scales = replace(order, feeds=self.drift.feeds, extra=self.drift.extra), {}
            return [replace(order, whole=True, original=order.original and self.graph(truth), scales=scales)]
        orders = []
        for part in plan.on_target:
            order = self.order(part.graph, setup, f"{purpose}: {part.name}")
            is_hurried = part.patience and not self.lab.options.timeout
            orders.append(replace(order, seconds=part.patience, quick=True) if is_hurried else order)  # with no dump
        return orders

    def whole(self, setup: Setup, purpose: str = "The whole model") -> Order:
        """Returns the trial of a plan of one part."""
        (order,) = self.orders(setup, purpose)
        return order

    def run(self, order: Order, cancel: threading.Event | None = None) -> Trial:
        """Runs the order. A pass whose outputs are wrong comes back as a wrong result."""
        if order.emulation:
            trial = compiled_and_emulated(self, order, partial(self.run, replace(order, emulation=None), cancel))
            trial = with_accuracy(trial, trial.accuracy) if trial.accuracy else trial
            self.lab.amend(trial)
            return trial
        scales = order.scales if order.feeds and order.original else {}
        order = replace(order, feeds=[*order.feeds, *chain(*scales.values())], scales=scales)
        recorded, outputs = self.lab.run(order, cancel)
        trial = with_placement(recorded, order, self._recorded_shapes)
        if trial is not recorded and (outputs is None or not trial.passed):
            self.lab.settle(order, trial)
        if outputs is None or not trial.passed or not (order.graph and order.original):
            return trial
        judged = with_accuracy(trial, self._judge.accuracy(order, trial, outputs, cancel))
        self.lab.settle(order, judged)
        return judged

    def as_they_end(self, orders: Iterable[Order], target: Target) -> Generator[tuple[int, Trial], None, None]:
        return self.lab.as_they_end((partial(self.run, order) for order in orders), self.lab.width(target))

    def run_all(self, orders: Iterable[Order]) -> list[Trial]:
        orders = list(orders)
        width = min((self.lab.width(order.target) for order in orders), default=1)
        return self.lab.run_all((partial(self.run, order) for order in orders), width)

    def repeatable(self, graph: GraphFile) -> GraphFile | None:
        return self._judge.repeatable(graph)

    def _make(self, variant: Variant) -> Plan:
        if not variant.edits:
            return Plan(variant, [Part(self.model.graph(variant, self.store))])
        if (shipped := self.model.as_shipped(variant)) != variant:
            return self._at_its_sizes(self.plan(shipped), self.graph(variant.unedited()))
        return variant.edits[-1].edit(self.plan(replace(variant, edits=variant.edits[:-1])), self)

    def _at_its_sizes(self, shipped: Plan, sized: GraphFile) -> Plan:
        """What is tested is the very file that is handed out, with its sizes fixed as its program would."""
        model = shipped.parts[0].graph.load()
        set_input_shapes(model, {value.name or "": dims(value) or [] for value in fed_inputs(sized.model)})
        return replace(shipped, parts=[Part(self.store.save(model))])

    def _own_sizes(self, graph: GraphFile) -> dict[str, int]:
        places = {name: found[0] for name, found in open_dimensions(graph.model).items()}
        largest = max(self.given.feeds, key=lambda feed: sum(array.size for array in feed.values()))
        return {name: largest[source].shape[axis] for name, (source, axis) in places.items()}

    def _recorded_shapes(self, graph: GraphFile) -> Shapes:
        """The shapes that the graph does not tell, at the sizes that it is fed with."""
        results = (value for node in graph.model.graph for value in node.outputs)
        unknown = [value.name for value in results if value.name and (value.shape is None or value.shape.is_dynamic())]
        if not unknown or not (feeds := self.feeds(graph)):
            return {}
        recorded, _ = recorded_values(self.referee, graph, feeds, unknown, 1)
        return {**self.shapes(graph), **{name: shape.tolist() for name, shape in recorded.items()}}


def is_repair(plan: Plan) -> bool:
    """Says whether the plan computes in another way than the original, and not just at fixed sizes or in parts."""
    return bool(plan.rewritten) or not (plan.chain or all(isinstance(edit, Fold) for edit in plan.variant.edits))
