"""What the rules that hide padding have to work with."""

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
import onnx_ir as ir

from npudoctor.graph.editing import Editor
from npudoctor.graph.static import variable_values
from npudoctor.loader.plan import Fact, Size
from npudoctor.serving.obstacles import Unservable
from npudoctor.serving.trace import Trace

_FACT_TYPES = {"mask": ir.DataType.BOOL, "factor": ir.DataType.FLOAT, "dilution": ir.DataType.FLOAT}
_NOT_EVERYWHERE_FINITE = (
    *("Log", "Sqrt", "Pow", "Reciprocal", "Exp", "Tan", "Sinh", "Cosh", "Acos", "Asin", "Acosh", "Atanh", "Where"),
    *("LogSoftmax", "ReduceLogSum", "ReduceProd", "LpNormalization", "MaxPool"),
)


class Masker:
    """Edits the traced model in place. Each method that makes nodes leaves them with `editor`, to be placed."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.model = trace, trace.model
        self.editor = Editor(self.model, "padding")
        self.facts: dict[ir.Value, Fact] = {}  # inputs that the loader gives
        self.compiled_shapes: dict[ir.Value, list[Size]] = {}  # inputs that are constants at each compiled size
        self.zeroed: dict[ir.Value, Collection[int]] = {}  # values whose padding along these axes is zero
        self._finite = _finite_in_padding(self.model)
        self._shapes: dict[ir.Value, list[Size]] = {}  # of values that the trace has not seen

    def shape(self, value: ir.Value) -> list[Size]:
        return self._shapes[value] if value in self._shapes else self.trace.shape(value)

    def shaped(self, value: ir.Value, shape: Sequence[Size], dtype: ir.DataType | None) -> ir.Value:
        """Notes the shape and the type of a new value, and returns it."""
        self._shapes[value] = list(shape)
        value.shape = ir.Shape([size if isinstance(size, int) else None for size in shape])
        if dtype is not None:
            value.dtype = dtype
        return value

    def padded_axes(self, value: ir.Value, among: Collection[int] | None = None) -> list[int]:
        shape = self.shape(value)
        return [axis for axis, size in enumerate(shape) if isinstance(size, str) and (among is None or axis in among)]

    def require_front(self, node: ir.Node, value: ir.Value, axes: Collection[int]) -> None:
        """A node that reads neighbours, or counts places, needs the real values in one stretch at the front."""
        if not all(self.trace.is_in_front(self.shape(value)[axis]) for axis in axes):
            raise Unservable("operator", node)

    def fact(self, kind: Literal["shape", "places", "mask", "factor", "dilution"], of: Sequence[Size]) -> ir.Value:
        fact = Fact(kind=kind, of=list(of))
        if known := next((value for value, held in self.facts.items() if held == fact), None):
            return known
        shape: Sequence[Size] = {"shape": [len(of)], "dilution": [1]}.get(kind, of)
        value = self._input("mask" if kind == "factor" else kind, shape, _FACT_TYPES.get(kind, ir.DataType.INT64))
        self.facts[value] = fact
        return value

    def compiled_shape(self, of: Sequence[Size]) -> ir.Value:
        """Returns a list of sizes as they will be with the padding."""
        known = next((value for value, held in self.compiled_shapes.items() if held == list(of)), None)
        value = known or self._input("compiled", [len(of)], ir.DataType.INT64)
        self.compiled_shapes[value] = list(of)
        return value

    def factor(self, value: ir.Value, axes: Collection[int]) -> ir.Value:
        """Returns ones at the real places along these axes, and zeros in the padding."""
        return self.like(self.fact("factor", self._along(value, axes)), value)

    def hidden(self, value: ir.Value, axes: Collection[int], fill: float | ir.Value = 0) -> ir.Value:
        """Returns the value with `fill` in its padding along these axes.

        A product is far cheaper than a Where on an NPU, but would let through what is not finite.
        """
        if not (axes := self.padded_axes(value, axes)):
            return value
        if fill == 0 and value.name in self._finite and value.dtype and value.dtype.is_floating_point():
            result = self.editor.op("Mul", value, self.factor(value, axes))
        else:
            filler = fill if isinstance(fill, ir.Value) else self.number(fill, value)
            result = self.editor.op("Where", self.fact("mask", self._along(value, axes)), value, filler)
        return self.shaped(result, self.shape(value), value.dtype)

    def number(self, number: float, like: ir.Value) -> ir.Value:
        if like.dtype is None:
            raise Unservable("operator", like.producer())
        if like.dtype.is_integer() and np.isinf(number):
            number = int(like.dtype.max if number > 0 else like.dtype.min)
        return self.editor.constant(np.array(number, like.dtype.numpy()))

    def like(self, value: ir.Value, other: ir.Value) -> ir.Value:
        """Returns the value in the other's type."""
        return value if value.dtype == other.dtype else self.editor.op("Cast", value, to=other.dtype)

    def undiluted(self, mean: ir.Value, of: ir.Value, axes: Collection[int], rank: int) -> ir.Value:
        """Turns a mean that counted the zeros of the padding into that of the real values. `rank` is the mean's."""
        factor = self.like(self.fact("dilution", [self.shape(of)[axis] for axis in self.padded_axes(of, axes)]), of)
        return self.editor.op("Mul", mean, factor if rank else self.editor.along("Squeeze", factor, [0]))

    def places(self, length: Size) -> ir.Value:
        """Returns where the real values lie along an axis. It has the true size, and so is for the prelude."""
        return self.editor.integers(range(length)) if isinstance(length, int) else self.fact("places", [length])

    def picked(self, value: ir.Value, axis: int, places: ir.Value, length: Size) -> ir.Value:
        """Returns the value at those places along an axis, which then has that length."""
        shape = [length if other == axis else size for other, size in enumerate(self.shape(value))]
        indices = self.shaped(places, [length], ir.DataType.INT64)
        return self.shaped(self.editor.op("Gather", value, indices, axis=axis), shape, value.dtype)

    def replace(self, node: ir.Node, result: ir.Value) -> None:
        """Gives the readers of a node's first output this result in its place, under the same name."""
        old = node.outputs[0]
        new = self.shaped(self.editor.op("Identity", result), self.shape(old), old.dtype)
        self.editor.insert_before(node)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        new.name, old.name = old.name, self.editor.new_name("replaced")

    def copy(self, node: ir.Node, *inputs: ir.Value | None) -> ir.Value:
        """Returns the first output of a node like this one, with those inputs."""
        name = self.editor.new_name(node.op_type)
        twin = ir.Node(node.domain, node.op_type, inputs, node.attributes.values(), outputs=[ir.Value(name=name)])
        twin.name = name
        self.editor.add(twin)
        return twin.outputs[0]

    def _along(self, value: ir.Value, axes: Collection[int]) -> list[Size]:
        return [size if axis in axes else 1 for axis, size in enumerate(self.shape(value))]

    def _input(self, what: str, shape: Sequence[Size], dtype: ir.DataType) -> ir.Value:
        value = self.shaped(ir.Value(name=self.editor.new_name(what)), shape, dtype)
        self.model.graph.inputs.append(value)
        return value


def _finite_in_padding(model: ir.Model) -> set[str | None]:
    """The names of the values that are finite whatever finite numbers the inputs are padded with."""
    variable, unsure = variable_values(model), set[ir.Value]()
    for node in model.graph:
        divides = node.op_type in ("Div", "Mod") and node.inputs[1] in variable
        if node.op_type in _NOT_EVERYWHERE_FINITE or divides or not unsure.isdisjoint(node.inputs):
            unsure.update(node.outputs)
    return {value.name for value in variable - unsure}
