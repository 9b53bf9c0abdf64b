"""A user's ONNX file."""

import hashlib
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from npudoctor.errors import InputError
from npudoctor.models import graphs
from npudoctor.models.draft import INLINE_BYTES, Array, Blob, Draft
from npudoctor.models.model import Model
from npudoctor.models.shapes import requested_shapes
from npudoctor.models.store import Graph, Store, take_external
from npudoctor.settings import Settings
from npudoctor.text import count

MAX_NODES = 1_000_000
_WEIGHTED = {"Conv", "ConvTranspose", "MatMul", "Gemm", "BatchNormalization"}  # a mask may hold -inf


class OnnxModel(Model):
    def __init__(self, path: Path, proto: onnx.ModelProto, usable_as_is: bool, on_disk: bool = True) -> None:
        """Raises ValueError, with the cause, for a file that no runtime could use."""
        self._path, self._usable_as_is = path, usable_as_is
        self._data_files: dict[Path, None] = {}
        if not proto.graph.output or not proto.opset_import:
            raise ValueError("it has no outputs or no operator set, so it was probably cut short")
        if len(proto.graph.node) > MAX_NODES:
            raise ValueError(f"it has more than the limit of {MAX_NODES:,} nodes")
        self._draft = Draft(_without(proto, "graph"))
        self._draft.proto.graph.CopyFrom(_without(proto.graph, "initializer", "node"))
        self._take_apart(proto.graph)
        graphs.sort_nodes(self._draft.proto.graph)
        self._check_weights()
        super().__init__(path.name, [path, *self._data_files] if on_disk else [])

    @property
    def description(self) -> str:
        proto = self._draft.proto
        return f"ONNX model, opset {graphs.opset(proto)}, {count(len(proto.graph.node), 'node')}"

    def draft(self, settings: Settings) -> Draft:
        if settings.blocks:
            raise InputError("--blocks is for KataGo's own net files, and this is an ONNX file.")
        proto = graphs.copy_of(self._draft.proto)
        if shapes := requested_shapes(proto.graph, settings):
            graphs.set_input_shapes(proto, shapes)
        return Draft(proto, dict(self._draft.blobs))

    def graph(self, settings: Settings, store: Store) -> Graph:
        """The user's own file, if the settings leave it as it is."""
        draft = self.draft(settings)
        if not self._usable_as_is or draft.proto != self._draft.proto:
            return store.save(draft)
        stamps = [(file.stat().st_size, file.stat().st_mtime_ns) for file in self.files[1:]]
        key = hashlib.sha256(f"{self.sha256}{stamps}".encode()).hexdigest()[:24]
        return Graph(self._path.absolute(), key, draft.proto, sum(blob.size for blob in draft.blobs.values()))

    def _take_apart(self, source: onnx.GraphProto) -> None:
        """Copies the graph without its large weights. Constant nodes become initializers."""
        for tensor in source.initializer:
            self._add_weight(tensor, tensor.name)
        outputs = {value.name for value in source.output}
        for node in source.node:
            is_constant = node.op_type == "Constant" and [a.name for a in node.attribute] == ["value"]
            if is_constant and node.output[0] not in outputs and self._draft.proto.ir_version > 3:
                self._add_weight(node.attribute[0].t, node.output[0])
            else:
                self._draft.proto.graph.node.append(node)
        for tensor in graphs.nested_tensors(self._draft.proto):
            if uses_external_data(tensor):
                tensor.raw_data = self._external(tensor).load().tobytes()

    def _add_weight(self, source: onnx.TensorProto, name: str) -> None:
        tensor = self._draft.proto.graph.initializer.add()
        tensor.CopyFrom(_without(source, "raw_data"))
        tensor.name = name
        if uses_external_data(tensor):
            blob = self._external(tensor)
        elif source.HasField("raw_data"):
            blob = Blob(len(source.raw_data), partial(_raw_bytes, source), (self._path, name))
        elif tensor.data_type in graphs.FLOAT_TYPES:  # as a list of numbers, as KataGo writes them
            blob = Blob.of(numpy_helper.to_array(tensor))
            tensor.CopyFrom(onnx.TensorProto(name=name, dims=source.dims, data_type=source.data_type))
        else:
            return
        if blob.size < math.prod(tensor.dims) * _least_item_size(tensor):
            raise ValueError(f"the weight {name!r} has less data than its shape claims")
        if blob.size <= INLINE_BYTES:
            tensor.raw_data = blob.load().tobytes()
        else:
            self._draft.blobs[name] = blob

    def _external(self, tensor: onnx.TensorProto) -> Blob:
        where, folder = ExternalDataInfo(tensor), self._path.parent
        path = folder / where.location
        # A hub's cache links each file to elsewhere, so a linked model may have linked data.
        resolved = path.resolve()
        inside = resolved.is_relative_to(folder.resolve()) or resolved.parent == self._path.resolve().parent
        if not inside or not where.location:
            raise InputError(
                f"{self._path.name} keeps weights in {where.location!r}, outside its own folder, which "
                "runtimes refuse. Export it again with the data beside it."
            )
        if not path.is_file() or path.stat().st_size < (where.offset or 0) + (where.length or 0):
            state = "cut short" if path.is_file() else "missing"
            raise InputError(
                f"{self._path.name} keeps its weights in {where.location!r}, which is {state}. "
                "Download that file too, into the same folder."
            )
        self._data_files[path] = None
        return take_external(tensor, folder)

    def _check_weights(self) -> None:
        graph = self._draft.proto.graph
        weights = {name for node in graph.node if node.op_type in _WEIGHTED for name in node.input}
        for tensor in graph.initializer:
            if tensor.name in weights and tensor.data_type in graphs.FLOAT_TYPES:
                blob = self._draft.blobs.get(tensor.name)
                dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
                if not np.isfinite(np.frombuffer(blob.data() if blob else tensor.raw_data, dtype)).all():
                    raise ValueError(f"the weight {tensor.name!r} is not finite (NaN or infinity)")


def _without(message: Any, *names: str) -> Any:
    """A copy of a protobuf message that never touches the named fields, which are huge."""
    fields = (field for field in message.DESCRIPTOR.fields if field.name not in names)
    present = (field.name for field in fields if not field.has_presence or message.HasField(field.name))
    return type(message)(**{name: getattr(message, name) for name in present})


def _raw_bytes(tensor: onnx.TensorProto) -> Array:
    return np.frombuffer(tensor.raw_data, np.uint8)


def _least_item_size(tensor: onnx.TensorProto) -> float:
    if tensor.data_type in graphs.FLOAT_TYPES:
        return helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return 0.25  # the smallest types have 2 bits
