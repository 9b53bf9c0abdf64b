"""Graphs, and the steps by which the loader runs them."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.loader.plan import Compiled, Run, Step


@dataclass(frozen=True)
class Program:
    """`step` names the `parts`. Those in `on_cpu` may have any shapes, and the others are for the target."""

    step: Step
    parts: Mapping[str, ir.Model]
    on_cpu: frozenset[str] = field(default_factory=frozenset)


class Cpu(Protocol):
    """Runs graphs as the reference does. A feed that fails gives None, and the others still run."""

    def made_up(self, model: ir.Model, shapes: Mapping[str, tuple[int, ...]], most: int) -> list[Feed]:
        """Returns a few different feeds of these shapes. Those after the first `most` need not be made."""

    def run(self, model: ir.Model, feeds: Sequence[Feed]) -> list[Feed | None]: ...

    def run_program(self, program: Program, original: ir.Model, feeds: Sequence[Feed]) -> list[Feed | None]:
        """Runs it through the loader. A feed that no part takes fails."""


def run_of(part: str) -> Run:
    return Run(kind="run", part=part)


def steps_in(step: Step) -> Iterator[Step]:
    """Yields the step and all within it, in the order in which they start."""
    yield step
    if step["kind"] == "chain" or step["kind"] == "choice":
        inner = step["steps"]
    elif step["kind"] == "padded":
        inner = [*filter(None, [step["prelude"]]), *(compiled["step"] for compiled in step["compiled"])]
    else:
        inner = [step["step"]] if "step" in step else []  # type: ignore[typeddict-item]
    for one in inner:
        yield from steps_in(one)


def with_runs(step: Step, replace: Callable[[str], Step]) -> Step:
    """Returns a copy in which each run of a part is replaced, by that part's name."""
    if step["kind"] == "run":
        return replace(step["part"])
    twin = copy.copy(step)
    if twin["kind"] == "chain" or twin["kind"] == "choice":
        twin["steps"] = [with_runs(inner, replace) for inner in twin["steps"]]
    elif twin["kind"] == "padded":
        twin["prelude"] = twin["prelude"] and with_runs(twin["prelude"], replace)
        twin["compiled"] = [
            Compiled(sizes=one["sizes"], step=with_runs(one["step"], replace)) for one in twin["compiled"]
        ]
    else:
        twin["step"] = with_runs(twin["step"], replace)
    return twin
