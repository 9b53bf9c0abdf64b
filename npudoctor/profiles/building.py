"""Turns a recording into a profile of the model's own nodes."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

import onnx_ir as ir
from msgspec.structs import replace

from npudoctor.profiles.causes import Reason, Timed, causes, reasons, times_by
from npudoctor.profiles.naming import nodes_of, positions
from npudoctor.profiles.profile import NodeTime, Profile, Span
from npudoctor.profiles.recording import Recording, credits

_MAP_STRETCHES = 80
_TIMELINE_STEPS = 1600  # a page is half as many pixels wide


def timed_tasks(recording: Recording, model: ir.Model) -> list[Timed]:
    tasks = recording.tasks
    return [
        Timed(dataclasses.replace(task, kernel=node.op_type) if node and not task.kernel else task, node, time)
        for task, node, time in zip(tasks, nodes_of(tasks, model), credits(tasks), strict=True)
    ]


def profile_of(recording: Recording, model: ir.Model, is_on_cpu: bool = False) -> Profile:
    timed = timed_tasks(recording, model)
    unpriced = Counter(task.kernel for task in recording.tasks if not task.is_priced)
    if not (total := sum(entry.microseconds for entry in timed)):
        return Profile(source=recording.source, unpriced=dict(unpriced))
    found = reasons(timed, model, is_on_cpu)
    by_kernel = times_by(timed, lambda entry: entry.task.kernel or "other")
    return Profile(
        source=recording.source,
        milliseconds=round(total / 1000, 4),
        units={unit: round(time / total, 4) for unit, time in times_by(timed, lambda e: e.task.unit).items()},
        operators={kernel: round(time / total, 4) for kernel, time in by_kernel.items() if time},
        nodes=list(_nodes(timed, total)),
        causes=[cause for cause in causes(timed, found) if cause.share],
        unpriced=dict(unpriced.most_common()),
        timeline=_timeline(timed, found),
        map=[round(time / total, 5) for time in _map(timed, model)],
    )


def _nodes(timed: Sequence[Timed], total: float) -> Iterator[NodeTime]:
    heaviest = {(entry.name, entry.task.unit): entry for entry in sorted(timed, key=lambda e: e.microseconds)}
    for (name, unit), time in times_by(timed, lambda entry: (entry.name, entry.task.unit)).items():
        task, node, _ = heaviest[name, unit]
        if time:
            operator = node.op_type if node else task.kernel
            yield NodeTime(name, operator, unit, round(time / total, 6), round(time, 2), task.kernel)


def _map(timed: Sequence[Timed], model: ir.Model) -> list[float]:
    """A task of no known node lies with the last one that computed before it."""
    places, place = positions(model), 0.0
    stretches = [0.0] * max(1, min(_MAP_STRETCHES, len(set(places.values()))))
    for task, node, time in sorted(timed, key=lambda entry: entry.task.start):
        own = places.get(node, place) if node else place
        stretches[int(own * len(stretches) + 1e-9)] += time
        if task.unit != "copy":
            place = own
    return stretches


def _timeline(timed: Sequence[Timed], found: Sequence[Reason]) -> list[Span]:
    """Joins what runs side by side on one unit, and what is too brief to be seen alone."""
    step = max(entry.task.start + entry.task.microseconds for entry in timed) / _TIMELINE_STEPS
    lanes: dict[str, list[Span]] = {}
    for entry, reason in sorted(zip(timed, found, strict=True), key=lambda pair: pair[0].task.start):
        task, spans = entry.task, lanes.setdefault(entry.task.unit, [])
        cause, end = reason.kind if task.is_priced else "unpriced", round(task.start + task.microseconds, 2)
        last = spans[-1] if spans else None
        if not last or task.start > last.end + step:
            spans.append(Span(task.unit, round(task.start, 2), end, cause, entry.name))
        elif (last.cause, last.node) == (cause, entry.name) or end < max(last.end, last.start + step):
            spans[-1] = replace(last, end=max(last.end, end))
        else:
            spans.append(Span(task.unit, max(round(task.start, 2), last.end), end, cause, entry.name))
    return [span for spans in lanes.values() for span in spans]
