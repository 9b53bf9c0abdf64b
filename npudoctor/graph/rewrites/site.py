"""One node, as a rewrite sees it. Asking for what is not known about it raises DoesNotFit."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.editing import Editor
from npudoctor.graph.foresight import Foresight
from npudoctor.graph.queries import FLOAT_TYPES, Dim, bodies_of, constant_of, dims

Ranges = Mapping[str, tuple[float, float]]
_T = TypeVar("_T")
_PAD_TAKES_INPUTS = 11
_KEEP_WHOLE_NUMBERS = (
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Relu", "Min", "Max", "Clip", "Where", "Cast", "CastLike", "Identity"),
    *(
        "Reshape",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
        "Transpose",
        "Expand",
        "Tile",
        "Slice",
        "Split",
        "Concat",
        "Gather",
    ),
    *("ReduceSum", "ReduceMax", "ReduceMin", "CumSum"),
)
_STEPS = (
    *("Floor", "Ceil", "Round", "Mod", "Sign", "Range"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
)


class DoesNotFit(Exception):
    """This rewrite would be wrong, or is not possible, at this node."""


def require(condition: object) -> None:
    """Gives up on this node unless the condition holds."""
    if not condition:
        raise DoesNotFit


def given(thing: _T | None) -> _T:
    """Returns the thing, and gives up on this node if there is none."""
    if thing is None:
        raise DoesNotFit
    return thing


def maker(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """Returns the node that makes a value, if it is one of those operators."""
    node = value.producer() if value is not None else None
    return node if node is not None and node.op_type in op_types and not node.domain else None


def readers(value: ir.Value, *op_types: str) -> Sequence[ir.Node]:
    """Returns the nodes that read a value, if all are such operators in its own graph and nothing else needs it."""
    nodes = value.consumers()
    alike = all(node.op_type in op_types and not node.domain and node.graph is value.graph for node in nodes)
    return nodes if alike and not value.is_graph_output() else ()


def meets_a_step(value: ir.Value) -> bool:
    """Says whether it matters that a whole number comes out whole, as it does before a Floor."""
    waiting, seen = [value], set[ir.Node]()
    while waiting:
        current = waiting.pop()
        nodes = set(current.consumers()) - seen
        if any(map(is_a_step, nodes)):
            return True
        seen |= nodes
        waiting += [output for node in nodes if node.op_type in _KEEP_WHOLE_NUMBERS for output in node.outputs]
    return False


def is_a_step(node: ir.Node) -> bool:
    """Says whether a node's result jumps at whole numbers, or where two numbers are equal."""
    is_to_integers = node.op_type in ("Cast", "CastLike") and node.outputs[0].dtype not in FLOAT_TYPES
    return node.op_type in _STEPS or is_to_integers


def schema_of(node: ir.Node, opset: int) -> onnx.defs.OpSchema | None:
    """Returns ONNX's definition of a node's operator, if it has one."""
    name = node.op_type, opset, node.domain
    return onnx.defs.get_schema(*name) if onnx.defs.has(*name) else None


def default_attributes(node: ir.Node, opset: int) -> dict[str, ir.Attr]:
    """Returns the attributes that a node leaves out, and for which ONNX states a default."""
    schema = schema_of(node, opset)
    return {
        name: ir.serde.deserialize_attribute(formal.default_value)
        for name, formal in (schema.attributes if schema else {}).items()
        if name not in node.attributes and formal.default_value.type != onnx.AttributeProto.UNDEFINED
    }


