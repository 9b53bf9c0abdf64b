"""The parts of a report. docs/report.md describes each field."""

from typing import Any, Literal

from msgspec import Struct

from npudoctor.core.records import Checked, PartFile, Reproducer, Result, ServedSizes
from npudoctor.core.remedies import Route
from npudoctor.supervisor.outcome import Verdict


class InputsUsed(Struct, kw_only=True, frozen=True):
    source: Literal["given", "made-up"]
    feeds: int
    kinds: dict[str, str] = {}  # what each made-up input was taken for
    scales: list[str] = []  # at which the outputs were right
    wrong_at: dict[str, str] = {}  # the less likely scales at which they were not, each with its problem


class ModelFacts(Struct):
    name: str
    description: str
    sha256: str | None  # None for a built-in net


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


class FaultFound(Struct, kw_only=True):
    kind: str
    summary: str
    operators: list[str] = []
    reproducer: str | None = None  # its path
    remedy: str | None = None
    stage: str = ""
    owner: str = ""
    trial: int | None = None
    details: Reproducer | None = None
    place: str = ""  # its nodes, in words
    brief: str = ""  # the culprit in a few words


class Block(Struct, frozen=True):
    """Nodes that follow each other in a graph, and are alike in the picture."""

    state: Literal["kept", "fault", "new", "cpu"]
    nodes: int
    operators: str
    faults: list[int] = []  # their numbers


class Picture(Struct, frozen=True):
    before: list[Block]
    after: list[Block] = []  # with the best workaround that changes the model


class HarmedNode(Struct):
    name: str
    operator: str
    how: Literal["overflow", "underflow", "rounding"]


class PrecisionFound(Struct):
    """FP16 explains a wrong result."""

    nodes: list[HarmedNode]
    spread: bool = False  # digits are lost at many more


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
    fault: int = 1
    needed: bool = False  # it is part of a workaround, or removed a fault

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
    config: list[str] = []  # lines for the config of the model's program
    config_file: str | None = None  # a copy of the user's config, with those lines
    cost: str = ""
    overflows: bool = False  # with it, a layer passes FP16's limit
    rewrite: str | None = None
    rewritten: list[str] = []  # the nodes that it replaced
    parts: list[PartFile] = []  # of a split, or of several sizes
    script: str | None = None  # which chains the parts
    served: list[ServedSizes] = []
    share: float | None = None  # of the arithmetic, on the target
    doubt: str = ""  # why it is not verified


class Cell(Struct, kw_only=True, frozen=True):
    """One model on one target, in a `matrix`."""

    model: str
    target: str
    verdict: Verdict
    checked: Checked | None = None
    summary: str = ""
    failed: bool = False  # so it makes the exit code 1
    error: float | None = None  # of the worst output
    share: float | None = None  # of the arithmetic, on the target
    culprit: str = ""
    command: str = ""  # which goes deeper
    sha256: str | None = None
    ran_on: str = ""
    machine: str = ""
    packages: str = ""
    page: str | None = None  # of the cell's own report, if it was tested here
