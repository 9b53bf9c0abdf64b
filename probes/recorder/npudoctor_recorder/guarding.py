"""Lets the recorder look at a call, while the program sees neither it nor its failures."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path
from typing import Any, Callable, Iterator, Optional

from . import DESTINATION

FOLDER = Path(DESTINATION)
# Gets a call's arguments before it is made. It may return a function, which gets the result if there is one.
Observer = Callable[..., Optional[Callable[[Any], object]]]


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Keeps an error for `record` to tell after the program has ended."""
    try:
        yield
    except Exception as error:
        with contextlib.suppress(OSError):
            (FOLDER / f"{os.getpid()}.error").write_bytes(f"{type(error).__name__}: {error}".encode(errors="replace"))


def observe(owner: type, name: str, observer: Observer) -> None:
    """Wraps a method, if this release of the runtime has it."""
    method = getattr(owner, name, None)
    if method is None or hasattr(method, "_npudoctor_observed"):
        return

    @functools.wraps(method)
    def observed(*arguments: Any, **keywords: Any) -> Any:
        afterwards = None
        with quietly():
            afterwards = observer(*arguments, **keywords)
        try:
            result = method(*arguments, **keywords)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
            raise
        if afterwards:
            with quietly():
                afterwards(result)
        return result

    observed._npudoctor_observed = True  # type: ignore[attr-defined]
    setattr(owner, name, observed)
