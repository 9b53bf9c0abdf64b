"""ONNX Runtime's WebGPU provider, on a GPU or on a software adapter."""

import os
import re
from collections.abc import Sequence
from typing import Any

import onnxruntime as ort
import onnxruntime_probe
from channel import Unavailable, send
from onnxruntime_probe import TINY_MODEL, captured_log

PROVIDER = "WebGpuExecutionProvider"
_IS_BUILT_IN = PROVIDER in ort.get_available_providers()
_NO_ADAPTER = re.compile(r"No supported adapters|Failed to get a WebGPU adapter|No available adapters")
_SOFTWARE = re.compile(r"llvmpipe|lavapipe|swiftshader|basic render", re.I)
_SHADER_ERROR = re.compile(r"Error while parsing WGSL: (?::\d+:\d+ )?(?:error: )?(.+)")
_SHADER = re.compile(r'ShaderModule(?:Descriptor)? "+([^"]+)"')

os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")  # it counts only where there is no GPU
os.environ["VK_LOADER_DEBUG"] = "driver"  # nothing else names the adapter that Vulkan chose


def describe() -> dict[str, Any]:
    request = {"provider": PROVIDER, "device": "GPU", "properties": {}, "model": TINY_MODEL}
    Session(request)
    return onnxruntime_probe.describe()


class Session(onnxruntime_probe.Session):
    knows_when_missing = True
    _first: Any = None  # a session that holds the adapter for as long as the process lives
    _adapters: Sequence[str] = ()  # it is one of these

    def providers(self, options: Any, request: dict[str, Any]) -> list[Any] | None:
        # Without full validation, a shader that does not compile is blamed on a later node.
        checks = {} if (request.get("timing") or {}).get("as_deployed") else {"validationMode": "full"}
        return self.choose(options, checks | request["properties"])

    def is_plugin(self) -> bool:
        return not _IS_BUILT_IN and super().is_plugin()

    def create(self, allows_cpu: bool, model: str | bytes | None = None, log_level: int | None = None) -> Any:
        if Session._first is None:
            self._open_adapter()
        if model is None:
            plugin = self.plugin_devices()[0].ep_metadata.get("version") if self.is_plugin() else None
            is_software = bool(self._adapters) and all(map(_SOFTWARE.search, self._adapters))
            send(info={"adapter": " or ".join(self._adapters), "software": is_software, "plugin": plugin})
        return super().create(allows_cpu, model, log_level)

    def reason(self, name: str, operator: str, log: str) -> str:
        is_named = name in self.request["properties"].get("forceCpuNodeNames", "").splitlines()
        return "forceCpuNodeNames names it" if is_named else super().reason(name, operator, log)

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        try:
            return super().run(inputs)
        except Exception as error:
            if not (own := _SHADER_ERROR.search(str(error))):
                raise
            shader = _SHADER.search(str(error))
            subject = f"the {shader[1]} shader" if shader else "a shader"
            raise RuntimeError(f"{error}\nError while parsing WGSL, in {subject}: {own[1]}") from None

    def _open_adapter(self) -> None:
        try:
            with captured_log() as lines:
                Session._first = super().create(allows_cpu=True, model=TINY_MODEL)
        except Exception as error:
            if found := _NO_ADAPTER.search(str(error)):
                raise Unavailable(f"WebGPU finds no adapter: {found[0]}") from None
            raise
        chosen = re.findall(r'Using "(.+?)" with driver', "\n".join(lines))
        # Dawn picks its own adapter, whichever device the session was given, and only Vulkan's loader tells which.
        listed = self.plugin_devices() if self.is_plugin() else []
        names = dict.fromkeys(filter(None, (found.device.metadata.get("Description") for found in listed)))
        Session._adapters = chosen[-1:] or list(names)
