"""Values for an input of integers: over the whole range that the graph allows it, where its meaning is known."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx_ir as ir
from numpy.random import Generator

from npudoctor.graph.arrays import Array
from npudoctor.numerics.inputs.config import ModelConfig
from npudoctor.numerics.inputs.intervals import NOT_NEGATIVE, TRUTH, Interval
from npudoctor.numerics.inputs.ranges import CASTS, is_integer, operator_of, passes_on, small_constant, span
from npudoctor.numerics.inputs.reach import COMPARISONS, Reach, rows_of_table
from npudoctor.numerics.inputs.scaling import expected
from npudoctor.numerics.inputs.styles import Meaning, Odds, Recipe, Style, is_kept

_INT32_MAX = 2**31 - 1
_WIDEST = 2**62
_LARGEST_TABLE = 2**24
_SMALL = 1000
_SHORTEST_HASH = 32  # a remainder by less is more often that of a counter
_NOW = 1_790_000_000  # seconds since 1970
_MINUTE_TO_WEEK = (60, 3600, 86400, 604800)
_TICKS = (10**9, 10**6, 10**3, 1)  # in a second
_FORTNIGHT, _HALF_A_MINUTE = 14 * 86400, 30
_SPECIAL_TOKENS = 4  # a vocabulary's first: padding, start, end and unknown
_STEP_WORDS = {"t", "timestep", "timesteps", "step", "steps"}


def integer_recipe(reach: Reach, config: ModelConfig) -> Recipe:
    allowed = reach.allowed.within(NOT_NEGATIVE) or reach.allowed
    if allowed.high - allowed.low < _LARGEST_TABLE:
        return _tokens(reach, allowed, config)
    if reach.words >= {"input", "ids"} and (vocabulary := config.integer("vocab_size")):
        return _tokens(reach, Interval(0, vocabulary - 1), config)
    allowed = reach.without_overflow.within(Interval(0, _WIDEST)) or allowed
    if is_time_step(reach):
        return time_steps(reach, config)
    if not _is_free(reach):
        return _unknown(reach, allowed, [])
    if recipe := _time_stamps(reach, allowed) or _standardized(reach, allowed):
        return recipe
    if _is_folded(reach, allowed) and max(_periods(reach), default=0) >= _SHORTEST_HASH:
        return Recipe("numbers", [_every_magnitude(reach.shape, allowed, "likely")], allowed)
    wide = [_every_magnitude(reach.shape, allowed, "possible")] if _stays_whole(reach) else []
    if (marks := _landmarks(reach)) and (around := allowed.within(marks)):
        return Recipe("numbers", [Style(partial(_uniform, reach.shape, around)), *wide], around)
    if _stays_whole(reach) and (small := allowed.within(Interval(0, _SMALL))):
        return Recipe("numbers", [Style(partial(_uniform, reach.shape, small), "small integers"), *wide], small)
    larger = allowed.within(Interval(0, _SMALL)) or allowed
    return _unknown(reach, allowed, [Style(partial(_uniform, reach.shape, larger), "integers up to 1,000", "possible")])


def is_time_step(reach: Reach) -> bool:
    """One for each sample, by its name or because it is embedded in sines, as in a diffusion model."""
    is_embedded = any(node.op_type in ("Sin", "Cos") for node, _ in reach.uses)
    if is_integer(reach.value):
        return (is_embedded or bool(reach.words & {"timestep", "timesteps"})) and _is_free(reach)
    is_unscaled = reach.ranges(TRUTH).of(_first_sine(reach)).magnitude <= 1  # else it is a fraction, scaled here
    return is_embedded and is_unscaled and math.prod(reach.shape[1:]) == 1 and bool(reach.words & _STEP_WORDS)


def time_steps(reach: Reach, config: ModelConfig) -> Recipe:
    steps = Interval(0, (config.integer("num_train_timesteps") or _SMALL) - 1)
    return _between("time steps", reach.shape, reach.allowed.within(steps) or steps)


def _first_sine(reach: Reach) -> ir.Value | None:
    return next((node.inputs[0] for node, _ in reach.uses if node.op_type in ("Sin", "Cos")), None)


def _between(meaning: Meaning, shape: tuple[int, ...], values: Interval) -> Recipe:
    return Recipe(meaning, [Style(partial(_uniform, shape, values))], values)


def _uniform(shape: tuple[int, ...], values: Interval, random: Generator, number: int) -> Array:
    """Faults sit at the ends, so the feeds take turns to hold the last value and the first."""
    drawn = random.integers(int(values.low), int(values.high), shape, endpoint=True)
    if drawn.size > 1 or (drawn.size and number % 4 in (0, 3)):
        drawn.flat[0] = values.low if number % 2 else values.high
    return drawn


def _every_magnitude(shape: tuple[int, ...], allowed: Interval, odds: Odds) -> Style:
    def draw(random: Generator, number: int) -> Array:
        bits = int(allowed.high).bit_length()
        shifts = random.integers(0, bits if math.prod(shape) > 1 else 1 + bits // 3, shape)
        return np.asarray(np.maximum(_uniform(shape, allowed, random, 0) >> shifts, int(allowed.low)))

    return Style(draw, "integers past 2^31" if allowed.high > _INT32_MAX else "large integers", odds)


def _tokens(reach: Reach, allowed: Interval, config: ModelConfig) -> Recipe:
    shape = reach.shape
    if reach.words & {"position", "positions"} and shape:
        places = int(allowed.low) + np.arange(shape[-1]) % int(allowed.high - allowed.low + 1)
        return Recipe("numbers", [Style(lambda random, number: np.broadcast_to(places, shape))], allowed)
    if len(shape) < 2 or not reach.words & {"ids", "tokens", "token"}:
        return _between("numbers", shape, allowed)
    padding = config.integer("pad_token_id") if "type" not in reach.words else None
    padding = padding if padding is not None and allowed.low <= padding <= allowed.high else int(allowed.low)

    def draw(random: Generator, number: int) -> Array:
        tokens = _uniform(shape, allowed, random, number)
        if number % 2 == 0 and shape[-1] >= 2 * _SPECIAL_TOKENS:  # their rows are often far larger than the others
            middle = shape[-1] // 2
            tokens[..., middle : middle + _SPECIAL_TOKENS] = np.minimum(
                allowed.low + np.arange(_SPECIAL_TOKENS), allowed.high
            )
        return np.where(is_kept(shape, number), tokens, padding)

    return Recipe("tokens", [Style(draw)], allowed)


def _unknown(reach: Reach, allowed: Interval, others: list[Style]) -> Recipe:
    values = allowed.within(Interval(allowed.low, allowed.low + 1)) or allowed
    return Recipe("unknown", [Style(partial(_uniform, reach.shape, values), "integers of 0 and 1"), *others], values)


def _ends(reach: Reach) -> Iterator[tuple[ir.Node, int, ir.Value]]:
    """The uses at which integer arithmetic ends, each with the integer that it reads."""
    for node, place in reach.uses:
        value = node.inputs[place]
        if value is not None and is_integer(value) and not (passes_on(node, place) and is_integer(node.outputs[0])):
            yield node, place, value


def _is_free(reach: Reach) -> bool:
    """Whether it sets no size, and picks from no table that it may overrun."""
    ranges = reach.ranges(reach.without_overflow.within(NOT_NEGATIVE) or reach.allowed)
    for node, place, value in _ends(reach):
        if rows := rows_of_table(node, place):
            if not Interval(-rows, rows - 1).holds(ranges.of(value)):
                return False
        elif operator_of(node) not in (*CASTS, *COMPARISONS, "Shape"):
            return False
    return True


def _stays_whole(reach: Reach) -> bool:
    """Whether it is computed with as an integer. One that is only compared names a class, and has few values."""
    ends = {operator_of(node) for node, _, _ in _ends(reach)}
    return ends.isdisjoint(CASTS) and not (ends and ends <= {*COMPARISONS, "Shape"})


def _is_folded(reach: Reach, allowed: Interval) -> bool:
    """Whether the graph brings any value down to a small one before it uses it."""
    ranges = reach.ranges(allowed)
    used = [value for node, _, value in _ends(reach) if operator_of(node) not in (*COMPARISONS, "Shape")]
    used += [
        node.outputs[0] for node, _ in reach.uses if is_integer(node.outputs[0]) and node.outputs[0].is_graph_output()
    ]
    return bool(used) and all(ranges.of(value).magnitude < _LARGEST_TABLE for value in used)


def _periods(reach: Reach) -> list[int]:
    """What it is divided by, in all, at each division or remainder."""
    divided, periods = {reach.value: 1}, []
    for node, place in reach.uses:
        before = divided.get(node.inputs[place] or reach.value, 1)
        divides = operator_of(node) in ("Div", "Mod") and place == 0
        divisor = small_constant(node.inputs[1]) if divides else None
        if divisor is not None and 1 < divisor.max() < _WIDEST:
            periods.append(before * int(divisor.max()))
            before = periods[-1] if operator_of(node) == "Div" else before
        divided.setdefault(node.outputs[0], before)
    return periods


def _time_stamps(reach: Reach, allowed: Interval) -> Recipe | None:
    periods = _periods(reach)
    is_named = reach.words & {"timestamp", "timestamps", "stamp", "stamps", "epoch"}
    spans = _MINUTE_TO_WEEK if is_named or "time" in reach.words else _MINUTE_TO_WEEK[1:]
    ticks = next((ticks for ticks in _TICKS if any(ticks * span in periods for span in spans)), None)
    if ticks is None and not is_named:
        return None
    ticks = ticks or (1000 if allowed.high > _INT32_MAX else 1)
    is_folded = _is_folded(reach, allowed)
    stamps = Interval(_NOW * ticks, (_NOW + (_FORTNIGHT if is_folded else _HALF_A_MINUTE)) * ticks)
    reaches_floats = (
        reach.ranges(stamps).of(value).low for node, _, value in _ends(reach) if operator_of(node) in CASTS
    )
    if not allowed.holds(stamps) or (not periods and any(low > _LARGEST_TABLE for low in reaches_floats)):
        return None  # the graph would take their size as it is, so they count from a later start

    def draw(random: Generator, number: int) -> Array:
        drawn = _uniform(reach.shape, stamps, random, 1)
        return np.sort(drawn) if drawn.size > 1 else random.integers(int(stamps.low), int(stamps.high), reach.shape)

    wide = (
        [_every_magnitude(reach.shape, allowed, "possible")]
        if is_folded and stamps.high < _INT32_MAX < allowed.high
        else []
    )
    return Recipe("time stamps", [Style(draw, "time stamps of today"), *wide], stamps)


def _standardized(reach: Reach, allowed: Interval) -> Recipe | None:
    steps = expected(reach.value, reach.shape)
    ends = Interval(np.min(steps.centre - 2 * steps.spread).item(), np.max(steps.centre + 2 * steps.spread).item())
    if not steps.is_telling or not (values := allowed.within(ends)):
        return None

    def draw(random: Generator, number: int) -> Array:
        return np.asarray(np.clip(steps.centre + steps.spread * random.uniform(-2, 2, reach.shape), *values))

    return Recipe("numbers", [Style(draw)], values)


def _landmarks(reach: Reach) -> Interval | None:
    """A range a little wider than that of the constants which it is compared with, or clipped to."""
    marking = [node for node, _ in reach.direct_uses if operator_of(node) in (*COMPARISONS, "Clip", "Min", "Max")]
    marks = [span(found) for node in marking for found in map(small_constant, node.inputs) if found is not None]
    ends = [int(end) for mark in marks for end in mark if abs(end) < _WIDEST]
    if max(ends, default=0) <= 1:
        return None
    low, high = min(ends), max(ends)
    if all(operator_of(node) == "Equal" for node in marking) and low != high:  # these are its classes
        return Interval(low, high)
    margin = 1 + ((high - low) or high) // 4
    return Interval(low - margin if low != high else 0, high + margin)
