"""What is known of the run as a whole."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from npudoctor.core.evidence import Caveat, Fact, Fault
from npudoctor.core.family import HeadroomCase, Model
from npudoctor.core.fault_facts import Cure
from npudoctor.core.records import Headroom, Measurement, Releases, Reproducer
from npudoctor.core.remedies import SetRelease
from npudoctor.core.setups import Setup
from npudoctor.core.target import Target
from npudoctor.core.trial import Trial
from npudoctor.errors import InputError, UnavailableError
from npudoctor.explain.explanation import Explanation
from npudoctor.graph.formats import Format
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.numerics.comparator import FP16_MAX
from npudoctor.precision.arithmetic import MARGIN
from npudoctor.supervisor.conversation import about_children
from npudoctor.supervisor.outcome import Outcome, Verdict


class Loaded(Fact):
    model: Model


class Requested(Fact):
    setup: Setup


class FirstTrial(Fact):
    """A model's first trial on a target, which shows what really ran."""

    setup: Setup
    trial: Trial


class Baseline(Fact):
    """The trial that gives the verdict. A later one replaces it."""

    model: Model | None  # None for the user's own program
    setup: Setup
    trial: Trial
    name: str = ""  # among several models

    def as_fault(self) -> Fault:
        assert self.model
        return Fault(1, self.model, self.setup, self.trial)


class Implied(Fact):
    """What a family read in the user's config and program. Only the family has the words for that."""

    warnings: Sequence[str]
    notes: Sequence[str]
    not_tested: Sequence[str]

    @property
    def warns(self) -> bool:
        return bool(self.warnings)


class Suspect(Caveat):
    """The last run ended during this trial."""

    trial: Trial
    stopped_by_user: bool


class Stopped(Caveat):
    error: UnavailableError


class OutOfBudget(Fact): ...


class CutShort(Fact):
    bug: Exception | None  # None for an interruption


class EventsUnreadable(Fact): ...


# The model and its inputs.


class Inspected(Fact):
    """The model's graph, as it was asked for."""

    graph: GraphFile


class SizesChosen(Fact):
    """The sizes that we gave the open dimensions."""

    sizes: Mapping[str, int]


class InputsChosen(Fact):
    """The feeds that the verdict is taken on. A later one replaces it."""

    is_given: bool
    feeds: int
    meanings: Mapping[str, str]  # what each made-up input was taken for
    scales: Sequence[str]
    unreadable: Sequence[str]  # the configs beside the model


class DataDependent(Fact):
    """The nodes whose shape follows the values, each as its label and operator."""

    nodes: Sequence[tuple[str, str]]


class Invalid(Caveat):
    complaint: str  # ONNX's checker's

    @property
    def node(self) -> str:
        """The name of the node that the complaint is about, if it gives one."""
        named = re.search(r"node name: (.*?)\):|Name: (.*?) OpType", self.complaint)
        return named[1] or named[2] or "" if named else ""


class ReferenceFails(Fact):
    """No witness can run the whole model."""

    outcome: Outcome


class ReferenceRuns(Fact):
    """A witness ran the whole model, which is thus sound."""


class InputsRefused(Fact):
    error: InputError


class BlindGuesses(Caveat):
    """The model failed, and no valid values are known for these inputs."""

    names: Sequence[str]


class HasDefaults(Fact):
    """These inputs kept their defaults, as the user did not give them."""

    names: Sequence[str]


class DefaultsFrozen(Caveat):
    """The user gave these inputs, which the target reads as constants."""

    names: Sequence[str]


class LostInputs(Caveat):
    file: str
    names: Sequence[str]


class Unreached(Fact):
    """What a trial of the whole model cannot get to."""

    is_offline: bool
    why_not_fed: str | None
    branches: Sequence[str]  # the labels of its If nodes


# Other trials of the whole model.


class StoodIn(Caveat):
    """Another target ran a model that this one declined."""

    declined: Target
    failure: Trial


class StackRefused(Fact):
    megabytes: int
    trial: Trial


class OtherBatch(Fact):
    batch: int
    own: int
    trial: Trial | None  # None if the time was up
    is_no_batch: bool = False  # the reference cannot run it either

    @property
    def warns(self) -> bool:
        return self.trial is None or self.trial.verdict in ("timeout", "unavailable")


class StateFedBack(Fact):
    """A run of calls in which the target gave these inputs its own earlier outputs."""

    inputs: Sequence[str]
    steps: int
    trial: Trial


