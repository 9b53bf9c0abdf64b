"""Finds the messages in a log whose meaning is known, and puts the one that tells most first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import get_args

from msgspec import Struct

from npudoctor.explain.advice import advice_for, settling_command
from npudoctor.explain.catalogs import Blame, Catalog, Kind, KindDefaults, Rank, Rule, Stage, compiled
from npudoctor.explain.codes import codes_in
from npudoctor.explain.facts import stage_of
from npudoctor.explain.lines import is_code, is_warning, matches_any, own_words
from npudoctor.explain.log import Log
from npudoctor.explain.pasted import pasted_lines
from npudoctor.explain.root import Error, Worth, errors_in, root_of, wrappers_around
from npudoctor.supervisor.signature import MAX_LINE

UNKNOWN_STAGE = "unknown"
_NO_DEFAULTS = KindDefaults(blames="unknown")


class Match(Struct):
    name: str
    stage: str
    owner: str  # `blames` in words
    cause: str
    next_step: str
    line: str
    kind: Kind | None = None
    possible_kinds: list[Kind] = []  # in place of a kind, when the log does not settle it
    is_guess: bool = False
    blames: Blame = "unknown"
    runs_check: bool = False  # its next step is only to run `npudoctor check`
    command: str = ""  # what would confirm it, or tell more
    toolchain: str | None = None
    source: str = ""


@dataclass(frozen=True)
class Hit:
    """A rule, and where in the log it matched."""

    rule: Rule
    catalog: Catalog
    index: int
    groups: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Reading:
    """The failure that ended a log."""

    message: range | None  # the root error's line, after those of its wrappers
    stage: Stage | None  # as the log shows it
    hits: list[Hit]  # the one that tells most comes first


def recognise(text: str, catalogs: Sequence[Catalog]) -> list[Match]:
    """Gives the known errors in a text, with the most specific first."""
    log = Log(pasted_lines(text), catalogs)
    reading = read(log)
    return [describe(hit, log, reading.stage) for hit in reading.hits]


def read(log: Log) -> Reading:
    """Finds the root error by the log's structure, unless another line is a message that is known to tell why."""
    start = _start_of_last_failure(log)
    hits = [*_rule_hits(log, start), *_code_hits(log, start)]
    known = {hit.index for hit in hits if hit.rule.rank != "aside"}
    errors = [error for error in errors_in(log, known) if error.index >= start]
    hits = _in_order([hit for hit in hits if not _is_bystander(hit, log, errors)], log)
    root = root_of(errors)
    if hits and (root is None or root.worth == Worth.WARNING or hits[0].rule.rank in ("cause", "code")):
        message = wrappers_around(hits[0].index, errors)
    elif root:
        message, hits = wrappers_around(root.index, errors), _in_order([*hits, *_wording_hits(log, root)], log)
    else:
        return Reading(None, stage_of(log, range(len(log.lines))[-1:]), [])
    return Reading(message, stage_of(log, message), hits)


def describe(hit: Hit, log: Log, stage: Stage | None) -> Match:
    """Puts a hit into words, with the advice of the toolchain that it came from."""
    rule = hit.rule
    defaults = next((c.kinds[rule.kind] for c in log.shown if rule.kind and rule.kind in c.kinds), _NO_DEFAULTS)
    blames = rule.blames or defaults.blames
    toolchain = hit.catalog if hit.catalog.role == "toolchain" else log.toolchain_near(hit.index)
    command = settling_command(blames, log, toolchain)
    step = rule.next_step.format_map(hit.groups) or advice_for(rule.kind, log, toolchain)
    line = log.lines[hit.index]
    return Match(
        name=rule.name,
        stage=rule.stage or defaults.stage or stage or UNKNOWN_STAGE,
        owner=_owner(blames, hit.catalog),
        cause=_cause(hit),
        next_step=step or f"Run `{command.run}`, which {command.does}.",
        line=line if len(line) <= MAX_LINE else (own_words(line, log) or line)[:MAX_LINE],
        kind=rule.kind,
        possible_kinds=list(rule.possible),
        is_guess=bool(rule.possible) or rule.rank == "wording",
        blames=blames,
        runs_check=not step,
        command=command.run,
        toolchain=toolchain.name if toolchain else None,
        source=rule.source,
    )


