"""What the trials showed of one fault."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from npudoctor.core.evidence import AboutFault
from npudoctor.core.records import PartFile, Reproducer, Result, result_of
from npudoctor.core.remedies import Remedies, Skipped
from npudoctor.core.setups import Plan, Setup
from npudoctor.core.trial import Trial
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.precision.harm import Harms
from npudoctor.supervisor.outcome import Outcome

_LUCK = 0.01
_LUCK_IF_FLAKY = _LUCK / 20  # then each of some twenty remedies has a real chance to pass by luck
_MOST_PASSES = 30


class Control(AboutFault):
    """How often the failure came back when nothing was changed. With no runs, it is a refusal that names its cause."""

    runs: int
    failures: int
    wavered: bool = False  # some other graph or setup both passed and failed in this way

    @property
    def is_flaky(self) -> bool:
        return self.wavered or self.failures < self.runs

    @property
    def warns(self) -> bool:
        return self.is_flaky

    @property
    def never_came_back(self) -> bool:
        return self.runs > 0 and not self.failures

    @property
    def passes_needed(self) -> int | None:
        """How many passes in a row rule out luck, or None if too many would."""
        if not self.runs:
            return 1
        limit = _LUCK_IF_FLAKY if self.is_flaky else _LUCK
        enough = (passes for passes in range(1, _MOST_PASSES + 1) if self.chance_of(passes) < limit)
        return next(enough, None) if self.failures else None

    def chance_of(self, passes: int) -> float:
        """The chance of so many passes in a row if nothing has changed, by Laplace's rule of succession."""
        return math.prod((self.runs - self.failures + 1 + seen) / (self.runs + 2 + seen) for seen in range(passes))


class ShortestNet(AboutFault):
    blocks: int
    total: int


class FirstWrongNode(AboutFault):
    label: str
    operator: str
    is_exact: bool  # the graph up to the node before it was seen to be right


class HarmedByFp16(AboutFault):
    """An emulation that computes so is as wrong as the target."""

    arithmetic: Arithmetic
    accuracy: Accuracy | None  # of that emulation
    harms: Harms | None


class NotByFp16(AboutFault):
    """No emulation is, even with the sums inside operators in FP16."""


class Isolated(AboutFault):
    """The fewest nodes that fail in the same way."""

    nodes: Sequence[tuple[str, str]]  # the label and operator of each
    model_nodes: int
    arguments: Sequence[str] = ()  # of a lone node
    unrelated: Trial | None = None  # of a one-node graph that is not from the model
    is_invalid: bool = False  # ONNX's checker refuses these nodes
    misread: tuple[str, Sequence[int], Sequence[int]] | None = None  # an output, its shape as read, and its right one
    inner: Sequence[tuple[str, str]] = ()  # the nodes that are left in their bodies

    @property
    def anything_fails(self) -> bool:
        return bool(self.unrelated and result_of(self.unrelated, self.fault.trial) == "same")


class ReproducerSaved(AboutFault):
    """A later one replaces it."""

    reproducer: Reproducer


class SizesMatter(AboutFault):
    reproducer: Reproducer
    seconds: float | None = None  # for a slow trial: how long counted as failing


class NotTried(AboutFault):
    skipped: Skipped


class Doubt(Enum):
    """Why a pass cannot be believed."""

    TOO_FLAKY = auto()
    CHANGES_OUTPUTS = auto()
    NOT_COMPARED = auto()  # with the original
    WRONG_OUTPUT_NOT_COMPARED = auto()
    ONLY_COMPILED = auto()
    WRONG_IN_FP16 = auto()  # only at the edges of its sizes, or over a run of calls
    SIZES_NOT_SERVED = auto()  # that the user asked for
    NOT_FASTER = auto()


class Tried(AboutFault):
    """How some remedies did, on a small graph or on the whole plan."""

    remedies: Remedies
    trial: Trial  # the first that failed, if any did
    on_cut: bool = False
    part: int = 0  # that of the trial
    doubt: Doubt | None = None
    agreement: Accuracy | None = None  # of an edited plan with the original
    in_fp16: Accuracy | None = None  # the same, emulated through its loader or over a run of calls

    @property
    def result(self) -> Result:
        return "inconclusive" if self.doubt else result_of(self.trial, self.fault.trial)


class LikelyCures(AboutFault):
    """These passed on a small graph, and their proofs will take long."""

    candidates: Sequence[Remedies]


class Limit(AboutFault):
    """Where a batch begins to fail, on the small graph."""

    passes_at: int
    fails_at: int


class OptimizersFound(AboutFault):
    """The cut passes without these. With none named, it takes the whole optimizer to be off."""

    passes: Sequence[str]


class Removed(AboutFault):
    """These remedies are kept, though the whole model still fails."""

    remedies: Remedies
    changed_the_failure: bool
    cured_the_cut: bool


class Shipment(NamedTuple):
    """The files of a plan, as the report gives their paths."""

    file: str | None = None  # the whole model, if only at its largest size; None if the user's own file will do
    parts: Sequence[PartFile] = ()
    script: str | None = None  # which chains the parts


class Shipped(AboutFault):
    """With these remedies, after those for earlier faults, each part passed, and not by luck."""

    remedies: Remedies
    setup: Setup
    plan: Plan
    trial: Trial  # of the largest part
    files: Shipment
    agreement: Accuracy | None  # of an edited plan with the original
    in_fp16: Accuracy | None = None

    @property
    def all_remedies(self) -> Remedies:
        return (*self.fault.applied, *self.remedies)

    @property
    def warns(self) -> bool:
        return bool(self.plan.obstacles)

    @property
    def stays_on_target(self) -> bool:
        return self.remedies[-1].route != "device"


class Cure(Shipped):
    """It also gives the original's outputs. Only the verifier makes one."""


class Unjudged(Shipped):
    """It is handed out with a doubt: it could not be compared, serves too few sizes, or is wrong at some in FP16."""


class NotSplit(AboutFault):
    """Too little would be left for the target or, with an outcome, the model cannot be surveyed on the CPU."""

    outcome: Outcome | None = None


class SplitTooSlow(AboutFault):
    share: float
    seconds: float


class NothingMoves(AboutFault):
    """No rewrite left less to the CPU."""