class BuildsCompared(Fact):
    first: Verdict
    second: Verdict
    differences: Sequence[str]


class OtherBuildPasses(Fact):
    """Of two builds of the user's program, this is the one that works."""

    folder: str
    release: SetRelease
    trial: Trial
    verified: bool  # the other's failure came back, and this pass was not luck


class ReleasesTried(Fact):
    releases: Releases


class ReleasesUnknown(Fact):
    target: Target
    error: UnavailableError | None  # None if not even the present one is known


class ReleasesNotTried(Fact):
    target: Target


class OlderReleaseFails(Caveat):
    release: SetRelease
    trial: Trial


class OwnReleaseNotTested(Fact):
    release: SetRelease  # the one that was
    program: Path | None


# The search.


class NotDiagnosed(Fact): ...


class SearchBegan(Fact): ...


class SearchEnded(Fact): ...


class ReducedOffline(Fact): ...


class ReductionCutShort(Caveat): ...


class Emulated(Fact):
    """A compile was followed by an emulation of FP16."""


class NotEmulated(Fact):
    """At most one field says why. With none, the time ran out."""

    kind: Format | None = None
    why_not_fed: str | None = None
    failure: Outcome | None = None
    accuracy: Accuracy | None = None  # nothing could be compared


class Precaution(Fact):
    """`fix` began by giving the model more room in FP16."""

    name: str  # of the remedy


class ScaledFar(Caveat):
    """Scales were chosen on made-up inputs, at which values are far beyond FP16."""

    peak: float


class HeadroomMeasured(Fact):
    case: HeadroomCase
    headroom: Headroom
    input_noun: str
    in_use: bool
    cure: Cure | None = None
    has_repair: bool = False  # the report offers another graph, so it must say which one was measured

    @property
    def shows_a_named_harm(self) -> bool:
        """Then it is only for the page, as the fault has been put into words."""
        return bool(self.headroom.errors) and self.in_use and not self.cure

    @property
    def warns(self) -> bool:
        return (
            self.in_use
            and not self.shows_a_named_harm
            and max(peak for _, peak in self.headroom.layers) * MARGIN > FP16_MAX
        )


class HeadroomUnknown(Fact):
    format: Format


class LayerErrors(Fact):
    layers: Sequence[tuple[str, float]]


# What a command made of it.


class FileWritten(Fact):
    """`fix` wrote what it was asked for, and that is verified."""

    path: str
    trial: Trial
    is_unchanged: bool = False


class MovedAside(Fact):
    """These files had the names that this run was given."""

    names: Sequence[str]
    folder: Path


class NothingWritten(Fact):
    path: Path


class SizedFileWritten(Fact):
    path: str


class ConfigCopied(Fact):
    """A copy of the user's config has these lines applied."""

    lines: Sequence[str]
    path: str


class Reduced(Fact):
    """How `reduce` ended."""

    tries: int  # of the whole model, until it failed
    fails: bool
    path: Path
    reproducer: Reproducer | None = None

    @property
    def warns(self) -> bool:
        return self.fails and self.tries > 1


class ProgramRan(Fact):
    """The user's own program, under `run`."""

    words: Sequence[str]  # without secrets
    trial: Trial
    under_wine: bool
    is_too_long_to_dump: bool
    explained: Explanation | None  # its log, if it failed
    check: Sequence[str]  # the command that tests its model

    @property
    def may_hide_an_overflow(self) -> bool:
        return self.under_wine and self.trial.verdict in ("pass", "hang")

    @property
    def warns(self) -> bool:
        return self.may_hide_an_overflow or bool(about_children(self.trial))


class Measured(Fact):
    row: Measurement

    @property
    def warns(self) -> bool:
        return self.row.verdict == "pass" and self.row.expected != "pass"


class Tallied(Fact):
    """The verdict of a table of trials in which none decides it alone."""

    verdict: Verdict
    label: str = ""  # of the targets, if there were several


class EarlierRun(Fact):
    """What `smoke` is to be compared with."""

    rows: Sequence[Measurement]
    ran_on: Mapping[str, str]


class SmokeFailed(Fact):
    model: Model


class DeviceMissing(Fact):
    device: str
    trial: Trial


class SettingsFailed(Caveat):
    failed: Sequence[Trial]
    total: int


class Fastest(Fact):
    """The correct settings that cannot be told from the fastest, the one to use first. There may be none."""

    model: Model
    target: Target
    rows: Sequence[Measurement]
