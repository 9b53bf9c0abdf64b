"""Convolutions and pools over one or three axes, as ones over two, which are all that some devices have."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from npudoctor.graph.queries import constant_of
from npudoctor.graph.rewrites.formulas import Term, float_term, term
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, meets_a_step, require
from npudoctor.graph.rewrites.windows import Window, padded_windows

family = Family()

_POOLS = ("MaxPool", "AveragePool", "LpPool")
_BY_AXIS = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}


@family.respells(("Conv", "ConvTranspose", *_POOLS), "{op} over one axis as one over two")
def _line_as_plane(s: Site) -> ir.Value:
    require(s.rank() == 3)
    changes = {name: [idle, *s.attribute(name)] for name, idle in _BY_AXIS.items() if name in s.node.attributes}
    if pads := s.attribute("pads"):
        changes["pads"] = [0, pads[0], 0, pads[1]]
    planes = [_with_a_new_axis(s, value) for value in s.inputs[:2]]
    return s.editor.along("Squeeze", s.again(*planes, *s.inputs[2:], **changes), [2])


@family.respells(_POOLS, "{op} over three axes as two over two")
def _pool_in_two_steps(s: Site) -> ir.Value:
    """One pools each slice, and the other pools across the slices."""
    require(s.rank() == 5 and not s.attribute("ceil_mode") and (s.node.op_type == "MaxPool" or not meets_a_step(s.y)))
    (depth, *plane), (channels, slices, *sides) = padded_windows(s), map(s.size, range(1, 5))
    x, counts = term(s), [window.fits(s) for window in (depth, *plane)]
    each = x.like(s.again(x.reshape([0, channels * slices, *sides]).value, **_moving(s, plane)))
    still = Window(0, 1, 1, 1, 0, 0)
    across = s.again(each.reshape([0, channels, slices, counts[1] * counts[2]]).value, **_moving(s, [depth, still]))
    return s.reshape(across, [0, channels, *counts])


@family.respells("Conv", "{op} over three axes as one over two, with the kernel's depth among the channels")
def _conv_over_slices(s: Site) -> ir.Value:
    require(s.rank() == 5)
    (depth, *plane), (channels, slices, *sides) = padded_windows(s), map(s.size, range(1, 5))
    filters, each, taps, *kernel = s.sizes(s.input(1))
    x, count, gap = float_term(s), depth.fits(s), depth.dilation
    stack = x.reshape([0, channels, slices, math.prod(sides)])
    if depth.before or depth.after:
        stack = stack.like(s.pad(stack.value, [0, 0, depth.before, 0, 0, 0, depth.after, 0]))
    seen = stack.pick([at * depth.stride + tap * gap for tap in range(taps) for at in range(count)], 2)
    images = seen.reshape([0, channels * taps, count, math.prod(sides)]).apply("Transpose", perm=[0, 2, 1, 3])
    weights = _reshaped(s, term(s, 1), [filters, each * taps, *kernel])
    y = s.again(images.reshape([-1, channels * taps, *sides]).value, weights, *s.inputs[2:], **_moving(s, plane))
    counts = [window.fits(s) for window in plane]
    slices_of_y = x.like(y).reshape([-1, count, filters, counts[0] * counts[1]]).apply("Transpose", perm=[0, 2, 1, 3])
    return slices_of_y.reshape([0, filters, count, *counts]).value


@family.respells("ConvTranspose", "{op} as a Conv, on its input spread out with zeros")
def _spread_out(s: Site) -> ir.Value:
    require(s.attribute("auto_pad", "NOTSET") == "NOTSET" and not s.attribute("output_shape"))
    x, windows, groups = float_term(s), padded_windows(s), s.attribute("group", 1)
    channels, each, *kernel = s.sizes(s.input(1))
    for window in (window for window in windows if window.stride > 1):
        size, pads = s.size(window.axis), [0] * 2 * s.rank()
        pads[s.rank() + window.axis] = 1
        places = [size if at % window.stride else at // window.stride for at in range((size - 1) * window.stride + 1)]
        x = x.like(s.pad(x.value, pads)).pick(places, window.axis)
    extra = s.attribute("output_padding", [0] * len(windows))
    pads = [w.span - 1 - w.before for w in windows] + [
        w.span - 1 - w.after + e for w, e in zip(windows, extra, strict=True)
    ]
    require(min(pads) >= 0)
    weights = s.constant(1).reshape(groups, channels // groups, each, -1).swapaxes(1, 2)[..., ::-1]
    flipped = x.constant(weights.reshape(groups * each, channels // groups, *kernel).copy())
    dilations = [window.dilation for window in windows]
    return s.op("Conv", x.value, flipped.value, *s.inputs[2:], pads=pads, dilations=dilations, group=groups)


def _with_a_new_axis(s: Site, value: ir.Value) -> ir.Value:
    weight = constant_of(value)
    return s.editor.along("Unsqueeze", value, [2]) if weight is None else s.editor.constant(weight[:, :, None])


def _reshaped(s: Site, x: Term, shape: list[int]) -> ir.Value:
    """A weight stays one, as some devices take no other."""
    weight = constant_of(x.value)
    return (x.reshape(shape) if weight is None else x.constant(weight.reshape(shape))).value


def _moving(s: Site, windows: Sequence[Window]) -> dict[str, Any]:
    """The attributes for these windows."""
    return {
        "auto_pad": None,
        "kernel_shape": [window.taps for window in windows],
        "strides": [window.stride for window in windows],
        "dilations": [window.dilation for window in windows] if s.attribute("dilations") else None,
        "pads": [window.before for window in windows] + [window.after for window in windows],
    }
