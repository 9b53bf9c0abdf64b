"""The explanation of a log, on the terminal."""

from rich.console import Console

from npudoctor.explain.explanation import Explanation
from npudoctor.report.lines import show_line

_LONGEST_QUOTE = 420


def show_explanation(console: Console, found: Explanation) -> None:
    """Prints what the log shows, its cause if it shows one, and the next step."""
    for title, lines in _sections(found).items():
        for index, line in enumerate(filter(None, lines)):
            show_line(console, f"{title if index == 0 else '':15}", "bold", line)


def _sections(found: Explanation) -> dict[str, list[str]]:
    cause_title = "Not settled" if not found.kind else "A guess" if found.is_guess else "Cause"
    command_title = "To be sure" if found.is_guess else "To learn more"
    return {
        "Log of": [", ".join(filter(None, (found.program, found.runtime, found.toolchain)))],
        "Stage reached": [found.stage or "unknown"],
        "Settings seen": [_listed(found.settings, "=") or "none"],
        "The error": [(found.error or "")[:_LONGEST_QUOTE]],
        "Its reason": [found.reason[:_LONGEST_QUOTE] if found.reason and found.reason not in str(found.error) else ""],
        "It names": [_listed(found.details, " ")],
        "Status codes": [f"{code.name} ({code.family}, {code.number}): {code.meaning}" for code in found.codes],
        cause_title: [found.cause],
        "Also seen": _other_causes(found),
        "Next step": [found.next_step],
        command_title: [found.command] if found.command not in found.next_step else [],
        "Note": found.notes,
    }


def _listed(values: dict[str, str], between: str) -> str:
    return ", ".join(f"{name}{between}{value}" for name, value in values.items())[:_LONGEST_QUOTE]


def _other_causes(found: Explanation) -> list[str]:
    others = [match for match in found.matches[1:] if match.kind not in (None, found.kind)]
    return [f"{match.cause} ({match.line[:120]})" for match in others]
