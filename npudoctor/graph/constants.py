"""Turns values into constants, also in a model whose inputs are not static."""

import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.foresight import Foresight, known_size
from npudoctor.graph.parts import FIRST_IR_WITH_PLAIN_WEIGHTS
from npudoctor.graph.queries import reads
from npudoctor.graph.static import data_values

_MOST_SETTLED = 2**12


def make_constant(model: ir.Model, value: ir.Value, array: Array) -> None:
    """Turns an input, or the result of a node, into a constant of the same name."""
    tensor = ir.tensor(array)
    constant = ir.Value(name=value.name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(array.shape))
    constant.const_value = tensor
    value.replace_all_uses_with(constant, replace_graph_outputs=True)
    if source := value.producer():
        model.graph.remove(source, safe=True)
    else:
        model.graph.inputs.remove(value)
        model.graph.initializers.pop(value.name or "", None)
    model.ir_version = max(model.ir_version, FIRST_IR_WITH_PLAIN_WEIGHTS)
    model.graph.register_initializer(constant)


def settle_constants(model: ir.Model) -> None:
    """Replaces each small result that follows from constants and from the sizes that are known. Names stay."""
    data, foresight = data_values(model), Foresight(model)
    for node in list(model.graph):
        is_small = node.op_type == "Shape" or all(known_size(value) <= _MOST_SETTLED for value in reads(node))
        if len(node.outputs) == 1 and node.outputs[0] not in data and is_small and "Quantize" not in node.op_type:
            array = foresight.of(node.outputs[0])
            if array is not None and array.size <= _MOST_SETTLED:
                make_constant(model, node.outputs[0], array)
