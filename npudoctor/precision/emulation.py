"""Turns a model into one that gives, on a CPU, what it would give in FP16.

Each node computes in FP32, and its result is cast to FP16 and back. ONNX Runtime keeps such casts; OpenVINO drops them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import all_graphs, reads
from npudoctor.graph.rewrites.site import given
from npudoctor.precision import inside
from npudoctor.precision.arithmetic import LARGEST, Arithmetic
from npudoctor.precision.rounding import Rounding
from npudoctor.precision.twin import Twin

SWITCHES = "npudoctor/in_fp16"
_WHERE_SINCE, _CLIP_TAKES_INPUTS = 9, 11


class Place(NamedTuple):
    """Where something is rounded: a value, or else what lies inside the node that gives it."""

    name: str
    is_inside: bool = False


def emulated(model: ir.Model, arithmetic: Arithmetic) -> ir.Model:
    """Returns the emulation of a typed model. It has the same inputs and outputs, and shares the weights."""
    return Emulation(model, arithmetic).twin.model


class Emulation:
    """It rounds at the places that are `wanted`.

    With `switches`, the model has one more input, `SWITCHES`, which says for each of `places` whether to do so.
    """

    def __init__(
        self,
        model: ir.Model,
        arithmetic: Arithmetic,
        wanted: Callable[[Place], bool] = lambda place: True,
        switches: bool = False,
    ) -> None:
        self.twin = twin = Twin(model)
        self.places: list[Place] = []
        self.held: dict[ir.Value, ir.Value] = {}  # each value that is rounded, as its readers get it
        self._arithmetic, self._wanted, self._rounding = arithmetic, wanted, Rounding(twin, arithmetic)
        self._editor = Editor(twin.model, "fp16")
        self._switches = None
        if switches:
            self._switches = ir.Value(name=SWITCHES, type=ir.TensorType(ir.DataType.BOOL), shape=ir.Shape([None]))
            twin.model.graph.inputs.append(self._switches)
        for graph in list(all_graphs(twin.model)):
            self._round_in(graph)

    def _round_in(self, graph: ir.Graph) -> None:
        twin, editor = self.twin, self._editor
        given_ones = {
            v for v in twin.names if v.graph is graph and not (v in twin.computed and v.producer() in twin.labels)
        }
        for node in list(graph):
            if node in twin.labels and not twin.computes(node):
                continue
            for value in reads(node):
                if value in given_ones:
                    given_ones.remove(value)
                    self._round(value)
            editor.insert_before(node)
            if node in twin.labels and not self._rounding.is_exact(node):
                for value in node.outputs:
                    if value in twin.names:
                        self._round(value, node)
                editor.insert_after(node)

    def _round(self, value: ir.Value, maker: ir.Node | None = None) -> None:
        if not self._rounding.is_held(value):
            return
        name, uses, result = self.twin.names[value], self._rounding.uses(value), value
        if maker and value is maker.outputs[0] and self._arithmetic.inside and self._wanted(Place(name, True)):
            again = inside.result_with(self._editor, maker, self._arithmetic.inside, self._in_fp16)
            result = self._switched(Place(name, True), again, value) if again else value
        if self._wanted(Place(name)):
            result = self._switched(
                Place(name), self._in_fp16(self._bounded(result, value), given(value.dtype)), result
            )
        if result is value:
            return
        result.type, result.shape = ir.TensorType(given(value.dtype)), value.shape
        self.held[value] = result
        for reader, position in uses:
            reader.replace_input_with(position, result)
        if value.is_graph_output() and value.graph is not None and value.graph is not self.twin.model.graph:
            value.graph.outputs[:] = [result if output is value else output for output in value.graph.outputs]

    def _in_fp16(self, value: ir.Value, dtype: ir.DataType = ir.DataType.FLOAT) -> ir.Value:
        return self._editor.op("Cast", self._editor.op("Cast", value, to=ir.DataType.FLOAT16), to=dtype)

    def _bounded(self, result: ir.Value, value: ir.Value) -> ir.Value:
        """The result, as the compiler clamps that value."""
        editor, is_under_root = self._editor, value in self._rounding.under_roots
        if not is_under_root and (value in self.twin.computed or not self._arithmetic.clamps_constants):
            return result
        least = self._arithmetic.least_under_root if is_under_root else -LARGEST
        if editor.opset < _CLIP_TAKES_INPUTS:
            return editor.op("Clip", result, min=least, max=LARGEST)
        ends = (editor.constant(np.array(end, given(value.dtype).numpy())) for end in (least, LARGEST))
        return editor.op("Clip", result, *ends)

    def _switched(self, place: Place, rounded: ir.Value, full: ir.Value) -> ir.Value:
        editor, number = self._editor, len(self.places)
        self.places.append(place)
        if self._switches is None:
            return rounded
        is_on = editor.op("Gather", self._switches, editor.constant(np.array(number, np.int64)))
        if editor.opset >= _WHERE_SINCE:
            return editor.op("Where", is_on, rounded, full)
        both = editor.op("Concat", *(editor.along("Unsqueeze", value, [0]) for value in (full, rounded)), axis=0)
        return editor.op("Gather", both, editor.op("Cast", is_on, to=ir.DataType.INT64))
