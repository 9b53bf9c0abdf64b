"""Writes the files of a plan."""

import threading
from pathlib import Path

from npudoctor.core.fault_facts import Shipment
from npudoctor.core.probing import PROBES
from npudoctor.core.records import PartFile
from npudoctor.core.run_facts import LostInputs
from npudoctor.core.run_files import RunFiles
from npudoctor.core.setups import Chain, Plan, Setup
from npudoctor.core.target import Target
from npudoctor.graph.queries import optional_inputs
from npudoctor.graph.split.script import write_script
from npudoctor.graph.store import GraphFile
from npudoctor.graph.writer import write_model
from npudoctor.progress import Progress
from npudoctor.search.case import Case


class Shipper:
    def __init__(self, case: Case, files: RunFiles, progress: Progress, destination: Path | None = None) -> None:
        """With a `destination`, any plan goes there. Otherwise only an altered one is written, beside the report."""
        self.files = files
        self._case, self._progress, self._destination = case, progress, destination
        self._paths: dict[str, Path] = {}  # by the graph's key
        self._lock = threading.Lock()

    def write(self, setup: Setup) -> Shipment:
        variant, target = setup.variant, setup.target
        resized = bool(variant.shapes or variant.dims) and target.toolchain.needs_static_shapes(target)
        if not (self._destination or variant.edits or resized):
            return Shipment()
        plan = self._case.plan(self._case.model.as_shipped(variant))
        with self._lock:
            return self._in_parts(plan, plan.chain, target) if plan.chain else self._in_one_file(plan)

    def _in_one_file(self, plan: Plan) -> Shipment:
        case, graph = self._case, plan.parts[0].graph
        if graph.key not in self._paths:
            kind = "repaired" if plan.rewritten else "static"
            path = self._paths[graph.key] = self._write(graph, self._destination or self._new_path(kind, graph))
            kept = {value.name for value in graph.model.graph.inputs}
            defaults = optional_inputs(case.graph(plan.variant.unedited()).model) if case.model.is_authored else []
            if lost := [name for name in defaults if name not in kept]:
                case.evidence.add(LostInputs(path.name, lost))
        return Shipment(self.files.relative(self._paths[graph.key]))

    def _in_parts(self, plan: Plan, chain: Chain, target: Target) -> Shipment:
        named = self._destination or self.files.out / f"{self._case.model.stem}.onnx"
        paths = {part.name: self._write(part.graph, named.with_suffix(f".{part.name}.onnx")) for part in plan.parts}
        program = chain.program | {"parts": [p | {"model": paths[p["model"]].name} for p in chain.program["parts"]]}
        where = {"runtime": target.toolchain.runtime, "device": target.device, "provider": target.provider}
        wanted = named.with_name(f"{named.stem}_chain.py")
        with self.files.writing(wanted, lambda path: path.with_suffix(".json")) as script:
            write_script(script, program, where | {"options": dict(target.options)}, PROBES / "chain_runner.py")
        parts = [PartFile(self.files.relative(paths[part.name]), part.runs_on) for part in plan.parts]
        return Shipment(None, parts, self.files.relative(script))

    def _write(self, graph: GraphFile, wanted: Path) -> Path:
        with (
            self.files.writing(wanted, graph.format.weights_beside) as path,
            self._progress.task(f"Writing {path.name}", graph.weight_bytes) as advance,
        ):
            write_model(graph.load(), path, advance)
        return path

    def _new_path(self, kind: str, graph: GraphFile) -> Path:
        stem, ending = self._case.model.stem, f".{kind}{graph.format.suffix}"
        earlier = sum(f".{kind}" in path.name.removeprefix(stem) for path in self._paths.values())
        return self.files.out / (f"{stem}.{earlier + 1}{ending}" if earlier else f"{stem}{ending}")
