"""What is known of how a target computes in FP16."""

from dataclasses import dataclass
from typing import Literal

LARGEST = 65504.0
SMALLEST_NORMAL = 2.0**-14  # below it digits are lost, and some devices give zero
LEAST_EPSILON = 2.0**-23  # the least number but one
TOO_SMALL = 1e-4  # a repair keeps above this, as some compilers raise a divisor to it
MARGIN = 4  # a user's data reaches further than a few feeds

# What an operator may hold in FP16 on the way to its result.
Inside = Literal["means", "epsilon", "norms", "products"]


@dataclass(frozen=True)
class Arithmetic:
    """With the defaults, every float is FP16, and each operator rounds only its result."""

    narrows: bool = True  # FP32 values become FP16 too. Otherwise the graph's types are honoured
    clamps_constants: bool = False  # one that is too large becomes the largest number, and not infinity
    fuses: bool = False  # a norm, a softmax or a softplus that is spelled out becomes one operator
    least_under_root: float = 0  # what it raises v to in x / Sqrt(v), unless that is fused
    wide_operators: frozenset[str] = frozenset()  # those that an option keeps in FP32
    wide_nodes: frozenset[str] = frozenset()  # those that are left to the CPU, by label
    inside: frozenset[Inside] = frozenset()
