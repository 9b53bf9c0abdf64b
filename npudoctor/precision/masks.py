"""Tells the huge constants that stand for "never" from those that are only large."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.queries import FLOAT_TYPES, all_graphs, constant_of, tensor_attributes, values_of
from npudoctor.precision.patterns import other_input, scalar

_SMALLEST_MASK = 1e4
_LARGEST_TABLE = 2**22
_MOVES = {
    *("Cast", "CastLike", "Identity", "Expand", "Tile", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose"),
    *("Slice", "Concat", "Split", "Gather"),
}
_PLACES = {"Where", "Trilu", "Pad", "ScatterND", "ScatterElements"}  # each puts a number in only some places
_CARRIES = _MOVES | _PLACES | {"Add", "Sub", "Sum", "Mul", "Div", "Neg", "Max", "Min", "Clip"}
_DROPS_LOW = {"Softmax", "LogSoftmax", "ReduceMax", "MaxPool", "GlobalMaxPool", "ArgMax", "TopK", "Exp", "Sigmoid"}
_DROPS_HIGH = {"ReduceMin", "ArgMin", "TopK"}


@dataclass(frozen=True)
class Mask:
    constant: ir.Value
    size: float
    carriers: frozenset[ir.Value]  # the values in some of whose places it lies, with the constant itself


def masks_of(model: ir.Model) -> Iterator[Mask]:
    """A mask goes into only some places, and what follows drops those, or hands them out as they are."""
    for graph in all_graphs(model):
        for value in values_of(graph):
            if (numbers := numbers_of(value)) is None or not numbers.size:
                continue
            extreme = float(numbers.flat[np.abs(numbers).argmax()])
            if abs(extreme) >= _SMALLEST_MASK and (_is_table(numbers, extreme) or _is_placed(value)):
                carriers = _reached(value, _CARRIES)
                if _is_dropped(carriers, extreme):
                    yield Mask(value, abs(extreme), frozenset(carriers))


def numbers_of(value: ir.Value) -> Array | None:
    """Returns what a constant holds or is filled with, if it could be a mask. No weight of a layer is loaded."""
    if value.dtype not in FLOAT_TYPES or not any(node.op_type in _CARRIES for node in value.consumers()):
        return None
    if (node := value.producer()) and node.op_type == "ConstantOfShape":
        return next((tensor.numpy() for tensor in tensor_attributes(node).values()), None)
    return constant_of(value) if value.const_value is None or value.const_value.size <= _LARGEST_TABLE else None


def _is_table(numbers: Array, extreme: float) -> bool:
    return bool(extreme < 0 and (numbers == 0).any() and ((numbers == 0) | (numbers == extreme)).all())


def _is_placed(constant: ir.Value) -> bool:
    for value in _reached(constant, _MOVES):
        for node in value.consumers():
            if node.op_type in _PLACES or (node.op_type == "Mul" and _is_indicator(other_input(node, value))):
                return True
    return False


def _is_indicator(value: ir.Value | None, is_flipped: bool = False) -> bool:
    """Whether it holds only 0 and 1, but for the sign. An input of floats must be flipped, or be called a mask."""
    if value is None or value.dtype not in FLOAT_TYPES:
        return True
    if (numbers := numbers_of(value)) is not None:
        return bool(np.isin(np.abs(numbers), (0, 1)).all() and (is_flipped or (numbers == 0).any()))
    if (node := value.producer()) is None:
        return is_flipped or "mask" in str(value.name).lower()
    is_flipped |= node.op_type in ("Sub", "Add") and any(scalar(source) in (1, -1) for source in node.inputs)
    return node.op_type in _CARRIES and all(_is_indicator(source, is_flipped) for source in node.inputs)


def _is_dropped(carriers: set[ir.Value], extreme: float) -> bool:
    readers = {node.op_type for carrier in carriers for node in carrier.consumers()}
    is_applied = bool(readers & {"Add", "Sub", "Sum", *_PLACES})
    may_be_low = extreme < 0 or bool(readers & {"Sub", "Mul", "Neg"})
    is_handed_out = extreme < 0 and any(carrier.is_graph_output() for carrier in carriers)
    return is_applied and bool((may_be_low and readers & _DROPS_LOW) or readers & _DROPS_HIGH or is_handed_out)


def _reached(start: ir.Value, operators: set[str]) -> set[ir.Value]:
    found, waiting = {start}, [start]
    while waiting:
        for node, place in waiting.pop().uses():
            if node.op_type in operators and (node.op_type, place) not in (("Div", 1), ("CastLike", 1)):
                new = {value for value in node.outputs if value.dtype in FLOAT_TYPES} - found
                found |= new
                waiting += new
    return found
