"""A profile, as the report has it. docs/report.md describes each field."""

from typing import Literal

from msgspec import Struct

from npudoctor.profiles.recording import Source, Traffic

CauseKind = Literal["unfused", "vector", "layout", "spills", "loads", "cpu", "products", "elementwise"]


class NodeTime(Struct, frozen=True):
    """The time of one node on one unit."""

    name: str
    operator: str
    unit: str
    share: float
    microseconds: float
    kernel: str  # what ran under its name, such as a Mish for the last of three nodes


class Cause(Struct, frozen=True):
    """Each task counts for one cause, so their shares add up to 1."""

    kind: CauseKind
    share: float
    what: list[str]  # the pattern, or the kernels with the heaviest first
    places: int  # sites of the pattern, or nodes
    example: str  # the heaviest node


class Span(Struct, frozen=True, array_like=True):
    """A stretch of the timeline, in microseconds."""

    unit: str
    start: float
    end: float
    cause: str  # its kind, or "unpriced"
    node: str


class Work(Struct, frozen=True, kw_only=True):
    """What a compiler tells of a model's cost, in a form that can be held against another's."""

    estimate_ms: float | None = None
    vector_ms: float = 0  # of the estimate
    vector_tasks: int = 0
    vector_numbers: int = 0  # that the priced ones give
    unpriced_numbers: int = 0  # that the others give
    unpriced: dict[str, int] = {}  # the size of what each such kernel gives
    traffic: Traffic | None = None
    on_cpu: int = 0  # nodes


class Profile(Struct, frozen=True, kw_only=True):
    source: Source
    of: str = ""  # the model and its settings
    milliseconds: float | None = None  # of all nodes
    latency_ms: float | None = None  # of a whole call, with no profiler
    units: dict[str, float] = {}  # shares, as in the next
    operators: dict[str, float] = {}
    nodes: list[NodeTime] = []  # the heaviest first
    causes: list[Cause] = []  # likewise
    unpriced: dict[str, int] = {}  # how many tasks of each kernel
    work: Work | None = None
    timeline: list[Span] = []
    map: list[float] = []  # the shares of equal stretches of the graph, from its inputs to its outputs
    trace: str | None = None  # the path of the file for Perfetto


class Spelling(Struct, frozen=True, kw_only=True):
    """Another spelling that was tried."""

    name: str
    places: int
    screened: str = ""  # how it did on a short cut
    proved: str = ""  # and on the whole model
    kept: bool = False
