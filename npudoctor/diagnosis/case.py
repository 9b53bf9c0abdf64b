"""One failure under investigation, and what each step of it needs."""

from dataclasses import dataclass, field

from npudoctor.diagnosis.findings import Findings, Workaround
from npudoctor.diagnosis.oracle import Oracle
from npudoctor.diagnosis.planner import Planner
from npudoctor.models.katago.net import Net
from npudoctor.models.model import KataGoModel, Model
from npudoctor.models.store import Graph
from npudoctor.settings import Settings
from npudoctor.trials.lab import Lab
from npudoctor.trials.trial import Trial


@dataclass
class Case:
    model: Model
    settings: Settings
    failure: Trial
    planner: Planner
    findings: Findings
    oracle: Oracle = field(init=False)
    blocks: int | None = None  # of the shortest KataGo net that fails
    cut: Graph | None = None  # the fewest nodes that fail, at their own sizes

    def __post_init__(self) -> None:
        self.oracle = Oracle(self.planner, self.settings, self.failure)
        self.blocks = self.settings.blocks

    @property
    def lab(self) -> Lab:
        return self.planner.lab

    @property
    def net(self) -> Net | None:
        return self.model.net if isinstance(self.model, KataGoModel) else None

    def whole(self, settings: Settings) -> Graph:
        return self.model.graph(settings, self.lab.store)

    def short(self, settings: Settings) -> Graph:
        """The model with no more blocks than it takes to fail, in the store, where it can be cut."""
        return self.lab.store.save(self.model.draft(settings.changed({"blocks": self.blocks})))

    def conclude(self, cause: str) -> None:
        self.findings.causes.append(cause)
        self.lab.progress.finding(cause)

    def offer(self, verified: Workaround) -> None:
        self.findings.workarounds.append(verified)
        self.lab.progress.finding(f"Verified workaround: {verified.summary}")

    def keeps_own_inputs(self, settings: Settings) -> bool:
        """If the failure came with the user's inputs, a pass on others says nothing."""
        own = self.planner.own_shapes if self.oracle.infers else {}
        return not own or self.planner.own_inputs(self.whole(settings)).keys() == own.keys()
