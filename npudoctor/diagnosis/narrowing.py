"""From the whole model to its reproducer, and what that shows."""

from dataclasses import replace
from pathlib import Path

import onnx

from npudoctor.diagnosis.case import Case
from npudoctor.diagnosis.findings import UNRELATED_GRAPH, Experiment, result_of
from npudoctor.diagnosis.oracle import Oracle
from npudoctor.diagnosis.reduction.reducer import Reducer, cutter_for
from npudoctor.diagnosis.reduction.search import smallest_failing
from npudoctor.diagnosis.reproducer_files import ReproducerFiles
from npudoctor.models import graphs
from npudoctor.models.store import Graph
from npudoctor.settings import PLATFORMS
from npudoctor.text import count

_PLAIN_OPERATORS = ("Relu", "Sigmoid", "Neg")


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
    cutter, passed = cutter_for(case.oracle, case.short(case.settings)), {0}

    def failing(sizes: list[int]) -> list[bool]:
        (size,) = sizes
        beginning = cutter.build(cutter.whole.only(range(size)))
        trials = case.oracle.try_all([case.lab.store.save_proto(beginning)] if beginning else [])
        passed.update(size for trial in trials if trial.passed)
        return [any(trial.verdict == "wrong-result" for trial in trials)]

    size = smallest_failing(0, len(cutter.nodes), failing, 1)
    node = f"{graphs.label(cutter.nodes[size - 1])!r} ({cutter.nodes[size - 1].op_type})"
    if size - 1 in passed:
        case.conclude(f"The first node to go wrong is {node}.")
    else:
        case.conclude(f"It goes wrong at or before {node}; the graph up to there could not be run apart.")


class Narrowing:
    """Reduces the case's graph into `path`."""

    def __init__(self, case: Case, path: Path) -> None:
        self._case, self._oracle = case, case.oracle
        self._start = case.short(case.settings)
        self._files = ReproducerFiles(case, path, self._start)
        self._reducer = Reducer(self._oracle, self._start, self._files.save)

    def remove_nodes(self) -> None:
        case = self._case
        try:
            if offline := self._offline_oracle():
                self._reducer = Reducer(offline, self._start, self._files.save)
                self._reducer.remove_nodes()
                if any(case.oracle.repeat(self._reducer.result.graph, 1)):
                    case.findings.notes.append("The graph was reduced offline, and the result confirmed on the device.")
                else:
                    self._reducer = Reducer(self._oracle, self._start, self._files.save)
            if self._reducer.oracle is self._oracle:
                self._reducer.remove_nodes()
        finally:
            self._files.save(self._reducer.result, final=True)
        result = self._reducer.result
        case.oracle.attempts = self._reducer.oracle.attempts
        if result.flaky:
            case.findings.warnings.append(
                f"The failure is flaky: it came back in {result.failures} of {result.runs} runs of the same graph. "
                "So a pass proves less than usual."
            )
        if result.failures:
            case.cut = result.graph
            case.conclude(self._in_words(result.graph))

    def _in_words(self, cut: Graph) -> str:
        nodes = cut.proto.graph.node
        if len(nodes) == 1 and self._anything_fails(nodes[0].op_type):
            return f"Even {UNRELATED_GRAPH} fails in the same way, so the model is not the cause."
        kinds = ", ".join(node.op_type for node in nodes[:8]) + (", ..." if len(nodes) > 8 else "")
        place = f"{'at' if len(nodes) == 1 else 'ending at'} {graphs.label(nodes[-1])!r}"
        return (
            f"It takes {count(len(nodes), 'node')} of {self._files.model_nodes:,}: {kinds}{_particulars(cut)}, {place}."
        )

    def _anything_fails(self, suspect: str) -> bool:
        """If every graph fails, the node that is left over is innocent."""
        op = next(op for op in _PLAIN_OPERATORS if op != suspect)
        text = f'<ir_version: 8, opset_import: ["" : 17]> g (float[1,8] p) => (float[1,8] q) {{ q = {op}(p) }}'
        (trial,) = self._reducer.oracle.try_all([self._case.lab.store.save_proto(onnx.parser.parse_model(text))])
        result = result_of(trial, self._case.failure)
        self._case.findings.experiments.append(
            Experiment(name=UNRELATED_GRAPH, on_cut=result, informs=True, trials=[trial.id])
        )
        return result == "same"

    def polish(self) -> None:
        before = replace(self._reducer.result, thresholds=[])
        try:
            self._reducer.polish()
            moved = self._reducer.oracle is not self._oracle
            if moved and not any(self._oracle.repeat(self._reducer.result.graph, 1)):
                self._reducer.result = before
        finally:
            self._files.save(self._reducer.result, final=True)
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


def _particulars(graph: Graph) -> str:
    """For a lone node, its attributes and small constant inputs, which tell it from its healthy kin."""
    if graph.nodes > 1:
        return ""
    details = graphs.spell_arguments(graph.proto, graph.proto.graph.node[0])
    return f" ({', '.join(details)})" if details else ""
