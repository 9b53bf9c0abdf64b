"""Remedies: single changes to a setup. They are values, and compose by being applied in order."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from npudoctor.core.installer import Installer
from npudoctor.core.setups import Batch, Edit, Part, Plan, Setup, Variant, Workshop
from npudoctor.core.target import Target
from npudoctor.graph.rewrites import Rewrite, rewritten
from npudoctor.graph.static import fold_shapes
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.taps import value_ranges
from npudoctor.text import describe_changes, describe_sizes

# How a user would make a change.
Route = Literal["config", "model", "release", "setting", "property", "split", "device"]


@dataclass(frozen=True)
class Remedy(ABC):
    """One change that may remove a fault."""

    informs: bool = field(default=False, kw_only=True)  # it helps to explain, and is never advised
    risky: bool = field(default=False, kw_only=True)  # it is proved only if nothing safer works
    changes_graph: ClassVar[bool] = False
    is_aimed: ClassVar[bool] = False  # it was seen to mend this very fault under emulation, so it needs no cut
    moves_culprit: ClassVar[bool] = False  # off the target, so that the fault is gone whatever fails next

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Everything that it changes, as the report spells it."""

    @abstractmethod
    def apply(self, setup: Setup) -> Setup: ...

    @property
    def route(self) -> Route:
        return "setting"

    @property
    def name(self) -> str:
        """What a table of experiments calls it."""
        return describe_changes(self.settings)

    @property
    def described(self) -> str:
        """Its name, with the particulars."""
        return self.name

    @property
    def step(self) -> str:
        """What a programmer must do, as part of a sentence."""
        return f"set {describe_changes(self.settings)}"


Remedies = tuple[Remedy, ...]


@dataclass(frozen=True)
class Skipped:
    """A remedy that was not tried, and why."""

    name: str
    reason: str
    unavailable: bool = False  # it could matter, but cannot run here


def applied(setup: Setup, remedies: Iterable[Remedy]) -> Setup:
    for remedy in remedies:
        setup = remedy.apply(setup)
    return setup


def name_of(remedies: Iterable[Remedy]) -> str:
    return " and ".join(remedy.name for remedy in remedies)


def only_informs(remedies: Iterable[Remedy]) -> bool:
    return any(remedy.informs for remedy in remedies)


def settings_of(remedies: Iterable[Remedy]) -> dict[str, Any]:
    return {key: value for remedy in remedies for key, value in remedy.settings.items()}


@dataclass(frozen=True)
class SetOption(Remedy):
    key: str
    value: str | None  # None takes the option away
    noun: str = "option"

    @property
    def settings(self) -> dict[str, Any]:
        return {self.key: self.value}

    @property
    def route(self) -> Route:
        return "property"

    @property
    def name(self) -> str:
        return f"without {self.key}" if self.value is None else f"{self.key}={self.value}"

    @property
    def step(self) -> str:
        return f"leave {self.key} unset" if self.value is None else f"set the {self.noun} {self.name}"

    def apply(self, setup: Setup) -> Setup:
        options = {**setup.target.options, self.key: self.value}
        return setup.with_target(options={key: value for key, value in options.items() if value is not None})


@dataclass(frozen=True)
class LeaveToCpu(SetOption):
    """Its value names nodes of one operator, one on each line."""

    operator: str = ""

    @property
    def name(self) -> str:
        return f"{self.operator} on the CPU"

    @property
    def step(self) -> str:
        names = (self.value or "").splitlines()
        which = f"to {names[0]!r}" if len(names) == 1 else f"to the {len(names)} names in report.json, one on each line"
        return f"leave {self.operator} to the CPU, by setting the provider option {self.key} {which}"


@dataclass(frozen=True)
class BypassCache(Remedy):
    @property
    def settings(self) -> dict[str, Any]:
        return {"cache": False}

    def apply(self, setup: Setup) -> Setup:
        return setup.with_target(cache=False)


@dataclass(frozen=True)
class SetStack(Remedy):
    megabytes: int

    @property
    def settings(self) -> dict[str, Any]:
        return {"stack_mb": self.megabytes}

    @property
    def name(self) -> str:
        return f"{self.megabytes} MB stack"

    @property
    def step(self) -> str:
        return f"give the program's threads {self.megabytes} MB of stack (/STACK on Windows, ulimit -s on Linux)"

    def apply(self, setup: Setup) -> Setup:
        return replace(setup, stack_mb=self.megabytes)


@dataclass(frozen=True)
class SetRelease(Remedy):
    target: Target  # whose toolchain it is a release of
    version: str

    @property
    def settings(self) -> dict[str, Any]:
        return {Installer.of(self.target).package: self.version}

    @property
    def route(self) -> Route:
        return "release"

    @property
    def name(self) -> str:
        return f"{self.target.toolchain.title} {self.version}"

    @property
    def step(self) -> str:
        return f"use {self.name}: {Installer.of(self.target).how_to_install(self.version)}"

    def apply(self, setup: Setup) -> Setup:
        return replace(setup, target=Installer.of(setup.target).at_release(setup.target, self.version))


