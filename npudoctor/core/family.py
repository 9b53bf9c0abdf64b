"""What the search needs to know of a kind of model. A model must define only `description` and `build`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import onnx_ir as ir

from npudoctor.core.remedies import Remedies, Remedy, Route, Skipped
from npudoctor.core.setups import Setup, Variant
from npudoctor.core.target import Target
from npudoctor.files import file_digest
from npudoctor.graph.store import GraphFile, Store
from npudoctor.numerics.domain import Domain
from npudoctor.text import as_unicode, model_stem

MAX_EXPANSION = 50  # real weights hardly compress; this much is a bomb, or a false size
_FREE_BYTES = 2**26


class Advice(NamedTuple):
    """A workaround in the terms of whoever has to apply it."""

    summary: str
    route: Route
    config: Sequence[str] = ()  # lines for their program's config
    caveat: str = ""


class HeadroomCase(NamedTuple):
    """A variant whose FP16 headroom is worth knowing."""

    variant: Variant
    guard: str = ""  # the choice that guards the model against overflow, if it has one
    guarded: bool | None = None


class Model(ABC):
    """Something that gives a graph for each variant."""

    domain = Domain()
    input_noun = "input"
    is_authored = False  # someone else made its graph, which may thus be invalid

    def __init__(self, name: str, files: Sequence[Path]) -> None:
        self.name = as_unicode(name)
        self.files = files  # none for a built-in model

    @cached_property
    def sha256(self) -> str | None:
        return file_digest(self.files[0]) if self.files else None

    @property
    def stem(self) -> str:
        return model_stem(self.name)

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def build(self, variant: Variant) -> ir.Model:
        """Returns the variant's graph, before any folding or rewrite. Raises InputError if there is none."""

    def graph(self, variant: Variant, store: Store) -> GraphFile:
        return store.save(self.build(variant))

    def with_defaults(self, variant: Variant) -> Variant:
        return variant

    def as_shipped(self, variant: Variant) -> Variant:
        """Returns the variant to write as a file, if its program fixes sizes by itself."""
        return variant

    def size_hints(self, variant: Variant) -> dict[tuple[str, int], int]:
        """Returns the sizes that the family knows for open dimensions, by input and axis."""
        return {}

    def takes_any_batch(self) -> bool:
        return False

    def blocks(self, variant: Variant) -> int | None:
        """Returns how many blocks it has, if the choice `blocks` can shorten it."""
        return None


class _ModelRole:
    """Something more that a model can do, by inheriting it."""

    @classmethod
    def of(cls, model: Model) -> Self:
        """Returns the model or, if it lacks this role, the defaults."""
        return model if isinstance(model, cls) else cls()


class Alternatives(_ModelRole):
    """Knows other graphs that the same model gives."""

    def remedies(self, variant: Variant) -> Iterable[Remedy | Skipped]:
        return ()

    def tuning(self, variant: Variant) -> Mapping[str, Sequence[Any]]:
        """Returns the choices that may change its speed, each with the present value first."""
        return {}

    def headroom_cases(self, variant: Variant) -> Sequence[HeadroomCase]:
        return [HeadroomCase(variant)]


class Audience(_ModelRole):
    """Knows the program that runs the model, and how to advise its users."""

    routes: Sequence[Route] = ("setting", "property", "model", "release", "config", "split", "device")  # best first

    def program_runs_on(self, target: Target) -> bool:
        """Says whether its usual program can reach this target. If not, no advice is for that program."""
        return True

    def can_use(self, remedy: Remedy) -> bool:
        """Says whether this remedy is news to its users. If not, its trial only informs."""
        return True

    def advise(self, remedies: Remedies, setup: Setup) -> Advice:
        """Words the remedies that need no file."""
        steps = " and ".join(remedy.step for remedy in remedies)
        routes = {remedy.route for remedy in remedies}
        return Advice(steps[0].upper() + steps[1:], routes.pop() if len(routes) == 1 else "setting")

    def config_with(self, lines: Sequence[str], original: Path) -> bytes | None:
        """Returns a copy of the user's config with an advice's `config` lines applied, or None if it cannot."""
        return None

    def how_to_load(self, setup: Setup) -> str:
        """Returns what must be added to the advice to use a repaired file."""
        return ""

    def advice_for_file(self, setup: Setup) -> Advice | None:
        """Returns how its program loads a file that takes the same calls as the model."""
        return None

    def tuned_config(self, settings: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        """Returns the lines that put these settings to use, and what their timing leaves untested."""
        return [], []

    def program_nearby(self) -> Path | None:
        """Returns the program that probably runs this model."""
        return None


@dataclass(frozen=True)
class ModelFile:
    """A file that may be a model, already unzipped."""

    path: Path
    stream: IO[bytes]
    head: bytes  # its first bytes
    zipped: bool


def most_unpacked(file_size: int) -> int:
    """Returns the most bytes that a zipped model of this size may hold."""
    return _FREE_BYTES + MAX_EXPANSION * file_size


class Family(ABC):
    """A kind of model."""

    folders: Sequence[Path] = ()  # where its errors*.toml lie

    @abstractmethod
    def read(self, file: ModelFile) -> Model | None:
        """Returns None for a file of another kind. Raises InputError or ValueError for a damaged one."""

    def built_in(self, name: str) -> Model | None:
        """Returns the model of this name that needs no file, if the family has one."""
        return None

    def adopt(self, model: Model) -> Model:
        """Returns a model that another family read, with what this one knows about it."""
        return model
