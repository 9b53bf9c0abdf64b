"""The registry of toolchains. The first that claims a runtime and a provider gets them."""

from npudoctor.core.target import NamedTarget, Toolchain
from npudoctor.errors import InputError
from npudoctor.toolchains.browser.toolchain import BROWSER
from npudoctor.toolchains.fp16.toolchain import FP16
from npudoctor.toolchains.onnxruntime.named import NAMED_PROVIDERS
from npudoctor.toolchains.onnxruntime.providers import device_of
from npudoctor.toolchains.onnxruntime.toolchain import ONNX_RUNTIME
from npudoctor.toolchains.openvino.toolchain import OPENVINO, OPENVINO_PROVIDER
from npudoctor.toolchains.qualcomm.toolchain import QUALCOMM
from npudoctor.toolchains.webgpu.toolchain import WEBGPU

TOOLCHAINS: list[Toolchain] = [
    OPENVINO,
    OPENVINO_PROVIDER,
    QUALCOMM,
    WEBGPU,
    BROWSER,
    *NAMED_PROVIDERS,
    ONNX_RUNTIME,
    FP16,
]


def register(toolchain: Toolchain) -> None:
    """Adds a toolchain, ahead of those that claim any provider."""
    TOOLCHAINS.insert(0, toolchain)


def for_runtime(runtime: str, provider: str | None) -> Toolchain:
    for toolchain in TOOLCHAINS:
        if toolchain.claims(runtime, provider):
            return toolchain
    known = ", ".join(dict.fromkeys(toolchain.runtime for toolchain in TOOLCHAINS))
    raise InputError(f"Unknown runtime {runtime!r}. Use one of: {known}.")


def named_targets() -> list[NamedTarget]:
    """Returns each name once. A later toolchain takes a name over, as the one for this machine's NPU does."""
    return list({entry.name: entry for toolchain in TOOLCHAINS for entry in toolchain.named_targets()}.values())


def device_for(provider: str) -> str:
    """Returns the kind of device that one of ONNX Runtime's providers runs on."""
    targets = (entry.target for entry in named_targets())
    return next((target.device for target in targets if target.provider == provider), device_of(provider))


def named(name: str) -> NamedTarget:
    entries = {entry.name: entry for entry in named_targets()}
    if entry := entries.get(name.strip().lower().replace(" ", "-").replace("_", "-")):
        return entry
    raise InputError(f"Unknown target {name!r}. Use one of: {', '.join(entries)}.")
