"""Finds the node that each task stands for. Runtimes rename what they fuse, and add nodes of their own."""

import re
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from npudoctor.graph.queries import bodies_of, label, reads
from npudoctor.profiles.recording import Task

_ADDED_ENDING = re.compile(r"(_token_\d+|_nchwc|_bn|_mul|_quant|_FusedMatMulAndScale|/[^/]*)$")
_MOST_ENDINGS = 3
_FOLDED = ("Mul", "Div", "Add", "Sub", "BatchNormalization", "Relu")


def nodes_of(tasks: Sequence[Task], model: ir.Model) -> list[ir.Node | None]:
    """Returns None for a task that no node is known to have caused."""
    known = _by_name(model)
    named = {(task.names[0], task.kernel): task for task in tasks}
    found = {key: _node(task, known) for key, task in named.items()}
    found |= {(name, "Conv"): node for name, node in _convolutions(tasks, model) if not found[name, "Conv"]}
    busy = {node for (_, kernel), node in found.items() if node and node.op_type == kernel}
    found |= {key: layer for key, node in found.items() if (layer := _layer_before(node, key[1])) and layer not in busy}
    return [found[task.names[0], task.kernel] for task in tasks]


def name_every_node(model: ir.Model) -> None:
    """Gives a node that has none the name of its result, unless another node has that."""
    taken = {node.name for node in model.graph.all_nodes()}
    for node in model.graph.all_nodes():
        if not node.name and label(node) not in taken:
            node.name = label(node)


def positions(model: ir.Model) -> dict[ir.Node, float]:
    """Returns how far through the graph each node is, from 0 to below 1. One in a body lies where its holder does."""
    nodes = [node for node in model.graph if node.op_type != "Constant"]
    return {inner: place / len(nodes) for place, node in enumerate(nodes) for inner in _with_bodies(node)}


def _with_bodies(node: ir.Node) -> Iterator[ir.Node]:
    yield node
    yield from (inner for body in bodies_of(node) for held in body for inner in _with_bodies(held))


def _by_name(model: ir.Model) -> dict[str, ir.Node]:
    nodes = [inner for node in model.graph for inner in _with_bodies(node)]
    known = {value.name: _behind_copies(node) for node in nodes for value in node.outputs if value.name}
    return known | {node.name: _behind_copies(node) for node in nodes if node.name}


def _behind_copies(node: ir.Node) -> ir.Node:
    while node.op_type == "Identity" and node.inputs[0] is not None and (source := node.inputs[0].producer()):
        node = source
    return node


def _node(task: Task, known: dict[str, ir.Node]) -> ir.Node | None:
    """Of the nodes that were fused, the one that gave the kernel its kind."""
    nodes = [node for name in task.names if (node := _named(name, known))]
    return next((node for node in nodes if node.op_type == task.kernel), nodes[0] if nodes else None)


def _named(name: str, known: dict[str, ir.Node]) -> ir.Node | None:
    for _ in range(_MOST_ENDINGS):
        if name not in known:
            name = _ADDED_ENDING.sub("", name)
    return known.get(name)


def _layer_before(node: ir.Node | None, kernel: str) -> ir.Node | None:
    """A layer takes the name of the last scale or offset that was folded into it."""
    while node is not None and kernel in ("Conv", "MatMul") and node.op_type in _FOLDED:
        makers = [maker for value in reads(node) if (maker := value.producer()) and maker.op_type != "Constant"]
        node = makers[0] if len(makers) == 1 else None
        if node is not None and node.op_type == kernel:
            return node
    return None


def _convolutions(tasks: Sequence[Task], model: ir.Model) -> Iterator[tuple[str, ir.Node]]:
    """One that took in a scale loses its name. Its turn tells which it is, if no other can run before or after it."""
    running = sorted((task for task in tasks if task.kernel == "Conv" and task.unit != "copy"), key=lambda t: t.start)
    names = list(dict.fromkeys(task.names[0] for task in running))
    numbers = {node: number for number, node in enumerate(node for node in model.graph if node.op_type == "Conv")}
    if len(names) != len(numbers):
        return
    upstream: dict[ir.Node | None, int] = {}  # a bit for each convolution, with its own
    for node in model.graph:
        upstream[node] = 1 << numbers[node] if node in numbers else 0
        for value in reads(node):
            upstream[node] |= upstream.get(value.producer(), 0)
    for name, (node, number) in zip(names, numbers.items(), strict=True):
        follows_all = upstream[node] == (2 << number) - 1
        if follows_all and all(upstream[later] >> number & 1 for later in list(numbers)[number:]):
            yield name, node
