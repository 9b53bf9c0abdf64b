"""Why a range of sizes cannot be served exactly."""

from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from npudoctor.graph.queries import label

Kind = Literal[
    "operator",  # no mask is known that would hide padding from it
    "length",  # the size of its result follows no formula that the loader has
    "opset",  # too old to have Where
    "random",
    "disagrees",  # with the original, in a trial
    "remainder",  # the padding of a window depends on what a stride leaves over
    "rows",  # of a batch affect each other
    "tokens",  # that come later affect earlier ones, so that a prompt cannot be cut into chunks
    "refused",  # the reference ran at no size that was tried
]


@dataclass(frozen=True)
class Obstacle:
    kind: Kind
    operator: str = ""
    node: str = ""


class Unservable(Exception):
    def __init__(self, kind: Kind, node: ir.Node | None = None) -> None:
        self.obstacle = Obstacle(kind, node.op_type, label(node)) if node else Obstacle(kind)
        super().__init__(self.obstacle)
