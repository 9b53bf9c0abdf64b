"""Rewrites that fit any operator."""

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from npudoctor.graph.rewrites.replacing import is_needed
from npudoctor.graph.rewrites.rewrite import ANY_OPERATOR, Family
from npudoctor.graph.rewrites.site import Site, default_attributes, given, is_a_step, maker, require, schema_of

family = Family()

_SAFE_IN_INT32 = 2**24  # far below the limit, as the ranges come from only a few feeds
_NARROW = (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16, ir.DataType.BOOL)
_ONLY_COMPARING = (  # so they cannot overflow
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Max", "Min", "Clip"),
    *("ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "TopK"),
)
_Replacements = dict[ir.Value, ir.Value]
_Parameter = onnx.defs.OpSchema.FormalParameter


@family.respells(ANY_OPERATOR, "{op} as the constant that it always gives")
def _folded(s: Site) -> _Replacements:
    return {value: s.editor.constant(given(s.foresight.of(value))) for value in s.node.outputs if is_needed(value)}


@family.respells(ANY_OPERATOR, "{op} in FP32")
def _in_full_precision(s: Site) -> _Replacements:
    return _retyped(s, ir.DataType.FLOAT16, ir.DataType.FLOAT)


@family.respells(ANY_OPERATOR, "{op} in int32", needs_ranges=True)
def _narrowed(s: Site) -> _Replacements:
    for value in (*s.inputs, *s.node.outputs):
        if value.dtype == ir.DataType.INT64 and value.name:
            require(s.peak(value) <= _SAFE_IN_INT32)
    return _retyped(s, ir.DataType.INT64, ir.DataType.INT32)


@family.respells(_ONLY_COMPARING, "{op} on its narrow integers as int32")
def _widened(s: Site) -> _Replacements:
    require(s.x.dtype in _NARROW and (not s.node.op_type.startswith("Reduce") or s.sizes()))
    return _retyped(s, given(s.x.dtype), ir.DataType.INT32)


@family.respells(ANY_OPERATOR, "{op} with its default attributes spelled out")
def _with_defaults(s: Site) -> _Replacements:
    defaults = default_attributes(s.node, s.editor.opset)
    defaults.pop("auto_pad", None)  # some readers refuse it beside pads, even as NOTSET
    if s.node.op_type in ("Conv", "MaxPool", "AveragePool"):
        defaults.update(_window_defaults(s))
    if s.node.op_type == "Transpose" and "perm" not in s.node.attributes:
        defaults["perm"] = ir.AttrInt64s("perm", range(s.rank())[::-1])
    require(defaults)
    return s.again_with_every_output(*s.node.inputs, **defaults)


def _window_defaults(s: Site) -> dict[str, ir.Attr]:
    """ONNX states these only in words, as they depend on the rank."""
    kernel = s.attribute("kernel_shape") or s.sizes(s.input(1))[2:]
    lists = {"kernel_shape": kernel, "strides": [1] * len(kernel), "dilations": [1] * len(kernel)}
    if s.attribute("auto_pad", "NOTSET") == "NOTSET":
        lists["pads"] = [0, 0] * len(kernel)
    allowed = given(schema_of(s.node, s.editor.opset)).attributes
    return {
        name: ir.AttrInt64s(name, values)
        for name, values in lists.items()
        if name in allowed and name not in s.node.attributes
    }


def _retyped(s: Site, old: ir.DataType, new: ir.DataType) -> _Replacements:
    """Runs the node in another type wherever ONNX allows it, with Casts around."""
    require(s.node.op_type not in ("Cast", "CastLike", "BitCast", "Identity"))
    schema = given(schema_of(s.node, s.editor.opset))
    spelled = f"tensor({new.name.lower()})"
    changed, inputs = set(), []
    for position, value in enumerate(s.node.inputs):
        formal = _formal(schema.inputs, position)
        if value is not None and value.dtype == old and spelled in formal.types:
            changed.add(formal.type_str)
            value = _converted(s, value, new)
        inputs.append(value)
    require(changed and all(value.dtype is not None for value in s.inputs))
    results = s.again_with_every_output(*inputs)
    for position, value in enumerate(s.node.outputs):
        if value not in results:
            continue
        if _formal(schema.outputs, position).type_str in changed:
            results[value].dtype = new
            results[value] = s.cast(results[value], old)
        else:
            require(value.dtype != ir.DataType.FLOAT16)  # its type may follow from an input's in some other way
    return results


def _formal(parameters: Sequence[_Parameter], position: int) -> _Parameter:
    return parameters[min(position, len(parameters) - 1)]  # the last may stand for any number


def _may_skip(s: Site, cast: ir.Value, source: ir.DataType) -> bool:
    """A Cast to a narrower integer may wrap around, and a step must see a float as it was rounded."""
    return not is_a_step(s.node) if source.is_floating_point() else given(cast.dtype).bitwidth >= source.bitwidth


def _converted(s: Site, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    """Reads past a Cast from that type, so that neighbours which are both retyped need none between them."""
    cast = maker(value, "Cast")
    if cast is not None and s.at(cast).x.dtype == dtype and _may_skip(s, value, dtype):
        return s.at(cast).x
    known = s.foresight.of(value)
    return s.cast(value, dtype) if known is None else s.editor.constant(known.astype(dtype.numpy()))
