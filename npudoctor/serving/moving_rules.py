"""Makes the nodes that only move values move the real ones, wherever the padding has put them.

Where a node counts places from the true end, the prelude applies it to the places, and a Gather does the moving.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from npudoctor.graph.axes import argument, optional_input, pads_of, sliced_axes
from npudoctor.graph.queries import constant_of
from npudoctor.serving.masker import Masker
from npudoctor.serving.obstacles import Unservable

Names = Collection[str | None]

_SIZES_INPUT = 3  # of a Resize


def move_real_values(masker: Masker, node: ir.Node, late: Names) -> None:
    """`late` are the values that the prelude cannot know."""
    source = node.inputs[0]
    assert source is not None
    match node.op_type:
        case "Reshape" | "Expand" if constant_of(node.inputs[1]) is None:
            node.replace_input_with(1, masker.compiled_shape(masker.shape(node.outputs[0])))
        case "Tile":
            _tile(masker, node, source)
        case "Slice":
            _slice(masker, node, source)
        case "Pad":
            _pad(masker, node, source)
        case "Gather":
            _gather(masker, node, source, late)
        case "GatherElements" | "GatherND" | "Trilu":
            masker.require_front(node, source, masker.padded_axes(source))
        case "Split":
            _split(masker, node, source)
        case "Resize" | "Upsample":
            _resize(masker, node, source)


def _tile(masker: Masker, node: ir.Node, source: ir.Value) -> None:
    before, after = masker.shape(source), masker.shape(node.outputs[0])
    if all(old in (1, new) for old, new in zip(before, after, strict=True)):
        masker.replace(node, masker.editor.op("Expand", source, masker.compiled_shape(after)))
    elif any(isinstance(old, str) and old != new for old, new in zip(before, after, strict=True)):
        raise Unservable("operator", node)


def _slice(masker: Masker, node: ir.Node, source: ir.Value) -> None:
    editor, after = masker.editor, masker.shape(node.outputs[0])
    if (axes := sliced_axes(node, masker.trace.example)) is None:
        raise Unservable("operator", node)

    def bound(name: str, index: int, place: int) -> ir.Value:
        if (numbers := argument(node, name, index)) is not None:
            return editor.integers([numbers[place]])
        if (given := optional_input(node, index)) is None:
            return editor.integers([1])
        return editor.op("Cast", editor.slice(given, 0, place, place + 1), to=ir.DataType.INT64)

    result, is_changed = source, False
    for place, axis in enumerate(axes):
        length = masker.shape(result)[axis]
        bounds = [bound(name, index, place) for name, index in (("starts", 1), ("ends", 2), ("steps", 4))]
        start, end, step = map(constant_of, bounds)
        is_forward = step is not None and step.item() > 0
        is_from_front = is_forward and start is not None and start.item() >= 0 and masker.trace.is_in_front(length)
        if all(number is not None for number in (start, end, step)) and (isinstance(length, int) or is_from_front):
            sliced = editor.op("Slice", result, *bounds[:2], editor.integers([axis]), bounds[2])
            shape = [after[axis] if other == axis else size for other, size in enumerate(masker.shape(result))]
            result = masker.shaped(sliced, shape, source.dtype)
            continue
        is_changed = True
        if not (is_forward and length == after[axis]):
            places = editor.op("Slice", masker.places(length), *bounds[:2], editor.integers([0]), bounds[2])
            result = masker.picked(result, axis, places, after[axis])
    if is_changed:
        masker.replace(node, result)
    else:
        editor.discard()


def _pad(masker: Masker, node: ir.Node, source: ir.Value) -> None:
    editor, after = masker.editor, masker.shape(node.outputs[0])
    if (pads := pads_of(node, len(after))) is None:
        raise Unservable("operator", node)
    axes = [axis for axis in masker.padded_axes(source) if any(pads[axis])]
    masker.require_front(node, source, axes)
    mode = node.attributes.get_string("mode", "constant")
    if mode == "constant":
        fill = optional_input(node, 2) or 0.0
        node.replace_input_with(0, masker.hidden(source, [axis for axis in axes if pads[axis][1] > 0], fill))
    elif axes:
        result = source
        for axis, length in enumerate(masker.shape(source)):
            if any(pads[axis]):
                places = editor.op("Pad", masker.places(length), editor.integers(pads[axis]), mode=mode)
                result = masker.picked(result, axis, places, after[axis])
        masker.replace(node, result)


def _gather(masker: Masker, node: ir.Node, source: ir.Value, late: Names) -> None:
    indices, shape = node.inputs[1], masker.shape(source)
    axis = node.attributes.get_int("axis", 0) % len(shape)
    assert indices is not None
    if isinstance(shape[axis], int):
        return
    numbers = constant_of(indices)
    if numbers is not None and np.all(numbers >= 0) and masker.trace.is_in_front(shape[axis]):
        return
    if indices.name not in late:
        places = masker.editor.op("Gather", masker.places(shape[axis]), indices)
        node.replace_input_with(1, masker.shaped(places, masker.shape(indices), ir.DataType.INT64))
        return
    masker.require_front(node, source, [axis])
    editor, length = masker.editor, masker.like(masker.fact("shape", [shape[axis]]), indices)
    from_end = editor.op("Add", indices, length if masker.shape(indices) else editor.along("Squeeze", length, [0]))
    node.replace_input_with(
        1, editor.op("Where", editor.op("Less", indices, masker.number(0, indices)), from_end, indices)
    )


def _split(masker: Masker, node: ir.Node, source: ir.Value) -> None:
    axis = node.attributes.get_int("axis", 0) % len(masker.shape(source))
    if axis in masker.padded_axes(source):
        raise Unservable("operator", node)
    if optional_input(node, 1):
        node.replace_input_with(1, masker.compiled_shape([masker.shape(value)[axis] for value in node.outputs]))


def _resize(masker: Masker, node: ir.Node, source: ir.Value) -> None:
    """The scale must be the same at every size. Interpolation past the true end repeats the last real value."""
    before, after = masker.shape(source), masker.shape(node.outputs[0])
    axes = [axis for axis, (old, new) in enumerate(zip(before, after, strict=True)) if old != new]
    axes = [axis for axis in axes if isinstance(before[axis], str) or isinstance(after[axis], str)]
    corners = node.attributes.get_string("coordinate_transformation_mode", "") == "align_corners"
    if any(corners or isinstance(before[axis], int) or isinstance(after[axis], int) for axis in axes):
        raise Unservable("operator", node)
    masker.require_front(node, source, axes)
    if optional_input(node, _SIZES_INPUT):
        listed = node.attributes.get_ints("axes") or range(len(after))
        node.replace_input_with(_SIZES_INPUT, masker.compiled_shape([after[axis] for axis in listed]))
    if node.attributes.get_string("mode", "nearest") != "nearest":
        for axis in axes:
            source = masker.picked(
                source, axis, masker.editor.op("Identity", masker.places(before[axis])), before[axis]
            )
        node.replace_input_with(0, source)
