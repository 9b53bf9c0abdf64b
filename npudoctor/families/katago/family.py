"""KataGo's own net files, and ONNX files that hold a Go net."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from npudoctor.core.family import Advice, Alternatives, Audience, Family, HeadroomCase, Model, ModelFile
from npudoctor.core.remedies import Choose, Remedies, Remedy, SetBatch, Skipped
from npudoctor.core.setups import Setup, Variant
from npudoctor.core.target import Target
from npudoctor.errors import InputError
from npudoctor.families.graph_model import GraphModel
from npudoctor.families.katago import advice, builtin, config_copy
from npudoctor.families.katago.command import KataGoCommand
from npudoctor.families.katago.config_files import with_included
from npudoctor.families.katago.domain import GoDomain, is_go_net
from npudoctor.families.katago.emitter import Choices, emit
from npudoctor.families.katago.folding import fold_scales
from npudoctor.families.katago.net import Net
from npudoctor.families.katago.program import nearby_katago
from npudoctor.families.katago.reader import NEWEST_VERSION, NewerFormatError, Reader
from npudoctor.families.katago.request import resolve
from npudoctor.families.katago.tokens import FormatError, Tokens
from npudoctor.families.katago.unpublished import with_published_releases
from npudoctor.settings import Configured, Invocation, Request
from npudoctor.text import count

_HEADER = re.compile(rb"(\xef\xbb\xbf)?\s*[!-~]+\s+-?\d+(\s|$)")
_BUILD_KEYS = ("nnXLen", "nnYLen", "requireExactNNLen")
_BOARD_INPUTS = ("InputSpatial", "InputMask", "bin_input")  # KataGo's names, and Kaya's


class KataGo(Family, Configured):
    folders = (Path(__file__).parent,)

    def built_in(self, name: str) -> Model | None:
        return KataGoNet(name, [], builtin.builtin_net(name)) if name.startswith(builtin.PREFIX) else None

    def read(self, file: ModelFile) -> Model | None:
        if not _HEADER.match(file.head):
            return None
        try:
            return KataGoNet(file.path.name, [file.path], Reader(Tokens(file.stream, file.path.stat().st_size)).net())
        except NewerFormatError as error:
            raise InputError(
                f"{file.path.name} uses {error}; this npudoctor reads formats up to {NEWEST_VERSION}. "
                "Update npudoctor, or check the file that `katago dumponnx` makes from it."
            ) from None
        except FormatError as error:
            raise ValueError(error) from None

    def request(self, given: Mapping[str, Any], options: Mapping[str, Any]) -> Request | None:
        configs, overrides, apps = (options.get(name, ()) for name in ("config", "override_config", "app"))
        if not (configs or overrides or apps):
            return None
        found = resolve(given, configs, overrides, options["katago_command"], apps)
        return replace(with_published_releases(found, given), included=list(with_included(configs)))

    def invocation(self, argv: Sequence[str]) -> Invocation | None:
        if not (command := KataGoCommand.parse(argv)):
            return None
        return Invocation(command.subcommand == "gtp", command.subcommand == "benchmark", command.check_command())

    def adopt(self, model: Model) -> Model:
        if isinstance(model, GraphModel) and is_go_net(model.source):
            return GoGraph(model.name, model.files, model.source, model.usable_as_is)
        return model


class GoGraph(GraphModel, Audience):
    """A Go net that was exported already."""

    domain = GoDomain()
    input_noun = "position"

    def size_hints(self, variant: Variant) -> dict[tuple[str, int], int]:
        width, height = Choices.of(variant).board
        return {(name, axis): side for name in _BOARD_INPUTS for axis, side in ((2, height), (3, width))}

    def advice_for_file(self, setup: Setup) -> Advice | None:
        """KataGo loads only what carries its own metadata."""
        width, height, exact = (self.source.metadata_props.get(f"katago.build.{key}", "") for key in _BUILD_KEYS)
        if not (width.isdecimal() and height.isdecimal() and self.takes_any_batch()):
            return None
        return advice.for_file(Choices((int(width), int(height)), masked=exact != "true"), setup)


class KataGoNet(Model, Alternatives, Audience):
    domain = GoDomain()
    input_noun = "position"
    # A Go player can edit a config or take another build, but cannot set a device property.
    routes = ("config", "model", "release", "device", "property", "setting", "split")

    def __init__(self, name: str, files: Sequence[Path], net: Net) -> None:
        super().__init__(name, files)
        fold_scales(net)
        self.net = net

    @property
    def description(self) -> str:
        net = self.net
        size = f"{count(len(net.blocks), 'block')}, {count(net.parameters, 'parameter')}"
        return f"KataGo net {net.name}, format {net.version}, {size}"

    def build(self, variant: Variant) -> ir.Model:
        if (Choices.of(variant).blocks or 0) > len(self.net.blocks):
            raise InputError(f"{self.name} has only {count(len(self.net.blocks), 'block')}. Lower --blocks.")
        if variant.shapes or variant.dims or variant.spans:
            raise InputError("--shape and --dim are for ONNX files. For a KataGo net, use --board and --batch.")
        return emit(self.net, variant)

    def with_defaults(self, variant: Variant) -> Variant:
        return replace(variant, batch=variant.batch or 1)

    def as_shipped(self, variant: Variant) -> Variant:
        return replace(variant, batch="dynamic")

    def takes_any_batch(self) -> bool:
        return True

    def blocks(self, variant: Variant) -> int:
        return Choices.of(variant).blocks or len(self.net.blocks)

    def remedies(self, variant: Variant) -> Iterable[Remedy | Skipped]:
        now = Choices.of(variant)
        yield Choose("mask-free graph" if now.masked else "masked graph", "masked", not now.masked)
        if variant.batch == 1:
            yield advice.PadBatch(2)
        if variant.batch != "dynamic":
            yield SetBatch("dynamic", informs=True)
        if self.net.takes_scale8:
            yield Choose(f"scale8 {'off' if now.scale8 else 'on'}", "scale8", not now.scale8, risky=now.scale8)
        else:
            yield Skipped("scale8", "KataGo does not scale this kind of net")
        if self.net.is_transformer:
            yield Choose("NCHW" if now.nhwc else "NHWC", "nhwc", not now.nhwc)
        else:
            yield Skipped("layout", "only a transformer's layout can change")
        for side in (9, 19):
            if now.board != (side, side):
                yield Choose(f"{side}x{side} board", "board", (side, side), informs=True)

    def tuning(self, variant: Variant) -> Mapping[str, Sequence[Any]]:
        now, axes = Choices.of(variant), {}
        if self.net.takes_scale8:
            axes["scale8"] = now.scale8, not now.scale8
        if self.net.is_transformer:
            axes["nhwc"] = now.nhwc, not now.nhwc
        return axes

    def headroom_cases(self, variant: Variant) -> Sequence[HeadroomCase]:
        single = replace(variant, batch=1)
        if not self.net.takes_scale8:
            return [HeadroomCase(single)]
        return [HeadroomCase(single.choosing(scale8=on), "scale8", on) for on in (True, False)]

    def program_runs_on(self, target: Target) -> bool:
        return advice.katago_runs_on(target)

    def can_use(self, remedy: Remedy) -> bool:
        return advice.katago_can_use(remedy)

    def advise(self, remedies: Remedies, setup: Setup) -> Advice:
        if advice.is_for_katago(setup):
            return advice.for_player(remedies, setup)
        return advice.with_export(super().advise(remedies, setup), remedies)

    def config_with(self, lines: Sequence[str], original: Path) -> bytes | None:
        return config_copy.config_with(lines, original)

    def how_to_load(self, setup: Setup) -> str:
        return advice.how_to_load(setup)

    def advice_for_file(self, setup: Setup) -> Advice | None:
        return advice.for_file(Choices.of(setup.variant), setup)

    def tuned_config(self, settings: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        return advice.tuned_config(settings)

    def program_nearby(self) -> Path | None:
        return nearby_katago(self.files)
