"""Reads from a graph what each of its outputs is for."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npudoctor.graph.queries import bodies_of, constant_of, dims, fed_inputs, is_static, opset, reads
from npudoctor.numerics.comparator import Kind
from npudoctor.numerics.inputs.fitting import is_plain
from npudoctor.numerics.picks import FILTERS, axis_of_rows, picked_rows

_KEEPS_ORDER = {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten"}
_READS_ONLY_SHAPE = {"Shape", "Size", "ShapeOf"}
_TAKES_SIZES = {"Reshape", "Expand", "Slice", "Tile", "Pad", "Resize", "TopK", "Split"}  # after its first input
_GIVES_SCORES = {"Sigmoid", "HardSigmoid", "Softmax", "SoftMax"}
_ARRANGES = {
    *_KEEPS_ORDER,
    "Transpose",
    "Concat",
    "Slice",
    "Split",
    "Gather",
    "GatherND",
    "GatherElements",
    "TopK",
    "Cast",
    "ReduceMax",
}
_MOST_ARRANGED = 64
_SOFTMAX_ENDS_IN_LAST_AXIS = 13  # the operator set from which that is its default
_COUNTS_LEVELS = {"QuantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "ConvInteger"}


@dataclass(frozen=True)
class Purpose:
    is_numbers: bool  # a tensor that a probe can hand back
    kind: Kind
    from_floats: bool  # otherwise nothing is rounded on the way
    selected: bool  # its rows were picked by comparing floats
    elastic: bool  # its shape follows from floats
    chooser: ir.Node | None  # the ArgMax, ArgMin or TopK whose indices it holds
    rank: int | None  # as the model states it
    rows: int | None  # the axis that counts the picked rows
    choices: int | None  # the axis along which its values compete
    is_scores: bool  # from 0 to 1, each with a meaning of its own
    has_scores: bool  # among other columns


def is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def following(model: ir.Model, starts: Iterable[ir.Value], through_shapes: bool = False) -> set[ir.Value]:
    """Returns the values, in bodies too, whose numbers depend on those of `starts`."""
    found = set(starts)

    def walk(graph: ir.Graph) -> None:
        for node in graph:
            depends = not found.isdisjoint(reads(node))
            for body in bodies_of(node) if depends else ():
                found.update(body.inputs)
                walk(body)
            if depends and (through_shapes or node.op_type not in _READS_ONLY_SHAPE):
                found.update(node.outputs)

    if found:
        walk(model.graph)
    return found


def purposes(model: ir.Model) -> dict[str, Purpose]:
    """Returns the purpose of each output."""
    computed = following(model, fed_inputs(model))
    from_floats = following(model, (value for value in computed if value.dtype is None or is_float(value)))
    sized = [value for node in model.graph.all_nodes() if _is_sized_by(node, from_floats) for value in node.outputs]
    picked, elastic = picked_rows(model, from_floats), following(model, sized, through_shapes=True)
    found = {}
    for output in model.graph.outputs:
        source = _source(output)
        chooser = _chooser(source)
        makers = _makers(output)
        found[output.name or ""] = Purpose(
            is_numbers=_is_numbers(output),
            kind=_kind(output, source),
            from_floats=output in from_floats or output in elastic or is_float(output),
            selected=output in picked and chooser is None,
            elastic=output in elastic and not is_static(output),
            chooser=chooser,
            rank=None if output.shape is None else len(output.shape),
            rows=axis_of_rows(output, picked[output]) if output in picked else None,
            choices=_axis_of_choices(model, output, source),
            is_scores=makers <= _GIVES_SCORES,
            has_scores=bool(makers & _GIVES_SCORES),
        )
    return found


def _is_numbers(value: ir.Value) -> bool:
    if isinstance(value.type, ir.SequenceType | ir.OptionalType):
        return False
    return not value.dtype or is_plain(value.dtype.numpy())


def _is_sized_by(node: ir.Node, values: set[ir.Value]) -> bool:
    if node.op_type in _TAKES_SIZES:
        return not values.isdisjoint(node.inputs[1:])
    return node.op_type in (*FILTERS, "Range", "ConstantOfShape", "Loop") and not values.isdisjoint(node.inputs)


def _source(value: ir.Value) -> ir.Value:
    """The value that this one only reshapes or retypes."""
    while (node := value.producer()) and node.inputs and (before := node.inputs[0]) is not None:
        only_retypes = node.op_type == "Cast" and (is_float(value) or not is_float(before))
        if node.op_type not in _KEEPS_ORDER and not only_retypes:
            break
        value = before
    return value


def _operator(node: ir.Node | None) -> str:
    return "Softmax" if node and _sum_of_softmax(node) else node.op_type if node else ""


def _sum_of_softmax(node: ir.Node) -> ir.Node | None:
    """The ReduceSum of a softmax that ends in this node, and is spelled out as Exp and Div."""
    if node.op_type != "Div" or len(node.inputs) != 2 or node.inputs[0] is None or node.inputs[1] is None:
        return None
    powers, total = node.inputs[0].producer(), node.inputs[1].producer()
    while total and total.op_type in (*_KEEPS_ORDER, "Expand") and total.inputs[0] is not None:
        total = total.inputs[0].producer()
    is_softmax = powers and total and (powers.op_type, total.op_type) == ("Exp", "ReduceSum")
    return total if is_softmax and total and total.inputs[0] is node.inputs[0] else None


def _makers(output: ir.Value) -> set[str]:
    """The operators whose results an output only gathers and arranges."""
    values, makers = [output], set()
    for value in values:
        node = value.producer()
        if node and node.op_type in _ARRANGES and len(values) < _MOST_ARRANGED:
            values += filter(None, node.inputs if node.op_type == "Concat" else node.inputs[:1])
        else:
            makers.add(_operator(node))
    return makers


def _axis_of_choices(model: ir.Model, output: ir.Value, source: ir.Value) -> int | None:
    """That of a softmax, or the last one of logits: by their name, or as a dense layer gives them."""
    node, shape = source.producer(), dims(output)
    if node is None or not is_float(output) or (shape != dims(source) and not _has_one_axis(output)):
        return None
    if node.op_type in ("Softmax", "LogSoftmax"):
        axis = node.attributes.get_int("axis", -1 if opset(model) >= _SOFTMAX_ENDS_IN_LAST_AXIS else 1)
        return axis if shape == dims(source) else _longest_axis(output)
    if total := _sum_of_softmax(node):
        axes = constant_of(total.inputs[1]) if len(total.inputs) > 1 else total.attributes.get_ints("axes")
        return int(np.ravel(axes)[0]) if axes is not None and np.size(axes) == 1 and shape == dims(source) else None
    layer = node.predecessors() if node.op_type == "Add" else [node]
    is_dense = any(before.op_type in ("MatMul", "Gemm") for before in layer)
    return -1 if is_dense or ("logit" in (output.name or "").lower() and len(shape or []) < 4) else None


def _has_one_axis(value: ir.Value) -> bool:
    return is_static(value) and sum(size != 1 for size in dims(value) or []) == 1


def _longest_axis(value: ir.Value) -> int:
    return next(axis for axis, size in enumerate(dims(value) or []) if size != 1)


def _chooser(source: ir.Value) -> ir.Node | None:
    node = source.producer()
    if node and not node.domain and (node.op_type, source.index()) in (("ArgMax", 0), ("ArgMin", 0), ("TopK", 1)):
        return node
    return None


def _kind(output: ir.Value, source: ir.Value) -> Kind:
    node = source.producer()
    operator = _operator(node)
    if ir.DataType.BOOL in (output.dtype, source.dtype):
        return "mask"
    if _chooser(source):
        return "indices"
    if output.dtype is None or is_float(output):
        return "probabilities" if operator.lower() == "softmax" else "values"
    is_level = operator in _COUNTS_LEVELS or operator.startswith("QLinear") or operator == "Cast"
    return "levels" if is_level else "indices"
