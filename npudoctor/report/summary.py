"""The report in a few lines of plain text, which the terminal, the page and the issue all show."""

from collections import Counter
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from npudoctor.core.records import Measurement
from npudoctor.graph.placement import Placement
from npudoctor.report import profile_views
from npudoctor.report.findings import Workaround
from npudoctor.report.grid import grid, text_rows
from npudoctor.report.report import Report
from npudoctor.report.served import spell_served
from npudoctor.text import count, describe_changes, describe_sizes, spell_share

VERDICTS = {
    "pass": "PASS",
    "error": "FAILS",
    "crash": "CRASHES",
    "hang": "HANGS",
    "timeout": "NO VERDICT in the time allowed",
    "out-of-memory": "OUT OF MEMORY",
    "wrong-result": "WRONG RESULT",
    "unavailable": "NOT TESTED",
}
# For one model, and for several.
DEPTHS = {
    "compile": ("compiles", "compile"),
    "emulate": ("compiles, right in emulated FP16", "compile, right in emulated FP16"),
    "infer": ("runs (not all outputs compared)", "run (not all outputs compared)"),
    "compare": ("runs and is right", "run and are right"),
}
_TALLIED = {
    "pass": ("passes", "pass"),
    "error": ("fails with an error", "fail with an error"),
    "crash": ("crashes", "crash"),
    "hang": ("hangs", "hang"),
    "out-of-memory": ("runs out of memory", "run out of memory"),
    "wrong-result": ("is wrong", "are wrong"),
    "timeout": ("has no verdict", "have no verdict"),
    "unavailable": ("was not tested", "were not tested"),
}
RESULTS = {
    "passes": "passes",
    "same": "fails alike",
    "different": "fails otherwise",
    "inconclusive": "no verdict",
    "unavailable": "unavailable",
    "skipped": "skipped",
    None: "",
}


class Section(NamedTuple):
    title: str
    lines: list[str]


def headline(report: Report) -> str:
    """Returns the verdict in one line. That of a pass says how far it goes, and at which sizes."""
    if report.cells:
        table = grid(report.cells)
        size = f"{count(len(table.rows), 'model')} on {count(len(table.targets), 'target')}"
        return f"{'INTERRUPTED: ' if report.interrupted else ''}{size}: {_tally(cell.verdict for cell in report.cells)}"
    subject = report.models[0].name if len(report.models) == 1 else count(len(report.models), "model")
    subject = report.ran_on.get("program", subject)
    place = f" on {report.ran_on['target']}" if "target" in report.ran_on else ""
    reached = "compile" if report.checked == "emulate" else report.checked  # the rest follows the place
    depth = f" {DEPTHS[reached][len(report.models) > 1]}" if reached else ""
    if report.checked == "emulate" and not report.settings.get("platform"):  # there is no compiler
        depth = " run" if len(report.models) > 1 else " runs"
    if report.interrupted and not report.failure:
        return f"INTERRUPTED: {subject}{place}"
    if report.fixed and report.failure:
        scope = f"{_how_fixed(report)}{_if_emulated(report)}{_on_what(report)}"
        return f"FIXED: {subject} now{depth}{place}, as {report.fixed}{scope}"
    if report.command == "smoke" and any(row.verdict != "pass" for row in report.measurements):
        return _mixed_headline(report, subject + place)
    if report.verdict != "pass":
        return f"{VERDICTS[report.verdict]}: {subject}{place}{_if_emulated(report)}{_on_what(report)}"
    sizes = f", at {describe_sizes(report.sizes, 4)}" if report.sizes else ""
    word = "PASS, BUT NOT WITH --strict" if report.objections else "PASS"
    return f"{word}: {subject}{depth}{place}{sizes}{_if_emulated(report)}{_on_what(report)}"


def _if_emulated(report: Report) -> str:
    if report.checked == "emulate":
        return f", and {'are' if len(report.models) > 1 else 'is'} right in emulated FP16"
    return ", in emulated FP16" if report.failure and report.failure.stage == "emulate" and not report.fixed else ""


def _on_what(report: Report) -> str:
    """Says if a verdict on the outputs rests on made-up inputs, and if it holds only at some of their scales."""
    used = report.inputs
    is_about_outputs = report.checked not in (None, "compile") or (
        report.verdict == "wrong-result" and not report.checked
    )
    if not (used and used.source == "made-up" and is_about_outputs):
        return ""
    if not used.wrong_at:
        return ", on made-up inputs"
    held = f"only for {' and '.join(used.scales)}, " if used.scales else ""
    return f", on made-up inputs, but {held}not for {' or '.join(used.wrong_at)}"