def _start_of_last_failure(log: Log) -> int:
    """What a program got over is not what stopped it."""
    errors = errors_in(log) if log.last_recovery >= 0 else []
    failed_again = any(error.index > log.last_recovery and error.worth == Worth.TELLING for error in errors)
    return log.last_recovery + 1 if failed_again else 0


def _is_bystander(hit: Hit, log: Log, errors: Sequence[Error]) -> bool:
    """A warning explains no error that speaks for itself, nor one of another toolchain."""
    failures = [error for error in errors if error.worth < Worth.WARNING and error.index != hit.index]
    if hit.rule.rank == "aside":
        return bool(failures)
    if not failures or not is_warning(log.lines[hit.index]):
        return False
    failed = log.toolchain_near(failures[-1].index)
    is_foreign = failed and hit.catalog.role == "toolchain" and hit.catalog.name not in (failed.name, *failed.implies)
    return bool(is_foreign) or any(error.worth == Worth.TELLING for error in failures)


def _in_order(hits: list[Hit], log: Log) -> list[Hit]:
    """Sorts them, and gives each name and each line one reading. In one line, the catalogs' own order decides."""

    def strength(hit: Hit) -> int:
        return get_args(Rank).index(hit.rule.rank)

    kept: list[Hit] = []
    for hit in sorted(hits, key=strength):
        if not any(hit.rule.name == other.rule.name or hit.index == other.index for other in kept):
            kept.append(hit)
    return sorted(
        kept,
        key=lambda hit: (
            hit.rule.rank in ("symptom", "aside"),
            is_warning(log.lines[hit.index]),
            hit.rule.kind is None,
            strength(hit),
            hit.catalog.role == "general",
            hit.index,
        ),
    )


def _rules(log: Log) -> Iterator[tuple[Catalog, Rule]]:
    return ((catalog, rule) for catalog in log.applicable for rule in catalog.rules)


def _is_allowed(rule: Rule, log: Log) -> bool:
    return (not rule.needs or log.has(rule.needs)) and not (rule.unless and log.has(rule.unless))


def _rule_hits(log: Log, start: int) -> Iterator[Hit]:
    for catalog, rule in _rules(log):
        if rule.rank == "wording":
            continue
        matches = ((log.line_of(found), found) for p in rule.patterns for found in compiled(p).finditer(log.text))
        first = next(((index, found) for index, found in matches if index >= start and not is_code(log, index)), None)
        if first and _is_allowed(rule, log):
            yield Hit(rule, catalog, first[0], first[1].groupdict())


def _wording_hits(log: Log, root: Error) -> Iterator[Hit]:
    for catalog, rule in _rules(log):
        if rule.rank == "wording" and root.worth != Worth.WARNING and matches_any(rule.patterns, root.words):
            yield Hit(rule, catalog, root.index)


def _code_hits(log: Log, start: int) -> Iterator[Hit]:
    for seen in codes_in(log):
        if (kind := seen.code.kind) and seen.index >= start and not is_code(log, seen.index):
            cause = f"The {seen.table.family} code {seen.code.name} means that {seen.code.meaning}."
            rule = Rule(name=kind, kind=kind, patterns=[], cause=cause, source=seen.table.source, rank="code")
            yield Hit(rule, seen.catalog, seen.index)


def _cause(hit: Hit) -> str:
    cause = hit.rule.cause.format_map(hit.groups)
    if not hit.rule.possible:
        return cause
    return f"{cause} The log does not settle why. Either {'; or '.join(hit.rule.possible.values())}."


def _owner(blames: Blame, catalog: Catalog) -> str:
    if blames == "runtime" and catalog.role == "runtime":
        return catalog.title
    return blames if blames == "unknown" else f"the {blames}"
