"""The settings that KataGo would run a net with, given its config."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from npudoctor.core.program import Program
from npudoctor.defaults import MAX_BATCH, MAX_BOARD
from npudoctor.errors import InputError
from npudoctor.families.katago import builds
from npudoctor.families.katago.advice import KATAGO_PROVIDERS
from npudoctor.families.katago.config import narrower_keys
from npudoctor.families.katago.refusals import DeviceType, refusals
from npudoctor.families.katago.values import Values
from npudoctor.text import spell_value
from npudoctor.toolchains.onnxruntime.providers import device_of

SUBCOMMANDS = ("gtp", "benchmark", "analysis")
_BENCHMARK_THREADS = 32  # it first builds for this many, whatever the config says
_LEAST_PADDED = 2
_MOST_SERVER_THREADS = 1024
_LoadConfig = dict[str, dict[str, str | int | float | bool]]


@dataclass
class Implied:
    changes: dict[str, Any] = field(default_factory=dict)  # for Settings.changed
    program: Program = field(default_factory=Program)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    not_tested: list[str] = field(default_factory=list)


def implied_settings(
    values: dict[str, str], subcommand: str = "gtp", program: Program | None = None, device: str = "NPU"
) -> Implied:
    """`program` is what its own file tells. Of several devices in the config, one of the kind of `device` is taken."""
    implied = Implied(program=program or Program())
    build = implied.program.build or _build_that_reads(values, implied)
    config = Values({key: value for key, value in values.items() if not builds.is_ignored(key, build)})
    implied.program = replace(implied.program, build=build, keys=narrower_keys(config.values))
    devices = _devices(config, device, implied)
    nhwc = "onnxInputsUseNHWC0", "inputsUseNHWC0", "onnxInputsUseNHWC", "inputsUseNHWC"
    if config.flag(*nhwc):
        implied.warnings.append(f"KataGo's ONNX backend refuses {config.first(*nhwc)} = true. Delete that line.")
    _board(config, subcommand, implied)
    _graph(config, subcommand, devices[0], implied)
    _batch(config, subcommand, devices, implied)
    implied.warnings += builds.idle_keys(values, build)
    return implied


def implied_without_config(program: Program, device: str) -> Implied:
    """Returns what this build does on the device by default."""
    implied = Implied(program=program)
    if program.build in builds.BOTH_1171:
        _graph(Values({}), "gtp", device, implied)
    if program.build == builds.RELEASED and device.startswith("NPU"):
        implied.changes["batch"] = _LEAST_PADDED
        implied.program = replace(program, least_batch=_LEAST_PADDED)
    if program.build:
        implied.not_tested.append("The graph and the batch that your KataGo config leads to. Add --config FILE.")
    return implied


def padded_batch(threads: int, devices: int = 1) -> int:
    """As in 1.18's computeFixedShapeMaxBatchSize, which avoids 1 because NPUs have given NaN there."""
    return max(_LEAST_PADDED, math.ceil(math.ceil(threads / devices) / 2))


def _build_that_reads(values: dict[str, str], implied: Implied) -> str | None:
    if "onnxPadBatch" in values:
        return builds.RELEASED
    if own := next((key for key in values if builds.readers(key) == (builds.PR_1171,)), None):
        implied.warnings.append(
            f"The config has {own}, so it was read as {builds.TITLES[builds.PR_1171]} reads it. "
            "With --app, the program itself decides."
        )
    return builds.PR_1171 if own else None


