"""An ONNX model whose large weights are kept apart, so that no copy of a gigabyte is ever made."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
INLINE_BYTES = 1024  # shape inference must be able to read small constants
_PROTOBUF_LIMIT = 2**31 - 2**24
_MODEL_GRAPH, _GRAPH_INITIALIZER, _TENSOR_RAW_DATA = 7, 5, 9  # protobuf field numbers


class Blob(NamedTuple):
    size: int
    load: Callable[[], Array]
    identity: Hashable  # equal for the same bytes, for as long as `load` is alive

    @staticmethod
    def of(array: Array) -> "Blob":
        identity = array.ctypes.data, array.shape, array.strides, array.dtype.str
        return Blob(array.nbytes, lambda: array, identity)

    def data(self) -> memoryview:
        return np.ascontiguousarray(self.load()).reshape(-1).view(np.uint8).data


@dataclass
class Draft:
    """The initializers named in `blobs` stand in `proto` without their data."""

    proto: onnx.ModelProto
    blobs: dict[str, Blob] = field(default_factory=dict)

    def constant(self, name: str, array: Array) -> str:
        if array.nbytes <= INLINE_BYTES:
            self.proto.graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            self.proto.graph.initializer.add(name=name, dims=array.shape, data_type=data_type)
            self.blobs[name] = Blob.of(array)
        return name

    def write(self, path: Path, advance: Callable[[int], None] = lambda size: None) -> None:
        """Writes one ordinary file or, past protobuf's 2 GB, the weights beside it as NAME.data."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        if sum(blob.size for blob in self.blobs.values()) + proto.ByteSize() > _PROTOBUF_LIMIT:
            parts = self._beside(proto, path.with_name(path.name + ".data"), advance)
        else:
            parts = self._inline(proto)
        _write_parts(path, parts, advance)

    def _beside(self, proto: onnx.ModelProto, path: Path, advance: Callable[[int], None]) -> list[bytes | Blob]:
        parts: list[bytes | Blob] = []
        offset = 0
        for tensor in proto.graph.initializer:
            if blob := self.blobs.get(tensor.name):
                point_at(tensor, path.name, offset, blob.size)
                parts += [blob, padding(blob.size)]
                offset += blob.size + len(padding(blob.size))
        _write_parts(path, parts, advance)
        return [proto.SerializeToString()]

    def _inline(self, proto: onnx.ModelProto) -> list[bytes | Blob]:
        """Protobuf cannot stream, so the three fields around each weight are framed here."""
        tensors: list[bytes | Blob] = []
        for tensor in proto.graph.initializer:
            data = _field(_TENSOR_RAW_DATA, [self.blobs[tensor.name]]) if tensor.name in self.blobs else []
            tensors += _field(_GRAPH_INITIALIZER, [tensor.SerializeToString(), *data])
        proto.graph.ClearField("initializer")
        graph = _field(_MODEL_GRAPH, [proto.graph.SerializeToString(), *tensors])
        proto.ClearField("graph")
        return [proto.SerializeToString(), *graph]


def point_at(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def padding(size: int) -> bytes:
    """Runtimes map weight files into memory, and expect each tensor to be aligned."""
    return bytes(-size % 64)


def _field(number: int, parts: Sequence[bytes | Blob]) -> list[bytes | Blob]:
    length = sum(part.size if isinstance(part, Blob) else len(part) for part in parts)
    header = bytearray([number << 3 | 2])
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*header, length]), *parts]


def _write_parts(path: Path, parts: list[bytes | Blob], advance: Callable[[int], None]) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            for part in parts:
                advance(file.write(part.data() if isinstance(part, Blob) else part))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