def _how_fixed(report: Report) -> str:
    """A size is never called fixed without being named."""
    best = next((found for found in report.workarounds if found.verified), None)
    if not best:
        return ""
    sizes = f"for {spelled}" if (spelled := spell_served(best.served)) else ""
    if best.model and best.script:
        return f" and, through {PurePosixPath(best.script).name}, {sizes}"
    split = (
        best.parts
        and best.share is not None
        and f"a split with {spell_share(best.share)} of the arithmetic on the device"
    )
    return "".join(f", {words}" for words in (split, sizes) if words)


def tone(report: Report) -> str:
    """Returns the verdict whose colour the headline takes."""
    return "warning" if report.objections else "pass" if report.fixed else report.verdict


def _mixed_headline(report: Report, subject: str) -> str:
    """One model's verdict must not be read as that of them all."""
    rows = report.measurements
    if len(rows) == 1 and report.verdict != "pass":
        return f"{VERDICTS[report.verdict]}: {subject}"
    word = "FAILS" if report.verdict not in ("pass", "timeout", "unavailable") else VERDICTS[report.verdict]
    if report.verdict == "pass":
        word = "AS EXPECTED, BUT NOT WITH --strict" if report.objections else "AS EXPECTED"
    return f"{word}: {subject}: {_tally(row.verdict for row in rows)}"


def _tally(verdicts: Iterable[str]) -> str:
    counts = Counter(verdicts)
    return ", ".join(f"{counts[key]} {words[counts[key] > 1]}" for key, words in _TALLIED.items() if counts[key])


def sections(report: Report) -> list[Section]:
    if report.cells:
        deeper = list(dict.fromkeys(cell.command for cell in report.cells if cell.command))
        about = [Section("Where", grid(report.cells).legend), Section("What to do", deeper)]
        return [section for section in about if section.lines]
    failure, happened = report.failure, []
    if failure and not fault_rows(report):
        happened.append(failure.summary + (f" Status: {failure.status}." if failure.status else ""))
        happened.append(failure.owner and f"The bug appears to be in {failure.owner}.")
    elif report.verdict == "pass" and report.command in ("check", "fix"):
        happened.append(_pass(report))
    happened += [f"System event: {event.text} ({_SOURCES[event.source]})" for event in report.events[:3]]
    where = [", ".join(value for key, value in report.ran_on.items() if key not in ("target", "program"))]
    if failure and failure.library:
        where.append(f"The fault is in {failure.library}.")
    if report.objections:
        happened.append(f"--strict makes this exit with 1, as {' and '.join(report.objections)}.")
    best = best_workaround(report)
    ways = [way for way in report.workarounds if way is not best]
    steps = [f"{number}. {workaround_line(way)}" for number, way in enumerate(ways, 1)]
    told = report.next_steps[:1] if opens_with_advice(report) and not best else []
    found = [
        Section("Verified", [f"{_how_far(best).capitalize()}: {best.cost}."] if best else []),
        Section("What happened", happened),
        Section("Where", where),
        Section("Time", profile_views.lines(report.profile) if report.profile else []),
        Section("Why", [cause for cause in report.causes if cause not in report.tabled]),
        Section("Placement", _placement(report.placement) if report.placement else []),
        Section("Result", report.advice),
        Section("Warnings", report.warnings),
        Section("Other ways", steps if best else []),
        Section("What to do", ([] if best else steps) + [step for step in report.next_steps if step not in told]),
        Section("Ruled out", _ruled_out(report)),
        Section("Notes", report.notes),
        Section("Not tested", report.not_tested + _unavailable(report)),
    ]
    return [Section(title, lines) for title, all_lines in found if (lines := list(filter(None, all_lines)))]


_SOURCES = {
    "npu": "the NPU's",
    "gpu": "a GPU's, not the NPU's",
    "unknown": "of the NPU or a GPU",
    "application": "a program's",
}


def opens_with_advice(report: Report) -> bool:
    """Says whether the report begins with the one thing to do."""
    has_failure = bool(report.failure and report.models) and report.verdict != "unavailable"
    return bool(report.fixed) or (has_failure and report.command in ("check", "fix"))


def best_workaround(report: Report) -> Workaround | None:
    ways = (way for way in report.workarounds if way.verified and not way.overflows)
    return next(ways, None) if opens_with_advice(report) else None


