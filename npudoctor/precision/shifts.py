"""Chooses a power of two for each value to be held at. One with a *shift* of k is held as its true self over 2**k.

A weight takes up a change of shift for nothing. Anywhere else it takes a Mul, which is the unit of cost.
"""

import math
from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array
from npudoctor.graph.queries import FLOAT_TYPES, all_graphs, all_nodes
from npudoctor.precision import inside, patterns
from npudoctor.precision.arithmetic import LARGEST, LEAST_EPSILON, MARGIN, TOO_SMALL
from npudoctor.precision.bargaining import CHOICES, Bargain, Equation, cost_at, only
from npudoctor.precision.laws import Law, law_of
from npudoctor.precision.patterns import WITH_EPSILON
from npudoctor.precision.ranges import Range, Ranges, saturating
from npudoctor.precision.twin import computed_values

Use = tuple[ir.Node, int]
_COMFORTABLE = 2**11
_ROOMY, _FREE_ROOM = 2**7, 1e-4  # real data can reach far beyond the margin, so room that costs nothing is taken
_BEYOND_HELP = 2**48
_MUL, _THIN_MARGIN, _OVERFLOW, _NEAR_LIMIT, _MOST_FOR_DIGITS = 1, 100, 1000, 0.05, 20
_ERROR_WORTH_A_MUL, _ONE_ROUNDING = 1e-3, 2.0**-11
_FLOORED_EPSILON = 0.02  # it changes the answer for data far fainter than any seen
_STAYING_PUT = 1e-6 * np.abs(CHOICES)
_MOST_NUMBERS_COPIED = 2**20


@dataclass
class Shifts:
    """What is not listed has a shift of 0. Each node's shifts obey its law."""

    results: dict[ir.Node, int]
    operands: dict[Use, int]


def choose_shifts(model: ir.Model, ranges: Ranges, lifts: bool) -> Shifts:
    """Brings every value within the margin, as far as that can be done. With `lifts`, tiny ones are raised too."""
    problem = _Problem(model, ranges, lifts)
    chosen = min(map(problem.solve, problem.orders()), key=problem.cost)
    return Shifts(
        {node: chosen[index] for node, index in problem.results.items() if chosen[index]},
        {use: chosen[index] for use, index in problem.operands.items() if chosen[index]},
    )


def _costs_of(seen: Range, lifts: bool, minds_large: bool, minds_small: bool) -> Array:
    costs = np.zeros(len(CHOICES))
    if minds_large and 0 < seen.peak < _BEYOND_HELP:
        powers = math.log2(seen.peak) - CHOICES
        excess = powers - math.log2(LARGEST / MARGIN)
        costs += np.where(excess > 0, _THIN_MARGIN * (1 + excess), 0) + _OVERFLOW * (powers > math.log2(LARGEST))
        at_ease = _COMFORTABLE if seen.peak > LARGEST / MARGIN else max(seen.peak, _COMFORTABLE)
        costs += _NEAR_LIMIT * np.maximum(powers - math.log2(at_ease), 0)
        costs += _FREE_ROOM * np.maximum(powers - math.log2(_ROOMY), 0)
    for small in {seen.typical, seen.least} - {0} if minds_small else ():
        # The error if what falls below the limit is lost, for numbers that are spread evenly around zero.
        errors = np.minimum(TOO_SMALL * 2.0**CHOICES / small, 1) ** 1.5
        accepted = _ONE_ROUNDING if lifts and small < TOO_SMALL else max(float(cost_at(errors, 0)), _ONE_ROUNDING)
        added = np.maximum(errors - accepted, 0) / _ERROR_WORTH_A_MUL
        further = np.maximum(CHOICES + math.log2(TOO_SMALL / small), 0) * (accepted < 1)
        costs += np.minimum(added, _MOST_FOR_DIGITS) + further
    return costs


