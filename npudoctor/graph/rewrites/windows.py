"""Rewrites that spell out the padding of convolutions and pools."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, require

family = Family()

_CONVOLUTIONS = ("Conv", "ConvInteger")
_POOLS = ("MaxPool", "AveragePool", "LpPool")


class Window(NamedTuple):
    """How a window moves along one axis."""

    axis: int
    taps: int
    span: int  # with the gaps of a dilation
    stride: int
    before: int  # the pads
    after: int

    @property
    def dilation(self) -> int:
        return (self.span - 1) // (self.taps - 1) if self.taps > 1 else 1

    def fits(self, s: Site) -> int:
        """How many whole windows fit."""
        return (self.before + s.size(self.axis) + self.after - self.span) // self.stride + 1


@family.respells((*_CONVOLUTIONS, *_POOLS), "{op} with explicit pads in place of auto_pad")
def _explicit_pads(s: Site) -> ir.Value:
    require(s.attribute("auto_pad", "NOTSET") != "NOTSET")
    windows = padded_windows(s)
    pads = [window.before for window in windows] + [window.after for window in windows]
    return s.again(*s.node.inputs, auto_pad=None, pads=pads)


@family.respells(_POOLS, "{op} with explicit pads in place of ceil_mode")
def _without_ceil_mode(s: Site) -> ir.Value:
    require(not _divisor_is_disputed(s))
    return _overhang_as_pads(s, s.x, _windows(s))


# A last window may hang over the pads. Runtimes disagree on whether that part counts, so there is a spelling for each
# reading, and the comparison with the original decides.
@family.respells("AveragePool", "{op} with explicit pads, divided by the whole window")
def _overhang_counted(s: Site) -> ir.Value:
    require(_divisor_is_disputed(s))
    return _overhang_as_pads(s, s.x, _windows(s))


@family.respells("AveragePool", "{op} with explicit pads, divided by no more than the padded input as in PyTorch")
def _overhang_not_counted(s: Site) -> ir.Value:
    require(_divisor_is_disputed(s))
    bare = [window._replace(before=0, after=0) for window in _windows(s)]
    return _overhang_as_pads(s, _padded_with_zeros(s, _windows(s)), bare, count_include_pad=0)


def _divisor_is_disputed(s: Site) -> bool:
    return any(_overhangs(s)) and bool(s.attribute("count_include_pad"))


def _overhangs(s: Site) -> list[int]:
    require(s.attribute("ceil_mode") and s.attribute("auto_pad", "NOTSET") == "NOTSET")
    return [
        max(0, (_window_count(s, w) - 1) * w.stride + w.span - (w.before + s.size(w.axis) + w.after))
        for w in _windows(s)
    ]


def _overhang_as_pads(s: Site, x: ir.Value, windows: list[Window], **changes: int) -> ir.Value:
    afters = [window.after + overhang for window, overhang in zip(windows, _overhangs(s), strict=True)]
    require(all(after < window.taps for window, after in zip(windows, afters, strict=True)))
    pooled = s.again(x, ceil_mode=None, pads=[window.before for window in windows] + afters, **changes)
    counts = [_window_count(s, window) for window in _windows(s)]
    pooled.shape = ir.Shape([*s.shape()[:2], *counts])  # before operator set 22, ONNX's inference may count one more
    return pooled


def padded_windows(s: Site) -> list[Window]:
    """Returns the node's windows, with any auto_pad worked out."""
    mode, windows = s.attribute("auto_pad", "NOTSET"), []
    for window in _windows(s):
        if mode != "NOTSET":
            total = 0 if mode == "VALID" else _padding_to_keep_size(s, window)
            before = total - total // 2 if mode == "SAME_LOWER" else total // 2
            window = window._replace(before=before, after=total - before)
        windows.append(window)
    return windows


def averaged_places(s: Site) -> Iterator[tuple[int, Array, Array]]:
    """Yields each axis of an AveragePool, with the places that each window covers and their weights."""
    rounds_up = s.attribute("ceil_mode") and s.attribute("auto_pad", "NOTSET") == "NOTSET"
    require(not rounds_up or not _divisor_is_disputed(s))
    for window in padded_windows(s):
        size, count = s.size(window.axis), _window_count(s, window) if rounds_up else window.fits(s)
        starts = np.arange(count)[:, np.newaxis] * window.stride - window.before
        places = starts + np.arange(window.taps) * window.dilation
        inside = (places >= 0) & (places < size)
        require(inside.any(1).all())
        divisor = window.taps if s.attribute("count_include_pad") else inside.sum(1, keepdims=True)
        yield window.axis, places.clip(0, size - 1), inside / divisor


def _windows(s: Site) -> list[Window]:
    kernel = s.attribute("kernel_shape") or s.sizes(s.input(1))[2:]
    count = len(kernel)
    strides, dilations = s.attribute("strides", [1] * count), s.attribute("dilations", [1] * count)
    pads = s.attribute("pads", [0] * 2 * count)
    require(len(strides) == len(dilations) == count and len(pads) == 2 * count and min(strides) > 0)
    return [
        Window(2 + i, taps, (taps - 1) * dilations[i] + 1, strides[i], pads[i], pads[count + i])
        for i, taps in enumerate(kernel)
    ]


def _padding_to_keep_size(s: Site, window: Window) -> int:
    total = window.span - 1
    if window.stride > 1:
        total -= (s.size(window.axis) - 1) % window.stride
    if s.node.op_type in _POOLS:
        require(window.span == window.taps)  # runtimes disagree on a dilated pool
    require(total >= -1)  # and on whether padding can be negative
    return max(0, total)


def _window_count(s: Site, window: Window) -> int:
    """Rounds up, but leaves out a last window that would start beyond the data."""
    start_of_pads = window.before + s.size(window.axis)
    steps = -((window.span - start_of_pads - window.after) // window.stride)
    return steps + 1 if steps * window.stride < start_of_pads else steps


def _padded_with_zeros(s: Site, windows: list[Window]) -> ir.Value:
    pads = [0, 0, *(window.before for window in windows), 0, 0, *(window.after for window in windows)]
    return s.pad(s.x, pads) if any(pads) else s.x
