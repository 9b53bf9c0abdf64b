"""RNN, GRU and LSTM with their steps written out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from npudoctor.graph.queries import constant_of
from npudoctor.graph.rewrites.formulas import Term, float_term, term
from npudoctor.graph.rewrites.replacing import is_needed
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import Site, require

family = Family()

_MOST_STEPS = 512
_USUAL_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_WEIGHTS, _RECURRENCE, _BIAS, _LENGTHS, _STATE, _CELL, _PEEPHOLES = range(1, 8)  # the inputs


class _Layer(NamedTuple):
    """One direction. Each list has an entry for each gate."""

    recurrence: list[Term]
    bias: list[Term] | None  # of the recurrence
    peepholes: list[Term] | None
    activations: Sequence[str]

    def recurring(self, gate: int, state: Term) -> Term:
        product = state.apply("MatMul", self.recurrence[gate])
        return product + self.bias[gate] if self.bias else product


@family.respells(tuple(_GATES), "{op} with its steps written out")
def _unrolled(s: Site) -> dict[ir.Value, ir.Value]:
    require(not s.attribute("input_forget") and not s.attribute("clip"))  # runtimes disagree on both
    batch_first, direction = s.attribute("layout", 0), s.attribute("direction", "forward")
    steps = s.size(batch_first)
    require(steps <= _MOST_STEPS and (not s.has_input(_LENGTHS) or (s.constant(_LENGTHS) == steps).all()))
    x = float_term(s).apply("Transpose", perm=[1, 0, 2]) if batch_first else float_term(s)
    orders = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[direction]
    runs = [_run(s, x, side, range(steps)[::order]) for side, order in enumerate(orders)]
    sequence, *states = zip(*runs, strict=True)
    y = _stacked(sequence, 1)
    results = (
        y.apply("Transpose", perm=[2, 0, 1, 3]) if batch_first else y,
        *(_stacked(one, batch_first) for one in states),
    )
    return {old: new.value for old, new in zip(s.node.outputs, results, strict=False) if is_needed(old)}


def _run(s: Site, x: Term, side: int, order: range) -> list[Term]:
    """Returns the state at each step, and then the last states."""
    op_type, count = s.node.op_type, _GATES[s.node.op_type]
    usual = _USUAL_ACTIVATIONS[op_type]
    activations = s.attribute("activations", usual * 2)[side * len(usual) :]
    require(set(activations) <= {"Sigmoid", "Tanh", "Relu"})
    biases = _by_gate(s, _BIAS, side, 2 * count)
    layer = _Layer(
        _by_gate(s, _RECURRENCE, side, count),
        biases[count:] or None,
        _by_gate(s, _PEEPHOLES, side, 3) or None,
        activations,
    )
    given = [x.apply("MatMul", weights) for weights in _by_gate(s, _WEIGHTS, side, count)]
    given = [product + bias for product, bias in zip(given, biases, strict=False)] or given
    states = [_first_state(s, position, side) for position in ((_STATE, _CELL) if op_type == "LSTM" else (_STATE,))]
    seen = {}
    for step in order:
        states = _STEPS[op_type](s, layer, [gate.pick(step) for gate in given], states)
        seen[step] = states[0]
    return [_stacked([seen[step] for step in sorted(seen)], 0), *states]


def _rnn(s: Site, layer: _Layer, given: list[Term], states: list[Term]) -> list[Term]:
    return [(given[0] + layer.recurring(0, states[0])).apply(layer.activations[0])]


def _gru(s: Site, layer: _Layer, given: list[Term], states: list[Term]) -> list[Term]:
    [state], (gate, squash) = states, layer.activations[:2]
    keep, reset = ((given[place] + layer.recurring(place, state)).apply(gate) for place in (0, 1))
    past = (
        reset * layer.recurring(2, state) if s.attribute("linear_before_reset") else layer.recurring(2, reset * state)
    )
    return [(1 - keep) * (given[2] + past).apply(squash) + keep * state]


def _lstm(s: Site, layer: _Layer, given: list[Term], states: list[Term]) -> list[Term]:
    (state, cell), (gate, squash, finish) = states, layer.activations[:3]
    sums = [given[place] + layer.recurring(place, state) for place in range(4)]

    def opened(place: int, seen: Term) -> Term:
        return (sums[place] + layer.peepholes[place] * seen if layer.peepholes else sums[place]).apply(gate)

    cell = opened(2, cell) * cell + opened(0, cell) * sums[3].apply(squash)
    return [opened(1, cell) * cell.apply(finish), cell]


_STEPS: dict[str, Callable[[Site, _Layer, list[Term], list[Term]], list[Term]]] = {
    "RNN": _rnn,
    "GRU": _gru,
    "LSTM": _lstm,
}


def _by_gate(s: Site, position: int, side: int, count: int) -> list[Term]:
    """One direction's parameters, cut up and transposed; none if that input is left out."""
    if not s.has_input(position):
        return []
    whole, size = term(s, position), s.size(-1, s.input(_RECURRENCE))
    cuts = [(gate * size, (gate + 1) * size) for gate in range(count)]
    if (weight := constant_of(whole.value)) is not None:
        return [whole.constant(weight[side, start:end].T.copy()) for start, end in cuts]
    return [whole.like(s.editor.slice(whole.pick(side).value, 0, *cut)).apply("Transpose") for cut in cuts]


def _first_state(s: Site, position: int, side: int) -> Term:
    if s.has_input(position):
        return term(s, position).pick(side, s.attribute("layout", 0))
    return term(s).constant([[0] * s.size(-1, s.input(_RECURRENCE))])


def _stacked(terms: Sequence[Term], axis: int) -> Term:
    first, *others = (one.along("Unsqueeze", [axis]) for one in terms)
    return first.apply("Concat", *others, axis=axis)
