"""Follows one input through the arithmetic that reads it, to learn which values the graph allows it."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import onnx_ir as ir

from npudoctor.graph.arithmetic import Shapes
from npudoctor.graph.queries import dims
from npudoctor.numerics.inputs.intervals import ANY, NOT_NEGATIVE, Interval, point
from npudoctor.numerics.inputs.ranges import (
    CASTS,
    MOVES,
    Ranges,
    is_integer,
    operator_of,
    passes_on,
    range_of_type,
    small_constant,
)

Use = tuple[ir.Node, int]  # a node, and the place among its inputs
Demand = tuple[ir.Value, Interval]  # where a value must lie
COMPARISONS = {"Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal"}
_MOST_USES = 200
_FARTHEST_FLOAT = 2.0**40
_BISECTIONS = 65  # enough for the widest integers
# For an operator and the place of its input, where the result is defined.
_DEFINED = {
    **dict.fromkeys([("Log", 0), ("Sqrt", 0), ("ReduceLogSum", 0), ("BatchNormalization", 4)], NOT_NEGATIVE),
    **dict.fromkeys([("Acos", 0), ("Asin", 0), ("Atanh", 0)], Interval(-1, 1)),
    ("Acosh", 0): Interval(1, math.inf),
}
_DIVISORS = {("Div", 1), ("Mod", 1), ("Reciprocal", 0)}


class Reach:
    """`others` has the ranges of the model's other inputs, as far as they are settled."""

    def __init__(self, value: ir.Value, shapes: Shapes, others: Mapping[ir.Value, Interval]) -> None:
        self.value, self.shapes, self._others = value, shapes, others
        self.name = value.name or ""
        self.shape = tuple(shapes[self.name])
        self.words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", self.name).lower()))

    @cached_property
    def direct_uses(self) -> list[Use]:
        """Where its own numbers are read, however they were moved or cast."""
        return self._follow(lambda node, place: place == 0 and operator_of(node) in (*MOVES, *CASTS))

    @cached_property
    def uses(self) -> list[Use]:
        """Where numbers are read whose size follows from its own. A comparison ends that."""
        return self._follow(lambda node, place: passes_on(node, place) and operator_of(node) not in COMPARISONS)

    @cached_property
    def uses_as_truth(self) -> list[Use]:
        """Those, and the uses of what is true or false by it."""
        return self._follow(passes_on)

    def ranges(self, own: Interval) -> Ranges:
        """Returns the graph's ranges, if this input has that one."""
        return Ranges({**self._others, self.value: own}, self.shapes)

    @cached_property
    def allowed(self) -> Interval:
        """The widest range in which each table has the row that is asked for, and each function is defined."""
        return self._meeting(self._demands())

    @cached_property
    def without_overflow(self) -> Interval:
        """The part of `allowed` in which no integer that follows from it wraps around."""
        results = dict.fromkeys(node.outputs[0] for node, place in self.uses if passes_on(node, place))
        fitting = self._meeting((value, range_of_type(value.dtype)) for value in results if is_integer(value))
        return self.allowed.within(fitting) or self.allowed

    def _follow(self, goes_on: Callable[[ir.Node, int], bool]) -> list[Use]:
        uses: list[Use] = list(self.value.uses())
        seen = set()
        for node, place in uses:
            if node not in seen and len(uses) < _MOST_USES and goes_on(node, place):
                seen.add(node)
                uses += [use for output in node.outputs for use in output.uses()]
        return uses

    def _demands(self) -> Iterator[Demand]:
        loose = self._loosely_known()
        for node, place in self.uses:
            value = node.inputs[place]
            assert value is not None
            if rows := rows_of_table(node, place):
                yield value, Interval(0, rows - 1)
            elif value not in loose and (defined := _where_defined(node, place)):
                yield value, defined

    def _loosely_known(self) -> set[ir.Value]:
        """What follows from a difference of the input with itself, such as a variance. Its interval is far too wide."""
        reached = {node.inputs[place] for node, place in self.uses}
        loose: set[ir.Value] = set()
        for node, place in self.uses:
            if node.inputs[place] in loose or (operator_of(node) == "Sub" and reached.issuperset(node.inputs)):
                loose.update(node.outputs)
        return loose

    def _meeting(self, demands: Iterator[Demand]) -> Interval:
        """A demand that no value meets, or that contradicts the others, is one that intervals cannot follow."""
        found = range_of_type(self.value.dtype)
        for demand in demands:
            if not self._meets(found, demand):
                found = found.within(self._widest(demand)) or found
        return found

    def _meets(self, own: Interval, demand: Demand) -> bool:
        return demand[1].holds(self.ranges(own).of(demand[0]))

    def _widest(self, demand: Demand) -> Interval:
        start = next((start for start in self._starts() if self._meets(point(start), demand)), None)
        if start is None:
            return ANY
        whole, is_whole = range_of_type(self.value.dtype), is_integer(self.value)
        high = _farthest(start, whole.high, is_whole, lambda end: self._meets(Interval(start, end), demand))
        return Interval(
            _farthest(start, whole.low, is_whole, lambda end: self._meets(Interval(end, high), demand)), high
        )

    def _starts(self) -> Iterator[float]:
        """Values that may be valid: the usual ones, and those that cancel one of the graph's own offsets."""
        yield from (0, 1, 2, -1) if is_integer(self.value) else (1, 0, 0.5, 2, -1)
        for node, _ in self.uses:
            for constant in map(small_constant, node.inputs if operator_of(node) in ("Add", "Sub") else ()):
                if constant is not None and math.isfinite(offset := abs(constant).max().item()):
                    yield from (int(offset), -int(offset)) if is_integer(self.value) else (offset, -offset)


def rows_of_table(node: ir.Node, place: int) -> int | None:
    """Returns how many rows or classes there are for an input that picks among them, if that is known."""
    if (node.op_type, place) == ("OneHot", 0):
        depth = small_constant(node.inputs[1])
        return None if depth is None else int(depth.max())
    if not (node.op_type.startswith(("Gather", "Scatter")) and place == 1 and node.inputs[0] is not None):
        return None
    shape, axis = dims(node.inputs[0]) or [], node.attributes.get_int("axis", 0)
    if node.op_type == "GatherBlockQuantized":
        axis = node.attributes.get_int("gather_axis", 0)
    sizes = shape if node.op_type.endswith("ND") else shape[axis:][:1]
    return min((size for size in sizes if isinstance(size, int)), default=None)


def _where_defined(node: ir.Node, place: int) -> Interval | None:
    use, value = (operator_of(node), place), node.inputs[place]
    if use in _DIVISORS:
        return Interval(1, math.inf) if value and is_integer(value) else NOT_NEGATIVE
    if use == ("Pow", 0):
        exponent = small_constant(node.inputs[-1])
        return None if exponent is not None and (exponent % 1 == 0).all() and exponent.min() >= 0 else NOT_NEGATIVE
    return _DEFINED.get(use)


def _farthest(good: float, end: float, is_whole: bool, is_valid: Callable[[float], bool]) -> float:
    """Bisects between a valid number and the end of its type."""
    bad = end if is_whole else math.copysign(_FARTHEST_FLOAT, end)
    if is_valid(bad):
        return end
    for _ in range(_BISECTIONS):
        middle = (good + bad) // 2 if is_whole else (good + bad) / 2
        good, bad = (middle, bad) if is_valid(middle) else (good, middle)
    return good
