"""A node that changes nothing, between two that an optimizer would fuse wrongly.

It is Max(x, x). Optimizers remove an Identity, a Cast to the same type, and a sum with 0 or a product with 1.
"""

from dataclasses import dataclass

import onnx_ir as ir

from npudoctor.graph.queries import FLOAT_TYPES
from npudoctor.graph.rewrites.formulas import Term
from npudoctor.graph.rewrites.rewrite import NodeRewrite, Rewrite
from npudoctor.graph.rewrites.site import Site, given, maker, require

_TYPES = (*FLOAT_TYPES, ir.DataType.INT32, ir.DataType.INT64)


@dataclass(frozen=True)
class _After:
    op_type: str

    def __call__(self, s: Site) -> dict[ir.Value, ir.Value]:
        behind = {value: _behind_a_barrier(s, value) for value in s.inputs if _is_made_by(value, self.op_type)}
        require(behind)
        return s.again_with_every_output(*(value and behind.get(value, value) for value in s.node.inputs))


def barriers_before(node: ir.Node) -> list[NodeRewrite]:
    """Returns a rewrite for each operator whose result the node reads."""
    makers = dict.fromkeys(made.op_type for value in node.inputs if value and (made := value.producer()))
    return [
        NodeRewrite(
            description=f"A barrier between {before} and {node.op_type}", op_type=node.op_type, spell=_After(before)
        )
        for before in makers
        if before != "Constant" and not node.domain
    ]


def is_barrier(rewrite: Rewrite) -> bool:
    return isinstance(rewrite, NodeRewrite) and isinstance(rewrite.spell, _After)


def _is_made_by(value: ir.Value, op_type: str) -> bool:
    node = maker(value, op_type)
    is_a_barrier = op_type == "Max" and node is not None and len(set(node.inputs)) == 1
    return node is not None and value.dtype in _TYPES and not is_a_barrier


def _behind_a_barrier(s: Site, value: ir.Value) -> ir.Value:
    x = Term(s, value, given(value.dtype))
    return x.apply("Max", x).value
