"""Tells wrong outputs from right ones, by a rule for each output.

A bundle carries a copy of this package, so it imports only numpy, the standard library and, relatively, itself.
"""

from .measures import measure
from .problems import Problem, excess, first_problem, malformed, over_its_limit, percent
from .rules import FP16_MAX, Kind, Measures, Rule

__all__ = [
    "FP16_MAX",
    "Kind",
    "Measures",
    "Problem",
    "Rule",
    "excess",
    "first_problem",
    "malformed",
    "measure",
    "over_its_limit",
    "percent",
]
