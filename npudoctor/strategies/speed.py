"""Looks for a faster spelling: each is screened on a short cut, and those that gain there are proved together."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import onnx_ir as ir

from npudoctor.core.profiler import gain_between
from npudoctor.core.remedies import Remedies, Rewriting, applied
from npudoctor.core.setups import Variant
from npudoctor.core.speed_facts import LeftForItsRange, Profiled, SpellingTried
from npudoctor.core.strategy import Situation, Steps, Strategy, Turn, ask, passes, prove
from npudoctor.graph.queries import label, operators, reads
from npudoctor.graph.rewrites import Rewrite, rewritten
from npudoctor.graph.rewrites.faster import SPELLINGS
from npudoctor.graph.static import READS_ONLY_SHAPE, data_values, fold_shapes
from npudoctor.graph.store import GraphFile
from npudoctor.profiles.gains import Gain, Refusal

_REACH = 24  # nodes, to either side of the place that is screened
_LEAST_SHARE = 0.005  # of the time, in the nodes that a spelling would replace
_MOST_ALONE = 2  # that are proved one by one, if they fail together


@dataclass(frozen=True)
class Respelling(Rewriting):
    keeps_sizes_open = True


class _Fit(NamedTuple):
    """A spelling, applied wherever it would fit if no value were too large."""

    model: ir.Model
    places: list[str]
    replaced: set[str]


def respell(now: Situation) -> Steps[None]:
    shares, kept, weights = _shares(now), Remedies(), list[float]()
    for spelling in SPELLINGS:
        variant, remedy = applied(now.setup, kept).variant, Respelling(spelling)
        shipped = now.workshop.graph(replace(now.fault.model.as_shipped(variant.edited(remedy)), edits=variant.edits))
        if not (fit := _fit(spelling, shipped)):
            continue
        # A node that the profile lacks may be new, unpriced, or fused under a name of the compiler's.
        weight = sum(shares.get(name, 0) for name in fit.replaced)
        if 0 < weight < _LEAST_SHARE and shares.keys() >= fit.replaced:
            continue
        if gain := (yield from _screened(now, variant, spelling, sorted(fit.places, key=lambda n: -shares.get(n, 0)))):
            yield SpellingTried(now.fault, remedy.name, len(fit.places), gain, on_cut=True)
        if gain and gain.refusal:
            continue
        done = len(now.workshop.plan(variant.edited(remedy)).rewritten) - len(now.workshop.plan(variant).rewritten)
        if done < len(fit.places):
            yield LeftForItsRange(now.fault, remedy.name, len(fit.places) - done, len(fit.places))
        if done:
            kept, weights = (*kept, remedy), [*weights, weight]
    alone = [(remedy,) for _, remedy in sorted(zip(weights, kept, strict=True), key=lambda pair: -pair[0])]
    for remedies in dict.fromkeys([kept, *alone[:_MOST_ALONE]]):
        if remedies and passes((yield from prove([remedies]))):
            return


def _shares(now: Situation) -> dict[str, float]:
    shares, profiled = defaultdict[str, float](float), now.evidence.last(Profiled)
    for node in profiled.profile.nodes if profiled else ():
        shares[node.name] += node.share
    return dict(shares)


def _fit(spelling: Rewrite, graph: GraphFile) -> _Fit | None:
    if not spelling.concerns(operators(graph.model)):
        return None
    model = graph.load()
    before = set(map(label, model.graph))
    places = rewritten(spelling, model, ranges=defaultdict(lambda: (1e-3, 1e-3)))
    return _Fit(model, places, before - set(map(label, model.graph))) if places else None


def _screened(now: Situation, variant: Variant, spelling: Rewrite, places: Sequence[str]) -> Steps[Gain | None]:
    """Returns None if only the whole model can tell."""
    cut = _cut_around(now, now.workshop.graph(variant), places)
    if not (cut and (fit := _fit(spelling, cut))):
        return None
    before = (yield from ask((), cut)).trial
    if not before.passed:
        return None
    gain = gain_between(now.target, [before], [(yield from ask((), now.workshop.store.save(fit.model))).trial])
    return None if gain.refusal is Refusal.UNKNOWN else gain


def _cut_around(now: Situation, graph: GraphFile, places: Sequence[str]) -> GraphFile | None:
    """Returns the nodes near the first of the places, with no arithmetic on shapes."""
    if not operators(graph.model).isdisjoint(READS_ONLY_SHAPE):
        fold_shapes(folded := graph.load())
        graph = now.workshop.store.save(folded)
    cutter = now.workshop.cutter(graph)
    data = data_values(cutter.model)
    computing = [node for node in cutter.nodes if not data.isdisjoint(node.outputs)]
    turns = {label(node): turn for turn, node in enumerate(computing)}
    if (middle := next((turns[name] for name in places if name in turns), None)) is None:
        return None
    near = _with_their_constants(computing[max(0, middle - _REACH) : middle + _REACH], data)
    model = cutter.build(cutter.whole.only(index for index, node in enumerate(cutter.nodes) if node in near))
    return None if model is None else now.workshop.store.save(model)


def _with_their_constants(nodes: Sequence[ir.Node], data: Collection[ir.Value]) -> set[ir.Node]:
    found, waiting = set(nodes), list(nodes)
    while waiting:
        makers = {value.producer() for value in reads(waiting.pop()) if value not in data}
        waiting += (new := [node for node in makers if node is not None and node not in found])
        found.update(new)
    return found


FASTER = [Strategy(respell, Turn.OBVIOUS, "Trying other spellings")]
