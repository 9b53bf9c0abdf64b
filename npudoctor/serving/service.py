"""What a program serves, as plain values for a report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from npudoctor.graph.arrays import Feed
from npudoctor.graph.spans import Span
from npudoctor.serving.obstacles import Obstacle
from npudoctor.serving.program import Program, run_of, with_runs
from npudoctor.serving.wishes import Source

How = Literal["fixed", "padding", "masks", "tiles", "rows", "cache", "chunks", "cpu"]


@dataclass(frozen=True)
class Served:
    """The sizes that are served along one dimension."""

    name: str
    least: int
    most: int | None
    how: How
    source: Source
    step: int = 1
    compiled: tuple[int, ...] = ()
    overlap: int = 0
    when: str = ""  # the values of the inputs that pick this route
    is_private: bool = False  # one of them is the user's own, and a constant in the route's parts


@dataclass(frozen=True)
class Service:
    program: Program
    served: Sequence[Served]
    obstacles: Sequence[Obstacle] = ()
    whole: str | None = None  # the part that is the whole model at the largest size
    feeds: Sequence[Feed] = field(default=(), repr=False)  # at the edges, for the original's inputs

    @property
    def is_one_file(self) -> bool:
        """Whether one static graph takes all that the original was made for."""
        is_settled = all(one.how == "fixed" and one.source == "graph" for one in self.served)
        return is_settled and not self.obstacles and self.whole is not None and len(self.program.parts) == 1


def numbered(service: Service) -> Service:
    """Returns the service with its parts named part1, part2 and so on."""
    program = service.program
    names = {name: f"part{number}" for number, name in enumerate(program.parts, 1)}
    parts = {names[name]: part for name, part in program.parts.items()}
    step = with_runs(program.step, lambda name: run_of(names[name]))
    renumbered = Program(step, parts, frozenset(names[name] for name in program.on_cpu))
    return replace(service, program=renumbered, whole=service.whole and names[service.whole])


def serves(served: Sequence[Served], obstacles: Sequence[Obstacle], name: str, span: Span) -> bool:
    """Says whether all of the span is served, but for sizes at which the original does not run either."""
    own = [one for one in served if one.name == name]
    if not own:  # it follows other dimensions
        return bool(served) and not obstacles
    is_in_steps = Obstacle("remainder") in obstacles
    return all(
        bool(span.compiled) and set(span.compiled) <= set(one.compiled)
        if one.how == "fixed"
        else (one.most is None or one.most > span.most - one.step) and not (is_in_steps and one.step > 1)
        for one in own
    )