class Site:
    """A node, with what is known about it and an editor for what replaces it."""

    def __init__(self, node: ir.Node, editor: Editor, foresight: Foresight, ranges: Ranges) -> None:
        self.node, self.editor, self.foresight, self.ranges = node, editor, foresight, ranges

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """Makes a node, if the model's operator set has that operator."""
        require(onnx.defs.has(op_type, self.editor.opset))
        return self.editor.op(op_type, *inputs, **attributes)

    def at(self, node: ir.Node) -> "Site":
        """Returns the same view of a neighbour."""
        return Site(node, self.editor, self.foresight, self.ranges)

    @property
    def x(self) -> ir.Value:
        return self.input(0)

    @property
    def y(self) -> ir.Value:
        return self.node.outputs[0]

    @property
    def in_main_graph(self) -> bool:
        return self.node.graph is self.editor.main_graph

    @property
    def inputs(self) -> list[ir.Value]:
        """The inputs, without the omitted ones."""
        return [value for value in self.node.inputs if value is not None]

    def has_input(self, position: int) -> bool:
        return position < len(self.node.inputs) and self.node.inputs[position] is not None

    def input(self, position: int) -> ir.Value:
        require(position < len(self.node.inputs))
        return given(self.node.inputs[position])

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes[name].value if name in self.node.attributes else default

    def constant(self, position: int) -> Array:
        """The numbers of an input that is a weight, or that follows from constants and static shapes."""
        weight = constant_of(self.input(position))
        return weight if weight is not None else given(self.foresight.of(self.input(position)))

    def extremes(self, value: ir.Value) -> tuple[float, float]:
        """The least and greatest number of a constant, or else those that were seen."""
        known = constant_of(value)
        if known is not None or (known := self.foresight.of(value)) is not None:
            return (float(known.min()), float(known.max())) if known.size else (0, 0)
        try:
            return self.ranges[str(value.name)]
        except KeyError:
            raise DoesNotFit from None

    def peak(self, value: ir.Value) -> float:
        """The largest magnitude in a value's range, which must be finite."""
        self.require_finite(value)
        return max(map(abs, self.extremes(value)))

    def require_finite(self, value: ir.Value) -> None:
        require(all(map(math.isfinite, self.extremes(value))))

    def shape(self, value: ir.Value | None = None) -> list[Dim]:
        return given(dims(self.x if value is None else value))

    def rank(self, value: ir.Value | None = None) -> int:
        return len(self.shape(value))

    def size(self, axis: int, value: ir.Value | None = None) -> int:
        """A size that is known, and not 0, which Reshape takes to mean "as before"."""
        shape = self.shape(value)
        require(-len(shape) <= axis < len(shape))
        size = shape[axis]
        if not isinstance(size, int) or size == 0:
            raise DoesNotFit
        return size

    def sizes(self, value: ir.Value | None = None) -> list[int]:
        return [self.size(axis, value) for axis in range(self.rank(value))]

    def require_floats(self) -> None:
        require(self.x.dtype in FLOAT_TYPES)

    def floats(self, values: Any) -> ir.Value:
        """Makes a constant of the first input's type, which must be able to hold it."""
        self.require_floats()
        dtype = given(self.x.dtype).numpy()
        require(np.abs(values).max() <= float(np.finfo(dtype).max))
        return self.editor.constant(np.asarray(values, dtype))

    def reshape(self, x: ir.Value, shape: Iterable[int]) -> ir.Value:
        return self.op("Reshape", x, self.editor.integers(shape))

    def pad(self, x: ir.Value, pads: Sequence[int]) -> ir.Value:
        """Pads with zeros."""
        if self.editor.opset < _PAD_TAKES_INPUTS:
            return self.op("Pad", x, pads=pads)
        return self.op("Pad", x, self.editor.integers(pads))

    def cast(self, x: ir.Value, dtype: ir.DataType) -> ir.Value:
        return self.op("Cast", x, to=int(dtype))

    def again(self, *inputs: ir.Value | None, **changes: Any) -> ir.Value:
        """Makes this operator again on other inputs, with some attributes changed, or left out if None."""
        require(not bodies_of(self.node))
        return self.op(self.node.op_type, *inputs, **{**self.node.attributes, **changes})

    def again_with_every_output(self, *inputs: ir.Value | None, **changes: Any) -> dict[ir.Value, ir.Value]:
        """Does as `again`, and returns the new output for each old one."""
        require(not bodies_of(self.node))
        op_type, name = self.node.op_type, self.editor.new_name
        outputs = {old: ir.Value(name=name(op_type) if old.name else "") for old in self.node.outputs}
        attributes = {**self.node.attributes, **changes}
        self.editor.add(ir.node(op_type, inputs, attributes, outputs=list(outputs.values()), name=name(op_type)))
        return {old: new for old, new in outputs.items() if old.name}

    def reduced_axes(self) -> list[int]:
        rank = self.rank()
        axes = self.constant(1).reshape(-1).tolist() if self.has_input(1) else self.attribute("axes")
        require(rank and (axes or not self.attribute("noop_with_empty_axes")))
        return sorted({axis % rank for axis in axes or range(rank)})

    def reduce(self, op_type: str, x: ir.Value) -> ir.Value:
        """Makes another reduction, over this node's axes."""
        return self.editor.along(op_type, x, self.reduced_axes(), keepdims=self.attribute("keepdims", 1))

    def halves(self, x: ir.Value, axis: int) -> list[ir.Value]:
        """Cuts a value in two along an axis: a weight here and now, anything else with Slices."""
        size = self.size(axis, x)
        require(size > 1)
        if (weight := constant_of(x)) is not None:
            return [self.editor.constant(half) for half in np.split(weight, [size // 2], axis)]
        axis %= self.rank(x)
        return [self.editor.slice(x, axis, 0, size // 2), self.editor.slice(x, axis, size // 2, size)]
