"""`Settings`: the public way to say a setup. Behind it lie a target, a variant and a stack size."""

import difflib
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from npudoctor import toolchains
from npudoctor.core.installer import Installer
from npudoctor.core.packages import release_name
from npudoctor.core.program import Program
from npudoctor.core.setups import Batch, Setup, Variant
from npudoctor.core.target import Target
from npudoctor.defaults import MAX_BATCH, MAX_BOARD
from npudoctor.errors import InputError
from npudoctor.graph.spans import Span
from npudoctor.toolchains.openvino.wheels import PROVIDER, PROVIDER_PACKAGES

_CHOICES = ("board", "masked", "scale8", "nhwc", "blocks")
_MOST_COMPILED = 16
_RELEASE_FIELDS = ("openvino", "onnxruntime")


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Where a model runs, and which graph is built from it."""

    device: str = "NPU"
    platform: str | None = None  # compile for this chip, or simulate it
    runtime: str = "openvino"
    provider: str | None = None  # for ONNX Runtime; None: the OpenVINO provider
    openvino: str | None = None  # None: the installed release
    onnxruntime: str | None = None  # None: the installed release
    provider_wheel: str | None = None  # "name==version"; None: the one built on `openvino`
    properties: dict[str, str] = {}
    stack_mb: int | None = None
    cache: bool = False

    board: tuple[int, int] = (19, 19)  # width, height
    masked: bool = False
    scale8: bool = True
    nhwc: bool = True
    blocks: int | None = None
    batch: Batch | None = None  # None: as the model's family has it
    shapes: dict[str, tuple[int, ...]] = {}

    dims: dict[str, int | str] = {}  # for a named dimension: its size, or "A..B" or "A,B,C" to serve several
    releases: dict[str, str] = {}  # of any of the target's packages, by name

    @classmethod
    def for_target(cls, name: str, **fields: Any) -> Self:
        """Returns the settings that `--target NAME` stands for, with other fields as given."""
        return cls(**target_fields(name) | fields)


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Returns a copy with flat `changes`: fields by name, device properties by their own names.

    Raises InputError for a name that looks like a misspelt field.
    """
    fields = {key: value for key, value in changes.items() if key in Settings.__struct_fields__}
    properties = {key: value for key, value in changes.items() if key not in fields}
    for key in properties:
        if key.islower() and (meant := difflib.get_close_matches(key, Settings.__struct_fields__, 1, 0.8)):
            raise InputError(f"There is no setting {key!r}. Did you mean {meant[0]!r}?")
    merged = {**settings.properties, **properties}
    fields.setdefault("properties", {key: value for key, value in merged.items() if value is not None})
    return msgspec.structs.replace(settings, **fields)


def validated(settings: Settings) -> Settings:
    """Returns a copy with names in their usual spelling. Raises InputError for what cannot be meant."""
    _check_sizes(settings)
    if not re.fullmatch(r"(NPU|GPU|CPU)(\.[0-9]+)?", device := settings.device.upper()):
        raise InputError(f"Unknown device {device!r}. Use NPU, GPU or CPU.")
    wheel, _, version = (settings.provider_wheel or "").partition("==")
    if settings.provider_wheel and not (wheel in PROVIDER_PACKAGES and re.fullmatch("[0-9.]+", version)):
        raise InputError("Write --provider-wheel like onnxruntime-ep-openvino==1.6.1.")
    if settings.provider and settings.runtime != "onnxruntime":
        raise InputError("--provider is for ONNX Runtime. Add --runtime onnxruntime.")
    target = replace(target_of(settings), device=device)
    known = Installer.of(target).release_packages(target)
    if unknown := [name for name in settings.releases if name not in known]:
        raise InputError(f"--release: {target.label} does not use {unknown[0]}. It uses: {', '.join(known)}.")
    return msgspec.structs.replace(
        settings,
        device=device,
        platform=target.toolchain.checked(target).platform,
        releases={name: release_name(text) for name, text in settings.releases.items()},
        properties={target.toolchain.option_name(key): value for key, value in settings.properties.items()},
        **{name: release_name(text) for name in _RELEASE_FIELDS if (text := getattr(settings, name))},
    )


def setup_of(settings: Settings) -> Setup:
    """Returns the setup with each range of sizes at its largest."""
    choices = {name: getattr(settings, name) for name in _CHOICES}
    spans = spans_of(settings)
    dims = {name: spans[name].most if name in spans else int(size) for name, size in settings.dims.items()}
    return Setup(target_of(settings), Variant(choices, settings.batch, settings.shapes, dims), settings.stack_mb)


