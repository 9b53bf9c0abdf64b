"""Keeps a fault's reproducer on disk, and in the evidence, up to date with each gain."""

from pathlib import Path
from typing import Any

from npudoctor.core.evidence import Fault
from npudoctor.core.fault_facts import ReproducerSaved
from npudoctor.core.probing import PROBES
from npudoctor.core.records import Operator, Reproducer
from npudoctor.core.run_files import RunFiles
from npudoctor.core.toolchain import Narrator
from npudoctor.graph.queries import dims, label, reads, spell_shape, strip_remarks, weight_count
from npudoctor.graph.store import GraphFile
from npudoctor.graph.writer import write_model
from npudoctor.search.oracle import Oracle
from npudoctor.search.reducer import Reduction
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials.exchange import save_feeds
from npudoctor.trials.order import BRIEF_TIMING

_MOST_LISTED = 60
_HOLDS_OWN_VALUE = "it may hold a value of your --inputs as a constant"
_LARGE_GAIN_BYTES, _LARGE_GAIN_NODES = 2**26, 2000  # a larger gain is written only if it turns out the last


class ReproducerFiles:
    def __init__(
        self, oracle: Oracle, fault: Fault, whole: GraphFile, start: GraphFile, files: RunFiles, path: Path | None
    ) -> None:
        """With no `path`, the reproducer goes into the output folder."""
        self._oracle, self._case, self._fault, self._start, self._files = oracle, oracle.case, fault, start, files
        self._stem = "reproducer" if fault.number == 1 else f"reproducer-{fault.number}"
        self._path = path or files.out / f"{self._stem}{start.format.suffix}"
        model = whole.model
        self.model_nodes, self._model_weights = len(model.graph), weight_count(model)
        self._positions = {label(node): index for index, node in enumerate(model.graph)}
        self._may_hold_own_values = any(one.is_private for one in self._case.plan(fault.setup.variant).served)
        self._written = ""

    def save(self, result: Reduction, final: bool = False) -> Reproducer | None:
        graph = result.graph
        is_large = graph.weight_bytes > _LARGE_GAIN_BYTES or graph.nodes > _LARGE_GAIN_NODES
        if (is_large and not final) or (graph is self._start and not result.failures):
            return None
        if graph.key != self._written:
            self._path = self._write(graph, self._path)
            self._written = graph.key
        arrays, passing = self._write_arrays(graph, self._stem) if final else [], None
        if final and result.passing:
            passing = self._write(result.passing, self._path.with_suffix(f".passing{graph.format.suffix}"))
            arrays += self._write_arrays(result.passing, f"{self._stem}.passing")
        job, weights = self._job(result), weight_count(graph.model)
        found = Reproducer(
            path=self._files.relative(self._path),
            nodes=graph.nodes,
            model_nodes=self.model_nodes,
            operators=self._operators(graph) if graph.nodes <= _MOST_LISTED else [],
            settings=self._fault.setup.flat() if job else {},
            minimal=result.minimal,
            synthetic_weights=result.synthetic or not weights,
            holds_most_of_model=not result.synthetic and weights > self._model_weights / 2,
            withheld=_HOLDS_OWN_VALUE if self._may_hold_own_values else "",
            runs=result.runs,
            failures=result.failures,
            thresholds=list(result.thresholds),
            passing=self._files.relative(passing) if passing else None,
            passing_change=result.passing_change if passing else "",
            infers=self._oracle.infers,
            arrays=arrays,
            job=job,
        )
        self._case.evidence.add(ReproducerSaved(self._fault, found))
        return found

    def _job(self, result: Reduction) -> dict[str, Any]:
        target, failure = self._fault.setup.target, self._fault.trial
        if not (probe := Narrator.of(target).probe_name(target)):
            return {}
        runs = [trial for trial in self._case.lab.trials if trial.nodes == result.graph.nodes]
        last = next((trial for trial in reversed(runs) if self._oracle.matches(trial)), failure)
        rules, outputs = (
            last.accuracy.rules if last.accuracy else {},
            {x.name for x in result.graph.model.graph.outputs},
        )
        return target.toolchain.request(target, "cache") | {
            "runtime": probe,
            "has_page": (PROBES / f"{probe}_page.html").exists(),
            "seconds": round(self._oracle.patience(result.graph) or 60 + 3 * last.seconds),
            "infers": self._oracle.infers,
            "timing": BRIEF_TIMING if failure.stage == "benchmark" else None,
            "kind": failure.kind,
            "declined": [entry.operator for entry in last.placement.declined] if last.placement else [],
            "rules": {name: rule for name, rule in rules.items() if name in outputs},
        }

    def _write_arrays(self, graph: GraphFile, stem: str) -> list[str]:
        """Its inputs and the right outputs, unless they hold the user's own inputs, which may be private."""
        case, target = self._case, self._fault.setup.target
        if not self._oracle.infers or case.gets_own_inputs(graph) or not (feeds := case.feeds(graph)):
            return []
        files = {f"{stem}.inputs.npz": feeds}
        if self._fault.trial.verdict == "wrong-result":
            answer = self._case.referee.reference(graph, feeds, suspect=target.toolchain.implementation(target))
            if not isinstance(answer, Outcome):
                files[f"{stem}.expected.npz"] = answer
        names = []
        for name, arrays in files.items():
            with self._files.writing(self._files.out / name) as path:
                save_feeds(path, arrays)
            names.append(path.name)
        return names

    def _operators(self, graph: GraphFile) -> list[Operator]:
        nodes = list(graph.model.graph)
        makers = {value: index for index, node in enumerate(nodes) for value in node.outputs}
        operators = []
        for node in nodes:
            shape = dims(node.outputs[0]) if node.outputs else None
            sources = [makers[value] for value in reads(node) if value in makers]
            spelled = "" if shape is None else spell_shape(shape)
            operators.append(Operator(label(node), node.op_type, sources, spelled, self._positions.get(label(node))))
        return operators

    def _write(self, graph: GraphFile, wanted: Path) -> Path:
        model = graph.load()
        strip_remarks(model)
        with self._files.writing(wanted, graph.format.weights_beside) as path:
            write_model(model, path)
        return path
