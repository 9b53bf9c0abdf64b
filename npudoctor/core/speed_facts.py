"""What is known of a model's speed."""

from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path

from npudoctor.core.evidence import AboutFault, Caveat, Fact
from npudoctor.core.family import Model
from npudoctor.core.records import Measurement
from npudoctor.core.target import Target
from npudoctor.core.trial import Trial
from npudoctor.profiles.gains import Gain
from npudoctor.profiles.profile import Profile


class Profiled(Fact):
    target: Target
    profiled_on: Target
    trial: Trial
    profile: Profile
    is_after: bool = False  # of the faster spelling


class NotProfiled(Fact):
    target: Target
    trial: Trial | None  # the last that asked for a profile


class FailedWithProfile(Caveat):
    """The same compile passed when it was asked for none."""

    trial: Trial


class WorkCompared(Fact):
    """Offline, how the settings' schedules stand to each other."""

    model: Model
    target: Target
    first: Measurement  # the user's own
    less: Measurement | None  # one with less work than that, if any has
    unpriced: Sequence[str] = ()  # the kernels for which nothing is ranked


class SpellingTried(AboutFault):
    name: str
    places: int
    gain: Gain
    on_cut: bool


class LeftForItsRange(AboutFault):
    """At these places the measured values leave too little room in FP16 for a spelling."""

    name: str
    left: int
    places: int


class OtherSizesAgree(AboutFault):
    """The file that keeps its open sizes gives the original's outputs at these too."""

    sizes: dict[str, int]


class Unwritten(Enum):
    NO_PASS = auto()
    NOT_ONNX = auto()
    NO_FIGURES = auto()
    NO_GAIN = auto()
    CUT_SHORT = auto()


class NotRespelled(Fact):
    path: Path
    why: Unwritten
