"""Adds nodes to a model, with unique names and spelled as its operator set wants them."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.queries import all_graphs, bodies_of, opset, values_of

# The operator set from which these take their axes as an input.
_AXES_AS_INPUT = {"ReduceSum": 13, "Squeeze": 13, "Unsqueeze": 13}
_OTHER_REDUCTIONS = 18
_SLICE_TAKES_INPUTS = 10
_FIRST_IR_WITH_PLAIN_WEIGHTS = 4  # before, each weight had to be an input too


class Editor:
    """Makes nodes and constants, and holds them until they are placed or discarded.

    One editor can place many batches. Make no second one for the model meanwhile, or their names may collide.
    """

    def __init__(self, model: ir.Model, prefix: str = "npudoctor") -> None:
        self.prefix = prefix
        self.opset = opset(model)
        self._model = model
        self._nodes: list[ir.Node] = []
        self._constants: list[ir.Value] = []
        self._taken = _names_in(model)
        self._numbers = itertools.count()

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """Makes a node with one output, and returns that output. An attribute that is None is left out."""
        name = self.new_name(op_type)
        output = ir.Value(name=name)
        self.add(ir.node(op_type, inputs, attributes, outputs=[output], name=name))
        return output

    def add(self, node: ir.Node) -> None:
        """Holds a node that was made elsewhere, such as one with several outputs. The caller names it."""
        self._nodes.append(node)

    def constant(self, array: Array | ir.TensorProtocol) -> ir.Value:
        """Makes a constant from an array, or from a tensor, which is not read."""
        tensor = ir.Tensor(array) if isinstance(array, np.ndarray | np.generic) else array
        name = self.new_name("constant")
        shape = ir.Shape(tensor.shape.numpy())
        value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=shape, const_value=tensor)
        self._constants.append(value)
        return value

    def integers(self, values: Iterable[int]) -> ir.Value:
        """Makes a constant list of int64."""
        return self.constant(np.array(list(values), np.int64))

    def along(self, op_type: str, x: ir.Value, axes: Iterable[int], **attributes: Any) -> ir.Value:
        """Makes a reduction, Squeeze or Unsqueeze over those axes."""
        if self.opset >= _AXES_AS_INPUT.get(op_type, _OTHER_REDUCTIONS):
            return self.op(op_type, x, self.integers(axes), **attributes)
        return self.op(op_type, x, axes=ir.AttrInt64s("axes", list(axes)), **attributes)

    def slice(self, x: ir.Value, axis: int, start: int, end: int) -> ir.Value:
        """Makes a Slice along one axis."""
        if self.opset < _SLICE_TAKES_INPUTS:
            return self.op("Slice", x, starts=[start], ends=[end], axes=[axis])
        return self.op("Slice", x, self.integers([start]), self.integers([end]), self.integers([axis]))

    @property
    def main_graph(self) -> ir.Graph:
        return self._model.graph

    @property
    def held_nodes(self) -> Sequence[ir.Node]:
        """The nodes that were made and not yet placed."""
        return self._nodes

    def version_of(self, domain: str) -> int:
        """Returns the version of a domain's operators that the model uses, or 0."""
        return self._model.opset_imports.get(domain, 0) if domain else self.opset

    def held(self) -> list[ir.Value]:
        """Returns the values that were made and not yet placed."""
        return [*self._constants, *(value for node in self._nodes for value in node.outputs)]

    def insert_after(self, node: ir.Node) -> None:
        """Places what was made so far right after that node, in whichever graph, function or body holds it."""
        assert node.graph is not None
        node.graph.insert_after(node, self._take_for(node.graph))

    def insert_before(self, node: ir.Node) -> None:
        """Places what was made so far right before that node, in whichever graph, function or body holds it."""
        assert node.graph is not None
        node.graph.insert_before(node, self._take_for(node.graph))

    def append(self, body: ir.Graph | None = None) -> None:
        """Places what was made so far at the end of the main graph, or of that body."""
        graph = self._model.graph if body is None else body
        graph.extend(self._take_for(graph))

    def discard(self) -> None:
        """Forgets what was made and not placed, so that it no longer counts as a reader of anything."""
        for node in self._nodes:
            for reader in (node, *(inner for body in bodies_of(node) for inner in body.all_nodes())):
                reader.resize_inputs(0)
        self._nodes, self._constants = [], []

    def new_name(self, what: str) -> str:
        """Returns a name that no node or value of the model has."""
        while True:
            name = f"{self.prefix}/{what}_{next(self._numbers)}"
            if name not in self._taken:
                return name

    def _take_for(self, graph: ir.Graph) -> list[ir.Node]:
        nodes, constants = self._nodes, self._constants
        self._nodes, self._constants = [], []
        if graph is not self._model.graph:  # a function cannot have weights, nor see those of the main graph
            return [*map(_constant_node, constants), *nodes]
        for value in constants:
            self._model.ir_version = max(self._model.ir_version, _FIRST_IR_WITH_PLAIN_WEIGHTS)
            graph.register_initializer(value)
        return nodes


def _constant_node(value: ir.Value) -> ir.Node:
    assert value.const_value is not None
    return ir.node("Constant", [], {"value": value.const_value}, outputs=[value], name=value.name)


def _names_in(model: ir.Model) -> set[str | None]:
    names: set[str | None] = set()
    for graph in all_graphs(model):
        names.update(node.name for node in graph)
        names.update(value.name for value in values_of(graph))
    return names
