"""Writes several ONNX models so that each weight is on disk once."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import onnx_ir as ir

from npudoctor.graph.outline import Outline
from npudoctor.graph.streaming import PROTOBUF_LIMIT, Advance, Part, point_at, write_aligned, write_parts
from npudoctor.graph.tensors import identity, padding
from npudoctor.graph.weight_files import Place


class SharedWeights:
    """Call `write_whole` first, if at all, then `write_weights`, and then `write_graph` for each other model."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance
        self._places: dict[Hashable, Place] = {}
        self.files: dict[str, int] = {}  # the size of each file that holds weights, by its name

    @staticmethod
    def fits_one_file(outline: Outline) -> bool:
        return sum(tensor.nbytes for tensor in outline.large_weights.values()) + len(outline.data) < PROTOBUF_LIMIT

    def write_whole(self, outline: Outline, path: Path) -> None:
        """Writes a model that needs no other file. The others then read from it the weights that it has."""
        for name, offset in write_aligned(outline, path, self._advance).items():
            self._places[identity(outline.weights[name])] = Place(path.name, offset)
        self.files[path.name] = path.stat().st_size

    def missing(self, outlines: Sequence[Outline]) -> list[ir.TensorProtocol]:
        weights = {identity(tensor): tensor for outline in outlines for tensor in outline.large_weights.values()}
        return [tensor for key, tensor in weights.items() if key not in self._places]

    def write_weights(self, tensors: Sequence[ir.TensorProtocol], path: Path) -> None:
        parts: list[Part] = []
        offset = 0
        for tensor in tensors:
            self._places[identity(tensor)] = Place(path.name, offset)
            parts += [tensor, padding(tensor.nbytes)]
            offset += tensor.nbytes + len(padding(tensor.nbytes))
        write_parts(path, parts, self._advance)
        self.files[path.name] = offset

    def write_graph(self, outline: Outline, path: Path) -> None:
        proto, large = outline.proto(), outline.large_weights
        for tensor in proto.graph.initializer:
            if (weight := large.get(tensor.name)) is not None:
                point_at(tensor, *self._places[identity(weight)], weight.nbytes)
        write_parts(path, [proto.SerializeToString()], self._advance)
