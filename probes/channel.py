"""How a child tells its supervisor what it is doing: JSON lines in a file, as stdout is the compiler's."""

import faulthandler
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

_END_OF_OUTPUT = b"\x1e"  # lets the supervisor know that it has read all that came before


class Unavailable(Exception):
    """The device or the runtime is not there, which says nothing about the model."""


def send(**event: object) -> None:
    with Path(os.environ["NPUDOCTOR_EVENTS"]).open("a", encoding="utf-8", errors="replace") as events:
        events.write(json.dumps(event, default=str, ensure_ascii=False) + "\n")  # an error may quote any path


def _end_output() -> None:
    sys.stdout.flush()
    os.write(2, _END_OF_OUTPUT)


def attempt(work: Callable[[], None]) -> bool:
    """Runs `work` and reports how it ended, if the process lives to tell."""
    finished = threading.Event()

    def guarded() -> None:
        try:
            work()
        except Unavailable as error:
            send(unavailable=str(error))
        except Exception as error:
            traceback.print_exc()
            _end_output()
            send(error=f"{type(error).__name__}: {error}")
        else:
            _end_output()
            finished.set()
            send(done=True)

    # With faulthandler on, abort() exits quietly on Windows, and a debugger would see nothing.
    if "NPUDOCTOR_DEBUGGED" not in os.environ:
        faulthandler.enable()
        send(faulthandler=True)
    # Only the main thread has a spare stack for faulthandler. On any other, a segfault with no
    # report from it is a stack overflow, which Linux has no other way to tell.
    worker = threading.Thread(target=guarded)
    worker.start()
    worker.join()
    return finished.is_set()
