"""Holds values at other powers of two, so that they fit FP16. That changes no digit of what the model gives."""

import numpy as np
import onnx_ir as ir

from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import FLOAT_TYPES, all_graphs, all_nodes, label
from npudoctor.graph.rewrites.replacing import remove_unused
from npudoctor.graph.rewrites.site import maker
from npudoctor.precision.arithmetic import LEAST_EPSILON
from npudoctor.precision.patterns import epsilon_of, first, guard_of, set_epsilon
from npudoctor.precision.ranges import Ranges
from npudoctor.precision.shifts import Shifts, choose_shifts
from npudoctor.precision.twin import computed_values

_LARGEST_STEP = 14  # each factor must itself fit FP16
_KEEPS_NUMBERS = ("Identity", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Expand", "Slice", "Gather", "Cast")


def rescale(model: ir.Model, ranges: Ranges, lifts: bool = False) -> list[str]:
    """Edits a model from `prepared` in place. Returns the labels of the nodes that now work at another scale."""
    shifts = choose_shifts(model, ranges, lifts)
    touched = shifts.results.keys() | {node for node, _ in shifts.operands}
    labels = [label(node) for node in all_nodes(model) if node in touched]
    scaler = _Scaler(model, shifts)
    for node in list(all_nodes(model)):
        scaler.give_operands(node)
    for graph in list(all_graphs(model)):
        scaler.restore_outputs(graph)
    remove_unused(scaler.replaced)
    return labels


class _Scaler:
    def __init__(self, model: ir.Model, shifts: Shifts) -> None:
        self._shifts, self._editor, self._computed = shifts, Editor(model), computed_values(model)
        self._made: dict[tuple[ir.Graph | None, ir.Value, int], ir.Value] = {}
        self.replaced: list[ir.Value] = []

    def give_operands(self, node: ir.Node) -> None:
        if node.graph is None:  # an epsilon's own node, which went with it
            return
        self._editor.prefix, operands = label(node), self._shifts.operands
        epsilon, guard = epsilon_of(node), guard_of(node)
        for position, value in enumerate(node.inputs):
            change = self._shift_of(value) - operands.get((node, position), 0) if value else 0
            if value and change and position != guard:
                node.replace_input_with(position, self._operand(node, value, change))
                self.replaced.append(value)
        self._editor.insert_before(node)
        shift = 2 * operands.get((node, 0), 0) if guard is None else operands.get((node, guard), 0)
        if epsilon and shift:  # it stays large enough to keep a row of zeros from giving NaN
            set_epsilon(self._editor, node, max(epsilon * 2.0**-shift, min(epsilon, LEAST_EPSILON)))

    def restore_outputs(self, graph: ir.Graph) -> None:
        for value in dict.fromkeys(graph.outputs):
            if shift := self._shift_of(value):
                true = self._multiplied(value, shift)
                true.name, value.name = value.name, true.name
                graph.outputs[:] = [true if output is value else output for output in graph.outputs]
        self._editor.append(graph)

    def _shift_of(self, value: ir.Value) -> int:
        node = value.producer()
        return self._shifts.results.get(node, 0) if node and value.dtype in FLOAT_TYPES else 0

    def _operand(self, reader: ir.Node, value: ir.Value, power: int) -> ir.Value:
        """Returns the value times 2**power."""
        key = reader.graph, value, power
        if key not in self._made:
            self._made[key] = self._multiplied(value, power) if value in self._computed else self._folded(value, power)
        return self._made[key]

    def _folded(self, value: ir.Value, power: int) -> ir.Value:
        editor = self._editor
        if (tensor := ir.convenience.get_const_tensor(value)) is not None:
            return editor.constant(_scaled_tensor(tensor, power))
        node = maker(value, *_KEEPS_NUMBERS, "DequantizeLinear")
        if node is None or (node.op_type == "Cast" and first(node).dtype not in (value.dtype, ir.DataType.FLOAT)):
            return self._multiplied(value, power)
        inputs, position = list(node.inputs), int(node.op_type == "DequantizeLinear")
        inputs[position] = self._folded(inputs[position] or value, power)
        return _like(value, editor.op(node.op_type, *inputs, **node.attributes))

    def _multiplied(self, value: ir.Value, power: int) -> ir.Value:
        assert value.dtype is not None
        dtype = value.dtype.numpy()
        while power:
            step = max(-_LARGEST_STEP, min(power, _LARGEST_STEP))
            value = _like(value, self._editor.op("Mul", value, self._editor.constant(np.array(2.0**step, dtype))))
            power -= step
        return value


def _like(old: ir.Value, new: ir.Value) -> ir.Value:
    assert old.dtype is not None
    new.type, new.shape = ir.TensorType(old.dtype), old.shape
    return new


def _scaled_tensor(tensor: ir.TensorProtocol, power: int) -> ir.TensorProtocol:
    """It is worked out when it is written, so that the weights are never all in memory."""

    def scaled() -> ir.TensorProtocol:
        numbers, largest = tensor.numpy(), np.finfo(tensor.dtype.numpy()).max
        with np.errstate(over="ignore"):
            result = np.ldexp(numbers, power)
        return ir.Tensor(np.where(np.isfinite(numbers), np.clip(result, -largest, largest), numbers))

    return ir.LazyTensor(scaled, tensor.dtype, ir.Shape(tensor.shape.numpy(), frozen=True))
