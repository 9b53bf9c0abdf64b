"""Takes a failing graph down to a few nodes that fail in the same way."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import onnx_ir as ir

from npudoctor.core.known_errors import named_nodes
from npudoctor.core.records import Threshold
from npudoctor.graph import bodies, resize
from npudoctor.graph.cutter import Cut, Cutter
from npudoctor.graph.queries import label
from npudoctor.graph.static import data_dependent_nodes
from npudoctor.graph.store import GraphFile
from npudoctor.search import minimize
from npudoctor.search.oracle import FLAKY_ATTEMPTS, Oracle

T = TypeVar("T")
_CONFIRMATIONS = 2
_MOST_SUSPECTS = 3
_FEW_NODES = range(8, 33)
_MOST_DIMENSIONS = 6
_MOST_RESIZED_BYTES = 2**29


@dataclass(frozen=True)
class Reduction:
    """The best so far."""

    graph: GraphFile
    minimal: bool = False
    synthetic: bool = False
    runs: int = 0  # of this graph, each in a new process
    failures: int = 0
    passing: GraphFile | None = None
    passing_change: str = ""
    thresholds: tuple[Threshold, ...] = ()

    @property
    def flaky(self) -> bool:
        return self.failures < self.runs


class Reducer:
    def __init__(
        self, oracle: Oracle, graph: GraphFile, on_gain: Callable[[Reduction], object] = lambda gain: None
    ) -> None:
        self.oracle = oracle
        self.result = Reduction(graph)
        self._save = oracle.case.store.save
        self._on_gain = on_gain
        self._history = [graph]

    def remove_nodes(self) -> None:
        self.minimize()
        while self._adopt_any(bodies.opened(self.result.graph.model)):
            self.minimize()
        while self._adopt_any(bodies.thinned(self.result.graph.model)):
            continue
        self._settle(1)

    def replace_weights(self) -> None:
        """So that the reproducer gives nothing of the model away."""
        graph = self.result.graph
        if graph.weight_bytes <= _MOST_RESIZED_BYTES and self._adopt_any([resize.with_synthetic_weights(graph.model)]):
            self.result = replace(self.result, synthetic=True)

    def polish(self, shrinks: bool, is_certain: bool = False) -> None:
        """Replaces the weights, shrinks the dimensions, and finds the nearest graph that passes."""
        before = self.result.graph
        if not self.result.failures or before.weight_bytes > _MOST_RESIZED_BYTES:
            return
        self.replace_weights()
        for dimension in resize.dimensions(before.model)[:_MOST_DIMENSIONS] if shrinks else []:
            self._shrink(dimension)
        if self.result.thresholds:
            self.minimize()
        self._settle(1 if is_certain else _CONFIRMATIONS)
        if shrinks:
            self._find_passing()

    def _adopt(self, graph: GraphFile) -> None:
        self.result = replace(self.result, graph=graph)
        self._history.append(graph)
        self._on_gain(self.result)

    def _adopt_any(self, models: Iterable[ir.Model]) -> bool:
        offered: list[GraphFile] = []
        index = self.oracle.first_failing(_noting(map(self._save, models), offered))
        if index is not None:
            self._adopt(offered[index])
        return index is not None

    def minimize(self) -> None:
        if self.result.graph.nodes == 1:
            self.result = replace(self.result, minimal=True)
            return
        cutter = self.oracle.case.cutter(self.result.graph)

        def first_failing(cuts: Iterable[Cut]) -> Cut | None:
            offered: list[tuple[Cut, GraphFile]] = []
            built = ((cut, self._save(model)) for cut in cuts if (model := cutter.build(cut)) is not None)
            index = self.oracle.first_failing(graph for _, graph in _noting(built, offered))
            if index is None:
                return None
            self._adopt(offered[index][1])
            return offered[index][0]

        self.result = replace(self.result, minimal=False)
        minimize.minimize(cutter.whole, first_failing, cutter.bypasses, self._suspects(cutter))
        self.result = replace(self.result, minimal=True)

    def _suspects(self, cutter: Cutter) -> list[int]:
        """The nodes that the failure's own message names, and the first of each kind whose shape follows the data."""
        named = named_nodes(self.oracle.failure, cutter.model)[:_MOST_SUSPECTS]
        shifting = {node.op_type: node for node in reversed(data_dependent_nodes(cutter.model))}
        suspects = (*named, *list(shifting.values())[:_MOST_SUSPECTS], *self._one_of_each_operator(cutter))
        return [cutter.nodes.index(node) for node in dict.fromkeys(suspects)]

    def _one_of_each_operator(self, cutter: Cutter) -> list[ir.Node]:
        """A failure often costs a new process, and a pass does not. So of a few nodes, the rarest are tried alone."""
        is_costly = self.oracle.failure.verdict in ("crash", "error") and not self.oracle.setup.target.uses_hardware
        if not (is_costly and len(cutter.nodes) in _FEW_NODES):
            return []
        counts = Counter(node.op_type for node in cutter.nodes)
        lasts = {node.op_type: node for node in cutter.nodes}
        return [lasts[operator] for operator in sorted(counts, key=counts.__getitem__)]

    def _settle(self, runs: int) -> None:
        self._confirm(runs)
        if self.result.flaky and self.result.failures and self.oracle.attempts == 1:  # some cuts passed by luck
            self.oracle = self.oracle.for_flaky_failure()
            self.minimize()
            self._confirm(_CONFIRMATIONS + FLAKY_ATTEMPTS)

    def _confirm(self, runs: int) -> None:
        """Quick trials cut corners. If one misled the search, this goes back to the last graph that does fail."""
        while True:
            graph = self.result.graph
            failed = list(map(self.oracle.matches, self.oracle.repeat(graph, runs)))
            if not all(failed):
                failed = list(map(self.oracle.matches, self.oracle.repeat(graph, _CONFIRMATIONS + FLAKY_ATTEMPTS)))
            self.result = replace(self.result, runs=len(failed), failures=sum(failed))
            if any(failed) or len(self._history) == 1:
                return
            del self._history[max(len(self._history) // 2, 1) :]
            self.result = Reduction(self._history[-1])

    def _shrink(self, dimension: resize.Dimension) -> None:
        base, failed, passed = self.result.graph.model, dict[int, GraphFile](), list[int]()
        if dimension.size <= 2 or dimension.size not in [known.size for known in resize.dimensions(base)]:
            return  # it is small already, or has followed another

        def failing(sizes: list[int]) -> list[bool]:
            models = {size: resize.resized(base, dimension.size, size) for size in sizes}
            valid = {size: self._save(model) for size, model in models.items() if model is not None}
            for size, trial in zip(valid, self.oracle.try_all(valid.values()), strict=True):
                if trial.passed:
                    passed.append(size)
                elif self.oracle.matches(trial):
                    failed[size] = valid[size]
            return [size in failed for size in sizes]

        # Not 1 at first: compilers treat that size apart, and it would merge with other axes.
        if not failing([2])[0]:
            precision = dimension.size // 8 if self.oracle.failure.verdict == "timeout" else 1  # time has no edge
            minimize.smallest_failing(2, dimension.size, failing, self.oracle.width, precision)
        size = min(failed, default=dimension.size)
        if failed:
            self._adopt(failed[size])
        if failed or passed:
            below = max((other for other in passed if other < size), default=None)
            limit = Threshold(dimension.name, dimension.size, size, below, sorted(failed), sorted(passed))
            self.result = replace(self.result, thresholds=(*self.result.thresholds, limit))

    def _find_passing(self) -> None:
        """One step below a threshold or, failing that, one node fewer."""
        offered: list[tuple[str, GraphFile]] = []
        graphs = (graph for _, graph in _noting(self._neighbours(), offered))
        with contextlib.closing(self.oracle.as_they_end(graphs)) as trials:
            index = next((index for index, trial in trials if trial.passed), None)
        if index is not None:
            self.result = replace(self.result, passing_change=offered[index][0], passing=offered[index][1])

    def _neighbours(self) -> Iterator[tuple[str, GraphFile]]:
        graph = self.result.graph
        for limit in reversed(self.result.thresholds):
            if limit.passes_at and (model := resize.resized(graph.model, limit.fails_at, limit.passes_at)) is not None:
                yield f"{limit.dimension} {limit.passes_at} in place of {limit.fails_at}", self._save(model)
        if graph.nodes == 1:
            return
        cutter = self.oracle.case.cutter(graph)
        for cut in minimize.neighbours(cutter.whole, cutter.bypasses):
            if (model := cutter.build(cut)) is not None:
                (gone,) = set(cutter.whole.kept) - set(cut.kept)
                yield f"without {label(cutter.nodes[gone])}", self._save(model)


def _noting(items: Iterable[T], seen: list[T]) -> Iterator[T]:
    """Yields the items, which are made only when asked for, and keeps each so that it can be found by its index."""
    for item in items:
        seen.append(item)
        yield item
