"""The output folder: claimed without harm to what is in it, and filled with the report's views."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from npudoctor.core.run_files import LIST, RunFiles
from npudoctor.errors import InputError
from npudoctor.files import write_whole
from npudoctor.report import markdown
from npudoctor.report.bundle import write_bundle
from npudoctor.report.page import page
from npudoctor.report.privacy import Scrubber, secrets_of, without_secrets
from npudoctor.report.report import Report
from npudoctor.supervisor.redaction import Secrets
from npudoctor.trials.journal import FILE as JOURNAL
from npudoctor.trials.journal import is_journal

Models = Iterable[tuple[str, str | None]]  # the name of each, and its SHA-256 if it is a file

BUNDLE, BUNDLE_WITHOUT_DUMPS = "bundle.zip", "bundle-without-dumps.zip"
_VIEWS = ("report.json", "report.html", "issue.md", "tune.md", BUNDLE, BUNDLE_WITHOUT_DUMPS)
MATRIX = "matrix.md"
_MATRIX_VIEWS = ("report.json", "report.html", MATRIX)
_RESERVED = (JOURNAL, *_VIEWS, LIST, "trials", "dumps")  # ours wherever the journal is
_REPRODUCER = re.compile(r"reproducer(-\d+)?(\.passing)?\.(onnx|onnx\.data|xml|bin|inputs\.npz|expected\.npz)")


def claim(out: Path, files: RunFiles) -> None:
    """Refuses a folder in which we would overwrite an input, or anything but our own earlier output."""
    is_ours = is_journal(out / JOURNAL)
    for path in [*(out / name for name in _RESERVED), *out.glob("trials/*.log")]:
        if files.is_named(path):
            raise InputError(f"{path} is a part of the report. Choose another name, or another folder with --out.")
        if os.path.lexists(path) and (files.is_input(path) or not is_ours):
            raise _in_the_way(path)
    for path in out.glob("reproducer*"):
        if _REPRODUCER.fullmatch(path.name) and not (files.may_replace(path) or files.is_named(path)):
            raise _in_the_way(path)


def claim_for_matrix(out: Path, files: RunFiles) -> None:
    """Refuses a folder in which the table would overwrite an input, or anything but an earlier table."""
    for path in (out / name for name in _MATRIX_VIEWS):
        if files.is_named(path) or not files.may_replace(path):
            raise _in_the_way(path)


def write_matrix(out: Path, files: RunFiles, report: Report) -> None:
    """The Markdown is meant for a model card, so it is cleaned as a bundle is."""
    local, clean = without_secrets(report), Scrubber.for_this_machine().report(report)
    views = local.to_json(), page(local, {}).encode(), markdown.overview(clean).encode()
    for name, data in zip(_MATRIX_VIEWS, views, strict=True):
        with files.writing(out / name) as path:
            write_whole(path, data)


def _spelled(models: Models) -> str:
    return " ".join(sha256 or name for name, sha256 in models)


def _in_the_way(path: Path) -> InputError:
    return InputError(f"{path} would be overwritten. Choose another folder with --out.")


def remove_earlier_run(out: Path, files: RunFiles, models: Models, resumed: bool) -> None:
    """Deletes what could be taken for this run's result. A repair stays while the folder serves the same models."""

    def is_of_one_run(path: Path) -> bool:
        is_trace = path.parent == out.resolve() and path.name.startswith("trace") and path.suffix == ".json"
        is_dump = path.parent == out.resolve() / "dumps"
        return is_trace or is_dump or (not resumed and bool(_REPRODUCER.fullmatch(path.name)))

    files.remove_stale(_spelled(models), is_of_one_run)
    for name in _VIEWS:
        (out / name).unlink(missing_ok=True)


def write_views(out: Path, report: Report) -> list[str]:
    """Returns what the bundle leaves out."""
    secrets, local = secrets_of(report), without_secrets(report)
    logs = {t.log: _clean(out / t.log, secrets) for t in report.trials if t.log and (out / t.log).exists()}
    for dump in report.dumps:
        if dump.path and dump.path.endswith(".txt"):
            _clean(out / dump.path, secrets)
    write_whole(out / "report.json", local.to_json())
    write_whole(out / "report.html", page(local, logs).encode())
    scrubber = Scrubber.for_this_machine()
    clean, clean_logs = scrubber.report(report), {name: scrubber.text(text) for name, text in logs.items()}
    write_whole(out / "issue.md", markdown.issue(clean).encode())
    if report.command == "tune":
        write_whole(out / "tune.md", markdown.overview(clean).encode())
    if any(dump.path for dump in report.dumps):
        write_bundle(out / BUNDLE_WITHOUT_DUMPS, clean, clean_logs, report, with_dumps=False)
    return write_bundle(out / BUNDLE, clean, clean_logs, report, with_dumps=True)


def _clean(path: Path, secrets: Secrets) -> str:
    """Takes the secrets out of a text file of ours, and returns its text."""
    text = path.read_text(encoding="utf-8", errors="replace")
    if (clean := secrets.text(text)) != text:
        write_whole(path, clean.encode())
    return clean
