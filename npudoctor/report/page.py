"""report.html: one file, with no script and nothing to fetch."""

from collections.abc import Mapping

import jinja2

from npudoctor.report import charts, summary
from npudoctor.report.report import Report
from npudoctor.settings import describe_changes
from npudoctor.text import printable

_SHOWN_LOG = 4000  # characters from the end of each


def page(report: Report, logs: Mapping[str, str]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("npudoctor.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    failing = report.failure.trial if report.failure else None
    first = next((t for t in report.trials if t.id == failing or (failing is None and t.whole)), None)
    operators = report.reproducer.operators if report.reproducer else []
    html = templates.get_template("report.html").render(
        report=report,
        summary=summary,
        charts=charts,
        changes=describe_changes,
        first=first,
        timeline=charts.timeline(first) if first else None,
        drawing=charts.drawing(operators) if operators else None,
        peaks=charts.peaks(report.headroom) if report.headroom else None,
        logs={name: text[-_SHOWN_LOG:] for name, text in logs.items()},
    )
    return printable(html)
