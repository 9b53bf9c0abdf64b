"""Settles the sizes that one route serves, and records its shapes across them."""

import math
from dataclasses import dataclass

import numpy as np

from npudoctor.errors import InputError
from npudoctor.graph.foresight import Foresight
from npudoctor.graph.size_clues import side_that_loses_nothing
from npudoctor.graph.sizes import Role, roles_of
from npudoctor.loader.lengths import all_sizes
from npudoctor.loader.plan import Bounds, Geometry, Sizes
from npudoctor.serving.dimensions import Dimensions, last_running, past_of
from npudoctor.serving.obstacles import Unservable
from npudoctor.serving.sampler import Sampler
from npudoctor.serving.trace import Trace
from npudoctor.serving.wishes import Source, Wanted, Wishes, generous, sides_of, wanted

CHUNK = 64  # tokens of a prompt in one call
_TRACED_RUNS = 9
_LEAST_TRACED_RUNS = 5
_MOST_IN_A_VALUE = 2**26
_LINE_IN_SIDES = 4096  # the width of a picture whose height is fixed


@dataclass
class Extent:
    """`bounds` has the free dimensions, as far as they have run. `sources` also has those that are fixed."""

    found: Dimensions
    bounds: dict[str, Bounds]
    goals: Sizes  # the largest size wanted, where that has not run yet
    sources: dict[str, Source]
    past: str | None = None
    new: str | None = None  # counts the tokens that a call adds to the cache

    def most(self, dim: str) -> int:
        return self.bounds[dim]["most"] or 0

    def keep_multiples(self, dim: str, stride: int) -> None:
        least, most = -(-self.bounds[dim]["least"] // stride) * stride, self.most(dim) // stride * stride
        self.found.base, self.found.steps[dim] = self.found.sizes({dim: least}), stride
        self.bounds[dim] = Bounds(least=least, most=most, step=stride)


def extent_of(sampler: Sampler, found: Dimensions, wishes: Wishes) -> Extent:
    """Runs each free dimension at its least, and at its most or at a generous size, whichever is less."""
    model, past = sampler.model, past_of(sampler)
    extent = Extent(found, {}, {}, {}, past if past in found.steps else None)
    if extent.past:
        roles = roles_of(model)
        extent.new = next((dim for dim in found.steps if roles[dim] is Role.NEW_TOKENS and dim != past), None)
    _refuse_what_is_fixed(found, wishes)
    goals = _affordable(sampler, extent, {dim: _wanted(sampler, extent, dim, wishes) for dim in found.steps}, wishes)
    floors = {dim: _floor(extent, dim, wishes) for dim in goals}
    firsts = {dim: _first_goal(sampler, extent, dim, goal, wishes) for dim, goal in goals.items()}
    sampler.takes([found.sizes({dim: sizes[dim]}) for sizes in (floors, firsts) for dim in goals])

    for dim, goal in goals.items():
        most = _last_running_up(sampler, found, dim, firsts[dim])
        is_cut = most < firsts[dim]
        if is_cut and goal.source == "asked":
            raise past_the_graph(dim, wishes, most)
        extent.sources[dim] = "graph" if is_cut else goal.source
        if goal.is_only:
            found.fix(dim, most)
        elif is_cut and goal.source == "guess" and (only := _made_for(sampler, found, dim, most)):
            found.fix(dim, only)
        else:
            least = last_running(sampler, found, dim, floors[dim]) if floors[dim] < found.base[dim] else floors[dim]
            extent.bounds[dim] = Bounds(least=min(least, most), most=most, step=found.steps[dim])
            if not is_cut and goal.most > most and dim not in (extent.past, extent.new):
                extent.goals[dim] = goal.most
    sides = [dim for dim in sides_of(model) if dim in extent.bounds]
    if len(sides) == 1 < len(sides_of(model)) and goals[sides[0]] == Wanted(generous(model, sides[0]), "guess"):
        extent.goals[sides[0]] = _LINE_IN_SIDES
    return extent


def reach_goal(sampler: Sampler, extent: Extent, dim: str, wishes: Wishes) -> None:
    """Extends a dimension to the largest size that is wanted, or as far as the graph allows."""
    goal = extent.found.on_step(dim, extent.goals.pop(dim))
    extent.bounds[dim]["most"] = most = _last_running_up(sampler, extent.found, dim, goal)
    if most < goal and extent.sources[dim] == "asked":
        raise past_the_graph(dim, wishes, most)
    if most < goal:
        extent.sources[dim] = "graph"


def traced(sampler: Sampler, extent: Extent) -> Trace:
    """Records shapes at sizes that share no pattern, and lifts each least size to where no length is empty."""
    random, found = np.random.default_rng(0), extent.found

    def drawn(dim: str) -> int:
        least, most, step = extent.bounds[dim]["least"], extent.most(dim), found.steps[dim]
        first = min(most - step, max(least, 2, most // 16))
        last = max(first + step, min(most, max(most // 2, first + 8 * step)))
        return max(least, found.on_step(dim, int(random.integers(first, last + 1)), up=True))

    samples = [{dim: drawn(dim) for dim in extent.bounds} for _ in range(_TRACED_RUNS)]
    samples += [samples[0] | {dim: extent.most(dim)} for dim in extent.bounds if dim != extent.past]
    runs = [
        (sizes, run) for sizes, run in zip(samples, sampler.runs(list(map(found.sizes, samples))), strict=True) if run
    ]
    if len(runs) < _LEAST_TRACED_RUNS or any(len({sizes[dim] for sizes, _ in runs}) == 1 for dim in extent.bounds):
        raise Unservable("refused")
    trace = Trace(sampler.model, *zip(*runs, strict=True))
    geometry, shortest = Geometry(dims={}, lengths=trace.lengths, inputs={}, outputs={}), _shortest(trace)
    for dim, bounds in extent.bounds.items():
        own = {length: least for length, least in shortest.items() if trace.sources(length) == {dim}}
        while dim != extent.past and bounds["least"] < extent.most(dim):
            sizes = all_sizes(geometry, runs[0][0] | {dim: bounds["least"]})
            if all(sizes[length] >= least for length, least in own.items()):
                break
            bounds["least"] += bounds["step"]
    return trace


def _shortest(trace: Trace) -> Sizes:
    """No length may be empty, nor reflected further than it is long. Runtimes differ in what they make of that."""
    shortest = dict.fromkeys(trace.lengths, 1)
    for node in trace.model.graph:
        if node.op_type == "Pad" and node.attributes.get_string("mode") == "reflect" and (source := node.inputs[0]):
            shape = trace.shape(source)
            pads = Foresight(trace.model).of(node.inputs[1]) if node.inputs[1:] and node.inputs[1] else None
            for length, sides in zip(shape, [] if pads is None else pads.reshape(2, -1).T, strict=False):
                if isinstance(length, str):
                    shortest[length] = max(shortest.get(length, 1), int(sides.max()) + 1)
    return shortest


def past_the_graph(dim: str, wishes: Wishes, most: int) -> InputError:
    return InputError(
        f"--dim {dim}={wishes.asked[dim]}: the model itself runs only up to {dim}={most}, even on the CPU. "
        "Ask for no more than that."
    )


def _refuse_what_is_fixed(found: Dimensions, wishes: Wishes) -> None:
    for dim, span in wishes.asked.items():
        is_fixed = dim in found.base and dim not in (*found.steps, *found.followers, found.batch)
        if is_fixed and span.most > found.base[dim] > 1:
            raise past_the_graph(dim, wishes, found.base[dim])


def _wanted(sampler: Sampler, extent: Extent, dim: str, wishes: Wishes) -> Wanted:
    """What is asked of a dimension that follows this one is asked of this one."""
    found = extent.found
    if dim == extent.new:
        return Wanted(max(wishes.asked[dim].compiled if dim in wishes.asked else (), default=CHUNK), "guess")
    goal = wanted(sampler.model, dim, wishes, is_cache=dim == extent.past)
    if dim == extent.past and extent.new and extent.new in wishes.asked and goal.most < wishes.asked[extent.new].most:
        return Wanted(wishes.asked[extent.new].most, "asked")
    for follower, leaders in found.followers.items():
        if follower in wishes.asked and dim in leaders and goal.source != "asked":
            turns = (wishes.asked[follower].most - found.base[follower]) // leaders[dim]
            return Wanted(found.base[dim] + turns + (dim == extent.past), "asked")
    return goal


def _affordable(sampler: Sampler, extent: Extent, goals: dict[str, Wanted], wishes: Wishes) -> dict[str, Wanted]:
    """Halves the sizes that are only guessed until no value inside is huge, judging by how each grows at small ones."""
    found = extent.found
    guessed = [dim for dim, goal in goals.items() if goal.source == "guess" and goal.most > found.base[dim]]
    if extent.past or wishes.known_to_run or not guessed:
        return goals
    smaller = {dim: found.on_step(dim, found.base[dim] * 3 // 4) for dim in guessed}
    if not all(smaller.values()):
        return goals
    base, *others = sampler.runs([found.base, *(found.sizes({dim: size}) for dim, size in smaller.items())])
    if not base:
        return goals
    counts = np.array(
        [[max(1, math.prod(run[name])) for name in base] for run in (base, *(one or base for one in others))]
    )
    shrinking = np.log([found.base[dim] / size for dim, size in smaller.items()])
    powers = np.log(counts[0] / counts[1:]) / shrinking[:, None]
    growth = np.array([goals[dim].most / found.base[dim] for dim in guessed])
    while (growth > 1).any() and (counts[0] * np.exp(np.log(growth) @ powers)).max() > _MOST_IN_A_VALUE:
        growth = np.maximum(1, growth / 2)
    sizes = {dim: round(found.base[dim] * factor) for dim, factor in zip(guessed, growth.tolist(), strict=True)}
    return goals | {dim: Wanted(size, "guess") for dim, size in sizes.items()}


def _floor(extent: Extent, dim: str, wishes: Wishes) -> int:
    asked = wishes.asked[dim].least if dim in wishes.asked and dim != extent.new else 0
    return extent.found.on_step(dim, 0 if dim == extent.past else max(asked, 1), up=True)


def _first_goal(sampler: Sampler, extent: Extent, dim: str, goal: Wanted, wishes: Wishes) -> int:
    if dim == extent.past:
        return extent.found.on_step(dim, goal.most - 1)
    # A part of a split may make hundreds of samples from each place, so it stays near the size that it was seen at.
    enough = max(2 * wishes.known_to_run[dim], CHUNK) if dim in wishes.known_to_run else generous(sampler.model, dim)
    most = goal.most if goal.is_only or dim == extent.new else min(goal.most, enough)
    return max(extent.found.on_step(dim, most), extent.found.on_step(dim, 1, up=True))


def _last_running_up(sampler: Sampler, found: Dimensions, dim: str, goal: int) -> int:
    return goal if goal <= found.base[dim] else last_running(sampler, found, dim, goal)


def _made_for(sampler: Sampler, found: Dimensions, dim: str, most: int) -> int | None:
    small, large = sampler.runs([found.sizes({dim: found.on_step(dim, size)}) for size in (most * 2 // 3, most)])
    side = side_that_loses_nothing(sampler.model, small, large) if small and large else None
    return side if side and sampler.takes([found.sizes({dim: side})])[0] else None
