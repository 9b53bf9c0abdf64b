"""A profile as lines of text, and as the geometry of the page's drawings."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from npudoctor.core.records import Measurement
from npudoctor.profiles.profile import NodeTime, Profile, Span
from npudoctor.text import describe_changes, megabytes, spell_share

WIDTH, LANE_HEIGHT = 730, 24
UNITS = {
    "matrix": "matrix engine",
    "vector": "vector cores",
    "copy": "copies",
    "npu": "NPU",
    "gpu": "GPU",
    "cpu": "CPU",
}
CAUSES = {
    "unfused": "not fused",
    "vector": "vector work",
    "products": "convolutions and products",
    "elementwise": "small steps",
    "layout": "layout changes",
    "spills": "spills",
    "loads": "reading main memory",
    "cpu": "trips to the CPU",
    "unpriced": "unpriced",
}
_MOST_OPERATORS, _MOST_NODES = 6, 3
_CLOSE_UP_SPANS = 70  # in the busiest lane, are as many as can be told apart


class Bar(NamedTuple):
    left: float
    width: float
    span: Span


class Timeline(NamedTuple):
    lanes: list[tuple[str, list[Bar]]]
    ticks: list[tuple[str, float]]


class Cell(NamedTuple):
    left: float
    width: float
    heat: float  # from 0 to 1
    milliseconds: float


def lines(profile: Profile) -> list[str]:
    traffic = profile.work.traffic if profile.work else None
    if not profile.milliseconds:
        if not traffic:
            return []
        spills = f"{megabytes(traffic.spilled)} of that are spills" if traffic.spilled else "Nothing spills"
        moved = f"reads {megabytes(traffic.read)} from main memory, and writes {megabytes(traffic.written)}"
        return [f"{profile.of}: by the compiler's count, a run {moved}. {spills}."]
    if profile.source == "compiler":
        total = f"the compiler's estimate is {profile.milliseconds:,.3g} ms"
    else:
        call = f", of {profile.latency_ms:,.3g} ms for a call" if profile.latency_ms else ""
        total = f"as measured, the nodes take {profile.milliseconds:,.3g} ms{call}"
    units = ", ".join(f"{UNITS.get(unit, unit)} {spell_share(share)}" for unit, share in profile.units.items())
    operators = [f"{name} {spell_share(share)}" for name, share in profile.operators.items()]
    nodes = [f"{node.name} ({operator_of(node)}) {node.share:.1%}" for node in profile.nodes[:_MOST_NODES]]
    return [
        f"{profile.of}: {total}.",
        f"By unit: {units}.",
        f"By operator: {', '.join(operators[:_MOST_OPERATORS])}.",
        f"By node: {'; '.join(nodes)}.",
    ]


def operator_of(node: NodeTime) -> str:
    if not node.operator:
        return "the runtime's own"
    return node.operator if node.kernel in ("", node.operator) else f"{node.operator}, run as {node.kernel}"


def estimates(rows: Sequence[Measurement]) -> list[list[str]]:
    """Returns the table of settings that no device timed, without the columns that have nothing."""
    header = [
        "Model",
        "Settings",
        "Result",
        "Compile s",
        "Estimate ms",
        "Vector tasks",
        "Unpriced",
        "Traffic",
        "Spills",
    ]
    table = [[*header, "Against FP32", "Problem"], *map(_estimate, rows)]
    wanted = [column for column in range(len(table[0])) if any(row[column] for row in table[1:])]
    return [[row[column] for column in wanted] for row in table]


def _estimate(row: Measurement) -> list[str]:
    work, timed, moved = row.work, ["", "", ""], ["", ""]
    if work and work.estimate_ms is not None:
        timed = [f"{work.estimate_ms:,.2f}", f"{work.vector_tasks:,}", ", ".join(work.unpriced)]
    elif work and work.traffic:
        moved = [megabytes(work.traffic.read + work.traffic.written), megabytes(work.traffic.spilled)]
    compiled = "" if row.compile_seconds is None else f"{row.compile_seconds:.1f}"
    said = [row.accuracy.summary if row.accuracy else "", ""] if row.verdict == "pass" else ["", row.detail]
    return [row.name, describe_changes(row.settings), row.verdict, compiled, *timed, *moved, *said]


def timelines(profiles: Sequence[Profile], close_up: bool) -> list[Timeline]:
    """All on one scale. A close-up is of the start, and there is none where the whole can be read."""
    end = max(span.end for profile in profiles for span in profile.timeline)
    if close_up:
        lanes = ([span for span in profiles[0].timeline if span.unit == unit] for unit in UNITS if unit != "copy")
        near = min((spans[_CLOSE_UP_SPANS].end for spans in lanes if len(spans) > _CLOSE_UP_SPANS), default=end)
        if near > end / 2:
            return []
        end = near
    return [Timeline(_lanes(profile.timeline, end), _ticks(end)) for profile in profiles]


def _lanes(spans: Sequence[Span], end: float) -> list[tuple[str, list[Bar]]]:
    def bar(span: Span) -> Bar:
        width = WIDTH * (min(span.end, end) - span.start) / end
        return Bar(
            round(WIDTH * span.start / end, 2), round(max(width, 1 if span.cause == "unpriced" else 0.2), 2), span
        )

    lanes = ((name, [bar(s) for s in spans if s.unit == unit and s.start < end]) for unit, name in UNITS.items())
    return [(name, bars) for name, bars in lanes if bars]


def _ticks(end: float) -> list[tuple[str, float]]:
    power = 10 ** math.floor(math.log10(end / 2))
    step = next(factor * power for factor in (0.5, 1, 2, 5) if end / (factor * power) <= 8)
    return [(f"{n * step / 1000:g} ms", WIDTH * n * step / end) for n in range(math.ceil(0.97 * end / step))]


def maps(profiles: Sequence[Profile]) -> list[list[Cell]]:
    """All on one scale of colour."""
    times = [[share * (profile.milliseconds or 0) for share in profile.map] for profile in profiles]
    most = max(time * len(row) for row in times for time in row) or 1
    return [
        [Cell(WIDTH * n / len(row), WIDTH / len(row), time * len(row) / most, time) for n, time in enumerate(row)]
        for row in times
    ]
