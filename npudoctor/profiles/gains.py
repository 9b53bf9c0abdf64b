"""Whether one form of a model is faster than another, by rules that allow for how little an estimate knows."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from statistics import median
from typing import NamedTuple

from npudoctor.profiles.profile import Work
from npudoctor.profiles.recording import Recording, credits

LEAST_NOISE = 0.03  # of a timing
_LEAST_GAIN = 0.02  # of an estimate; the scheduler's own choices move it by less
_LEAST_UNPRICED_GAIN = 0.05  # of all the vector work
_LEAST_VECTOR_COST = 0.24  # what vector work took on a device, over its price, at the very least
_FUSING_MAY_ADD = 0.1  # to an estimate: a fused Mish has a higher price than its pieces, though it is far quicker


class Refusal(Enum):
    FAILS = auto()
    UNKNOWN = auto()  # there is nothing to compare
    WITHIN_SPREAD = auto()
    UNPRICED = auto()
    MORE_VECTOR_WORK = auto()
    MORE_ON_CPU = auto()
    NO_LESS_WORK = auto()


class Timing(NamedTuple):
    milliseconds: float
    spread: float  # the slowest round less the fastest, over the median

    @staticmethod
    def of(seconds: Sequence[float]) -> "Timing":
        return Timing(1000 * median(seconds), (max(seconds) - min(seconds)) / median(seconds))


class Gain(NamedTuple):
    """Two forms of one graph, side by side."""

    refusal: Refusal | None
    timings: tuple[Timing, Timing] | None = None
    works: tuple[Work, Work] | None = None
    unpriced: Sequence[str] = ()  # the kernels that the second has more of


def work_of(recording: Recording, on_cpu: int = 0) -> Work:
    tasks, times = recording.tasks, credits(recording.tasks)
    if not tasks:
        return Work(traffic=recording.traffic, on_cpu=on_cpu)
    vector = [(task, time) for task, time in zip(tasks, times, strict=True) if task.unit == "vector"]
    unpriced = Counter[str]()
    for task in tasks:
        if not task.is_priced:
            unpriced[task.kernel] += task.size
    return Work(
        estimate_ms=round(sum(times) / 1000, 4),
        vector_ms=round(sum(time for _, time in vector) / 1000, 4),
        vector_tasks=len(vector),
        vector_numbers=sum(task.size for task, _ in vector if task.is_priced),
        unpriced_numbers=sum(task.size for task, _ in vector if not task.is_priced),
        unpriced=dict(unpriced),
        traffic=recording.traffic,
        on_cpu=on_cpu,
    )


def timed_gain(before: Sequence[float], after: Sequence[float]) -> Gain:
    """Takes the seconds of a call in each round."""
    old, new = Timing.of(before), Timing.of(after)
    is_faster = 1 - new.milliseconds / old.milliseconds > max(LEAST_NOISE, old.spread, new.spread)
    return Gain(None if is_faster else Refusal.WITHIN_SPREAD, timings=(old, new))


def estimated_gain(before: Work, after: Work) -> Gain:
    unpriced = [kernel for kernel, size in after.unpriced.items() if size > before.unpriced.get(kernel, 0)]
    if unpriced:
        refusal: Refusal | None = Refusal.UNPRICED
    elif after.on_cpu > before.on_cpu:
        refusal = Refusal.MORE_ON_CPU
    elif after.vector_numbers > before.vector_numbers * (1 + _LEAST_GAIN):
        refusal = Refusal.MORE_VECTOR_WORK
    else:
        refusal = None if _removes_work(before, after) else Refusal.NO_LESS_WORK
    return Gain(refusal, works=(before, after), unpriced=unpriced)


def _removes_work(before: Work, after: Work) -> bool:
    """The prices of vector kernels are placeholders. So their work is counted in numbers, each at the least cost."""
    if before.estimate_ms and after.estimate_ms is not None:
        fewer = 1 - after.vector_numbers / before.vector_numbers if before.vector_numbers else 0
        elsewhere = (before.estimate_ms - before.vector_ms) - (after.estimate_ms - after.vector_ms)
        saved = elsewhere + _LEAST_VECTOR_COST * before.vector_ms * fewer
        most = before.estimate_ms * (1 + (_FUSING_MAY_ADD if fewer >= 0.5 else _LEAST_GAIN))
        gone = before.unpriced_numbers - after.unpriced_numbers
        drops_unpriced = gone > _LEAST_UNPRICED_GAIN * (before.vector_numbers + before.unpriced_numbers)
        return (saved > _LEAST_GAIN * before.estimate_ms or drops_unpriced) and after.estimate_ms < most
    old, new = before.traffic, after.traffic
    if not (old and new):
        return False
    return new.spilled <= old.spilled and new.read + new.written < (old.read + old.written) * (1 - _LEAST_GAIN)
