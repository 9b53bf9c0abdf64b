"""The properties, platforms and devices to try after a failure in OpenVINO."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from npudoctor.core.remedies import MoveTo, Remedy, SetOption, Skipped
from npudoctor.core.target import Target
from npudoctor.core.toolchain import option_values
from npudoctor.supervisor.outcome import Outcome
from npudoctor.toolchains.onnxruntime.toolchain import to_cpu_provider
from npudoctor.toolchains.openvino.platforms import PLATFORMS, platform_name

COMPILER = "NPU_COMPILER_TYPE"
_GENERATIONS = ("3720", "4000", "5010")
_NOUN = "OpenVINO property"


def is_npu(target: Target) -> bool:
    return target.device.startswith("NPU")


def properties(target: Target, failure: Outcome, compiler: str | None) -> Iterator[Remedy | Skipped]:
    if not is_npu(target):
        yield from option_values(target, {"PERFORMANCE_HINT": ["THROUGHPUT"]}, _NOUN)
        if failure.info.get("INFERENCE_PRECISION_HINT") != "f32":
            yield from option_values(target, {"INFERENCE_PRECISION_HINT": ["f32"]}, _NOUN)
        return
    one_tile = failure.info.get("NPU_MAX_TILES") == "1" or target.platform == PLATFORMS["wildcat-lake"]
    yield from option_values(target, {"NPU_TILES": ["1"] if one_tile else ["1", "2"]}, _NOUN)
    yield from _compilers(target, compiler)
    others = {
        "NPU_COMPILATION_MODE_PARAMS": ["optimization-level=0", "optimization-level=2"],
        "PERFORMANCE_HINT": ["THROUGHPUT"],
        "COMPILATION_NUM_THREADS": ["1"],
        "EXECUTION_MODE_HINT": ["ACCURACY"],  # the NPU has no FP32
    }
    yield from option_values(target, others, _NOUN)


def _compilers(target: Target, used: str | None) -> Iterator[Remedy | Skipped]:
    if target.platform:
        yield Skipped(f"{COMPILER}=DRIVER", "the driver's compiler needs an NPU", unavailable=True)
        return
    yield from (SetOption(COMPILER, kind, _NOUN) for kind in ("DRIVER", "PLUGIN") if kind != used)


def generations(target: Target, failure: Outcome, can_run: Callable[[Target], bool]) -> Iterator[Remedy | Skipped]:
    if not is_npu(target):
        return
    if failure.stage not in ("read", "compile"):
        yield Skipped("other NPU generations", "offline, only a compile can be tested")
        return
    if not can_run(offline(target, _GENERATIONS[0])):
        yield Skipped(
            "other NPU generations", "this release's offline compiler is not at hand; see `npudoctor targets`"
        )
        return
    for code in _GENERATIONS:
        if code != target.platform:
            yield MoveTo(f"{platform_name(code)}, offline", offline(target, code), {"platform": code}, informs=True)


def offline(target: Target, platform: str) -> Target:
    options = {key: value for key, value in target.options.items() if key != COMPILER}
    return replace(target, platform=platform, options=options)


def devices(target: Target) -> Iterator[Remedy]:
    def move_to(device: str) -> MoveTo:
        moved = replace(target, device=device, platform=None, options={})
        changes = {"device": device, "platform": None}
        return MoveTo(f"the {device}", moved, changes, f"run it on the {device}", leaves_device=True)

    if is_npu(target):
        yield move_to("GPU")
    if target.device != "CPU":
        yield move_to("CPU")
    yield to_cpu_provider("ONNX Runtime's own CPU provider")
