"""What does this log, or this bundle, mean?"""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from npudoctor.errors import InputError
from npudoctor.explain.catalogs import Catalog, read_catalogs
from npudoctor.explain.explanation import Explanation, explain_log
from npudoctor.explain.log import Log
from npudoctor.explain.pasted import pasted_lines, unreadable_share
from npudoctor.text import decode, read_bytes, spell_value

if TYPE_CHECKING:
    from npudoctor.report.report import Report

MAX_MB = 64
_PACKAGE = Path(__file__).parents[1]
_MOSTLY_UNREADABLE = 0.2
_SAVE_AS_UTF8 = "Open it in Notepad on the machine that wrote it, and save it as UTF-8."


def all_catalogs() -> list[Catalog]:
    """Reads the catalogs of every toolchain and family."""
    return read_catalogs(sorted([*_PACKAGE.glob("toolchains/*/"), *_PACKAGE.glob("families/*/")]))


def explain_text(text: str) -> Explanation:
    """Explains any program's log."""
    log = Log(pasted_lines(text), all_catalogs())
    found = explain_log(log, _has_rewrite)
    for catalog in log.shown:
        if catalog.reader:
            found = import_module(catalog.reader).complete(found, log)
    return found


def explain(source: str) -> tuple[Explanation, "Report | None"]:
    """Explains a log file, standard input (`-`) or a bundle. A bundle also gives its report."""
    data = sys.stdin.buffer.read(MAX_MB * 2**20 + 1) if source == "-" else read_bytes(Path(source), MAX_MB)
    if len(data) > MAX_MB * 2**20:
        raise InputError(f"The log is over the limit of {MAX_MB} MB. Give only its end.")
    if not data.startswith(b"PK\x03\x04") and not source.lower().endswith(".zip"):
        return _explain_saved(decode(data)), None
    if source == "-":
        raise InputError("A bundle cannot be read from standard input. Name the file.")
    from npudoctor.report.bundle import read_bundle  # it imports the whole search, which a log does not need

    report, log = read_bundle(Path(source))
    return _explain_bundle(report, log), report


def _has_rewrite(operator: str) -> bool:
    from npudoctor.graph.rewrites import has_rewrite  # it takes a second to import, and few logs need it

    return has_rewrite(operator)


def _explain_saved(text: str) -> Explanation:
    """In an old Windows encoding the English words and the numbers can still be read, and they are often enough."""
    found, unreadable = explain_text(text), unreadable_share(text)
    if unreadable > _MOSTLY_UNREADABLE and not found.known:
        raise InputError(f"The log cannot be read: it is not text in the UTF-8 or UTF-16 encoding. {_SAVE_AS_UTF8}")
    if unreadable:
        found.notes.append(f"Part of the log is in an encoding that cannot be read. {_SAVE_AS_UTF8}")
    return found


def _explain_bundle(report: "Report", log: str) -> Explanation:
    """What the report's trials showed outranks what its log suggests."""
    found = explain_text("\n".join([log, *(report.failure.lines if report.failure else [])]))
    found.settings |= {key: spell_value(value) for key, value in report.settings.items() if value not in (None, {})}
    if report.failure:
        found.known, found.is_guess, found.stage = True, False, report.failure.stage
        found.cause = " ".join([report.failure.summary, *report.causes])
        if steps := [workaround.summary for workaround in report.workarounds if workaround.verified]:
            found.next_step, found.runs_check = steps[0], False
    elif report.verdict == "pass":
        found.known, found.cause, found.next_step = True, "Nothing failed in this run.", "See what it did not test."
        found.runs_check = False
    return found
