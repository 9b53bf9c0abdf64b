"""Builds the valid ONNX model that a cut stands for."""

from collections.abc import Mapping

import onnx
from onnx import helper, numpy_helper

from npudoctor.diagnosis.reduction.search import Cut
from npudoctor.models import graphs
from npudoctor.models.draft import Array

MAX_RECORDED_SIZE = 4096


class Cutter:
    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto = proto
        self.nodes = list(proto.graph.node)
        self.types = graphs.value_types(proto)
        self._reads = [graphs.reads(node) for node in self.nodes]
        self._weights = {tensor.name: tensor for tensor in proto.graph.initializer}
        self._outputs = {value.name for value in proto.graph.output}
        self._read = {name for names in self._reads for name in names}
        self._static = all(map(graphs.is_static, graphs.fed_inputs(proto.graph)))
        self._recorded: dict[str, onnx.TensorProto] = {}

    @property
    def whole(self) -> Cut:
        return Cut(tuple(range(len(self.nodes))))

    def to_record(self) -> list[str]:
        """Values that only a run can describe: those of unknown shape, and shapes and indices."""
        made = (name for node in self.nodes for name in node.output if name in self._read)
        return [name for name in made if not self._is_described(name) or self._steers(name)]

    def record(self, shapes: Mapping[str, Array], values: Mapping[str, Array]) -> None:
        """`values` may be cut short, to MAX_RECORDED_SIZE; `shapes` are those of the whole."""
        for name, shape in shapes.items():
            if not self._is_described(name):
                sizes = shape.tolist() if self._static else [None] * len(shape)
                element = helper.np_dtype_to_tensor_dtype(values[name].dtype)
                self.types[name] = helper.make_tensor_value_info(name, element, sizes)
            if self._steers(name) and values[name].size == shape.prod():
                self._recorded[name] = numpy_helper.from_array(values[name].reshape(shape), name)

    def bypasses(self, index: int) -> list[int]:
        node = self.nodes[index]
        if len(node.output) != 1 or (output := self.types.get(node.output[0])) is None:
            return []
        alike = (name for name in node.input if name in self.types and self.types[name].type == output.type)
        return [list(node.input).index(name) for name in dict.fromkeys(alike) if name not in self._weights]

    def build(self, cut: Cut) -> onnx.ModelProto | None:
        """None if a value at the cut has no known type."""
        stand_ins = {self.nodes[node].output[0]: self.nodes[node].input[position] for node, position in cut.bypassed}
        nodes = [self.nodes[index] for index in cut.kept]
        made = dict.fromkeys(name for node in nodes for name in node.output if name)
        joins = _joins({name for index in cut.kept for name in self._reads[index]}, stand_ins, made)
        read = dict.fromkeys(joins.get(name, name) for index in cut.kept for name in self._reads[index])
        constants = {name: self._weights.get(name) or self._recorded.get(name) for name in read if name not in made}
        inputs = [name for name, constant in constants.items() if constant is None]
        outputs = [name for name in made if name in self._outputs or (name not in read and name in self._read)]
        if not outputs or not all(map(self._has_rank, inputs)) or not all(map(self._has_rank, outputs)):
            return None
        weights = list(filter(None, constants.values()))
        listed = inputs + [tensor.name for tensor in weights if self.proto.ir_version < 4]
        graph = helper.make_graph(
            nodes, "cut", [self.types[n] for n in listed], [self.types[n] for n in outputs], weights
        )
        graph.sparse_initializer.extend(s for s in self.proto.graph.sparse_initializer if s.values.name in read)
        for node in graphs.all_nodes(graph.node) if joins else ():
            node.input[:] = [joins.get(name, name) for name in node.input]
        called = any(node.domain for node in graphs.all_nodes(nodes))
        return onnx.ModelProto(
            ir_version=self.proto.ir_version,
            opset_import=self.proto.opset_import,
            producer_name="npudoctor",
            functions=self.proto.functions if called else [],
            graph=graph,
        )

    def _has_rank(self, name: str) -> bool:
        value = self.types.get(name)
        return value is not None and (not value.type.HasField("tensor_type") or graphs.dims(value) is not None)

    def _is_described(self, name: str) -> bool:
        if not self._has_rank(name):
            return False
        value = self.types[name]
        return not (self._static and value.type.HasField("tensor_type")) or graphs.is_static(value)

    def _steers(self, name: str) -> bool:
        """Shapes, axes and indices: as inputs they would make the cut dynamic, or invalid."""
        value = self.types.get(name)
        return value is not None and value.type.tensor_type.elem_type == onnx.TensorProto.INT64


def _joins(read: set[str], stand_ins: dict[str, str], made: dict[str, None]) -> dict[str, str]:
    """For each bypassed value that is read, the kept value that it leads back to."""
    joins = {}
    for name in read:
        source = name
        while source in stand_ins:
            source = stand_ins[source]
        if source != name and source in made:
            joins[name] = source
    return joins
