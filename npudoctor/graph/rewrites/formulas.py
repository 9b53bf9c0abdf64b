"""Arithmetic on a graph's values, written as formulas.

A device may round every step to FP16, whatever the graph's types. So no step of a formula may overflow, or lose a small
number, where the operator's own inputs and results fit.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from npudoctor.graph.rewrites.site import Site, given, require

LEAST_IN_FP16 = 2**-14  # smaller numbers lose digits, or become 0
ROOM_IN_FP16 = 2**14  # a quarter of the limit, as ranges come from only a few feeds
NEAR_ZERO = 0.25  # up to here, the series below are as exact as their type

Operand: TypeAlias = "Term | float"


@dataclass(frozen=True)
class Term:
    """A value of a known type. A Python number beside it becomes a constant of that type."""

    site: Site
    value: ir.Value
    dtype: ir.DataType

    def like(self, value: ir.Value) -> "Term":
        return Term(self.site, value, self.dtype)

    def constant(self, numbers: Any) -> "Term":
        return self.like(self.site.editor.constant(np.asarray(numbers, self.dtype.numpy())))

    def apply(self, op_type: str, *others: Operand, **attributes: Any) -> "Term":
        """Gives up on the node if the model's operator set has no such operator for this type."""
        self._require_taken_by(op_type)
        return self.like(self.site.op(op_type, self.value, *map(self._operand, others), **attributes))

    def test(self, op_type: str, *others: Operand) -> "Term":
        return Term(self.site, self.apply(op_type, *others).value, ir.DataType.BOOL)

    def along(self, op_type: str, axes: Iterable[int], **attributes: Any) -> "Term":
        self._require_taken_by(op_type)
        return self.like(self.site.editor.along(op_type, self.value, axes, **attributes))

    def cast(self, dtype: ir.DataType) -> "Term":
        return self if dtype == self.dtype else Term(self.site, self.site.cast(self.value, dtype), dtype)

    def reshape(self, shape: Iterable[int]) -> "Term":
        return self.like(self.site.reshape(self.value, shape))

    def pick(self, indices: "Term | int | Sequence[int]", axis: int = 0) -> "Term":
        places = indices if isinstance(indices, Term) else integers(self.site, indices)
        return self.apply("Gather", places, axis=axis)

    def unless(self, condition: "Term", other: Operand) -> "Term":
        """Gives `other` where the condition holds."""
        return self.like(self.site.op("Where", condition.value, self._operand(other), self.value))

    def clip(self, least: Operand, most: Operand) -> "Term":
        return self.apply("Max", least).apply("Min", most)

    def __add__(self, other: Operand) -> "Term":
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> "Term":
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> "Term":
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> "Term":
        return self.apply("Div", other)

    def __mod__(self, other: Operand) -> "Term":
        return self.apply("Mod", other)

    def __rsub__(self, other: float) -> "Term":
        return self.constant(other) - self

    def __rtruediv__(self, other: float) -> "Term":
        return self.constant(other) / self

    def __neg__(self) -> "Term":
        return self.apply("Neg")

    def __abs__(self) -> "Term":
        return self.apply("Abs")

    def __lt__(self, other: Operand) -> "Term":
        return self.test("Less", other)

    def __gt__(self, other: Operand) -> "Term":
        return self.like(self._operand(other)) < self  # some runtimes' Greater holds for NaN

    def __and__(self, other: "Term") -> "Term":
        return self.apply("And", other)

    def __or__(self, other: "Term") -> "Term":
        return self.apply("Or", other)

    def _operand(self, other: Operand) -> ir.Value:
        return (other if isinstance(other, Term) else self.constant(other)).value

    def _require_taken_by(self, op_type: str) -> None:
        require(onnx.defs.has(op_type, self.site.editor.opset))
        taken = onnx.defs.get_schema(op_type, self.site.editor.opset).inputs[0].types
        require(f"tensor({self.dtype.name.lower()})" in taken)


def term(s: Site, position: int = 0) -> Term:
    """Returns an input of the node."""
    return Term(s, s.input(position), given(s.input(position).dtype))


def float_term(s: Site) -> Term:
    """Returns the node's first input, which must hold floats."""
    s.require_floats()
    return term(s)


def integers(s: Site, numbers: Any) -> Term:
    """Returns a constant of int64."""
    return Term(s, s.editor.constant(np.asarray(numbers, np.int64)), ir.DataType.INT64)


def length(s: Site, axis: int) -> Term:
    """Returns a size of the node's first input, as a scalar: a constant, or else read as the model runs."""
    size = s.shape()[axis]
    return integers(s, size) if isinstance(size, int) else Term(s, s.op("Shape", s.x), ir.DataType.INT64).pick(axis)


def counting(start: Term, end: Term) -> Term:
    """Returns the whole numbers from one scalar up to another."""
    return start.apply("Range", end, 1)


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """Takes the coefficients from the lowest power up."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def log1p_near_zero(x: Term) -> Term:
    """It is 2 artanh(z), with z = x / (2 + x)."""
    z = x / (x + 2)
    count = 10 if x.dtype == ir.DataType.DOUBLE else 4
    return x * (polynomial(z * z, [2 / (2 * power + 1) for power in range(count)]) / (x + 2))


def log1p(x: Term) -> Term:
    """The usual trick, which divides by (1 + x) - 1, does not survive an optimizer."""
    return log1p_near_zero(x).unless(abs(x) > NEAR_ZERO, (x + 1).apply("Log"))


def expm1(x: Term) -> Term:
    count = 12 if x.dtype == ir.DataType.DOUBLE else 6
    series = x * polynomial(x, [1 / math.factorial(power + 1) for power in range(count)])
    return series.unless(abs(x) > NEAR_ZERO, x.apply("Exp") - 1)  # NaN takes the series, as some Exps lose it
