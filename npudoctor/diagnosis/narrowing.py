"""From the whole model to its reproducer, and onto disk."""

import math
from dataclasses import replace
from pathlib import Path

import onnx

from npudoctor.diagnosis.case import Case
from npudoctor.diagnosis.findings import Operator, Reproducer
from npudoctor.diagnosis.oracle import Oracle
from npudoctor.diagnosis.reduction.cutter import Cutter
from npudoctor.diagnosis.reduction.reducer import Reducer, Reduction
from npudoctor.diagnosis.reduction.search import smallest_failing
from npudoctor.models import graphs, shapes
from npudoctor.models.store import Graph
from npudoctor.settings import PLATFORMS
from npudoctor.text import count
from npudoctor.trials.lab import save_feeds

_MOST_LISTED = 60
_LARGE_GAIN_BYTES = 2**26  # a gain with more weights than this is written only if it turns out the last


def find_shortest_net(case: Case) -> None:
    if not case.net or (total := case.settings.blocks or len(case.net.blocks)) == 1:
        return

    def failing(sizes: list[int]) -> list[bool]:
        nets = ((size, case.whole(case.settings.changed({"blocks": size}))) for size in sizes)
        plans = (
            case.oracle.plan(net, case.settings.changed({"blocks": size}), f"The net cut to {count(size, 'block')}")
            for size, net in nets
        )
        return [case.oracle.matches(trial) for trial in case.lab.run_all(plans)]

    passes, fails = 0, 1
    while fails < total and not failing([fails])[0]:
        passes, fails = fails, min(3 * fails, total)
    case.blocks = smallest_failing(passes, fails, failing, 1)
    if case.blocks == total:
        case.conclude(f"No shorter net that was tried fails: it takes all {total} blocks.")
    elif case.blocks == 1:
        case.conclude(f"One block of the {total} is enough to fail, so the net's depth is not the cause.")
    else:
        case.conclude(f"The first {case.blocks} blocks of the {total} are enough to fail; {case.blocks - 1} do not.")


def find_first_wrong_node(case: Case) -> None:
    """Bisects over the graph's beginnings, which see the real inputs."""
    cutter = Cutter(case.short(case.settings).proto)

    def failing(sizes: list[int]) -> list[bool]:
        beginnings = [cutter.build(cutter.whole.only(range(size))) for size in sizes]
        saved = [case.lab.store.save_proto(proto) for proto in beginnings if proto]
        trials = iter(case.oracle.try_all(saved))
        return [bool(proto) and next(trials).verdict == "wrong-result" for proto in beginnings]

    node = cutter.nodes[smallest_failing(0, len(cutter.nodes), failing, 1) - 1]
    case.conclude(f"The first node to go wrong is {graphs.label(node)!r} ({node.op_type}).")


