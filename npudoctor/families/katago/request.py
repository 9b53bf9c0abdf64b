"""From options, a KataGo config and a program's folder to the settings that are tested."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from npudoctor.core.packages import installed
from npudoctor.core.program import Program
from npudoctor.errors import InputError
from npudoctor.families.katago import builds
from npudoctor.families.katago.config import read_config
from npudoctor.families.katago.implied import Implied, implied_settings, implied_without_config
from npudoctor.families.katago.program import read_program
from npudoctor.settings import Request, Settings, changed, uses_openvino, validated, with_implied_fields
from npudoctor.text import describe_changes
from npudoctor.toolchains.openvino.app import App, differences, read_app
from npudoctor.toolchains.openvino.remedies import COMPILER
from npudoctor.toolchains.openvino.wheels import LEGACY, may_have_compiler, wheel_for_each_release


def resolve(
    given: Mapping[str, Any],
    configs: Sequence[Path] = (),
    overrides: Sequence[str] = (),
    subcommand: str = "gtp",
    apps: Sequence[Path] = (),
) -> Request:
    """Returns what to test. `given` holds only the options that the user typed, and they win."""
    if len(apps) > 2:
        raise InputError("--app can be given twice at most: a build that works, and one that does not.")
    values = read_config(configs, overrides) if configs or overrides else None
    if not apps:
        return replace(_resolve(given, values, subcommand, None, Program()), configs=configs)
    found = [(read_app(path), read_program(path)) for path in apps]
    first, *others = (replace(_resolve(given, values, subcommand, *each), configs=configs) for each in found)
    if not others:
        return first
    (app, program), (other_app, other_program) = found
    differing = differences(app, other_app)
    if program.build and other_program.build and program.build != other_program.build:
        differing.append(f"{builds.TITLES[program.build]} against {builds.TITLES[other_program.build]}")
    return replace(first, other=others[0], differences=differing)


def _resolve(
    given: Mapping[str, Any], values: dict[str, str] | None, subcommand: str, app: App | None, program: Program
) -> Request:
    given = with_implied_fields(given)
    device = given.get("device", Settings().device).upper()
    if values is None:
        implied = implied_without_config(program, device)
    else:
        implied = implied_settings(values, subcommand, program, device)
    beaten = {key: value for key, value in implied.changes.items() if given.get(key, value) != value}
    if beaten and values is not None:
        ours = describe_changes({key: given[key] for key in beaten})
        implied.warnings.append(f"The options win over the config: {ours} in place of {describe_changes(beaten)}.")
    if "provider" in implied.changes and beaten.keys() & {"device", "runtime"}:
        del implied.changes["provider"], implied.changes["runtime"]
    settings = changed(Settings(), implied.changes | given)
    if app:
        settings = _as_in_app(settings, app, given, implied)
    if values is not None and "runtime" not in implied.changes | given:
        settings = _through_onnxruntime(settings, implied)
    if (values is not None or program.build) and _uses_plugin(settings):
        implied.not_tested.append(
            "The OpenVINO provider that is built into KataGo's ONNX Runtime. Intel's plugin provider stood in for it."
        )
    remarks = implied.warnings, implied.notes, implied.not_tested
    return Request(validated(settings), *remarks, app.folder if app else None, program=implied.program)


def _as_in_app(settings: Settings, app: App, given: Mapping[str, Any], implied: Implied) -> Settings:
    carried = f"OpenVINO {app.openvino}" + (f" and ONNX Runtime {app.onnxruntime}" if app.onnxruntime else "")
    implied.notes.append(f"The program in {app.folder} carries {carried}.")
    if settings.device.startswith("NPU") and not str(app.folder.absolute()).isascii():
        implied.not_tested.append(
            "Loading from the program's own folder. Its path is not plain ASCII, where OpenVINO 2026.5 cannot load "
            "its NPU compiler. If only the program fails, move it."
        )
    if given.get("openvino", app.openvino) != app.openvino:
        implied.warnings.append(
            f"--openvino wins over --app: the program's own OpenVINO {app.openvino} was not tested."
        )
        return settings
    is_whole = (app.onnxruntime or "").count(".") == 2
    if app.onnxruntime and not is_whole:
        implied.not_tested.append(f"The program's own ONNX Runtime, which says only that it is {app.onnxruntime}.")
    settings = changed(settings, {"openvino": app.openvino, "onnxruntime": app.onnxruntime if is_whole else None})
    if not settings.device.startswith("NPU") or COMPILER in map(str.upper, given):
        return settings
    if why := app.why_driver_compiles:
        if not settings.platform:
            return changed(settings, {COMPILER: "DRIVER"})
        implied.not_tested.append(f"The driver's compiler, which the program would use, as {why}. It needs an NPU.")
    elif sys.platform == "linux" and not settings.platform and not may_have_compiler(app.openvino):
        implied.warnings.append(
            "The program's own NPU compiler was not tested: OpenVINO's wheels for Linux lack it, and use the "
            "driver's. --platform tests the compiler of that release for Windows."
        )
    return settings


def _uses_plugin(settings: Settings) -> bool:
    if settings.runtime != "onnxruntime" or not uses_openvino(settings):
        return False
    wheel = settings.provider_wheel or wheel_for_each_release().get(settings.openvino or "")
    return LEGACY not in wheel if wheel else not installed(LEGACY)


def _through_onnxruntime(settings: Settings, implied: Implied) -> Settings:
    """As KataGo does, where a wheel allows. Offline only the compiler is tested, which is the same either way."""
    has_wheel = not settings.openvino or settings.openvino in wheel_for_each_release()
    if has_wheel and not settings.platform:
        return changed(settings, {"runtime": "onnxruntime"})
    implied.notes.append(
        "OpenVINO was called directly; KataGo reaches it through ONNX Runtime (--runtime onnxruntime)."
    )
    return settings
