"""What a comparison with the reference found."""

from typing import Any, Literal

import msgspec

Precision = Literal["f32", "bf16", "f16"]


class PlayAccuracy(msgspec.Struct, frozen=True):
    """How differently a net that plays a board game would play."""

    positions: int
    same_best_move: int
    win_rate_error: float  # the largest, in percentage points
    score_error: float  # the largest, in points


class Accuracy(msgspec.Struct, frozen=True):
    """The outputs are wrong if `problem` says so. Otherwise they are right as far as they were `compared`."""

    errors: dict[str, float] = {}  # relative, for each output that was compared
    go: PlayAccuracy | None = None
    kind: Literal["", "non-finite", "wrong-values"] = ""
    problem: str = ""
    reference_too: bool = False  # the FP32 reference is not finite either
    by_rounding: bool = False  # the target's precision alone can explain the problem
    output: str = ""  # the one that has the problem
    not_compared: dict[str, str] = {}  # each such output, with the reason
    witnesses: list[str] = []  # those that gave outputs, in the order asked
    warnings: list[str] = []
    scales: dict[str, str] = {}  # for each other scale of made-up inputs: what is wrong there, or nothing
    precision: Precision | None = None
    rules: dict[str, Any] = {}  # a `comparator.Rule` for each output

    @property
    def worst(self) -> float:
        """The largest error of any output."""
        return max(self.errors.values(), default=0)

    @property
    def compared(self) -> bool:
        """Whether any output was held against a witness's."""
        return bool(self.errors or (self.problem and self.witnesses))

    @property
    def summary(self) -> str:
        """A short text, for a table's cell."""
        if self.problem or not self.errors:
            return self.problem or "finite, not compared"
        text = f"error {self.worst:.2%}"
        if play := self.go:
            text += (
                f"; best move {play.same_best_move}/{play.positions}, win rate within {play.win_rate_error:.2f}%, "
                f"score within {play.score_error:.2f}"
            )
        if self.not_compared:
            text += f"; {len(self.not_compared)} of {len(self.errors) + len(self.not_compared)} outputs not compared"
        return text
