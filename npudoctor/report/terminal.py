"""A report on the terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from npudoctor.report import summary
from npudoctor.report.lines import colour, show_line
from npudoctor.report.opening import Opening, opening
from npudoctor.report.report import Report
from npudoctor.report.summary import Section
from npudoctor.text import printable

_LONGEST_LINE = 420
_FAULT_SHARES = (None, 2, 1, 1)  # of the width, for each column
_NARROWEST_CELL = 14  # columns; a narrower one breaks its words


def show_report(console: Console, report: Report) -> None:
    console.print()
    show_line(console, summary.headline(report), f"bold {colour(summary.tone(report))}")
    if plain := opening(report):
        _opening(console, plain)
    if rows := summary.fault_rows(report):
        _table(console, rows, has_rules=True, shares=_FAULT_SHARES)
    if rows := summary.table(report):
        is_too_wide = report.cells and len(rows[0]) > max(len(rows), console.width // _NARROWEST_CELL)
        _table(console, _targets_down(rows) if is_too_wide else rows, has_rules=bool(report.cells))
    # After a failure the notes are on the page only, so that the summary fits a screen.
    _sections(console, [s for s in summary.sections(report) if s.title != "Notes" or not report.reproducer])


def _table(console: Console, rows: list[list[str]], has_rules: bool, shares: Sequence[int | None] = ()) -> None:
    if not console.is_terminal and any(sum(map(len, row)) > console.width for row in rows):
        for row in rows:  # in a log, a row stays on one line, where a search finds it
            show_line(console, "", "", " | ".join(row))
        return
    titled = zip(rows[0], shares or [None] * len(rows[0]), strict=False)
    columns = (Column(Text(printable(title)), overflow="fold", ratio=share) for title, share in titled)
    table = Table(*columns, box=box.ASCII2, pad_edge=False, show_lines=has_rules, expand=bool(shares))
    for row in rows[1:]:
        table.add_row(*(Text(printable(cell)[:_LONGEST_LINE]) for cell in row))
    console.print(table)


def _targets_down(rows: list[list[str]]) -> list[list[str]]:
    (_, *models), *turned = (list(column) for column in zip(*rows, strict=True))
    return [["Target", *models], *turned]


def _opening(console: Console, plain: Opening) -> None:
    if plain.sentences:
        console.print()
        show_line(console, "", "", " ".join(plain.sentences))
    if plain.action:
        console.print()
        show_line(console, "Do this: ", "bold green", plain.action)
    if plain.config:
        console.print()
        for line in plain.config:
            show_line(console, f"    {line}", "bold")
    if plain.afterword:
        console.print()
        show_line(console, "", "", plain.afterword)
    console.print()
    if plain.sentences:
        show_line(console, "The details, for a maintainer:", "dim")


def _sections(console: Console, sections: list[Section]) -> None:
    for title, lines in sections:
        for index, line in enumerate(lines):
            shortened = line if title in ("What to do", "Other ways") else line[:_LONGEST_LINE]
            show_line(console, f"{title if index == 0 else '':15}", "bold", shortened)
