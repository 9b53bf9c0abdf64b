"""Chooses whole numbers at the least cost, under linear equations of which any may be given up at a price.

It is greedy: each equation is taken or refused as it comes. Numbers that are tied together form a class with one free
number, and a class knows its cost for every value of that.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from npudoctor.graph.arrays import Array

CHOICES = np.arange(-48, 49)
Equation = Mapping[int, float]  # the sum of each number, by index, times its factor is zero
_WHOLE = 1e-6


def cost_at(costs: Array, choices: Array | float) -> Array:
    """Looks costs up. A choice that is not a whole number within the bounds costs infinity."""
    places = np.rint(choices).astype(int) - CHOICES[0]
    is_allowed = (np.abs(choices - np.rint(choices)) < _WHOLE) & (places >= 0) & (places < len(CHOICES))
    return np.where(is_allowed, costs[np.where(is_allowed, places, 0)], np.inf)


def only(choice: float) -> Array:
    """Returns the costs of a number that is fixed."""
    return np.where(np.abs(CHOICES - choice) < _WHOLE, 0, np.inf)


class Bargain:
    def __init__(self, costs: Sequence[Array]) -> None:
        self._costs = list(costs)  # those of a class are at its root
        self._ties = [(index, 1.0, 0.0) for index in range(len(costs))]  # a number is factor * its parent + offset

    def offer(self, equation: Equation, price: float, is_last_call: bool = True) -> bool | None:
        """Takes the equation unless that costs more than `price`, and says whether it did.

        One among three free classes must fix one of them. Unless this is the last call, it is put off: None.
        """
        factors, offset = self._among_free_classes(equation)
        if not factors:
            return abs(offset) < _WHOLE
        if len(factors) > 2 and not is_last_call:
            return None
        *others, last = factors
        grids = np.meshgrid(*(CHOICES for _ in others), indexing="ij", sparse=True)
        needed = -(offset + sum(factors[root] * grid for root, grid in zip(others, grids, strict=True))) / factors[last]
        together = cost_at(self._costs[last], needed)
        for root, grid in zip(others, grids, strict=True):
            together = together + self._costs[root].reshape(grid.shape)
        if not together.min() < sum(self._costs[root].min() for root in factors) + price:
            return False
        if not others:
            self._costs[last] = self._costs[last] + only(float(needed))
        elif len(others) == 1:
            self._ties[last] = others[0], -factors[others[0]] / factors[last], -offset / factors[last]
            self._costs[others[0]] = together
        else:
            best = CHOICES[together.min(axis=1).argmin()]
            self._costs[others[0]] = self._costs[others[0]] + only(best)
            return self.offer(equation, np.inf)
        return True

    def choice(self, index: int) -> int:
        root, factor, offset = self._in_terms_of_root(index)
        return round(factor * float(CHOICES[self._costs[root].argmin()]) + offset)

    def _among_free_classes(self, equation: Equation) -> tuple[dict[int, float], float]:
        factors, total = dict[int, float](), 0.0
        for index, times in equation.items():
            root, factor, offset = self._in_terms_of_root(index)
            if np.count_nonzero(self._costs[root] < np.inf) == 1:
                total += times * self.choice(index)
            else:
                factors[root] = factors.get(root, 0) + times * factor
                total += times * offset
        return {root: factor for root, factor in factors.items() if abs(factor) > _WHOLE}, total

    def _in_terms_of_root(self, index: int) -> tuple[int, float, float]:
        root, factor, offset = self._ties[index]
        while (tie := self._ties[root])[0] != root:
            root, factor, offset = tie[0], factor * tie[1], factor * tie[2] + offset
        self._ties[index] = root, factor, offset
        return root, factor, offset
