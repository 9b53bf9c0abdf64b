"""The sizes that a workaround serves, in words."""

from collections.abc import Sequence
from itertools import groupby

from npudoctor.core.records import ServedSizes
from npudoctor.graph.split.building import INNER_LENGTH


def spell_served(served: Sequence[ServedSizes]) -> str:
    """Returns, say, "sequence_length from 1 to 512 and any batch_size"."""
    routes = []
    for when, group in groupby(served, key=lambda one: one.when):
        shown = (one for one in group if one.most is not None or not one.name.startswith(INNER_LENGTH))
        if words := list(dict.fromkeys(map(_spelled, shown))):
            listed = f"{', '.join(words[:-1])} and {words[-1]}" if words[1:] else words[0]
            routes.append(f"{listed} (with {when})" if when else listed)
    return "; ".join(routes)


def _spelled(one: ServedSizes) -> str:
    steps = f" in steps of {one.step}" if one.step > 1 else ""
    if one.how == "fixed":
        return f"{one.name}={' or '.join(map(str, one.compiled or [one.least]))} only"
    if one.most is None:
        return f"any {one.name}" if one.least <= 1 and not steps else f"{one.name} from {one.least:,} up{steps}"
    if one.how == "cache":
        return f"a cache of up to {one.most + 1:,} tokens"
    return f"{one.name} from {one.least:,} to {one.most:,}{steps}"
