"""Text from users: read as they saved it, and kept harmless when shown."""

import codecs
import re
from pathlib import Path

from npudoctor.errors import InputError

# Control characters, the overrides that reorder text, and what XML and UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def decode(data: bytes) -> str:
    """UTF-16 is what PowerShell's `>` and Notepad's "Unicode" write, always with a byte-order mark."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return "\n".join(data.decode(encoding, errors="replace").splitlines())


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


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
