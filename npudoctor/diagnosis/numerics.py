"""Tells wrong outputs from rounded ones. docs/numerics.md has the calibration."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from onnx import helper

from npudoctor.models import graphs
from npudoctor.models.draft import Array
from npudoctor.models.feeds import Feed, is_go_net
from npudoctor.models.store import Graph

# Of the error's root mean square to the reference's. Noise in place of an output gives 1 or more.
_WRONG_FROM, _QUANTIZED_WRONG_FROM = 0.3, 0.6
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
_NEGLIGIBLE = 1e-2  # an output that is all but zero is measured against this instead
_KAYA_SCORE_SCALE = 20


class GoAccuracy(msgspec.Struct):
    positions: int
    same_best_move: int
    win_rate_error: float  # the largest, in percentage points
    score_error: float  # the largest, in points


class Accuracy(msgspec.Struct):
    errors: dict[str, float] = {}  # relative, for each output
    go: GoAccuracy | None = None
    kind: str = ""
    problem: str = ""
    reference_too: bool = False  # the FP32 reference is not finite either

    @property
    def worst(self) -> float:
        return max(self.errors.values(), default=0)


def wrong_from(operators: Iterable[str]) -> float:
    """Quantizing an activation turns a small difference into a whole step, layer after layer."""
    return _QUANTIZED_WRONG_FROM if any(op.endswith("QuantizeLinear") for op in operators) else _WRONG_FROM


def is_random(graph: Graph) -> bool:
    """Then no two runs need agree."""
    return not _RANDOM.isdisjoint(graphs.operators(graph.proto))


def as_input_of(graph: Graph, name: str, array: Array) -> Array:
    value = next(value for value in graph.proto.graph.input if value.name == name)
    return array.astype(helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))


def relative_error(got: Array, wanted: Array) -> float:
    """Over the places where the reference is finite. Classes and indices count by the share that differ."""
    if wanted.dtype.kind == "b" or wanted.dtype == np.int64:
        return float(np.mean(got != wanted)) if wanted.size > 10 else 0
    known = np.isfinite(wanted)
    got, wanted = got[known].astype(np.float64), wanted[known].astype(np.float64)
    if not wanted.size:
        return 0
    return float(np.sqrt(np.mean((got - wanted) ** 2)) / max(np.sqrt(np.mean(wanted**2)), _NEGLIGIBLE))


def compare(
    graph: Graph, reference: Graph, feeds: Sequence[Feed], outputs: list[Feed], expected: list[Feed]
) -> Accuracy:
    """With no expected outputs, only looks for values that are not finite."""
    accuracy = Accuracy()
    boards = _on_board(feeds) if is_go_net(graph.proto.graph) else None
    scale, reference_scale = _output_scale(graph), _output_scale(reference)
    got_all, wanted_all = _scaled(outputs, scale), _scaled(expected, reference_scale)
    for name in (value.name for value in reference.proto.graph.output if value.name in outputs[0]):
        if expected and any(a[name].shape != b[name].shape for a, b in zip(outputs, expected, strict=True)):
            if not any(node.op_type in ("NonZero", "NonMaxSuppression") for node in graph.proto.graph.node):
                return Accuracy(kind="wrong-values", problem=f"the output {name!r} has the wrong shape")
            continue  # its length follows the values, so rounding may change it
        got = _joined(got_all, name, boards)
        wanted = _joined(wanted_all, name, boards) if expected else np.where(got == -np.inf, got, 0)
        # Minus infinity is how a model masks a logit.
        broken = ~np.isfinite(got) & ~((got == -np.inf) & (wanted < -65504))
        if broken.any():
            too = not np.isfinite(wanted[broken]).any()
            problem = f"the output {name!r} has NaN or infinity in {broken.sum():,} of {got.size:,} values"
            return Accuracy(kind="non-finite", problem=problem, reference_too=too)
        if expected:
            accuracy.errors[name] = round(relative_error(got[np.isfinite(got)], wanted[np.isfinite(got)]), 6)
    if expected and boards is not None:
        accuracy.go = _go_accuracy(reference, boards, got_all, wanted_all)
    if accuracy.worst >= wrong_from(graphs.operators(graph.proto)):
        name = max(accuracy.errors, key=accuracy.errors.__getitem__)
        accuracy.kind = "wrong-values"
        accuracy.problem = f"the output {name!r} is off by {accuracy.worst:.0%} from the FP32 reference"
    return accuracy


def _metadata(graph: Graph, key: str, default: float) -> float:
    text = next((entry.value for entry in graph.proto.metadata_props if entry.key == f"katago.postProcess.{key}"), "")
    try:
        return float(text)
    except ValueError:
        return default


def _output_scale(graph: Graph) -> float:
    return _metadata(graph, "outputScaleMultiplier", 1)


def _scaled(outputs: list[Feed], scale: float) -> list[Feed]:
    return [{name: array * scale if scale != 1 else array for name, array in feed.items()} for feed in outputs]


def _on_board(feeds: Sequence[Feed]) -> list[Array]:
    return [(feed["InputSpatial"] if "InputSpatial" in feed else feed["bin_input"])[:, 0] > 0 for feed in feeds]


def _joined(outputs: list[Feed], name: str, boards: list[Array] | None) -> Array:
    """One output over all feeds, flat, and without the points that are off the board."""
    pieces = []
    for index, feed in enumerate(outputs):
        array = feed[name]
        if boards is not None and array.ndim > 2 and len(array) == len(boards[index]):
            array = array.reshape(*array.shape[:2], -1)
            points = boards[index].reshape(len(array), 1, -1)
            if 0 <= (extra := array.shape[2] - points.shape[2]) <= 1:  # the extra one is the pass
                array = array[
                    np.broadcast_to(np.pad(points, ((0, 0), (0, 0), (0, extra)), constant_values=True), array.shape)
                ]
        pieces.append(array.ravel())
    return np.concatenate(pieces)


def _go_accuracy(graph: Graph, boards: list[Array], got: list[Feed], wanted: list[Feed]) -> GoAccuracy | None:
    ours, theirs = (_evaluations(graph, boards, outputs) for outputs in (got, wanted))
    if ours is None or theirs is None:
        return None
    _, win_rate, score = np.abs(ours - theirs).max(axis=1)
    return GoAccuracy(
        ours.shape[1], int((ours[0] == theirs[0]).sum()), round(100 * float(win_rate), 3), round(float(score), 3)
    )


def _evaluations(graph: Graph, boards: list[Array], outputs: list[Feed]) -> Array | None:
    """Best move, win rate and score of each position; None for a graph without those outputs."""
    rows = []
    for board, feed in zip(boards, outputs, strict=True):
        flat = {
            name: array.reshape(*array.shape[:2], -1).astype(np.float64)
            for name, array in feed.items()
            if array.ndim > 1
        }
        if {"OutputPolicy", "OutputPolicyPass", "OutputValue", "OutputScoreValue"} <= flat.keys():
            policy = np.concatenate([flat["OutputPolicy"][:, 0], flat["OutputPolicyPass"][:, 0]], axis=1)
            value = flat["OutputValue"][..., 0]
            score = flat["OutputScoreValue"][:, 0, 0] * _metadata(graph, "scoreMeanMultiplier", 20)
        elif {"policy", "value", "miscvalue"} <= flat.keys():
            policy, value = flat["policy"][:, 0], flat["value"][..., 0]
            score = flat["miscvalue"][:, 0, 0] * _KAYA_SCORE_SCALE
        else:
            return None
        allowed = np.pad(board.reshape(len(board), -1), ((0, 0), (0, 1)), constant_values=True)
        if allowed.shape != policy.shape:
            return None
        odds = np.exp(value - value.max(axis=1, keepdims=True))
        rows.append([np.where(allowed, policy, -np.inf).argmax(axis=1), odds[:, 0] / odds.sum(axis=1), score])
    return np.concatenate(rows, axis=1)
