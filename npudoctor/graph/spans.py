"""Ranges and lists of sizes, as --dim gives them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from npudoctor.errors import InputError
from npudoctor.graph.size_clues import Place
from npudoctor.graph.sizes import Role, open_dimensions, requested_shapes, roles_of


@dataclass(frozen=True)
class Span:
    """The sizes to serve along one dimension. `compiled` are the very sizes to compile, if the user named them."""

    least: int
    most: int
    compiled: tuple[int, ...] = ()

    @staticmethod
    def parse(name: str, text: str) -> "Span":
        """Reads "A..B" or "A,B,C". Raises InputError for anything else."""
        if found := re.fullmatch(r"([0-9]{1,9})\.\.([0-9]{1,9})", text.replace(" ", "")):
            least, most = int(found[1]), int(found[2])
            if least > most or not most:
                raise InputError(f"--dim {name}={text} holds no size. Write the smaller one first, as in 1..512.")
            return Span(least, most)
        if not re.fullmatch("[1-9][0-9]{0,8}(,[1-9][0-9]{0,8})*", text.replace(" ", "")):
            raise InputError(f"--dim {name}={text}: write a size, a range like 1..512, or sizes like 32,128,512.")
        sizes = tuple(sorted(set(map(int, text.split(",")))))
        return Span(1, sizes[-1], sizes)

    @property
    def is_one_size(self) -> bool:
        return self.least == self.most or len(self.compiled) == 1

    def __str__(self) -> str:
        return ",".join(map(str, self.compiled)) or f"{self.least}..{self.most}"


def asked_hints(model: ir.Model, spans: Mapping[str, Span]) -> dict[Place, int]:
    """Returns the one size at which to test each of these dimensions: the largest, or a full cache and one new token.

    Raises InputError if the model has no such dimension, or the inputs would be too large.
    """
    dimensions, roles = open_dimensions(model), roles_of(model)
    requested_shapes(model, {}, {name: span.most for name, span in spans.items()}, None)
    sized = (name for name in spans if roles[name] is not Role.NEW_TOKENS)
    return {place: spans[name].most for name in sized for place in dimensions[name]}
