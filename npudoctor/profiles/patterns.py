"""The groups of nodes that a compiler can run as one kernel."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from npudoctor.graph.rewrites.curves import curve_ending_at
from npudoctor.graph.rewrites.site import maker

_ON_SCORES = ("Mul", "Div", "Add", "Where", "Cast", "Max")


class Pattern(NamedTuple):
    name: str
    nodes: Sequence[ir.Node]
    beside: Sequence[ir.Node] = ()  # these go into the kernel too, but their work stays


def patterns(model: ir.Model) -> Iterator[Pattern]:
    taken = set[ir.Node]()
    for node in model.graph:
        if (curve := curve_ending_at(node)) and taken.isdisjoint(curve.nodes):
            taken.update(curve.nodes)
            yield Pattern(curve.kind.name, curve.nodes)
        elif node.op_type == "Softmax" and (way := _from_product(node)):
            yield Pattern("attention", way[1:], way[:1])


def _from_product(node: ir.Node, steps: int = 6) -> list[ir.Node]:
    """The nodes from a MatMul of two computed values up to this one."""
    for value in node.inputs:
        if (product := maker(value, "MatMul")) and all(x is not None and x.producer() for x in product.inputs):
            return [product, node]
        if steps and (source := maker(value, *_ON_SCORES)) and (way := _from_product(source, steps - 1)):
            return [*way, node]
    return []
