"""Whether the target puts the same choice first: the same class, token or move."""

from collections.abc import Sequence

import numpy as np

from .rules import Array, Pair, Rule, masked, rms, worst_but_outliers

_FEWEST_FOR_A_SPREAD = 8


def worst_choice(pairs: Sequence[Pair], kept: list[Array], rule: Rule) -> float:
    """Returns how much worse the reference finds the target's first choice than its own.

    That is a share of the top probability, or else of the spread of the scores.
    """
    losses, spreads = [np.zeros(1)], []
    for (ours, theirs), keep in zip(pairs, kept, strict=True):
        if not theirs.size or not theirs.ndim:
            continue
        got, wanted, competes = (_rows(array, rule) for array in (ours, theirs.astype(np.float64), keep))
        competes = competes & np.isfinite(wanted) & ~masked(wanted)
        rows = competes.any(axis=1)
        got, wanted, competes = got[rows], np.where(competes, wanted, -np.inf)[rows], competes[rows]
        chosen = np.where(competes, got, -np.inf).argmax(axis=1, keepdims=True)
        top = wanted.max(axis=1, initial=-np.inf)
        loss = np.nan_to_num(top - np.take_along_axis(wanted, chosen, 1)[:, 0], posinf=0)
        losses.append(loss / np.maximum(top, 1e-30) if rule.get("kind") == "probabilities" else loss)
        means = wanted.mean(axis=1, keepdims=True, where=competes) if wanted.shape[1] >= _FEWEST_FOR_A_SPREAD else 0
        spreads.append(rms((wanted - means)[competes]))
    spread = 1 if rule.get("kind") == "probabilities" else rms(np.array(spreads))
    return worst_but_outliers(np.concatenate(losses)) / spread if spread else 0


def _rows(array: Array, rule: Rule) -> Array:
    """One row for each choice that is made. A Go net's policy has several heads, and plays by the first."""
    if rule.get("kind") == "logits" and array.ndim > 2:
        return array.reshape(*array.shape[:2], -1)[:, 0]
    along = np.moveaxis(array, rule.get("choices", -1) % array.ndim, -1)
    return along.reshape(-1, along.shape[-1])
