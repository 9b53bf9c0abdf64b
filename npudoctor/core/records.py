"""What the search finds that the report shows just as it is. docs/report.md describes each field."""

from typing import Any, Literal

from msgspec import Struct

from npudoctor.graph.placement import Placement
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.profiles.profile import Work
from npudoctor.supervisor.outcome import Outcome, Verdict

Checked = Literal["compile", "emulate", "infer", "compare"]
Result = Literal["passes", "same", "different", "inconclusive", "unavailable", "skipped"]


def result_of(outcome: Outcome, failure: Outcome) -> Result:
    """Holds a trial against the failure. One that we ended ourselves shows nothing, unless that is the failure."""
    if outcome.passed:
        return "passes"
    if outcome.verdict == "unavailable":
        return "unavailable"
    if outcome.signature == failure.signature:
        return "same"
    return "inconclusive" if outcome.hit_our_cap else "different"


class Threshold(Struct, frozen=True):
    """How far one dimension could shrink. It says nothing of the sizes that were not tried."""

    dimension: str
    original: int
    fails_at: int  # the smallest size that failed
    passes_at: int | None  # the largest size below that which passed, if any did
    failed: list[int] = []
    passed: list[int] = []

    def __str__(self) -> str:
        fails = f"{self.dimension} ({self.original}): fails at {_sizes(self.failed or [self.fails_at], self.original)}"
        passed = self.passed or ([self.passes_at] if self.passes_at else [])
        return f"{fails}, passes at {_sizes(passed)}" if passed else fails


def _sizes(sizes: list[int], *more: int) -> str:
    *others, last = map(str, sorted({*sizes, *more}))
    return f"{', '.join(others)} and {last}" if others else last


class Operator(Struct, frozen=True):
    name: str
    op: str
    reads: list[int]  # the operators before it that feed it
    shape: str
    position: int | None  # among the model's nodes


class Reproducer(Struct, kw_only=True, frozen=True):
    path: str
    nodes: int
    model_nodes: int
    operators: list[Operator] = []
    settings: dict[str, Any] = {}  # none if the test was the user's own command
    minimal: bool = False
    synthetic_weights: bool = False
    holds_most_of_model: bool = False  # of its own weights; if so, it stays out of the bundle
    runs: int = 0
    failures: int = 0
    thresholds: list[Threshold] = []
    passing: str | None = None
    passing_change: str = ""
    infers: bool = False  # a compile alone does not show the failure
    arrays: list[str] = []  # files of inputs, and of the right outputs
    withheld: str = ""  # why the bundle does not have it
    job: dict[str, Any] = {}  # what repro.py needs to know


class Releases(Struct, kw_only=True, frozen=True):
    title: str = ""  # of the package
    tried: dict[str, Result] = {}
    last_good: str | None = None
    first_bad: str | None = None
    last_bad: str | None = None
    first_fixed: str | None = None


class Headroom(Struct, kw_only=True, frozen=True):
    scale8: bool | None  # whether the model's guard against overflow was on; None if it has none
    feeds: int
    layers: list[tuple[str, float]]  # the largest magnitude of each, in the graph's order
    typical: list[float] = []  # the mean magnitude of each
    errors: list[tuple[str, float]] = []  # of the layers under emulation, where FP16 was found to do harm
    of: str = ""  # the workaround that it was measured for, if not the model as given


class PartFile(Struct, frozen=True):
    model: str
    runs_on: Literal["target", "cpu"]


class ServedSizes(Struct, kw_only=True, frozen=True):
    """The sizes that a workaround serves along one dimension."""

    name: str
    least: int
    most: int | None  # None is any size
    step: int = 1
    how: str
    source: str
    compiled: list[int] = []
    overlap: int = 0
    padding: float = 0
    when: str = ""


class Measurement(Struct, kw_only=True, frozen=True):
    """One row of `tune` or `smoke`."""

    name: str
    model: str
    settings: dict[str, Any]
    verdict: Verdict
    detail: str = ""
    trial: int | None = None
    seconds: float = 0
    compile_seconds: float | None = None
    latency_ms: float | None = None
    per_second: float | None = None
    spread: float | None = None  # of the rounds' latencies: largest less smallest, over the median
    accuracy: Accuracy | None = None
    expected: str = "pass"
    checked: Checked | None = None
    placement: Placement | None = None
    work: Work | None = None  # offline, what the compiler tells of its cost

    @property
    def as_expected(self) -> bool:
        """A known failure that now passes is news, but no reason to fail."""
        failed = self.trial is not None and self.verdict not in ("pass", "unavailable")
        return self.verdict == "pass" or (failed and self.expected in ("fail", self.verdict))
