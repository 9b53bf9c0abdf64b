"""Progress on stderr: one live line on a terminal, and elsewhere lines that never repeat. Reports go to stdout."""

import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import click
import msgspec
from rich.console import Console
from rich.live import Live
from rich.text import Text

from npudoctor.progress import Progress
from npudoctor.report.lines import show_line
from npudoctor.text import printable

if TYPE_CHECKING:
    from npudoctor.report.report import Report

_PIPED_WIDTH = 200
_ANNOUNCE_AFTER = 3  # seconds; with no terminal, only a step that lasts gets a line
_LONG_WAIT = 60  # seconds, after which a workaround is told at once, and not only in the report


def console(stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, force_terminal=is_terminal, width=None if is_terminal else _PIPED_WIDTH, highlight=False
    )


def print_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value), indent=1))


@dataclass(eq=False)
class _Task:
    what: str
    total: float | None
    done: float = 0

    def advance(self, amount: int) -> None:
        self.done += amount

    def __str__(self) -> str:
        return f"{self.what} ({min(self.done / self.total, 1):.0%})" if self.total else self.what


class Display(Progress):
    def __init__(self, beside_program: bool = False) -> None:
        """`beside_program`: another program owns the terminal and stdout."""
        self._console = console(stderr=True)
        self._report_console = console(stderr=beside_program)
        self._live = self._console.is_terminal and not beside_program
        self._started = time.monotonic()
        self._phase = self._latest = ""
        self._tasks: list[_Task] = []
        self._said: set[str] = set()
        self._line = Live(get_renderable=self._status, console=self._console, transient=True, redirect_stdout=False)

    def __enter__(self) -> Self:
        if self._live:
            self._line.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._line.stop()

    @contextmanager
    def task(self, what: str, total: float | None = None) -> Iterator[Callable[[int], None]]:
        announcement = threading.Timer(_ANNOUNCE_AFTER, self._say_once, [f"{what}..."])
        if not self._live:
            announcement.start()
        self._tasks.append(task := _Task(what, total))
        try:
            yield task.advance
        finally:
            announcement.cancel()
            self._tasks.remove(task)

    def phase(self, what: str, seconds_left: float | None = None) -> None:
        left = "" if seconds_left is None else f" (about {max(1, round(seconds_left / 60))} min left)"
        self._phase = what + left
        if not self._live:
            self._say_once(f"{what}...")

    def finding(self, text: str) -> None:
        self._say(text)

    def interim(self, text: str, is_awaited: bool = False) -> None:
        self._latest = text
        if is_awaited and time.monotonic() - self._started > _LONG_WAIT:
            self._say_once(text)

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

    def _status(self) -> Text:
        doing = next((str(task) for task in list(self._tasks)), "")
        parts = " | ".join(filter(None, (self._phase, doing, self._latest)))
        text = " ".join(printable(parts).split())
        return Text.assemble((self._clock(), "dim"), text, no_wrap=True, overflow="crop")

    def _clock(self) -> str:
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        return f"[{minutes}:{seconds:02}] "

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text)

    def _say(self, text: str) -> None:
        show_line(self._console, self._clock(), "dim", text)
