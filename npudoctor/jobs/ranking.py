"""Which of `tune`'s settings to use."""

from collections.abc import Sequence

from npudoctor.core.evidence import Fact
from npudoctor.core.family import Model
from npudoctor.core.profiler import is_estimated
from npudoctor.core.records import Measurement
from npudoctor.core.run_facts import Fastest
from npudoctor.core.speed_facts import WorkCompared
from npudoctor.core.target import Target
from npudoctor.profiles.gains import LEAST_NOISE, estimated_gain


def best_of(rows: Sequence[Measurement], target: Target) -> Measurement | None:
    """Offline, that is only ever one which has less work than the first."""
    correct = [row for row in rows if row.verdict == "pass"]
    if is_estimated(target):
        return None if _unpriced(correct) else _with_less_work(correct)
    timed = [row for row in correct if row.per_second]
    return ties(timed)[0] if timed else None


def ranking(rows: Sequence[Measurement], model: Model, target: Target) -> Fact | None:
    correct = [row for row in rows if row.verdict == "pass"]
    if correct and is_estimated(target):
        alike = _comparable(correct)
        return WorkCompared(model, target, alike[0], best_of(rows, target), _unpriced(correct)) if alike[1:] else None
    timed = [row for row in correct if row.per_second]
    return Fastest(model, target, ties(timed) if timed else [])


def ties(rows: Sequence[Measurement]) -> list[Measurement]:
    """Those that cannot be told from the fastest, in the table's order, which has the defaults first."""
    fastest = max(rows, key=lambda row: row.per_second or 0)

    def noise(row: Measurement) -> float:
        return max(LEAST_NOISE, ((row.spread or 0) + (fastest.spread or 0)) / 2)

    return [row for row in rows if (row.per_second or 0) * (1 + noise(row)) >= (fastest.per_second or 0)]


def _comparable(rows: Sequence[Measurement]) -> list[Measurement]:
    """Another batch does other work."""
    return [row for row in rows if row.work and row.settings.get("batch") == rows[0].settings.get("batch")]


def _unpriced(rows: Sequence[Measurement]) -> list[str]:
    return list(dict.fromkeys(kernel for row in _comparable(rows) if row.work for kernel in row.work.unpriced))


def _with_less_work(rows: Sequence[Measurement]) -> Measurement | None:
    best = first = next(iter(_comparable(rows)), None)
    for row in _comparable(rows):
        if best and best.work and row.work and not estimated_gain(best.work, row.work).refusal:
            best = row
    return None if best is first else best
