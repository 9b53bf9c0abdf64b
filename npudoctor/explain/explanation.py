"""Says what a log shows: the program and toolchain, the stage, the root error, its cause and what to do."""

import re

from msgspec import Struct

from npudoctor.explain.advice import HasRewrite, rewrite_for, settling_command
from npudoctor.explain.catalogs import Kind
from npudoctor.explain.codes import codes_in
from npudoctor.explain.facts import details_of, reason_of
from npudoctor.explain.log import Log, first_values
from npudoctor.explain.matching import UNKNOWN_STAGE, Match, Reading, describe, read
from npudoctor.explain.root import quote

# Another spelling of an operator can cure only these.
_ABOUT_AN_OPERATOR = {"unsupported-operator", "unsupported-type", "size-limit", "compiler-bug"}
_UNFINISHED_COMPILE = re.compile(r"compil(ing|e|ation start\w*)( [\w.-]+){0,4}\W*$", re.IGNORECASE)
_FINISHED = re.compile(r"\b(done|finished|complete|completed|ok|passed|succeeded|took)\b", re.IGNORECASE)


class StatusCode(Struct):
    family: str
    name: str
    number: str
    meaning: str


class Explanation(Struct, kw_only=True):
    known: bool
    stage: str | None = None
    settings: dict[str, str] = {}  # with the device and the releases
    cause: str
    next_step: str
    matches: list[Match] = []
    kind: Kind | None = None
    possible_kinds: list[Kind] = []  # in place of a kind, when the log does not settle it
    is_guess: bool = False
    runs_check: bool = False  # the next step is only to run npudoctor on the program or its model
    command: str = ""  # what would confirm the cause, or tell more
    program: str | None = None
    runtime: str | None = None
    toolchain: str | None = None
    error: str | None = None  # the root error, in its own words
    reason: str | None = None  # what the log itself calls the reason
    details: dict[str, str] = {}
    codes: list[StatusCode] = []
    notes: list[str] = []


def explain_log(log: Log, has_rewrite: HasRewrite) -> Explanation:
    """Explains a log. The facts come from its structure, so an error that no rule knows has them too."""
    reading = read(log)
    found = _surroundings(log, reading)
    if message := reading.message:
        found.error, found.reason = quote(log, message[-1]), reason_of(log, message[-1])
        found.details = details_of(log, message)
        found.cause = "Unknown: npudoctor does not know what causes this error."
        found.next_step = f"Run `{found.command}`, or run the program with `npudoctor run -- COMMAND`."
        if reading.hits:
            _conclude(found, [describe(hit, log, reading.stage) for hit in reading.hits])
        _advise_rewrite(found, log, has_rewrite)
    elif log.lines and _UNFINISHED_COMPILE.search(log.lines[-1]) and not _FINISHED.search(log.lines[-1]):
        found.known, found.stage, found.is_guess = True, "compile", True
        found.cause = "The log stops in a compile, with no error. It may only be slow: healthy ones can take minutes."
        found.next_step = f"Wait, or run `{found.command}`, which tells slow from stuck."
    return found


def _surroundings(log: Log, reading: Reading) -> Explanation:
    """What can be said of the place where the log went wrong, or ended, with no rule."""
    toolchain = log.toolchain_near(reading.message[-1] if reading.message else len(log.lines) - 1)
    command = settling_command("unknown", log, toolchain).run
    return Explanation(
        known=False,
        stage=reading.stage,
        settings=first_values((catalog.settings for catalog in log.shown), log.text),
        cause="Unknown: nothing in this log matches a failure that npudoctor knows.",
        next_step=f"If the program does fail, run it with `npudoctor run -- COMMAND`, or run `{command}`.",
        runs_check=True,
        command=command,
        program=next((catalog.name for catalog in log.shown if catalog.role == "program"), None),
        runtime=next((catalog.name for catalog in log.shown if catalog.role == "runtime"), None),
        toolchain=toolchain.name if toolchain else None,
        codes=[
            StatusCode(seen.table.family, seen.code.name, _as_written(seen.code.number), seen.code.meaning)
            for seen in codes_in(log)
        ],
    )


def _conclude(found: Explanation, matches: list[Match]) -> None:
    first = matches[0]
    found.known, found.matches = True, matches
    found.kind, found.cause, found.is_guess = first.kind, first.cause, first.is_guess
    found.possible_kinds = first.possible_kinds
    found.next_step, found.runs_check, found.command = first.next_step, first.runs_check, first.command
    found.stage = None if first.stage == UNKNOWN_STAGE else first.stage
    found.toolchain = first.toolchain


def _advise_rewrite(found: Explanation, log: Log, has_rewrite: HasRewrite) -> None:
    kinds = {found.kind} if found.kind else set(found.possible_kinds)
    operator = found.details.get("operator")
    if not operator or (kinds and kinds.isdisjoint(_ABOUT_AN_OPERATOR)):
        return
    if command := rewrite_for(operator, log, found.toolchain, has_rewrite):
        opening = "Run" if found.runs_check else f"{found.next_step} Or run"
        found.next_step, found.command = f"{opening} `{command.run}`, which {command.does}.", command.run


def _as_written(number: int) -> str:
    return f"0x{number:08X}" if number > 0xFFFF else str(number)
