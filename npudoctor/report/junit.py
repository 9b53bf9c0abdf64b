"""A smoke test or a matrix as CI systems read it. Nothing is ever "skipped": what could not run is an error."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from npudoctor.files import write_whole
from npudoctor.report import markdown, summary
from npudoctor.report.grid import grid
from npudoctor.report.privacy import without_secrets
from npudoctor.report.report import Report
from npudoctor.text import printable


def write_for_ci(report: Report, junit: Path | None, step_summary: str | None) -> None:
    report = without_secrets(report)
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
        # A pipe, or /dev/stdout, is written to and not replaced.
        is_plain = not junit.is_symlink() and (junit.is_file() or not junit.exists())
        (write_whole if is_plain else Path.write_bytes)(junit, junit_xml(report))
    if step_summary:
        with Path(step_summary).open("a", encoding="utf-8") as file:
            file.write(markdown.overview(report))


def junit_xml(report: Report) -> bytes:
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name=f"npudoctor {report.command}")
    suite.extend(_of_cells(report) if report.cells else _of_measurements(report))
    suite.set("tests", str(len(suite)))
    for kind in ("failure", "error"):
        suite.set(f"{kind}s", str(len(suite.findall(f"*/{kind}"))))
    xml: bytes = ElementTree.tostring(suites, "utf-8", xml_declaration=True)
    return xml


def _of_measurements(report: Report) -> Iterator[ElementTree.Element]:
    place = report.ran_on.get("target", "smoke")
    for row, texts in zip(report.measurements, summary.table(report)[1:], strict=True):
        case = _case(place, row.name, " | ".join(texts), None if row.as_expected else row.verdict, row.detail)
        case.set("time", f"{row.seconds:.3f}")
        yield case


def _of_cells(report: Report) -> Iterator[ElementTree.Element]:
    table = grid(report.cells)
    for row in table.rows:
        for target, place in zip(table.targets, row.places, strict=True):
            for cell in place:
                verdict = cell.verdict if cell.failed or cell.verdict != "pass" else None
                yield _case(target, row.model, f"{cell.summary}\n{cell.command}".strip(), verdict, cell.summary)


def _case(place: str, name: str, output: str, bad_verdict: str | None, message: str) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname=printable(f"npudoctor.{place}"), name=printable(name))
    if bad_verdict:
        kind = "error" if bad_verdict in ("unavailable", "timeout") else "failure"
        ElementTree.SubElement(case, kind, type=bad_verdict, message=printable(message))
    ElementTree.SubElement(case, "system-out").text = printable(output)
    return case
