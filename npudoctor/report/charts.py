"""The geometry of the page's drawings. The template turns it into SVG."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from npudoctor.core.records import Headroom, Operator
from npudoctor.core.trial import Trial
from npudoctor.numerics.headroom import FP16_MAX

WIDTH, HEIGHT = 820, 150
BOX_WIDTH, BOX_HEIGHT = 250, 56
_GAP = 28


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
class Peaks:
    lines: list[tuple[Headroom, str]]
    ticks: list[tuple[str, float]]
    limit: float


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


def peaks(headrooms: Sequence[Headroom]) -> Peaks:
    """On a logarithmic scale."""
    low = -2
    high = max(5, math.ceil(math.log10(max(max(peak, 1) for h in headrooms for _, peak in h.layers))))

    def height(power: float) -> float:
        return HEIGHT * (high - power) / (high - low)

    lines = []
    for headroom in headrooms:
        places = [WIDTH * index / max(len(headroom.layers) - 1, 1) for index in range(len(headroom.layers))]
        powers = [math.log10(max(peak, 10.0**low)) for _, peak in headroom.layers]
        lines.append((headroom, _points(places, powers, low, high)))
    ticks = [(f"{10.0**power:g}", height(power)) for power in range(low, high, max(2, (high - low) // 4))]
    return Peaks(lines, ticks, height(math.log10(FP16_MAX)))


def errors(layers: Sequence[tuple[str, float]]) -> Errors:
    """On a logarithmic scale, from 0.01% to 1000%."""
    low, high = -4, 1
    powers = [min(math.log10(max(error, 10.0**low)), high) for _, error in layers]
    places = [WIDTH * index / max(len(layers) - 1, 1) for index in range(len(layers))]
    before = itertools.accumulate([0.0, *(error for _, error in layers)], max)
    rises = [error - most for (_, error), most in zip(layers, before, strict=False)]
    ticks = [(f"{100 * 10.0**power:g}%", HEIGHT * (high - power) / (high - low)) for power in range(low, high)]
    return Errors(_points(places, powers, low, high), ticks, layers[rises.index(max(rises))][0])


def _points(places: Sequence[float], values: Sequence[float], low: float, high: float) -> str:
    span = max(high - low, 1e-9)
    return " ".join(
        f"{x:.1f},{HEIGHT * (1 - (value - low) / span):.1f}" for x, value in zip(places, values, strict=True)
    )
