"""What does this log, or this bundle, mean?"""

import sys
from pathlib import Path

from npudoctor.diagnosis.logs import Explanation, explain_log
from npudoctor.errors import InputError
from npudoctor.report.bundle import read_bundle
from npudoctor.report.report import Report
from npudoctor.settings import describe_changes
from npudoctor.text import decode, read_bytes

MAX_MB = 64


def explain(source: str) -> tuple[Explanation, Report | None]:
    """A bundle also gives its report."""
    data = sys.stdin.buffer.read(MAX_MB * 2**20 + 1) if source == "-" else read_bytes(Path(source), MAX_MB)
    if len(data) > MAX_MB * 2**20:
        raise InputError(f"The log is over the limit of {MAX_MB} MB. Give only its end.")
    if not data.startswith(b"PK\x03\x04") and not source.lower().endswith(".zip"):
        return explain_log(decode(data)), None
    if source == "-":
        raise InputError("A bundle cannot be read from standard input. Name the file.")
    report, log = read_bundle(Path(source))
    found = explain_log("\n".join([log, *(report.failure.lines if report.failure else [])]))
    found.settings |= {
        key: describe_changes({"": value})[1:] for key, value in report.settings.items() if value not in (None, {})
    }
    if report.failure:
        steps = [workaround.summary for workaround in report.workarounds if workaround.verified]
        found.known, found.stage = True, report.failure.stage
        found.cause = " ".join([report.failure.summary, *report.causes])
        found.next_step = next(iter(steps), found.next_step)
    elif report.verdict == "pass":
        found.known, found.cause, found.next_step = (True, "Nothing failed in this run.", "See what it did not test.")
    return found, report
