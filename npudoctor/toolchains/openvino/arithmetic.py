"""How Intel's NPU compiler treats floats. docs/fp16.md has the source of each rule."""

import re
from collections.abc import Collection

from npudoctor.core.remedies import SetOption
from npudoctor.core.target import Target
from npudoctor.precision.arithmetic import Arithmetic

_PARAMETERS, _KEY = "NPU_COMPILATION_MODE_PARAMS", "compute-layers-with-higher-precision"
# The compiler's names for the operators that it can keep in FP32. A constant turns Sub into Add, and Div into Multiply.
# It also turns (x + a) * b into x * b + a * b, so a sum is not safe unless products are.
_LAYERS = {
    "Add": {"Add", "Multiply"},
    "Sub": {"Add", "Multiply", "Subtract"},
    "Mul": {"Multiply"},
    "Div": {"Multiply", "Divide"},
    "Pow": {"Power"},
    "Sqrt": {"Sqrt"},
    "ReduceMean": {"ReduceMean"},
    "ReduceSum": {"ReduceSum"},
}


def npu_arithmetic(target: Target) -> Arithmetic:
    named = re.search(rf"{_KEY}=(\S+)", target.options.get(_PARAMETERS, ""))
    layers = set(named[1].split(",")) if named else set()
    wide = frozenset(operator for operator, needed in _LAYERS.items() if needed <= layers)
    return Arithmetic(clamps_constants=True, fuses=True, least_under_root=1e-4, wide_operators=wide)


def higher_precision(target: Target, operators: Collection[str]) -> SetOption | None:
    wanted = {*operators, *npu_arithmetic(target).wide_operators}
    if not wanted <= _LAYERS.keys():
        return None
    others = re.sub(rf"{_KEY}=\S+", "", target.options.get(_PARAMETERS, "")).split()
    layers = ",".join(sorted({layer for operator in wanted for layer in _LAYERS[operator]}))
    return SetOption(_PARAMETERS, " ".join([*others, f"{_KEY}={layers}"]), "OpenVINO property")
