"""Finds the outputs that continue an input, as a decoder's keys and values do."""

import onnx_ir as ir

from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import copy_of, dims
from npudoctor.loader.plan import Cache
from npudoctor.serving.sections import section


def growing_caches(model: ir.Model) -> dict[str, Cache]:
    """Returns, by its name, each output that is an input of open length with something appended."""
    caches = {}
    for output in model.graph.outputs:
        joint = _source(output).producer()
        if joint is None or joint.op_type != "Concat" or len(joint.inputs) != 2:
            continue
        past = _source(joint.inputs[0])
        if past.is_graph_input() and (shape := dims(past)):
            axis = joint.attributes.get_int("axis", 0) % len(shape)
            if not isinstance(shape[axis], int):
                caches[output.name or ""] = Cache(input=past.name or "", axis=axis)
    return caches


def giving_only_new(model: ir.Model, caches: dict[str, Cache]) -> ir.Model:
    """Returns a copy whose caches come out with only the new entries, so that a device need not copy the rest."""
    copy = copy_of(model)
    editor, outputs = Editor(copy, "cache"), []
    for output in copy.graph.outputs:
        name, result = output.name, output
        if name in caches and (joint := _source(output).producer()):
            result = editor.op("Identity", joint.inputs[1])
            result.dtype, result.shape = output.dtype, output.shape and ir.Shape([None] * len(output.shape))  # type: ignore[assignment]
            output.name, result.name = editor.new_name("whole"), name
        outputs.append(result)
    editor.append()
    return section(copy, outputs)


def _source(value: ir.Value | None) -> ir.Value:
    assert value is not None
    while (node := value.producer()) and node.op_type == "Identity" and node.inputs[0] is not None:
        value = node.inputs[0]
    return value