def _devices(config: Values, wanted: str, implied: Implied) -> list[str]:
    """Returns the distinct devices of the server threads, with the one that is tested first."""
    provider = (config.text("onnxProvider") or "").lower()
    if not provider:
        implied.warnings.append(
            "The config has no onnxProvider: KataGo 1.18 refuses that, and earlier builds use the CPU."
        )
        provider = "cpu"
    threads = range(config.number(1, _MOST_SERVER_THREADS, "numNNServerThreadsPerModel") or 1)
    if provider != "openvino":
        _other_provider(config, provider, implied)
        return list(dict.fromkeys(f"{provider} {_device_index(config, thread)}" for thread in threads))

    default = "NPU" if implied.program.build in builds.BOTH_1171 else "GPU"
    as_written = list(dict.fromkeys(_openvino_device(config, thread, default) for thread in threads))
    wants_fp32 = _wants_fp32(config, implied)
    is_released = implied.program.build in (None, builds.RELEASED)
    for each in map(DeviceType.parse, as_written):
        kind = min(each.kinds, default="")
        found = refusals(each, _precision(config, kind, wants_fp32), _streams(config, kind) or 1, is_released)
        implied.warnings += [warning for warning in found if warning not in implied.warnings]
    devices = list(dict.fromkeys(map(str.upper, as_written)))
    devices.sort(key=lambda name: (name != wanted, wanted[:3] not in name))
    for key in config.values:
        if (thread := re.fullmatch("onnxOpenVINODeviceTypeThread([0-9]{1,9})", key)) and int(thread[1]) not in threads:
            implied.warnings.append(f"The config's {key} does nothing: numNNServerThreadsPerModel is {len(threads)}.")
    if others := devices[1:]:
        implied.not_tested.append(f"{', '.join(others)}, which the config also uses. --device tests one of them.")
    chosen = DeviceType.parse(devices[0])
    device = next(iter(chosen.names), wanted)
    if chosen.mode:
        implied.warnings.append(f"The config's device {chosen.text} can fall back silently; only {device} is tested.")
    implied.changes["device"] = device
    _openvino_options(config, device[:3], _precision(config, device[:3], wants_fp32) or chosen.precision, implied)
    return devices


def _other_provider(config: Values, provider: str, implied: Implied) -> None:
    if provider not in KATAGO_PROVIDERS:
        raise InputError(f"In the config, onnxProvider must be openvino or one of: {', '.join(KATAGO_PROVIDERS)}.")
    name = KATAGO_PROVIDERS[provider]
    implied.changes |= {"device": device_of(name), "runtime": "onnxruntime", "provider": name}
    if idle := [key for key in config.values if key.startswith("onnxOpenVINO")]:
        implied.warnings.append(f"With onnxProvider = {provider}, these keys do nothing: {', '.join(idle)}.")
    _wants_fp32(config, implied)


def _device_index(config: Values, thread: int) -> int:
    suffixes = f"Model0Thread{thread}", "Model0", f"Thread{thread}", ""
    names = "onnxDeviceToUse", "onnxGpuToUse", "deviceToUse", "gpuToUse"
    return max(0, config.number(-1, 64, *(name + suffix for suffix in suffixes for name in names)) or 0)


def _openvino_device(config: Values, thread: int, default: str) -> str:
    device = config.text(f"onnxOpenVINODeviceTypeThread{thread}", "onnxOpenVINODeviceType") or default
    index = _device_index(config, thread)
    return f"{device}.{index}" if index and not re.search("[.:]", device) else device


def _wants_fp32(config: Values, implied: Implied) -> bool:
    half = config.enabled("onnxUseFP16-0", "useFP16-0", "onnxUseFP16", "useFP16")
    if half:
        implied.warnings.append("KataGo's ONNX backend refuses useFP16 = true. Delete that line.")
    return half is False


def _option(config: Values, kind: str, name: str) -> str:
    return config.text(f"onnxOpenVINODeviceConfig_{kind}_{name}", f"onnxOpenVINO{name}") or ""


def _precision(config: Values, kind: str, wants_fp32: bool) -> str:
    return _option(config, kind, "Precision") or ("FP32" if wants_fp32 else "")


def _streams(config: Values, kind: str) -> int | None:
    """The provider reads the digits at the start. If there are none, KataGo tries again without the key."""
    number = re.match(r"[-+]?[0-9]{1,9}", _option(config, kind, "NumStreams"))
    return max(1, int(number[0])) if number else None


def _openvino_options(config: Values, kind: str, precision: str, implied: Implied) -> None:
    if (streams := _streams(config, kind)) and kind != "NPU":
        implied.changes["NUM_STREAMS"] = str(streams)
    if own := config.first(f"onnxOpenVINODeviceConfig_{kind}_Precision"):
        implied.program = replace(implied.program, keys={**implied.program.keys, "onnxOpenVINOPrecision": [own]})
    if precision.upper() == "ACCURACY":
        implied.changes["EXECUTION_MODE_HINT"] = "ACCURACY"
    elif precision.upper() == "FP32" and kind != "NPU":
        implied.changes["INFERENCE_PRECISION_HINT"] = "f32"
    if _option(config, kind, "CacheDir"):
        implied.notes.append("The config's cache folder was bypassed. If only KataGo fails, empty that folder.")
    elif implied.program.build == builds.PR_1171:
        implied.notes.append("This KataGo's cache was bypassed. If only KataGo fails, empty its folder openvino_cache.")
    if text := config.text("onnxOpenVINOLoadConfig"):
        try:
            properties = msgspec.json.decode(text, type=_LoadConfig).get(kind, {})
        except msgspec.DecodeError:
            example = '{"NPU": {"NPU_TILES": "1"}}'
            raise InputError(f"In the config, onnxOpenVINOLoadConfig must be JSON, such as {example}.") from None
        implied.changes |= {key.upper(): spell_value(value) for key, value in properties.items()}


