"""What the trials showed. Each item is immutable and typed, and the report is a pure function of them all."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from npudoctor.core.family import HeadroomCase, Model
from npudoctor.core.remedies import Remedies, SetRelease, Skipped
from npudoctor.core.setups import Setup
from npudoctor.graph.placement import Placement
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.search.records import Headroom, Part, Releases, Reproducer, Result, result_of
from npudoctor.supervisor.outcome import Outcome, Verdict
from npudoctor.trials.trial import Trial

T = TypeVar("T")
Section = Literal["causes", "warnings", "notes", "not_tested", "next_steps", "advice"]
_LUCK = 0.01
_LUCK_IF_FLAKY = _LUCK / 20  # then each of some twenty remedies has a real chance to pass by luck
_MOST_PASSES = 30


class Evidence:
    """An ordered record that only grows. Any thread may add to it."""

    def __init__(self, listener: Callable[[object], None] = lambda item: None) -> None:
        self._items: list[object] = []
        self._listener = listener

    def add(self, item: object) -> None:
        self._items.append(item)
        self._listener(item)

    def of(self, kind: type[T]) -> list[T]:
        return [item for item in self if isinstance(item, kind)]

    def last(self, kind: type[T]) -> T | None:
        return next(reversed(self.of(kind)), None)

    def about(self, fault: "Fault", kind: "type[F]") -> "list[F]":
        return [item for item in self.of(kind) if item.fault is fault]

    def __iter__(self) -> Iterator[object]:
        return iter(list(self._items))


# The run as a whole.


@dataclass(frozen=True)
class Remark:
    """A sentence that is only passed on to the reader."""

    section: Section
    text: str


@dataclass(frozen=True)
class Loaded:
    model: Model


@dataclass(frozen=True)
class Requested:
    setup: Setup


@dataclass(frozen=True)
class FirstTrial:
    """A model's first trial on a target, which shows what really ran."""

    setup: Setup
    trial: Trial


@dataclass(frozen=True)
class Baseline:
    """The trial that gives the verdict. A later one replaces it."""

    model: Model | None  # None for the user's own program
    setup: Setup
    trial: Trial
    name: str = ""  # among several models

    def as_fault(self) -> "Fault":
        assert self.model
        return Fault(1, self.model, self.setup, self.trial)


@dataclass(frozen=True)
class SizesChosen:
    """The sizes that we gave the open dimensions."""

    sizes: Mapping[str, int]


@dataclass(frozen=True)
class DataDependent:
    """The nodes whose shape follows the values, each as its label and operator."""

    nodes: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Invalid:
    complaint: str  # ONNX's checker's

    @property
    def node(self) -> str:
        """The name of the node that the complaint is about, if it gives one."""
        named = re.search(r"node name: (.*?)\):|Name: (.*?) OpType", self.complaint)
        return named[1] or named[2] or "" if named else ""


@dataclass(frozen=True)
class ReferenceFails:
    """No witness can run the whole model."""

    outcome: Outcome


@dataclass(frozen=True)
class ReferenceRuns:
    """A witness ran the whole model, which is thus sound."""


@dataclass(frozen=True)
class Tallied:
    """The verdict of a table of trials in which none decides it alone."""

    verdict: Verdict
    label: str = ""  # of the targets, if there were several


@dataclass(frozen=True)
class HeadroomMeasured:
    case: HeadroomCase
    headroom: Headroom
    input_noun: str
    in_use: bool
    cure: "Cure | None" = None
    has_repair: bool = False  # the report offers another graph, so it must say which one was measured


@dataclass(frozen=True)
class LayerErrors:
    layers: Sequence[tuple[str, float]]


@dataclass(frozen=True)
class ReleasesTried:
    releases: Releases


@dataclass(frozen=True)
class FileWritten:
    """`fix` wrote what it was asked for, and that is verified."""

    path: str
    trial: Trial


@dataclass(frozen=True)
class ConfigCopied:
    """A copy of the user's config has these lines applied."""

    lines: Sequence[str]
    path: str


@dataclass(frozen=True)
class Moved:
    """With these rewrites too, the model passes with less on the CPU."""

    remedies: Remedies
    before: Placement
    trial: Trial
    agreement: Accuracy  # with the original, on the CPU


@dataclass(frozen=True)
class StageReached:
    """How far the user's own program got, by its log."""

    stage: str


@dataclass(frozen=True)
class SearchBegan:
    pass


@dataclass(frozen=True)
class SearchEnded:
    pass


# One fault.


