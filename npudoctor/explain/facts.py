"""What an error's own message, and the lines around it, say of it: the stage, the operator, the node and a reason."""

import re
from collections.abc import Iterator

from npudoctor.explain.catalogs import Stage, compiled
from npudoctor.explain.lines import is_code, is_warning, own_words, says_error
from npudoctor.explain.log import Log, first_values
from npudoctor.supervisor.signature import MAX_LINE

# In lines. TensorRT prints a whole node between its name and the error; a traceback can follow an error from afar.
_NEAR, _AFTER, _BEFORE, _STACK = 5, 8, 40, 40
_BYTES = re.compile(
    r"(?:size(?: limit)?(?: of)?|requested|allocate|memory of|bytes of)\W{1,3}(\d{7,19})\b|\b(\d{7,19}) ?bytes", re.I
)
_LABELLED_REASON = re.compile(r"\breason ?: *([^\d\s].*)", re.I)
# What a message only supposes is no reason.
_REASON_CLAUSE = re.compile(r"(?<!ly )(?<!be )(?<!happen )\b(?:because(?: of)?|due to|with error:|supported:) (\D.*)")


def stage_of(log: Log, message: range) -> Stage | None:
    """The stage that the message shows, or else its stack, the errors after it, or the last line of progress."""
    stack_start = message.start
    while stack_start > 0 and is_code(log, stack_start - 1):
        stack_start -= 1
    later = range(message.stop, min(message.stop + _STACK, len(log.lines)))
    aftermath = [index for index in later if is_code(log, index) or says_error(log.lines[index])]
    order = [*reversed(range(stack_start, message.stop)), *aftermath, *reversed(range(stack_start))]
    return next(filter(None, (_innermost_stage(log, log.lines[index]) for index in order)), None)


def details_of(log: Log, message: range) -> dict[str, str]:
    """Gives the node, operator, library, sizes and so on that a message, or else its neighbours, name."""
    text = "\n".join(log.lines[message.start : message.stop])
    details = first_values((catalog.details for catalog in log.applicable), text)
    # The general patterns are loose, so they are not trusted with another line.
    tables = [catalog.details for catalog in log.applicable if catalog.role != "general"]
    for line in _neighbours(log, message):
        named = first_values(tables, line)
        if all(details.get(name, named[name]) == named[name] for name in ("node", "operator") if name in named):
            details = named | details
    if sizes := dict.fromkeys(int(before or after) for before, after in _BYTES.findall(log.lines[message[-1]])):
        details["sizes"] = ", ".join(map(_size_in_words, sizes))
    return {name: value[:MAX_LINE] for name, value in sorted(details.items())}


def reason_of(log: Log, index: int) -> str | None:
    """Gives what the log itself calls the reason, in the error's line or just after it."""
    lines = log.lines[index : index + _NEAR]
    for line, after in zip(lines, [*lines[1:], ""], strict=True):
        if found := _LABELLED_REASON.search(line):
            return own_words(after if found[1].endswith(":") else found[1], log)[:MAX_LINE] or None
    clause = _REASON_CLAUSE.search(lines[0])
    return own_words(clause[1], log)[:MAX_LINE] if clause else None


def _innermost_stage(log: Log, line: str) -> Stage | None:
    """Each layer puts its words before those of the layer under it."""
    marks = [
        (found.end(), stage)
        for catalog in log.applicable
        for stage, patterns in catalog.stages.items()
        for pattern in patterns
        for found in compiled(pattern).finditer(line)
    ]
    return max(marks, key=lambda mark: mark[0])[1] if marks else None


def _neighbours(log: Log, message: range) -> Iterator[str]:
    """The nearest first. A warning is no part of an error."""
    before = range(message.start - 1, max(message.start - 1 - _BEFORE, -1), -1)
    after = range(message.stop, min(message.stop + _AFTER, len(log.lines)))
    is_error = not is_warning(log.lines[message[-1]])
    for index in (*before[:1], *after, *before[1:]):
        if not is_code(log, index) and not (is_error and is_warning(log.lines[index])):
            yield log.lines[index]


def _size_in_words(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"
