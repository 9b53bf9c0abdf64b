"""The shapes that a model's values take in a few runs, and what those say about lengths that depend on the data."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import copy_of, is_static, reads, values_of
from npudoctor.graph.static import data_dependent_nodes, data_values, variable_values

Shape = tuple[int, ...]
Run = Mapping[str, Shape]

_END_OF_SHAPE = -1


def shape_recorder(model: ir.Model, inside: bool = True) -> ir.Model:
    """Returns a copy whose one output holds the shapes of all values, or of the outputs. `recorded_shapes` reads it."""
    copy = copy_of(model)
    editor = Editor(copy)
    end = editor.integers([_END_OF_SHAPE])
    pieces = [
        piece
        for value in (_recorded(copy) if inside else copy.graph.outputs)
        for piece in (editor.op("Shape", value), end)
    ]
    output = editor.op("Concat", *pieces, axis=0)
    output.dtype, output.shape = ir.DataType.INT64, ir.Shape([None])
    editor.append()
    copy.graph.outputs[:] = [output]
    return copy


def recorded_shapes(model: ir.Model, outputs: Sequence[Array]) -> list[Run]:
    """Returns each value's shape by its name, for each output that `shape_recorder(model)` gave."""
    names = [value.name or "" for value in _recorded(model)]
    runs = (np.split(output, np.flatnonzero(output == _END_OF_SHAPE) + 1)[:-1] for output in outputs)
    return [{name: tuple(piece[:-1].tolist()) for name, piece in zip(names, run, strict=True)} for run in runs]


def _recorded(model: ir.Model) -> list[ir.Value]:
    variable, data = variable_values(model), data_values(model)
    values = (value for value in values_of(model.graph) if value.name and value in variable)
    values = (value for value in values if value in data or not is_static(value))  # most arithmetic on shapes is static
    return [value for value in values if value.type is None or isinstance(value.type, ir.TensorType)]


class Survey:
    """What is known of the shapes in a model.

    The first of `runs` is at the sizes that the user wants; the others are on other data, or at other sizes.
    `folded` is the model with its inputs static at those sizes, and its shape arithmetic folded.
    A model with static inputs and no shape that depends on the data needs neither.
    """

    def __init__(self, model: ir.Model, runs: Sequence[Run] = (), folded: ir.Model | None = None) -> None:
        self.model = model
        self.runs = runs
        self.causes = data_dependent_nodes(model)
        self.unfixed = self._unfixed_values(folded or model)  # no size of the inputs fixes the shapes of these

    def shape(self, value: ir.Value) -> Shape | None:
        """Returns a value's shape at the user's sizes, if it is known."""
        if self.runs and (recorded := self.runs[0].get(value.name or "")) is not None:
            return recorded
        return value.shape.numpy() if value.shape is not None and is_static(value) else None

    def varying_axes(self, value: ir.Value) -> list[int]:
        """Returns the axes whose size differed from run to run."""
        shapes = [run.get(value.name or "", ()) for run in self.runs]
        return [axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1]

    def length_axis(self, value: ir.Value) -> int | None:
        """Returns the axis of a value that has a length which depends on the data, or None for any other value."""
        return next(iter(self.varying_axes(value)), None) if value in self.unfixed else None

    def sizes_along(self, value: ir.Value, axis: int) -> tuple[int, ...]:
        """Returns the size of a varying axis in each run."""
        return tuple(run[value.name or ""][axis] for run in self.runs)

    def endless_sizes(self, value: ir.Value) -> tuple[int, ...]:
        """Returns, for each run, the length of a value that depends on the data; for any other value, nothing."""
        axis = self.length_axis(value)
        return () if axis is None else self.sizes_along(value, axis)

    def _unfixed_values(self, folded: ir.Model) -> set[ir.Value]:
        fixed = {value.name for value in values_of(folded.graph) if is_static(value)}
        causes, unfixed = set(self.causes), set[ir.Value]()
        for node in self.model.graph:
            if node in causes or not unfixed.isdisjoint(reads(node)):
                unfixed.update(value for value in node.outputs if value.name and value.name not in fixed)
        return unfixed
