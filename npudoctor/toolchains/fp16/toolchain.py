"""An NPU's arithmetic, emulated on the CPU. ONNX Runtime only reads the model; the next stage is the emulation."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npudoctor.core.probing import PythonToolchain
from npudoctor.core.target import NamedTarget, Reach, Target
from npudoctor.errors import InputError
from npudoctor.loader.plan import Where
from npudoctor.supervisor.outcome import Outcome
from npudoctor.toolchains.onnxruntime.providers import CPU_PROVIDER
from npudoctor.toolchains.onnxruntime.toolchain import ONNX_RUNTIME, OPTIMIZATION_LEVEL

if TYPE_CHECKING:
    from npudoctor.numerics.accuracy import Precision

_CPU = Target(ONNX_RUNTIME, "CPU", provider=CPU_PROVIDER, options={OPTIMIZATION_LEVEL: "disable_all"})


class Fp16(PythonToolchain):
    runtime = "fp16"
    title = "ONNX Runtime"
    probe = "onnxruntime"
    folders: Sequence[Path] = ONNX_RUNTIME.folders

    def named_targets(self) -> Sequence[NamedTarget]:
        return [NamedTarget("fp16", "An NPU's arithmetic, emulated on the CPU", Target(self, "CPU"))]

    def checked(self, target: Target) -> Target:
        if target.platform or target.options:
            raise InputError("--target fp16 follows no one compiler, so it takes neither --platform nor --set.")
        return target

    def label(self, target: Target) -> str:
        return "the CPU"

    def reach(self, target: Target) -> Reach:
        return "emulate"

    def request(self, target: Target, cache: str) -> dict[str, Any]:
        return ONNX_RUNTIME.request(replace(_CPU, cache=target.cache), cache)

    def where(self, target: Target) -> Where:
        return ONNX_RUNTIME.where(_CPU)

    def precision(self, target: Target, outcome: Outcome) -> "Precision":
        return "f16"

    def ran_on(self, target: Target, outcome: Outcome) -> dict[str, str]:
        return ONNX_RUNTIME.ran_on(_CPU, outcome)

    def owner(self, target: Target, failure: Outcome, fails_elsewhere: bool) -> str:
        return ONNX_RUNTIME.owner(_CPU, failure, fails_elsewhere)


FP16 = Fp16()
