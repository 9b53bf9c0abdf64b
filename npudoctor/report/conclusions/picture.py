"""The model before and after, as a few blocks of nodes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from npudoctor.core.evidence import Evidence
from npudoctor.core.fault_facts import HarmedByFp16, Isolated, Shipped
from npudoctor.core.run_facts import Inspected
from npudoctor.core.setups import Plan
from npudoctor.graph.queries import label
from npudoctor.report.conclusions.faults import distinct_faults
from npudoctor.report.findings import Block, Picture
from npudoctor.text import listed

_MOST_BLOCKS = 24
_State = Literal["kept", "fault", "new", "cpu"]
_BY_INTEREST: tuple[_State, ...] = ("fault", "new", "cpu", "kept")


class _Node(NamedTuple):
    state: _State
    operator: str
    fault: int = 0


def picture(evidence: Evidence) -> Picture | None:
    """Returns None if there is neither a fault to mark nor a change to show."""
    original, groups = evidence.last(Inspected), distinct_faults(evidence)
    cuts = ((number, found) for number, group in enumerate(groups, 1) for found in evidence.about(group[0], Isolated))
    culprits = {name: number for number, found in cuts if not found.anything_fails for name, _ in found.nodes}
    for number, group in enumerate(groups, 1):
        harmed = (found.harms for found in evidence.about(group[0], HarmedByFp16) if found.harms)
        culprits |= {harm.node: number for harms in harmed for harm in harms.nodes}
    changed = [found for found in evidence.of(Shipped) if found.setup.variant.edits]
    if not original or not (culprits or changed):
        return None
    nodes = list(original.graph.model.graph)
    before = [_Node("fault" if label(n) in culprits else "kept", n.op_type, culprits.get(label(n), 0)) for n in nodes]
    known = {(label(node), node.op_type) for node in nodes}
    return Picture(_blocks(before), _blocks(list(_after(changed[-1].plan, known))) if changed else [])


def _after(plan: Plan, known: set[tuple[str, str]]) -> Iterator[_Node]:
    """A node that several parts hold, as those for several sizes do, is shown once."""
    shown = set[str]()
    for part in plan.parts:
        nodes = [node for node in part.graph.model.graph if label(node) not in shown]
        shown.update(map(label, nodes))
        for node in nodes:
            is_kept = (label(node), node.op_type) in known
            yield _Node("cpu" if part.runs_on == "cpu" else "kept" if is_kept else "new", node.op_type)


def _blocks(nodes: Sequence[_Node]) -> list[Block]:
    """Each run of nodes that are alike is a block. Where there are too many, equal stretches of each part are."""
    runs = [list(run) for _, run in itertools.groupby(nodes, lambda node: (node.state, node.fault))]
    if len(runs) > _MOST_BLOCKS:
        runs, stretch = [], math.ceil(len(nodes) / _MOST_BLOCKS)
        for is_on_cpu, group in itertools.groupby(nodes, lambda node: node.state == "cpu"):
            part = list(group)
            step = len(part) if is_on_cpu else stretch
            runs += [part[start : start + step] for start in range(0, len(part), step)]
    blocks = []
    for run in runs:
        state = min((node.state for node in run), key=_BY_INTEREST.index)
        operators = listed([node.operator for node in run if node.state == state], 3)
        blocks.append(Block(state, len(run), operators, sorted({node.fault for node in run} - {0})))
    return blocks
