"""Finds the known errors in a log, and puts the likely cause first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import get_args

from msgspec import Struct

from npudoctor.explain.advice import advice_for, settling_command
from npudoctor.explain.catalogs import Blame, Catalog, Kind, KindDefaults, Rank, Rule
from npudoctor.explain.codes import codes_in
from npudoctor.explain.log import Log, compiled
from npudoctor.explain.pasted import pasted_lines
from npudoctor.explain.root import Error, errors_in, is_warning, own_words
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


def recognise(text: str, catalogs: Sequence[Catalog]) -> list[Match]:
    """Gives the known errors in a text, with the most specific first."""
    log = Log(pasted_lines(text), catalogs)
    return [describe(hit, log) for hit in find_hits(log, errors_in(log))]


def find_hits(log: Log, errors: Sequence[Error]) -> list[Hit]:
    """Gives the rules that match, with the likely cause first."""
    hits = [hit for hit in (*_rule_hits(log), *_code_hits(log)) if not _is_bystander(hit, log, errors)]
    if not any(hit.rule.rank in ("cause", "code") and not is_warning(log.lines[hit.index]) for hit in hits):
        # A message that is known to have many causes, or that its own toolchain knows, is not read for another.
        known = {hit.index for hit in hits if hit.rule.kind is None or hit.catalog.role == "toolchain"}
        hits += _wording_hits(log, [error for error in errors if error.index not in known])
    if errors and all(hit.rule.rank == "aside" for hit in hits):
        return []

    def precedence(hit: Hit) -> tuple[bool, int, bool]:
        # What a program only warned of, or got over, is not what stopped it.
        is_weak = hit.rule.rank in ("symptom", "aside") or is_warning(log.lines[hit.index])
        return is_weak, get_args(Rank).index(hit.rule.rank), hit.index <= log.last_recovery

    kept: list[Hit] = []
    for hit in sorted(hits, key=precedence):
        if not any(_repeats(hit, earlier) for earlier in kept):
            kept.append(hit)
    return kept


def describe(hit: Hit, log: Log) -> Match:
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
        stage=rule.stage or defaults.stage or log.stage_at(hit.index) or UNKNOWN_STAGE,
        owner=_owner(blames, hit.catalog),
        cause=_cause(hit),
        next_step=step or f"Run `{command.run}`, which {command.does}.",
        line=line if len(line) <= MAX_LINE else (own_words(line, log) or line)[:MAX_LINE],
        kind=rule.kind,
        possible_kinds=list(rule.possible),
        is_guess=_is_guess(rule, line),
        blames=blames,
        runs_check=not step,
        command=command.run,
        toolchain=toolchain.name if toolchain else None,
        source=rule.source,
    )


def _cause(hit: Hit) -> str:
    cause = hit.rule.cause.format_map(hit.groups)
    if not hit.rule.possible:
        return cause
    return f"{cause} The log does not settle why. Either {'; or '.join(hit.rule.possible.values())}."


def _is_guess(rule: Rule, line: str) -> bool:
    if rule.is_guess or rule.possible:
        return True
    return rule.rank in ("code", "wording") or (rule.rank == "cause" and is_warning(line))


def _is_bystander(hit: Hit, log: Log, errors: Sequence[Error]) -> bool:
    """One toolchain's warning does not explain another's error."""
    if not errors or hit.catalog.role != "toolchain" or not is_warning(log.lines[hit.index]):
        return False
    failed = log.toolchain_near(errors[-1].index)
    return failed is not None and hit.catalog.name not in (failed.name, *failed.implies)


def _rules(log: Log) -> Iterator[tuple[Catalog, Rule]]:
    return ((catalog, rule) for catalog in log.applicable for rule in catalog.rules)


def _is_allowed(rule: Rule, log: Log) -> bool:
    return (not rule.needs or log.has(rule.needs)) and not (rule.unless and log.has(rule.unless))


def _rule_hits(log: Log) -> Iterator[Hit]:
    for catalog, rule in _rules(log):
        if rule.rank == "wording":
            continue
        found = next(filter(None, map(log.find, rule.expressions())), None)
        if found and _is_allowed(rule, log):
            yield Hit(rule, catalog, log.line_of(found), found.groupdict())


def _wording_hits(log: Log, errors: Sequence[Error]) -> Iterator[Hit]:
    """Only the first error that any wording fits counts: later ones tend to follow from it."""
    rules = [(catalog, rule) for catalog, rule in _rules(log) if rule.rank == "wording" and _is_allowed(rule, log)]
    for error in errors:
        for catalog, rule in rules:
            if any(compiled(pattern).search(error.words) for pattern in rule.patterns):
                yield Hit(rule, catalog, error.index)
                return


def _code_hits(log: Log) -> Iterator[Hit]:
    for seen in codes_in(log):
        if seen.code.kind:
            cause = f"The {seen.table.family} code {seen.code.name} means that {seen.code.meaning}."
            rule = Rule(
                name=seen.code.kind,
                kind=seen.code.kind,
                patterns=[],
                cause=cause,
                source=seen.table.source,
                rank="code",
            )
            yield Hit(rule, seen.catalog, seen.index)


def _repeats(hit: Hit, earlier: Hit) -> bool:
    is_vaguer = hit.catalog.role == "general" or hit.rule.rank in ("code", "wording")
    is_said = hit.rule.kind == earlier.rule.kind or (hit.index == earlier.index and bool(earlier.rule.possible))
    return hit.rule.name == earlier.rule.name or (is_vaguer and is_said)


def _owner(blames: Blame, catalog: Catalog) -> str:
    if blames == "runtime" and catalog.role == "runtime":
        return catalog.title
    return blames if blames == "unknown" else f"the {blames}"
