"""Hides the padding from the nodes that combine values: attention, pooling, norms and convolutions."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from npudoctor.graph.axes import RECURRENT, optional_input, window_of
from npudoctor.serving.masker import Masker
from npudoctor.serving.obstacles import Unservable

# For each operator, the value that leaves its result as it is.
_NEUTRAL = {
    **dict.fromkeys(("MatMul", "Gemm", "Einsum", "CumSum", "LpNormalization", "DynamicQuantizeLinear"), 0.0),
    **dict.fromkeys(("ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum"), 0.0),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax", "ReduceMax", "ReduceLogSumExp", "GlobalMaxPool"), -math.inf),
    **{"ArgMax": -math.inf, "ArgMin": math.inf, "ReduceMin": math.inf, "ReduceProd": 1.0},
}
_MEANS = ("ReduceMean", "GlobalAveragePool")
_NORMS = ("InstanceNormalization", "LayerNormalization")
_LENGTHS_INPUT = 4  # of a recurrent node
_LEAST_SHARE = 1e-3  # of a window, so that one with no real value does not divide by zero


def hide_from_mixing(masker: Masker, node: ir.Node, mixed: Mapping[int, Collection[int]]) -> None:
    """`mixed` has the padded axes along which the node combines values, by the index of the input."""
    operator, first = node.op_type, node.inputs[0]
    assert first is not None
    if operator in _NEUTRAL:
        if operator in ("ArgMax", "ArgMin"):
            masker.require_front(node, first, mixed[0])
        if operator == "MatMul" and masker.zeroed.get(first) == mixed[0]:
            return  # after a masked Softmax, so that a whole cache of values need not be masked at each step
        for index, value in enumerate(node.inputs):
            if value is not None and index in mixed:
                node.replace_input_with(index, masker.hidden(value, mixed[index], _NEUTRAL[operator]))
        if operator == "Softmax":
            masker.zeroed[node.outputs[0]] = mixed[0]
    elif operator in _MEANS:
        mean = masker.copy(node, masker.hidden(first, mixed[0]), *node.inputs[1:])
        masker.replace(node, masker.undiluted(mean, first, mixed[0], len(masker.shape(node.outputs[0]))))
    elif operator in _NORMS and not any(value.uses() for value in node.outputs[1:]):
        masker.replace(node, _normalized(masker, node, first))
    elif operator in RECURRENT and not node.attributes.get_int("layout", 0) and mixed[0] == [0]:
        _give_true_lengths(masker, node, first)
    else:
        raise Unservable("operator", node)


def hide_from_window(masker: Masker, node: ir.Node) -> None:
    """A window that passes the true end must find there what it finds beyond the end of the original."""
    operator, source = node.op_type, node.inputs[0]
    assert source is not None
    axes = [axis for axis in masker.padded_axes(source) if axis >= 2]
    masker.require_front(node, source, axes)
    always = operator == "ConvTranspose" or bool(node.attributes.get_int("ceil_mode"))
    if not (axes := [axis for axis in axes if always or window_of(node, axis, masker.trace.example).after]):
        return
    if operator == "MaxPool":
        node.replace_input_with(0, masker.hidden(source, axes, -math.inf))
    elif operator == "AveragePool" and (always or not node.attributes.get_int("count_include_pad", 0)):
        shares = masker.copy(node, masker.factor(source, range(2, len(masker.shape(source)))))
        share = masker.editor.op("Max", shares, masker.number(_LEAST_SHARE, source))
        masker.replace(node, masker.editor.op("Div", masker.copy(node, masker.hidden(source, axes)), share))
    else:
        zero_point = optional_input(node, 2) if operator == "ConvInteger" else None
        node.replace_input_with(0, masker.hidden(source, axes, zero_point or 0))


def _normalized(masker: Masker, node: ir.Node, source: ir.Value) -> ir.Value:
    editor, shape = masker.editor, masker.shape(source)
    is_layer = node.op_type == "LayerNormalization"
    axes = range(node.attributes.get_int("axis", -1) % len(shape) if is_layer else 2, len(shape))

    def mean(value: ir.Value) -> ir.Value:
        real = masker.hidden(masker.shaped(value, shape, source.dtype), axes)
        return masker.undiluted(editor.along("ReduceMean", real, axes), source, axes, len(shape))

    def by_channel(value: ir.Value) -> ir.Value:
        return value if is_layer else editor.op("Reshape", value, editor.integers([-1, *[1] * len(axes)]))

    centred = editor.op("Sub", source, mean(source))
    epsilon = masker.number(node.attributes.get_float("epsilon", 1e-5), source)
    deviation = editor.op("Sqrt", editor.op("Add", mean(editor.op("Mul", centred, centred)), epsilon))
    result = editor.op("Div", centred, deviation)
    for operator, index in (("Mul", 1), ("Add", 2)):
        if parameter := optional_input(node, index):
            result = editor.op(operator, result, by_channel(parameter))
    return result


def _give_true_lengths(masker: Masker, node: ir.Node, source: ir.Value) -> None:
    masker.require_front(node, source, [0])
    steps, rows = masker.shape(source)[:2]
    is_forward = node.attributes.get_string("direction", "forward") == "forward"
    gives_last_state = any(value.uses() or value.is_graph_output() for value in node.outputs[1:])
    if optional_input(node, _LENGTHS_INPUT) or (is_forward and not gives_last_state):
        return
    if not isinstance(rows, int):
        raise Unservable("operator", node)
    length = masker.editor.op("Cast", masker.fact("shape", [steps]), to=ir.DataType.INT32)
    lengths = masker.editor.op("Mul", length, masker.editor.constant(np.ones(rows, np.int32)))
    node.resize_inputs(max(len(node.inputs), _LENGTHS_INPUT + 1))
    node.replace_input_with(_LENGTHS_INPUT, masker.shaped(lengths, [rows], ir.DataType.INT32))
