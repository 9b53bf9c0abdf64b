"""What is known of one toolchain's or program's logs, read from its errors*.toml. docs/explain.md has the format."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from npudoctor.supervisor.lost_device import LOST_DEVICE
from npudoctor.supervisor.signature import KNOCK_ON, PLACE_IN_SOURCE

Kind = Literal[
    "missing-library",
    "version-mismatch",
    "no-device",
    "permission",
    "driver-too-old",
    "firmware",
    "unsupported-hardware",
    "out-of-memory",
    "size-limit",
    "device-lost",
    "unsupported-operator",
    "unsupported-type",
    "dynamic-shapes",
    "bad-input",
    "invalid-model",
    "model-too-new",
    "missing-file",
    "stale-cache",
    "compiler-bug",
    "native-crash",
    "non-finite",
    "wrong-results",
    "cpu-fallback",
    "bad-config",
]
Blame = Literal["set-up", "driver", "compiler", "model", "runtime", "unknown"]
Stage = Literal["set-up", "read", "compile", "load", "infer"]
# Both are in the order in which they win.
Role = Literal["program", "toolchain", "runtime", "general"]
Rank = Literal[
    "cause",  # a message that tells what went wrong
    "code",  # a status code that has one meaning
    "wording",  # words that state a cause outright, tried on a root error that nothing above knows
    "symptom",  # what came of the fault, such as a crash
    "aside",  # healthy programs say it too, so it counts only in a log with no error
]

_GENERAL = Path(__file__).parent
_SHARED_PATTERNS = {
    "<lost device>": LOST_DEVICE.pattern,
    "<place in source>": PLACE_IN_SOURCE.pattern,
    "<knock-on>": KNOCK_ON.pattern,
}


class Rule(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One meaning, and the messages that have it. Of the rules that share a name, the first that matches is used."""

    name: str
    kind: Kind | None = None  # only if the messages' source shows that they have this one cause
    possible: dict[Kind, str] = {}  # with no kind: the causes that the messages can have, each as a clause
    patterns: list[str]  # any of them, in any letter case
    needs: str = ""  # the log must have this too
    unless: str = ""  # the log must not have this
    cause: str  # it may quote the patterns' named groups in braces, and so may the next step
    source: str
    rank: Rank = "cause"
    # Where these are left out, they come from the rule's kind, or from the log.
    stage: Stage | None = None  # only if the messages arise in no other
    blames: Blame | None = None
    next_step: str = ""


class KindDefaults(Struct, frozen=True, forbid_unknown_fields=True):
    blames: Blame
    stage: Stage | None = None


class Command(Struct, frozen=True, forbid_unknown_fields=True):
    """What looks closer at a failure."""

    run: str  # it may name {model} and {config}
    does: str  # completes "Run it, which ..."
    when: str = ""  # the log must have this


class Code(Struct, frozen=True, array_like=True):
    number: int
    name: str
    meaning: str
    kind: Kind | None = None


class CodeTable(Struct, frozen=True, forbid_unknown_fields=True):
    family: str
    source: str
    patterns: list[str]  # how a log writes the number: each has a group named hex or decimal
    codes: list[Code]


class Catalog(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    title: str = ""
    role: Role
    signs: str = ""  # a log that has this uses it
    implies: list[str] = []  # the toolchains that it runs with, whose errors can be in its log without their signs
    targets: dict[str, str] = {}  # a word for --target, and the pattern that picks it
    set_up_command: str = ""  # shows what is installed
    commands: list[Command] = []  # in place of `npudoctor check MODEL`
    run_start: str = ""  # the line with which each run begins, if a file can hold several
    reader: str = ""  # a module whose `complete(explanation, log)` adds what patterns cannot
    # The structure of its messages.
    harmless: list[str] = []  # lines that look like errors, and are left out
    recoveries: list[str] = []  # lines that show that the program went on after the errors before them
    prefixes: list[str] = []  # what stands before an error's own words
    wrappers: list[str] = []  # words that only announce the next line
    continuations: list[str] = []  # lines that belong to the error before them
    vague: list[str] = []  # errors that only say that a step failed, or that follow from another
    stages: dict[Stage, list[str]] = {}  # what shows a stage, in an error, a stack's frame or a line of progress
    # In these three, the first group of the first pattern that matches is the value.
    settings: dict[str, list[str]] = {}
    files: dict[str, list[str]] = {}
    details: dict[str, list[str]] = {}
    onnx_operators: dict[str, str] = {}  # ONNX's name for each operator that it calls otherwise
    # What its messages mean.
    kinds: dict[Kind, KindDefaults] = {}
    advice: dict[Kind, str] = {}
    rules: list[Rule] = []
    code_tables: list[CodeTable] = []


def read_catalogs(folders: Iterable[Path]) -> list[Catalog]:
    """Reads each folder's errors*.toml, and the general rules."""
    return [catalog for folder in dict.fromkeys([*folders, _GENERAL]) for catalog in _read_folder(folder)]


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compiles a catalog's pattern. There are more of them than `re` remembers."""
    return re.compile(_SHARED_PATTERNS.get(pattern, pattern), re.IGNORECASE | re.MULTILINE)


@cache
def _read_folder(folder: Path) -> list[Catalog]:
    return [msgspec.toml.decode(path.read_bytes(), type=Catalog) for path in sorted(folder.glob("errors*.toml"))]
