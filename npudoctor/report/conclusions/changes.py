"""What changed since an earlier smoke test."""

from collections.abc import Mapping, Sequence

from npudoctor.core.records import Measurement
from npudoctor.core.run_facts import EarlierRun
from npudoctor.text import describe_changes

_SLOWER = 1.25
_SLOWER_COMPILE, _COMPILE_NOISE_SECONDS = 1.5, 2


def changes_since(baseline: EarlierRun, rows: Sequence[Measurement], ran_on: Mapping[str, str]) -> list[str]:
    """Returns a sentence for each change of release, verdict or speed."""
    before = {row.name: row for row in baseline.rows}
    lines = [
        f"Changed since the baseline: {old} is now {new}."
        for key, new in ran_on.items()
        if (old := baseline.ran_on.get(key, new)) != new
    ]
    for row in rows:
        if not (was := before.pop(row.name, None)):
            lines.append(f"New model: {row.name}.")
        elif was.verdict != row.verdict:
            kind = "Fixed" if row.verdict == "pass" else "New failure" if was.verdict == "pass" else "Fails differently"
            lines.append(f"{kind}: {row.name} went from {was.verdict} to {row.verdict}.")
        elif describe_changes(was.settings) != describe_changes(row.settings):
            lines.append(f"Speed not compared: {row.name} has other settings than in the baseline.")
        else:
            lines += _slowdowns(was, row)
    lines += [f"No longer tested: {name}." for name in before]
    return lines or ["Nothing changed since the baseline."]


def _slowdowns(was: Measurement, row: Measurement) -> list[str]:
    lines = []
    noise = max(was.spread or 0, row.spread or 0)
    if was.latency_ms and row.latency_ms and row.latency_ms > was.latency_ms * (_SLOWER + noise):
        lines.append(f"Slower: {row.name} takes {row.latency_ms:.2f} ms, from {was.latency_ms:.2f} ms.")
    if (
        was.compile_seconds
        and row.compile_seconds
        and row.compile_seconds > was.compile_seconds * _SLOWER_COMPILE + _COMPILE_NOISE_SECONDS
    ):
        lines.append(f"Slower: {row.name} compiles in {row.compile_seconds:.1f} s, from {was.compile_seconds:.1f} s.")
    return lines
