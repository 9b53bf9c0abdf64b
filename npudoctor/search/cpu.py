"""The reference on the CPU, for trials of sizes and of programs in which some feeds are expected to fail."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from npudoctor.core.setups import Part, Setup
from npudoctor.core.target import Target
from npudoctor.graph.arrays import Feed
from npudoctor.graph.store import GraphFile, Store
from npudoctor.loader.plan import Step
from npudoctor.numerics.feeder import Feeder
from npudoctor.serving.program import Program
from npudoctor.serving.script import digest_of_loader, part_of, plan_for, write_script
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials.lab import Lab
from npudoctor.trials.order import Loader, Order

_SHARES_A_PROCESS_BELOW = 2**26  # bytes of weights; a larger model would leave its memory behind


class SupervisedCpu:
    def __init__(self, lab: Lab, store: Store, target: Target, feeder: Feeder) -> None:
        self._lab, self._store, self.target, self._feeder = lab, store, target, feeder
        self._numbers = itertools.count(1)

    def made_up(self, model: ir.Model, shapes: Mapping[str, tuple[int, ...]], most: int) -> list[Feed]:
        return self._feeder.made_up(model, shapes, most=most)

    def run(self, model: ir.Model, feeds: Sequence[Feed]) -> list[Feed | None]:
        return self.each(self._store.save(model), feeds, "Trying sizes on the CPU")

    def run_program(self, program: Program, original: ir.Model, feeds: Sequence[Feed]) -> list[Feed | None]:
        graph = self._store.save(original)
        loader = loader_of(self.script(program.step, parts_of(program, self._store), graph), cpu_only=False)
        return self.each(graph, feeds, "Proving the padding on the CPU", loader)

    def each(
        self, graph: GraphFile, feeds: Sequence[Feed], purpose: str, loader: Loader | None = None, **extra: Any
    ) -> list[Feed | None]:
        """Returns the outputs for each feed, or None where it fails."""
        answer = self.ask(graph, feeds, purpose, loader, tolerant=True, **extra) if feeds else []
        return [None] * len(feeds) if isinstance(answer, Outcome) else [outputs or None for outputs in answer]

    def ask(
        self, graph: GraphFile, feeds: Sequence[Feed], purpose: str, loader: Loader | None = None, **extra: Any
    ) -> list[Feed] | Outcome:
        quick, seconds = graph.weight_bytes < _SHARES_A_PROCESS_BELOW, self._lab.options.budget / 2
        order = Order(graph, Setup(self.target), purpose, feeds=feeds, wants_outputs=True, is_reference=True)
        order = replace(order, quick=quick, seconds=seconds, extra=extra, loader=loader)
        trial, outputs = self._lab.run(order)
        return trial if outputs is None else outputs

    def script(self, step: Step, parts: Sequence[Part], original: GraphFile, target: Target | None = None) -> Path:
        """Writes a loader that runs these graphs where they lie: on `target`, or else here."""
        target, path = target or self.target, self._store.folder / f"loader-{next(self._numbers)}.py"
        files = {part.name: part_of(self._name(part.graph), part.graph.model, part.runs_on) for part in parts}
        where = target.toolchain.where(target)
        write_script(path, plan_for(step, files, original.model, self._name(original), where, {}))
        return path

    def _name(self, graph: GraphFile) -> str:
        """Without the store's folder, which is another in each run."""
        return graph.path.name if graph.path.parent == self._store.folder else str(graph.path)


def loader_of(script: Path, cpu_only: bool) -> Loader:
    return Loader(script, digest_of_loader(script), cpu_only)


def parts_of(program: Program, store: Store) -> list[Part]:
    return [
        Part(store.save(model), name, "cpu" if name in program.on_cpu else "target")
        for name, model in program.parts.items()
    ]
