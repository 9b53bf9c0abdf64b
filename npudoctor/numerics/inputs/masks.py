"""Masks: which inputs are one, and which of their values hides a place."""

import numpy as np
import onnx_ir as ir
from numpy.random import Generator

from npudoctor.graph.arrays import Array
from npudoctor.numerics.inputs.intervals import TRUTH, point
from npudoctor.numerics.inputs.ranges import CASTS, MOVES, is_integer, operator_of, passes_on
from npudoctor.numerics.inputs.reach import COMPARISONS, Reach
from npudoctor.numerics.inputs.styles import Recipe, Style, is_kept

_NEVER = -1000  # a score from here down has no weight in a softmax
_ADDED_MASK = -1e4


def mask_recipe(reach: Reach, may_pad: bool) -> Recipe | None:
    """Returns None for an input that is no mask."""
    is_named = bool(reach.words & {"mask", "masks"})
    is_float = not is_integer(reach.value) and reach.value.dtype != ir.DataType.BOOL
    if not is_named and (is_float or not reach.shape or _is_more_than_truth(reach)):
        return None
    hides = _hiding_value(reach)
    if hides is None and not is_named:
        return None
    if hides is None and is_float and _is_added_to_scores(reach):
        return _recipe(reach, may_pad, shown=0, hidden=_ADDED_MASK)
    if hides is None and (reach.words & {"padding", "pad", "ignore"} or "attention" in reach.words):
        hides = int("attention" not in reach.words)  # as in PyTorch, and as in transformers
    if hides is None:
        return Recipe("masks", [Style(lambda random, number: _either_way(reach.shape, random, number))], TRUTH)
    return _recipe(reach, may_pad, shown=1 - hides, hidden=hides)


def _is_more_than_truth(reach: Reach) -> bool:
    """Tokens and lengths hide places too: by being the padding's token, or by being compared with each place."""
    for node, place in reach.direct_uses:
        if node.op_type.startswith("Gather") and place == 1:
            return True
        if operator_of(node) in COMPARISONS and not TRUTH.holds(reach.ranges(TRUTH).of(node.inputs[1 - place])):
            return True
    return False


def _recipe(reach: Reach, may_pad: bool, shown: float, hidden: float) -> Recipe:
    def draw(random: Generator, number: int) -> Array:
        return np.where(is_kept(reach.shape, number if may_pad else 0), shown, hidden)

    return Recipe("masks", [Style(draw)], TRUTH)


def _either_way(shape: tuple[int, ...], random: Generator, number: int) -> Array:
    """Whichever value hides a place, some are left."""
    if len(shape) > 2:  # a blend of two pictures would show only one of them
        mask = np.broadcast_to(np.arange(shape[-1]) < shape[-1] - shape[-1] // 4, shape)
        return ~mask if number % 2 and not mask.all() else mask
    kept = is_kept(shape, number)
    return ~kept if number % 4 == 3 and not kept.all() else kept


def _hiding_value(reach: Reach) -> int | None:
    """The one of 0 and 1 that sinks a score, while the other does not."""
    results = dict.fromkeys(node.outputs[0] for node, place in reach.uses_as_truth if passes_on(node, place))
    at_zero, at_one = reach.ranges(point(0)), reach.ranges(point(1))
    for value in results:
        sunk = [ranges.of(value).high <= _NEVER for ranges in (at_zero, at_one)]
        if sunk[0] != sunk[1]:
            return sunk.index(True)
    return None


def _is_added_to_scores(reach: Reach) -> bool:
    """Then the input holds the sunken scores itself."""
    readers = {operator_of(node) for node, _ in reach.direct_uses} - MOVES - CASTS - {"Shape"}
    return readers == {"Add"} and any(node.op_type == "Softmax" for node, _ in reach.uses)
