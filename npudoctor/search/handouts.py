"""Writes the repaired and the static models that workarounds need."""

import threading
from pathlib import Path

from npudoctor.core.setups import Setup
from npudoctor.graph.queries import optional_inputs
from npudoctor.graph.store import GraphFile
from npudoctor.graph.writer import write_model
from npudoctor.search.case import Case
from npudoctor.text import quoted_few


class Handouts:
    def __init__(self, case: Case, destination: Path | None = None) -> None:
        """With a `destination`, any graph goes there. Otherwise only an altered one is written, beside the report."""
        self.destination = destination
        self._case = case
        self._names: dict[str, Path] = {}
        self._lock = threading.Lock()

    def write(self, setup: Setup) -> str | None:
        """Returns the file's path as the report gives it, or None if the user's own file will do."""
        case, variant = self._case, setup.variant
        resized = bool(variant.shapes or variant.dims) and setup.target.toolchain.needs_static_shapes(setup.target)
        if not (self.destination or variant.is_edited or resized):
            return None
        graph = case.graph(case.model.as_shipped(variant))
        with self._lock:
            if graph.key not in self._names:
                wanted = self.destination or self._new_path(
                    "repaired" if variant.rewrites else "static", graph.format.suffix
                )
                with (
                    case.bench.files.writing(wanted, graph.format.weights_beside) as path,
                    case.bench.progress.task(f"Writing {path.name}", graph.weight_bytes) as advance,
                ):
                    write_model(graph.load(), path, advance)
                self._names[graph.key] = path
                self._warn_of_lost_inputs(setup, graph, path)
            return case.bench.relative_path(self._names[graph.key])

    def _warn_of_lost_inputs(self, setup: Setup, graph: GraphFile, path: Path) -> None:
        if not self._case.model.is_authored:
            return
        original = self._case.graph(setup.variant.unedited()).model
        kept = {value.name for value in graph.model.graph.inputs}
        if lost := [name for name in optional_inputs(original) if name not in kept]:
            warning = f"{path.name} no longer takes {quoted_few(lost)} as input: each is a constant, at its default."
            self._case.bench.remark("warnings", warning)

    def _new_path(self, kind: str, suffix: str) -> Path:
        stem, ending = self._case.model.stem, f".{kind}{suffix}"
        earlier = sum(f".{kind}" in path.name.removeprefix(stem) for path in self._names.values())
        return self._case.bench.out / (f"{stem}.{earlier + 1}{ending}" if earlier else f"{stem}{ending}")
