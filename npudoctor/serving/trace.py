"""Gives each axis inside a model a formula, from the shapes that a few runs at different sizes recorded.

Axes that had the same size in every run are one length. Its formula comes from the node that first makes it, and must
give every recorded size.
"""

import copy
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

import numpy as np
import onnx_ir as ir

from npudoctor.graph.axes import RESHAPES, WINDOWS, window_of
from npudoctor.graph.queries import dims, is_static, reads
from npudoctor.graph.split.survey import Run, Shape
from npudoctor.graph.static import data_values
from npudoctor.loader.plan import Joined, Scaled, Size, Sizes
from npudoctor.serving.obstacles import Unservable

Series = tuple[int, ...]  # a size in each run
Formula = Scaled | Joined

_DIVISORS = (1, 2, 3, 4, 5, 6, 8, 16)


class Trace:
    def __init__(self, model: ir.Model, sizes: Sequence[Sizes], runs: Sequence[Run]) -> None:
        """`sizes` has the free dimensions in each of the `runs`."""
        self.model, self._runs = model, runs
        self.lengths: dict[str, Formula] = {}
        self._series = {dim: tuple(one[dim] for one in sizes) for dim in sizes[0]}
        self._names = {series: dim for dim, series in self._series.items()}
        data = data_values(model)
        nodes = [node for node in model.graph if not data.isdisjoint(node.outputs)]
        # A mask over past and new tokens must be laid out as the Concat of their keys is, so nodes have the first say.
        for node in nodes:
            self._explain(node, guesses=False)
        for value in model.graph.inputs:
            self._fit_all(value)
        for node in nodes:
            self._explain(node, guesses=True)

    def over(self, model: ir.Model) -> "Trace":
        """Returns the trace of a copy of the model. The two go on sharing their formulas."""
        twin = copy.copy(self)
        twin.model = model
        return twin

    def shape(self, value: ir.Value) -> list[Size]:
        """Returns a value's shape in numbers and lengths. Raises Unservable if an axis has no formula."""
        self._fit_all(value)
        axes = self._axes(value)
        sizes = [None] if axes is None else [self._known(series) for series in axes]
        if None in sizes:
            raise Unservable("length", value.producer())
        return [size for size in sizes if size is not None]

    def fixed_sizes(self, value: ir.Value) -> list[int | None] | None:
        """Returns the sizes that never changed, with None for the others."""
        axes = self._axes(value)
        return None if axes is None else [series[0] if len(set(series)) == 1 else None for series in axes]

    def example(self, value: ir.Value) -> Shape:
        """Returns a value's shape in one run."""
        return tuple(series[0] for series in self._axes(value) or ())

    def is_in_front(self, length: Size) -> bool:
        """Says whether all the padding of a length comes after its real values."""
        return length not in self.lengths or self.lengths[str(length)]["kind"] == "scaled"

    def sources(self, length: Size) -> set[str]:
        """Returns the dimensions that a length follows from."""
        if isinstance(length, int):
            return set()
        if (formula := self.lengths.get(length)) is None:
            return {length}
        terms = [formula["of"]] if formula["kind"] == "scaled" else formula["of"]
        return set().union(*map(self.sources, terms))

    def rate(self, length: str) -> Fraction | None:
        """Returns by how much a length grows with its one dimension, or None if it is no plain multiple of one."""
        if (formula := self.lengths.get(length)) is None:
            return Fraction(1)
        if formula["kind"] != "scaled" or (before := self.rate(formula["of"])) is None:
            return None
        return before * Fraction(formula["times"], formula["over"])

    def formulas_for(self, shapes: Iterable[Sequence[Size]]) -> dict[str, Formula]:
        """Returns the formulas that these shapes need, in order."""
        needed = {size for shape in shapes for size in shape}
        for name, formula in reversed(self.lengths.items()):
            if name in needed:
                needed.update([formula["of"]] if formula["kind"] == "scaled" else formula["of"])
        return {name: formula for name, formula in self.lengths.items() if name in needed}

    def _axes(self, value: ir.Value) -> list[Series] | None:
        if value.name and value.name in self._runs[0]:
            shapes = [run[value.name] for run in self._runs]
            return list(zip(*shapes, strict=True)) if len(set(map(len, shapes))) == 1 else None
        if value.const_value is not None:
            return [(size,) * len(self._runs) for size in value.const_value.shape.numpy()]
        return [(int(size or 0),) * len(self._runs) for size in dims(value) or []] if is_static(value) else None

    def _known(self, series: Series) -> Size | None:
        return series[0] if len(set(series)) == 1 else self._names.get(series)

    def _explain(self, node: ir.Node, guesses: bool) -> None:
        for output in node.outputs:
            for axis, series in enumerate(self._axes(output) or ()):
                if self._known(series) is None:
                    sources = (self._known(one) for value in reads(node) for one in self._axes(value) or ())
                    fitted = self._fits(series, [name for name in sources if isinstance(name, str)] if guesses else [])
                    self._adopt(series, itertools.chain(self._by_rule(node, axis, series), fitted))

    def _fit_all(self, value: ir.Value) -> None:
        for series in self._axes(value) or ():
            if self._known(series) is None:
                pairs = itertools.combinations(list(self._series), 2)
                sums = (Joined(kind="sum", of=list(pair)) for pair in pairs)
                self._adopt(series, itertools.chain(self._fits(series, list(self._series)), sums))

    def _adopt(self, series: Series, candidates: Iterable[Formula]) -> None:
        if formula := next((formula for formula in candidates if self._gives(formula) == series), None):
            name = next(name for number in itertools.count(1) if (name := f"length {number}") not in self._series)
            self.lengths[name], self._series[name], self._names[series] = formula, series, name

    def _gives(self, formula: Formula) -> Series:
        if formula["kind"] == "scaled":
            times, plus, over = formula["times"], formula["plus"], formula["over"]
            return tuple((size * times + plus) // over for size in self._series[formula["of"]])
        terms = [self._series[term] if isinstance(term, str) else (term,) * len(self._runs) for term in formula["of"]]
        return tuple(map(sum if formula["kind"] == "sum" else math.prod, zip(*terms, strict=True)))

    def _by_rule(self, node: ir.Node, axis: int, series: Series) -> Iterator[Formula]:
        shapes = [[self._known(one) for one in self._axes(value) or ()] for value in node.inputs if value is not None]
        if node.op_type == "Concat":
            terms = [shape[axis] if axis < len(shape) else None for shape in shapes]
            yield from self._sums([term for term in terms if term != 0])
        elif node.op_type in RESHAPES:
            yield from self._products(shapes[0])
        elif node.op_type in WINDOWS and 2 <= axis < len(shapes[0]) and isinstance(source := shapes[0][axis], str):
            span, stride, before, after = window_of(node, axis, self.example)
            if node.op_type != "ConvTranspose":
                plus = before + after - span + stride + (stride - 1) * node.attributes.get_int("ceil_mode", 0)
                yield Scaled(kind="scaled", of=source, times=1, plus=plus, over=stride)
            yield from self._fits(series, [source], (1, stride))

    def _sums(self, terms: Sequence[Size | None]) -> Iterator[Formula]:
        known = [term for term in terms if term is not None]
        if len(known) < len(terms) or not known:
            return
        *numbers, last = known
        if isinstance(last, str) and self.is_in_front(last) and all(isinstance(number, int) for number in numbers):
            yield Scaled(kind="scaled", of=last, times=1, plus=sum(map(int, numbers)), over=1)
        yield Joined(kind="sum", of=known)

    def _products(self, shape: Sequence[Size | None]) -> Iterator[Formula]:
        """Neighbouring axes as one. A norm over groups takes only a part of the first, which holds the channels."""
        runs = [shape[start:end] for start, end in itertools.combinations(range(len(shape) + 1), 2)]
        parts = [[part, *run[1:]] for run in runs if isinstance(run[0], int) for part in _divisors(run[0])]
        for run in (*runs, *parts):
            terms = [term for term in run if term is not None and term != 1]
            if None in run or not any(isinstance(term, str) for term in terms):
                continue
            first, *rest = terms
            if isinstance(first, str) and self.is_in_front(first) and all(isinstance(term, int) for term in rest):
                yield Scaled(kind="scaled", of=first, times=math.prod(map(int, rest)), plus=0, over=1)
            yield Joined(kind="product", of=terms)

    def _fits(self, series: Series, sources: Sequence[str], divisors: Sequence[int] = _DIVISORS) -> Iterator[Formula]:
        """Lines through the sizes. Where several offsets fit, rounding down or up is the likeliest."""
        after = np.array(series, np.int64)
        for over, source in itertools.product(divisors, dict.fromkeys(sources)):
            before = np.array(self._series[source], np.int64)
            low, high = before.argmin(), before.argmax()
            times = round(over * (after[high] - after[low]) / (before[high] - before[low]))
            offsets = after * over - before * times
            fitting = range(int(offsets.max()), int(offsets.min()) + over)
            if times > 0 and fitting:
                plus = next(plus for plus in (0, over - 1, fitting[0]) if plus in fitting)
                yield Scaled(kind="scaled", of=source, times=times, plus=plus, over=over)


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(2, min(number, 2**12)) if number % divisor == 0]


def shapes_of(trace: Trace, values: Iterable[ir.Value]) -> dict[str, list[Size]]:
    return {value.name or "": trace.shape(value) for value in values}
