"""Rewrites of activation functions. A small result keeps its digits, as a Log or a Div may follow."""

import onnx_ir as ir

from npudoctor.graph.rewrites.formulas import NEAR_ZERO, expm1, float_term, log1p, log1p_near_zero, polynomial
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, default_attributes, given, maker, readers, require

family = Family()


@family.respells("Tanh", "Tanh(Softplus(x)) through Sigmoid")
def _tanh_after_softplus(s: Site) -> ir.Value:
    return _tanh_of_softplus(s.at(given(maker(s.x, "Softplus"))))


@family.respells("Softplus", "{op}, with any Tanh after it, through Sigmoid")
def _softplus_through_sigmoid(s: Site) -> ir.Value | dict[ir.Value, ir.Value]:
    """Both forms are one rewrite, as a reproducer may hold the Softplus without the Tanh that the model has."""
    if tanhs := readers(s.y, "Tanh"):
        result = _tanh_of_softplus(s)
        return {tanh.outputs[0]: result for tanh in tanhs}
    x = float_term(s)
    small = (-abs(x)).apply("Exp")  # the Log of a Sigmoid that is nearly 1 would lose it
    tail = (-abs(x).apply("Sigmoid").apply("Log")).unless(small < NEAR_ZERO, log1p_near_zero(small))
    return (x.apply("Relu") + tail).value


@family.respells("Softplus", "{op} as Relu(x) + Log1p(Exp(-|x|))")
def _softplus(s: Site) -> ir.Value:
    x = float_term(s)
    return (x.apply("Relu") + log1p((-abs(x)).apply("Exp"))).value


@family.respells("Log1p", "{op} as Log(1 + x), and as a series near 0")
def _log1p(s: Site) -> ir.Value:
    return log1p(float_term(s)).value


@family.respells("Expm1", "{op} as Exp(x) - 1, and as a series near 0")
def _expm1(s: Site) -> ir.Value:
    return expm1(float_term(s)).value


@family.respells(("Elu", "Selu", "Celu"), "{op} by its formula")
def _exponential_unit(s: Site) -> ir.Value:
    x, defaults = float_term(s), default_attributes(s.node, s.editor.opset)
    alpha, gamma = (s.attribute(name, defaults[name].value if name in defaults else 1) for name in ("alpha", "gamma"))
    y = x.unless(x < 0, expm1(x / alpha if s.node.op_type == "Celu" else x) * alpha)
    return (y if gamma == 1 else y * gamma).value


@family.respells("Mish", "{op} as x times Tanh(Softplus(x))")
def _mish(s: Site) -> ir.Value:
    return s.op("Mul", s.x, s.op("Tanh", s.op("Softplus", s.x)))


@family.respells("Mish", "{op} through Sigmoid")
def _mish_through_sigmoid(s: Site) -> ir.Value:
    return s.op("Mul", s.x, _tanh_of_softplus(s))


@family.respells("HardSwish", "{op} as x times HardSigmoid(x)")
def _hard_swish(s: Site) -> ir.Value:
    return s.op("Mul", s.x, s.op("HardSigmoid", s.x, alpha=1 / 6, beta=0.5))


@family.respells("Gelu", "{op} as its formula with Erf")
def _gelu(s: Site) -> ir.Value:
    require(s.attribute("approximate", "none") == "none")
    gate = s.op("Add", s.op("Erf", s.op("Mul", s.x, s.floats(0.5**0.5))), s.floats(1))
    return s.op("Mul", s.op("Mul", s.x, s.floats(0.5)), gate)


@family.respells("Tanh", "{op} as 2 Sigmoid(2x) - 1, and as a series near 0")
def _tanh(s: Site) -> ir.Value:
    x = float_term(s)
    require(x.dtype != ir.DataType.DOUBLE)  # the series is too short for it
    series = x * polynomial(x * x, (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835))
    return ((x * 2).apply("Sigmoid") * 2 - 1).unless(abs(x) < NEAR_ZERO, series).value


@family.respells("Sigmoid", "{op} as Exp(Min(x, 0)) / (1 + Exp(-|x|))")
def _sigmoid(s: Site) -> ir.Value:
    x = float_term(s)
    return (x.apply("Min", 0).apply("Exp") / ((-abs(x)).apply("Exp") + 1)).value


@family.respells("Relu", "{op} as Max(x, 0)")
def _relu(s: Site) -> ir.Value:
    return s.op("Max", s.x, s.floats(0))


def _tanh_of_softplus(s: Site) -> ir.Value:
    """With g = Sigmoid(x) and p = g(2 - g), it is p / (2 - p). Nothing leaves 0 to 2 or cancels, so FP16 is safe."""
    two, gate = s.floats(2), s.op("Sigmoid", s.x)
    product = s.op("Mul", gate, s.op("Sub", two, gate))
    return s.op("Div", product, s.op("Sub", two, product))
