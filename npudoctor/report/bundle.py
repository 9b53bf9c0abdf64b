"""bundle.zip: all that a maintainer needs, cleaned, and small enough to attach."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from npudoctor.diagnosis.findings import Reproducer
from npudoctor.errors import InputError
from npudoctor.report import markdown
from npudoctor.report.page import page
from npudoctor.report.report import MAX_MB, Report, parse_report
from npudoctor.settings import Settings
from npudoctor.text import decode
from npudoctor.trials.probe_pool import PROBES

MAX_BYTES = 24_000_000  # GitHub takes 25 MB
_ENTRY_OVERHEAD = 300
_MOST_READ = 8 * MAX_BYTES  # no weights compress further than this

DUMP_NOTICE = (
    "Dumps hold only the threads' stacks and the paths of libraries, but cannot be cleaned: "
    "a user name or a scrap of data may be in them."
)


def write_bundle(path: Path, report: Report, logs: Mapping[str, str], local: Report, with_dumps: bool) -> list[str]:
    """`report` and `logs` are clean; `local` has the true paths of files. Returns what was left out, and why."""
    left_out: list[str] = []
    room = MAX_BYTES - 100_000
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for group in _by_importance(path.parent, report, logs, local, with_dumps, left_out):
            size = sum(len(zlib.compress(data)) + _ENTRY_OVERHEAD for data in group.values())
            if size > room:
                left_out.append(f"{', '.join(group)}: too large for the limit of 25 MB")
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
        return archive.read(name)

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
    yield from _reproducer(out, local.reproducer, report, left_out)
    for dump in filter(None, (dump.path for dump in local.dumps)):
        if with_dumps:
            yield {dump: (out / dump).read_bytes()}
        else:
            left_out.append(f"{dump}: this is the bundle without dumps")
    yield from ({name: text.encode()} for name, text in logs.items() if name != first)


def _reproducer(out: Path, found: Reproducer | None, report: Report, left_out: list[str]) -> Iterator[dict[str, bytes]]:
    failure = report.failure
    if not (found and failure and report.reproducer):
        left_out += ["reproducer.onnx and repro.py: this run made no reproducer"] if failure else []
        return
    files = {"reproducer.onnx": found.path, "inputs.npz": found.inputs, "expected.npz": found.expected}
    if found.holds_most_of_model:
        left_out.append("reproducer.onnx and repro.py: it holds most of the model's own weights")
    elif (
        not (out / found.path).exists()
        or (out / found.path).stat().st_size > _MOST_READ
        or (out / f"{found.path}.data").exists()
    ):
        left_out.append("reproducer.onnx and repro.py: too large for the limit of 25 MB")
    else:
        settings = Settings().changed(report.reproducer.settings)
        request = settings.request("cache") | {"model": "reproducer.onnx"}
        request |= {"inputs": "inputs.npz", "outputs": "outputs.npz"} if found.inputs else {}
        slowest = max((trial.seconds for trial in report.trials if trial.nodes == found.nodes), default=0)
        job = {
            "runtime": settings.runtime,
            "seconds": round(60 + 3 * slowest),
            "kind": failure.kind,
            "seen": failure.summary,
        }
        group = {name: (out / source).read_bytes() for name, source in files.items() if source}
        group["repro.json"] = json.dumps(request | job, indent=1).encode()
        yield group | {
            "repro.py" if p.name == "repro.py" else f"probes/{p.name}": p.read_bytes()
            for p in sorted(PROBES.glob("*.py"))
        }
        if found.passing:
            yield {"reproducer.passing.onnx": (out / found.passing).read_bytes()}


def _readme(names: list[str], report: Report, left_out: list[str]) -> str:
    lines = ["Start with report.html. User names, home folders, host names and tokens were removed from all text."]
    if "repro.py" in names:
        lines += ["", "To see the failure:", f"    pip install numpy {report.packages}", "    python repro.py"]
        if "reproducer.passing.onnx" in names:
            lines += ["The nearest graph that passes:", "    python repro.py reproducer.passing.onnx"]
    lines += ["", DUMP_NOTICE] * any(name.startswith("dumps/") for name in names)
    lines += ["", "Left out:", "- the model itself, always", *(f"- {what}" for what in left_out[:200])]
    return "\n".join(lines) + "\n"
