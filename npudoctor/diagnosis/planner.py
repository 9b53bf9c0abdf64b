"""Turns a graph and settings into a trial: with inputs, and with a reference to judge the outputs by."""

import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from npudoctor.diagnosis import numerics
from npudoctor.models import graphs
from npudoctor.models.feeds import Feed, make_feeds, read_feed, why_not_fed
from npudoctor.models.store import Graph
from npudoctor.settings import Settings
from npudoctor.trials.lab import Lab
from npudoctor.trials.trial import Plan, Trial


class Planner:
    def __init__(self, lab: Lab, own_inputs: tuple[Path, Graph] | None = None) -> None:
        """`own_inputs`: the user's .npz file, and the graph that it must fit."""
        self.lab = lab
        self._own = read_feed(own_inputs[0], own_inputs[1].proto.graph) if own_inputs else {}
        self._references: dict[str, list[Feed] | Trial] = {}
        self._lock = threading.Lock()

    @property
    def own_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self._own.items()}

    def own_inputs(self, graph: Graph) -> Feed:
        """Those of the user's own arrays that fit the graph."""
        own = {}
        for value in graphs.fed_inputs(graph.proto.graph):
            sizes = zip(graphs.dims(value) or [], self.own_shapes.get(value.name, ()), strict=False)
            if value.name in self._own and all(a == b or not isinstance(a, int) for a, b in sizes):
                own[value.name] = self._own[value.name]
        return own

    def feeds(self, graph: Graph, settings: Settings) -> list[Feed]:
        """None at all if the graph cannot be fed."""
        if why_not_fed(graph.proto.graph, settings):
            return []
        feeds, own = make_feeds(graph.proto.graph, settings), self.own_inputs(graph)
        return [feeds[0] | {name: array.astype(feeds[0][name].dtype) for name, array in own.items()}] if own else feeds

    def plan(self, graph: Graph, settings: Settings, purpose: str, infers: bool, compares: bool) -> Plan:
        plan = Plan(graph, settings, purpose)
        if settings.offline or not infers:
            return plan
        plan = replace(plan, feeds=self.feeds(graph, settings))
        return self.judged(plan, graph) if compares else plan

    def whole(self, graph: Graph, settings: Settings, purpose: str) -> Plan:
        """As far as this device can go."""
        return replace(self.plan(graph, settings, purpose, infers=True, compares=True), whole=True)

    def judged(self, plan: Plan, reference: Graph) -> Plan:
        """The plan, with its outputs to be compared with those of `reference` on the CPU."""
        return replace(plan, judge=partial(self._judge, plan, reference)) if plan.feeds else plan

    def reference(self, graph: Graph, settings: Settings, feeds: list[Feed]) -> list[Feed] | Trial:
        """The outputs in FP32, or else the trial that failed to give them."""
        outputs: list[Feed] = []
        plan = _reference_plan(graph, settings, feeds)
        with self._lock:
            if plan.key not in self._references:
                trial = self.lab.run(replace(plan, judge=lambda _, got: outputs.extend(got), quick=graph.nodes < 100))
                self._references[plan.key] = outputs if trial.passed else trial
            return self._references[plan.key]

    def known_reference(self, graph: Graph, settings: Settings, feeds: list[Feed]) -> list[Feed]:
        """Empty unless it has been computed already."""
        outputs = self._references.get(_reference_plan(graph, settings, feeds).key)
        return outputs if isinstance(outputs, list) else []

    def _judge(self, plan: Plan, reference: Graph, trial: Trial, outputs: list[Feed]) -> None:
        assert plan.graph
        names = [value.name for value in reference.proto.graph.input]
        feeds = [
            {name: numerics.as_input_of(reference, name, feed[name]) for name in feed if name in names}
            for feed in plan.feeds
        ]
        expected: list[Feed] = []
        if numerics.is_random(reference):
            trial.info["not_compared"] = "the model draws random numbers, so no two runs need agree"
        elif isinstance(answer := self.reference(reference, plan.settings, feeds), Trial):
            trial.info["not_compared"] = f"the CPU gave no reference ({answer.reason or answer.kind})"
        else:
            expected = answer
        accuracy = numerics.compare(plan.graph, reference, feeds, outputs, expected)
        trial.info["accuracy"] = msgspec.to_builtins(accuracy)
        if accuracy.problem:
            trial.verdict, trial.kind, trial.reason = "wrong-result", accuracy.kind, accuracy.problem
            # A cut that is not finite in FP32 either has only been given inputs that it cannot take.
            trial.signature = f"{accuracy.kind} | infer" + " | in FP32 too" * accuracy.reference_too


def _reference_plan(graph: Graph, settings: Settings, feeds: list[Feed]) -> Plan:
    return Plan(graph, settings.on_cpu_reference(), "FP32 reference on the CPU", feeds=feeds, lasting=False)
