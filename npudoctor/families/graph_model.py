"""A model whose file is its graph, so that its only variants are in the sizes of its inputs."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import onnx_ir as ir

from npudoctor.core.family import Model
from npudoctor.core.setups import Variant
from npudoctor.errors import InputError
from npudoctor.files import file_digest
from npudoctor.graph.formats import format_of
from npudoctor.graph.queries import Dim, copy_of, opset, set_input_shapes
from npudoctor.graph.sizes import has_open_batch, requested_shapes
from npudoctor.graph.store import GraphFile, Store
from npudoctor.text import count, is_unicode


class GraphModel(Model):
    is_authored = True

    def __init__(self, name: str, files: Sequence[Path], source: ir.Model, usable_as_is: bool = False) -> None:
        """`usable_as_is`: a runtime can read the first file where it lies."""
        super().__init__(name, files)
        self.source, self.usable_as_is = source, usable_as_is

    @property
    def description(self) -> str:
        version = f", opset {number}" if (number := opset(self.source)) else ""
        return f"{format_of(self.source).name} model{version}, {count(len(self.source.graph), 'node')}"

    def build(self, variant: Variant) -> ir.Model:
        shapes, model = self._changed_shapes(variant), copy_of(self.source)
        if shapes:
            set_input_shapes(model, shapes)
        return model

    def graph(self, variant: Variant, store: Store) -> GraphFile:
        if self._changed_shapes(variant) or not (self.usable_as_is and is_unicode(self.files[0].absolute())):
            return super().graph(variant, store)
        key = hashlib.sha256(f"{self.sha256}{self._weight_digests}".encode()).hexdigest()[:32]
        return store.adopt(self.files[0], key, self.source)

    def as_shipped(self, variant: Variant) -> Variant:
        is_open = variant.edits and all(edit.keeps_sizes_open for edit in variant.edits)
        return replace(variant, batch=None, shapes={}, dims={}, spans={}) if is_open else variant

    def takes_any_batch(self) -> bool:
        return has_open_batch(self.source)

    @cached_property
    def _weight_digests(self) -> list[str]:
        return [file_digest(file) for file in self.files[1:]]

    def _changed_shapes(self, variant: Variant) -> dict[str, list[Dim]]:
        if variant.choices.get("blocks"):
            raise InputError(f"--blocks is for KataGo's own net files, and {self.name} is not one.")
        batch = variant.batch if isinstance(variant.batch, int) else None
        return requested_shapes(self.source, variant.shapes, variant.dims, batch)
