"""recording.json, which says what the feeds beside it were recorded from. docs/record.md describes it."""

from pathlib import Path

import msgspec

from npudoctor.errors import InputError
from npudoctor.text import decode, read_bytes

INDEX = "recording.json"
_MOST_MB = 4


class Run(msgspec.Struct, frozen=True):
    """Consecutive calls, of which each was fed outputs of the one before."""

    files: list[str]
    fed_back: dict[str, str]  # for each such input, the output that it got


class Recording(msgspec.Struct, frozen=True):
    model: str  # the file that the program opened
    calls: int = 0
    runs: list[Run] = []
    format: int = 1


def read_recording(folder: Path) -> Recording | None:
    """Returns None for a folder that has no index."""
    if not (path := folder / INDEX).is_file():
        return None
    try:
        return msgspec.json.decode(decode(read_bytes(path, _MOST_MB)), type=Recording)
    except msgspec.DecodeError as error:
        raise InputError(
            f"{path} is not what `npudoctor record` writes ({error}). Delete it, or record again."
        ) from None
