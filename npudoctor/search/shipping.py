"""Writes the files of a plan."""

import contextlib
import itertools
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from npudoctor.core.fault_facts import Shipment
from npudoctor.core.records import PartFile
from npudoctor.core.run_facts import LostInputs
from npudoctor.core.run_files import RunFiles
from npudoctor.core.setups import Plan, Setup
from npudoctor.files import whole
from npudoctor.graph.outline import Outline
from npudoctor.graph.queries import optional_inputs
from npudoctor.graph.sharing import SharedWeights
from npudoctor.graph.store import GraphFile
from npudoctor.graph.writer import write_model
from npudoctor.progress import Progress
from npudoctor.search.case import Case
from npudoctor.serving.script import part_of, plan_for, write_script


class Staged(NamedTuple):
    """The files of a plan of several parts, under their final names, in a folder where they can first be verified."""

    script: Path
    parts: dict[str, str]  # the name of each part's file
    whole: str | None


class Shipper:
    def __init__(self, case: Case, files: RunFiles, progress: Progress, destination: Path | None = None) -> None:
        """With a `destination`, any plan goes there. Otherwise only an altered one is written, beside the report."""
        self.files = files
        self._case, self._progress, self._destination = case, progress, destination
        self._folder = destination.parent if destination else files.out
        self._paths: dict[str, Path] = {}  # by the graph's key
        self._stagings = itertools.count(1)
        self._stems: set[str] = set()  # of the sets of parts that this run has written, or is verifying
        self._lock = threading.Lock()

    def write(self, setup: Setup, staged: Staged | None = None) -> Shipment:
        variant, target = setup.variant, setup.target
        resized = bool(variant.shapes or variant.dims) and target.toolchain.needs_static_shapes(target)
        if not (self._destination or variant.edits or resized):
            return Shipment()
        plan = self._case.plan(self._case.model.as_shipped(variant))
        with self._lock, self.files.replacing(self._destination):
            return self._in_parts(plan, staged) if staged else self._in_one_file(plan)

    @contextlib.contextmanager
    def staging(self, setup: Setup) -> Iterator[Staged | None]:
        """Gives the files of a plan of several parts, which `write` can hand over meanwhile."""
        plan = self._case.plan(setup.variant)
        if not plan.chain:
            yield None
            return
        folder = self._case.store.folder / f"staged-{next(self._stagings)}"
        folder.mkdir()
        with self._lock:
            self._stems.add(stem := self._free_stem(plan))
        try:
            yield self._stage(setup, plan, folder, stem)
        finally:
            if any(folder.iterdir()):
                self._stems.discard(stem)
            shutil.rmtree(folder, ignore_errors=True)  # on Windows, a probe that is being ended may still map a file

    def _in_one_file(self, plan: Plan) -> Shipment:
        case, graph = self._case, plan.parts[0].graph
        if self._destination or graph.key not in self._paths:
            kind = "repaired" if plan.rewritten else "static"
            path = self._paths[graph.key] = self._write(graph, self._destination or self._new_path(kind, graph))
            kept = {value.name for value in graph.model.graph.inputs}
            defaults = optional_inputs(case.graph(plan.variant.unedited()).model) if case.model.is_authored else []
            if lost := [name for name in defaults if name not in kept]:
                case.evidence.add(LostInputs(path.name, lost))
        return Shipment(self.files.relative(self._paths[graph.key]))

    def _stage(self, setup: Setup, plan: Plan, folder: Path, stem: str) -> Staged:
        assert plan.chain
        original = self._case.graph(setup.variant.as_it_came())  # it takes the calls that no part does
        largest = plan.chain.whole
        outlines = {part.name: Outline.of(part.graph.model) for part in plan.parts}
        outlines["original"] = Outline.of(original.model)
        names = {name: f"{stem}.{name}.onnx" for name in outlines}
        with self._progress.task("Writing the parts", original.weight_bytes) as advance:
            shared = SharedWeights(advance)
            if largest := largest if largest and SharedWeights.fits_one_file(outlines[largest]) else None:
                names[largest] = self._destination.name if self._destination else f"{stem}.static.onnx"
                shared.write_whole(outlines.pop(largest), folder / names[largest])
            if tensors := shared.missing(list(outlines.values())):
                shared.write_weights(tensors, folder / f"{stem}.weights")
            for name, outline in outlines.items():
                shared.write_graph(outline, folder / names[name])
        parts = {part.name: part_of(names[part.name], part.graph.model, part.runs_on) for part in plan.parts}
        where = setup.target.toolchain.where(setup.target)
        script = folder / f"{stem}_chain.py"
        write_script(script, plan_for(plan.chain.step, parts, original.model, names["original"], where, shared.files))
        return Staged(script, names, largest and names[largest])

    def _in_parts(self, plan: Plan, staged: Staged) -> Shipment:
        """The script comes last, so that it is there only with all that it needs."""
        for file in sorted(
            staged.script.parent.iterdir(), key=lambda file: (file.suffix == ".py", file.name != staged.whole)
        ):
            with self.files.writing(self._folder / file.name) as path, whole(path) as partial:
                shutil.move(file, partial)

        def shown(name: str) -> str:
            return self.files.relative(self._folder / name)

        parts = [PartFile(shown(staged.parts[part.name]), part.runs_on) for part in plan.parts]
        return Shipment(staged.whole and shown(staged.whole), parts, shown(staged.script.name))

    def _free_stem(self, plan: Plan) -> str:
        """The files name each other, so all get a number if a file that is not ours has the name of one."""
        wanted = self._destination.stem if self._destination else self._case.model.stem
        endings = ["_chain.py", "_chain.json", ".weights", ".original.onnx"]
        endings += [] if self._destination else [".static.onnx"]
        endings += [f".{part.name}.onnx" for part in plan.parts]
        stems = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
        free = (stem for stem in stems if all(self.files.may_replace(self._folder / (stem + end)) for end in endings))
        return next(stem for stem in free if self._destination or stem not in self._stems)  # there, the last set wins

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
