"""Linear operators as Slices, Gathers or MatMuls."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.rewrites.formulas import LEAST_IN_FP16, Term, float_term, integers, term
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, given, require
from npudoctor.graph.rewrites.taps import TAPS_OF, Taps

family = Family()

_MOST_IN_A_TABLE = 2**22
_MOST_PIECES = 16
_REARRANGING = (
    *("DepthToSpace", "SpaceToDepth", "Transpose", "ReverseSequence", "CenterCropPad"),
    *("GatherElements", "GatherND", "Trilu"),
)


@family.respells(("Pad", "Tile"), "{op} as Slices and a Concat")
def _as_slices(s: Site) -> ir.Value:
    def joined(x: Term, taps: Taps) -> Term:
        places = _table(s, taps.places).reshape(-1)
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        require(taps.outside is None and len(runs) <= _MOST_PIECES)
        pieces = [s.editor.slice(x.value, taps.axis, int(run[0]), int(run[-1]) + 1) for run in runs]
        return x.like(s.op("Concat", *pieces, axis=taps.axis))

    return _axis_by_axis(s, joined)


@family.respells(("Resize", "AveragePool", "CumSum"), "{op} as a MatMul along each axis", needs_ranges=True)
def _as_products(s: Site) -> ir.Value:
    def product(x: Term, taps: Taps) -> Term:
        places = _table(s, taps.places)
        require(len(places) * s.size(taps.axis) <= _MOST_IN_A_TABLE)
        matrix = np.zeros((s.size(taps.axis), len(places)))
        weights = 1 if taps.weights is None else _table(s, taps.weights)
        np.add.at(matrix, (places, np.arange(len(places))[:, np.newaxis]), weights)
        return _times_along(x, matrix, taps.axis, s.rank())

    s.require_floats()
    s.require_finite(s.x)  # 0 times an infinity would spoil its whole row
    return _axis_by_axis(s, product)


@family.respells(("Resize", "AveragePool", "Pad", "Tile"), "{op} as Gathers along each axis")
def _as_gathers(s: Site) -> ir.Value:
    def gathered(x: Term, taps: Taps) -> Term:
        if taps.weights is None:
            return x.pick(_folded(s, taps.places.reshape([-1])), taps.axis)
        if s.foresight.of(taps.weights.value) is None:
            return _weighed_as_it_runs(s, x, taps.places, taps.weights, taps.axis)
        places, weights = _without_zeros(_table(s, taps.places), _table(s, taps.weights))
        require(places.shape[1] <= 2 * _MOST_PIECES)
        parts = [
            x.pick(column, taps.axis) * x.constant(factors.reshape(_along(s, taps.axis)))
            for column, factors in zip(places.T, weights.T, strict=True)
        ]
        return sum(parts[1:], parts[0])

    return _axis_by_axis(s, gathered)


@family.respells(_REARRANGING, "{op} as one Gather from its flattened input")
def _as_one_gather(s: Site) -> ir.Value:
    """The operator itself says where each number goes, when it is given their places. A 0 is one that it adds."""
    x, count = term(s), math.prod(s.sizes())
    require(count <= _MOST_IN_A_TABLE)
    numbered = integers(s, np.arange(1, count + 1).reshape(s.sizes()))
    places = given(s.foresight.of(s.again(numbered.value, *s.node.inputs[1:])))
    flat = x.reshape([-1])
    if not places.all():
        flat, places = x.constant([0]).apply("Concat", flat, axis=0), places + 1
    require(places.size)
    return flat.pick(integers(s, places.reshape(-1) - 1)).reshape(places.shape).value


@family.respells("DFT", "{op} as a MatMul")
def _fourier(s: Site) -> ir.Value:
    default = -2 if s.editor.opset >= 20 else 1
    return fourier_along(s, int(s.constant(2).item()) if s.has_input(2) else s.attribute("axis", default)).value


def fourier_along(s: Site, axis: int) -> Term:
    """Returns this DFT's result, were that its axis."""
    x, rank = float_term(s), s.rank()
    axis, size, parts = axis % rank, s.size(axis), s.size(-1)
    inverse, onesided = s.attribute("inverse", 0), s.attribute("onesided", 0)
    count = int(s.constant(1).item()) if s.has_input(1) else 2 * (size - 1) if inverse and onesided else size
    matrix = _fourier_matrix(size, parts, count, inverse, onesided)
    others = [other for other in range(rank - 1) if other != axis]
    rows = x.apply("Transpose", perm=[*others, axis, rank - 1]).reshape([0] * len(others) + [size * parts])
    y = rows.apply("MatMul", x.constant(matrix.reshape(size * parts, -1)))
    back = np.argsort([*others, axis, rank - 1]).tolist()
    return y.reshape([0] * len(others) + list(matrix.shape[2:])).apply("Transpose", perm=back)


