"""Says of each task why its time is spent."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import onnx_ir as ir

from npudoctor.graph.queries import label
from npudoctor.profiles.patterns import Pattern, patterns
from npudoctor.profiles.profile import Cause, CauseKind
from npudoctor.profiles.recording import Task

K = TypeVar("K")
_PRODUCTS = ("Conv", "MatMul", "Gemm", "Attention", "Einsum", "LSTM", "GRU", "RNN")  # as a part of a kernel's name
_MOST_KERNELS = 4


class Timed(NamedTuple):
    task: Task
    node: ir.Node | None
    microseconds: float  # of the run that it accounts for

    @property
    def name(self) -> str:
        return label(self.node) if self.node else self.task.names[0]


class Reason(NamedTuple):
    kind: CauseKind
    pattern: Pattern | None = None


def times_by(timed: Iterable[Timed], key: Callable[[Timed], K]) -> dict[K, float]:
    """Returns the sums, the largest first."""
    sums = defaultdict[K, float](float)
    for entry in timed:
        sums[key(entry)] += entry.microseconds
    return dict(sorted(sums.items(), key=lambda pair: -pair[1]))


def reasons(timed: Sequence[Timed], model: ir.Model, is_on_cpu: bool) -> list[Reason]:
    """`is_on_cpu`: the CPU is the target, so that no work is left to it."""
    computing = {entry.node for entry in timed if entry.task.unit != "copy" and entry.task.purpose == "work"}
    apart = (found for found in patterns(model) if len(computing & {*found.nodes, *found.beside}) > 1)
    unfused = {node: found for found in apart for node in found.nodes}
    return [_reason(entry, unfused, is_on_cpu) for entry in timed]


def _reason(entry: Timed, unfused: dict[ir.Node, Pattern], is_on_cpu: bool) -> Reason:
    task, node = entry.task, entry.node
    if task.purpose == "transfer" or (task.unit == "cpu" and not is_on_cpu):
        return Reason("cpu")
    if task.purpose == "layout":
        return Reason("layout")
    if task.purpose == "store":
        return Reason("spills")
    if task.purpose == "load":
        return Reason("loads")
    is_product = task.unit != "vector" and any(word in task.kernel for word in _PRODUCTS)
    if node in unfused and not is_product:
        return Reason("unfused", unfused[node])
    return Reason("vector" if task.unit == "vector" else "products" if is_product else "elementwise")


def causes(timed: Sequence[Timed], found: Sequence[Reason]) -> list[Cause]:
    groups = defaultdict[tuple[CauseKind, str], list[tuple[Timed, Reason]]](list)
    for entry, reason in zip(timed, found, strict=True):
        groups[reason.kind, reason.pattern.name if reason.pattern else ""].append((entry, reason))
    total = sum(entry.microseconds for entry in timed) or 1
    listed = []
    for (kind, pattern), group in groups.items():
        entries = [entry for entry, _ in group]
        by_kernel, by_node = times_by(entries, lambda e: e.task.kernel), times_by(entries, lambda e: e.name)
        what = (
            [pattern] if pattern else [kernel for kernel, time in by_kernel.items() if kernel and time][:_MOST_KERNELS]
        )
        places = len({id(reason.pattern) for _, reason in group}) if pattern else sum(map(bool, by_node.values()))
        listed.append(Cause(kind, round(sum(by_node.values()) / total, 4), what, places, next(iter(by_node))))
    return sorted(listed, key=lambda cause: -cause.share)