@dataclass(frozen=True, eq=False)
class Fault:
    """The whole model fails, after the remedies for earlier faults were `applied`."""

    number: int
    model: Model
    setup: Setup
    trial: Trial
    applied: Remedies = ()


@dataclass(frozen=True)
class AboutFault:
    fault: Fault


F = TypeVar("F", bound=AboutFault)


@dataclass(frozen=True)
class Control(AboutFault):
    """How often the failure came back when nothing was changed."""

    runs: int
    failures: int

    @property
    def is_flaky(self) -> bool:
        return self.failures < self.runs

    @property
    def passes_needed(self) -> int | None:
        """How many passes in a row rule out luck, or None if too many would."""
        limit = _LUCK_IF_FLAKY if self.is_flaky else _LUCK
        enough = (passes for passes in range(1, _MOST_PASSES + 1) if self.chance_of(passes) < limit)
        return next(enough, None) if self.failures else None

    def chance_of(self, passes: int) -> float:
        """The chance of so many passes in a row if nothing has changed, by Laplace's rule of succession."""
        return math.prod((self.runs - self.failures + 1 + seen) / (self.runs + 2 + seen) for seen in range(passes))


@dataclass(frozen=True)
class ShortestNet(AboutFault):
    blocks: int
    total: int


@dataclass(frozen=True)
class FirstWrongNode(AboutFault):
    label: str
    operator: str
    is_exact: bool  # the graph up to the node before it was seen to be right


@dataclass(frozen=True)
class Isolated(AboutFault):
    """The fewest nodes that fail in the same way."""

    nodes: Sequence[tuple[str, str]]  # the label and operator of each
    model_nodes: int
    arguments: Sequence[str] = ()  # of a lone node
    unrelated: Trial | None = None  # of a one-node graph that is not from the model
    is_invalid: bool = False  # ONNX's checker refuses these nodes
    misread: tuple[str, Sequence[int], Sequence[int]] | None = None  # an output, its shape as read, and its right one

    @property
    def anything_fails(self) -> bool:
        return bool(self.unrelated and result_of(self.unrelated, self.fault.trial) == "same")


@dataclass(frozen=True)
class ReproducerSaved(AboutFault):
    """A later one replaces it."""

    reproducer: Reproducer


@dataclass(frozen=True)
class SizesMatter(AboutFault):
    reproducer: Reproducer
    seconds: float | None = None  # for a slow trial: how long counted as failing


@dataclass(frozen=True)
class NotTried(AboutFault):
    skipped: Skipped


@dataclass(frozen=True)
class Tried(AboutFault):
    """One trial of some remedies, on a small graph or on the whole model."""

    remedies: Remedies
    trial: Trial
    doubt: str = ""  # why a pass cannot be believed

    @property
    def result(self) -> Result:
        return "inconclusive" if self.doubt else result_of(self.trial, self.fault.trial)


@dataclass(frozen=True)
class Limit(AboutFault):
    """Where a batch begins to fail, on the small graph."""

    passes_at: int
    fails_at: int


@dataclass(frozen=True)
class OptimizersFound(AboutFault):
    passes: Sequence[str]


@dataclass(frozen=True)
class Removed(AboutFault):
    """These remedies are kept, though the whole model still fails."""

    remedies: Remedies
    changed_the_failure: bool
    cured_the_cut: bool


@dataclass(frozen=True)
class Cure(AboutFault):
    """With these remedies, after those for earlier faults, the whole model passed, and not by luck."""

    remedies: Remedies
    setup: Setup
    trial: Trial
    passes: int
    file: str | None = None
    rewritten: Sequence[str] = ()
    agreement: Accuracy | None = None  # of an edited graph with the original, on the CPU

    @property
    def all_remedies(self) -> Remedies:
        return (*self.fault.applied, *self.remedies)


@dataclass(frozen=True)
class SplitFound(AboutFault):
    """The model in parts, each of which passed where it runs."""

    parts: Sequence[Part]
    script: str  # which chains them
    share: float  # of the arithmetic, on the target
    trial: Trial  # of the target's largest part
    on_target: Sequence[bool]  # for each node of the model, in order
    lengths: str = ""  # what lengths the chain takes, as a sentence
    agreement: Accuracy | None = None  # of the chain with the original
    doubt: str = ""  # why its outputs could not be judged


@dataclass(frozen=True)
class OtherBuildPasses:
    """Of two builds of the user's program, this is the one that works."""

    folder: str
    release: SetRelease
    trial: Trial
    verified: bool  # the other's failure came back, and this pass was not luck
