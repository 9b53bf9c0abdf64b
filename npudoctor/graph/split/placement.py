"""Decides which nodes go into which part, so that few parts keep most of the arithmetic on the accelerator.

A node that must stay on the CPU is a barrier. Level 0 lies before all barriers, and each barrier that follows
another starts a further level. All other nodes of one level can be one part, since no path leaves it and comes back.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

import onnx_ir as ir

from npudoctor.graph.queries import reads

_MOST_TARGET_PARTS = 12
_LIGHT = 0.3  # of a part's arithmetic
_LEAST_OF_LARGEST = 0.4  # a part with less of the largest one's arithmetic is not worth its trip


@dataclass
class Stage:
    """The nodes of one part."""

    on_target: bool
    nodes: list[ir.Node] = field(default_factory=list)
    copied: list[ir.Node] = field(default_factory=list)  # the constants and shape arithmetic that they need
    inputs: list[ir.Value] = field(default_factory=list)
    outputs: list[ir.Value] = field(default_factory=list)


def place(
    graph: ir.Graph, data: Collection[ir.Value], barriers: Collection[ir.Node], work: Mapping[ir.Node, float]
) -> list[Stage]:
    """Returns the stages in the order in which they run. `data` are the values that are not constant or shapes."""
    spans = _spans(graph, barriers)
    levels = _best_levels(spans, work)
    stages = [Stage(on_target=bool(index % 2)) for index in range(2 * len(levels) + 1)]
    for node, span in spans.items():
        if any(value in data for value in node.outputs):
            reached = sum(level < span.stop for level in levels)  # as late as may be, next to its readers
            fits = reached > 0 and levels[reached - 1] in span
            stages[2 * reached - 1 if fits else 2 * reached].nodes.append(node)
    return _connected(graph, stages, data)


def apart(
    graph: ir.Graph, stages: list[Stage], data: Collection[ir.Value], length_of: Callable[[ir.Value], Hashable]
) -> list[Stage]:
    """Gives the branches of each length a stage of their own. In one, each would run again for the others' tiles."""
    parted = []
    for stage in stages:
        groups = _by_length(graph, stage, length_of) if stage.on_target else [stage.nodes]
        parted += [Stage(stage.on_target, nodes) for nodes in groups]
    return _connected(graph, parted, data)


def _by_length(graph: ir.Graph, stage: Stage, length_of: Callable[[ir.Value], Hashable]) -> list[list[ir.Node]]:
    """Lengths that meet in a node stay together. What has none goes with the first, as any may need it."""
    lengths = {value: {length} for value in stage.inputs if (length := length_of(value))}
    members, joined = {*stage.nodes, *stage.copied}, list[set[Hashable]]()
    for node in (node for node in graph if node in members):
        own = set[Hashable]().union(*(lengths.get(value, ()) for value in reads(node)))
        lengths |= dict.fromkeys(node.outputs, own)
        if own and not any(own <= group for group in joined):
            met = own.union(*(group for group in joined if group & own))
            joined = [*(group for group in joined if not group & own), met]
    groups = [list[ir.Node]() for _ in range(max(len(joined), 1))]
    for node in stage.nodes:
        groups[next((at for at, group in enumerate(joined) if group & lengths[node.outputs[0]]), 0)].append(node)
    return groups


def light_end(stage: Stage, work: Mapping[ir.Node, float]) -> list[ir.Node]:
    """Returns the first or the last nodes of a stage, if they are half of it and hold little of its arithmetic.

    They end where the fewest values cross.
    """
    nodes, position = stage.nodes, {node: index for index, node in enumerate(stage.nodes)}
    changes = [0] * (len(nodes) + 1)
    for value in (*stage.inputs, *(value for node in nodes for value in node.outputs)):
        readers = [position[reader] for reader in value.consumers() if reader in position]
        if readers:
            source = value.producer()
            changes[position[source] + 1 if source in position else 0] += 1
            changes[max(readers) + 1] -= 1
    crossing, before = list(accumulate(changes)), [0.0, *accumulate(work[node] for node in nodes)]
    choices = []
    for cut in range(1, len(nodes)):
        is_front = 2 * cut >= len(nodes)
        lost = before[cut] if is_front else before[-1] - before[cut]
        if lost <= _LIGHT * before[-1]:
            choices.append((crossing[cut], lost, slice(cut) if is_front else slice(cut, None)))
    return nodes[min(choices, key=lambda choice: choice[:2])[2]] if choices else []


def _spans(graph: ir.Graph, barriers: Collection[ir.Node]) -> dict[ir.Node, range]:
    """The levels in which each node that an output needs could run. A barrier's range is empty."""
    before = {node: [source for value in reads(node) if (source := value.producer())] for node in graph}
    first: dict[ir.Node, int] = {}
    for node in graph:
        first[node] = max((first[source] for source in before[node]), default=0) + (node in barriers)
    end = max(first.values(), default=0) + 1
    ends = {source: end for value in graph.outputs if (source := value.producer())}
    for node in reversed(graph):
        if node in ends:
            ends[node] = first[node] if node in barriers else ends[node]
            for source in before[node]:
                ends[source] = min(ends.get(source, end), ends[node])
    return {node: range(first[node], ends[node]) for node in graph if node in ends}


def _best_levels(spans: Mapping[ir.Node, range], work: Mapping[ir.Node, float]) -> list[int]:
    """Takes the level with the most arithmetic, and then those that add enough."""
    left: defaultdict[range, float] = defaultdict(float)
    for node, span in spans.items():
        if span:
            left[span] += work[node]
    chosen: dict[int, float] = {}
    while left and len(chosen) < _MOST_TARGET_PARTS:
        starts = sorted({span.start for span in left})
        gains = {level: sum(amount for span, amount in left.items() if level in span) for level in starts}
        best = max(gains, key=gains.__getitem__)
        if gains[best] <= _LEAST_OF_LARGEST * max(chosen.values(), default=0.0):
            break
        chosen[best] = gains[best]
        left = defaultdict(float, {span: amount for span, amount in left.items() if best not in span})
    return sorted(chosen)


def _connected(graph: ir.Graph, stages: list[Stage], data: Collection[ir.Value]) -> list[Stage]:
    """Gives each stage its inputs and outputs, and leaves out the empty ones."""
    stages = [stage for stage in stages if stage.nodes]
    for stage in stages:
        _trace_back(stage, data)
    wanted = {*graph.outputs, *(value for stage in stages for value in stage.inputs)}
    for stage in stages:
        stage.outputs = [value for node in stage.nodes for value in node.outputs if value in wanted]
    if stages:
        stages[-1].outputs += [value for value in dict.fromkeys(graph.outputs) if value.is_initializer()]
    return stages


def _trace_back(stage: Stage, data: Collection[ir.Value]) -> None:
    seen, waiting = set(stage.nodes), list(reversed(stage.nodes))
    inputs: dict[ir.Value, None] = {}
    while waiting:
        for value in reads(waiting.pop()):
            source = value.producer()
            if source in seen:
                continue
            if value in data:
                inputs[value] = None
            elif source:
                seen.add(source)
                waiting.append(source)
                stage.copied.append(source)
    stage.inputs = list(inputs)