class Narrowing:
    """Reduces the case's graph, and keeps `path` and the findings up to date with each gain."""

    def __init__(self, case: Case, path: Path, oracle: Oracle | None = None) -> None:
        self._case, self._path = case, path
        self._start = case.short(case.settings)
        model = case.model.draft(case.settings).proto
        whole, self._model_weights = model.graph.node, _weights(model)
        self._positions = {graphs.label(node): index for index, node in enumerate(whole)}
        self._model_nodes = len(whole)
        self._written = ""
        self._oracle = oracle or case.oracle
        self._reducer = Reducer(self._oracle, self._start, self._save)

    def remove_nodes(self, may_go_offline: bool = True) -> None:
        case = self._case
        try:
            if may_go_offline and (offline := self._offline_oracle()):
                self._reducer = Reducer(offline, self._start, self._save)
                self._reducer.remove_nodes()
                if any(case.oracle.repeat(self._reducer.result.graph, 1)):
                    case.findings.notes.append("The graph was reduced offline, and the result confirmed on the device.")
                else:
                    self._reducer = Reducer(self._oracle, self._start, self._save)
            if self._reducer.oracle is self._oracle:
                self._reducer.remove_nodes()
        finally:
            self._save(self._reducer.result, final=True)
        result = self._reducer.result
        case.oracle.attempts = self._reducer.oracle.attempts
        if result.flaky:
            case.findings.warnings.append(
                f"The failure is flaky: it came back in {result.failures} of {result.runs} runs of the same graph. "
                "So a pass proves less than usual."
            )
        if result.failures:
            case.cut = result.graph
            nodes = result.graph.proto.graph.node
            kinds = ", ".join(node.op_type for node in nodes[:8]) + (", ..." if len(nodes) > 8 else "")
            place = f"at {graphs.label(nodes[-1])!r}" if len(nodes) == 1 else f"ending at {graphs.label(nodes[-1])!r}"
            case.conclude(
                f"It takes {count(len(nodes), 'node')} of {self._model_nodes:,}: "
                f"{kinds}{_particulars(result.graph)}, {place}."
            )

    def polish(self) -> None:
        before = replace(self._reducer.result, thresholds=[])
        try:
            self._reducer.polish()
            moved = self._reducer.oracle is not self._oracle
            if moved and not any(self._oracle.repeat(self._reducer.result.graph, 1)):
                self._reducer.result = before
        finally:
            self._save(self._reducer.result, final=True)
        if limits := [str(limit) for limit in self._reducer.result.thresholds if limit.passes_at]:
            self._case.conclude(f"Size matters, shrinking each in turn: {'; '.join(limits)}.")

    def _offline_oracle(self) -> Oracle | None:
        """The same failure with no device, which is then spared."""
        case = self._case
        platform = case.failure.info.get("DEVICE_ARCHITECTURE")
        if not case.settings.uses_hardware or case.failure.stage != "compile" or platform not in PLATFORMS.values():
            return None
        offline = Oracle(
            case.planner, case.settings.changed({"platform": platform, "NPU_COMPILER_TYPE": None}), case.failure
        )
        return offline if offline.first_failing([self._start]) is not None else None

    def _save(self, result: Reduction, final: bool = False) -> None:
        graph, lab = result.graph, self._case.lab
        if (graph.weight_bytes > _LARGE_GAIN_BYTES and not final) or (graph is self._start and not result.failures):
            return
        if graph.key != self._written:
            self._write(graph, self._path)
            self._written = graph.key
        relative = lab.relative_path
        found = Reproducer(
            path=relative(self._path),
            nodes=graph.nodes,
            model_nodes=self._model_nodes,
            operators=self._operators(graph) if graph.nodes <= _MOST_LISTED else [],
            settings=self._case.settings.without_graph().flat(),
            minimal=result.minimal,
            synthetic_weights=result.synthetic or not graph.proto.graph.initializer,
            holds_most_of_model=not result.synthetic and _weights(graph.proto) > self._model_weights / 2,
            runs=result.runs,
            failures=result.failures,
            thresholds=list(result.thresholds),
        )
        self._case.findings.reproducer = found
        if final and result.passing:
            self._write(result.passing, passing := self._path.with_suffix(".passing.onnx"))
            found.passing, found.passing_change = relative(passing), result.passing_change
        if final and (feeds := list(self._oracle.plan(graph).feeds)):
            save_feeds(inputs := lab.out / "reproducer.inputs.npz", feeds)
            found.inputs = relative(inputs)
            expected = self._case.planner.known_reference(graph, self._case.settings, feeds)
            if expected:
                save_feeds(outputs := lab.out / "reproducer.expected.npz", expected)
                found.expected = relative(outputs)

    def _write(self, graph: Graph, path: Path) -> None:
        draft = self._case.lab.store.detach(graph.proto)
        graphs.strip_remarks(draft.proto)
        draft.write(path)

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


def _particulars(graph: Graph) -> str:
    """For a lone node, its attributes and small constant inputs, which tell it from its healthy kin."""
    if graph.nodes > 1:
        return ""
    details = graphs.spell_arguments(graph.proto, graph.proto.graph.node[0])
    return f" ({', '.join(details)})" if details else ""
