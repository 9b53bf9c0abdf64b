"""report.html: one file, with no script and nothing to fetch."""

from collections.abc import Mapping

import jinja2

from npudoctor.report import charts, profile_views, summary
from npudoctor.report.grid import grid
from npudoctor.report.opening import opening
from npudoctor.report.report import Report
from npudoctor.text import describe_changes, printable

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
    reproducers = [fault.details for fault in report.faults if fault.details] or list(filter(None, [report.reproducer]))
    html = templates.get_template("report.html").render(
        report=report,
        summary=summary,
        opening=opening(report),
        grid=grid(report.cells) if report.cells else None,
        charts=charts,
        views=profile_views,
        changes=describe_changes,
        first=first,
        timeline=charts.timeline(first) if first else None,
        reproducers=reproducers,
        errors=charts.errors(report.layer_errors) if report.layer_errors else None,
        ranges=charts.ranges(report.headroom) if report.headroom else None,
        logs={name: text[-_SHOWN_LOG:] for name, text in logs.items()},
    )
    return printable(html)
