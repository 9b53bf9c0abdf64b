"""Inputs that have a default. A caller may give another value, so no edit may take the default for a constant."""

import contextlib
from collections.abc import Collection, Iterator

import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.graph.queries import optional_inputs

_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


def tunable_inputs(model: ir.Model) -> list[ir.Value]:
    """Returns the inputs with a default that are meant to be given.

    Some exporters list every weight as an input. In such a model, only a single float is taken to be meant.
    """
    names = set(optional_inputs(model))
    values = [value for value in model.graph.inputs if value.name in names]
    if not any(node.op_type in _LAYERS and place == 1 for value in values for node, place in value.uses()):
        return values
    return [v for v in values if v.const_value and v.const_value.size == 1 and v.const_value.dtype.is_floating_point()]


def given_defaults(model: ir.Model, feeds: Collection[Feed]) -> Feed:
    """Returns the defaults of those inputs that any of the feeds gives."""
    tensors = {name: model.graph.initializers[name].const_value for name in optional_inputs(model)}
    return {
        name: tensor.numpy()
        for name, tensor in tensors.items()
        if tensor is not None and any(name in feed for feed in feeds)
    }


def without_defaults(model: ir.Model, names: Collection[str]) -> ir.Model:
    """Takes the defaults from those inputs, in place, so that a feed must give them. Returns the model."""
    for name in optional_inputs(model):
        if name in names:
            model.graph.initializers.pop(name).const_value = None
    return model


def tunable_defaults(model: ir.Model) -> dict[str, ir.TensorProtocol]:
    return {value.name or "": value.const_value for value in tunable_inputs(model) if value.const_value is not None}


def lift_defaults(model: ir.Model) -> Feed:
    """Makes each tunable input a plain one, in place, and returns the defaults."""
    defaults = {name: tensor.numpy() for name, tensor in tunable_defaults(model).items()}
    without_defaults(model, defaults)
    return defaults


def with_defaults(model: ir.Model, defaults: dict[str, ir.TensorProtocol]) -> ir.Model:
    """Gives those inputs these defaults, in place. Returns the model."""
    for value in model.graph.inputs:
        if value.name in defaults:
            value.const_value = defaults[value.name]
            model.graph.register_initializer(value)
    return model


@contextlib.contextmanager
def defaults_hidden(model: ir.Model) -> Iterator[None]:
    """Meanwhile, the tunable inputs look like any other."""
    defaults = tunable_defaults(model)
    without_defaults(model, defaults)
    try:
        yield
    finally:
        with_defaults(model, defaults)
