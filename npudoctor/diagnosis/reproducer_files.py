"""Keeps the reproducer on disk, and in the findings, up to date with each gain."""

import math
from pathlib import Path

import onnx

from npudoctor.diagnosis.case import Case
from npudoctor.diagnosis.findings import Operator, Reproducer
from npudoctor.diagnosis.reduction.reducer import Reduction
from npudoctor.models import graphs, shapes
from npudoctor.models.store import Graph
from npudoctor.trials.exchange import save_feeds

_MOST_LISTED = 60
_LARGE_GAIN_BYTES = 2**26  # a gain with more weights than this is written only if it turns out the last


class ReproducerFiles:
    def __init__(self, case: Case, path: Path, start: Graph) -> None:
        self._case, self._path, self._start = case, path, start
        model = case.model.draft(case.settings).proto
        self.model_nodes, self._model_weights = len(model.graph.node), _weights(model)
        self._positions = {graphs.label(node): index for index, node in enumerate(model.graph.node)}
        self._written = ""

    def save(self, result: Reduction, final: bool = False) -> None:
        graph, case = result.graph, self._case
        if (graph.weight_bytes > _LARGE_GAIN_BYTES and not final) or (graph is self._start and not result.failures):
            return
        if graph.key != self._written:
            self._write(graph, self._path)
            self._written = graph.key
        found = case.findings.reproducer = Reproducer(
            path=case.lab.relative_path(self._path),
            nodes=graph.nodes,
            model_nodes=self.model_nodes,
            operators=self._operators(graph) if graph.nodes <= _MOST_LISTED else [],
            settings={} if case.oracle.command else case.settings.without_graph().flat(),
            minimal=result.minimal,
            synthetic_weights=result.synthetic or not _weights(graph.proto),
            holds_most_of_model=not result.synthetic and _weights(graph.proto) > self._model_weights / 2,
            runs=result.runs,
            failures=result.failures,
            thresholds=list(result.thresholds),
            infers=case.oracle.infers,
        )
        if final:
            found.arrays = self._write_arrays(graph, "reproducer")
        if final and result.passing:
            self._write(result.passing, passing := self._path.with_suffix(".passing.onnx"))
            found.passing, found.passing_change = case.lab.relative_path(passing), result.passing_change
            found.arrays += self._write_arrays(result.passing, "reproducer.passing")

    def _write(self, graph: Graph, path: Path) -> None:
        draft = self._case.lab.store.detach(graph.proto)
        graphs.strip_remarks(draft.proto)
        draft.write(path)

    def _write_arrays(self, graph: Graph, stem: str) -> list[str]:
        """Its inputs and the right outputs, unless they hold the user's own inputs, which may be private."""
        case = self._case
        if not case.oracle.infers or case.planner.own_inputs(graph):
            return []
        feeds = case.planner.feeds(graph, case.settings)
        kinds = {"inputs": feeds, "expected": case.planner.known_reference(graph, case.settings, feeds)}
        files = {f"{stem}.{kind}.npz": arrays for kind, arrays in kinds.items() if arrays}
        for name, arrays in files.items():
            save_feeds(case.lab.out / name, arrays)
        return list(files)

    def _operators(self, graph: Graph) -> list[Operator]:
        nodes, types = graph.proto.graph.node, graphs.value_types(graph.proto)
        makers = {name: index for index, node in enumerate(nodes) for name in node.output}
        operators = []
        for node in nodes:
            shape = graphs.dims(types[node.output[0]]) if node.output[0] in types else None
            reads = [makers[name] for name in graphs.reads(node) if name in makers]
            label = graphs.label(node)
            spelled = "" if shape is None else shapes.spell(shape)
            operators.append(Operator(label, node.op_type, reads, spelled, self._positions.get(label)))
        return operators


def _weights(proto: onnx.ModelProto) -> int:
    return sum(math.prod(tensor.dims) for tensor in (*proto.graph.initializer, *graphs.nested_tensors(proto)))
