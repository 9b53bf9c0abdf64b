"""An input that picks a branch, such as a sample rate or `use_cache_branch`, becomes a constant in each route."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array, Feed
from npudoctor.graph.constants import make_constant
from npudoctor.graph.copying import copy_node, copy_value
from npudoctor.graph.editing import Editor
from npudoctor.graph.foresight import Foresight
from npudoctor.graph.parts import lift_constants
from npudoctor.graph.queries import captured, constant_of, copy_of, dims, fed_inputs, infer_types
from npudoctor.serving.sections import section

_MOST_ROUTES = 4
_PASS_ON = ("Cast", "Identity", "Squeeze", "Unsqueeze", "Reshape", "Not")


@dataclass(frozen=True)
class Route:
    """The model as it is for calls that have these `values`. It lacks those inputs, and any that it does not read."""

    model: ir.Model
    values: Feed
    private: frozenset[str] = frozenset()  # the inputs whose value only the user's feeds have, and not the graph


def routes_of(model: ir.Model, given: Sequence[Feed]) -> list[Route]:
    """Returns a route for each value that the graph tests for, and for each that the user's feeds have."""
    choices: dict[str, list[Array]] = {}
    public: set[tuple[str | None, int]] = set()
    for node in model.graph:
        if node.op_type == "If" and (found := _selector(node.inputs[0])):
            value, tested = found
            public |= {(value.name, number) for number in tested}
            seen = [feed[value.name].item() for feed in given if value.name in feed]
            numbers = dict.fromkeys([*seen, *(held.item() for held in choices.get(value.name or "", [])), *tested])
            assert value.dtype is not None
            shape = [1] * len(dims(value) or [])
            choices[value.name or ""] = [np.full(shape, number, value.dtype.numpy()) for number in numbers]
    if not choices:
        return [Route(model, {})]
    combinations = itertools.islice(itertools.product(*choices.values()), _MOST_ROUTES)
    return [_route(model, dict(zip(choices, values, strict=True)), public) for values in combinations]


def inline_known_branches(model: ir.Model) -> None:
    """Replaces each If whose condition is constant by the branch that it takes."""
    while True:
        foresight = Foresight(model)
        choices = [node for node in model.graph if node.op_type == "If" and node.inputs[0] is not None]
        known = [(node, test) for node in choices if (test := foresight.of(node.inputs[0])) is not None]  # type: ignore[arg-type]
        if not known:
            return
        for node, test in known:
            _inline(model, node, node.attributes["then_branch" if test.all() else "else_branch"].as_graph())
        lift_constants(model)
        infer_types(model)


def _selector(condition: ir.Value | None) -> tuple[ir.Value, list[int]] | None:
    """The one-number input that decides a condition, and the values that the graph knows for it."""
    tested: list[int] = []
    while condition is not None and (source := condition.producer()):
        if source.op_type == "Equal" and not tested:
            constants = [constant_of(value) for value in source.inputs]
            place = int(constants[0] is not None)
            if (number := constants[1 - place]) is None or number.size != 1:
                return None
            tested, condition = [number.item()], source.inputs[place]
        elif source.op_type in _PASS_ON:
            condition = source.inputs[0]
        else:
            return None
    if condition is None or condition.is_initializer() or dims(condition) not in ([], [1]):
        return None
    return condition, tested if tested and condition.dtype != ir.DataType.BOOL else [0, 1]


def _route(model: ir.Model, values: Feed, public: set[tuple[str | None, int]]) -> Route:
    copy = copy_of(model)
    for value in fed_inputs(copy):
        if value.name in values:
            make_constant(copy, value, values[value.name])
    inline_known_branches(copy)
    private = frozenset(name for name, value in values.items() if (name, value.item()) not in public)
    return Route(section(copy, copy.graph.outputs), values, private)


def _inline(model: ir.Model, node: ir.Node, branch: ir.Graph) -> None:
    editor = Editor(model, "branch")
    twins = {value: value for value in captured(branch)}
    taken = {*model.graph.initializers, *(value.name for other in model.graph for value in other.outputs)}
    for value in branch.initializers.values():
        twins[value] = copy_value(value)
        twins[value].name = editor.new_name("weight") if value.name in taken else value.name
        model.graph.register_initializer(twins[value])
    copies = [copy_node(inner, twins) for inner in branch]
    for value in (value for copy in copies for value in copy.outputs if value.name in taken and value.name):
        value.name = editor.new_name("value")
    model.graph.insert_before(node, copies)
    for old, result in zip(node.outputs, branch.outputs, strict=True):
        new = ir.Value(name=old.name, type=old.type, shape=old.shape)
        model.graph.insert_before(node, ir.node("Identity", [twins.get(result, result)], outputs=[new]))
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    for inner in [inner for held in node.attributes.values() for inner in held.as_graph().all_nodes()]:
        inner.resize_inputs(0)  # or they would still count as readers
    model.graph.remove(node, safe=True)
