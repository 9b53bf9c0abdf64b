"""Tells a class or an index that changed by a tie from one that is wrong, by the scores behind it."""

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arrays import Array, Feed
from npudoctor.numerics.purposes import is_float, purposes
from npudoctor.numerics.rules import WIDEST_TIE

_FEWEST_FOR_A_SPREAD = 8
_FEW_CHOICES = 128


def scores_of(output: str) -> str:
    """Returns the name under which `show_scores` shows an output's scores."""
    return f"scores behind {output}"


def show_scores(model: ir.Model) -> bool:
    """Adds an output for the scores behind each choice, and says whether there were any."""
    choosers = {name: purpose.chooser for name, purpose in purposes(model).items() if purpose.chooser}
    shown_already = {value.name for value in model.graph.outputs}
    for name, chooser in choosers.items():
        if scores_of(name) in shown_already:
            continue
        shown = ir.Value(name=scores_of(name), type=ir.TensorType(ir.DataType.FLOAT))
        model.graph.append(ir.node("Cast", chooser.inputs[:1], {"to": ir.DataType.FLOAT}, outputs=[shown]))
        model.graph.outputs.append(shown)
    return bool(choosers)


def may_agree_by_luck(model: ir.Model, outputs: list[Feed]) -> bool:
    """Says whether the model shows only choices, and so few that wrong scores could give the right ones."""
    if not any(node.op_type in ("ArgMax", "ArgMin", "TopK") for node in model.graph):
        return False
    for name, purpose in purposes(model).items():
        scores = purpose.chooser.inputs[0] if purpose.chooser else None
        is_hidden = scores is not None and is_float(scores) and scores.producer() and not scores.is_graph_output()
        if is_hidden and sum(feed[name].size for feed in outputs if name in feed) < _FEW_CHOICES:
            return True
    return False


def shares_of_ties(
    name: str, chooser: ir.Node, plain: list[Feed], rounded: list[Feed], got: list[Feed], bits: int
) -> tuple[float, float]:
    """Returns the share of indices that differ from the reference's by a tie, and the share that rounding explains.

    The second is the larger where rounding is so coarse that it cannot tell clearly different scores apart.
    """
    axis = chooser.attributes.get_int("axis", -1 if chooser.op_type == "TopK" else 0)
    found = []
    for wanted, simulated, ours in zip(plain, rounded, got, strict=True):
        if ours[name].shape != wanted[name].shape or simulated[scores_of(name)].shape != wanted[scores_of(name)].shape:
            return 0, 0
        scores = wanted[scores_of(name)].astype(np.float64)
        with np.errstate(invalid="ignore"):
            noise = np.nan_to_num(simulated[scores_of(name)] - scores, posinf=0, neginf=0)
            found.append(_ties(scores, noise, ours[name], wanted[name], axis, bits))
    ties, explained = np.concatenate(found, axis=1).mean(axis=1)
    return float(ties), float(explained)


def _ties(scores: Array, noise: Array, got: Array, wanted: Array, axis: int, bits: int) -> Array:
    if not got.size:
        return np.zeros((2, 0), bool)
    shape = list(scores.shape)
    shape[axis] = -1
    got, wanted = (indices.reshape(shape).astype(np.int64) for indices in (got, wanted))
    valid = (got >= 0) & (got < scores.shape[axis])
    ours, theirs = (np.take_along_axis(scores, indices, axis) for indices in (got * valid, wanted))
    # A mask's own rounding says nothing about the scores that compete.
    competing = np.abs(scores) <= 10 * np.abs(theirs).max(axis, keepdims=True) + 10
    noise = np.abs(noise * competing)
    blur = 2 * np.maximum(noise.max(axis, keepdims=True), noise.mean()) + np.abs(theirs) * 2.0**-bits
    rivals = np.where(competing, scores, theirs.max(axis, keepdims=True))
    centred = rivals - rivals.mean(axis, keepdims=True) if scores.shape[axis] >= _FEWEST_FOR_A_SPREAD else rivals
    gap = np.abs(ours - theirs)
    explained = valid & (got != wanted) & (gap <= blur)
    return np.stack([(explained & (gap <= WIDEST_TIE * np.sqrt(np.mean(centred**2)))).ravel(), explained.ravel()])
