"""Holds what a trial gave against the reference, at each scale of its feeds."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import msgspec

from npudoctor.core.trial import Trial
from npudoctor.graph.arrays import Feed
from npudoctor.graph.formats import ONNX
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.numerics.domain import Domain
from npudoctor.numerics.randomness import is_random, with_fixed_noise
from npudoctor.numerics.referee import Referee
from npudoctor.numerics.ties import may_agree_by_luck, show_scores
from npudoctor.trials.lab import Lab
from npudoctor.trials.order import Order


class Judge:
    """Where the outputs alone would prove nothing, it runs a twin of the graph on the target too."""

    def __init__(self, lab: Lab, referee: Referee, domain: Domain) -> None:
        self._lab, self._referee, self._store, self._domain = lab, referee, referee.store, domain
        self._fixed_noise: dict[str, GraphFile | None] = {}

    def accuracy(self, order: Order, trial: Trial, outputs: list[Feed], cancel: threading.Event | None) -> Accuracy:
        """The order's feeds end with those of its other scales."""
        assert order.graph and order.original
        scales = order.scales
        verdict_feeds = order.feeds[: len(order.feeds) - sum(map(len, scales.values()))]
        graph, original, target = order.graph, order.original, order.target
        if is_random(graph.model):
            twin = replace(order, graph=self.repeatable(graph), purpose=f"{order.purpose}, with fixed noise")
            if twin.graph and (fixed := self._lab.run(replace(twin, timing=None), cancel).outputs) is not None:
                graph, original, outputs = twin.graph, self.repeatable(original) or original, fixed
        if may_agree_by_luck(original.model, outputs[: len(verdict_feeds)]):
            graph, original, outputs = self._with_scores(order, graph, original, outputs, cancel)
        suspect, remaining = target.toolchain.implementation(target), iter(outputs)

        def judge(feeds: Sequence[Feed]) -> Accuracy:
            return self._referee.judge(
                graph,
                feeds,
                list(islice(remaining, len(feeds))),
                precision=target.toolchain.precision(target, trial),
                domain=self._domain,
                suspect=suspect,
                original=original,
                states=order.extra["carry"]["pairs"].values() if "carry" in order.extra else (),
            )

        if scales:  # one compile for all
            self._referee.reference(original, order.feeds, suspect=suspect)
        accuracy = judge(verdict_feeds)
        if not (accuracy.problem and order.whole):
            found = {scale: judge(feeds) for scale, feeds in scales.items()}
            problems = {scale: one.problem for scale, one in found.items() if one.compared}
            accuracy = msgspec.structs.replace(accuracy, scales=problems)
        return accuracy

    def repeatable(self, graph: GraphFile) -> GraphFile | None:
        """Returns the graph in a form that draws the same numbers on each run, if it has one."""
        if not is_random(graph.model):
            return graph
        if graph.key not in self._fixed_noise:
            model = with_fixed_noise(graph.model)
            self._fixed_noise[graph.key] = None if model is None else self._store.save(model)
        return self._fixed_noise[graph.key]

    def _with_scores(
        self, order: Order, graph: GraphFile, original: GraphFile, outputs: list[Feed], cancel: threading.Event | None
    ) -> tuple[GraphFile, GraphFile, list[Feed]]:
        """Adds the scores behind each choice to both graphs and, by one more trial, to the outputs."""
        tried, truth = graph.load(), original.load()
        if graph.format is not ONNX or not (show_scores(tried) and show_scores(truth)):
            return graph, original, outputs
        twin = replace(order, graph=self._store.save(tried), purpose=f"{order.purpose}, with its scores", timing=None)
        shown = self._lab.run(replace(twin, whole=False, quick=True), cancel).outputs
        if not (twin.graph and shown and shown[0].keys() >= {value.name for value in truth.graph.outputs}):
            return graph, original, outputs
        return twin.graph, self._store.save(truth), [more | feed for more, feed in zip(shown, outputs, strict=True)]


def with_accuracy(trial: Trial, accuracy: Accuracy) -> Trial:
    if not accuracy.problem:
        return msgspec.structs.replace(trial, accuracy=accuracy)
    # A cut that is not finite in FP32 either has only been given inputs that it cannot take.
    # And one that only rounding harms does not show a fault that rounding cannot explain.
    cause = " | in FP32 too" if accuracy.reference_too else " | by rounding" if accuracy.by_rounding else ""
    signature = f"{accuracy.kind} | infer{cause}"
    return msgspec.structs.replace(
        trial,
        accuracy=accuracy,
        verdict="wrong-result",
        stage="infer" if trial.stage == "benchmark" else trial.stage,  # the outputs are from before the timing
        kind=accuracy.kind,
        reason=accuracy.problem,
        signature=signature,
    )
