"""The three things that can differ between two trials of one model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from npudoctor.core.program import Program
from npudoctor.core.target import Target

if TYPE_CHECKING:
    from npudoctor.core.remedies import Rewriting

Batch = int | Literal["dynamic"]


@dataclass(frozen=True)
class Variant:
    """Which graph a model gives."""

    choices: Mapping[str, Any] = field(default_factory=dict)  # those that the model's family defines
    batch: Batch | None = None
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # by input; an axis of 0 stays open
    dims: Mapping[str, int] = field(default_factory=dict)  # by the dimension's name
    folded: bool = False  # the shape arithmetic that these sizes make constant is worked out
    rewrites: tuple[Rewriting, ...] = ()

    @property
    def is_edited(self) -> bool:
        return self.folded or bool(self.rewrites)

    def unedited(self) -> Variant:
        """Returns the variant whose outputs an edited one must match."""
        return replace(self, folded=False, rewrites=())

    def choosing(self, **choices: Any) -> Variant:
        return replace(self, choices={**self.choices, **choices})

    def flat(self) -> dict[str, Any]:
        return {**self.choices, "batch": self.batch, "shapes": dict(self.shapes), "dims": dict(self.dims)}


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
