"""One run of one graph, as recorded."""

from typing import Any

from npudoctor.graph.placement import Placement, Stretch
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.supervisor.outcome import Outcome

MACHINE_STOPPED = "machine-stopped"
DECLINED = "declined"  # too much of the graph was left to the CPU
SLOW = "slow"  # a pass, to whoever wants a faster one
EMULATE = "emulate"  # the stage after a compile, where no device can run the model


class Trial(Outcome, kw_only=True):
    id: int
    purpose: str
    settings: dict[str, Any]
    nodes: int = 0
    whole: bool = False  # the whole model, not a cut
    log: str | None = None
    remembered: bool = False  # from an earlier run
    accuracy: Accuracy | None = None
    placement: Placement | None = None
    model_map: list[Stretch] = []

    @property
    def is_emulated(self) -> bool:
        return self.stage == EMULATE

    @property
    def is_not_finite_in_fp32_too(self) -> bool:
        return bool(self.accuracy and self.accuracy.reference_too)

    @property
    def reached_the_model(self) -> bool:
        """Whether the failure can have anything to do with the model, and may be provoked again."""
        before_it = bool(self.stages) and self.stage in ("start", "import", "devices")
        return self.kind != MACHINE_STOPPED and not before_it
