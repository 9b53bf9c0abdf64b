"""What a family of models knows about its inputs and outputs."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from npudoctor.graph.arrays import Array, Feed
from npudoctor.numerics.accuracy import PlayAccuracy
from npudoctor.numerics.comparator import Kind

Shapes = Mapping[str, tuple[int, ...]]


class Domain:
    """Knows nothing. A subclass must cope with cuts, which have only some of the model's inputs and outputs."""

    knows_its_model = False  # then nothing is guessed about the scales of its inputs, or its outputs' columns

    def inputs(self, model: ir.Model, shapes: Shapes, seed: int = 0) -> list[Feed]:
        """Returns feeds with realistic values for the inputs that it knows. The others are made up."""
        return []

    def output_scale(self, model: ir.Model) -> float:
        """Returns what this graph's outputs must be multiplied by, to have their true size."""
        return 1

    def kind_of(self, output: str) -> Kind | None:
        """Returns what an output is for, where the graph does not show it."""
        return None

    def meaningless(self, feed: Feed, output: Array) -> Array | None:
        """Returns a mask of the places in an output that nobody reads, if there are any."""
        return None

    def play(self, model: ir.Model, feeds: Sequence[Feed], got: list[Feed], wanted: list[Feed]) -> PlayAccuracy | None:
        """Returns how differently the model would play, from outputs that have their true size."""
        return None