def spans_of(settings: Settings) -> dict[str, Span]:
    """Returns the dimensions for which more than one size is asked. Raises InputError for one that cannot be read."""
    spans = {name: Span.parse(name, text) for name, text in settings.dims.items() if isinstance(text, str)}
    if math.prod(len(span.compiled) or 1 for span in spans.values()) > _MOST_COMPILED:
        raise InputError(f"--dim: that is more than the limit of {_MOST_COMPILED} sizes to compile. Name fewer.")
    return spans


def target_of(settings: Settings) -> Target:
    releases = {name: version for name in _RELEASE_FIELDS if (version := getattr(settings, name))}
    if settings.provider_wheel:
        name, _, version = settings.provider_wheel.partition("==")
        releases[name] = version
    toolchain = toolchains.for_runtime(settings.runtime, settings.provider)
    where = settings.device, settings.platform, settings.provider
    return Target(toolchain, *where, releases | settings.releases, settings.properties, settings.cache)


def uses_openvino(settings: Settings) -> bool:
    return settings.runtime == "openvino" or settings.provider in (None, PROVIDER)


def _check_sizes(settings: Settings) -> None:
    if not all(2 <= side <= MAX_BOARD for side in settings.board):
        raise InputError(f"A board's side must be from 2 to {MAX_BOARD}.")
    if isinstance(settings.batch, int) and not 0 < settings.batch <= MAX_BATCH:
        raise InputError(f"The batch must be from 1 to {MAX_BATCH}.")
    if settings.blocks is not None and settings.blocks < 1:
        raise InputError("The number of blocks must be 1 or more.")
    if any(
        size < 1 for sizes in (*settings.shapes.values(), setup_of(settings).variant.dims.values()) for size in sizes
    ):
        raise InputError("Each size of a shape or a dimension must be 1 or more.")


@dataclass(frozen=True)
class Request:
    """Settings that were worked out from a config or a program's folder, with what must be said about that."""

    settings: Settings
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    not_tested: Sequence[str] = ()
    app: Path | None = None  # the folder of the user's own program
    other: "Request | None" = None  # for a second build of it
    differences: Sequence[str] = ()  # between the two builds
    configs: Sequence[Path] = ()  # the user's own config files; the last one wins
    included: Sequence[Path] = ()  # those, with the files that they include
    program: Program = field(default_factory=Program)

    def setup(self) -> Setup:
        """Returns the setup, with its ranges of sizes, and the program's own stack unless another was asked for."""
        setup = setup_of(self.settings)
        spans = {name: span for name, span in spans_of(self.settings).items() if not span.is_one_size}
        dims = {name: size for name, size in setup.variant.dims.items() if name not in spans}
        setup = setup.with_variant(dims=dims, spans=spans)
        return replace(setup, stack_mb=setup.stack_mb or self.program.stack_mb, program=self.program)


class Invocation(NamedTuple):
    """A command line of a family's own program."""

    owes_answers: bool  # to each line of its input
    never_waits: bool  # for input
    check: Sequence[str]  # the `npudoctor check` that tests the same


class Configured(ABC):
    """The role of a family whose models are run by a program with a config of its own."""

    @abstractmethod
    def request(self, given: Mapping[str, Any], options: Mapping[str, Any]) -> Request | None:
        """Returns None if none of the family's options was given."""

    @abstractmethod
    def invocation(self, argv: Sequence[str]) -> Invocation | None:
        """Returns None for any other program."""


def with_implied_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the runtime and the device that a platform or a provider implies."""
    implied: dict[str, Any] = {}
    if "provider" in given or "provider_wheel" in given:
        implied["runtime"] = "onnxruntime"
    if given.get("provider", PROVIDER) != PROVIDER:
        implied["device"] = toolchains.device_for(given["provider"])
    if "platform" in given:
        implied["device"] = "NPU"
    return implied | dict(given)


def target_fields(name: str) -> dict[str, Any]:
    """Returns the fields of `Settings` that a target's name stands for."""
    target = toolchains.named(name).target
    fields = {"runtime": target.toolchain.runtime, "device": target.device}
    return fields | {key: value for key in ("platform", "provider") if (value := getattr(target, key))}
