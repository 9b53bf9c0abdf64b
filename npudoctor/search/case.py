"""One model under test: its plans, its inputs, and trials whose outputs are judged."""

import threading
from collections.abc import Generator, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from npudoctor.core.evidence import Evidence
from npudoctor.core.family import Model
from npudoctor.core.run_facts import SizesChosen
from npudoctor.core.setups import Part, Plan, Setup, Variant
from npudoctor.core.target import Target
from npudoctor.core.trial import Trial
from npudoctor.graph.arithmetic import Shapes
from npudoctor.graph.arrays import Feed
from npudoctor.graph.cutter import MAX_RECORDED_SIZE, Cutter
from npudoctor.graph.queries import dims, fed_inputs, set_input_shapes
from npudoctor.graph.sizes import open_dimensions, shapes_for, size_choices
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.numerics.feeds import make_feeds, why_not_fed
from npudoctor.numerics.inputs.given import read_given
from npudoctor.numerics.randomness import is_random, with_fixed_noise
from npudoctor.numerics.referee import Referee
from npudoctor.numerics.taps import recorded_values
from npudoctor.search.placing import with_placement
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials.lab import Lab
from npudoctor.trials.order import Order

FEW_FEEDS = 2  # enough to compare two graphs on the CPU, and all that a simulator has time for


