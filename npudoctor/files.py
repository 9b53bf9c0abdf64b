"""Files that appear whole or not at all, and their digests."""

import contextlib
import hashlib
import time
from collections.abc import Iterator
from pathlib import Path

_HELD_OPEN = (5, 32)  # ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION
_PAUSE_SECONDS = 0.1


def rename(source: Path, target: Path, patience: float = 10) -> None:
    """Windows refuses while a virus scanner reads the file, or any file in the folder. So it tries for some seconds."""
    for tries_left in reversed(range(round(patience / _PAUSE_SECONDS) + 1)):
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if not tries_left or getattr(error, "winerror", None) not in _HELD_OPEN:
                raise
        time.sleep(_PAUSE_SECONDS)


def partial_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.npudoctor-partial")


@contextlib.contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Gives a place to write what is to lie at `path`. An OSError names `path`."""
    partial = partial_of(path)
    try:
        yield partial
        rename(partial, path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_whole(path: Path, data: bytes) -> None:
    with whole(path) as partial:
        partial.write_bytes(data)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
