"""The files in which a run keeps each large weight, once."""

import hashlib
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from npudoctor.graph.tensors import bytes_of, identity, padding
from npudoctor.progress import Progress

_WORTH_SHOWING = 2**26


class Place(NamedTuple):
    file: str
    offset: int


class WeightFiles:
    """Writes weights into `folder` and remembers where. The caller holds a lock."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        self.folder = folder
        self._progress = progress
        self._places: dict[Hashable, Place] = {}
        self._checksums: dict[Hashable, bytes] = {}
        self._alive: list[ir.TensorProtocol] = []  # so that no identity is given to other bytes

    def put(self, tensors: Iterable[ir.TensorProtocol]) -> None:
        """Writes those of `tensors` that have not been written."""
        new = {key: tensor for tensor in tensors if (key := identity(tensor)) not in self._places}
        if not new:
            return
        total = sum(tensor.nbytes for tensor in new.values())
        progress = self._progress if total > _WORTH_SHOWING else Progress()
        # A new file each time: Windows forbids adding to one that a child has mapped.
        name = f"weights-{len(self._places)}.bin"
        places = {}
        with (self.folder / name).open("wb") as file, progress.task("Writing the weights", total) as advance:
            for key, tensor in new.items():
                data = bytes_of(tensor)
                self._note(tensor, data)
                places[key] = Place(name, file.tell())
                advance(file.write(data))
                file.write(padding(len(data)))
        self._places |= places

    def place(self, tensor: ir.TensorProtocol) -> Place:
        """Says where a tensor that was `put` lies."""
        return self._places[identity(tensor)]

    def checksum(self, tensor: ir.TensorProtocol) -> bytes:
        """Returns the SHA-256 of the tensor's bytes, reading them at most once."""
        if identity(tensor) not in self._checksums:
            self._note(tensor, bytes_of(tensor))
        return self._checksums[identity(tensor)]

    def _note(self, tensor: ir.TensorProtocol, data: bytes | memoryview) -> None:
        self._checksums[identity(tensor)] = hashlib.sha256(data).digest()
        self._alive.append(tensor)
