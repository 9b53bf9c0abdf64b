"""A report on the terminal."""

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
_NARROWEST_CELL = 14  # columns; a narrower one breaks its words


def show_report(console: Console, report: Report) -> None:
    console.print()
    show_line(console, summary.headline(report), f"bold {colour(report.verdict)}")
    if plain := opening(report):
        _opening(console, plain)
    if rows := summary.table(report):
        if report.cells and len(rows[0]) > max(len(rows), console.width // _NARROWEST_CELL):
            rows = _targets_down(rows)
        table = Table(
            *(Column(Text(printable(title)), overflow="fold") for title in rows[0]),
            box=box.ASCII2,
            pad_edge=False,
            show_lines=bool(report.cells),
        )
        for row in rows[1:]:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(table)
    # After a failure the notes are on the page only, so that the summary fits a screen.
    _sections(console, [s for s in summary.sections(report) if s.title != "Notes" or not report.reproducer])


def _targets_down(rows: list[list[str]]) -> list[list[str]]:
    (_, *models), *turned = (list(column) for column in zip(*rows, strict=True))
    return [["Target", *models], *turned]


def _opening(console: Console, plain: Opening) -> None:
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
    show_line(console, "The details, for a maintainer:", "dim")


def _sections(console: Console, sections: list[Section]) -> None:
    for title, lines in sections:
        for index, line in enumerate(lines):
            shortened = line if title == "What to do" else line[:_LONGEST_LINE]
            show_line(console, f"{title if index == 0 else '':15}", "bold", shortened)
