"""The places that are likely to do harm, going by the ranges and by the error of each layer."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple

import onnx_ir as ir

from npudoctor.graph.queries import reads
from npudoctor.precision.arithmetic import LARGEST, SMALLEST_NORMAL, Arithmetic
from npudoctor.precision.emulation import Place
from npudoctor.precision.inside import sum_name
from npudoctor.precision.masks import masks_of
from npudoctor.precision.patterns import NORMS, epsilon_of
from npudoctor.precision.ranges import UNSEEN, Ranges
from npudoctor.precision.twin import Twin

How = Literal["overflow", "underflow", "rounding"]
_MOST_AMPLIFIERS = 6
_AMPLIFIES = 4
_ONE_ROUNDING = 2.0**-12
_MOSTLY_LOST = 2.0**-20


class Suspect(NamedTuple):
    how: How
    origin: Place
    size: float = 0
    heirs: Collection[Place] = ()  # those that are made from it, and out of range too


def out_of_range(twin: Twin, places: Collection[Place], ranges: Ranges, arithmetic: Arithmetic) -> Iterator[Suspect]:
    seen = {value: ranges.get(name, UNSEEN) for value, name in twin.names.items()}
    large = {value: size.peak for value, size in seen.items() if size.peak > LARGEST}
    for mask in masks_of(twin.model):
        if mask.size >= LARGEST:
            large = dict.fromkeys(mask.carriers & twin.names.keys(), mask.size) | large
    floor = max(SMALLEST_NORMAL, arithmetic.least_under_root)
    small = {value: size.least for value, size in seen.items() if 0 < size.least < floor and value not in large}
    lost = {value: size for value, size in small.items() if size < _MOSTLY_LOST}
    yield from _by_origin(twin, places, "overflow", large)
    yield from _by_origin(twin, places, "underflow", lost)
    for value, name in twin.names.items():
        if Place(name) in places and value in small and value not in lost:
            yield Suspect("underflow", Place(name), small[value])
        if (within := Place(name, is_inside=True)) in places and (node := value.producer()):
            if (total := ranges.get(sum_name(name), UNSEEN).peak) > LARGEST:
                yield Suspect("overflow", within, total)
            elif node.op_type in NORMS and (epsilon := epsilon_of(node) or 0) < SMALLEST_NORMAL:
                yield Suspect("underflow", within, epsilon)


def amplifiers(twin: Twin, places: Collection[Place], errors: Mapping[str, float]) -> list[Suspect]:
    """Where an error leaps, digits were lost just before: the node cancels the leading ones, or is steep there."""

    def worst_of(values: Collection[ir.Value]) -> float:
        return max((errors.get(twin.names.get(value, ""), 0) for value in values), default=0)

    after = {node: worst_of(node.outputs) for node in twin.labels}
    leaps = [node for node in after if after[node] > _AMPLIFIES * max(worst_of(reads(node)), _ONE_ROUNDING)]
    worst = sorted(leaps, key=lambda node: -after[node])[:_MOST_AMPLIFIERS]
    before = dict.fromkeys(Place(twin.names.get(value, "")) for node in worst for value in reads(node))
    return [Suspect("rounding", place) for place in before if place in places]


def _by_origin(twin: Twin, places: Collection[Place], how: How, sizes: Mapping[ir.Value, float]) -> Iterator[Suspect]:
    heirs: dict[ir.Value, set[ir.Value]] = {}
    inheriting: set[ir.Value] = set()
    for value, name in twin.names.items():
        if value in sizes and Place(name) in places and value not in inheriting:
            heirs[value], waiting = set(), [value]
            while waiting:
                made = {result for node in waiting.pop().consumers() for result in node.outputs if result in sizes}
                waiting += made - heirs[value]
                heirs[value] |= made
            inheriting |= heirs[value]
    for origin, made in heirs.items():
        if origin not in inheriting:
            others = (Place(twin.names[value]) for value in made)
            yield Suspect(how, Place(twin.names[origin]), sizes[origin], [place for place in others if place in places])
