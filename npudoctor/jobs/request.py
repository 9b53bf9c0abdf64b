"""From options, a KataGo config and a program's folder to the settings that are tested."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npudoctor.errors import InputError
from npudoctor.host.app import App, read_app
from npudoctor.host.katago_config import read_config
from npudoctor.host.katago_settings import Implied, implied_settings
from npudoctor.settings import OPENVINO_PROVIDER, Settings, describe_changes, device_of
from npudoctor.trials import releases

_COMPILER = "NPU_COMPILER_TYPE"


@dataclass(frozen=True)
class Request:
    settings: Settings
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    not_tested: list[str] = field(default_factory=list)
    app: App | None = None
    other: "Request | None" = None  # the second --app


def resolve(
    given: Mapping[str, Any],
    configs: Sequence[Path] = (),
    overrides: Sequence[str] = (),
    subcommand: str = "gtp",
    apps: Sequence[Path] = (),
) -> Request:
    """`given` holds only the options that the user typed, and they win."""
    if len(apps) > 2:
        raise InputError("--app can be given twice at most: a build that works, and one that does not.")
    values = read_config(configs, overrides) if configs or overrides else None
    programs: list[App | None] = [*map(read_app, apps)]
    first, *second = [_resolve(given, values, subcommand, app) for app in programs or [None]]
    return Request(first.settings, first.warnings, first.notes, first.not_tested, first.app, next(iter(second), None))


def _resolve(given: Mapping[str, Any], values: dict[str, str] | None, subcommand: str, app: App | None) -> Request:
    pads = app.pads_batches if app else None
    implied = Implied() if values is None else implied_settings(values, subcommand, pads)
    given = dict(given)
    if "platform" in given:
        given.setdefault("device", "NPU")
    if "provider" in given or "provider_wheel" in given:
        given.setdefault("runtime", "onnxruntime")
    if given.get("provider", OPENVINO_PROVIDER) != OPENVINO_PROVIDER:
        given.setdefault("device", device_of(given["provider"]))
    if beaten := {key: value for key, value in implied.changes.items() if given.get(key, value) != value}:
        ours = describe_changes({key: given[key] for key in beaten})
        implied.warnings.append(f"The options win over the config: {ours} in place of {describe_changes(beaten)}.")
    if "provider" in implied.changes and beaten.keys() & {"device", "runtime"}:
        del implied.changes["provider"], implied.changes["runtime"]
    settings = Settings().changed(implied.changes | given)
    request = Request(settings, implied.warnings, implied.notes, app=app)
    if app:
        settings = _as_in_app(request, app, given)
    if values is not None and "runtime" not in implied.changes | given:
        settings = _through_onnxruntime(settings, request)
    return Request(settings.checked(), request.warnings, request.notes, request.not_tested, app)


def _as_in_app(request: Request, app: App, given: Mapping[str, Any]) -> Settings:
    settings = request.settings
    carried = f"OpenVINO {app.openvino}" + (f" and ONNX Runtime {app.onnxruntime}" if app.onnxruntime else "")
    request.notes.append(f"The program in {app.folder} carries {carried}.")
    if settings.device.startswith("NPU") and not str(app.folder.absolute()).isascii():
        request.not_tested.append(
            "Loading from the program's own folder. Its path is not plain ASCII, where OpenVINO 2026.5 cannot load "
            "its NPU compiler. If only the program fails, move it."
        )
    if given.get("openvino", app.openvino) != app.openvino:
        request.warnings.append(
            f"--openvino wins over --app: the program's own OpenVINO {app.openvino} was not tested."
        )
        return settings
    settings = settings.changed({"openvino": app.openvino, "onnxruntime": app.onnxruntime})
    if (why := app.why_driver_compiles) and settings.device.startswith("NPU") and _COMPILER not in given:
        if not settings.offline:
            return settings.changed({_COMPILER: "DRIVER"})
        request.not_tested.append(f"The driver's compiler, which the program would use, as {why}. It needs an NPU.")
    return settings


def _through_onnxruntime(settings: Settings, request: Request) -> Settings:
    """As KataGo does, where a wheel allows. Offline only the compiler is tested, which is the same either way."""
    has_wheel = not settings.openvino or settings.openvino in releases.provider_wheels().values()
    if has_wheel and not settings.offline:
        return settings.changed({"runtime": "onnxruntime"})
    request.notes.append(
        "OpenVINO was called directly; KataGo reaches it through ONNX Runtime (--runtime onnxruntime)."
    )
    return settings