@dataclass(frozen=True)
class MoveTo(Remedy):
    """Another runtime, device or platform."""

    title: str
    target: Target
    changes: Mapping[str, Any]
    action: str = ""
    leaves_device: bool = False  # so it is a last resort
    side_effect: str = ""  # what else changes with it, which may be what helps

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.changes)

    @property
    def route(self) -> Route:
        return "device" if self.leaves_device else "setting"

    @property
    def name(self) -> str:
        return f"{self.title}, with {self.side_effect}" if self.side_effect else self.title

    @property
    def step(self) -> str:
        return f"{self.action}, which also brings {self.side_effect}" if self.side_effect else self.action

    def apply(self, setup: Setup) -> Setup:
        return replace(setup, target=self.target)


@dataclass(frozen=True)
class Choose(Remedy):
    """One of the choices that a model's family defines."""

    title: str
    key: str
    value: Any
    changes_graph = True

    @property
    def settings(self) -> dict[str, Any]:
        return {self.key: self.value}

    @property
    def name(self) -> str:
        return self.title

    def apply(self, setup: Setup) -> Setup:
        return replace(setup, variant=setup.variant.choosing(**self.settings))


@dataclass(frozen=True)
class SetBatch(Remedy):
    batch: Batch
    changes_graph = True

    @property
    def settings(self) -> dict[str, Any]:
        return {"batch": self.batch}

    @property
    def name(self) -> str:
        return "dynamic batch" if self.batch == "dynamic" else f"batch {self.batch}"

    @property
    def step(self) -> str:
        return f"give the batch a static size of {self.batch}"

    def apply(self, setup: Setup) -> Setup:
        return setup.with_variant(batch=self.batch)


@dataclass(frozen=True)
class FixShapes(Remedy):
    """Gives the open dimensions their sizes, and folds the shape arithmetic."""

    sizes: Mapping[str, int]  # by dimension; empty if the user has fixed them all
    shapes: Mapping[str, tuple[int, ...]]  # by input
    required: Mapping[tuple[str, int], int] = field(default_factory=dict)  # the only sizes that the weights allow
    left_open: str | None = None
    changes_graph = True

    @property
    def settings(self) -> dict[str, Any]:
        return {"shapes": dict(self.shapes)}

    @property
    def name(self) -> str:
        if self.left_open:
            return f"only {self.left_open} dynamic"
        return "static shapes" if self.sizes else "folded shape arithmetic"

    @property
    def described(self) -> str:
        return f"{self.name}: {describe_sizes(self.sizes)}" if self.sizes else self.name

    @property
    def step(self) -> str:
        if not self.sizes:
            return "fold the shape arithmetic into constants"
        return f"give the inputs static shapes ({describe_sizes(self.sizes)}), with the shape arithmetic folded"

    def apply(self, setup: Setup) -> Setup:
        resized = replace(setup.variant, shapes=self.shapes)
        return replace(setup, variant=resized if self.left_open else resized.edited(Fold()))


@dataclass(frozen=True)
class Fold(Edit):
    """Works out the shape arithmetic that static inputs make constant."""

    def edit(self, plan: Plan, workshop: Workshop) -> Plan:
        (part,) = plan.parts
        model = part.graph.load()
        fold_shapes(model)
        return replace(plan, parts=[Part(workshop.store.save(model))])


def is_folded(variant: Variant) -> bool:
    return any(isinstance(edit, Fold) for edit in variant.edits)


@dataclass(frozen=True)
class Rewriting(Remedy, Edit):
    """Respells nodes: where the reproducer's pattern recurs or, with no pattern, wherever the rewrite fits."""

    rewrite: Rewrite
    pattern: GraphFile | None = None
    changes_graph = by_part = True

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    @property
    def route(self) -> Route:
        return "model"

    @property
    def name(self) -> str:
        return self.rewrite.description

    @property
    def step(self) -> str:
        return self.rewrite.description

    def apply(self, setup: Setup) -> Setup:
        return replace(setup, variant=setup.variant.edited(self))

    @property
    def exact(self) -> bool:
        return self.rewrite.exact

    def edit(self, plan: Plan, workshop: Workshop) -> Plan:
        parts, labels = [], list(plan.rewritten)
        for part in plan.parts:
            graph, replaced = self.on(part.graph, workshop) if part.runs_on == "target" else (part.graph, [])
            parts.append(replace(part, graph=graph))
            labels += replaced
        return replace(plan, parts=parts, rewritten=labels)

    def on(self, graph: GraphFile, workshop: Workshop) -> tuple[GraphFile, list[str]]:
        """Returns the graph, rewritten if that fits anywhere, and the labels of the nodes replaced."""
        model = graph.load()
        ranges = value_ranges(workshop.referee, graph, workshop.feeds(graph)) if self.rewrite.needs_ranges else {}
        labels = rewritten(self.rewrite, model, self.pattern.model if self.pattern else None, ranges)
        return workshop.store.save(model) if labels else graph, labels