def fault_rows(report: Report) -> list[list[str]]:
    """Returns each fault once, with its place and its remedy, under a header row. Columns with nothing are left out."""
    rows, failure = [["", "Fault", "Place", "Remedy"]], report.failure
    for number, fault in enumerate(report.faults, 1):
        what = f"{failure.summary} Status: {failure.status}." if number == 1 and failure and failure.status else ""
        what = what or (failure.summary if number == 1 and failure else fault.summary)
        owner = f" The bug appears to be in {fault.owner}." if fault.owner else ""
        rows.append([str(number), what + owner, fault.place or ", ".join(fault.operators[:8]), fault.remedy or ""])
    wanted = [column for column in range(len(rows[0])) if any(row[column] for row in rows[1:])]
    return [[row[column] for column in wanted] for row in rows] if wanted else []


def workaround_line(found: Workaround) -> str:
    if not found.verified:
        return f"{found.summary}. [NOT verified: {found.doubt or 'it passed only on a cut'}]"
    risk = "; UNSAFE: the net then overflows FP16" if found.overflows else ""
    return f"{found.summary}. [verified {_how_far(found)}; {found.cost}{risk}]"


def _how_far(found: Workaround) -> str:
    return "by emulation" if found.verified_stage == "emulate" else f"to {found.verified_stage}"


def table(report: Report) -> list[list[str]]:
    """Returns the measurements or the matrix, with a header row."""
    if report.cells:
        return text_rows(report.cells)
    if report.command == "tune" and report.measurements and report.settings.get("platform"):
        return profile_views.estimates(report.measurements)
    header = ["Model", "Settings", "Result", "Compile s", "Evals/s", "Latency ms", "Spread", "Against FP32", "Problem"]
    rows = [header, *map(_row, report.measurements)] if report.measurements else []
    return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]


def _row(row: Measurement) -> list[str]:
    def number(value: float | None, style: str) -> str:
        return "" if value is None else format(value, style)

    result = row.verdict + (f" (expected: {row.expected})" if row.expected != "pass" else "")
    figures = (number(row.compile_seconds, ".1f"), number(row.per_second, ",.1f"), number(row.latency_ms, ",.2f"))
    if row.verdict == "pass":
        accuracy, problem = row.accuracy.summary if row.accuracy else row.detail, ""
    else:
        accuracy = f"error {row.accuracy.worst:.2%}" if row.accuracy and row.accuracy.errors else ""
        problem = row.detail
    return [row.name, describe_changes(row.settings), result, *figures, number(row.spread, ".0%"), accuracy, problem]


def _pass(report: Report) -> str:
    if not report.accuracy:
        return "It compiles."
    if report.checked in ("compile", "emulate"):
        return f"It compiles. Emulated in FP16, against FP32: {report.accuracy.summary}."
    return f"It compiles, loads and infers. Against FP32 on the CPU: {report.accuracy.summary}."


def _placement(placement: Placement) -> list[str]:
    shapes = placement.on_cpu - placement.declined_nodes
    normal = f" The CPU works out shapes and constants in {count(shapes, 'node')}, which is normal." if shapes else ""
    if not placement.declined:
        return [f"The device does all of the arithmetic.{normal}"]
    share = f"in {count(placement.parts, 'part')}, with {spell_share(placement.share)} of the arithmetic"
    declined = [f"On the CPU: {entry.count} {entry.operator}: {entry.reason}." for entry in placement.declined]
    return [f"The device has {count(placement.on_target, 'node')}, {share}.{normal}", *declined]


def _ruled_out(report: Report) -> list[str]:
    """Only what ran, and failed in the same way."""
    failing = [e for e in report.experiments if e.result == "same" and not (e.informs or e.needed)]
    traps = [e.name for e in failing if e.on_cut == "passes"]
    plain = [e for e in failing if e.on_cut != "passes"]
    pairs, rewrites = sum(e.is_pair for e in plain), sum(not e.settings for e in plain)
    helped = {e.name for e in report.experiments if e.result != "same"}
    names = list(dict.fromkeys(e.name for e in plain if e.settings and not e.is_pair and e.name not in helped))
    tallies = [f"{count(pairs, 'pair')} of settings" if pairs else "", count(rewrites, "rewrite") if rewrites else ""]
    listed = "; ".join(filter(None, names + tallies))
    return [
        listed and f"{listed}.",
        " ".join(f"{name} cures the small graph, but not the whole model." for name in traps),
    ]


def _unavailable(report: Report) -> list[str]:
    untested = (e for e in report.experiments if e.result in ("unavailable", "inconclusive"))
    names = [e.name for e in untested if not (e.is_pair or e.needed)]
    return [f"Unavailable here, or with no verdict: {'; '.join(dict.fromkeys(names))}."] if names else []
