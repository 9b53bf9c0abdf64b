"""Small edits that give a graph other inputs and outputs."""

from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir

from npudoctor.graph.copying import copy_node, copy_value
from npudoctor.graph.parts import model_of
from npudoctor.graph.queries import copy_of, reads, set_input_shapes
from npudoctor.graph.static import fold_shapes
from npudoctor.serving.obstacles import Unservable


def section(model: ir.Model, outputs: Sequence[ir.Value], starts: Collection[ir.Value] = ()) -> ir.Model:
    """Returns the nodes that `outputs` need, as a model. Its inputs are those of `starts` and the model's it reads."""
    needed, waiting = set(outputs), list(outputs)
    while waiting:
        value = waiting.pop()
        if value not in starts and (source := value.producer()):
            waiting += [read for read in reads(source) if read not in needed]
            needed.update(reads(source))
    nodes = [node for node in model.graph if any(value in needed and value not in starts for value in node.outputs)]
    given = dict.fromkeys((*model.graph.inputs, *starts, *model.graph.initializers.values()))
    twins = {value: copy_value(value) for value in given if value in needed}
    sources = list(twins.values())
    copies = [copy_node(node, twins) for node in nodes]
    if (part := model_of(model, copies, sources, [twins[value] for value in outputs])) is None:
        raise Unservable("length", outputs[0].producer())
    return part


def at_shapes(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> ir.Model:
    """Returns a static copy, with the arithmetic on its shapes folded."""
    static = copy_of(model)
    set_input_shapes(static, shapes)
    fold_shapes(static)
    return static
