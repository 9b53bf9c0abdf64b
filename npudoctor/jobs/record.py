"""Runs the user's own program, and keeps a sample of what it feeds to its models."""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from npudoctor.core.probing import PROBES
from npudoctor.errors import InputError
from npudoctor.jobs.record_files import Saved, collect

_FOLDER_VARIABLE = "NPUDOCTOR_RECORD"  # as probes/recorder knows it
_SIGNALLED = 128  # plus the signal's number, as shells report it


@dataclass(frozen=True)
class Recorded:
    exit_code: int  # the program's own
    models: list[Saved]
    errors: list[str]  # the recorder's own, which the program did not see


def record(argv: Sequence[str], folder: Path) -> Recorded:
    """The program keeps its own input, output and environment, but for the two variables that start the recorder."""
    if not (program := shutil.which(argv[0])):
        hint = (
            f"Put its interpreter first, as in `-- python {argv[0]}`"
            if argv[0].endswith(".py")
            else "Give its path, after `--`"
        )
        raise InputError(f"There is no program {argv[0]!r} that can be run. {hint}.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give -o a folder for the recording.")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".recording-", dir=folder.absolute(), ignore_cleanup_errors=True) as work:
        path = os.pathsep.join(filter(None, (str(PROBES / "recorder"), os.environ.get("PYTHONPATH"))))
        environment = os.environ | {"PYTHONPATH": path, _FOLDER_VARIABLE: work}
        child = subprocess.Popen([program, *argv[1:]], env=environment, close_fds=False)
        with _signals_going_to(child):
            code = child.wait()
            errors = [file.read_text(encoding="utf-8") for file in sorted(Path(work).glob("*.error"))]
            models = collect(Path(work), folder)
    if is_new and not any(folder.iterdir()):
        folder.rmdir()
    return Recorded(_as_our_own(code), models, list(dict.fromkeys(errors)))


def _as_our_own(code: int) -> int:
    """Python can exit with one of Windows' large codes only as a signed number."""
    return _SIGNALLED - code if code < 0 else ctypes.c_int32(code).value


@contextlib.contextmanager
def _signals_going_to(child: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Stopping is the program's own affair, and a server is recorded until it is stopped.

    A terminal sends Ctrl+C to both of us. Any other request reaches only this process, and is passed on.
    """

    def pass_on(number: int, frame: object) -> None:
        if sys.platform != "win32" and not (number == signal.SIGINT and _is_in_the_foreground()):
            child.send_signal(number)

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    before = {
        number: signal.signal(number, pass_on) for number in numbers if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_the_foreground() -> bool:
    if sys.platform != "win32":
        with contextlib.suppress(OSError), Path(os.ctermid()).open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
