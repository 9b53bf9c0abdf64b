"""Undoes what terminals, shells and forums do to a log on its way here."""

import html
import re
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, pairwise, takewhile

from npudoctor.explain.margins import without_margins

LONGEST_LINE = 2400
_PART = 30_000  # characters; of a long log, four such parts are read
_CONSOLE_WIDTHS = (79, 80, 99, 100, 119, 120)
_NARROWEST, _WIDEST_PROSE, _WIDEST = 60, 80, 240

# The escape is often spelt out, or lost. NULs come from a library that writes wide characters among narrow ones.
_COLOUR = re.compile(
    r"\x1b\[[\d;?]*[A-Za-z]|(\^\[|\\x1b|\\u001b|\\033|[←␛\ufffd])\[[\d;]*m|\[\d{1,2}(;\d{1,3})*m(?!s\b)|\[m$"
)
_QUOTE = re.compile(r"^\s*(> ?)+|^\s*```\w*\s*$|```|^[\s│┃]*[│┃]|[│┃][\s│┃]*$|</?(pre|code|details|summary)>")
_INLINE_CODE = re.compile(r"^\s*`(.+)`\s*$")
_ESCAPED = re.compile(r"(?<![\w:.\\])\\(?=[\[*<>])|\\(?=\])")
_ENTITY = re.compile(r"&(lt|gt|amp|quot|#39|#x27|nbsp);")
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_POWERSHELL_NOTE = re.compile(r"\s*(\+ |At line:\d+ char:\d+|At .*\.ps1:\d+ char:|所在位置 )")
_POWERSHELL_PROGRAM = re.compile(r"^\S+\.exe : ")
_NEW_RECORD = re.compile(
    r"\d{4}-\d\d-\d\d[ T]\d|\[ *(\d+\.\d+|[A-Z]+|error|warning|info|trace) *\]|Traceback |\s+File \"|\s+at \S"
    r"|(PS )?[A-Z]:\\[^>]*>|[\w.]*(Error|Exception|\.Fail): |Exception from |terminate called|\s+what\(\)"
    r"|Segmentation fault|Aborted|Killed|\S*[$#]\s*$|onnxruntime::\S+$|\[\d\d/\d\d/\d{4}|\['.*'\]$"
    r"|Check '|While validating |\S+\.[ch]pp:\d+: |(\w+ )?<[EWIV]> |  +\S"
)
_REST_OF_SENTENCE = re.compile(r"[a-z]+[.,]? |\S+( \S+)?$")
_TROUBLE = re.compile(r"error|fail|fatal|exception|cannot|unable|unsupported|not |invalid|fault|lost|nonfinite|<e>")


def pasted_lines(text: str) -> list[str]:
    """Gives a log's lines as the program wrote them: with no colours, quoting, wrapping or empty lines."""
    raw = [line[:LONGEST_LINE] for line in text.replace("\0", "").splitlines() if line]
    lines = [_plain(line) for line in without_margins([_COLOUR.sub("", line) for line in _abridged(raw)])]
    unwrapped = _unwrapped([line for line in lines if not _POWERSHELL_NOTE.match(line)])
    return [_POWERSHELL_PROGRAM.sub("", line.strip())[:LONGEST_LINE] for line in unwrapped if line.strip()]


def unreadable_share(text: str) -> float:
    """Gives the share of a text's characters that could not be decoded."""
    return text.count("\ufffd") / max(len(text), 1)


def _abridged(lines: list[str]) -> list[str]:
    """A long log's start and end, and the first and last signs of trouble between them."""
    start, middle, end = _ends_and_middle(lines)
    trouble = [line for line in dict.fromkeys(middle) if _TROUBLE.search(line.lower())]
    first_trouble, _, last_trouble = _ends_and_middle(trouble)
    return start + first_trouble + last_trouble + end


def _ends_and_middle(lines: list[str]) -> tuple[list[str], list[str], list[str]]:
    start = _lines_in_part(lines)
    end = max(start, len(lines) - _lines_in_part(reversed(lines)))
    return lines[:start], lines[start:end], lines[end:]


def _lines_in_part(lines: Iterable[str]) -> int:
    sizes = accumulate(len(line) + 1 for line in lines)
    return len(list(takewhile(lambda size: size <= _PART, sizes)))


def _plain(line: str) -> str:
    line = _INLINE_CODE.sub(r"\1", _QUOTE.sub("", line)).translate(_STRAIGHT_QUOTES)
    if line.count('\\"') > 1:  # a message inside a JSON string
        line = line.replace('\\"', '"')
    # A Windows path can hold `\_` too, but Markdown escapes every underscore.
    escaped = line.count("\\_")
    if escaped == line.count("_") and (escaped > 1 or ":\\" not in line):
        line = line.replace("\\_", "_")
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), _ESCAPED.sub("", line)).replace("\xa0", " ")


def _unwrapped(lines: list[str]) -> list[str]:
    """A console cuts lines at its last column, even inside a word. PowerShell's errors, and mail, cut between words."""
    width = _wrapping_width(lines)
    if not _NARROWEST <= width <= _WIDEST:
        return lines
    cuts = [index for index, (line, after) in enumerate(pairwise(lines)) if _is_cut(line, after, width)]
    if all(lines[index].endswith(":") for index in cuts):
        return lines
    exact = [index for index in cuts if len(lines[index]) == width]
    kept_spaces = [index for index in cuts if lines[index].endswith(" ")]
    if width in _CONSOLE_WIDTHS and kept_spaces:
        return _joined(lines, {*exact, *kept_spaces}, "")
    is_console = width in _CONSOLE_WIDTHS or (width > _WIDEST_PROSE and len(exact) > 1)
    if is_console and len(exact) > len(cuts) / 2:
        return _joined(lines, set(exact), "")
    # Any log's longest line looks cut, so one cut alone counts only in the middle of a sentence.
    is_mid_sentence = width <= _WIDEST_PROSE and any(_REST_OF_SENTENCE.match(lines[index + 1]) for index in cuts)
    unfinished = [index for index in cuts if not lines[index].endswith(":")]
    if (len(unfinished) > 1 and width <= max(_CONSOLE_WIDTHS)) or kept_spaces or is_mid_sentence:
        return _joined([line.strip() for line in lines], set(cuts), " ")
    return lines


def _wrapping_width(lines: list[str]) -> int:
    """The longest line's length, unless a few long lines were typed around a console's output."""
    lengths = Counter(len(line) for line in lines)
    for width in _CONSOLE_WIDTHS:
        if lengths[width] > max(1, sum(number for length, number in lengths.items() if length > width)):
            return width
    # One long word, such as a path, is left whole by those that cut between words.
    return max((len(line) for line in lines if " " in line or len(line) in _CONSOLE_WIDTHS), default=0)


def _is_cut(line: str, after: str, width: int) -> bool:
    if not line.strip() or not after.strip() or (len(line) > width and " " in line) or _NEW_RECORD.match(after):
        return False
    first_word = after.split()[0]
    return len(line) + len(first_word) >= width and first_word != line.split()[0]  # a logger's own tag starts both


def _joined(lines: list[str], cuts: set[int], glue: str) -> list[str]:
    whole: list[str] = []
    for index, line in enumerate(lines):
        if index - 1 in cuts and len(whole[-1]) < LONGEST_LINE:
            whole[-1] += glue + line
        else:
            whole.append(line)
    return whole
