"""Respells work on whole numbers, of which FP16 holds only those up to 2048 exactly, and none above 65504."""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from npudoctor.graph.queries import FLOAT_TYPES, dims
from npudoctor.graph.rewrites.site import maker
from npudoctor.precision.arithmetic import LARGEST, MARGIN
from npudoctor.precision.patterns import first, only_reader, scalar
from npudoctor.precision.respelling import Speller

_EXACT_UP_TO = 2048
_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal")
_IN_FLOATS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
_BITS_KEPT = 12


def float_products(s: Speller) -> Iterator[str]:
    """The sums of a quantized layer, as floats that can be scaled. Its weights and its input stay quantized."""
    for node in s.nodes(*_IN_FLOATS):
        cast = only_reader(node.outputs[0], "Cast")
        if not cast or not s.is_large(result := cast.outputs[0]) or result.dtype is None:
            continue
        zeros = [*node.inputs[2:], None, None][:2]
        is_by_column = node.op_type == "MatMulInteger"
        if all(zero is None or dims(zero) in ([], [1]) for zero in zeros[: 1 if is_by_column else 2]):
            sides = [_centred(s, side, zero, result.dtype) for side, zero in zip(node.inputs, zeros, strict=False)]
            yield s.replace(result, s.op(_IN_FLOATS[node.op_type], *sides, **node.attributes))


def integer_arithmetic(s: Speller) -> Iterator[str]:
    """Sums, products, remainders and comparisons of integers that were cast to floats, before that cast."""
    for node in s.nodes("Add", "Sub", "Mul", "Mod", "Div", *_COMPARISONS):
        result, floats = node.outputs[0], [value for value in node.inputs if value is not None]
        types = {whole.dtype for value in floats if (whole := _whole(value))}
        if len(types) != 1 or not all(_whole(value) or (scalar(value) or 0.5).is_integer() for value in floats):
            continue
        peak, dtype = max(s.seen(value).peak for value in (*floats, result)), types.pop()
        if dtype is None or not _EXACT_UP_TO < peak < np.iinfo(dtype.numpy()).max / MARGIN:
            continue
        if node.op_type == "Div":  # of integers it truncates, as a Cast does
            if not (cast := only_reader(result, "Cast")) or cast.outputs[0].dtype not in _INTEGERS:
                continue
            result = cast.outputs[0]
        operands = [_whole(value) or _integer(s, value, dtype) for value in floats]
        new = s.op(node.op_type, *operands, **node.attributes)
        if node.op_type not in _COMPARISONS:
            new.type = ir.TensorType(dtype)
            new = s.op("Cast", new, to=result.dtype)
        yield s.replace(result, new)
    for node in s.nodes("Cast"):
        source, result = _whole(first(node)), node.outputs[0]
        if source and result.dtype in _INTEGERS and s.seen(first(node)).peak > _EXACT_UP_TO:
            yield s.replace(result, s.op("Cast", source, to=result.dtype))


def divided_integers(s: Speller) -> Iterator[str]:
    """An integer too large to cast is divided first. It keeps more digits than FP16 has."""
    for node in s.nodes("Cast"):
        result = node.outputs[0]
        if (source := _whole(result)) and source.dtype and s.is_large(result):
            step = 2 ** (math.ceil(math.log2(s.seen(result).peak)) - _BITS_KEPT)
            if step > LARGEST and result.dtype == ir.DataType.FLOAT16:
                continue
            divisor = s.editor.constant(np.array(step, source.dtype.numpy()))
            steps = s.op("Div", source, divisor)
            whole = s.op("Mul", s.op("Cast", steps, to=result.dtype), s.number(step, result))
            if step <= LARGEST / MARGIN:  # so that small ones stay as they are
                rest = s.op("Sub", source, s.op("Mul", steps, divisor))
                whole = s.op("Add", whole, s.op("Cast", rest, to=result.dtype))
            yield s.replace(result, whole)


def _whole(value: ir.Value) -> ir.Value | None:
    """The integer that this float was cast from."""
    cast = maker(value, "Cast")
    return first(cast) if cast and value.dtype in FLOAT_TYPES and first(cast).dtype in _INTEGERS else None


def _integer(s: Speller, constant: ir.Value, dtype: ir.DataType) -> ir.Value:
    return s.editor.constant(np.full(constant.shape.numpy() if constant.shape else (), scalar(constant), dtype.numpy()))


def _centred(s: Speller, side: ir.Value | None, zero: ir.Value | None, dtype: ir.DataType) -> ir.Value:
    floats = s.op("Cast", side, to=dtype)
    return floats if zero is None else s.op("Sub", floats, s.op("Cast", zero, to=dtype))
