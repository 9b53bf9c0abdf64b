"""Plain lines for the terminal. They are rich Text, never markup, so no name or log line can style them."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from npudoctor.host.facts import Check
from npudoctor.text import printable

_COLOURS = {"pass": "green", "ok": "green", "warning": "yellow", "unavailable": "yellow", "timeout": "yellow"}


def colour(status: str) -> str:
    return _COLOURS.get(status, "red")


def show_line(console: Console, label: str, style: str, text: str = "") -> None:
    """The terminal wraps it, not we, so that a command or a config line can be copied whole."""
    label, text = (" ".join(printable(part).splitlines()) for part in (label, text))
    console.print(Text.assemble((label, style), text), soft_wrap=True)


def show_checks(console: Console, checks: Sequence[Check]) -> None:
    for check in checks:
        show_line(console, f"{check.status:8}", colour(check.status), f"{check.name}: {check.detail}")
        if check.fix:
            show_line(console, f"{'':8}-> ", "", check.fix)
