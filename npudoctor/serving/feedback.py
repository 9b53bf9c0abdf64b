"""Finds the state that a program feeds back from call to call, as in a voice detector or a recurrent net."""

import re
from difflib import SequenceMatcher

import onnx_ir as ir

from npudoctor.graph.queries import dims, fed_inputs, reads
from npudoctor.serving.caches import growing_caches

_STATE = re.compile(r"state(?!s$)|cache|memory|(^|[^a-z])(h|c|hx|cx|hidden|cell|r[0-9]i)[0-9]*(_in|_?$)", re.IGNORECASE)
_PASS_ON = ("Slice", "Split", "Gather", "Unsqueeze", "Identity")
_INITIAL_STATES = {"LSTM": (5, 6), "GRU": (5,), "RNN": (5,)}


def fed_back(model: ir.Model) -> dict[str, str]:
    """Returns, by the name of each input that seems to be such a state, the output that continues it.

    The two must agree in type and shape, and the input must start a recurrent node or be named as a state is.
    """
    growing = growing_caches(model)
    outputs = [value for value in model.graph.outputs if value.name not in growing]
    pairs = {}
    for value in fed_inputs(model):
        name = value.name or ""
        if not (value.dtype and value.dtype.is_floating_point() and (_STATE.search(name) or _starts_recurrence(value))):
            continue
        later = _downstream(model, value)
        alike = [output for output in outputs if output in later and _is_alike(value, output)]
        if alike and len(fed_inputs(model)) > 1 and not any(cache["input"] == name for cache in growing.values()):
            output = max(alike, key=lambda output: _shared_letters(name, output.name or ""))
            pairs[name] = output.name or ""
            outputs.remove(output)
    return pairs


def _starts_recurrence(value: ir.Value) -> bool:
    for node, place in value.uses():
        if place in _INITIAL_STATES.get(node.op_type, ()):
            return True
        if node.op_type in _PASS_ON and place == 0 and any(map(_starts_recurrence, node.outputs)):
            return True
    return False


def _downstream(model: ir.Model, value: ir.Value) -> set[ir.Value]:
    later = {value}
    for node in model.graph:
        if not later.isdisjoint(reads(node)):
            later.update(node.outputs)
    return later


def _is_alike(state: ir.Value, output: ir.Value) -> bool:
    before, after = dims(state), dims(output)
    if state.dtype != output.dtype or before is None or after is None or len(before) != len(after):
        return False
    return all(
        old == new for old, new in zip(before, after, strict=True) if isinstance(old, int) and isinstance(new, int)
    )


def _shared_letters(first: str, second: str) -> float:
    return SequenceMatcher(None, first.lower(), second.lower()).ratio()
