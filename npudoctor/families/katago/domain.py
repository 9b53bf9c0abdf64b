"""Go positions as inputs, and moves, win rates and scores as outputs, under KataGo's names and Kaya's."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from npudoctor.families.katago.positions import FILLED_SHARES, Position
from npudoctor.graph.arrays import Array, Feed
from npudoctor.graph.queries import dims
from npudoctor.numerics.accuracy import PlayAccuracy
from npudoctor.numerics.comparator import Kind
from npudoctor.numerics.domain import Domain, Shapes

BOARD_INPUTS = ("InputSpatial", "InputMask", "bin_input")
_GLOBAL_INPUTS = ("InputGlobal", "global_input")
_HUMANS_OF_UNKNOWN_RANK = (0, 1, 4, 5)  # features of InputMeta
_USUAL_BOARD, _SMALL_BOARD, _LARGEST_BOARD = 19, 9, 64
_MOST_HEAD_CHANNELS = 16
_SCORE_SCALE = 20


def is_go_net(model: ir.Model) -> bool:
    """Says whether the model takes Go positions as KataGo encodes them."""
    ranks = {value.name: len(dims(value) or []) for value in model.graph.inputs}
    return any(ranks.get(name) == 4 for name in BOARD_INPUTS) and any(name in ranks for name in _GLOBAL_INPUTS)


class GoDomain(Domain):
    """What is known of a net that plays Go."""

    knows_its_model = True

    def inputs(self, model: ir.Model, shapes: Shapes, seed: int = 0) -> list[Feed]:
        """Returns positions from empty to crowded. If the net is masked, one of them is on a small board."""
        boards = {name: shapes[name] for name in BOARD_INPUTS if len(shapes.get(name, ())) == 4}
        others = {name: shapes[name] for name in (*_GLOBAL_INPUTS, "InputMeta") if len(shapes.get(name, ())) > 1}
        height, width = next((shape[2:] for shape in boards.values()), (_USUAL_BOARD, _USUAL_BOARD))
        known = {name: shape for name, shape in boards.items() if shape[2:] == (height, width)} | others
        if not known or max(height, width) > _LARGEST_BOARD or not all(map(math.prod, known.values())):
            return []
        masked = "bin_input" in boards or any(x.name == "InputMask" and x.uses() for x in model.graph.inputs)
        positions, batch = _positions(width, height, masked, seed), next(iter(known.values()))[0]
        return [
            {name: _encoded(name, shape, positions[start:] + positions[:start]) for name, shape in known.items()}
            for start in range(0, len(positions), batch)
        ]

    def output_scale(self, model: ir.Model) -> float:
        return _post_processing(model, "outputScaleMultiplier", 1)

    def kind_of(self, output: str) -> Kind | None:
        return "logits" if output in ("OutputPolicy", "policy") else None

    def meaningless(self, feed: Feed, output: Array) -> Array | None:
        """Returns the points that are off the board."""
        points = _on_board(feed)
        if points is None or output.ndim < 3 or len(output) != len(points) or output.shape[1] > _MOST_HEAD_CHANNELS:
            return None
        passes = math.prod(output.shape[2:]) - points.shape[1]
        if passes not in (0, 1):
            return None
        off_board = np.pad(~points, ((0, 0), (0, passes)))
        return np.repeat(off_board[:, None], output.shape[1], axis=1).reshape(output.shape)

    def play(self, model: ir.Model, feeds: Sequence[Feed], got: list[Feed], wanted: list[Feed]) -> PlayAccuracy | None:
        ours, theirs = (_evaluations(model, feeds, outputs) for outputs in (got, wanted))
        if ours is None or theirs is None or not np.isfinite([ours, theirs]).all():
            return None
        _, win_rate, score = np.abs(ours - theirs).max(axis=1)
        same = int((ours[0] == theirs[0]).sum())
        return PlayAccuracy(ours.shape[1], same, round(100 * float(win_rate), 3), round(float(score), 3))


@functools.lru_cache(maxsize=16)
def _positions(width: int, height: int, masked: bool, seed: int) -> list[Position]:
    positions = []
    for index, share in enumerate(FILLED_SHARES):
        small = masked and index == len(FILLED_SHARES) - 2
        x, y = (min(side, _SMALL_BOARD) if small else side for side in (width, height))
        positions.append(Position(x, y, round(share * x * y), np.random.default_rng(seed * len(FILLED_SHARES) + index)))
    return positions


def _encoded(name: str, shape: tuple[int, ...], positions: list[Position]) -> Array:
    features = math.prod(shape[1:])
    if name in BOARD_INPUTS:
        rows = [position.spatial(*shape[1:]) for position in positions[: shape[0]]]
    elif name in _GLOBAL_INPUTS:
        rows = [position.globals(features) for position in positions]
    else:
        rows = [np.isin(np.arange(features), _HUMANS_OF_UNKNOWN_RANK)]
    return np.resize(np.stack(rows), shape)


def _post_processing(model: ir.Model, key: str, default: float) -> float:
    try:
        number = float(model.metadata_props.get(f"katago.postProcess.{key}", default))
    except ValueError:
        return default
    return number if 0 < number < math.inf else default


def _on_board(feed: Feed) -> Array | None:
    """For each position, whether each point is on its board."""
    planes = next((feed[name] for name in BOARD_INPUTS if name in feed), None)
    if planes is None or planes.ndim != 4 or not planes.size:
        return None
    return np.asarray(planes[:, 0].reshape(len(planes), -1) > 0)


def _evaluations(model: ir.Model, feeds: Sequence[Feed], outputs: list[Feed]) -> Array | None:
    """The best move, win rate and score of each position; None for a graph without those outputs."""
    columns = []
    for feed, output in zip(feeds, outputs, strict=True):
        points = _on_board(feed)
        if points is None:
            return None
        heads = {
            name: array.reshape(*array.shape[:2], -1).astype(np.float64)
            for name, array in output.items()
            if array.ndim > 1 and array.size and len(array) == len(points)
        }
        if {"OutputPolicy", "OutputPolicyPass", "OutputValue", "OutputScoreValue"} <= heads.keys():
            policy = np.concatenate([heads["OutputPolicy"][:, 0], heads["OutputPolicyPass"][:, 0]], axis=1)
            value, score = heads["OutputValue"][..., 0], heads["OutputScoreValue"][:, 0, 0]
        elif {"policy", "value", "miscvalue"} <= heads.keys():
            policy, value, score = heads["policy"][:, 0], heads["value"][..., 0], heads["miscvalue"][:, 0, 0]
        else:
            return None
        allowed = np.pad(points, ((0, 0), (0, 1)), constant_values=True)
        if allowed.shape != policy.shape:
            return None
        odds = np.exp(value - value.max(axis=1, keepdims=True))
        score = score * _post_processing(model, "scoreMeanMultiplier", _SCORE_SCALE)
        columns.append([np.where(allowed, policy, -np.inf).argmax(axis=1), odds[:, 0] / odds.sum(axis=1), score])
    return np.concatenate(columns, axis=1) if columns else None
