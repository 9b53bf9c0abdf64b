"""How a model is run: a setup is the recipe, and a plan is what would be shipped."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

import msgspec

from npudoctor.core.program import Program
from npudoctor.core.target import Target
from npudoctor.graph.arrays import Feed
from npudoctor.graph.cutter import Cutter
from npudoctor.graph.spans import Span
from npudoctor.graph.store import GraphFile, Store
from npudoctor.loader.plan import Step
from npudoctor.numerics.referee import Referee
from npudoctor.precision.bench import Bench
from npudoctor.serving.obstacles import Obstacle
from npudoctor.serving.program import Cpu
from npudoctor.serving.service import Served, serves
from npudoctor.serving.wishes import Wishes

if TYPE_CHECKING:
    from npudoctor.serving.planner import Planner

Batch = int | Literal["dynamic"]


@dataclass(frozen=True)
class Variant:
    """Which graph a model gives."""

    choices: Mapping[str, Any] = field(default_factory=dict)  # those that the model's family defines
    batch: Batch | None = None
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # by input; an axis of 0 stays open
    dims: Mapping[str, int] = field(default_factory=dict)  # by the dimension's name
    edits: tuple[Edit, ...] = ()  # made in this order
    spans: Mapping[str, Span] = field(default_factory=dict)  # the dimensions that stay open, and the sizes to serve

    @property
    def is_exact(self) -> bool:
        return all(edit.exact for edit in self.edits)

    def as_it_came(self) -> Variant:
        return replace(self.unedited(), batch=None, shapes={}, dims={})

    def unedited(self) -> Variant:
        """Returns the variant whose outputs an edited one must match."""
        return replace(self, edits=())

    def edited(self, edit: Edit) -> Variant:
        return replace(self, edits=(*self.edits, edit))

    def choosing(self, **choices: Any) -> Variant:
        return replace(self, choices={**self.choices, **choices})

    def flat(self) -> dict[str, Any]:
        dims = {**self.dims, **{name: str(span) for name, span in self.spans.items()}}
        return {**self.choices, "batch": self.batch, "shapes": dict(self.shapes), "dims": dims}


@dataclass(frozen=True)
class Setup:
    """A target, a variant, and how the child is run."""

    target: Target
    variant: Variant = field(default_factory=Variant)
    stack_mb: int | None = None
    program: Program | None = field(default_factory=Program)  # None if the model's usual one lacks the user's target

    def avoids_batch(self, batch: int) -> bool:
        """Says whether the user's program is known never to use this batch."""
        if not self.program or self.program.least_batch is None:
            return False
        return not self.program.least_batch <= batch <= (self.program.most_batch or batch)

    def with_target(self, **changes: Any) -> Setup:
        return replace(self, target=replace(self.target, **changes))

    def with_variant(self, **changes: Any) -> Setup:
        return replace(self, variant=replace(self.variant, **changes))

    def flat(self) -> dict[str, Any]:
        """Returns the setup as the report and the journal spell it."""
        fields = {**self.target.flat(), "stack_mb": self.stack_mb, **self.variant.flat()}
        return msgspec.json.decode(msgspec.json.encode(fields), type=dict)


@dataclass(frozen=True)
class Part:
    """One file of a plan."""

    graph: GraphFile
    name: str = ""  # as the chain knows it
    runs_on: Literal["target", "cpu"] = "target"
    light_end: Sequence[str] = ()  # the labels of many nodes that could go to the CPU at little loss
    patience: float | None = None  # the seconds after which that is better than to wait


@dataclass(frozen=True)
class Chain:
    """How the parts of a plan run together."""

    step: Step
    feeds: Sequence[Feed]  # on which it must agree with the original
    whole: str | None = None  # the part that is the whole model at its largest size
    share: float | None = None  # of the arithmetic, on the target; None unless it is a split
    on_target: Sequence[bool] = ()  # for each node of a model that was split, in order


@dataclass(frozen=True)
class Plan:
    """What would be shipped for a variant. One file is a plan of one part."""

    variant: Variant
    parts: Sequence[Part]
    rewritten: Sequence[str] = ()  # the labels of the nodes that rewrites replaced
    chain: Chain | None = None
    served: Sequence[Served] = ()  # along each dimension that the model leaves open
    obstacles: Sequence[Obstacle] = ()  # to serving more

    @property
    def unserved(self) -> list[str]:
        """The dimensions for which the user asked for more than this plan serves."""
        if not self.variant.edits or not (self.served or self.variant.shapes):  # it still takes any size
            return []
        return [
            name for name, span in self.variant.spans.items() if not serves(self.served, self.obstacles, name, span)
        ]

    @property
    def on_target(self) -> list[Part]:
        """The largest first."""
        parts = (part for part in self.parts if part.runs_on == "target")
        return sorted(parts, key=lambda part: part.graph.nodes, reverse=True)


class Edit(ABC):
    """Turns one plan into another. It must be hashable, as each plan is made only once."""

    keeps_sizes_open: ClassVar[bool] = False  # it edits the model as it came, and sizes are fixed only to test it
    by_part: ClassVar[bool] = False  # it edits each graph on its own, so it also fits the model in one piece

    @property
    def exact(self) -> bool:
        """Whether the outputs stay the same, but for rounding."""
        return True

    @abstractmethod
    def edit(self, plan: Plan, workshop: Workshop) -> Plan: ...


class Workshop(Protocol):
    """What edits and strategies may use: graphs, inputs, and measurements on the CPU. It has no way to the target."""

    store: Store
    referee: Referee
    fp16: Bench

    @property
    def has_own_inputs(self) -> bool: ...

    def repeatable(self, graph: GraphFile) -> GraphFile | None:
        """Returns the graph in a form that draws the same numbers on each run, if it has one."""

    @property
    def cpu(self) -> Cpu: ...

    def plan(self, variant: Variant) -> Plan: ...

    def graph(self, variant: Variant) -> GraphFile:
        """Returns the graph of a plan of one part."""

    def sizes(self, graph: GraphFile) -> dict[str, int]:
        """Returns a size for each dimension that the graph leaves open."""

    def shapes(self, graph: GraphFile) -> dict[str, tuple[int, ...]]: ...

    def feeds(self, graph: GraphFile, sizes: Mapping[str, int] | None = None, seed: int = 0) -> list[Feed]:
        """Returns inputs for the graph, or none if it cannot be fed. At other `sizes` or `seed`, they are made up."""

    def cutter(self, graph: GraphFile) -> Cutter: ...

    def wishes(self, variant: Variant) -> Wishes:
        """Returns all that is known of the sizes to serve."""

    def planner(self, variant: Variant) -> Planner:
        """Raises InputError at a size that the graph does not allow, and Unservable if it runs at none."""
