"""Runs the emulations, measurements and repairs of one case on the CPU, each once. Any thread may use it."""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.graph.queries import label
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.numerics.comparator import malformed, measure
from npudoctor.numerics.domain import Domain
from npudoctor.numerics.referee import Referee
from npudoctor.numerics.witnesses import digest_of
from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.precision.emulation import emulated
from npudoctor.precision.harm import Harms, locate_harm
from npudoctor.precision.headroom import Layer, layers_of
from npudoctor.precision.islands import at_risk
from npudoctor.precision.layers import errors_by_layer
from npudoctor.precision.ranges import measure_ranges
from npudoctor.precision.repair import Aims, Changes, repaired
from npudoctor.precision.twin import prepared
from npudoctor.supervisor.outcome import Outcome

T = TypeVar("T")
_EMULATING, _MEASURING = "FP16, emulated on the CPU", "Measuring ranges on the CPU"
_MOST_LAYERS = 1000
_ABOVE_THE_FLOOR = 2.5  # NaN ends a comparison before its limits are widened for rounding


class Bench:
    def __init__(self, referee: Referee, domain: Domain) -> None:
        self._referee, self._store, self._domain = referee, referee.store, domain
        self._results: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def emulated(self, graph: GraphFile, arithmetic: Arithmetic) -> GraphFile:
        """Returns the graph that computes so. Only ONNX Runtime's CPU, with its optimizer off, may run it."""
        return self._once(
            ("emulated", graph.key, arithmetic), lambda: self._store.save(emulated(graph.model, arithmetic))
        )

    def accuracy(
        self, graph: GraphFile, original: GraphFile, feeds: Sequence[Feed], arithmetic: Arithmetic
    ) -> Accuracy | Outcome:
        """Holds the emulation of a graph against the original in FP32, or says how it failed to run."""

        def judged() -> Accuracy | Outcome:
            outputs = self._referee.as_written(self.emulated(graph, arithmetic), feeds, _EMULATING)
            if isinstance(outputs, Outcome):
                return outputs
            judge = partial(self._referee.judge, precision="f16", domain=self._domain, suspect="", original=original)
            return judge(graph, feeds, outputs)

        return self._once(("accuracy", graph.key, original.key, digest_of(feeds), arithmetic), judged)

    def harms(
        self, graph: GraphFile, original: GraphFile, feeds: Sequence[Feed], arithmetic: Arithmetic, gain: float = 1
    ) -> Harms | None:
        """Names the nodes that make the emulation wrong, if each of its errors is taken `gain` times."""
        accuracy, expected = self.accuracy(graph, original, feeds, arithmetic), self._referee.reference(original, feeds)
        ranges = measure_ranges(graph.model, feeds, self._measure, arithmetic.inside)
        if isinstance(accuracy, Outcome) or isinstance(expected, Outcome) or ranges is None:
            return None
        gain /= _ABOVE_THE_FLOOR if accuracy.kind == "non-finite" else 1

        def badness(outputs: list[Feed]) -> float:
            return gain * max(
                (_excess(name, outputs, expected, rule) for name, rule in accuracy.rules.items()), default=0
            )

        return locate_harm(
            graph.model, arithmetic, feeds, ranges, partial(self._run, "Which nodes FP16 harms"), badness
        )

    def repaired(self, graph: GraphFile, feeds: Sequence[Feed], aims: Aims) -> tuple[GraphFile, Changes]:
        """Returns the graph as it is, if nothing can be changed."""

        def edited() -> tuple[GraphFile, Changes]:
            repair = repaired(graph.model, feeds, self._measure, aims) if feeds else None
            return (self._store.save(repair.model), repair.changes) if repair else (graph, {})

        return self._once(("repaired", graph.key, digest_of(feeds), aims), edited)

    def at_risk(self, graph: GraphFile, feeds: Sequence[Feed]) -> set[str]:
        return at_risk(graph.model, measure_ranges(graph.model, feeds, self._measure) or {})

    def layers(self, graph: GraphFile, feeds: Sequence[Feed], arithmetic: Arithmetic) -> list[Layer] | None:
        key = "layers", graph.key, digest_of(feeds), arithmetic
        return self._once(key, lambda: layers_of(graph.model, arithmetic, feeds, self._measure) if feeds else None)

    def errors(self, graph: GraphFile, feeds: Sequence[Feed], arithmetic: Arithmetic) -> list[tuple[str, float]]:
        """Returns the label and the error of layers under emulation, spread over the graph and in order."""
        model = prepared(graph.model)
        errors = errors_by_layer(model, arithmetic, feeds, partial(self._run, "The error in FP16, layer by layer"))
        layers = [
            (label(node), round(errors[name], 6))
            for node in model.graph
            if (name := node.outputs[0].name or "") in errors
        ]
        return layers[:: 1 + len(layers) // _MOST_LAYERS]

    def _run(self, purpose: str, model: ir.Model, feeds: Sequence[Feed]) -> list[Feed] | None:
        outputs = self._referee.as_written(self._store.save(model), feeds, purpose)
        return None if isinstance(outputs, Outcome) else outputs

    def _measure(self, model: ir.Model, feeds: Sequence[Feed]) -> list[Feed] | None:
        graph = self._store.save(model)
        outputs = self._referee.as_written(graph, feeds, _MEASURING)
        if isinstance(outputs, Outcome):  # nothing is rounded here, so any witness will do
            outputs = self._referee.reference(graph, feeds, purpose=_MEASURING)
        return None if isinstance(outputs, Outcome) else outputs

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                self._results[key] = make()
            result: T = self._results[key]
            return result


def _excess(name: str, got: list[Feed], expected: list[Feed], rule: Any) -> float:
    """How many times its limits an output is off."""
    if malformed(name, got, expected, rule):
        return math.inf
    measures = measure(name, got, expected, rule) if rule.get("limits") else {}
    return max(
        (measures.get(which, 0) / max(limit, 1e-9) for which, limit in rule.get("limits", {}).items()), default=0
    )
