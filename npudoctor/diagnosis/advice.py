"""A change of settings, in the terms of whoever has to make it."""

from collections.abc import Mapping
from statistics import median
from typing import Any

from npudoctor.diagnosis.findings import Route, Workaround
from npudoctor.settings import KATAGO_PROVIDERS, Settings, describe_changes
from npudoctor.trials.trial import Trial

# A Go player can edit a config or take another build, but cannot set a device property.
_PLAYER_ORDER: list[Route] = ["config", "model", "release", "device", "property", "setting"]
_ENGINEER_ORDER: list[Route] = ["setting", "property", "model", "release", "config", "device"]


def config_lines(changes: Mapping[str, Any]) -> list[str] | None:
    """None unless KataGo's config can make the whole change."""
    lines = [f"onnxProvider = {name}" for name, known in KATAGO_PROVIDERS.items() if known == changes.get("provider")]
    implied = ("device", "provider", "runtime", "openvino") if lines else ()
    for key, value in ((key, value) for key, value in changes.items() if key not in implied):
        match key, value:
            case "masked", _:
                lines.append(f"requireMaxBoardSize = {str(not value).lower()}")
            case "scale8", _:
                lines.append(f"onnxSkipScale8 = {str(not value).lower()}")
            case "nhwc", _:
                lines.append(f"onnxTransformerNHWC = {str(value).lower()}")
            case "batch", int():
                lines.append(f"nnMaxBatchSize = {value}")
            case "device", "CPU":
                lines.append("onnxProvider = cpu")
            case "device", _:
                lines += ["onnxProvider = openvino", f"onnxOpenVINODeviceType = {value}"]
            case "cache", False:
                lines.append("onnxOpenVINOCacheDir: delete this line")
            case "INFERENCE_PRECISION_HINT", "f32":
                lines.append("onnxOpenVINOPrecision = FP32")
            case "EXECUTION_MODE_HINT", "ACCURACY":
                lines.append("onnxOpenVINOPrecision = ACCURACY")
            case "platform" | "properties", _:
                continue
            case _:
                return None
    return lines


def workaround(changes: dict[str, Any], route: Route, for_player: bool) -> Workaround:
    lines = (config_lines(changes) if for_player else None) or []
    if lines:
        route = "device" if route == "device" else "config"
        summary = f"In your KataGo config, set: {'; '.join(lines)}"
    elif route == "release":
        release = changes["openvino"]
        summary = f"Take a KataGo build that comes with OpenVINO {release} (pip does not change your KataGo)"
        summary = summary if for_player else f"Use OpenVINO {release}: pip install openvino=={release}"
    elif route == "device":
        summary = f"Run it on the {changes['device']}" + (
            f" with {changes['provider']}" if "provider" in changes else ""
        )
    else:
        steps = " and ".join(_step(key, value) for key, value in changes.items())
        summary = f"For a programmer (KataGo's config cannot): {steps}" if for_player else steps[0].upper() + steps[1:]
    shown = {key: value for key, value in changes.items() if key != "properties"}
    return Workaround(summary=summary, route=route, settings=shown, config=lines)


def verified(found: Workaround, trial: Trial, settings: Settings) -> Workaround:
    found.verified, found.verified_stage = True, "infer" if trial.stage == "benchmark" else trial.stage
    found.cost = f"compiled in {trial.seconds_in('compile'):.1f} s"
    if latencies := trial.info.get("latencies"):
        batch = settings.batch if isinstance(settings.batch, int) else 1
        found.cost += f", {batch / median(latencies):,.1f} evaluations a second"
    elif "nnMaxBatchSize = 1" in found.config:  # see KataGo's cpp/program/setup.cpp
        found.cost += "; NPUs have given NaN at batch 1, and inference was not tested"
    return found


def ranked(workarounds: list[Workaround], for_player: bool) -> list[Workaround]:
    order = _PLAYER_ORDER if for_player else _ENGINEER_ORDER
    return sorted(workarounds, key=lambda found: (not found.verified, found.overflows, order.index(found.route)))


def _step(key: str, value: Any) -> str:
    match key:
        case "shapes":
            return f"give the inputs static shapes, such as {describe_changes(value)}"
        case "batch":
            return f"fix the batch at {value}"
        case "stack_mb":
            return f"give the program's threads {value} MB of stack (/STACK on Windows, ulimit -s on Linux)"
        case "runtime":
            return "go through ONNX Runtime" if value == "onnxruntime" else "call OpenVINO directly"
    if value is None:
        return f"leave {key} unset"
    return f"set {'the OpenVINO property ' if key.isupper() else ''}{describe_changes({key: value})}"
