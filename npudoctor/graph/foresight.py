"""Works out the values that depend only on constants and static shapes, one at a time and with no edit.

ONNX's reference operators do the arithmetic. onnxscript's folder cannot take their place: it does not see a static size
that a scalar Gather picks from a partly dynamic shape, which is how PyTorch exports `x.size(1)`.
"""

import math

import numpy as np
import onnx
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.queries import Dim, bodies_of, constant_of, dims, is_static, opset

_MOST_NUMBERS = 2**20
_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "RandomNormalLike", "RandomUniformLike")


class Foresight:
    """Computes small values with ONNX's reference operators, and remembers them."""

    def __init__(self, model: ir.Model) -> None:
        self._opset = opset(model)
        self._values: dict[ir.Value, Array | None] = {}

    def of(self, value: ir.Value) -> Array | None:
        """Returns the numbers that a value always holds, or None if they depend on the data or are too many."""
        waiting = [value]  # a stack, as graphs are deeper than Python's recursion may go
        while waiting:
            needed = self._settle(waiting[-1])
            if needed is None:
                waiting.pop()
            else:
                waiting.append(needed)
        return self._values[value]

    def _settle(self, value: ir.Value) -> ir.Value | None:
        """Records the value, or else returns an input that must be settled first."""
        if value in self._values:
            return None
        node = value.producer()
        if known_size(value) > _MOST_NUMBERS:
            self._values[value] = None
        elif node is None or node.op_type == "Constant":
            self._values[value] = constant_of(value)
        elif node.domain or node.op_type in _RANDOM or bodies_of(node) or not node.inputs:
            self._values[value] = None
        elif (sizes := self._sizes_read_by(node)) is not None:
            self._values[value] = sizes
        else:
            feed = {}
            for source in filter(None, node.inputs):
                if source not in self._values:
                    return source
                if (array := self._values[source]) is None:
                    self._values[value] = None
                    return None
                feed[source.name] = array
            self._values[value] = self._computed(node, value, feed)
        return None

    def _sizes_read_by(self, node: ir.Node) -> Array | None:
        """What a Shape or Size gives, or a Gather from a Shape, if those sizes are static. Others need not be."""
        source = node.inputs[0].producer() if node.inputs[0] is not None else None
        if node.op_type == "Shape":
            picked = _shape_given_by(node)
        elif node.op_type == "Size" and node.inputs[0] is not None and is_static(node.inputs[0]):
            picked = np.array(known_size(node.inputs[0]), np.int64)
        elif node.op_type == "Gather" and source is not None and source.op_type == "Shape":
            shape, indices = _shape_given_by(source), self.of(node.inputs[1]) if node.inputs[1] else None
            if shape is None or indices is None or not all(-len(shape) <= index < len(shape) for index in indices.flat):
                return None
            picked = np.asarray(shape[indices])
        else:
            return None
        return picked if picked is not None and (picked >= 0).all() else None

    def _computed(self, node: ir.Node, value: ir.Value, feed: dict[str | None, Array]) -> Array | None:
        from onnx.reference import ReferenceEvaluator  # slow to import

        if node.op_type in ("ConstantOfShape", "Expand"):
            shape = node.inputs[-1]
            if shape is None or math.prod(feed[shape.name].reshape(-1).tolist()) > _MOST_NUMBERS:
                return None
        output = onnx.ValueInfoProto(name=value.name)
        graph = onnx.GraphProto(node=[ir.serde.serialize_node(node)], output=[output])
        try:
            with np.errstate(all="ignore"):
                [result] = ReferenceEvaluator(graph, opsets={"": self._opset}).run(None, feed)  # type: ignore[arg-type]
        except Exception:  # the reference operators raise whatever NumPy does, for a node that is not valid
            return None
        if not isinstance(result, np.ndarray | np.generic) or result.size > _MOST_NUMBERS or result.dtype.kind in "OSU":
            return None
        return np.asarray(result, value.dtype.numpy() if value.dtype else None)


def known_size(value: ir.Value) -> int:
    """Returns how many numbers a value holds, leaving out the sizes that are not known."""
    shape = value.const_value.shape if value.const_value is not None else dims(value) or ()
    return math.prod(size for size in shape if isinstance(size, int))


def _shape_given_by(node: ir.Node) -> Array | None:
    """With -1 for each size that is not known."""
    shape: list[Dim] | None = dims(node.inputs[0]) if node.inputs[0] is not None else None
    if shape is None:
        return None
    part = shape[node.attributes.get_int("start", 0) : node.attributes.get_int("end", len(shape))]
    return np.array([size if isinstance(size, int) else -1 for size in part], np.int64)
