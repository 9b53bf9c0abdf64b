"""One run at a time in an output folder. The system lets go of the lock when its process dies."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from npudoctor.errors import InputError

_FILE = ".npudoctor-lock"
_NO_LOCKS = errno.ENOLCK, errno.EOPNOTSUPP  # on some network drives


@contextlib.contextmanager
def locked(out: Path) -> Iterator[None]:
    """Makes the folder and holds it. Raises InputError if it cannot be written, or if another run has it."""
    lock = filelock.FileLock(out / _FILE, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        problem = f"Another run of npudoctor is using {out}. Wait for it, or choose another with --out."
        raise InputError(problem) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise InputError(
                f"Cannot write to the folder {out}: {error.strerror}. Choose another with --out."
            ) from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # Windows refuses, and there the release deletes it
            (out / _FILE).unlink()
        lock.release()
