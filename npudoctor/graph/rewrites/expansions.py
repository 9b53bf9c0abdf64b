"""An operator as the function body with which ONNX defines it."""

import contextlib
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from npudoctor.graph.copying import Twins, copy_value
from npudoctor.graph.queries import infer_types, reads
from npudoctor.graph.rewrites.opsets import means_the_same
from npudoctor.graph.rewrites.replacing import is_needed
from npudoctor.graph.rewrites.rewrite import ANY_OPERATOR, Family
from npudoctor.graph.rewrites.site import DoesNotFit, Site, default_attributes, require
from npudoctor.graph.rewrites.splicing import spliced
from npudoctor.graph.static import fold_shapes

family = Family()

# These bodies overflow, cancel or divide by zero where the operator does not. Other families have formulas for them.
_NOT_EXACT = (
    *("LayerNormalization", "RMSNormalization", "GroupNormalization", "MeanVarianceNormalization"),
    *("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "DynamicQuantizeLinear"),
    *("LogSoftmax", "Softplus", "Elu", "Selu", "Celu"),
    *("Range", "Bernoulli"),  # one adds up its steps' rounding, and the other would draw other numbers
)
_MOST_NUMBERS_FOLDED = 2**12
_IR_WITH_FUNCTIONS = 10
_DOMAIN = "npudoctor"
_Schema = Any  # ONNX's stubs leave out what a schema says of its function


def has_a_body(op_type: str, domain: str = "") -> bool:
    """Says whether the operator's latest version has a function body that is used here."""
    if op_type in _NOT_EXACT or not onnx.defs.has(op_type, domain):
        return False
    schema: _Schema = onnx.defs.get_schema(op_type, domain)
    return bool(schema.all_function_opset_versions)


@family.respells(ANY_OPERATOR, "{op} as the simpler operators that ONNX defines it by")
def _expanded(s: Site) -> dict[ir.Value, ir.Value]:
    """A body works out its sizes and branches as it runs. So it is first made a model of its own, and folded."""
    require(has_a_body(s.node.op_type, s.node.domain) and all(value.type is not None for value in s.inputs))
    require(set(reads(s.node)) == set(s.inputs))  # a function cannot see what a graph of the node takes from outside
    function = _function(s)
    twins = {value: _stand_in(s, value) for value in s.inputs}
    fed = [value for value, twin in twins.items() if twin.const_value is None]
    needed = [value for value in s.node.outputs if is_needed(value)]
    model = _calling(s, function, twins, fed, needed)
    InlinePass()(model)
    infer_types(model)
    fold_shapes(model)
    return dict(zip(needed, spliced(s.editor, model.graph, fed), strict=True))


def _function(s: Site) -> ir.Function:
    """The latest body whose operators mean the same in the model's operator set."""
    node, own_version = s.node, s.editor.version_of(s.node.domain)
    require(onnx.defs.has(node.op_type, own_version, node.domain))
    schema: _Schema = onnx.defs.get_schema(node.op_type, own_version, node.domain)
    for version in sorted(schema.all_function_opset_versions, key=lambda one: (one > own_version, -one)):
        with contextlib.suppress(DoesNotFit):
            proto = onnx.FunctionProto.FromString(_body(s, schema, version))
            require(proto.node)
            proto.output[:] = [
                name for name, value in zip(proto.output, node.outputs, strict=False) if is_needed(value)
            ]
            function = ir.serde.deserialize_function(proto)
            written_for = function.opset_imports.get("", s.editor.opset)
            require(all(means_the_same(n, written_for, s.editor.opset) for n in function.all_nodes()))
            return function
    raise DoesNotFit


def _body(s: Site, schema: _Schema, version: int) -> bytes:
    if version in schema.function_opset_versions:
        return bytes(schema.get_function_with_opset_version(version))
    types = [onnx.TypeProto() if value is None else ir.serde.serialize_value(value).type for value in s.node.inputs]
    node = ir.serde.serialize_node(s.node).SerializeToString()
    try:
        return bytes(
            schema.get_context_dependent_function_with_opset_version(
                version, node, [kind.SerializeToString() for kind in types]
            )
        )
    except (ValueError, RuntimeError, onnx.shape_inference.InferenceError):  # it has none for these types
        raise DoesNotFit from None


def _stand_in(s: Site, value: ir.Value) -> ir.Value:
    twin, known = copy_value(value), s.foresight.of(value)
    twin.const_value = ir.tensor(known) if known is not None and known.size <= _MOST_NUMBERS_FOLDED else None
    return twin


def _calling(s: Site, function: ir.Function, twins: Twins, fed: list[ir.Value], needed: list[ir.Value]) -> ir.Model:
    """A model of the one node, as a call of that function."""
    weights = [twin for twin in twins.values() if twin.const_value is not None]
    held = {**default_attributes(s.node, s.editor.version_of(s.node.domain)), **s.node.attributes}
    attributes = {name: one for name, one in held.items() if one.type != ir.AttributeType.GRAPH}  # the body has these
    arguments, outputs = [value and twins[value] for value in s.node.inputs], list(map(copy_value, needed))
    call = ir.node(function.name, arguments, attributes, domain=_DOMAIN, outputs=outputs)
    function.domain = _DOMAIN
    imports = {"": s.editor.opset, _DOMAIN: 1}
    function.opset_imports.clear()
    function.opset_imports.update(imports)
    inputs = [twins[value] for value in fed]
    graph = ir.Graph(inputs, outputs, nodes=[call], initializers=weights, opset_imports=imports)
    return ir.Model(graph, ir_version=_IR_WITH_FUNCTIONS, functions=[function])
