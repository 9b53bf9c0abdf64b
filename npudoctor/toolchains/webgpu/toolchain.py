"""ONNX Runtime's WebGPU provider, on any GPU or on software Vulkan."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from npudoctor.core import packages
from npudoctor.core.remedies import Remedy, Skipped
from npudoctor.core.target import NamedTarget, Target
from npudoctor.core.toolchain import Describe, option_values
from npudoctor.host.facts import Check
from npudoctor.host.gpus import may_have_gpu
from npudoctor.supervisor.outcome import Outcome
from npudoctor.toolchains.onnxruntime.plugin import PluginProvider
from npudoctor.toolchains.webgpu.profiling import BUILT_IN, WebGpuProfiler

if TYPE_CHECKING:
    from npudoctor.numerics.accuracy import Precision

_OPTIONS = {"preferredLayout": ["NCHW"], "enableInt64": ["1"], "storageBufferCacheMode": ["disabled"]}
_SOFTWARE_VULKAN = (
    "On Linux it needs the Vulkan loader (libvulkan1) and the GPU's Vulkan driver. With no GPU, install "
    "conda-forge's mesa-lavapipe, and point VK_DRIVER_FILES at its share/vulkan/icd.d/lvp_icd.x86_64.json."
)


class WebGpu(WebGpuProfiler, PluginProvider):
    title = "WebGPU provider"
    provider = "WebGpuExecutionProvider"
    package = "onnxruntime-ep-webgpu"
    tested_release = "0.4.0"
    probe = "webgpu"
    folders = (Path(__file__).parent, *PluginProvider.folders)

    def is_installed(self) -> bool:
        return super().is_installed() or bool(packages.installed(BUILT_IN))

    def requirements(self, target: Target) -> list[str]:
        if BUILT_IN in target.releases:
            return packages.not_installed([f"{BUILT_IN}=={target.releases[BUILT_IN]}"])
        return super().requirements(target)

    def named_targets(self) -> Sequence[NamedTarget]:
        return [NamedTarget("webgpu", "Any GPU, through WebGPU", self._target())]

    def label(self, target: Target) -> str:
        return "WebGPU"

    def uses_hardware(self, target: Target) -> bool:
        return may_have_gpu()

    def leave_to_cpu(self, target: Target) -> str | None:
        return "forceCpuNodeNames"

    def remedies(self, target: Target, failure: Outcome, may_download: bool) -> Iterable[Remedy | Skipped]:
        yield from option_values(target, _OPTIONS, "provider option")
        yield from super().remedies(target, failure, may_download)

    def precision(self, target: Target, outcome: Outcome) -> "Precision":
        return "f32"  # it computes in the model's own types

    def implementation(self, target: Target) -> str:
        return "onnxruntime"  # its reader, optimizer and shape inference are shared with the CPU's

    def ran_on(self, target: Target, outcome: Outcome) -> dict[str, str]:
        return super().ran_on(target, outcome) | ({"device": _adapter(outcome)} if "adapter" in outcome.info else {})

    def not_tested(self, target: Target, outcome: Outcome) -> Sequence[str]:
        if outcome.info.get("software"):
            return ["A real GPU and its driver: a software adapter ran the shaders, so speeds say nothing."]
        return ["Other GPUs: each one's driver compiles the shaders anew."]

    def owner(self, target: Target, failure: Outcome, fails_elsewhere: bool) -> str:
        if "Error while parsing WGSL" in failure.reason:
            return "ONNX Runtime's WebGPU provider: a shader that it wrote is refused before any driver sees it"
        return "ONNX Runtime's WebGPU provider, or the adapter's driver; no trial told them apart"

    def environment(self, describe: Describe) -> list[Check]:
        if self.downloads(self._target()):
            return []
        if (outcome := describe(self._target())).passed:
            return [Check("WebGPU", "ok", _adapter(outcome))]
        return [Check("WebGPU", "warning", outcome.reason or outcome.status, *self.if_unavailable(self._target()))]

    def lacks(self, target: Target, describe: Describe) -> str | None:
        outcome = describe(target)
        return None if outcome.passed else " ".join([f"{outcome.reason}.", *self.if_unavailable(target)])

    def if_unavailable(self, target: Target) -> Sequence[str]:
        return [_SOFTWARE_VULKAN if sys.platform == "linux" else "It needs a GPU with a current driver."]

    def _target(self) -> Target:
        return Target(self, "GPU", provider=self.provider)


def _adapter(outcome: Outcome) -> str:
    name = outcome.info.get("adapter") or "an adapter that gave no name"
    return f"{name}, a software adapter" if outcome.info.get("software") else str(name)


WEBGPU = WebGpu()
