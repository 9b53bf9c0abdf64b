"""Text from users: read as they saved it, and kept harmless when shown."""

import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import webencodings

from npudoctor.errors import InputError

# Control characters, the overrides that reorder text, and what XML and UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def decode(data: bytes) -> str:
    """UTF-16 is what PowerShell's `>` and Notepad's "Unicode" write, always with a byte-order mark."""
    return "\n".join(webencodings.decode(data, "utf-8")[0].splitlines())


def read_bytes(path: Path, limit_mb: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit_mb * 2**20 + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > limit_mb * 2**20:
        raise InputError(f"{path} is over the limit of {limit_mb} MB. Is it the right file?")
    return data


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def as_unicode(text: str) -> str:
    """A file's name may hold bytes that are no UTF-8. Python keeps them as surrogates, which nothing can store."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def is_unicode(path: Path) -> bool:
    """The runtimes can open no other path."""
    return as_unicode(str(path)) == str(path)


def quoted_few(names: Sequence[str], most: int = 4) -> str:
    """Quotes the first few names, and counts the rest."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def listed(names: Sequence[str], most: int = 4) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + (", ..." if len(distinct) > most else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spell_value(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Mapping):
        return " ".join(f"{key}:{spell_value(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return "x".join(map(str, value))
    return "default" if value is None else str(value)


def describe_changes(changes: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={spell_value(value)}" for key, value in changes.items())


def describe_sizes(sizes: Mapping[str, int], most: int = 8) -> str:
    shown = describe_changes(dict(list(sizes.items())[:most]))
    return shown if len(sizes) <= most else f"{shown} and {len(sizes) - most} more"


def model_stem(source: str) -> str:
    """A model's name without its folder and endings, fit to be part of a file's name."""
    name = re.sub(
        r"(\.(bin|txt|onnx|xml)( ?\(\d+\))?)?(\.gz)?$",
        "",
        Path(re.sub("^(katago|builtin):", "", source)).name,
        flags=re.I,
    )
    return re.sub(r'[<>:"/\\|?*\s]+', "-", printable(name))[:80].strip(".-") or "model"


def default_folder(source: str, command: str = "") -> Path:
    return Path("-".join(filter(None, (model_stem(source), command, "npudoctor"))))


def shell_words(words: Sequence[str], windows: bool = sys.platform == "win32") -> str:
    """A command to paste. On Windows: for cmd and PowerShell alike where possible, or else for PowerShell."""
    if not windows:
        return shlex.join(words)

    def quoted(word: str) -> str:
        if re.fullmatch(r"[\w.:/\\=+-]+", word):
            return word
        if re.search('[$`"%!\u201c-\u201e]', word):
            return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
        return f'"{word}"'

    return " ".join(map(quoted, words))


def split_command(command: str) -> list[str]:
    """No shell runs it. On Windows, a backslash belongs to a path."""
    try:
        words = shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)
    except ValueError as error:
        raise InputError(f"The command {command!r} cannot be split into words: {error}. Check its quotes.") from None
    if not (program := shutil.which(words[0]) if words else None):
        raise InputError(f"The command {command!r} names no program that can be run. Give its path.")
    return [program, *words[1:]]


def spell_share(share: float) -> str:
    """Never rounds a part to all, or to nothing."""
    if 0 <= share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.{1 if size >= 1e7 else 2}f} MB"
