"""ONNX's own reference implementation, in Python: a witness that shares no code with any runtime."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from channel import send
from onnx.reference import ReferenceEvaluator

# What it takes for a recurrent node, and then does not use. It would give wrong values with no error.
_LENGTHS_INPUT = 4
_USUAL_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}


def describe() -> dict[str, Any]:
    return {"onnx": onnx.__version__, "devices": {}}


class Session:
    def __init__(self, request: dict[str, Any]) -> None:
        send(stage="compile")
        model = onnx.load(request["model"])
        for node in _all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)]):
            if ignored := _ignored_argument(node):
                raise NotImplementedError(f"onnx.reference ignores the {ignored} of {node.op_type}")
        self.evaluator = ReferenceEvaluator(model)

    def load(self) -> None:
        """There is no device to load onto."""

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        values = self.evaluator.run(None, inputs, intermediate=True)
        assert isinstance(values, dict)
        # The other witnesses do FP16 arithmetic in FP32. This one does not, so its overflow says nothing of the model.
        # An overflow need not reach the outputs: a division by infinity gives zero.
        is_in_fp16 = any(getattr(value, "dtype", None) == np.float16 for value in values.values())
        if is_in_fp16 and _is_finite(inputs) and not _is_finite(values):
            raise OverflowError("onnx.reference computes in FP16, and one of its values is not finite")
        return {name: values[name] for name in self.evaluator.output_names}


def _all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g.node)


def _ignored_argument(node: onnx.NodeProto) -> str | None:
    if node.op_type not in _USUAL_ACTIVATIONS:
        return None
    if len(node.input) > _LENGTHS_INPUT and node.input[_LENGTHS_INPUT]:
        return "sequence_lens"
    given = {attribute.name: attribute for attribute in node.attribute}
    if "clip" in given:
        return "clip"
    if "input_forget" in given and given["input_forget"].i:
        return "input_forget"
    usual = _USUAL_ACTIVATIONS[node.op_type]
    named = [name.decode().lower() for name in given["activations"].strings] if "activations" in given else usual
    return None if named in (usual, 2 * usual) else "activations"


def _is_finite(values: dict[str, Any]) -> bool:
    floats = (value for value in values.values() if isinstance(value, np.ndarray) and value.dtype.kind == "f")
    return all(np.isfinite(value).all() for value in floats)
