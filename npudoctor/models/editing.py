"""Rebuilds a graph node by node, with new nodes spelled as its operator set wants them."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper

from npudoctor.models import graphs
from npudoctor.models.draft import Array, Draft

# The operator set from which these take their axes as an input.
_AXES_AS_INPUT = {"ReduceSum": 13, "Squeeze": 13, "Unsqueeze": 13}
_OTHER_REDUCTIONS = 18


class Editor:
    def __init__(self, source: onnx.ModelProto) -> None:
        self.source = source
        self.opset = graphs.opset(source)
        self.prefix = "npudoctor"  # of the names of new nodes
        self._draft = Draft(graphs.copy_of(source))
        self.nodes = self._draft.proto.graph.node
        del self.nodes[:]
        graph = source.graph
        self._taken = {name for node in graphs.all_nodes(graph.node) for name in (node.name, *node.input, *node.output)}
        self._numbers = itertools.count()

    @cached_property
    def types(self) -> dict[str, onnx.ValueInfoProto]:
        return graphs.value_types(self.source)

    def keep(self, node: onnx.NodeProto) -> None:
        self.nodes.append(node)

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = self._name(op_type)
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(self, array: Array) -> str:
        self._draft.proto.ir_version = max(self.source.ir_version, 4)  # before 4, weights are inputs too
        return self._draft.constant(self._name("constant"), array)

    def integers(self, values: Sequence[int]) -> str:
        return self.constant(np.array(values, np.int64))

    def along(self, op_type: str, x: str, axes: Sequence[int], **attributes: Any) -> str:
        if self.opset >= _AXES_AS_INPUT.get(op_type, _OTHER_REDUCTIONS):
            return self.op(op_type, x, self.integers(axes), **attributes)
        return self.op(op_type, x, axes=list(axes), **attributes)

    def slice(self, x: str, axis: int, start: int, end: int) -> str:
        if self.opset < 10:
            return self.op("Slice", x, starts=[start], ends=[end], axes=[axis])
        return self.op("Slice", x, *(self.integers([value]) for value in (start, end, axis)))

    def finish(self) -> Draft:
        return self._draft

    def _name(self, what: str) -> str:
        return next(name for n in self._numbers if (name := f"{self.prefix}/{what}_{n}") not in self._taken)
