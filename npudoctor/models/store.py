"""The run's graphs on disk. Each weight is written once; a graph file only points at it."""

import hashlib
import threading
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from isal import isal_zlib
from onnx import numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from npudoctor.models.draft import Array, Blob, Draft, padding, point_at
from npudoctor.models.graphs import copy_of
from npudoctor.progress import Progress

_WORTH_SHOWING = 2**26


@dataclass(frozen=True)
class Graph:
    """A model file that a probe can read."""

    path: Path
    key: str  # equal for equal graphs and weights, in any run
    proto: onnx.ModelProto  # without the data of its large weights
    weight_bytes: int

    @property
    def nodes(self) -> int:
        return len(self.proto.graph.node)


class _Place(NamedTuple):
    file: str
    offset: int
    blob: Blob  # keeps its identity from being given to other bytes


class Store:
    def __init__(self, folder: Path, progress: Progress) -> None:
        self.folder = folder
        self._progress = progress
        self._places: dict[Hashable, _Place] = {}
        self._checksums: dict[tuple[str, int], int] = {}
        self._lock = threading.Lock()

    def save(self, draft: Draft) -> Graph:
        """Initializers that already point into this store need no blob."""
        proto = copy_of(draft.proto)
        digest, weight_bytes = hashlib.sha256(), 0
        with self._lock:
            self._write_new(list(draft.blobs.values()))
            anonymous = copy_of(proto)
            for tensor, twin in zip(proto.graph.initializer, anonymous.graph.initializer, strict=True):
                if blob := draft.blobs.get(tensor.name):
                    place = self._places[blob.identity]
                    point_at(tensor, place.file, place.offset, blob.size)
                if uses_external_data(tensor):
                    where = ExternalDataInfo(tensor)
                    digest.update(self._checksums[where.location, where.offset or 0].to_bytes(4))
                    weight_bytes += where.length or 0
                    twin.ClearField("external_data")
                    twin.ClearField("data_location")
            del anonymous.metadata_props[:]
            digest.update(anonymous.SerializeToString(deterministic=True))
            key = digest.hexdigest()[:24]
            if not (path := self.folder / f"{key}.onnx").exists():
                path.write_bytes(proto.SerializeToString())
        return Graph(path, key, proto, weight_bytes)

    def save_proto(self, proto: onnx.ModelProto) -> Graph:
        """A graph that was made from a stored one, and has no weights of its own."""
        return self.save(Draft(proto))

    def detach(self, proto: onnx.ModelProto) -> Draft:
        """A stored graph with its weights, ready to be written anywhere."""
        draft = Draft(copy_of(proto))
        for tensor in draft.proto.graph.initializer:
            if uses_external_data(tensor):
                draft.blobs[tensor.name] = take_external(tensor, self.folder)
        return draft

    def array(self, tensor: onnx.TensorProto) -> Array:
        whole = onnx.TensorProto()
        whole.CopyFrom(tensor)
        if uses_external_data(whole):
            whole.raw_data = take_external(whole, self.folder).load().tobytes()
        return numpy_helper.to_array(whole)

    def _write_new(self, blobs: list[Blob]) -> None:
        new = {blob.identity: blob for blob in blobs if blob.identity not in self._places}
        if not new:
            return
        total = sum(blob.size for blob in new.values())
        progress = self._progress if total > _WORTH_SHOWING else Progress()
        # A new file each time: Windows forbids adding to one that a child has mapped.
        name = f"weights-{len(self._places)}.bin"
        with (self.folder / name).open("wb") as file, progress.task("Writing the weights", total) as advance:
            for identity, blob in new.items():
                data = blob.data()
                self._places[identity] = _Place(name, file.tell(), blob)
                self._checksums[name, file.tell()] = isal_zlib.crc32(data)
                advance(file.write(data))
                file.write(padding(blob.size))


def take_external(tensor: onnx.TensorProto, folder: Path) -> Blob:
    """Leaves `tensor` without its pointer to a file, and returns what it pointed at."""
    where = ExternalDataInfo(tensor)
    path, offset = folder / where.location, where.offset or 0
    length = where.length or path.stat().st_size - offset
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    return Blob(length, partial(np.fromfile, path, np.uint8, length, offset=offset), (path, offset, length))
