"""What a rewrite is, and how a file lists its own."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir

from npudoctor.graph.rewrites.site import Ranges, Site

ANY_OPERATOR = "*"

# Makes the new nodes, and returns what stands in for the node's output, or for each of several values.
Spelling = Callable[[Site], ir.Value | Mapping[ir.Value, ir.Value]]


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    """One way to respell a graph."""

    description: str
    exact: bool = True  # whether the values stay the same, but for rounding
    needs_ranges: bool = False  # whether it must be told the least and greatest number seen in each value

    def concerns(self, operators: Collection[str]) -> bool:
        """Says whether it is aimed at one of these operators, or at the values wherever they are."""
        return self.needs_ranges


@dataclass(frozen=True, kw_only=True)
class NodeRewrite(Rewrite):
    """Respells the nodes of one operator, one at a time."""

    op_type: str
    spell: Spelling
    domain: str = ""

    def concerns(self, operators: Collection[str]) -> bool:
        return self.op_type in operators


@dataclass(frozen=True, kw_only=True)
class GraphRewrite(Rewrite):
    """Works on the model as a whole."""

    suits: Callable[[ir.Model], bool]  # a quick look at whether it is worth trying
    edit: Callable[[ir.Model, Ranges], list[str]]  # returns the labels of the nodes replaced
    op_types: tuple[str, ...] = ()  # those that it is aimed at, if any

    def concerns(self, operators: Collection[str]) -> bool:
        return self.needs_ranges or any(op_type in operators for op_type in self.op_types)


class Family:
    """The rewrites of one file, in the order in which to try them."""

    def __init__(self) -> None:
        self.rewrites: list[NodeRewrite] = []

    def respells(
        self, op_types: str | tuple[str, ...], description: str, *, exact: bool = True, needs_ranges: bool = False
    ) -> Callable[[Spelling], Spelling]:
        """Lists a function as a rewrite of each operator. In the description, {op} stands for its name."""

        def listed(spell: Spelling) -> Spelling:
            for op_type in (op_types,) if isinstance(op_types, str) else op_types:
                self.rewrites.append(
                    NodeRewrite(
                        description=description, exact=exact, needs_ranges=needs_ranges, op_type=op_type, spell=spell
                    )
                )
            return spell

        return listed

    def rewrites_of(self, op_type: str, domain: str = "") -> list[NodeRewrite]:
        """Returns those that apply to an operator."""
        return [
            replace(rewrite, op_type=op_type, domain=domain, description=rewrite.description.replace("{op}", op_type))
            for rewrite in self.rewrites
            if rewrite.op_type in (op_type, ANY_OPERATOR)
        ]
