"""Writes files one weight at a time, so that a model is never whole in memory."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from npudoctor.files import whole
from npudoctor.graph.outline import Outline
from npudoctor.graph.tensors import bytes_of, padding

Advance = Callable[[int], None]  # is called with each number of bytes written
Part = bytes | ir.TensorProtocol

PROTOBUF_LIMIT = 2**31 - 2**24
_MODEL_GRAPH, _GRAPH_INITIALIZER, _TENSOR_RAW_DATA = 7, 5, 9  # protobuf field numbers


def write_onnx(outline: Outline, path: Path, beside: Path, advance: Advance) -> None:
    """Writes one ordinary file or, past protobuf's 2 GB, the weights in the file `beside` it."""
    proto, weights = outline.proto(), outline.large_weights
    if sum(tensor.nbytes for tensor in weights.values()) + proto.ByteSize() > PROTOBUF_LIMIT:
        parts = _pointing_beside(proto, weights, beside.name)
        write_pair(path, proto.SerializeToString(), beside, parts, advance)
    else:
        write_parts(path, _inline(proto, weights), advance)


def write_parts(path: Path, parts: Iterable[Part], advance: Advance) -> None:
    """Writes `parts` one after another. The file appears only when it is whole."""
    with whole(path) as partial, partial.open("wb") as file:
        for part in parts:
            advance(file.write(part if isinstance(part, bytes) else bytes_of(part)))


def write_pair(path: Path, graph: bytes, beside: Path, weights: Iterable[Part], advance: Advance) -> None:
    """The graph gets its name last. Should we be killed before, its partial file shows whose the weights are."""
    try:
        with whole(path) as partial:
            advance(partial.write_bytes(graph))
            write_parts(beside, weights, advance)
    except BaseException:
        if not path.exists():
            beside.unlink(missing_ok=True)
        raise


def point_at(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    """Makes a tensor that has no data refer to a place in another file."""
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def write_aligned(outline: Outline, path: Path, advance: Advance) -> dict[str, int]:
    """Writes one ordinary file, and returns the offset of each large weight, so that other files can point at it."""
    proto, weights = outline.proto(), outline.large_weights
    tensors = list(proto.graph.initializer)
    proto.graph.ClearField("initializer")
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")
    head = proto.SerializeToString()
    for header_bytes in itertools.count(2):  # the graph's header is as long as the graph's length needs
        parts: list[Part] = [graph]
        offsets, end = {}, len(head) + header_bytes + len(graph)
        for tensor in tensors:
            weight = weights.get(tensor.name)
            framed = (
                _aligned(tensor, weight, end) if weight else _field(_GRAPH_INITIALIZER, [tensor.SerializeToString()])
            )
            parts += framed
            end += _length(framed)
            if weight:
                offsets[tensor.name] = end - weight.nbytes
        if _length(whole := [head, *_field(_MODEL_GRAPH, parts)]) <= end:
            break
    write_parts(path, whole, advance)
    return {name: offset - (end - _length(whole)) for name, offset in offsets.items()}


def _aligned(tensor: onnx.TensorProto, weight: ir.TensorProtocol, start: int) -> list[Part]:
    """Blanks in the tensor's description move its data to where a runtime can map it."""
    while True:
        framed = _field(_GRAPH_INITIALIZER, [tensor.SerializeToString(), *_field(_TENSOR_RAW_DATA, [weight])])
        if not padding(start + _length(framed) - weight.nbytes):
            return framed
        tensor.doc_string += " "


def _length(parts: Sequence[Part]) -> int:
    return sum(len(part) if isinstance(part, bytes) else part.nbytes for part in parts)


def _pointing_beside(proto: onnx.ModelProto, weights: Mapping[str, ir.TensorProtocol], name: str) -> list[Part]:
    parts: list[Part] = []
    offset = 0
    for tensor in proto.graph.initializer:
        if (weight := weights.get(tensor.name)) is not None:
            point_at(tensor, name, offset, weight.nbytes)
            parts += [weight, padding(weight.nbytes)]
            offset += weight.nbytes + len(padding(weight.nbytes))
    return parts


def _inline(proto: onnx.ModelProto, weights: Mapping[str, ir.TensorProtocol]) -> list[Part]:
    """Protobuf cannot stream, so the three fields around each weight are framed here."""
    tensors: list[Part] = []
    for tensor in proto.graph.initializer:
        data = _field(_TENSOR_RAW_DATA, [weights[tensor.name]]) if tensor.name in weights else []
        tensors += _field(_GRAPH_INITIALIZER, [tensor.SerializeToString(), *data])
    proto.graph.ClearField("initializer")
    graph = _field(_MODEL_GRAPH, [proto.graph.SerializeToString(), *tensors])
    proto.ClearField("graph")
    return [proto.SerializeToString(), *graph]


def _field(number: int, parts: Sequence[Part]) -> list[Part]:
    length = _length(parts)
    header = bytearray([number << 3 | 2])
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*header, length]), *parts]
