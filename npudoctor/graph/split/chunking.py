"""Which nodes are known to give the same result on overlapping chunks of a length as on the whole."""

from collections.abc import Collection

import onnx_ir as ir

from npudoctor.graph.axes import positional_values, reach
from npudoctor.graph.queries import opset, reads
from npudoctor.graph.split.survey import Survey
from npudoctor.graph.static import is_shape_argument


def needing_whole_length(survey: Survey, data: Collection[ir.Value]) -> set[ir.Node]:
    """Returns the nodes that are not proved to be local along a length that depends on the data."""
    # A length that never changed, such as that of no detections in noise, may be along any axis.
    unseen = {value for node in survey.causes for value in node.outputs if not survey.varying_axes(value)}
    positional = positional_values(survey.model, lambda value: value in survey.unfixed)
    found = set()
    for node in survey.model.graph:
        if not unseen.isdisjoint(reads(node)):
            unseen.update(value for value in node.outputs if value in survey.unfixed)
        if not any(value in data for value in node.outputs):
            continue
        values = [value for value in (*reads(node), *node.outputs) if value in survey.unfixed]
        is_unclear = any(value in unseen or len(survey.varying_axes(value)) > 1 for value in values)
        by_position = any(one in positional and not is_shape_argument(node, at) for at, one in enumerate(node.inputs))
        if is_unclear or by_position or not _is_local(survey, node):
            found.add(node)
    return found


def _is_local(survey: Survey, node: ir.Node) -> bool:
    results = [survey.length_axis(value) for value in node.outputs if value.name]
    if all(survey.length_axis(value) is None for value in reads(node)):
        return node.op_type == "Expand" or all(axis is None for axis in results)
    long = [(at, axis) for at, one in enumerate(node.inputs) if one and (axis := survey.length_axis(one)) is not None]
    if None in results or not long:
        return False

    def shape(value: ir.Value) -> tuple[int, ...]:
        return survey.shape(value) or ()

    return all(reach(node, at, axis, results[0] or 0, shape, opset(survey.model)) is not None for at, axis in long)