class Case:
    """It is also the `Workshop` of edits and strategies."""

    def __init__(
        self, lab: Lab, referee: Referee, evidence: Evidence, model: Model, variant: Variant, inputs: Path | None = None
    ) -> None:
        """`inputs`: the user's own .npz file, which must fit that variant."""
        self.lab, self.referee, self.evidence, self.model = lab, referee, evidence, model
        self.store = referee.store
        self._plans: dict[Hashable, Plan] = {}
        self._planning = threading.RLock()
        graph = self.graph(variant)
        self._own = read_given([inputs], graph.model).feeds[0] if inputs else {}
        self._hints = model.size_hints(variant)
        self._sizes = self._own_sizes(graph) if self._own else {}
        self.sizes_refused: Outcome | None = None  # how the reference failed, if it ran with none of our guesses
        self._fixed_noise: dict[str, GraphFile | None] = {}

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
            cutter.record(*recorded_values(self.referee, graph, self.feeds(graph)[:1], names, MAX_RECORDED_SIZE))
        return cutter

    # Inputs.

    @property
    def has_own_inputs(self) -> bool:
        return bool(self._own)

    def choose_sizes(self, variant: Variant) -> None:
        """Gives the open dimensions sizes that the reference can run with, before a device sees any."""
        graph = self.graph(variant)
        if self._own or open_dimensions(graph.model).keys() <= self._sizes.keys():
            return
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

    def feeds(self, graph: GraphFile, sizes: Mapping[str, int] | None = None) -> list[Feed]:
        """Returns inputs for the graph, or none at all if it cannot be fed. At other `sizes`, they are made up."""
        if sizes is not None:
            return make_feeds(graph.model, shapes_for(graph.model, sizes), self.model.domain)
        own = self.own_inputs(graph)
        if own and len(own) == len(fed_inputs(graph.model)):
            return [own]
        if self.why_not_fed(graph):
            return []
        feeds = make_feeds(graph.model, self.shapes(graph), self.model.domain)
        return [feeds[0] | own] if own else feeds

    def own_inputs(self, graph: GraphFile) -> Feed:
        """Returns those of the user's own arrays that fit the graph."""
        fitting = {}
        for value in fed_inputs(graph.model) if self._own else []:
            if (array := self._own.get(value.name or "")) is not None:
                sizes = zip(dims(value) or [], array.shape, strict=False)
                if all(wanted == given or not isinstance(wanted, int) for wanted, given in sizes):
                    fitting[value.name or ""] = array
        return fitting

    def takes_own_inputs(self, graph: GraphFile) -> bool:
        return self.own_inputs(graph).keys() == self._own.keys()

    # Trials.

    def order(self, graph: GraphFile, setup: Setup, purpose: str, infers: bool = True, compares: bool = True) -> Order:
        """Returns a trial that goes as far as is asked, and as the target can."""
        feeds = self.feeds(graph) if infers and setup.target.infers else []
        if setup.target.reach == "simulate":
            feeds = feeds[-FEW_FEEDS:]
        judged = compares and bool(feeds)
        return Order(graph, setup, purpose, feeds=feeds, wants_outputs=judged, original=graph if judged else None)

    def orders(self, setup: Setup, purpose: str) -> list[Order]:
        """Returns a trial of each part that is on the target.

        An edited model must give the original's outputs. One that is meant to alter them is held against itself, or
        its allowance would hide the target's own errors.
        """
        plan = self.plan(setup.variant)
        if not plan.chain:
            order = self.order(plan.parts[0].graph, setup, purpose)
            truth = setup.variant.unedited() if setup.variant.is_exact else setup.variant
            return [replace(order, whole=True, original=order.original and self.graph(truth))]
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
        recorded, outputs = self.lab.run(order, cancel)
        trial = with_placement(recorded, order, self._recorded_shapes)
        if trial is not recorded and (outputs is None or not trial.passed):
            self.lab.settle(order, trial)
        if outputs is None or not trial.passed or not (order.graph and order.original):
            return trial
        graph, original, target = order.graph, order.original, order.target
        if is_random(graph.model):
            twin = replace(order, graph=self.repeatable(graph), purpose=f"{order.purpose}, with fixed noise")
            if twin.graph and (fixed := self.lab.run(replace(twin, timing=None), cancel).outputs) is not None:
                graph, original, outputs = twin.graph, self.repeatable(original) or original, fixed
        accuracy = self.referee.judge(
            graph,
            order.feeds,
            outputs,
            precision=target.toolchain.precision(target, trial),
            domain=self.model.domain,
            suspect=target.toolchain.implementation(target),
            original=original,
        )
        judged = _with_accuracy(trial, accuracy)
        self.lab.settle(order, judged)
        return judged

    def as_they_end(self, orders: Iterable[Order], target: Target) -> Generator[tuple[int, Trial], None, None]:
        return self.lab.as_they_end((partial(self.run, order) for order in orders), self.lab.width(target))

    def run_all(self, orders: Iterable[Order]) -> list[Trial]:
        orders = list(orders)
        width = min((self.lab.width(order.target) for order in orders), default=1)
        return self.lab.run_all((partial(self.run, order) for order in orders), width)

    def repeatable(self, graph: GraphFile) -> GraphFile | None:
        """Returns the graph in a form that draws the same numbers on each run, if it has one."""
        if not is_random(graph.model):
            return graph
        if graph.key not in self._fixed_noise:
            model = with_fixed_noise(graph.model)
            self._fixed_noise[graph.key] = None if model is None else self.store.save(model)
        return self._fixed_noise[graph.key]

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
        return {name: self._own[source].shape[axis] for name, (source, axis) in places.items()}

    def _recorded_shapes(self, graph: GraphFile) -> Shapes:
        """The shapes that the graph does not tell, at the sizes that it is fed with."""
        results = (value for node in graph.model.graph for value in node.outputs)
        unknown = [value.name for value in results if value.name and (value.shape is None or value.shape.is_dynamic())]
        if not unknown or not (feeds := self.feeds(graph)):
            return {}
        recorded, _ = recorded_values(self.referee, graph, feeds, unknown, 1)
        return {**self.shapes(graph), **{name: shape.tolist() for name, shape in recorded.items()}}


def _with_accuracy(trial: Trial, accuracy: Accuracy) -> Trial:
    if not accuracy.problem:
        return msgspec.structs.replace(trial, accuracy=accuracy)
    # A cut that is not finite in FP32 either has only been given inputs that it cannot take.
    signature = f"{accuracy.kind} | infer" + (" | in FP32 too" if accuracy.reference_too else "")
    return msgspec.structs.replace(
        trial,
        accuracy=accuracy,
        verdict="wrong-result",
        kind=accuracy.kind,
        reason=accuracy.problem,
        signature=signature,
    )
