"""A change of settings, in the terms of a Go player."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from npudoctor.core.family import Advice
from npudoctor.core.program import Program
from npudoctor.core.remedies import MoveTo, Remedies, Remedy, SetBatch, SetOption, SetRelease, settings_of
from npudoctor.core.setups import Setup
from npudoctor.core.target import Target
from npudoctor.families.katago import builds
from npudoctor.families.katago.config_copy import DELETE
from npudoctor.families.katago.emitter import Choices
from npudoctor.toolchains.onnxruntime.providers import CPU_PROVIDER
from npudoctor.toolchains.openvino.remedies import COMPILER
from npudoctor.toolchains.openvino.toolchain import OPENVINO, OPENVINO_PROVIDER
from npudoctor.toolchains.openvino.wheels import PROVIDER

KATAGO_PROVIDERS = {  # by their names in its config, but for OpenVINO's
    "cpu": CPU_PROVIDER,
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "migraphx": "MIGraphXExecutionProvider",
    "directml": "DmlExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
}
_PADDING = "onnxPadBatch = true"
_STACK_MB = 8  # see its cpp/CMakeLists.txt
_EXPORT_FLAGS = {
    "masked": ("--exact", "--masked"),
    "scale8": ("--skip-scale8", "--scale8"),
    "nhwc": ("--nchw", "--nhwc"),
}
# These come from other keys, or from the libraries, which onnxOpenVINOLoadConfig does not undo.
_NOT_IN_LOAD_CONFIG = (COMPILER, "NUM_STREAMS", "EXECUTION_MODE_HINT", "INFERENCE_PRECISION_HINT")


@dataclass(frozen=True)
class PadBatch(SetBatch):
    """Avoids batch 1. In KataGo that takes padding, as a batch is otherwise whatever is waiting."""


def katago_runs_on(target: Target) -> bool:
    """Says whether KataGo's ONNX backend can reach this target."""
    has_provider = target.toolchain.runtime == "onnxruntime" and target.provider in KATAGO_PROVIDERS.values()
    return has_provider or target.toolchain in (OPENVINO, OPENVINO_PROVIDER)


def is_for_katago(setup: Setup) -> bool:
    return setup.program is not None and katago_runs_on(setup.target)


def with_export(advice: Advice, remedies: Remedies) -> Advice:
    """For a program other than KataGo, which gets another graph only as a file."""
    flags = [_EXPORT_FLAGS[key][value] for key, value in settings_of(remedies).items() if key in _EXPORT_FLAGS]
    how = f". `npudoctor export` writes that graph with {' '.join(flags)}" if flags else ""
    return advice._replace(summary=advice.summary + how)


def katago_can_use(remedy: Remedy) -> bool:
    """KataGo always goes through ONNX Runtime, and refuses OpenVINO's CPU device."""
    if not isinstance(remedy, MoveTo):
        return True
    return remedy.leaves_device and (remedy.target.device != "CPU" or remedy.target.provider == CPU_PROVIDER)


def for_player(remedies: Remedies, setup: Setup) -> Advice:
    route = remedies[0].route if len(remedies) == 1 else "setting"
    program = setup.program or Program()
    build = builds.RELEASED if setup.variant.edits else program.build  # only that loads a repaired file
    changes = settings_of(remedies)
    needs_padding = any(isinstance(remedy, PadBatch) for remedy in remedies)
    lacks_padding = needs_padding and build not in (None, builds.RELEASED)
    is_1171 = build in builds.BOTH_1171 and not lacks_padding
    if lines := _lines_for_1171(remedies, setup, build) if is_1171 else config_lines(changes):
        lines = _as_in_config([*lines, _PADDING] if needs_padding else lines, program)
        if lacks_padding:
            summary = f"Take KataGo 1.18 or later, as yours cannot avoid batch 1, and set: {'; '.join(lines)}"
            return Advice(summary, "release")
        summary = f"In your KataGo config, set: {'; '.join(lines)}"
        if needs_padding and not build:
            summary += " (KataGo 1.18 or later)"
        # See KataGo's cpp/program/setup.cpp.
        untested = setup.variant.batch == 1 and "batch" in changes and not setup.target.infers
        caveat = "NPUs have given NaN at batch 1, and inference was not tested" if untested else ""
        return Advice(summary, "device" if route == "device" else "config", lines, caveat)
    if len(remedies) == 1 and isinstance(remedies[0], SetRelease):
        return Advice(
            f"Take a KataGo build that comes with {remedies[0].name} (pip does not change your KataGo)", route
        )
    steps = " and ".join(remedy.step for remedy in remedies)
    if changes.keys() == {"stack_mb"} and changes["stack_mb"] <= _STACK_MB and not program.stack_mb:
        return Advice(
            f"KataGo normally has {_STACK_MB} MB of stack, so it may not have this crash. Or else, {steps}", route
        )
    return Advice(f"For a programmer (KataGo's config cannot): {steps}", route)


