"""Measures how large and how small each float of a model gets, in FP32. Only a few numbers for each leave the graph."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import all_graphs, bodies_of, reads, values_of
from npudoctor.graph.rewrites.site import maker
from npudoctor.numerics.taps import as_fp32
from npudoctor.precision import inside
from npudoctor.precision.arithmetic import LARGEST, Inside
from npudoctor.precision.masks import masks_of
from npudoctor.precision.patterns import first, is_divisor, other_input, scalar
from npudoctor.precision.twin import Twin

# Runs a model on ONNX Runtime's CPU as it is written, and returns the outputs for each feed, or None if it cannot.
Run = Callable[[ir.Model, Sequence[Feed]], list[Feed] | None]

_SAME_NUMBERS = ("Identity", "Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Neg")
_SURELY_MASKED = 1e8  # however a larger mask was scaled on its way
_SATURATED = 32  # Tanh and Sigmoid are flat from here on
_MOST_NUMBERS_IN_A_SMALL_CONSTANT = 2**16
_FIRST_SCAN_WITHOUT_BATCH = 9


class Range(NamedTuple):
    """Magnitudes, with any mask left out."""

    peak: float
    typical: float  # the mean, in the feed where that is least
    least: float  # of a divisor; otherwise as `typical`


UNSEEN = Range(0, 0, 0)
# By the names that `prepared` gives. A value that was never reached, or is infinite in FP32 too, is missing.
Ranges = Mapping[str, Range]


def measure_ranges(
    model: ir.Model, feeds: Sequence[Feed], run: Run, sums: Collection[Inside] = (), weights: bool = True
) -> Ranges | None:
    """Measures inputs, results and constants, in bodies too, and those `sums` inside operators."""
    return ranges_in(Twin(model), feeds, run, sums, weights)


def ranges_in(twin: Twin, feeds: Sequence[Feed], run: Run, sums: Collection[Inside], weights: bool) -> Ranges | None:
    """Does the same, and uses up the twin. Without `weights`, large constants are left out."""
    meter = _Meter(twin, sums, weights)
    names, numbers = meter.read(twin.model.graph)
    if numbers is None:
        return {}
    twin.model.graph.outputs[:] = [numbers]
    if not (runs := run(twin.model, feeds)):
        return None
    table = np.array([outputs[str(numbers.name)] for outputs in runs], np.float64).reshape(len(runs), -1, 3)
    table = np.where(table >= 0, table, 0).max(axis=0)  # NaN, from an empty tensor or from the model, says nothing
    table[:, 1:] = np.divide(1, table[:, 1:], out=np.zeros_like(table[:, 1:]), where=table[:, 1:] > 0)
    rows = zip(names, table.tolist(), strict=True)
    return {name: Range(*row) for name, row in rows if any(row) and row[0] < math.inf}


def saturating(model: ir.Model, ranges: Ranges) -> set[str]:
    """Returns the names of the values that may overflow, as they only lead to a Tanh or a Sigmoid."""
    gains: dict[ir.Value, float] = {}  # how much of each arrives there

    def gains_through(value: ir.Value) -> Iterator[float]:
        for node in value.consumers():
            after = gains.get(node.outputs[0], 0)
            if node.op_type in ("Tanh", "Sigmoid"):
                yield 1
            elif node.op_type == "Mul":
                yield after * abs(scalar(other_input(node, value)) or 0)
            elif node.op_type == "Add":
                beside = ranges.get(str((other_input(node, value) or value).name))
                yield after / 2 if beside and beside.peak < LARGEST / 2 else 0
            else:
                yield after if node.op_type == "Softplus" else 0

    for value in reversed([value for graph in all_graphs(model) for value in values_of(graph)]):
        gains[value] = 0 if value.is_graph_output() else min(gains_through(value), default=0)
    return {str(value.name) for value, gain in gains.items() if gain * LARGEST > _SATURATED}


class _Meter:
    """Each value gives its peak and the inverses of its two small measures, so that every merge is a maximum."""

    def __init__(self, twin: Twin, sums: Collection[Inside], weights: bool) -> None:
        self.twin, self._sums, self._weights = twin, sums, weights
        self._editor = Editor(twin.model, "range")
        self._divisors = set(filter(is_divisor, twin.names))
        self._masks: dict[ir.Value, float] = {}
        for mask in masks_of(twin.model):
            for carrier in mask.carriers:
                self._masks[carrier] = min(self._masks.get(carrier, math.inf), mask.size)

    def read(self, graph: ir.Graph) -> tuple[list[str], ir.Value | None]:
        """Adds a list of three numbers for each name to the graph, and returns both."""
        editor, measured = self._editor, dict[str, list[ir.Value]]()
        inner_names, inner_numbers = list[str](), list[ir.Value]()
        waiting = {value for value in self.twin.names if value.graph is graph and self._is_wanted(value)}
        for node in filter(self.twin.computes, list(graph)):
            touched = (*reads(node), *node.outputs)
            if inner := self._read_bodies(node):
                inner_names += inner[0]
                inner_numbers.append(inner[1])
            for value in filter(waiting.__contains__, touched):
                waiting.remove(value)
                measured[self.twin.names[value]] = self._as_its_source(value, measured) or self._numbers(value)
            if node.outputs[0] in self.twin.names and (total := inside.inner_sum(editor, node, self._sums)):
                measured[inside.sum_name(self.twin.names[node.outputs[0]])] = self._numbers(total)
            editor.insert_after(node)  # so that the values can be freed early
        if not measured:
            return [], None
        plain = editor.op("Concat", *(number for numbers in measured.values() for number in numbers), axis=0)
        powers = editor.constant(np.tile(np.array([1, -1, -1], np.float32), len(measured)))
        numbers = editor.op("Concat", editor.op("Pow", plain, powers), *inner_numbers, axis=0)
        numbers.type = ir.TensorType(ir.DataType.FLOAT)
        editor.append(graph)
        return [*measured, *inner_names], numbers

    def _as_its_source(self, value: ir.Value, measured: Mapping[str, list[ir.Value]]) -> list[ir.Value] | None:
        node = maker(value, *_SAME_NUMBERS)
        return measured.get(self.twin.names.get(first(node), "")) if node and value not in self._divisors else None

    def _is_wanted(self, value: ir.Value) -> bool:
        size = math.prod(size for size in value.shape or () if isinstance(size, int))
        return self._weights or value in self.twin.computed or size <= _MOST_NUMBERS_IN_A_SMALL_CONSTANT

    def _numbers(self, value: ir.Value) -> list[ir.Value]:
        editor = self._editor
        sizes = editor.op("Abs", as_fp32(editor, value))
        if value in self._masks:
            sizes = self._without_mask(sizes, self._masks[value])
        sizes = editor.op("Reshape", sizes, editor.integers([-1]))
        typical = editor.op("ReduceMean", sizes)
        least = editor.op("ReduceMin", sizes) if value in self._divisors else typical
        return [editor.op("ReduceMax", sizes), typical, least]

    def _without_mask(self, sizes: ir.Value, mask: float) -> ir.Value:
        editor = self._editor

        def number(value: float) -> ir.Value:
            return editor.constant(np.array(value, np.float32))

        is_real = editor.op("Less", sizes, number(min(mask / 2, _SURELY_MASKED)))
        if mask < _SURELY_MASKED:  # real values can outgrow a small mask, even one that is applied twice
            is_real = editor.op("Or", is_real, editor.op("Greater", sizes, number(2.5 * mask)))
        return editor.op("Where", is_real, sizes, number(0))

    def _read_bodies(self, node: ir.Node) -> tuple[list[str], ir.Value] | None:
        """Hands the numbers of a node's bodies out through one more output."""
        is_plain_scan = node.op_type == "Scan" and self._editor.opset >= _FIRST_SCAN_WITHOUT_BATCH
        is_plain_scan = is_plain_scan and not any(name.startswith("scan_output") for name in node.attributes)
        if node.domain or not (node.op_type in ("If", "Loop") or is_plain_scan):
            return None
        editor, found = self._editor, {body: self.read(body) for body in bodies_of(node)}
        if not (names := [name for own, _ in found.values() for name in own]):
            return None
        for body in found:  # a branch gives zeros for the other one
            parts = [
                numbers if other is body and numbers else editor.constant(np.zeros(3 * len(own), np.float32))
                for other, (own, numbers) in found.items()
                if own
            ]
            body.outputs.append(output := editor.op("Concat", *parts, axis=0))
            output.type, output.shape = ir.TensorType(ir.DataType.FLOAT), ir.Shape([3 * len(names)])
            editor.append(body)
        node.resize_outputs(len(node.outputs) + 1)
        node.outputs[-1].name = editor.new_name("turns")
        return names, node.outputs[-1] if node.op_type == "If" else editor.along(
            "ReduceMax", node.outputs[-1], [0], keepdims=0
        )
