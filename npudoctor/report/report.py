"""The one typed report that every view shows. docs/report.md describes it."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from npudoctor.diagnosis.findings import Findings
from npudoctor.diagnosis.numerics import Accuracy
from npudoctor.errors import InputError
from npudoctor.host.event_parsing import Event
from npudoctor.host.facts import Check
from npudoctor.supervisor.dumps import Dump
from npudoctor.supervisor.outcome import Verdict
from npudoctor.text import decode, read_bytes
from npudoctor.trials.trial import Trial

SCHEMA = 1
MAX_MB = 64
_EXIT_CODES = {"pass": 0, "unavailable": 3, "timeout": 4}


class ModelFacts(Struct):
    name: str
    description: str
    sha256: str | None  # None for a built-in net


class Measurement(Struct, kw_only=True):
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

    @property
    def as_expected(self) -> bool:
        """A known failure that now passes is news, but no reason to fail."""
        failed = self.trial is not None and self.verdict not in ("pass", "unavailable")
        return self.verdict == "pass" or (failed and self.expected in ("fail", self.verdict))


class Report(Findings, kw_only=True):
    schema: int = SCHEMA
    tool: str = ""
    command: str = ""
    created: str = ""
    interrupted: bool = False
    models: list[ModelFacts] = []
    settings: dict[str, Any] = {}  # of the first trial
    packages: str = ""  # what pip must install for the same runtime
    measurements: list[Measurement] = []
    advice: list[str] = []  # of `tune`: the best setting; of `smoke`: what changed since the baseline
    trials: list[Trial] = []
    environment: list[Check] = []
    variables: dict[str, str] = {}
    events: list[Event] = []
    dumps: list[Dump] = []

    @property
    def exit_code(self) -> int:
        return 130 if self.interrupted else _EXIT_CODES.get(self.verdict, 1)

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
