"""Finds the error under the wrappers, and what it holds."""

import re
from dataclasses import dataclass

from npudoctor.explain.log import Log, compiled, first_values
from npudoctor.supervisor.signature import MAX_LINE

_ERROR = re.compile(
    r"error\b(?![-/.]\w| ?(rate|count|[=:] ?(0|none|null)\b))|\bERR\b|_ERROR_|exception\b|fatal|panick"
    r"|\bfail(ed|ure|s)?\b(?!: 0)|assert|Non-zero status code|what\(\)|\[E[:\]]|<E>|^E\d*[ :/]"
    r"|错误|失败|异常|エラー|오류|Fehler|ошибка",
    re.IGNORECASE,
)
_COMPLAINT = re.compile(
    r"can ?not|can't|could ?n.t|could not|unable|unsupported|invalid|denied|exceed|mismatch|too (large|many|old)"
    r"|not (supported|found|available|implemented|compatible|detected)|\bno \w+( \w+){0,3} (found|available)"
    r"|not (installed|support|match|exist|a zip)|incompatible|corrupt|\bmissing|no such file|(lower|longer) than",
    re.IGNORECASE,
)
_ONLY_FAILED = re.compile(r"\bfailed to \w+( \w+){0,3}( (?=\S*[./\\])\S+|\W*)$", re.IGNORECASE)  # it may name a file
_NO_ERROR = re.compile(
    r"\b(0|no|without) (errors?|fail\w+)\b|\b(abs\w*|rel\w*|mean|max|squared?|L2)[ _]?error|LOG_ERROR", re.IGNORECASE
)
_WARNING = re.compile(
    r"(?<!Rejection)warn(ing)?\b|\[[WIV][:\]]|<[WIV]>|\[ ?(info|debug|verbose) ?\]|\b(info|debug):", re.IGNORECASE
)
_FRAME = re.compile(
    r'File ".*", line \d+|at \S+ ?\(.*\)$|at \S+:\d+(:\d+)?$|#\d+ +0x|raise \w|throw |\^+$|except\b'
    # .NET translates the words around a frame's method, its file and its line.
    r"|(at|bei|à|en|em|在|於|場所|위치:|в) [\w.`<>+]+\.[\w.`<>\[\]|]+\([^()]*\)( .{1,300}\.\w+:\S+ \d+\.?)?$"
)
_AFTERMATH = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_BYTES = re.compile(
    r"(?:size(?: limit)?(?: of)?|requested|allocate|memory of|bytes of)\W{1,3}(\d{7,19})\b|\b(\d{7,19}) ?bytes", re.I
)


@dataclass(frozen=True)
class Error:
    index: int  # of its line
    words: str  # without the time, the place in the source, and the like


def errors_in(log: Log) -> list[Error]:
    """Gives the lines that say what went wrong, in order.

    A line after a wrapper is what it wraps, and a complaint next to an error is more of that error.
    """
    wrappers = [compiled(pattern) for catalog in log.applicable for pattern in catalog.wrappers]
    errors: list[Error] = []
    bare_wrappers: list[Error] = []
    is_wrapped = False
    for index, line in enumerate(log.lines):
        is_skipped = _FRAME.match(line) or _AFTERMATH.match(line) or log.is_source_code(index)
        follows_error = bool(errors) and errors[-1].index == index - 1
        leads_to_error = any(map(_says_failed, log.lines[index + 1 : index + 2]))
        is_part = (follows_error or leads_to_error) and bool(_COMPLAINT.search(line))
        if is_skipped or not (is_wrapped or is_part or _says_error(line)):
            continue
        words = own_words(line, log)
        is_wrapper = not words or any(wrapper.search(words) for wrapper in wrappers)
        if is_wrapper:
            bare_wrappers.append(Error(index, words or line))
        elif not is_warning(line):
            errors.append(Error(index, words))
        is_wrapped = is_wrapper or line.endswith(":")
    return errors or bare_wrappers[-1:] or _last_words(log)


def _last_words(log: Log) -> list[Error]:
    """A complaint that is not called an error counts as one if it is among the log's last lines."""
    last = list(enumerate(log.lines))[-4:]
    return [
        Error(index, own_words(line, log)) for index, line in last if _COMPLAINT.search(line) and not is_warning(line)
    ]


def is_warning(line: str) -> bool:
    """Tells whether the line's own label makes it less than an error."""
    label, error = _WARNING.search(line), _ERROR.search(line)
    return label is not None and (error is None or label.start() < error.start())


def own_words(line: str, log: Log) -> str:
    """Takes off what each layer put before the message."""
    prefixes = [compiled(pattern) for catalog in log.applicable for pattern in catalog.prefixes]
    while found := next((found for prefix in prefixes if (found := prefix.match(line)) and found.end()), None):
        line = line[found.end() :].lstrip()
    return line


def details_of(log: Log, index: int) -> dict[str, str]:
    """Gives the node, operator, library, sizes and so on that a line, or else its neighbours, name."""
    tables = [catalog.details for catalog in log.applicable]
    line, neighbours = log.lines[index], "\n".join(log.lines[max(index - 3, 0) : index + 4])
    details = first_values(tables, neighbours) | first_values(tables, line)
    sizes = dict.fromkeys(int(before or after) for before, after in _BYTES.findall(line))
    if sizes:
        details["sizes"] = ", ".join(_size_in_words(size) for size in sizes)
    return {name: value[:MAX_LINE] for name, value in details.items()}


def _says_error(line: str) -> bool:
    return bool(_ERROR.search(_NO_ERROR.sub("", line))) and not is_warning(line)


def _says_failed(line: str) -> bool:
    """Programs with no log levels give the reason first, and then say only that the step failed."""
    return bool(_ONLY_FAILED.search(line)) and not is_warning(line)


def _size_in_words(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"
