"""The run's graphs on disk. Each weight is written once; a graph file only points at it."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import onnx_ir as ir

from npudoctor.graph.formats import Format, format_of
from npudoctor.graph.outline import Outline
from npudoctor.graph.queries import copy_of, infer_types
from npudoctor.graph.tensors import is_large
from npudoctor.graph.weight_files import WeightFiles
from npudoctor.progress import Progress

_CACHED_NODES = 20_000  # a node in memory takes about 2 KB


@dataclass(frozen=True)
class GraphFile:
    """A model file that a probe can read."""

    path: Path
    key: str  # equal for equal graphs and weights, in any run
    nodes: int
    weight_bytes: int
    format: Format
    _shared: Callable[[], ir.Model] = field(compare=False, repr=False)
    _fresh: Callable[[], ir.Model] = field(compare=False, repr=False)

    @property
    def model(self) -> ir.Model:
        """The model, with types and shapes inferred. It is shared, so only read it.

        Only the latest large models stay cached, so keep this in a variable while you compare its nodes or values.
        """
        return self._shared()

    def load(self) -> ir.Model:
        """Returns a new copy of the model to edit, with types and shapes inferred, over the same weights."""
        return self._fresh()


class Store:
    """Puts graphs in `folder` for probes to read. Any thread may use it."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        self.folder = folder
        self._weights = WeightFiles(folder, progress)
        self._writing = threading.Lock()
        self._loaded = _Loaded()

    def save(self, model: ir.Model) -> GraphFile:
        """Writes `model` as it is now, unless an equal one is there, and leaves it unchanged."""
        outline, kind = Outline.of(model), format_of(model)
        with self._writing:
            if kind.points_at_weights:
                self._weights.put(outline.large_weights.values())
            key = self._key(outline)
            path = self.folder / f"{key}{kind.suffix}"
            if not path.exists():
                kind.store(model, outline, path, self._weights)
        shared = partial(self._loaded.get, outline)
        return GraphFile(path, key, len(model.graph), _weight_bytes(model), kind, shared, outline.load)

    def adopt(self, path: Path, key: str, model: ir.Model) -> GraphFile:
        """Uses the user's own file where it lies. `model` was read from it, and must not be edited afterwards."""
        typed = _TypedOnDemand(model)
        nodes, kind = len(model.graph), format_of(model)
        return GraphFile(path.absolute(), key, nodes, _weight_bytes(model), kind, typed.get, typed.copy)

    def _key(self, outline: Outline) -> str:
        proto = outline.proto()
        proto.ClearField("metadata_props")
        digest = hashlib.sha256(proto.SerializeToString(deterministic=True))
        for tensor in outline.large_weights.values():
            digest.update(self._weights.checksum(tensor))
        return digest.hexdigest()[:32]


class _Loaded:
    """The models that were last asked for, up to a number of nodes in all, and always the very last."""

    def __init__(self) -> None:
        self._models: dict[Outline, ir.Model] = {}
        self._lock = threading.Lock()

    def get(self, outline: Outline) -> ir.Model:
        with self._lock:
            cached = self._models.pop(outline, None)
            while sum(len(other.graph) for other in self._models.values()) > _CACHED_NODES:
                del self._models[next(iter(self._models))]
            model = self._models[outline] = cached or outline.load()
            return model


class _TypedOnDemand:
    """A model that its family holds anyway, so that the store keeps no second one."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._is_typed = False
        self._lock = threading.Lock()

    def get(self) -> ir.Model:
        with self._lock:
            if not self._is_typed:
                infer_types(self._model)
                self._is_typed = True
            return self._model

    def copy(self) -> ir.Model:
        return copy_of(self.get())


def _weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for tensor in model.graph.initializers.tensors() if is_large(tensor))
