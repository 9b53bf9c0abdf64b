"""The edits that make a model right in FP16. They go before any that cuts it into parts, so all parts share them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from npudoctor.core.emulating import few_feeds
from npudoctor.core.remedies import Remedy, Route
from npudoctor.core.setups import Edit, Plan, Setup, Workshop
from npudoctor.graph.store import GraphFile
from npudoctor.precision.islands import with_islands
from npudoctor.precision.repair import Aims, Changes, Kind
from npudoctor.text import spell_share

_HELD_OUT = 4  # one in so many of the user's feeds is kept for the verifier
_CHANGES: dict[Kind, str] = {
    "masks": "finite masks",
    "products": "quantized sums in floats",
    "angles": "the angles of positions from tables",
    "integers": "large whole numbers kept in integers",
    "means": "means in place of sums",
    "softmax": "safe exponentials",
    "logs": "logarithms of scaled values",
    "norms": "safe norms",
    "variances": "centred variances",
    "scales": "values scaled by powers of two",
    "epsilons": "epsilons that FP16 can hold",
}


@dataclass(frozen=True)
class ForFp16(Remedy, Edit):
    later: int = field(default=0, kw_only=True)  # how many of the setup's edits come after it
    changes_graph = by_part = is_aimed = True

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    @property
    def route(self) -> Route:
        return "model"

    @property
    def step(self) -> str:
        return self.name

    def apply(self, setup: Setup) -> Setup:
        edits = list(setup.variant.edits)
        edits.insert(len(edits) - self.later, self)
        return setup.with_variant(edits=tuple(edits))

    def edit(self, plan: Plan, workshop: Workshop) -> Plan:
        parts, labels = [], list(plan.rewritten)
        for part in plan.parts:
            graph, changed = self.on(part.graph, workshop) if part.runs_on == "target" else (part.graph, [])
            parts.append(replace(part, graph=graph))
            labels += changed
        return replace(plan, parts=parts, rewritten=list(dict.fromkeys(labels)))

    @abstractmethod
    def on(self, graph: GraphFile, workshop: Workshop) -> tuple[GraphFile, Sequence[str]]:
        """Returns the edited graph, and the labels of the nodes that changed."""


@dataclass(frozen=True)
class Mend(ForFp16):
    """Respells and rescales."""

    aims: Aims
    sees_all: bool = False  # of the user's feeds
    kinds: Sequence[Kind] = field(default=(), compare=False)  # of change, once it is known what it does

    @property
    def name(self) -> str:
        return f"Made to fit FP16, with {', '.join(_CHANGES[kind] for kind in self.kinds)}"

    def changes(self, graph: GraphFile, workshop: Workshop) -> tuple[GraphFile, Changes]:
        feeds = few_feeds(workshop, graph)
        if workshop.has_own_inputs and len(feeds) > 1 and not self.sees_all:
            feeds = feeds[: -max(1, len(feeds) // _HELD_OUT)]
        return workshop.fp16.repaired(graph, feeds, self.aims)

    def on(self, graph: GraphFile, workshop: Workshop) -> tuple[GraphFile, Sequence[str]]:
        graph, changes = self.changes(graph, workshop)
        return graph, [name for names in changes.values() for name in names]


@dataclass(frozen=True)
class InFp32(ForFp16):
    nodes: frozenset[str]  # by label
    share: float = field(default=1, compare=False)  # of the arithmetic, that stays in FP16

    @property
    def name(self) -> str:
        return f"The nodes that FP16 harms in FP32, with {spell_share(self.share)} of the arithmetic still in FP16"

    def on(self, graph: GraphFile, workshop: Workshop) -> tuple[GraphFile, Sequence[str]]:
        model, changed = with_islands(graph.model, self.nodes)
        return workshop.store.save(model) if changed else graph, changed
