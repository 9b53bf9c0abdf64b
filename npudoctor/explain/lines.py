"""What one line of a log is: an error, a warning, a stack's frame or advice; and which of its words are its own."""

import re
from collections.abc import Iterable

from npudoctor.explain.catalogs import compiled
from npudoctor.explain.log import Log

_ERROR = re.compile(
    r"error\b(?![-/.]\w| ?(rate|count|[=:] ?(0|none|null)\b(?!:)))|\bERR\b|_ERROR_|exception\b|fatal|panic(ked|:)"
    r"|\bfail(ed|ure|s)?\b(?!: 0\b)|assert|Non-zero status code|what\(\)|(?-i:\[[EF!][:\]]|<E>|^E\d*[ :/])|^Uncaught "
    r"|was false\.|\babort|\bfault\b|undefined (symbol|reference)|crash(ed)?\b|_FAIL(URE|ED)\b"
    r"|exit(ed with| code| status)[a-z: ]{1,8}-?[1-9]|(?-i:\bSIG(SEGV|ABRT|BUS|ILL|FPE|KILL)\b)"
    r"|错误|失败|异常|エラー|오류|Fehler|ошибка",
    re.IGNORECASE,
)
_NO_ERROR = re.compile(
    r"\b(0|no|without) (errors?|fail\w+)\b|\b(abs\w*|rel\w*|mean|max|squared?|L2)[ _]?error|LOG_ERROR", re.IGNORECASE
)
_COMPLAINT = re.compile(
    r"can ?not|can't|could ?n.t|could not|unable|unsupported|invalid|denied|exceed|mismatch|too (large|many|old)"
    r"|not (yet |currently )?(supported|found|available|implemented|compatible|detected|allowed|valid)"
    r"|\bno \w+( \w+){0,3} (found|available)|(not|n't) (installed|support|match|exist)|incompatible|corrupt"
    r"|\bmissing|no such file|only support|\bmust (be|have|match)\b|unexpected|out of (range|bounds)|incorrect"
    r"|\b(is|are|was|does|did) ?(not|n't)\b|\bfound 0\b",
    re.IGNORECASE,
)
_WARNING = re.compile(
    r"(?<!Rejection)warn(ing)?\b(?![./\\]\w)|\[ ?(info|debug|verbose) ?\]|\b(info|debug):"
    r"|(?-i:(?<!\w)\[[WIV][:\],]|<[WIV]>|\b(INFO|DEBUG)\b|^[WID](/\w|\d{4} )|^[\d:. -]{18,} [WIDV] )",
    re.IGNORECASE,
)
# A runtime passes on its compiler's errors at a lower level of its own.
_PASSED_ON = re.compile(r"<E>|:ERROR:|\d +ERROR\]")
_FRAME = re.compile(
    r'(\[[\w-]+\] +)?(File ".*", line \d+|Traceback \(most recent)|\w+ {9,}Traceback |File ".*", in '
    r"|at (async |new )?\S+( \[as \w+\])? ?\(.*\)( in .*)?$|at (async )?[\w.$/:@?=-]+$"
    r"|(frame )?#\d+:? +0x|raise \w|throw |[~^]+$|except\b|assert |\S+ @ \S+:\d+$|(?-i:Cell In|File )\S+, (line|in) "
    # .NET translates the words around a frame's method, its file and its line.
    r"|(at|bei|à|en|em|在|於|場所|위치:|в) [\w.`<>+]+\.[\w.`<>\[\]|]+\([^()]*\)( .{1,300}\.\w+:\S+ \d+\.?)?$"
)
_TYPED = re.compile(r">>> |\$ |(PS )?[A-Z]:\\[^>]*> ?\S")
_ADVICE = re.compile(
    r"(please|try|consider|see|refer|note:|hint:|for (more|further|debugging|details)|to facilitate|if (you|this))\W"
    r"|(you (can|may)|make sure|falling back to|during handling of the above|the above exception was)\b",
    re.IGNORECASE,
)
_NAMED_EXCEPTION = re.compile(r"(?!Runtime)[A-Z]\w+Error: ")
_FEW_CHARACTERS = 20


def says_error(line: str) -> bool:
    return bool(_ERROR.search(_NO_ERROR.sub("", line)))


def complains(line: str) -> bool:
    """Programs with no log levels say what is wrong without calling it an error."""
    return bool(_COMPLAINT.search(line))


def is_warning(line: str) -> bool:
    """Tells whether the line's own label makes it less than an error."""
    label, error = _WARNING.search(line), _ERROR.search(line)
    return label is not None and (error is None or label.start() < error.start()) and not _PASSED_ON.search(line)


def is_advice(words: str) -> bool:
    return bool(_ADVICE.match(words))


def is_code(log: Log, index: int) -> bool:
    """Tells whether a line is a stack's frame, the source under one, or a command that was typed."""
    line = log.lines[index]
    return bool(_FRAME.match(line) or _TYPED.match(line)) or log.is_source_code(index)


def matches_any(patterns: Iterable[str], text: str) -> bool:
    return any(compiled(pattern).search(text) for pattern in patterns)


def own_words(line: str, log: Log) -> str:
    """Takes off what each layer put before the message."""
    return _peeled(line, log)[-1]


def quotation(line: str, log: Log) -> str:
    """A line's own words, with the label before them where they say little without it, as in `KeyError: 'x'`."""
    *outer, words = _peeled(line, log)
    needs_label = outer and (len(words) < _FEW_CHARACTERS or _NAMED_EXCEPTION.match(outer[-1]))
    return outer[-1] if needs_label else words


def _peeled(line: str, log: Log) -> list[str]:
    """The line, and what is left of it as each prefix comes off."""
    prefixes = [compiled(pattern) for catalog in log.applicable for pattern in catalog.prefixes]
    layers = [line]
    while found := next((found for prefix in prefixes if (found := prefix.match(layers[-1])) and found.end()), None):
        layers.append(layers[-1][found.end() :].lstrip())
    return layers