@family.respells("STFT", "{op} as a Conv")
def _short_time_fourier(s: Site) -> ir.Value:
    x, parts = float_term(s), s.size(2)
    window = s.constant(2) if s.has_input(2) else np.ones(int(s.constant(3).item()))
    matrix = _fourier_matrix(len(window), parts, len(window), False, s.attribute("onesided", 1))
    filters = x.constant((matrix.reshape(len(window), parts, -1).T * window).copy())
    y = x.apply("Transpose", perm=[0, 2, 1]).apply("Conv", filters, strides=[int(s.constant(1).item())])
    return y.apply("Transpose", perm=[0, 2, 1]).reshape([0, 0, *matrix.shape[2:]]).value


def _fourier_matrix(size: int, parts: int, count: int, inverse: bool, onesided: bool) -> Array:
    """The transform of each real and imaginary unit: its axes are place and part of the input, then of the output."""
    require(0 < 4 * size * count <= 4 * _MOST_IN_A_TABLE and 1 / count >= LEAST_IN_FP16)
    units = np.eye(size)[:, np.newaxis] * np.array([1, 1j])[:parts, np.newaxis]
    if inverse and onesided:
        return np.fft.irfft(units, count)[..., np.newaxis]
    spectra = (np.fft.ifft if inverse else np.fft.fft)(units, count)[..., : count // 2 + 1 if onesided else count]
    return np.stack([spectra.real, spectra.imag], -1)


def _axis_by_axis(s: Site, along: Callable[[Term, Taps], Term]) -> ir.Value:
    x, every = term(s), list(TAPS_OF[s.node.op_type](s))
    require(every)
    for taps in every:
        x = along(x, taps._replace(axis=taps.axis % s.rank()))
    for taps in every:  # last, so that no filler is blended with its neighbours
        if taps.outside and taps.filler:
            x = x.unless(_folded(s, taps.outside.reshape(_along(s, taps.axis))), taps.filler)
    return x.value


def _times_along(x: Term, matrix: Array, axis: int, rank: int) -> Term:
    if axis == rank - 1:
        return x.apply("MatMul", x.constant(matrix))
    if axis == rank - 2:
        return x.constant(matrix.T.copy()).apply("MatMul", x)
    swap = [rank - 1 if other == axis else axis if other == rank - 1 else other for other in range(rank)]
    return x.apply("Transpose", perm=swap).apply("MatMul", x.constant(matrix)).apply("Transpose", perm=swap)


def _weighed_as_it_runs(s: Site, x: Term, places: Term, weights: Term, axis: int) -> Term:
    weights = weights.reshape([0, 0] + [1] * (s.rank() - 1 - axis))
    terms = x.pick(places, axis).unless(weights.test("Equal", 0), 0) * weights
    return terms.along("ReduceSum", [axis + 1], keepdims=0)


def _without_zeros(places: Array, weights: Array) -> tuple[Array, Array]:
    """Shares out each row's largest term in place of those of no weight, as 0 times an infinity is NaN."""
    used = weights.any(0)
    places, weights = places[:, used], weights[:, used]
    largest = np.abs(weights).argmax(1)[:, np.newaxis]
    shared = (weights == 0) | (np.arange(weights.shape[1]) == largest)
    order = np.cumsum(shared, 1)
    share = 0.5 ** np.minimum(order, order[:, -1:] - 1)  # a half, a quarter and so on, which round nothing
    return (
        np.where(shared, np.take_along_axis(places, largest, 1), places),
        np.where(shared, share * np.take_along_axis(weights, largest, 1), weights).astype(weights.dtype),
    )


def _along(s: Site, axis: int) -> list[int]:
    return [-1] + [1] * (s.rank() - 1 - axis % s.rank())


def _table(s: Site, numbers: Term) -> Array:
    table = given(s.foresight.of(numbers.value))
    require(table.size)
    return table


def _folded(s: Site, numbers: Term) -> Term:
    known = s.foresight.of(numbers.value)
    return numbers if known is None else numbers.constant(known)
