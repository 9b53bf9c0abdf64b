"""Opens a part in its runtime, as it was verified. A runtime is imported only when a part needs it."""

import contextlib
import functools
import importlib
import importlib.util
import json
import locale
import os
import sys
import threading
from pathlib import Path
from typing import Any

from npudoctor.loader.plan import Arrays, Call, Where

CPU = Where(runtime="onnxruntime", provider="CPUExecutionProvider")
_OPENVINO_PROVIDER = "OpenVINOExecutionProvider"


def open_part(path: Path, outputs: list[str], where: Where, cache: Path | None) -> Call:
    """Compiles the part, or takes what an earlier run compiled from the folder `cache`."""
    os.environ.update(where.get("environment", {}))
    if where["runtime"] == "openvino":
        return _open_in_openvino(path, outputs, where, cache)
    if where["runtime"] != "onnxruntime":
        raise RuntimeError(f"This script cannot open a part in {where['runtime']}. It can with load(cpu_only=True).")
    session = open_session(path, where, cache)
    return lambda feed: dict(zip(outputs, session.run(outputs, feed), strict=True))


def open_session(path: Path, where: Where, cache: Path | None = None) -> Any:
    runtime, provider = _onnxruntime(), where["provider"]
    settings = runtime.SessionOptions()
    level = where.get("optimization", "all").upper()
    level = level if level == "DISABLE_ALL" else f"ENABLE_{level}"
    settings.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, f"ORT_{level}")
    settings.enable_mem_pattern = provider != "DmlExecutionProvider"
    options = _with_cache(where, cache)
    if provider == _OPENVINO_PROVIDER:
        options = {"load_config": json.dumps({where["device"].split(".")[0]: options})}
    if cache and provider == "QNNExecutionProvider":
        path = _compiled_context(path, settings, cache)

    providers: list[Any] | None = None
    if _is_plugin(where):
        settings.add_provider_for_devices([_plugin_device(where)], options)
    elif provider not in runtime.get_available_providers():
        raise RuntimeError(f"This ONNX Runtime has no {provider}. Install it, or use load(cpu_only=True).")
    else:
        if provider == _OPENVINO_PROVIDER:
            options["device_type"] = where["device"]
        providers = [(provider, options), *where.get("companions", [])]
        if "CUDAExecutionProvider" in (provider, *where.get("companions", [])) and hasattr(runtime, "preload_dlls"):
            runtime.preload_dlls()  # finds the libraries that pip installed
    disabled = set(where.get("disabled_optimizers", []))
    session = runtime.InferenceSession(path, settings, providers, enable_fallback=False, disabled_optimizers=disabled)
    session.disable_fallback()
    if provider not in session.get_providers():
        raise RuntimeError(f"ONNX Runtime could not load {provider}, and would have used the CPU.")
    return session


def _open_in_openvino(path: Path, outputs: list[str], where: Where, cache: Path | None) -> Call:
    core = _openvino()
    model = str(path) if cache else core.read_model(str(path))  # by its path, a cached model need not even be read
    compiled = core.compile_model(model, where["device"], _with_cache(where, cache))
    request, lock = compiled.create_infer_request(), threading.Lock()
    read = {name for port in compiled.inputs for name in port.get_names()}  # it drops an input that nothing reads

    def run(feed: Arrays) -> Arrays:
        with lock:
            results = request.infer({name: array for name, array in feed.items() if name in read})
        named = {name: array for port, array in results.items() for name in port.get_names()}
        return {name: named[name] for name in outputs}

    return run


def _with_cache(where: Where, cache: Path | None) -> dict[str, str]:
    option = where.get("cache_option")
    return ({option: str(cache)} if option and cache else {}) | where.get("options", {})


def _compiled_context(path: Path, settings: Any, cache: Path) -> Path:
    """Qualcomm's provider has no cache, but can save a compiled model to be opened in the part's place."""
    context = cache / f"{path.stem}-{path.stat().st_mtime_ns}-{_onnxruntime().__version__}.onnx"
    if context.exists():
        return context
    for key, value in (("enable", "1"), ("embed_mode", "1"), ("file_path", str(context))):
        settings.add_session_config_entry(f"ep.context_{key}", value)
    return path


def _is_plugin(where: Where) -> bool:
    return "plugin" in where and importlib.util.find_spec(where["plugin"]) is not None


def _plugin_device(where: Where) -> Any:
    provider, wanted = where["provider"], where["device"]
    devices = _plugin_devices(provider, where["plugin"])
    if provider == _OPENVINO_PROVIDER:
        names = [device.ep_metadata.get("ov_device", "") for device in devices]
        devices = [device for device, name in zip(devices, names, strict=True) if wanted in (name, name.split(".")[0])]
    if not devices:
        raise RuntimeError(f"{provider} finds no {wanted} here. load(cpu_only=True) needs none.")
    return min(devices, key=lambda found: found.device.type.name != wanted.split(".")[0])


@functools.cache
def _plugin_devices(provider: str, module: str) -> list[Any]:
    runtime = _onnxruntime()
    if not any(device.ep_name == provider for device in runtime.get_ep_devices()):
        runtime.register_execution_provider_library(provider, importlib.import_module(module).get_library_path())
    return [device for device in runtime.get_ep_devices() if device.ep_name == provider]


@functools.cache
def _onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


@functools.cache
def _openvino() -> Any:
    if sys.platform == "win32":  # or OpenVINO loses its NPU compiler in a folder whose name is not ASCII
        with contextlib.suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, ".UTF-8")
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # it would send telemetry
    import openvino

    return openvino.Core()