def _is_at_largest(config: Values, subcommand: str) -> bool:
    return subcommand == "analysis" or (subcommand == "gtp" and bool(config.flag("gtpForceMaxNNSize")))


def _board(config: Values, subcommand: str, implied: Implied) -> None:
    defaults = [config.number(2, MAX_BOARD, f"defaultBoard{axis}Size", "defaultBoardSize") or 0 for axis in "XY"]
    if _is_at_largest(config, subcommand) or not all(defaults):  # KataGo ignores one side without the other
        defaults = [0, 0]
    elif subcommand == "benchmark":  # its games are on square boards
        defaults = [max(defaults)] * 2
    either = "maxBoardSizeForNNBuffer0", "maxBoardSizeForNNBuffer"
    sides = [
        config.number(2, MAX_BOARD, f"maxBoard{axis}SizeForNNBuffer0", f"maxBoard{axis}SizeForNNBuffer", *either)
        or default
        for axis, default in zip("XY", defaults, strict=True)
    ]
    if any(sides):
        implied.changes["board"] = tuple(side or 19 for side in sides)


def _graph(config: Values, subcommand: str, device: str, implied: Implied) -> None:
    exact = config.flag("requireMaxBoardSize0", "requireMaxBoardSize")
    if implied.program.build in builds.BOTH_1171:
        exact = bool(config.flag("onnxOpenVINONPUExactBoard")) and "NPU" in device
    if implied.program.build == builds.EARLY_1171:
        implied.not_tested.append("This KataGo's very graph: builds from before August 2026 spell it another way.")
    implied.changes["masked"] = _is_at_largest(config, subcommand) if exact is None else not exact
    if (skip := config.flag("onnxSkipScale8")) is not None:
        implied.changes["scale8"] = not skip
    if (nhwc := config.flag("onnxTransformerNHWC")) is not None:
        implied.changes["nhwc"] = nhwc


def _search_threads(config: Values, subcommand: str) -> int | None:
    """Returns how many positions can wait at once, if the config says."""
    each = config.number(1, MAX_BATCH, "numSearchThreads0", "numSearchThreadsPerAnalysisThread", "numSearchThreads")
    searches = config.number(1, 2**14, "numAnalysisThreads") if subcommand == "analysis" else 1
    return each * searches if each and searches and subcommand != "benchmark" else None


def _batch(config: Values, subcommand: str, devices: list[str], implied: Implied) -> None:
    build, stated = implied.program.build, config.number(1, MAX_BATCH, "nnMaxBatchSize")
    if stated and subcommand == "benchmark":
        implied.warnings.append("`katago benchmark` ignores nnMaxBatchSize; it has -fixed-batch-size for that.")
        stated = None
    elif not stated and subcommand == "analysis":
        implied.warnings.append("The config has no nnMaxBatchSize, and `katago analysis` does not start without it.")
    threads = _search_threads(config, subcommand)
    if (would_pad := config.enabled("onnxPadBatch")) is None:
        would_pad = "NPU" in devices[0] or devices[0].startswith("directml")
    waiting = _BENCHMARK_THREADS if subcommand == "benchmark" else threads or 1
    padded = stated or min(padded_batch(waiting, len(devices)), MAX_BATCH)

    if would_pad and build == builds.RELEASED:
        implied.changes["batch"] = padded
        least = _LEAST_PADDED if subcommand == "benchmark" else padded  # it goes on to other numbers of threads
        implied.program = replace(implied.program, least_batch=least, most_batch=padded)
    elif would_pad and build is None:
        if stated:
            implied.changes["batch"] = stated
        else:
            implied.notes.append(
                f"Batch 1 was assumed. KataGo 1.18 pads to {padded}: --app or --batch {padded} tests that."
            )
    else:  # a batch is whatever is waiting
        most = min(filter(None, (stated, threads)), default=None)
        most = most and min(most, MAX_BATCH)
        implied.program = replace(implied.program, least_batch=1, most_batch=most)
        if stated:
            implied.changes["batch"] = most
