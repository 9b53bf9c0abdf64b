"""Progress on stderr: live on a terminal, plain lines anywhere else. The report goes to stdout."""

import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Self

import click
import msgspec
import rich.progress
from rich.console import Console
from rich.table import Column

from npudoctor.progress import Progress
from npudoctor.report.lines import show_line
from npudoctor.text import printable

if TYPE_CHECKING:
    from npudoctor.report.report import Report

_PIPED_WIDTH = 200
_ANNOUNCE_AFTER = 3  # seconds; with no terminal, only a step that lasts gets a line


def console(stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, force_terminal=is_terminal, width=None if is_terminal else _PIPED_WIDTH, highlight=False
    )


def print_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value), indent=1))


class Display(Progress):
    def __init__(self, beside_program: bool = False) -> None:
        """`beside_program`: another program owns the terminal and stdout."""
        self._console = console(stderr=True)
        self._report_console = console(stderr=beside_program)
        self._live = self._console.is_terminal and not beside_program
        self._started = time.monotonic()
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, overflow="crop")
            ),
            rich.progress.BarColumn(20),
            rich.progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
        )

    def __enter__(self) -> Self:
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._bars.stop()

    @contextmanager
    def task(self, what: str, total: float | None = None) -> Iterator[Callable[[int], None]]:
        announcement = threading.Timer(_ANNOUNCE_AFTER, self._say, [f"{what}..."])
        if not self._live:
            announcement.start()
        bar = self._bars.add_task(printable(what), total=total)
        try:
            yield partial(self._bars.advance, bar)
        finally:
            announcement.cancel()
            self._bars.remove_task(bar)

    def phase(self, what: str, seconds_left: float | None = None) -> None:
        left = "" if seconds_left is None else f" (about {max(1, round(seconds_left / 60))} min left)"
        self._say(f"{what}{left}...")

    def finding(self, text: str) -> None:
        self._say(text)

    def confirm(self, question: str) -> bool:
        if not (self._console.is_terminal and sys.stdin.isatty()):
            return False
        with self._paused():
            try:
                return click.confirm(printable(question), err=True)
            except click.Abort:
                raise KeyboardInterrupt from None

    def show(self, report: "Report") -> None:
        from npudoctor.report.terminal import show_report

        with self._paused():
            show_report(self._report_console, report)
            self._report_console.print()

    @contextmanager
    def _paused(self) -> Iterator[None]:
        self.__exit__()
        yield
        self.__enter__()

    def _say(self, text: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        show_line(self._console, f"[{minutes}:{seconds:02}] ", "dim", text)
