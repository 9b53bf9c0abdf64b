"""The copy of a model that is measured or emulated: all in FP32, and with its values known by their first names."""

import onnx_ir as ir

from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import all_graphs, all_nodes, fed_inputs, is_static, label, reads, values_of
from npudoctor.graph.rewrites.functions import opened
from npudoctor.graph.static import RANDOM, READS_ONLY_SHAPE, is_shape_argument
from npudoctor.graph.widening import spread_types, widen
from npudoctor.numerics.purposes import following


def prepared(model: ir.Model) -> ir.Model:
    """Returns a copy of a typed model with its functions inlined, in which no two values share a name."""
    copy = opened(model)
    spread_types(copy)
    editor, seen = Editor(copy, "body"), set[str]()
    for graph in all_graphs(copy):
        for value in list(values_of(graph)):
            if value.name in seen:  # as two branches may have it
                value.name = editor.new_name(value.name)
            if value.name:
                seen.add(value.name)
    return copy


def computed_values(model: ir.Model) -> set[ir.Value]:
    """Returns the values that a device works out as it runs. A compiler folds the others, in full precision.

    What follows from open sizes is among them, unless it decides another size.
    """
    inputs = fed_inputs(model)
    drawn = [value for node in all_nodes(model) if node.op_type in RANDOM for value in node.outputs]
    data = following(model, [*inputs, *drawn])
    if all(map(is_static, inputs)):
        return data
    from_sizes = following(model, inputs, through_shapes=True) - data
    places = ((node, index, value) for node in all_nodes(model) for index, value in enumerate(node.inputs))
    waiting = [value for node, index, value in places if value and is_shape_argument(node, index)]
    while waiting:
        if (value := waiting.pop()) in from_sizes:
            from_sizes.remove(value)
            if (node := value.producer()) and node.op_type not in READS_ONLY_SHAPE:
                waiting += reads(node)
    return data | from_sizes


class Twin:
    def __init__(self, model: ir.Model) -> None:
        self.model = prepared(model)
        values = [value for graph in all_graphs(self.model) for value in values_of(graph)]
        self.halves = {value.name for value in values if value.dtype == ir.DataType.FLOAT16}
        self.labels = {node: label(node) for node in all_nodes(self.model)}  # of the model's own nodes, in order
        floats = widen(self.model)
        self.computed = computed_values(self.model)
        # Constants count where they meet what is computed.
        self.names = {value: name for name, value in floats.items() if self._is_in_play(value)}

    def node_of(self, value: ir.Value) -> ir.Node | None:
        """Returns the node that computes a value or, for an input or a constant, the first that reads it."""
        if value in self.computed and value.producer() in self.labels:
            return value.producer()
        return next((node for node in value.consumers() if self.computes(node)), None)

    def computes(self, node: ir.Node) -> bool:
        return node in self.labels and not self.computed.isdisjoint(node.outputs)

    def _is_in_play(self, value: ir.Value) -> bool:
        return value in self.computed or any(map(self.computes, value.consumers()))
