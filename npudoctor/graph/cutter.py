"""Builds the valid model that a cut stands for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.copying import Twins, copy_node, copy_value
from npudoctor.graph.defaults import tunable_inputs
from npudoctor.graph.parts import has_rank, model_of, weight
from npudoctor.graph.queries import dims, fed_inputs, is_static, reads

MAX_RECORDED_SIZE = 4096


@dataclass(frozen=True)
class Cut:
    """A part of a graph. Nodes are numbers, in topological order."""

    kept: tuple[int, ...]
    # Nodes that are gone, but whose readers take the input at this position in their place.
    bypassed: frozenset[tuple[int, int]] = frozenset()

    def only(self, nodes: Iterable[int]) -> "Cut":
        """Returns the cut that keeps just those nodes, and bypasses the same ones."""
        return Cut(tuple(nodes), self.bypassed)


class Cutter:
    """Cuts a model whose types are inferred, such as `GraphFile.model`. It never alters that model."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.nodes = list(model.graph)
        self._static = all(map(is_static, fed_inputs(model)))
        self._tunable = tunable_inputs(model)
        self._observed: dict[ir.Value, ir.Value] = {}  # the types that a run showed
        self._recorded: dict[ir.Value, ir.TensorProtocol] = {}

    @property
    def whole(self) -> Cut:
        """The cut that keeps every node."""
        return Cut(tuple(range(len(self.nodes))))

    def to_record(self) -> list[str]:
        """Names the values that only a run can describe: those of unknown shape, and shapes and indices."""
        read = (value for node in self.nodes for value in node.outputs if value.uses())
        return [value.name for value in read if value.name and (not self._is_described(value) or self._steers(value))]

    def record(self, shapes: Mapping[str, Array], values: Mapping[str, Array]) -> None:
        """Takes what a run showed. `values` may be cut short, to MAX_RECORDED_SIZE; `shapes` are of the whole."""
        for value in (value for node in self.nodes for value in node.outputs):
            if value.name is None or value.name not in shapes:
                continue
            shape, head = shapes[value.name], values[value.name]
            dtype = value.dtype or ir.DataType.from_numpy(head.dtype)
            if not self._is_described(value):
                sizes = shape.tolist() if self._static else [None] * len(shape)
                self._observed[value] = ir.Value(name=value.name, type=ir.TensorType(dtype), shape=ir.Shape(sizes))
            if self._steers(value) and head.size == shape.prod():
                self._recorded[value] = ir.Tensor(head.astype(dtype.numpy()).reshape(shape))

    def bypasses(self, index: int) -> list[int]:
        """Returns the positions of a node's inputs that could stand for its output."""
        node = self.nodes[index]
        if len(node.outputs) != 1:
            return []
        output = self._described(node.outputs[0])
        inputs = (value for value in dict.fromkeys(node.inputs) if value is not None and not value.is_initializer())
        return [node.inputs.index(value) for value in inputs if _are_alike(self._described(value), output)]

    def build(self, cut: Cut) -> ir.Model | None:
        """Returns the cut as a model of its own, or None if a value at the cut has no known type."""
        nodes = [self.nodes[index] for index in cut.kept]
        made = dict.fromkeys(value for node in nodes for value in node.outputs if value.name)
        stand_ins = {self.nodes[index].outputs[0]: self.nodes[index].inputs[at] for index, at in cut.bypassed}
        twins: Twins = {}
        given, copies = [], []
        for node in nodes:
            for value in reads(node):
                if value in twins:
                    continue
                if (source := _led_back(value, stand_ins)) in made:
                    twins[value] = twins[source]
                else:
                    twins[value] = self._given(value)
                    given.append(twins[value])
            copies.append(copy_node(node, twins))
        ends = [value for value in made if value.is_graph_output() or (value.uses() and not twins[value].uses())]
        for value in ends:
            described = copy_value(self._described(value))
            twins[value].type, twins[value].shape = described.type, described.shape
        model = model_of(self.model, copies, given, [twins[value] for value in ends])
        if model is not None:
            model.graph.inputs.extend(twins[value] for value in self._tunable if value in twins)
        return model

    def _given(self, value: ir.Value) -> ir.Value:
        """What stands for a value that the cut reads and does not make."""
        tensor = value.const_value if value.is_initializer() else self._recorded.get(value)
        if tensor is not None:
            return weight(value.name, tensor)
        fed = copy_value(self._described(value))
        fed.const_value = None
        return fed

    def _described(self, value: ir.Value) -> ir.Value:
        return self._observed.get(value, value)

    def _is_described(self, value: ir.Value) -> bool:
        value = self._described(value)
        if self._static and isinstance(value.type, ir.TensorType):
            return is_static(value)
        return has_rank(value)

    def _steers(self, value: ir.Value) -> bool:
        """Shapes, axes and indices: as inputs they would make the cut dynamic, or invalid."""
        value = self._described(value)
        if not isinstance(value.type, ir.TensorType):
            return False
        is_list = value.shape is not None and len(value.shape) <= 1
        return value.dtype == ir.DataType.INT64 or (value.dtype == ir.DataType.INT32 and is_list)


def _are_alike(first: ir.Value, second: ir.Value) -> bool:
    return first.type is not None and first.type == second.type and dims(first) == dims(second)


def _led_back(value: ir.Value, stand_ins: Mapping[ir.Value, ir.Value | None]) -> ir.Value:
    while (source := stand_ins.get(value)) is not None:
        value = source
    return value
