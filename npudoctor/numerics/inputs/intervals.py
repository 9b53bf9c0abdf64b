"""The least and the greatest number that a tensor can hold, and what each operator makes of them."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Interval(NamedTuple):
    """Both ends belong to it. Those of integers are Python's integers, which neither round nor wrap."""

    low: float
    high: float

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def holds(self, other: "Interval") -> bool:
        return self.low <= other.low and other.high <= self.high

    def within(self, other: "Interval") -> "Interval | None":
        """Returns what both hold, if anything."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Interval(low, high) if low <= high else None


ANY = Interval(-math.inf, math.inf)
NOT_NEGATIVE = Interval(0, math.inf)
TRUTH = Interval(0, 1)
_LARGEST_EXPONENT = 700  # of e, in a Python float
_LARGEST_POWER = 8


def point(number: float) -> Interval:
    return Interval(number, number)


def hull(intervals: Iterable[Interval]) -> Interval:
    lows, highs = zip(*intervals, strict=True)
    return Interval(min(lows), max(highs))


def _corners(combine: Callable[[float, float], float], first: Interval, second: Interval) -> Interval:
    results = [combine(one, other) for one, other in itertools.product(first, second)]
    return ANY if any(result != result for result in results) else Interval(min(results), max(results))


def add(first: Interval, second: Interval) -> Interval:
    return _corners(lambda one, other: one + other, first, second)


def negate(only: Interval) -> Interval:
    return Interval(-only.high, -only.low)


def subtract(first: Interval, second: Interval) -> Interval:
    return add(first, negate(second))


def multiply(first: Interval, second: Interval) -> Interval:
    return _corners(lambda one, other: one * other if one and other else 0, first, second)


def divide(first: Interval, second: Interval) -> Interval:
    return ANY if second.holds(point(0)) else _corners(lambda one, other: one / other, first, second)


def divide_integers(first: Interval, second: Interval) -> Interval:
    """Rounds towards zero, as ONNX does."""
    if second.holds(point(0)) or math.inf in (first.magnitude, second.magnitude):
        return divide(first, second)
    return _corners(lambda one, other: abs(one) // abs(other) * (1 if one * other > 0 else -1), first, second)


def remainder(first: Interval, second: Interval, is_integer: bool) -> Interval:
    """Holds for either rule about its sign."""
    most = second.magnitude - is_integer
    if first.low >= 0 and second.low >= 0:
        return Interval(0, min(first.high, most))
    return Interval(-most, most)


def absolute(only: Interval) -> Interval:
    return Interval(max(only.low, -only.high, 0), only.magnitude)


def power(base: Interval, exponent: Interval) -> Interval:
    if exponent.low != exponent.high or not 0 < exponent.low <= _LARGEST_POWER:
        return NOT_NEGATIVE if base.low >= 0 else ANY
    if exponent.low % 1:
        return Interval(*(min(max(end, 0), 1e30) ** exponent.low for end in base))
    ends = base if exponent.low % 2 else absolute(base)
    return Interval(*(math.prod([end] * int(exponent.low)) for end in ends))


def maximum(*intervals: Interval) -> Interval:
    return Interval(*map(max, zip(*intervals, strict=True)))


def minimum(*intervals: Interval) -> Interval:
    return Interval(*map(min, zip(*intervals, strict=True)))


def less(first: Interval, second: Interval) -> Interval:
    return Interval(int(first.high < second.low), int(first.low < second.high))


def equal(first: Interval, second: Interval) -> Interval:
    return Interval(int(first == second and first.low == first.high), int(first.within(second) is not None))


def opposite(truth: Interval) -> Interval:
    return Interval(1 - truth.high, 1 - truth.low)


def truncate(only: Interval) -> Interval:
    return _rising(math.trunc)(only)


def _rising(function: Callable[[float], float]) -> Callable[[Interval], Interval]:
    return lambda only: Interval(*(end if math.isinf(end) else function(end) for end in only))


def _between(low: float, high: float) -> Callable[..., Interval]:
    return lambda *operands: Interval(low, high)


def _bitwise_and(first: Interval, second: Interval) -> Interval:
    return Interval(0, min((side.high for side in (first, second) if side.low >= 0), default=math.inf))


def _bitwise_or(first: Interval, second: Interval) -> Interval:
    largest = max(first.high, second.high)
    return (
        ANY
        if min(first.low, second.low) < 0 or largest == math.inf
        else Interval(0, 2 ** int(largest).bit_length() - 1)
    )


# The operators that need nothing but the interval of each input.
RULES: dict[str, Callable[..., Interval]] = {
    "Add": add,
    "Sub": subtract,
    "Mul": multiply,
    "Div": divide,
    "Neg": negate,
    "Abs": absolute,
    "Pow": power,
    "Max": maximum,
    "Min": minimum,
    "Concat": lambda *parts: hull(parts),
    "Relu": lambda only: maximum(only, point(0)),
    "Reciprocal": lambda only: divide(point(1), only),
    "Sqrt": lambda only: power(only, point(0.5)),
    "Exp": lambda only: Interval(*(math.exp(end) if end < _LARGEST_EXPONENT else math.inf for end in only)),
    "Log": lambda only: Interval(*(math.log(end) if end > 0 else -math.inf for end in only)),
    "Floor": _rising(math.floor),
    "Ceil": _rising(math.ceil),
    "Round": _rising(round),
    "Less": less,
    "Greater": lambda first, second: less(second, first),
    "GreaterOrEqual": lambda first, second: opposite(less(first, second)),
    "LessOrEqual": lambda first, second: opposite(less(second, first)),
    "Equal": equal,
    "Not": opposite,
    "And": minimum,
    "Or": maximum,
    "BitwiseAnd": _bitwise_and,
    "BitwiseOr": _bitwise_or,
    "BitwiseXor": _bitwise_or,
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax"), _between(0, 1)),
    **dict.fromkeys(("Tanh", "Sin", "Cos", "Erf", "Sign"), _between(-1, 1)),
}
