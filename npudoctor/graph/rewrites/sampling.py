"""GridSample by its definition."""

import functools
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npudoctor.graph.rewrites.formulas import Term, float_term, integers, term
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, require
from npudoctor.graph.rewrites.taps import cubic, folded_back

family = Family()

_LONGEST_SIDE = 2**11  # FP16 cannot tell whole numbers apart beyond


class _Neighbour(NamedTuple):
    """Along one axis, for each point of the grid."""

    place: Term
    weight: Term
    is_outside: Term | None  # for padding with zeros


@family.respells("GridSample", "{op} as a weighted sum of Gathers")
def _as_gathers(s: Site) -> ir.Value:
    x, (batch, channels, *sides) = float_term(s), s.sizes()
    points = s.sizes(s.input(1))[1:-1]
    require(max(sides) <= _LONGEST_SIDE and len(points) == len(sides) <= 3)
    grid = term(s, 1).reshape([batch, -1, len(sides)])
    by_axis = [_neighbours(s, grid.pick(len(sides) - 1 - axis, 2), side) for axis, side in enumerate(sides)]
    rows = x.reshape([batch, channels, -1]).apply("Transpose", perm=[0, 2, 1]).reshape([-1, channels])
    parts = []
    for corner in itertools.product(*by_axis):
        row = integers(s, np.arange(batch)[:, np.newaxis])
        for neighbour, side in zip(corner, sides, strict=True):
            row = row * side + neighbour.place
        part = rows.pick(row)
        if outside := [neighbour.is_outside for neighbour in corner if neighbour.is_outside]:
            part = part.unless(functools.reduce(operator.or_, outside).reshape([batch, -1, 1]), 0)
        if s.attribute("mode") != "nearest":
            weight = math.prod((neighbour.weight for neighbour in corner[1:]), start=corner[0].weight)
            part = part * weight.cast(x.dtype).reshape([batch, -1, 1])
        parts.append(part)
    return sum(parts[1:], parts[0]).apply("Transpose", perm=[0, 2, 1]).reshape([batch, channels, *points]).value


def _neighbours(s: Site, coordinate: Term, side: int) -> list[_Neighbour]:
    mode, padding = s.attribute("mode", "linear").removeprefix("bi"), s.attribute("padding_mode", "zeros")
    corners = s.attribute("align_corners", 0)
    require(mode != "cubic" or padding != "border")  # runtimes disagree on whether to clamp the point or its neighbours
    x = (coordinate + 1) / 2 * (side - 1) if corners else ((coordinate + 1) * side - 1) / 2
    if padding != "reflection":
        x = x.clip(-4, side + 3)  # all is alike further out, where a place might not fit in an integer
    first = x.apply("Round" if mode == "nearest" else "Floor")
    found = []
    for step in {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}[mode]:
        place, distance = first.cast(ir.DataType.INT64) + step, abs(x - first - step)
        is_outside = (place < 0) | (place > side - 1) if padding == "zeros" else None
        beyond = "edge" if padding != "reflection" else "reflect" if corners else "symmetric"
        weight = cubic(distance, -0.75) if mode == "cubic" else 1 - distance
        found.append(_Neighbour(folded_back(place, integers(s, side), beyond), weight, is_outside))
    return found
