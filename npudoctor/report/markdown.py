"""The report as Markdown: a table for a thread or a CI summary, and the text of a bug report."""

import re

from npudoctor.core.toolchain import IssueField, Narrator
from npudoctor.report import summary
from npudoctor.report.opening import opening
from npudoctor.report.report import Report
from npudoctor.text import describe_changes, printable

_FRAMEWORK = "ONNX"
PAGE_COMMANDS = ("pip install numpy", "python serve.py")


def escape(text: str) -> str:
    """Also keeps @names and #numbers from notifying anyone."""
    text = re.sub(r"([\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(printable(text).split()))
    for character, entity in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "@&#8203;")):
        text = text.replace(character, entity)
    return re.sub(r"(?<!&)#", "&#35;&#8203;", text)


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{printable(text)}\n{fence}"


def overview(report: Report) -> str:
    parts = [f"**{escape(summary.headline(report))}**"]
    if plain := opening(report):
        parts += [escape(f"Do this: {plain.action}")] if plain.action else []
        parts += [fenced("\n".join(plain.config))] if plain.config else []
    for rows in filter(None, (summary.fault_rows(report), summary.table(report))):
        lines = [f"| {' | '.join(map(escape, row))} |" for row in rows]
        parts.append("\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]))
    for title, texts in summary.sections(report):
        parts.append(f"**{title}**\n\n" + "\n".join(f"- {escape(text)}" for text in texts))
    return "\n\n".join(parts) + "\n"


def issue(report: Report) -> str:
    """Returns a bug report, with the fields of the toolchain's own template."""
    failure, machine = report.failure, {check.name: check.detail for check in report.environment}
    device = [report.ran_on.get("target", "unknown"), *map(report.ran_on.get, ("kernels", "host", "adapter"))]
    device += [machine.get(name) for name in ("CPU", "NPU driver")]
    models = [f"{m.name}: {m.description}" + (f", SHA-256 {m.sha256}" if m.sha256 else "") for m in report.models]
    owner = failure.owner if failure and failure.owner else "not determined" if failure else "nobody's: nothing failed"
    attached = report.reproducer and not report.reproducer.withheld
    fields: dict[IssueField, str] = {
        "version": escape(report.ran_on.get("release") or report.packages or "unknown"),
        "system": escape(machine.get("System", "unknown")),
        "device": escape("; ".join(filter(None, device))),
        "framework": _FRAMEWORK,
        "model": "\n".join(f"- {escape(model)}" for model in models) or "unknown",
        "description": f"Whose bug it appears to be: {escape(owner)}.\n\n{overview(report)}",
        "steps": _steps(report),
        "log": fenced("\n".join(failure.lines) if failure and failure.lines else "(nothing was logged)"),
        "checklist": "- [ ] This is a bug, not a question.\n"
        "- [ ] No open issue or document covers it.\n"
        f"- [{'x' if attached else ' '}] A reproducer is attached (bundle.zip).",
    }
    title = f"{summary.headline(report)}: {failure.summary[:150]}" if failure else summary.headline(report)
    body = "\n\n".join(f"### {name}\n\n{fields[key].strip()}" for name, key in report.issue_form or Narrator.issue_form)
    return f"# [Bug]: {escape(title)}\n\n{body}\n\nWritten by {escape(report.tool)}.\n"


def _steps(report: Report) -> str:
    given = {key: value for key, value in report.settings.items() if value not in (None, {})}
    settings = f"The settings were:\n\n{fenced(describe_changes(given))}" if given else ""
    if not (reproducer := report.reproducer) or reproducer.withheld or not reproducer.settings:
        return f"Run `npudoctor {escape(report.command)}` as above; bundle.zip has the logs. {settings}"
    operators = "\n".join(f"{op.op} {op.name} -> {op.shape}" for op in reproducer.operators)
    how = fenced(f"pip install numpy {report.packages}\npython repro.py")
    if reproducer.job.get("has_page"):
        page = fenced("\n".join(PAGE_COMMANDS))
        how = f"{page}\n\nThen open the address that it prints. Or, to see it from a script:\n\n{how}"
    return (
        f"Unzip bundle.zip and run:\n\n{how}\n\nThe reproducer's "
        f"nodes:\n\n{fenced(operators or str(reproducer.nodes))}\n\n{settings}"
    )