class _Problem:
    """There is a number for the results of each node that has a law, and for each of its factors. Number 0 is zero."""

    def __init__(self, model: ir.Model, ranges: Ranges, lifts: bool) -> None:
        self._ranges, self._lifts, self._computed = ranges, lifts, computed_values(model)
        self._saturating = saturating(model, ranges)
        self._costs: list[Array] = [only(0)]
        self._guesses: dict[int, Array] = defaultdict(lambda: np.zeros(len(CHOICES)))  # what weights will suffer
        self.results: dict[ir.Node, int] = {}
        self.operands: dict[Use, int] = {}
        self._laws: list[Equation] = []  # each begins with the results
        self._weights: dict[int, Equation] = {}  # the law that gives each weight's number
        self._links: list[tuple[int, int]] = []  # how a value is made, and how one node reads it
        for node in all_nodes(model):
            is_live = not self._computed.isdisjoint(node.outputs) or node.op_type in ("Shape", "Size")
            if is_live and (law := law_of(node)) and not any(_is_shared(node.inputs[at]) for at in law.terms):
                self._add(node, law)
            for position, value in enumerate(node.inputs):
                self._link(value, self.operands.get((node, position), 0))
        for graph in all_graphs(model):
            for value in graph.outputs:
                self._link(value, 0)
        self._within_norms = [link for norm in patterns.norms(model) for link in self._links_within(norm)]

    def orders(self) -> list[list[Equation]]:
        """An equation that comes late is the one to be refused. So these put the Muls in different places."""
        steps = self._steps_from_trouble()
        equations = [*self._laws, *({made: 1, read: -1} for made, read in self._links if made != read)]
        equations.sort(key=max)  # as the nodes come

        def distance(equation: Equation) -> float:
            return max(steps.get(index, math.inf) for index in equation if index)

        first = [{one: 1.0, other: -1.0} for one, other in self._within_norms if one != other]
        fixing_last = sorted(equations, key=lambda equation: 0 in equation)
        rest = fixing_last, sorted(fixing_last, key=distance), sorted(equations, key=distance, reverse=True)
        return [first + order for order in rest]

    def solve(self, order: list[Equation]) -> list[int]:
        bargain = Bargain([costs + self._guesses.get(index, 0) for index, costs in enumerate(self._costs)])
        for law in self._laws:
            if len(law) <= 2:
                bargain.offer(law, math.inf)
        for equation in [equation for equation in order if bargain.offer(equation, _MUL, is_last_call=False) is None]:
            bargain.offer(equation, _MUL)
        chosen = [bargain.choice(index) for index in range(len(self._costs))]
        for law in self._laws:
            if sum(times * chosen[index] for index, times in law.items()):
                self._mend(law, chosen)
        for weight, law in self._weights.items():
            chosen[weight] = round(-sum(times * chosen[at] for at, times in law.items() if at != weight) / law[weight])
        return chosen

    def cost(self, chosen: list[int]) -> float:
        muls = {(made, chosen[read]) for made, read in self._links if chosen[made] != chosen[read]}
        in_norms = sum(chosen[one] != chosen[other] for one, other in self._within_norms)  # no compiler fuses those
        held = sum(float(cost_at(costs, choice)) for costs, choice in zip(self._costs, chosen, strict=True))
        return held + _MUL * (len(muls) + in_norms)

    def _mend(self, law: Equation, chosen: list[int]) -> None:
        """Makes a law that was refused hold, by the cheapest change to its own numbers."""
        alone = Bargain([self._costs[index] + _MUL * (chosen[index] != CHOICES) for index in law])
        alone.offer(dict(enumerate(law.values())), math.inf)
        for place, index in enumerate(law):
            chosen[index] = alone.choice(place)

    def _new(self, costs: Array) -> int:
        self._costs.append(costs + _STAYING_PUT)
        return len(self._costs) - 1

    def _costs_for(self, value: ir.Value | None, minds_small: bool = True) -> Array:
        if value is None or (seen := self._ranges.get(str(value.name))) is None:
            return np.zeros(len(CHOICES))
        return _costs_of(seen, self._lifts, value.name not in self._saturating, minds_small)

    def _add(self, node: ir.Node, law: Law) -> None:
        results = self.results[node] = self._new(sum(map(self._costs_for, node.outputs), np.zeros(len(CHOICES))))
        equation = {results: -1.0}
        for position, power in law.powers.items():
            is_square = position == 1 and node.inputs[0] is node.inputs[1] and 0 in law.powers
            index = self.operands[node, 0] if is_square else self._new(self._costs_for(node.inputs[position]))
            self.operands[node, position] = index
            equation[index] = equation.get(index, 0) + power
        for position in (*law.terms, *law.with_first):
            index = self.operands[node, position] = results if position in law.terms else self.operands[node, 0]
            # What is lost of a small term shows in the sum, or does not matter.
            self._costs[index] = self._costs[index] + self._costs_for(node.inputs[position], minds_small=False)
        if total := self._ranges.get(inside.sum_name(str(node.outputs[0].name))):
            costs, index = _costs_of(total, False, True, True), self.operands[node, 0]
            self._costs[index] = self._costs[index] + cost_at(costs, inside.sum_power(node) * CHOICES)
        if epsilon := patterns.epsilon_of(node):
            index, power = (self.operands[node, 0], 2) if node.op_type in WITH_EPSILON else (results, 1)
            is_floored = epsilon * 2.0 ** (-power * CHOICES) < min(epsilon, LEAST_EPSILON)
            self._costs[index] = self._costs[index] + _FLOORED_EPSILON * is_floored
        if law.powers:
            self._add_law(node, law, {index: times for index, times in equation.items() if times})

    def _add_law(self, node: ir.Node, law: Law, equation: dict[int, float]) -> None:
        constants = [at for at, power in law.powers.items() if abs(power) == 1 and self._is_constant(node.inputs[at])]
        if not constants:
            self._laws.append(equation)
            return
        weight = self.operands[node, constants[-1]]
        is_inverse = node.op_type == "Div" and patterns.scalar(node.inputs[0]) == 1  # compilers look for that 1
        if is_inverse or _is_shared(node.inputs[constants[-1]]):
            self._costs[weight] = only(0)
            self._laws.append({index: times for index, times in equation.items() if index != weight})
            return
        self._weights[weight] = equation
        suffered = np.minimum(self._costs[weight], _MOST_FOR_DIGITS)
        for index in equation.keys() - {weight}:  # as if the other side stayed put
            guess = cost_at(suffered, -equation[index] / equation[weight] * CHOICES)
            relief = 0 if index == self.results[node] else cost_at(suffered, 0)  # that is for the results to give
            self._guesses[index] += np.clip(guess - relief, 0, _MOST_FOR_DIGITS)

    def _is_constant(self, value: ir.Value | None) -> bool:
        return value is not None and value not in self._computed

    def _link(self, value: ir.Value | None, read: int) -> None:
        if value is not None and value.dtype in FLOAT_TYPES and value in self._computed:
            node = value.producer()
            self._links.append((self.results.get(node, 0) if node else 0, read))

    def _links_within(self, norm: patterns.Norm) -> list[tuple[int, int]]:
        """Both readers of x get it at one shift, and no Mul comes between the nodes."""
        links, readers = [], []
        for node in norm.nodes:
            for position, value in enumerate(node.inputs):
                if value is not None and (read := self.operands.get((node, position))):
                    if (source := value.producer()) in norm.nodes:
                        links.append((self.results.get(source, 0), read))
                    elif patterns.uncast(value) is patterns.uncast(norm.x):
                        readers.append(read)
        return links + [(readers[0], read) for read in readers[1:]]

    def _steps_from_trouble(self) -> dict[int, int]:
        neighbours = defaultdict(set)
        for tied in (*self._laws, *self._links):
            for index in tied:
                neighbours[index].update(set(tied) - {0})
        steps = {index: 0 for index, costs in enumerate(self._costs) if cost_at(costs, 0) > _MUL}
        waiting = deque(steps)
        while waiting:
            index = waiting.popleft()
            for other in neighbours[index] - steps.keys():
                steps[other] = steps[index] + 1
                waiting.append(other)
        return steps


def _is_shared(value: ir.Value | None) -> bool:
    """Whether it is a large weight that would have to be stored twice, such as a table that is the last layer too."""
    while value is not None and (node := value.producer()) and node.op_type in ("Transpose", "Identity", "Cast"):
        value = node.inputs[0]
    if value is None or value.const_value is None:
        return False
    return value.const_value.size > _MOST_NUMBERS_COPIED and len(value.uses()) > 1
