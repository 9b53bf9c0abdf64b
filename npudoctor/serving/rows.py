"""Whether a batch can be run row by row."""

import onnx_ir as ir

from npudoctor.graph.axes import mixed_axes
from npudoctor.graph.queries import opset
from npudoctor.graph.sizes import open_dimensions
from npudoctor.graph.split.survey import Run
from npudoctor.graph.static import data_values
from npudoctor.loader.plan import Rows
from npudoctor.serving.dimensions import Dimensions
from npudoctor.serving.obstacles import Unservable
from npudoctor.serving.program import run_of
from npudoctor.serving.sampler import Sampler


def row_loop(sampler: Sampler, found: Dimensions, batch: str) -> Rows | None:
    """Returns the step, with nothing in it yet, or None if the model takes no other batch.

    Raises Unservable if a node is known to combine rows. A trial must still show that no other does.
    """
    model = sampler.model
    one, two, three = sampler.runs([found.sizes({batch: count}) for count in (1, 2, 3)])
    if not (one and two and three):
        return None
    if node := _mixing_node(model, two, three):
        raise Unservable("rows", node)
    outputs = {}
    for value in model.graph.outputs:
        if (axis := next(iter(_changing_axes(value, two, three)), None)) is not None:
            outputs[value.name or ""] = axis
    tied = [batch, *(dim for dim, leaders in found.followers.items() if batch in leaders)]
    inputs = dict(place for dim in tied for place in open_dimensions(model)[dim])
    return Rows(kind="rows", inputs=inputs, outputs=outputs, step=run_of(""))


def _mixing_node(model: ir.Model, few: Run, more: Run) -> ir.Node | None:
    """Quantizing on the fly combines rows too, but only in how it rounds."""

    def shape(value: ir.Value) -> tuple[int, ...]:
        return few.get(value.name or "") or (0,) * len(value.shape or ())

    data = data_values(model)
    for node in model.graph:
        if node.op_type != "DynamicQuantizeLinear" and not data.isdisjoint(node.outputs):
            mixed = mixed_axes(node, shape, opset(model)) or {}
            if any(set(axes) & set(_changing_axes(node.inputs[index], few, more)) for index, axes in mixed.items()):
                return node
    return None


def _changing_axes(value: ir.Value | None, few: Run, more: Run) -> list[int]:
    sizes = zip(*(run.get((value and value.name) or "", ()) for run in (few, more)), strict=False)
    return [axis for axis, (one, other) in enumerate(sizes) if one != other]
