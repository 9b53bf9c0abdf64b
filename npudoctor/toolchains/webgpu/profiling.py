"""WebGPU's plugin hands no timestamps to ONNX Runtime's profiler. The wheel that has the provider built in does."""

from collections.abc import Sequence
from dataclasses import replace

from npudoctor.core.target import Target
from npudoctor.core.trial import Trial
from npudoctor.toolchains.onnxruntime.profiling import RuntimeProfiler

BUILT_IN, _TESTED_BUILT_IN = "onnxruntime-webgpu", "1.27.0"  # a whole ONNX Runtime


class WebGpuProfiler(RuntimeProfiler):
    def profiled_on(self, target: Target) -> Sequence[Target]:
        return [target, replace(target, releases={BUILT_IN: _TESTED_BUILT_IN})]

    def profile_notes(self, target: Target, profiled_on: Target, trial: Trial) -> Sequence[str]:
        if profiled_on == target:
            return []
        return [
            f"The WebGPU plugin does not time its shaders, so the profile is of {BUILT_IN} {_TESTED_BUILT_IN}, "
            "whose shaders may differ."
        ]
