"""The one typed report that every view shows. docs/report.md describes it."""

import json
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from npudoctor.core.records import Checked, Headroom, Measurement, Releases, Reproducer
from npudoctor.core.toolchain import IssueField
from npudoctor.core.trial import Trial
from npudoctor.errors import BUG_EXIT_CODE, InputError
from npudoctor.graph.placement import Placement
from npudoctor.host.event_parsing import Event
from npudoctor.host.facts import Check
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.profiles.profile import Profile, Spelling
from npudoctor.report.findings import (
    Cell,
    Experiment,
    Failure,
    FaultFound,
    InputsUsed,
    ModelFacts,
    Picture,
    PrecisionFound,
    Workaround,
)
from npudoctor.supervisor.dumps import Dump
from npudoctor.supervisor.outcome import Verdict
from npudoctor.text import as_unicode, decode, read_bytes

SCHEMA = 1
MAX_MB = 64
_EXIT_CODES = {"pass": 0, "unavailable": 3, "timeout": 4}


class Report(Struct, kw_only=True):
    verdict: Verdict = "timeout"  # until a trial says otherwise
    checked: Checked | None = None
    sizes: dict[str, Any] = {}  # of the dimensions and inputs that were fixed for the test
    inputs: InputsUsed | None = None
    failure: Failure | None = None
    ran_on: dict[str, str] = {}
    causes: list[str] = []
    tabled: list[str] = []  # those of the causes that a fault's `place` and `remedy` tell too
    faults: list[FaultFound] = []
    reproducer: Reproducer | None = None
    workarounds: list[Workaround] = []
    fixed: str | None = None  # the verified file that `fix` or `tune` wrote; for a split, its script
    usage: list[str] = []  # lines of code that open it
    picture: Picture | None = None
    experiments: list[Experiment] = []
    releases: Releases | None = None
    accuracy: Accuracy | None = None
    placement: Placement | None = None
    precision: PrecisionFound | None = None
    headroom: list[Headroom] = []
    layer_errors: list[tuple[str, float]] = []
    model_map: list[tuple[str, float, float]] = []  # stretches of the graph: where each runs, its start and its end
    notes: list[str] = []
    warnings: list[str] = []
    not_tested: list[str] = []
    next_steps: list[str] = []
    objections: list[str] = []  # why --strict makes a pass exit with 1

    schema: int = SCHEMA
    tool: str = ""
    command: str = ""
    created: str = ""
    interrupted: bool = False
    bug: str | None = None  # of npudoctor itself, which ended the run
    models: list[ModelFacts] = []
    settings: dict[str, Any] = {}  # of the first trial
    packages: str = ""  # what pip must install for the same runtime
    issue_form: list[tuple[str, IssueField]] = []  # the headings that the toolchain's maintainers ask for
    measurements: list[Measurement] = []
    profile: Profile | None = None
    profile_after: Profile | None = None  # of the file that `tune` wrote
    spellings: list[Spelling] = []
    cells: list[Cell] = []
    advice: list[str] = []  # of `tune`: the best setting; of `smoke`: what changed since the baseline
    trials: list[Trial] = []
    environment: list[Check] = []
    variables: dict[str, str] = {}
    events: list[Event] = []
    dumps: list[Dump] = []

    @property
    def exit_code(self) -> int:
        if self.bug:
            return BUG_EXIT_CODE
        if self.interrupted:
            return 130
        if self.objections:
            return 1
        return 0 if self.fixed else _EXIT_CODES.get(self.verdict, 1)

    def storable(self) -> "Report":
        """Returns it without the bytes of any file name that is no UTF-8."""
        text = json.dumps(msgspec.to_builtins(self), ensure_ascii=False)
        return self if as_unicode(text) == text else msgspec.convert(json.loads(as_unicode(text)), Report)

    def to_json(self) -> bytes:
        fields = msgspec.to_builtins(self)
        return msgspec.json.format(msgspec.json.encode({"schema": self.schema} | fields), indent=1) + b"\n"


def parse_report(data: bytes, name: str) -> Report:
    try:
        fields = msgspec.json.decode(decode(data), type=dict)
        if fields.get("schema") != SCHEMA:
            raise InputError(f"{name} is not a report of schema {SCHEMA}. If a newer npudoctor wrote it, update.")
        return msgspec.convert(fields, Report)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{name} is not one of npudoctor's reports: {error}. Name a report.json.") from None


def read_report(path: str | Path) -> Report:
    """Opens a report.json."""
    return parse_report(read_bytes(Path(path), MAX_MB), str(path))
