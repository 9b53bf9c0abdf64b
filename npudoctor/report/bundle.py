"""bundle.zip: all that a maintainer needs, cleaned, and small enough to attach."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from npudoctor.core.probing import PROBES
from npudoctor.core.records import Reproducer
from npudoctor.errors import InputError
from npudoctor.files import whole
from npudoctor.numerics import comparator
from npudoctor.report import markdown
from npudoctor.report.findings import FaultFound
from npudoctor.report.page import page
from npudoctor.report.report import MAX_MB, Report, parse_report
from npudoctor.text import decode

MAX_BYTES = 24_000_000  # GitHub takes 25 MB
_ENTRY_OVERHEAD = 300
_TOO_LARGE = "too large for the limit of 25 MB"
DUMP_NOTICE = (
    "Dumps hold only the threads' stacks and the paths of libraries, but cannot be cleaned: "
    "a user name or a scrap of data may be in them."
)


def write_bundle(path: Path, report: Report, logs: Mapping[str, str], local: Report, with_dumps: bool) -> list[str]:
    """`report` and `logs` are clean; `local` has the true paths of files. Returns what was left out, and why."""
    left_out: list[str] = []
    room = MAX_BYTES - 100_000
    with whole(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        for group in _by_importance(path.parent, report, logs, local, with_dumps, left_out):
            size = sum(len(zlib.compress(data)) + _ENTRY_OVERHEAD for data in group.values())
            if size > room:
                left_out.append(f"{', '.join(group)}: {_TOO_LARGE}")
                continue
            room -= size
            for name, data in group.items():
                archive.writestr(name, data)
        archive.writestr("README.txt", _readme(archive.namelist(), report, left_out))
    return left_out


def read_bundle(path: Path) -> tuple[Report, str]:
    """Its report, and the log of the trial that failed."""

    def read(archive: zipfile.ZipFile, name: str) -> bytes:
        if archive.getinfo(name).file_size > MAX_MB * 2**20:
            raise InputError(f"{name} in {path.name} unpacks to over the limit of {MAX_MB} MB. Is it a bundle?")
        with archive.open(name) as file:
            return file.read(MAX_MB * 2**20)  # it may hold more than it says

    try:
        with zipfile.ZipFile(path) as archive:
            report = parse_report(read(archive, "report.json"), f"report.json in {path.name}")
            failed = (trial.log for trial in report.trials if report.failure and trial.id == report.failure.trial)
            return report, "".join(decode(read(archive, log)) for log in failed if log and log in archive.namelist())
    except KeyError:
        raise InputError(
            f"{path.name} has no report.json, so it is not a bundle. Unzip it, and name the log."
        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{path.name} is a damaged zip file ({error}). Ask for it again.") from None


def _by_importance(
    out: Path, report: Report, logs: Mapping[str, str], local: Report, with_dumps: bool, left_out: list[str]
) -> Iterator[dict[str, bytes]]:
    """Groups of files that are of use only together."""
    yield {"report.json": report.to_json()}
    yield {"issue.md": markdown.issue(report).encode()}
    yield {"environment.txt": "".join(f"{c.status:8}{c.name}: {c.detail}\n" for c in report.environment).encode()}
    yield {"report.html": page(report, logs).encode()}
    first = next((t.log for t in report.trials if report.failure and t.id == report.failure.trial), None)
    yield {name: text.encode() for name, text in logs.items() if name == first}
    for number, (fault, clean) in enumerate(zip(local.faults, report.faults, strict=True), 1):
        yield from _reproducer(out, "reproducer" if number == 1 else f"reproducer-{number}", fault, clean, left_out)
    if jobs := [found.job for fault in local.faults if (found := fault.details) and found.job and not found.withheld]:
        yield _script(jobs[0])
    for dump in filter(None, (dump.path for dump in local.dumps)):
        if with_dumps:
            yield {dump: (out / dump).read_bytes()}
        else:
            left_out.append(f"{dump}: this is the bundle without dumps")
    yield from ({name: text.encode()} for name, text in logs.items() if name != first)


def with_withheld(out: Path, report: Report) -> Report:
    """Returns the report with the reason for each reproducer that may not go into the bundle."""

    def marked(found: Reproducer | None) -> Reproducer | None:
        return found and replace(found, withheld=found.withheld or _why_withheld(out, found))

    faults = [replace(fault, details=marked(fault.details)) for fault in report.faults]
    return replace(report, reproducer=marked(report.reproducer), faults=faults)


def _why_withheld(out: Path, found: Reproducer) -> str:
    file = out / found.path
    if found.holds_most_of_model:
        return "it holds most of the model's own weights"
    if not file.exists() or file.stat().st_size > MAX_BYTES or file.with_name(f"{file.name}.data").exists():
        return _TOO_LARGE
    return ""


def _reproducer(
    out: Path, stem: str, fault: FaultFound, clean: FaultFound, left_out: list[str]
) -> Iterator[dict[str, bytes]]:
    found = fault.details
    if not found or found.withheld:
        left_out.append(f"{stem}.onnx and its repro.py: {found.withheld if found else 'this run made no reproducer'}")
        return
    if found.infers and not found.arrays:
        left_out.append(f"{stem}.inputs.npz, which repro.py needs: your own inputs are never included")
    files = _model_files(out / found.path, stem)
    if clean.details and clean.details.job:  # there is none if the test was the user's own command
        job = clean.details.job | {"seen": clean.summary, "file": next(iter(files))}
        files[f"{stem.replace('reproducer', 'repro')}.json"] = json.dumps(job, indent=1).encode()
    yield files
    if found.passing:
        yield _model_files(out / found.passing, f"{stem}.passing")
    yield from ({f"{stem}.{name.partition('.')[2]}": (out / name).read_bytes()} for name in found.arrays)


def _model_files(path: Path, stem: str) -> dict[str, bytes]:
    """A format other than ONNX keeps its weights in a .bin file."""
    files = [path] if path.suffix != ".xml" else [path, path.with_suffix(".bin")]
    return {stem + (file.suffix if path.suffix == ".xml" else ".onnx"): file.read_bytes() for file in files}


def _script(job: Mapping[str, Any]) -> dict[str, bytes]:
    """repro.py and what it needs, with the very comparator that gave the verdict."""
    files = {f"probes/{file.name}": file.read_bytes() for file in sorted(PROBES.glob("*.py"))}
    files["repro.py"] = files.pop("probes/repro.py")
    sources = sorted(Path(comparator.__file__).parent.glob("*.py"))
    files |= {f"comparator/{file.name}": file.read_bytes() for file in sources}
    if job.get("has_page"):
        probe = job["runtime"]
        files |= {f"probes/{file.name}": file.read_bytes() for file in sorted(PROBES.glob(f"{probe}_*.mjs"))}
        files["index.html"] = (PROBES / f"{probe}_page.html").read_bytes()
        files["serve.py"] = files.pop(f"probes/{probe}_serve.py")
    return files


def _readme(names: list[str], report: Report, left_out: list[str]) -> str:
    lines = ["Start with report.html. User names, home folders, host names and tokens were removed from all text."]
    if "repro.py" in names:
        if "serve.py" in names:
            lines += ["", "To see the failure in a page, run these and open the address that they print:"]
            lines += [f"    {command}" for command in markdown.PAGE_COMMANDS]
        heading = "To see it from a script:" if "serve.py" in names else "To see the failure:"
        lines += ["", heading, f"    pip install numpy {report.packages}", "    python repro.py"]
        if "reproducer.passing.onnx" in names:
            lines += ["The nearest graph that passes:", "    python repro.py reproducer.passing.onnx"]
        if later := [name for name in names if re.fullmatch(r"reproducer-\d+\.(onnx|xml)", name)]:
            lines += ["The other faults:", *(f"    python repro.py {name}" for name in later)]
    if any(name.startswith("dumps/") for name in names):
        lines += ["", DUMP_NOTICE]
    lines += ["", "Left out:", "- the model itself, always", *(f"- {what}" for what in left_out[:200])]
    return "\n".join(lines) + "\n"
