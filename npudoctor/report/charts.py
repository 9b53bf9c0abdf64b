"""The geometry of the page's drawings. The template turns it into SVG."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from npudoctor.core.records import Headroom, Operator
from npudoctor.core.trial import Trial
from npudoctor.precision.arithmetic import LARGEST, SMALLEST_NORMAL

WIDTH, HEIGHT = 820, 150
BOX_WIDTH, BOX_HEIGHT = 250, 56
_GAP = 28
_LEAST_ERROR, _MOST_ERROR = -4, 1  # powers of ten: from 0.01% to 1000%
_ERROR_TICKS = [
    (f"{100 * 10.0**power:g}%", HEIGHT * (_MOST_ERROR - power) / (_MOST_ERROR - _LEAST_ERROR))
    for power in range(_LEAST_ERROR, _MOST_ERROR)
]


@dataclass
class Drawing:
    boxes: list[tuple[Operator, float, float]]
    edges: list[tuple[float, float, float, float]]
    width: float
    height: float


@dataclass
class Timeline:
    memory: str  # SVG points
    cpu: str
    peak_mb: float
    peak_cores: float
    stages: list[tuple[str, float, float]]  # name, left, width


@dataclass
class Band:
    """One model's layers, as SVG points."""

    title: str
    peaks: str
    area: str  # from each layer's peak down to its typical value
    errors: str


@dataclass
class Ranges:
    bands: list[Band]
    ticks: list[tuple[str, float]]
    largest: float  # the heights of FP16's limits
    smallest: float
    error_ticks: list[tuple[str, float]]


@dataclass
class Errors:
    line: str
    ticks: list[tuple[str, float]]
    steepest: str  # the layer at which the error grows most


def drawing(operators: Sequence[Operator]) -> Drawing:
    """Each operator one row below the lowest that feeds it."""
    depths: list[int] = []
    for operator in operators:
        depths.append(max((depths[index] + 1 for index in operator.reads), default=0))
    width = max(map(depths.count, depths)) * (BOX_WIDTH + _GAP)
    boxes = []
    for index, (operator, depth) in enumerate(zip(operators, depths, strict=True)):
        left = (width - depths.count(depth) * (BOX_WIDTH + _GAP) + _GAP) / 2
        boxes.append(
            (operator, left + depths[:index].count(depth) * (BOX_WIDTH + _GAP), 2.0 + depth * (BOX_HEIGHT + _GAP))
        )
    edges = [
        (boxes[source][1] + BOX_WIDTH / 2, boxes[source][2] + BOX_HEIGHT, x + BOX_WIDTH / 2, y)
        for operator, x, y in boxes
        for source in operator.reads
    ]
    return Drawing(boxes, edges, width, (max(depths) + 1) * (BOX_HEIGHT + _GAP) - _GAP + 4)


def timeline(trial: Trial) -> Timeline | None:
    if len(trial.samples) < 2:
        return None
    times = [WIDTH * sample.seconds / trial.seconds for sample in trial.samples]
    memory = [sample.memory_mb for sample in trial.samples]
    steps = zip(trial.samples, trial.samples[1:], strict=False)
    cores = [max(b.cpu_seconds - a.cpu_seconds, 0) / max(b.seconds - a.seconds, 0.01) for a, b in steps]
    starts = [WIDTH * start / trial.seconds for _, start in trial.stages]
    stages = [
        (name, left, right - left)
        for (name, _), left, right in zip(trial.stages, starts, [*starts[1:], WIDTH], strict=False)
    ]
    return Timeline(
        _points(times, memory, 0, max(memory)),
        _points(times[1:], cores, 0, max(cores)),
        max(memory),
        max(cores),
        stages,
    )


def ranges(headrooms: Sequence[Headroom]) -> Ranges:
    """On a logarithmic scale. What lies beyond it is drawn at its edge."""
    largest = max(peak for headroom in headrooms for _, peak in headroom.layers)
    low, high = -6, min(max(6, math.ceil(math.log10(max(largest, 1)))), 12)

    def line(values: Sequence[float]) -> str:
        return _along(values, low, high)

    def height(value: float) -> float:
        return HEIGHT * (high - math.log10(value)) / (high - low)

    bands = []
    for headroom in headrooms:
        peaks, floor = line([peak for _, peak in headroom.layers]), line(headroom.typical).split()
        area = " ".join([peaks, *reversed(floor)]) if floor else ""
        bands.append(Band(_title(headroom), peaks, area, _error_line(headroom.errors)))
    ticks = [(f"{10.0**power:g}", height(10.0**power)) for power in range(low, high, 2 if high < 9 else 3)]
    return Ranges(bands, ticks, height(LARGEST), height(SMALLEST_NORMAL), _ERROR_TICKS)


def errors(layers: Sequence[tuple[str, float]]) -> Errors:
    before = itertools.accumulate([0.0, *(error for _, error in layers)], max)
    rises = [error - most for (_, error), most in zip(layers, before, strict=False)]
    return Errors(_error_line(layers), _ERROR_TICKS, layers[rises.index(max(rises))][0])


def _title(headroom: Headroom) -> str:
    if headroom.of:
        return "with the workaround"
    return "as given" if headroom.scale8 is None else "scale8 on" if headroom.scale8 else "scale8 off"


def _error_line(layers: Sequence[tuple[str, float]]) -> str:
    return _along([error for _, error in layers], _LEAST_ERROR, _MOST_ERROR)


def _along(values: Sequence[float], low: int, high: int) -> str:
    """Spreads the values over the width, each at the height of its power of ten."""
    places = [WIDTH * index / max(len(values) - 1, 1) for index in range(len(values))]
    return _points(places, [min(math.log10(max(value, 10.0**low)), high) for value in values], low, high)


def _points(places: Sequence[float], values: Sequence[float], low: float, high: float) -> str:
    span = max(high - low, 1e-9)
    return " ".join(
        f"{x:.1f},{HEIGHT * (1 - (value - low) / span):.1f}" for x, value in zip(places, values, strict=True)
    )
