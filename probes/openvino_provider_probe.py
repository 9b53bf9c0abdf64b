"""ONNX Runtime's OpenVINO provider, built in (legacy) or as a plugin."""

import functools
import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import Any

import onnxruntime as ort
import onnxruntime_probe
import openvino_offline
from channel import Unavailable, send
from openvino_errors import unless_missing

OPENVINO = "OpenVINOExecutionProvider"
# The plugin lists a real device's read-only properties.
_DEVICE_FACTS = ("FULL_DEVICE_NAME", "DEVICE_ARCHITECTURE", "NPU_DRIVER_VERSION", "NPU_MAX_TILES", "GPU_DRIVER_VERSION")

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
    return onnxruntime_probe.describe() | {"devices": devices}


class Session(onnxruntime_probe.Session):
    knows_when_missing = True

    def __init__(self, request: dict[str, Any]) -> None:
        if request["platform"]:
            openvino_offline.hide_the_npu()
        with unless_missing():
            super().__init__(request | {"provider": OPENVINO})

    def providers(self, options: Any, request: dict[str, Any]) -> list[Any] | None:
        if _LEGACY:
            return [(OPENVINO, _legacy_options(request))]
        options.add_provider_for_devices([_plugin_device(request)], {"load_config": _config(request)})
        return None


def _config(request: dict[str, Any]) -> str:
    kind = request["device"].split(".")[0]
    properties = (openvino_offline.PROPERTIES if request["platform"] else {}) | request["properties"]
    if request["cache"]:
        properties["CACHE_DIR"] = request["cache"]
    elif kind == "NPU" and not request["platform"]:
        properties.setdefault("NPU_BYPASS_UMD_CACHING", "YES")
    return json.dumps({kind: properties})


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
    if platform:
        npus = (device.ep_metadata for device in devices if device.ep_metadata.get("ov_device", "").startswith("NPU"))
        openvino_offline.tell_if_still_there(any(key not in npu for npu in npus))  # only virtual ones name a platform
    offered = [device.ep_metadata.get(key, "") for device in devices]
    for device, name in zip(devices, offered, strict=True):
        if wanted in (name, name.split(".")[0]):
            facts = {key: device.ep_metadata[key] for key in _DEVICE_FACTS if key in device.ep_metadata}
            send(info={"plugin": device.ep_metadata.get("version"), **facts})
            return device
    raise Unavailable(f"The OpenVINO provider offers no {wanted}; it offers {', '.join(offered) or 'nothing'}")
