"""One node, as a rewrite sees it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from npudoctor.models import graphs
from npudoctor.models.draft import Array
from npudoctor.models.editing import Editor


class DoesNotFit(Exception):
    """This rewrite is not exact, or not possible, for this node."""


def require(condition: object) -> None:
    if not condition:
        raise DoesNotFit


class Site:
    def __init__(self, editor: Editor, node: onnx.NodeProto, constant_of: Callable[[str], Array | None]) -> None:
        self.editor, self.node, self._constant_of = editor, node, constant_of
        self.op = editor.op
        self.x = node.input[0]

    def attribute(self, name: str, default: Any = None) -> Any:
        return graphs.attribute(self.node, name, default)

    def has_input(self, position: int) -> bool:
        return position < len(self.node.input) and bool(self.node.input[position])

    def constant(self, position: int) -> Array:
        array = self._constant_of(self.node.input[position]) if self.has_input(position) else None
        if array is None:
            raise DoesNotFit
        return array

    def shape(self, name: str | None = None) -> list[graphs.Dim]:
        value = self.editor.types.get(name or self.x)
        shape = graphs.dims(value) if value else None
        if shape is None:
            raise DoesNotFit
        return shape

    def size(self, axis: int, name: str | None = None) -> int:
        size = self.shape(name)[axis]
        if not isinstance(size, int):
            raise DoesNotFit
        return size

    def require_floats(self) -> int:
        value = self.editor.types.get(self.x)
        element: int = value.type.tensor_type.elem_type if value else 0
        require(element in graphs.FLOAT_TYPES)
        return element

    def floats(self, values: Any) -> str:
        """A constant of the first input's type."""
        return self.editor.constant(np.asarray(values, helper.tensor_dtype_to_np_dtype(self.require_floats())))

    def reshape(self, x: str, shape: list[int]) -> str:
        return self.op("Reshape", x, self.editor.integers(shape))

    def reduced_axes(self) -> list[int]:
        rank = len(self.shape())
        axes = self.constant(1).tolist() if self.has_input(1) else self.attribute("axes")
        require(axes or not self.attribute("noop_with_empty_axes"))
        return sorted(axis % rank for axis in axes or range(rank))

    def reduce(self, op_type: str, x: str) -> str:
        """Another reduction, over this node's axes."""
        return self.editor.along(op_type, x, self.reduced_axes(), keepdims=self.attribute("keepdims", 1))
