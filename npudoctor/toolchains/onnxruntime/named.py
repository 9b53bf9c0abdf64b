"""The toolchain of a provider that comes in a wheel of ONNX Runtime's own, such as CUDA's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from npudoctor.core.remedies import Remedy, Skipped
from npudoctor.core.target import NamedTarget, Target
from npudoctor.core.toolchain import Describe, option_values
from npudoctor.host.facts import Check, Hardware
from npudoctor.loader.plan import Where
from npudoctor.supervisor.outcome import Outcome
from npudoctor.toolchains.onnxruntime import nvidia
from npudoctor.toolchains.onnxruntime.providers import PROVIDERS, Provider
from npudoctor.toolchains.onnxruntime.toolchain import OnnxRuntime


class NamedProvider(OnnxRuntime):
    def __init__(self, provider: Provider) -> None:
        self._provider, self.package = provider, provider.package

    def claims(self, runtime: str, provider: str | None) -> bool:
        return (runtime, provider) == (self.runtime, self._provider.name)

    def named_targets(self) -> Sequence[NamedTarget]:
        found = self._provider
        return [NamedTarget(found.target, found.description, Target(self, "GPU", provider=found.name))]

    def where(self, target: Target) -> Where:
        companions = ["CUDAExecutionProvider"] if self._provider.target == "tensorrt" else []
        return super().where(target) | {"companions": companions}

    def remedies(self, target: Target, failure: Outcome, may_download: bool) -> Iterable[Remedy | Skipped]:
        yield from option_values(target, self._provider.options, "provider option")
        yield from super().remedies(target, failure, may_download)

    def hardware(self, target: Target) -> Hardware:
        gpus = nvidia.gpu_hardware() if self._provider.target in ("cuda", "tensorrt") else Hardware()
        return replace(gpus, checks=[*gpus.checks, *super().hardware(target).checks])

    def environment(self, describe: Describe) -> list[Check]:
        return list(nvidia.gpu_hardware().checks) if self._provider.target == "cuda" else []

    def if_unavailable(self, target: Target) -> Sequence[str]:
        found = self._provider
        return [
            f"It needs {found.system}, and the package {found.package}. "
            f"--release {found.package}==VERSION fetches that into a folder of its own."
        ]


NAMED_PROVIDERS = [NamedProvider(provider) for provider in PROVIDERS]