def how_to_load(setup: Setup) -> str:
    choices = Choices.of(setup.variant)
    board = "x".join(map(str, choices.board)) + (" or less" if choices.masked else "")
    if not is_for_katago(setup):
        return f", for {board}"
    lines = "; ".join(_as_in_config(lines_to_load(choices), setup.program or Program()))
    return (
        f", for {board}. Give it to -model in KataGo 1.18 or later, and set: {lines}. "
        "It is written to pass KataGo's checks, but KataGo itself has not loaded such a file"
    )


def for_file(choices: Choices, setup: Setup) -> Advice | None:
    if not is_for_katago(setup):
        return None
    unproven = "It is written to pass KataGo's checks, but KataGo itself has not loaded such a file"
    summary = f"{unproven}. Give it to -model in KataGo 1.18 or later, with these lines in the config"
    return Advice(summary, "model", _as_in_config(lines_to_load(choices), setup.program or Program()))


def lines_to_load(choices: Choices) -> list[str]:
    """KataGo refuses a file unless it would itself build a graph of that size, and of no smaller boards."""
    width, height = choices.board
    sides = {"": width} if width == height else {"X": width, "Y": height}
    lines = [f"maxBoard{axis}SizeForNNBuffer = {side}" for axis, side in sides.items()]
    return [*lines, *_lines_for("masked", choices.masked)]


def tuned_config(settings: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    changes = {key: value for key, value in settings.items() if (key, value) != ("provider", PROVIDER)}
    lines = ["For the KataGo config:", *(config_lines(changes) or [])]
    if settings.get("device") == "CPU" and "provider" not in changes:
        return lines, [f"KataGo's `cpu` provider: OpenVINO's CPU device was timed. --provider {CPU_PROVIDER} times it."]
    return lines, []


def config_lines(changes: Mapping[str, Any]) -> list[str] | None:
    """Returns None unless KataGo's config can make the whole change."""
    lines = [f"onnxProvider = {name}" for name, known in KATAGO_PROVIDERS.items() if known == changes.get("provider")]
    implied = ("platform", "device", "provider", "runtime") if lines else ("platform",)
    for key, value in changes.items():
        if key not in implied:
            if not (more := _lines_for(key, value)):
                return None
            lines += more
    return lines


def _lines_for(key: str, value: Any) -> list[str]:
    match key, value:
        case "masked", _:
            return [f"requireMaxBoardSize = {str(not value).lower()}"]
        case "scale8", _:
            return [f"onnxSkipScale8 = {str(not value).lower()}"]
        case "nhwc", _:
            return [f"onnxTransformerNHWC = {str(value).lower()}"]
        case "batch", int():
            return [f"nnMaxBatchSize = {value}"]
        case "device", "CPU":
            return ["onnxProvider = cpu"]
        case "device", _:
            return ["onnxProvider = openvino", f"onnxOpenVINODeviceType = {value}"]
        case "cache", False:
            return [f"onnxOpenVINOCacheDir{DELETE}"]
        case "INFERENCE_PRECISION_HINT", "f32":
            return ["onnxOpenVINOPrecision = FP32"]
        case "EXECUTION_MODE_HINT", "ACCURACY":
            return ["onnxOpenVINOPrecision = ACCURACY"]
    return []


def _lines_for_1171(remedies: Remedies, setup: Setup, build: str | None) -> list[str] | None:
    """Those builds always keep a cache, have another key for the graph, and can set a device's properties."""
    changes, target, lines = settings_of(remedies), setup.target, []
    if "cache" in changes or (build == builds.EARLY_1171 and changes.keys() & {"masked", "scale8", "nhwc"}):
        return None
    if (masked := changes.pop("masked", None)) is not None:
        if not target.device.startswith("NPU"):
            return None
        # Without a mask, a smaller board would get wrong answers; the second line has KataGo refuse one.
        lines += [
            f"onnxOpenVINONPUExactBoard = {str(not masked).lower()}",
            *["requireMaxBoardSize = true"] * (not masked),
        ]
    properties = {key: value for key, value in target.options.items() if _is_for_load_config(key)}
    changed = {remedy.key for remedy in remedies if isinstance(remedy, SetOption) and _is_for_load_config(remedy.key)}
    if changed and build == builds.PR_1171:
        lines.append(f"onnxOpenVINOLoadConfig = {json.dumps({target.device[:3]: properties})}")
        changes = {key: value for key, value in changes.items() if key not in changed}
    others = config_lines(changes)
    return None if others is None else lines + others


def _is_for_load_config(option: str) -> bool:
    return option.isupper() and option not in _NOT_IN_LOAD_CONFIG  # ONNX Runtime's own options are in lower case


def _as_in_config(lines: list[str], program: Program) -> list[str]:
    """Adds a line for each narrower key in the user's config, which would otherwise undo the change."""
    spelled = []
    for line in lines:
        key = line.partition(" ")[0].removesuffix(":")
        spelled += [line, *(line.replace(key, narrower, 1) for narrower in program.keys.get(key, ()))]
    return spelled
