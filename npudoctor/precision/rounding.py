"""Which values a target holds in FP16, and for which of their readers."""

from collections.abc import Iterator

import onnx_ir as ir

from npudoctor.graph.queries import FLOAT_TYPES, bodies_of
from npudoctor.precision import patterns
from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.precision.twin import Twin

# Given FP16, these give FP16.
_EXACT = {
    *("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Concat", "Split", "Slice", "Expand"),
    *("Tile", "Gather", "GatherElements", "GatherND", "Where", "Relu", "Neg", "Abs", "Max", "Min", "MaxPool"),
    *("ReduceMax", "ReduceMin", "GlobalMaxPool", "DepthToSpace", "SpaceToDepth", "Trilu"),
}
# What these take after their first input is worked into the operator beforehand.
_TAKES_SETTINGS = {"Resize", "Upsample", "QuantizeLinear", "DequantizeLinear", "BatchNormalization", "Dropout"}


class Rounding:
    def __init__(self, twin: Twin, arithmetic: Arithmetic) -> None:
        self._twin, self._arithmetic = twin, arithmetic
        self._formulas = {node: formula for formula in self._fused() for node in formula.nodes}
        self.under_roots = set(filter(self._is_under_root, twin.names))  # which the compiler keeps from being small

    def uses(self, value: ir.Value) -> list[tuple[ir.Node, int]]:
        """Returns the readers that get the value in FP16, each with the position at which it does."""
        if not (self._arithmetic.narrows or self._twin.names[value] in self._twin.halves):
            return []
        return [(node, position) for node, position in value.uses() if not self._reads_in_full(value, node, position)]

    def is_held(self, value: ir.Value) -> bool:
        """Says whether anything gets the value in FP16."""
        is_half = self._arithmetic.narrows or self._twin.names[value] in self._twin.halves
        return bool(self.uses(value) or (is_half and value.is_graph_output() and value.producer()))

    def is_exact(self, node: ir.Node) -> bool:
        """Says whether a node's results need no rounding, once its inputs have had theirs."""
        if node.domain or node.outputs[0] in self.under_roots or self._is_wide(node):
            return False
        is_copy = node.op_type == "Cast" and self._arithmetic.narrows and patterns.first(node).dtype in FLOAT_TYPES
        return is_copy or node.op_type in _EXACT

    def _fused(self) -> Iterator[patterns.Formula]:
        if self._arithmetic.fuses:
            model = self._twin.model
            yield from (norm for norm in patterns.norms(model) if norm.is_along_last_axis or norm.is_centred)
            yield from patterns.softmaxes(model)
            yield from patterns.softpluses(model)

    def _is_under_root(self, value: ir.Value) -> bool:
        root = patterns.only_reader(value, "Sqrt") if self._arithmetic.least_under_root else None
        return bool(root and value in self._twin.computed and patterns.divides(root.outputs[0]))

    def _is_wide(self, node: ir.Node) -> bool:
        name = self._twin.labels.get(node)
        return bool(name) and (node.op_type in self._arithmetic.wide_operators or name in self._arithmetic.wide_nodes)

    def _reads_in_full(self, value: ir.Value, reader: ir.Node, position: int) -> bool:
        twin, source = self._twin, value.producer()
        is_constant = value not in twin.computed
        if reader in twin.labels and not twin.computes(reader) and not bodies_of(reader):
            return True
        if reader.op_type in _TAKES_SETTINGS and position > 0 and (is_constant or reader.op_type == "Resize"):
            return True
        if formula := self._formulas.get(reader):
            return is_constant or source in formula.nodes
        if is_constant or source not in twin.labels:  # a compiler's option may not reach an input or a constant
            return twin.labels.get(reader) in self._arithmetic.wide_nodes
        takes_fp32 = self._is_wide(reader) or reader not in twin.labels  # as the caller does, with a model's output
        return takes_fp32 and self._is_wide(source)
