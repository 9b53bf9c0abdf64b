"""A model, whatever file it came from: something that gives a graph for a set of settings."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from npudoctor.errors import InputError
from npudoctor.models.draft import Draft
from npudoctor.models.katago.emitter import emit
from npudoctor.models.katago.folding import fold_scales
from npudoctor.models.katago.net import Net
from npudoctor.models.store import Graph, Store
from npudoctor.settings import Settings
from npudoctor.text import count, model_stem


class Model(ABC):
    def __init__(self, name: str, files: Sequence[Path]) -> None:
        self.name = name
        self.files = files  # none for a built-in net

    @cached_property
    def sha256(self) -> str | None:
        if not self.files:
            return None
        with self.files[0].open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def stem(self) -> str:
        return model_stem(self.name)

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def draft(self, settings: Settings) -> Draft: ...

    def graph(self, settings: Settings, store: Store) -> Graph:
        return store.save(self.draft(settings))


class KataGoModel(Model):
    def __init__(self, name: str, files: Sequence[Path], net: Net) -> None:
        super().__init__(name, files)
        fold_scales(net)
        self.net = net

    @property
    def description(self) -> str:
        net = self.net
        size = f"{count(len(net.blocks), 'block')}, {count(net.parameters, 'parameter')}"
        return f"KataGo net {net.name}, format {net.version}, {size}"

    def draft(self, settings: Settings) -> Draft:
        if (settings.blocks or 0) > len(self.net.blocks):
            raise InputError(f"{self.name} has only {count(len(self.net.blocks), 'block')}. Lower --blocks.")
        if settings.shapes:
            raise InputError("--shape is for ONNX files. For a KataGo net, use --board and --batch.")
        return emit(self.net, settings)
