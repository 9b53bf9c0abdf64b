"""How far rounding can move each output of one model. That decides whom to blame, and excuses only a small error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.graph.formats import ONNX
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.comparator import Measures, Rule, measure, over_its_limit, percent
from npudoctor.numerics.purposes import Purpose
from npudoctor.numerics.rounding import add_rounding, rounded_output
from npudoctor.numerics.rules import FP32, Grain, ceilings
from npudoctor.numerics.ties import scores_of, shares_of_ties, show_scores

# Runs models on one and the same witness, and returns the outputs of each.
RunAll = Callable[[Sequence[ir.Model | GraphFile]], list[list[Feed]] | None]
_Runs = tuple[list[Feed], list[Feed]]  # as it is, and rounded

_MARGIN, _OWN_MARGIN = 3, 1.5
_BEYOND_RECOGNITION = 0.5
_MOST_EXPLAINED = 0.7  # zeros are off by 1
_FEW_VALUES = 64
_LENGTH_DRIFT = 0.1


@dataclass(frozen=True)
class Allowance:
    """An output's widened rule. With a `doubt`, keeping within it does not show that the output is right."""

    rule: Rule
    doubt: str = ""
    explains: bool = False  # rounding alone could give the error, even if that is too large to be right
    warning: str = ""


class Simulation:
    """Measures what rounding does to one graph on its feeds. It runs nothing before it is asked."""

    def __init__(self, graph: GraphFile, grain: Grain, tolerance: float | None, run_all: RunAll) -> None:
        self._graph, self._grain, self._tolerance, self._run_all = graph, grain, tolerance, run_all
        self._runs: dict[int, _Runs | None] = {}

    def allowance(self, name: str, purpose: Purpose, rule: Rule, got: list[Feed], found: Measures) -> Allowance:
        """Widens the rule of an output that has the errors `found`. A few values get a second, coarser run."""
        most = ceilings(rule["limits"], self._tolerance)
        is_few = purpose.selected or purpose.elastic or sum(feed[name].size for feed in got) < _FEW_VALUES
        for bits in (self._grain.bits, self._grain.bits - 1)[: 1 + (is_few and not purpose.chooser)]:
            if not (runs := self._runs_with(name, bits)):
                return self._unmeasured(rule, most)
            if purpose.elastic and not purpose.selected and self._length_drifts(name, *runs, got):
                return Allowance(rule | {"limits": {}, "any_shape": True}, "rounding alone can change its length")
            if purpose.chooser and scores_of(name) in runs[0][0] and self._tolerance is None:
                ties, explained = shares_of_ties(name, purpose.chooser, *runs, got, bits)
                floor = rule["limits"]["error"]
                return Allowance(
                    rule | {"limits": {"error": floor + ties}}, explains=found.get("error", 1) <= floor + explained
                )
            reach = _reach(rule["limits"], _moved(name, runs, rule))
            if explains := bool(found) and not over_its_limit(found, reach):
                break
        if self._tolerance is None:
            rule = rule | {"limits": {which: min(limit, most.get(which, limit)) for which, limit in reach.items()}}
        if explains and over_its_limit(found, rule["limits"]):
            return self._beyond_the_reference(name, rule, found)
        return Allowance(rule)

    def _unmeasured(self, rule: Rule, most: Measures) -> Allowance:
        if self._tolerance is not None:
            return Allowance(rule)
        return Allowance(rule | {"limits": most}, "it differs from the reference, perhaps only by rounding")

    def _beyond_the_reference(self, name: str, rule: Rule, found: Measures) -> Allowance:
        """The reference rounds too. What its own last digits decide, no target can be held to."""
        runs = self._runs_with(name, self._grain.own_bits)
        own = _moved(name, runs, rule) if runs else {}
        if own.get("error", 0) > _BEYOND_RECOGNITION and self._tolerance is None:
            return Allowance(rule | {"limits": {}}, "even the rounding of FP32 changes it beyond recognition")
        limits = {
            which: limit
            for which, limit in rule["limits"].items()
            if which == "error" or own.get(which, 0) <= _BEYOND_RECOGNITION
        }
        warning = ""
        if self._tolerance is None:
            own["best"] = max(own.get("best", 0), 2 * own.get("error", 0))
            limits = {which: max(limit, _OWN_MARGIN * own.get(which, 0)) for which, limit in limits.items()}
            if found["error"] > rule["limits"]["error"]:
                warning = (
                    f"The output {name!r} is off by {percent(found['error'])}, but the reference is no surer: "
                    f"the rounding of FP32 alone moves it by {percent(own.get('error', 0))}."
                )
        return Allowance(rule | {"limits": limits}, explains=True, warning=warning)

    def _length_drifts(self, name: str, plain: list[Feed], rounded: list[Feed], got: list[Feed]) -> bool:
        for wanted, simulated, ours in zip(
            *([feed[name] for feed in run] for run in (plain, rounded, got)), strict=True
        ):
            drift = abs(ours.size - wanted.size) / max(wanted.size, 1)
            if ours.ndim != wanted.ndim or drift > _BEYOND_RECOGNITION:
                return False
            if simulated.shape != wanted.shape or (self._grain != FP32 and 0 < drift < _LENGTH_DRIFT):
                return True
        return False

    def _runs_with(self, name: str, bits: int) -> _Runs | None:
        if bits not in self._runs:
            self._runs[bits] = self._run(bits)
        runs = self._runs[bits]
        return runs if runs and all(name in outputs[0] for outputs in runs) else None

    def _run(self, bits: int) -> _Runs | None:
        if self._graph.format is not ONNX:
            return None
        rounded = self._graph.load()
        plain = self._graph.load() if show_scores(rounded) else None
        if plain is not None:
            show_scores(plain)
        add_rounding(rounded, bits)
        runs = self._run_all([self._graph if plain is None else plain, rounded])
        if runs is None:
            return None
        return runs[0], [
            {name: rounded_output(after[name], array, bits) for name, array in before.items() if name in after}
            for before, after in zip(*runs, strict=True)
        ]


def _moved(name: str, runs: _Runs, rule: Rule) -> Measures:
    plain, rounded = runs
    return measure(name, rounded, plain, rule | {"scale": 1, "non_finite_inputs": False})


def _reach(floors: Measures, moved: Measures) -> Measures:
    """The largest errors that rounding explains."""
    if moved.get("error", 0) > _BEYOND_RECOGNITION:
        return dict.fromkeys(floors, float(2**60))
    # Each of two rivals may be off by the error, even where the simulation happened to keep their order.
    moved = moved | {"best": max(moved.get("best", 0), 2 * moved.get("error", 0), 2 * moved.get("varying", 0))}
    reach = {which: max(floor, _MARGIN * moved.get(which, 0)) for which, floor in floors.items()}
    return reach | {"error": min(reach["error"], _MOST_EXPLAINED)}
