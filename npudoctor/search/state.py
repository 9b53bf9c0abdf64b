"""A run of many calls in which the target feeds its own state back, so that an error which builds up shows."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from npudoctor.core.emulating import subject_of
from npudoctor.core.run_facts import StateFedBack
from npudoctor.core.setups import Setup
from npudoctor.core.trial import Trial
from npudoctor.graph.arrays import Feed
from npudoctor.graph.formats import ONNX
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.search.case import Case
from npudoctor.search.judging import with_accuracy
from npudoctor.serving.caches import growing_caches
from npudoctor.serving.feedback import fed_back
from npudoctor.supervisor.outcome import Outcome

_STEPS, _STEPS_IF_SLOW = 200, 20
_SEEDS = 4
_STEPS_A_STRETCH, _QUIETER = 16, 256
_MOST_BYTES = 2**27  # of all the feeds of a run
_LARGE_WEIGHTS = 2**26


class Steps(NamedTuple):
    """Each feed has the state that the reference had there, so it can be judged like any other feed."""

    feeds: Sequence[Feed] = ()
    pairs: Mapping[str, str] = {}  # the output that continues each input

    def request(self, total: int) -> dict[str, Any]:
        """Tells a probe to use its own state instead, if these feeds are the last of so many."""
        return {"carry": {"from": total - len(self.feeds) + 1, "pairs": dict(self.pairs)}} if self.feeds else {}


def run_of_steps(case: Case, graph: GraphFile, is_slow: bool) -> Steps:
    """Returns the user's longest recorded run or else, if the model has state, a made-up one that starts at zero."""
    count = _STEPS_IF_SLOW if is_slow or graph.weight_bytes > _LARGE_WEIGHTS else _STEPS
    recorded = (run for run in case.given.runs if run.fed_back and not growing_caches(graph.model))
    if run := max(recorded, key=lambda run: len(run.feeds), default=None):
        feeds, pairs = run.feeds[:count], run.fed_back
    else:
        pairs = fed_back(graph.model) if graph.format is ONNX and case.model.is_authored else {}
        feeds = _made_up_run(case, graph, count, pairs) if pairs else []
    if not feeds:
        return Steps()
    outputs = case.cpu.each(graph, feeds, "A run of calls on the CPU", **Steps(feeds, pairs).request(len(feeds)))
    steps = [feeds[0]]
    for feed, before, own in zip(feeds[1:], outputs, outputs[1:], strict=False):
        if not (before and own and all(np.isfinite(array).all() for array in own.values())):
            break
        steps.append(feed | {name: before[output] for name, output in pairs.items()})
    return Steps(steps, pairs) if len(steps) > 1 else Steps()


def _made_up_run(case: Case, graph: GraphFile, count: int, states: Collection[str]) -> list[Feed]:
    """The user's feeds of one size in turn, or else made-up ones."""
    pool = case.feeds(graph)
    if not case.given:
        pool = [*pool, *(feed for seed in range(1, _SEEDS) for feed in case.feeds(graph, seed=seed) if pool)]
    pool = [feed for feed in pool if all(array.shape == pool[0][name].shape for name, array in feed.items())]
    if not pool:
        return []
    count = min(count, max(2, _MOST_BYTES // max(1, sum(array.nbytes for array in pool[0].values()))))
    meanings = {} if case.given else case.feeder.meanings(case.shapes(graph))
    sounds = [name for name, meaning in meanings.items() if meaning == "audio"]
    first, *later = _with_pauses(itertools.islice(itertools.cycle(pool), count), sounds)
    return [first | {name: np.zeros_like(first[name]) for name in states}, *later]


def _with_pauses(feeds: Iterable[Feed], sounds: Collection[str]) -> Iterator[Feed]:
    """In endless speech a state settles, and its last digits would be all that varies."""
    for step, feed in enumerate(feeds):
        is_pause = step // _STEPS_A_STRETCH % 2
        yield feed | {name: feed[name] / _QUIETER for name in sounds if is_pause}


def compare_over_steps(case: Case, setup: Setup) -> Trial | None:
    """Runs a plan of one part that passed call by call. Returns None if it has no state, or the target no inference."""
    target, plan = setup.target, case.plan(setup.variant)
    if plan.chain or case.drift or not target.infers:
        return None
    graph, truth = plan.parts[0].graph, case.graph(setup.variant.unedited())
    if not (steps := run_of_steps(case, graph if plan.served else truth, target.reach == "simulate")).feeds:
        return None
    order = case.whole(setup, f"A run of {len(steps.feeds)} calls")
    order = replace(order, feeds=steps.feeds, scales={}, extra=steps.request(len(steps.feeds)))
    trial = case.run(order)
    case.evidence.add(StateFedBack(list(steps.pairs), len(steps.feeds), trial))
    if trial.failed:
        case.drift = order
    return trial


def emulated_over_steps(case: Case, setup: Setup, passed: Trial) -> Accuracy | None:
    """The same for a plan of one part whose trial `passed` in emulated FP16. Returns None if it has no state."""
    graph, original, arithmetic = subject_of(case, setup, passed)
    if not (steps := run_of_steps(case, graph, is_slow=False)).feeds:
        return None
    purpose, request = f"A run of {len(steps.feeds)} calls, in emulated FP16", steps.request(len(steps.feeds))
    outputs = case.cpu.ask(case.fp16.emulated(graph, arithmetic), steps.feeds, purpose, **request)
    if isinstance(outputs, Outcome):
        return None
    domain = case.model.domain
    found = case.referee.judge(
        graph,
        steps.feeds,
        outputs,
        precision="f16",
        domain=domain,
        suspect="",
        original=original,
        states=steps.pairs.values(),
    )
    case.evidence.add(StateFedBack(list(steps.pairs), len(steps.feeds), with_accuracy(passed, found)))
    return found


def after_a_run_of_steps(case: Case, setup: Setup, passed: Trial) -> Trial:
    """Returns the trial of a model that passed call by call, or that of a run of calls if it fails there."""
    if not passed.is_emulated:
        run = compare_over_steps(case, setup)
        return run if run and run.failed else passed
    if (found := emulated_over_steps(case, setup, passed)) and found.problem:
        case.lab.amend(failed := with_accuracy(passed, found))
        return failed
    return passed


def can_be_diagnosed(case: Case, failure: Trial) -> bool:
    """The search emulates single calls, in which drift does not show."""
    is_drift = any(run.trial.failed for run in case.evidence.of(StateFedBack))
    return failure.reached_the_model and not (is_drift and failure.is_emulated)
