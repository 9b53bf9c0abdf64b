"""What a diagnosis found. docs/report.md describes each field."""

from typing import Any, Literal

from msgspec import Struct

from npudoctor.diagnosis.numerics import Accuracy
from npudoctor.supervisor.outcome import Outcome, Verdict

Result = Literal["passes", "same", "different", "inconclusive", "unavailable", "skipped"]
Route = Literal["config", "model", "release", "setting", "property", "device"]

UNRELATED_GRAPH = "a one-node graph that is not from the model"

_WHAT = {
    "stack-overflow": "overflowed its stack",
    "access-violation": "crashed with an access violation",
    "abort": "aborted the process",
    "silent-exit": "ended without a word",
    "killed": "was ended from outside, perhaps by the system for lack of memory",
    "device-lost": "lost the device",
    "out-of-memory": "ran out of memory",
    "deadlock": "hung",
    "busy-loop": "reached the time limit, perhaps in an endless loop",
    "slow": "reached the time limit",
    "waiting": "reached the time limit",
    "error": "failed with an error",
    "non-finite": "gave a wrong result",
    "wrong-values": "gave a wrong result",
    "machine-stopped": "never reported back",
}
_WHO = {
    "import": "Importing the runtime",
    "devices": "Looking for devices",
    "read": "The runtime's model reader",
    "compile": "The compiler",
    "load": "Loading onto the device",
    "infer": "Inference",
    "benchmark": "Repeated inference",
}


class Failure(Struct, kw_only=True):
    stage: str
    kind: str
    summary: str
    status: str = ""
    lines: list[str] = []
    signature: str = ""
    trial: int | None = None
    library: str | None = None
    owner: str = ""  # whose bug it appears to be

    @staticmethod
    def of(outcome: Outcome, trial: int | None = None) -> "Failure":
        fields = {name: getattr(outcome, name) for name in ("stage", "kind", "status", "lines", "signature")}
        return Failure(summary=in_words(outcome), trial=trial, **fields)


class Threshold(Struct):
    """How far one dimension could shrink. Sizes between the two that fail were sampled, not all tried."""

    dimension: str
    original: int
    fails_at: int
    passes_at: int | None  # None: no smaller size was seen to pass

    def __str__(self) -> str:
        if self.passes_at is None:
            return f"{self.dimension} ({self.original}): still fails at {self.fails_at}"
        return f"{self.dimension} ({self.original}): fails from {self.fails_at} up, passes at {self.passes_at}"


class Operator(Struct):
    name: str
    op: str
    reads: list[int]  # the operators before it that feed it
    shape: str
    position: int | None  # among the model's nodes


class Reproducer(Struct, kw_only=True):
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


class Experiment(Struct, kw_only=True):
    """One change, on a small failing graph and, if it passed there, on the whole model."""

    name: str
    settings: dict[str, Any] = {}
    on_cut: Result | None = None
    on_whole: Result | None = None
    informs: bool = False  # it helps to explain, and could never be a workaround
    is_pair: bool = False
    detail: str = ""
    trials: list[int] = []

    @property
    def result(self) -> Result:
        return self.on_whole or self.on_cut or "skipped"


class Workaround(Struct, kw_only=True):
    summary: str
    route: Route
    settings: dict[str, Any] = {}
    verified: bool = False
    verified_stage: str | None = None
    model: str | None = None
    config: list[str] = []  # lines for KataGo's config
    cost: str = ""
    overflows: bool = False  # with it, a layer passes FP16's limit
    rewrite: str | None = None
    rewritten: list[str] = []  # the nodes that it replaced


class Releases(Struct, kw_only=True):
    tried: dict[str, Result] = {}
    last_good: str | None = None
    first_bad: str | None = None
    last_bad: str | None = None
    first_fixed: str | None = None


class Headroom(Struct, kw_only=True):
    scale8: bool | None  # None where the model has no such setting
    feeds: int
    layers: list[tuple[str, float]]  # the largest magnitude of each, in the graph's order


class Findings(Struct, kw_only=True):
    verdict: Verdict = "timeout"  # until a trial says otherwise
    failure: Failure | None = None
    ran_on: dict[str, str] = {}
    causes: list[str] = []
    reproducer: Reproducer | None = None
    workarounds: list[Workaround] = []
    experiments: list[Experiment] = []
    releases: Releases | None = None
    accuracy: Accuracy | None = None
    headroom: list[Headroom] = []
    notes: list[str] = []
    warnings: list[str] = []
    not_tested: list[str] = []
    next_steps: list[str] = []


def in_words(outcome: Outcome) -> str:
    if outcome.verdict == "unavailable":
        return outcome.reason
    what = _WHAT.get(outcome.kind, f"crashed ({outcome.kind.replace('-', ' ')})")
    reason = f"it {outcome.reason}" if outcome.verdict in ("hang", "timeout") else outcome.reason
    return f"{_WHO.get(outcome.stage, 'The program')} {what}{': ' if reason else ''}{reason.rstrip('.')}."


def result_of(outcome: Outcome, failure: Outcome) -> Result:
    if outcome.passed:
        return "passes"
    if outcome.verdict == "unavailable":
        return "unavailable"
    if outcome.signature == failure.signature:
        return "same"
    return "inconclusive" if outcome.verdict == "timeout" else "different"
