"""ONNX Runtime, with the OpenVINO provider built in (legacy), as a plugin, or any other provider."""

import functools
import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import Any

import onnxruntime as ort
from channel import Unavailable, send, unless_missing

OPENVINO = "OpenVINOExecutionProvider"
CPU = "CPUExecutionProvider"

ort.disable_telemetry_events()
_LEGACY = OPENVINO in ort.get_available_providers()
if _LEGACY and sys.platform == "win32":
    # The wheel's own helper looks only in site-packages, and would miss the release that it was built on.
    _spec = importlib.util.find_spec("openvino")
    if not (_spec and _spec.origin):
        raise Unavailable("The legacy OpenVINO provider needs the openvino package")
    _libraries = str(Path(_spec.origin).with_name("libs"))
    os.environ["PATH"] = _libraries + os.pathsep + os.environ["PATH"]
    os.add_dll_directory(_libraries)


@functools.cache
def _plugin_devices(offline: bool) -> list[Any]:
    if importlib.util.find_spec("onnxruntime_ep_openvino") is None:
        return []
    library = importlib.import_module("onnxruntime_ep_openvino").get_library_path()
    # The suffix makes the plugin offer NPUs that are not there, to compile for.
    ort.register_execution_provider_library("openvino.virtual" if offline else "openvino", library)
    return [device for device in ort.get_ep_devices() if device.ep_name == OPENVINO]


def describe() -> dict[str, Any]:
    devices = {} if _LEGACY else {d.ep_metadata.get("ov_device"): d.ep_metadata for d in _plugin_devices(False)}
    return {"onnxruntime": ort.__version__, "providers": ort.get_available_providers(), "devices": devices}


class Session:
    def __init__(self, request: dict[str, Any]) -> None:
        provider = request["provider"] or OPENVINO
        send(info={"onnxruntime": ort.__version__, "provider": provider})
        options = ort.SessionOptions()
        if request.get("literal"):  # each node as written, and in that order, so values are freed early
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        if provider != CPU:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if provider == "DmlExecutionProvider":
            options.enable_mem_pattern = False
        providers = None
        if provider != OPENVINO:
            providers = [_other_provider(provider, request)]
        elif _LEGACY:
            providers = [(OPENVINO, _legacy_options(request))]
        else:
            options.add_provider_for_devices([_plugin_device(request)], {"load_config": _config(request)})
        send(stage="compile")
        with unless_missing():
            self.session = ort.InferenceSession(request["model"], options, providers, enable_fallback=False)
        if provider not in self.session.get_providers():
            raise Unavailable(f"ONNX Runtime could not load {provider}, and would have used the CPU")
        send(info={"EXECUTION_DEVICES": request["device"]})

    def load(self) -> None:
        """ONNX Runtime loads as it creates the session."""

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        names = [port.name for port in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, inputs), strict=True))


def _config(request: dict[str, Any]) -> str:
    kind = request["device"].split(".")[0]
    properties = dict(request["properties"])
    if request["cache"]:
        properties["CACHE_DIR"] = request["cache"]
    elif kind == "NPU" and not request["platform"]:
        properties.setdefault("NPU_BYPASS_UMD_CACHING", "YES")
    return json.dumps({kind: properties})


def _other_provider(provider: str, request: dict[str, Any]) -> tuple[str, dict[str, str]]:
    if provider not in ort.get_available_providers():
        raise Unavailable(f"ONNX Runtime has no {provider}; it has {', '.join(ort.get_available_providers())}")
    return provider, request["properties"]


def _legacy_options(request: dict[str, Any]) -> dict[str, str]:
    if request["platform"]:
        raise Unavailable("Plugin compiler is absent: the legacy OpenVINO provider cannot compile offline")
    if request["device"].startswith("NPU"):  # this provider asks for DRIVER unless told otherwise
        compiler = request["properties"].get("NPU_COMPILER_TYPE", "DRIVER")
        os.environ["ORT_OPENVINO_NPU_COMPILER_TYPE"] = compiler
        send(info={"NPU_COMPILER_TYPE": compiler})
    return {"device_type": request["device"], "load_config": _config(request)}


def _plugin_device(request: dict[str, Any]) -> Any:
    platform = request["platform"]
    key, wanted = ("npu_platform", platform) if platform else ("ov_device", request["device"])
    devices = _plugin_devices(bool(platform))
    offered = [device.ep_metadata.get(key, "") for device in devices]
    for device, name in zip(devices, offered, strict=True):
        if wanted in (name, name.split(".")[0]):
            send(
                info={
                    "plugin": device.ep_metadata.get("version"),
                    "DEVICE_ARCHITECTURE": device.ep_metadata.get("npu_platform"),
                }
            )
            return device
    raise Unavailable(f"The OpenVINO provider offers no {wanted}; it offers {', '.join(offered) or 'nothing'}")
