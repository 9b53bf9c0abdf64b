"""How far outputs are off, as the user of each kind of model would measure it."""

import numpy as np


def error(kind, got, wanted, spreads):
    """Takes the outputs for each feed, and the spread of each column over all the user's data."""
    if any(ours.shape != theirs.shape or not np.isfinite(ours).all() for ours, theirs in zip(got, wanted, strict=True)):
        return np.inf
    got, wanted = (np.array(side, np.float64) for side in (got, wanted))
    if kind == "classes":
        return np.mean(got != wanted)
    if kind == "probabilities":
        return np.abs(got - wanted).sum() / wanted.sum()
    if kind == "rows":  # in any order
        distances = np.abs(got[:, :, None] - wanted[:, None]).max(-1) / np.ptp(wanted)
        return max(distances.min(1).mean(), distances.min(2).mean())
    differences = np.sqrt(np.mean((got - wanted).reshape(-1, wanted.shape[-1]) ** 2, axis=0))
    if kind == "columns":
        return np.max(differences / spreads)
    return np.sqrt(np.mean(differences**2)) / wanted.std()
