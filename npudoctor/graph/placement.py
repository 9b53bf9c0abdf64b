"""What runs where, worked out from the nodes that a runtime says it left to the CPU."""

import itertools
from collections import Counter
from collections.abc import Sequence

import msgspec
import onnx_ir as ir

from npudoctor.graph.arithmetic import Shapes, arithmetic
from npudoctor.graph.queries import bodies_of, reads
from npudoctor.graph.static import data_values
from npudoctor.text import count, spell_share

LEAST_SHARE = 0.1  # of the arithmetic; with less on the target, the CPU may as well do it all
MOST_NAMED = 6
_NO_REASON = "the provider gave no reason"


class Declined(msgspec.Struct, frozen=True):
    """Nodes that compute on the data, and that the target did not take."""

    operator: str
    count: int
    reason: str


class Placement(msgspec.Struct, frozen=True):
    """Where nodes are left to the CPU, the counts are the runtime's own, after its first optimizations."""

    on_target: int
    on_cpu: int  # with the arithmetic on shapes, which belongs there
    share: float  # of the arithmetic, on the target
    declined: list[Declined] = []  # the heaviest first
    parts: int = 1  # the fewest stretches on the target that the CPU's nodes leave

    @property
    def declined_nodes(self) -> int:
        """How many nodes do real work on the CPU."""
        return sum(entry.count for entry in self.declined)


Stretch = tuple[str, float, float]  # "target" or "cpu", and its start and end as fractions of the graph


def place(
    model: ir.Model, on_target: int, on_cpu: Sequence[Sequence[str]], shapes: Shapes
) -> tuple[Placement, list[Stretch]]:
    """`on_cpu` has each node's name, operator and reason. `shapes` are those that the model does not tell.

    It also returns a map of the model.
    """
    data, work = data_values(model), arithmetic(model, shapes)
    computing = [node for node in model.graph if not data.isdisjoint(node.outputs)]
    if not any(work.values()):  # it only moves numbers
        work = {node: float(not data.isdisjoint(node.outputs)) for node in model.graph}
    left: set[ir.Node] = set()
    counts, weights = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for node, (_, operator, reason) in zip(_found(model, on_cpu, data), on_cpu, strict=True):
        if node is not None and data.isdisjoint(node.outputs):
            continue
        counts[operator, reason or _NO_REASON] += 1
        if node is not None:
            left.add(node)
            weights[operator, reason or _NO_REASON] += round(work[node])
    if not on_cpu:
        on_target = len(model.graph)
    if counts and not on_target:
        left = set(computing)
    share = 1 - sum(work[node] for node in left) / (sum(work.values()) or 1)
    heaviest_first = sorted(counts, key=lambda key: -weights[key])
    declined = [Declined(operator, counts[operator, reason], reason) for operator, reason in heaviest_first]
    placement = Placement(on_target, len(on_cpu), round(max(share, 0), 6), declined, _parts(computing, left))
    return placement, stretches([node not in left for node in model.graph]) if left else []


def left_to_cpu(placement: Placement) -> str:
    """Returns the declined operators and their share, as part of a sentence."""
    counts: dict[str, int] = {}
    for entry in placement.declined:
        counts[entry.operator] = counts.get(entry.operator, 0) + entry.count
    named = [f"{number} {operator}" for operator, number in counts.items()]
    listed = ", ".join(named[:MOST_NAMED]) + (", ..." if len(named) > MOST_NAMED else "")
    share = spell_share(1 - placement.share)
    return f"{count(placement.declined_nodes, 'node')} ({listed}), with {share} of the arithmetic"


def stretches(on_target: Sequence[bool]) -> list[Stretch]:
    """Groups the nodes, in the graph's order, by where they run."""
    found, start, total = [], 0, len(on_target)
    for is_on_target, nodes in itertools.groupby(on_target):
        end = start + len(list(nodes))
        found.append(("target" if is_on_target else "cpu", round(start / total, 5), round(end / total, 5)))
        start = end
    return found


def _found(model: ir.Model, on_cpu: Sequence[Sequence[str]], data: set[ir.Value]) -> list[ir.Node | None]:
    """The top-level node that each is, or is inside. A runtime renames what it fuses, and some nodes have no name."""
    named = {inner.name: node for node in model.graph for inner in _with_bodies(node) if inner.name}
    exact = [named.get(name) for name, _, _ in on_cpu]
    taken = set(exact)
    # A runtime leaves shapes to the CPU before anything else, so those are the likelier ones.
    free = sorted((n for n in model.graph if n not in taken), key=lambda n: not data.isdisjoint(n.outputs))
    found = []
    for node, (name, operator, _) in zip(exact, on_cpu, strict=True):
        if node is None and (inside := [known for known in named if known in name and len(known) > 3]):
            node = named[max(inside, key=len)]
        if node is None and (alike := [other for other in free if other.op_type == operator]):
            node = alike[0]
            free.remove(node)
        found.append(node)
    return found


def _with_bodies(node: ir.Node) -> list[ir.Node]:
    return [node, *(held for body in bodies_of(node) for inner in body for held in _with_bodies(inner))]


def _parts(computing: Sequence[ir.Node], left: set[ir.Node]) -> int:
    """Counts how often the longest way through the graph comes to the target."""
    visits: dict[ir.Node, int] = {}
    for node in computing:
        before = [maker for value in reads(node) if (maker := value.producer()) is not None and maker in visits]
        if node in left:
            visits[node] = max((visits[maker] for maker in before), default=0)
        else:
            visits[node] = max((visits[maker] + (maker in left) for maker in before), default=1)
    return max(visits.values(), default=0)
