"""Takes a failing graph down to a few nodes that fail in the same way."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import onnx
import onnx.inliner

from npudoctor.diagnosis.findings import Threshold
from npudoctor.diagnosis.instrument import recorded_values
from npudoctor.diagnosis.oracle import FLAKY_ATTEMPTS, Oracle
from npudoctor.diagnosis.reduction import resize, search
from npudoctor.diagnosis.reduction.cutter import MAX_RECORDED_SIZE, Cutter
from npudoctor.diagnosis.reduction.search import Cut
from npudoctor.models import graphs
from npudoctor.models.store import Graph

_CONFIRMATIONS = 2
_MOST_SUSPECTS = 3
_MOST_DIMENSIONS = 6
_MOST_RESIZED_BYTES = 2**28


@dataclass
class Reduction:
    """The best so far."""

    graph: Graph
    minimal: bool = False
    synthetic: bool = False
    runs: int = 0  # of the result, each in a new process
    failures: int = 0
    passing: Graph | None = None
    passing_change: str = ""
    thresholds: list[Threshold] = field(default_factory=list)

    @property
    def flaky(self) -> bool:
        return self.failures < self.runs


def cutter_for(oracle: Oracle, graph: Graph) -> Cutter:
    cutter = Cutter(graph.proto)
    if names := cutter.to_record():
        cutter.record(*recorded_values(oracle.lab, graph, oracle.settings, names, MAX_RECORDED_SIZE))
    return cutter


class Reducer:
    def __init__(self, oracle: Oracle, graph: Graph, on_gain: Callable[[Reduction], None]) -> None:
        """`graph` must be one from the store."""
        self.oracle = oracle
        self.result = Reduction(graph)
        self._store = oracle.lab.store
        self._on_gain = on_gain
        self._history = [graph]

    def remove_nodes(self) -> None:
        self._inline_functions()
        self._minimize()
        self._confirm()
        if self.result.flaky and self.result.failures:  # so some cuts will have passed by luck
            self.oracle.expect_flakiness()
            self._minimize()
        self._on_gain(self.result)

    def polish(self) -> None:
        """Replaces the weights, shrinks the dimensions, and finds the nearest graph that passes."""
        before = self.result.graph
        if not self.result.failures or before.weight_bytes > _MOST_RESIZED_BYTES:
            return
        synthetic = self._store.save(resize.with_synthetic_weights(before.proto, self._store.array))
        if self.oracle.first_failing([synthetic]) is not None:
            self.result.synthetic = True
            self._adopt(synthetic)
        for dimension in resize.dimensions(before.proto)[:_MOST_DIMENSIONS]:
            self._shrink(dimension)
        if self.result.graph.key != before.key:
            self._minimize()
            self._confirm()
        self._find_passing()
        self._on_gain(self.result)

    def _adopt(self, graph: Graph) -> None:
        self.result.graph = graph
        self._history.append(graph)
        self._on_gain(self.result)

    def _inline_functions(self) -> None:
        """So that the cut can reach inside them."""
        if self.result.graph.proto.functions:
            inlined = self._store.save_proto(onnx.inliner.inline_local_functions(self.result.graph.proto))
            if self.oracle.first_failing([inlined]) is not None:
                self._adopt(inlined)

    def _built(self, cutter: Cutter, cuts: Iterable[Cut], offered: list[tuple[Cut, Graph]]) -> Iterator[Graph]:
        for cut in cuts:
            if proto := cutter.build(cut):
                offered.append((cut, self._store.save_proto(proto)))
                yield offered[-1][1]

    def _minimize(self) -> None:
        cutter = cutter_for(self.oracle, self.result.graph)

        def first_failing(cuts: Iterable[Cut]) -> Cut | None:
            offered: list[tuple[Cut, Graph]] = []
            index = self.oracle.first_failing(self._built(cutter, cuts, offered))
            if index is None:
                return None
            self._adopt(offered[index][1])
            return offered[index][0]

        self.result.minimal = False
        search.minimize(cutter.whole, first_failing, cutter.bypasses, self._suspects(cutter.nodes))
        self.result.minimal = True

    def _suspects(self, nodes: list[onnx.NodeProto]) -> list[int]:
        """Nodes that the failure's own message names."""
        quoted = set(re.findall(r"""(?<=['" ])[^'"\s<>]+(?=['">])""", " ".join(self.oracle.failure.lines)))
        return [i for i, node in enumerate(nodes) if quoted & {node.name, *node.output}][:_MOST_SUSPECTS]

    def _confirm(self) -> None:
        """Quick trials cut corners. If one misled the search, goes back to the last graph that does fail."""
        result = self.result
        while True:
            failed = self.oracle.repeat(result.graph, _CONFIRMATIONS)
            if not all(failed):
                failed = self.oracle.repeat(result.graph, _CONFIRMATIONS + FLAKY_ATTEMPTS)
            result.runs, result.failures = len(failed), sum(failed)
            if result.failures or len(self._history) == 1:
                return
            del self._history[max(len(self._history) // 2, 1) :]
            result.graph = self._history[-1]
            result.minimal = result.synthetic = False
            result.thresholds, result.passing = [], None

    def _shrink(self, dimension: resize.Dimension) -> None:
        base, tried = self.result.graph, dict[int, tuple[Graph, bool]]()
        if dimension.size not in [known.size for known in resize.dimensions(base.proto)]:
            return  # it followed another

        def failing(sizes: list[int]) -> list[bool]:
            drafts = {size: resize.resized(base.proto, dimension.size, size, self._store.array) for size in sizes}
            valid = {size: self._store.save(draft) for size, draft in drafts.items() if draft}
            trials = dict(zip(valid, self.oracle.try_all(valid.values()), strict=True))
            tried.update({size: (valid[size], trial.passed) for size, trial in trials.items()})
            return [size in trials and self.oracle.matches(trials[size]) for size in sizes]

        # Not 1 at first: compilers treat that size apart, and it would merge with other axes.
        if dimension.size <= 2:
            return
        size = 2 if failing([2])[0] else search.smallest_failing(2, dimension.size, failing, self.oracle.width)
        passing = max((s for s, (_, passed) in tried.items() if passed and s < size), default=None)
        if size < dimension.size:
            self._adopt(tried[size][0])
        if size < dimension.size or passing:
            self.result.thresholds.append(Threshold(dimension.name, dimension.size, size, passing))

    def _find_passing(self) -> None:
        """One step below a threshold or, failing that, one node fewer."""
        changes: list[tuple[str, Graph]] = []

        def candidates() -> Iterator[Graph]:
            for change in self._neighbours():
                changes.append(change)
                yield change[1]

        with contextlib.closing(self.oracle.as_they_end(candidates())) as trials:
            index = next((index for index, trial in trials if trial.passed), None)
        if index is not None:
            self.result.passing_change, self.result.passing = changes[index]

    def _neighbours(self) -> Iterator[tuple[str, Graph]]:
        proto = self.result.graph.proto
        for limit in reversed(self.result.thresholds):
            if limit.passes_at and (draft := resize.resized(proto, limit.fails_at, limit.passes_at, self._store.array)):
                change = f"{limit.dimension} {limit.passes_at} in place of {limit.fails_at}"
                yield change, self._store.save(draft)
        cutter = cutter_for(self.oracle, self.result.graph)
        for cut in search.neighbours(cutter.whole, cutter.bypasses):
            if smaller := cutter.build(cut):
                (gone,) = set(cutter.whole.kept) - set(cut.kept)
                yield f"without {graphs.label(cutter.nodes[gone])}", self._store.save_proto(smaller)
