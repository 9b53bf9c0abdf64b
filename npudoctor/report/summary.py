"""The report in a few lines of plain text, which the terminal, the page and the issue all show."""

from typing import NamedTuple

from npudoctor.diagnosis.findings import Workaround
from npudoctor.diagnosis.numerics import Accuracy
from npudoctor.report.report import Measurement, Report
from npudoctor.settings import describe_changes
from npudoctor.text import count

_VERDICTS = {
    "pass": "PASS",
    "error": "FAILS",
    "crash": "CRASHES",
    "hang": "HANGS",
    "timeout": "NO VERDICT in the time allowed",
    "out-of-memory": "OUT OF MEMORY",
    "wrong-result": "WRONG RESULT",
    "unavailable": "NOT TESTED",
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
    verdict = "INTERRUPTED" if report.interrupted and not report.failure else _VERDICTS[report.verdict]
    subject = report.models[0].name if len(report.models) == 1 else count(len(report.models), "model")
    place = report.ran_on.get("target")
    return f"{verdict}: {report.ran_on.get('program', subject)}" + (f" on {place}" if place else "")


def sections(report: Report) -> list[Section]:
    failure, happened = report.failure, []
    if failure:
        happened.append(failure.summary + (f" Status: {failure.status}." if failure.status else ""))
    elif report.verdict == "pass" and report.command == "check":
        happened.append(_pass(report))
    happened += [f"System event: {event.text} ({_SOURCES[event.source]})" for event in report.events[:3]]
    where = [", ".join(value for key, value in report.ran_on.items() if key not in ("target", "program"))]
    if failure and failure.library:
        where.append(f"The fault is in {failure.library}.")
    why = [*report.causes, *([f"The bug appears to be in {failure.owner}."] if failure and failure.owner else [])]
    steps = [f"{number}. {workaround_line(found)}" for number, found in enumerate(report.workarounds, 1)]
    found = [
        Section("What happened", happened),
        Section("Where", where),
        Section("Why", why),
        Section("Result", report.advice),
        Section("Warnings", report.warnings),
        Section("What to do", steps + report.next_steps),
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


def workaround_line(found: Workaround) -> str:
    if not found.verified:
        return f"{found.summary}. [NOT verified: it passed only on a cut]"
    risk = "; UNSAFE: the net then overflows FP16" if found.overflows else ""
    return f"{found.summary}. [verified to {found.verified_stage}; {found.cost}{risk}]"


def accuracy_text(accuracy: Accuracy) -> str:
    if accuracy.problem or not accuracy.errors:
        return accuracy.problem or "finite, not compared"
    text = f"error {accuracy.worst:.2%}"
    if go := accuracy.go:
        text += (
            f"; best move {go.same_best_move}/{go.positions}, win rate within {go.win_rate_error:.2f}%, "
            f"score within {go.score_error:.2f}"
        )
    return text


def table(report: Report) -> list[list[str]]:
    """The measurements, with a header row."""
    header = ["Model", "Settings", "Result", "Compile s", "Evals/s", "Latency ms", "Spread", "Against FP32"]
    return [header, *map(_row, report.measurements)] if report.measurements else []


def _row(row: Measurement) -> list[str]:
    def number(value: float | None, style: str) -> str:
        return "" if value is None else format(value, style)

    result = row.verdict + (f" (expected: {row.expected})" if row.expected != "pass" else "")
    figures = (number(row.compile_seconds, ".1f"), number(row.per_second, ",.1f"), number(row.latency_ms, ",.2f"))
    detail = accuracy_text(row.accuracy) if row.accuracy and row.verdict == "pass" else row.detail
    return [row.name, describe_changes(row.settings), result, *figures, number(row.spread, ".0%"), detail]


def _pass(report: Report) -> str:
    if report.settings.get("platform"):
        return "It compiles."
    if not report.accuracy:
        return "It compiles and loads." if any(trial.stage == "load" for trial in report.trials) else "It compiles."
    return f"It compiles, loads and infers. Against FP32 on the CPU: {accuracy_text(report.accuracy)}."


def _ruled_out(report: Report) -> list[str]:
    failing = [e for e in report.experiments if e.result in ("same", "different")]
    traps = [e.name for e in failing if e.on_cut == "passes"]
    plain = [e for e in failing if e.on_cut != "passes" and not e.informs]
    counted = {"pair": sum(e.is_pair for e in plain), "rewrite": sum(not e.settings for e in plain)}
    names = [e.name for e in plain if e.settings and not e.is_pair]
    listed = "; ".join(names + [count(number, noun) for noun, number in counted.items() if number])
    return [
        listed and f"{listed}.",
        "".join(f"{name} cures the small graph, but not the whole model. " for name in traps).strip(),
    ]


def _unavailable(report: Report) -> list[str]:
    names = [e.name for e in report.experiments if e.result in ("unavailable", "inconclusive") and not e.is_pair]
    return [f"Unavailable here, or with no verdict: {'; '.join(names)}."] if names else []
