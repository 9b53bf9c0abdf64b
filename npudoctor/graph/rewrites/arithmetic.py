"""Rewrites of elementwise arithmetic."""

import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.rewrites.formulas import LEAST_IN_FP16
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, meets_a_step, require

family = Family()


@family.respells("Max", "{op} as Neg(Min(Neg(a), Neg(b)))")
@family.respells("Min", "{op} as Neg(Max(Neg(a), Neg(b)))")
def _dual(s: Site) -> ir.Value:
    s.require_floats()
    dual = "Min" if s.node.op_type == "Max" else "Max"
    return s.op("Neg", s.op(dual, *(s.op("Neg", value) for value in s.inputs)))


@family.respells("Pow", "{op} as x times x")
def _square(s: Site) -> ir.Value:
    require(sole_number(s, 1) == 2)
    return s.op("Mul", s.x, s.x)


@family.respells("Pow", "{op} with a scalar exponent")
def _scalar_exponent(s: Site) -> ir.Value:
    require(s.constant(1).ndim > 0)
    return s.op("Pow", s.x, s.editor.constant(sole_number(s, 1)))


@family.respells("Pow", "{op} as x times x times x")
def _cube(s: Site) -> ir.Value:
    require(sole_number(s, 1) == 3)
    return s.op("Mul", s.op("Mul", s.x, s.x), s.x)


@family.respells("Pow", "{op} as Sqrt, or its Reciprocal")
def _root(s: Site) -> ir.Value:
    s.require_floats()
    exponent = sole_number(s, 1)
    require(abs(exponent) == 0.5)
    root = s.op("Sqrt", s.x)
    return root if exponent > 0 else s.op("Reciprocal", s.op("Abs", root))  # the root of -0 is -0


@family.respells("Sub", "{op} as a + Neg(b)")
def _difference(s: Site) -> ir.Value:
    s.require_floats()
    return s.op("Add", s.x, s.op("Neg", s.input(1)))


@family.respells("Div", "{op} as a times Reciprocal(b)", needs_ranges=True)
def _quotient(s: Site) -> ir.Value:
    """It rounds twice: 41 times 1/41 is just under 1."""
    s.require_floats()
    least, greatest = s.extremes(s.input(1))
    require(least * greatest > 0 and all(LEAST_IN_FP16 <= abs(end) <= 1 / LEAST_IN_FP16 for end in (least, greatest)))
    require(s.in_main_graph and not meets_a_step(s.y))
    return s.op("Mul", s.x, s.op("Reciprocal", s.input(1)))


def sole_number(s: Site, position: int) -> Array:
    """Returns the one number that fills an operand, which must not widen the other by broadcasting."""
    array = s.constant(position)
    require(array.size and (array == array.flat[0]).all())
    if array.ndim:
        other = s.shape(s.input(1 - position))
        require(array.ndim <= len(other))
        require(all(size in (1, theirs) for size, theirs in zip(array.shape, other[-array.ndim :], strict=True)))
    return array.reshape(-1)[:1].reshape(())
