"""Reads from a graph what each of its outputs is for."""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from npudoctor.graph.queries import bodies_of, fed_inputs, is_static, reads
from npudoctor.numerics.comparator import Kind
from npudoctor.numerics.inputs.fitting import is_plain

_KEEPS_ORDER = {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten"}
_READS_ONLY_SHAPE = {"Shape", "Size", "ShapeOf"}
_FILTERS = {"NonZero", "NonMaxSuppression", "Compress", "Unique"}
_TAKES_SIZES = {"Reshape", "Expand", "Slice", "Tile", "Pad", "Resize", "TopK", "Split"}  # after its first input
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
    picks: list[ir.Value] = []
    sized: list[ir.Value] = []
    for node in model.graph.all_nodes():
        if not from_floats.isdisjoint(node.inputs):
            if node.op_type in _FILTERS:
                picks += node.outputs
            elif node.op_type == "TopK":
                picks += node.outputs[1:]
            if _is_sized_by(node, from_floats):
                sized += node.outputs
    selected, elastic = following(model, picks), following(model, sized, through_shapes=True)
    found = {}
    for output in model.graph.outputs:
        source = _source(output)
        chooser = _chooser(source)
        found[output.name or ""] = Purpose(
            _is_numbers(output),
            _kind(output, source),
            output in from_floats or output in elastic or is_float(output),
            output in selected and chooser is None,
            output in elastic and not is_static(output),
            chooser,
            None if output.shape is None else len(output.shape),
        )
    return found


def _is_numbers(value: ir.Value) -> bool:
    if isinstance(value.type, ir.SequenceType | ir.OptionalType):
        return False
    return not value.dtype or is_plain(value.dtype.numpy())


def _is_sized_by(node: ir.Node, values: set[ir.Value]) -> bool:
    if node.op_type in _TAKES_SIZES:
        return not values.isdisjoint(node.inputs[1:])
    return node.op_type in (*_FILTERS, "Range", "ConstantOfShape", "Loop")


def _source(value: ir.Value) -> ir.Value:
    """The value that this one only reshapes or retypes."""
    while (node := value.producer()) and node.inputs and (before := node.inputs[0]) is not None:
        only_retypes = node.op_type == "Cast" and (is_float(value) or not is_float(before))
        if node.op_type not in _KEEPS_ORDER and not only_retypes:
            break
        value = before
    return value


def _chooser(source: ir.Value) -> ir.Node | None:
    node = source.producer()
    if node and not node.domain and (node.op_type, source.index()) in (("ArgMax", 0), ("ArgMin", 0), ("TopK", 1)):
        return node
    return None


def _kind(output: ir.Value, source: ir.Value) -> Kind:
    node = source.producer()
    operator = node.op_type if node else ""
    if ir.DataType.BOOL in (output.dtype, source.dtype):
        return "mask"
    if _chooser(source):
        return "indices"
    if output.dtype is None or is_float(output):
        return "probabilities" if operator.lower() == "softmax" else "values"
    is_level = operator in _COUNTS_LEVELS or operator.startswith("QLinear") or operator == "Cast"
    return "levels" if is_level else "indices"
