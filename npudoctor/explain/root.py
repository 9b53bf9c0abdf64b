"""Finds the errors in a log, and the one at the root: under its wrappers, and before what follows from it."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum

from npudoctor.explain.lines import (
    complains,
    is_advice,
    is_code,
    is_warning,
    matches_any,
    own_words,
    quotation,
    says_error,
)
from npudoctor.explain.log import Log
from npudoctor.supervisor.signature import MAX_LINE

_LAST_WORDS = 4  # lines
_LONGEST_MESSAGE = 3  # lines


class Worth(IntEnum):
    """How much a line tells, the most first."""

    TELLING = 0
    VAGUE = 1
    WRAPPER = 2
    WARNING = 3


@dataclass(frozen=True)
class Error:
    index: int  # of its line
    words: str  # without the time, the place in the source, and the like
    worth: Worth


def errors_in(log: Log, known: Collection[int] = ()) -> list[Error]:
    """Gives the lines that speak of a failure, in order. The `known` ones do, whatever their words."""
    errors: list[Error] = []
    is_announced = False
    for index, line in enumerate(log.lines):
        if is_code(log, index) or (errors and _continues(log, index)):
            continue
        follows_error = bool(errors) and errors[-1].index == index - 1
        is_complaint = complains(line) and (follows_error or _leads_to_end(log, index))
        if not (is_announced or is_complaint or says_error(line) or index in known):
            continue
        words = own_words(line, log)
        if is_announced or not is_advice(words):
            errors.append(Error(index, words, _worth(log, index, words)))
            is_announced = errors[-1].worth == Worth.WRAPPER or (
                errors[-1].worth == Worth.VAGUE and words.endswith(":")
            )
    return errors


def root_of(errors: list[Error]) -> Error | None:
    """The first error of those that tell most. Of wrappers with nothing under them, the innermost."""
    best = min((error.worth for error in errors), default=None)
    equals = [error for error in errors if error.worth == best]
    if best == Worth.WRAPPER:
        return max(equals, key=lambda error: (bool(error.words), error.index))
    return next(iter(equals), None)


def quote(log: Log, index: int) -> str:
    """Gives the message that starts in a line, without its prefixes."""
    parts = [quotation(log.lines[index], log)]
    for later in range(index + 1, min(index + _LONGEST_MESSAGE, len(log.lines))):
        is_unfinished = parts[-1].endswith((":", ",")) and not is_code(log, later)
        if not is_unfinished and not _continues(log, later):
            break
        parts.append(own_words(log.lines[later], log))
    return " ".join(parts).strip()[:MAX_LINE]


def wrappers_around(index: int, errors: list[Error]) -> range:
    """Gives the lines of one message: an error's own, and the wrappers that lead to it."""
    wrappers = {error.index for error in errors if error.worth == Worth.WRAPPER}
    first = index
    while first - 1 in wrappers:
        first -= 1
    return range(first, index + 1)


def _worth(log: Log, index: int, words: str) -> Worth:
    if is_warning(log.lines[index]):
        return Worth.WARNING
    if not words or any(matches_any(catalog.wrappers, words) for catalog in log.applicable):
        return Worth.WRAPPER
    if _is_vague(words, log):
        return Worth.VAGUE
    is_before_sentence = index + 1 < len(log.lines) and " " in log.lines[index + 1] and not _continues(log, index + 1)
    only_announces = words.endswith(":") and not complains(words) and is_before_sentence
    return Worth.WRAPPER if only_announces else Worth.TELLING


def _is_vague(words: str, log: Log) -> bool:
    return any(matches_any(catalog.vague, words) for catalog in log.applicable)


def _continues(log: Log, index: int) -> bool:
    return any(matches_any(catalog.continuations, log.lines[index]) for catalog in log.applicable)


def _leads_to_end(log: Log, index: int) -> bool:
    """A complaint counts as an error if the log ends soon after it, or the next line says only that a step failed."""
    if index >= len(log.lines) - _LAST_WORDS and not any(map(says_error, log.lines[index + 1 :])):
        return True
    after = "".join(log.lines[index + 1 : index + 2])
    return says_error(after) and _is_vague(own_words(after, log), log)
