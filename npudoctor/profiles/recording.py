"""What a profiler or a compiler tells of one run, in terms that are the same for every vendor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from msgspec import Struct

Source = Literal["measured", "compiler"]
Unit = Literal["matrix", "vector", "copy", "npu", "gpu", "cpu"]  # the first three are parts of an NPU
# A load comes from main memory, and a store goes there. A transfer is between a device and the CPU.
Purpose = Literal["work", "layout", "load", "store", "transfer"]


@dataclass(frozen=True)
class Task:
    names: Sequence[str]  # what the runtime calls it, and then any nodes that it says went into it
    kernel: str  # what ran, under ONNX's name where it has one; empty if not told
    unit: Unit
    microseconds: float
    start: float = 0
    lane: str = ""  # tasks of one lane do not overlap
    purpose: Purpose = "work"
    size: int = 0  # of its result: in bytes for a copy, or else in numbers; 0 if not told
    is_priced: bool = True  # if not, its time means nothing


class Traffic(Struct, frozen=True):
    """Bytes between an NPU and main memory, in one run."""

    read: int
    written: int
    spilled: int  # of those written: values that did not fit, and are read back


@dataclass(frozen=True)
class Recording:
    source: Source
    tasks: Sequence[Task] = ()
    traffic: Traffic | None = None


def end_to_end(tasks: Iterable[Task]) -> list[Task]:
    """Gives starts to tasks of which only the order and the length are known."""
    placed, now = [], 0.0
    for task in tasks:
        placed.append(replace(task, start=now, lane=task.unit))
        now += task.microseconds
    return placed


def credits(tasks: Sequence[Task]) -> list[float]:
    """Shares each moment among the tasks that run in it. A copy counts only while nothing computes."""
    priced = [(number, task) for number, task in enumerate(tasks) if task.is_priced and task.microseconds > 0]
    edges = [(task.start, True, number) for number, task in priced]
    edges += [(task.start + task.microseconds, False, number) for number, task in priced]
    credited, running, then = [0.0] * len(tasks), set[int](), 0.0
    for now, begins, number in sorted(edges):
        active = [other for other in running if tasks[other].unit != "copy"] or running
        for other in active:
            credited[other] += (now - then) / len(active)
        (running.add if begins else running.discard)(number)
        then = now
    return credited
