"""Adds masks to a model that has none, so that padding changes no real result.

What follows from sizes and from integer inputs alone, such as positions and a causal mask, moves to a prelude. That
runs on the CPU at the true sizes. The rest is the core, which is compiled.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npudoctor.graph.axes import WINDOWS, mixed_axes
from npudoctor.graph.constants import make_constant, settle_constants
from npudoctor.graph.queries import bodies_of, constant_of, copy_of, fed_inputs, infer_types, opset, reads
from npudoctor.graph.static import READS_ONLY_SHAPE, data_values, is_shape_argument, variable_values
from npudoctor.loader.lengths import shape_at
from npudoctor.loader.plan import Fact, Shapes, Sizes
from npudoctor.serving.masker import Masker
from npudoctor.serving.mixing_rules import hide_from_mixing, hide_from_window
from npudoctor.serving.moving_rules import Names, move_real_values
from npudoctor.serving.obstacles import Unservable
from npudoctor.serving.sections import at_shapes, section
from npudoctor.serving.trace import Trace

_FIRST_OPSET = 11  # before, Slice and Pad take only attributes
_INDEX_TYPES = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
_ARITHMETIC = ("Gather", "MatMul", "Gemm", "MatMulInteger", "GatherBlockQuantized", *WINDOWS)


@dataclass(frozen=True)
class Masked:
    prelude: ir.Model | None
    core: ir.Model
    facts: dict[str, Fact]
    prepared: Shapes  # what the core takes from the prelude
    inputs: Shapes  # all of the core's
    compiled_shapes: Shapes

    def at(self, sizes: Sizes) -> ir.Model:
        """Returns the core as a static graph. `sizes` has every length."""
        core = copy_of(self.core)
        for value in fed_inputs(core):
            if (shape := self.compiled_shapes.get(value.name or "")) is not None:
                make_constant(core, value, np.array(shape_at(shape, sizes), np.int64))
        return at_shapes(core, {name: shape_at(shape, sizes) for name, shape in self.inputs.items()})


def settle(trace: Trace) -> None:
    """Gives the traced model the sizes that never change, and turns what follows from those into constants."""
    model = trace.model
    for value in (*fed_inputs(model), *(value for node in model.graph for value in node.outputs)):
        if (sizes := trace.fixed_sizes(value)) is not None:
            value.shape = ir.Shape(sizes)
    settle_constants(model)


def masked(trace: Trace) -> Masked:
    """Edits the settled model of the trace, and parts it. Raises Unservable at a node that it has no rule for."""
    model, masker = trace.model, Masker(trace)
    if opset(model) < _FIRST_OPSET:
        raise Unservable("opset")
    sources = _late_sources(model)
    late = {value.name for value in _late_values(model, sources)}  # a result that is replaced keeps its name
    for node in list(model.graph):
        if node.op_type in READS_ONLY_SHAPE:
            _read_true_shape(masker, node, late)
        elif any(value.name in late for value in node.outputs):
            _hide_padding(masker, node, late)
            masker.editor.insert_before(node)
    infer_types(model)
    told = [value for value, fact in masker.facts.items() if fact["kind"] in ("mask", "factor", "dilution")]
    return _parted(masker, _late_values(model, {*sources, *told, *masker.compiled_shapes}))


def _late_sources(model: ir.Model) -> set[ir.Value]:
    """Inputs that are no indices, and the first results that take both an input and a weight."""
    inputs, variable, data = fed_inputs(model), variable_values(model), data_values(model)
    sources = {value for value in inputs if value.dtype not in _INDEX_TYPES}
    for node in model.graph:
        has_weight = any(value not in variable and len(value.shape or ()) > 1 for value in reads(node))
        if (node.op_type in _ARITHMETIC or node.domain) and has_weight and not data.isdisjoint(node.outputs):
            sources.update(node.outputs)
    return sources or set(inputs)


def _late_values(model: ir.Model, sources: Collection[ir.Value]) -> set[ir.Value]:
    late = set(sources)
    for node in model.graph:
        if node.op_type not in READS_ONLY_SHAPE and not late.isdisjoint(reads(node)):
            late.update(node.outputs)
    return late


def _read_true_shape(masker: Masker, node: ir.Node, late: Names) -> None:
    source = node.inputs[0]
    if source is None or source.name not in late:
        return
    shape = masker.shape(source)
    if node.op_type == "Shape":
        shape = shape[node.attributes.get_int("start", 0) : node.attributes.get_int("end", len(shape))]
    told = masker.fact("shape", shape)
    masker.replace(node, told if node.op_type == "Shape" else masker.editor.op("ReduceProd", told, keepdims=0))


def _hide_padding(masker: Masker, node: ir.Node, late: Names) -> None:
    trace, results = masker.trace, [value for value in node.outputs if value.name]
    is_padded = any(None in (trace.fixed_sizes(value) or []) for value in (*reads(node), *results))
    arguments = [value for index, value in enumerate(node.inputs) if value and is_shape_argument(node, index)]
    if not is_padded and all(constant_of(value) is not None for value in arguments):
        return
    if bodies_of(node) or (mixed := mixed_axes(node, trace.example, opset(masker.model))) is None:
        raise Unservable("operator", node)
    padded = {index: masker.padded_axes(value, axes) for index, axes in mixed.items() if (value := node.inputs[index])}
    if any(padded.values()):
        hide_from_mixing(masker, node, padded)
    elif node.op_type in WINDOWS:
        hide_from_window(masker, node)
    else:
        move_real_values(masker, node, late)


def _parted(masker: Masker, late: set[ir.Value]) -> Masked:
    model, variable = masker.model, variable_values(masker.model)
    outputs = [value for value in model.graph.outputs if not value.is_graph_input()]
    early = {value for value in variable if value not in late and not value.is_graph_input()}
    crossing = [value for node in model.graph if not late.isdisjoint(node.outputs) for value in reads(node)]
    starts = {value: None for value in crossing if value in early}
    for value in starts:
        masker.shaped(value, masker.shape(value), value.dtype)
    core = section(model, [value for value in outputs if value in late], starts)
    for node in core.graph:
        arguments = (value for index, value in enumerate(node.inputs) if value and is_shape_argument(node, index))
        if any(value.name == start.name for value in arguments if value.is_graph_input() for start in starts):
            raise Unservable("operator", node)

    read = {value.name for value in core.graph.inputs}
    wanted = [*(value for value in starts if value.name in read), *(value for value in outputs if value not in late)]
    prelude = section(model, list(dict.fromkeys(wanted))) if wanted else None
    used = read | {value.name for value in (prelude.graph.inputs if prelude else ())}
    return Masked(
        prelude,
        core,
        {value.name or "": fact for value, fact in masker.facts.items() if value.name in used},
        {value.name or "": masker.shape(value) for value in starts if value.name in read},
        {value.name or "": masker.shape(value) for value in (*fed_inputs(model), *starts) if value.name in read},
        {value.name or "": shape for value, shape in masker.compiled_shapes.items()},
    )
