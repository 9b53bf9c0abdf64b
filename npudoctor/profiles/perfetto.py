"""A recording in Chrome's trace format, which ui.perfetto.dev opens."""

from collections.abc import Sequence
from typing import Any

import msgspec

from npudoctor.profiles.causes import Timed


def trace(timed: Sequence[Timed], title: str) -> bytes:
    lanes = {lane: number for number, lane in enumerate(sorted({entry.task.lane for entry in timed}), 1)}
    events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": title}}]
    for lane, number in lanes.items():
        events.append({"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": lane}})
    ends = dict.fromkeys(lanes, 0.0)
    for entry in sorted(timed, key=lambda entry: entry.task.start):
        task = entry.task
        start = max(round(task.start, 3), ends[task.lane])  # Perfetto drops a slice that overlaps, if only by rounding
        ends[task.lane] = max(round(task.start + task.microseconds, 3), start)
        when = {"ts": start, "dur": round(ends[task.lane] - start, 3), "pid": 1, "tid": lanes[task.lane]}
        about = {"kernel": task.kernel, "purpose": task.purpose, "priced": task.is_priced}
        events.append({"ph": "X", "name": entry.name, "cat": task.unit, **when, "args": about})
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ns"})
