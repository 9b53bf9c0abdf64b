"""Says whether a form of a model gives the original's outputs, where both ran on the CPU.

The bar is far stricter than for a device: padding that leaks at one border may move the rest very little.
"""

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array, Feed
from npudoctor.graph.queries import all_nodes, operators

STRICT = 1e-3  # of the spread of an output's values, in any one of them
_ROUNDING = 1e-5  # of their size
_ENOUGH_FOR_A_MEAN = 8
_HALF = 0.03
_QUANTIZED = 0.25  # one value that rounds the other way changes all after it
_QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}


def tolerance_for(model: ir.Model) -> float:
    if _QUANTIZERS & operators(model):
        return _QUANTIZED
    is_half = any(value.dtype == ir.DataType.FLOAT16 for node in all_nodes(model) for value in node.outputs)
    return _HALF if is_half else STRICT


def is_telling(outputs: Feed | None) -> bool:
    """Says whether the original gave outputs that could show a difference."""
    return outputs is not None and any(np.isfinite(array).any() for array in outputs.values())


def agrees(got: Feed | None, wanted: Feed, tolerance: float) -> bool:
    return got is not None and all(name in got and _is_close(got[name], one, tolerance) for name, one in wanted.items())


def error_of(got: Array, wanted: Array) -> float:
    """Returns the relative error of an output that agrees."""
    finite = np.isfinite(wanted)
    got, wanted = got[finite].astype(np.float64), wanted[finite].astype(np.float64)
    return round(float(np.linalg.norm(got - wanted) / (np.linalg.norm(wanted) or 1)), 6)


def _is_close(got: Array, wanted: Array, tolerance: float) -> bool:
    if got.shape != wanted.shape:
        return False
    if wanted.dtype.kind != "f":
        return not wanted.size or bool(np.mean(got != wanted) <= (tolerance if tolerance > STRICT else 0))
    finite = np.isfinite(wanted)
    if not finite.all():
        if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
            return False
        got, wanted = got[finite], wanted[finite]
    if not wanted.size:
        return True
    got, wanted = (np.asarray(array, np.result_type(array, np.float32)) for array in (got, wanted))
    floor = _ROUNDING * tolerance / STRICT * np.abs(wanted).max()
    spread = np.abs(wanted - (wanted.mean() if wanted.size >= _ENOUGH_FOR_A_MEAN else 0)).max()
    return bool(np.abs(got - wanted).max() <= tolerance * spread + floor)
