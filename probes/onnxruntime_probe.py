"""ONNX Runtime, with any provider. The probe of a plugin that needs more overrides the methods of `Session`."""

import contextlib
import functools
import importlib
import os
import pkgutil
import re
import tempfile
from collections.abc import Iterator
from typing import Any

import onnxruntime as ort
from channel import Unavailable, send

CPU = "CPUExecutionProvider"
# An ONNX file of one Identity node. The probe has no library that could write one.
TINY_MODEL = bytes.fromhex(
    "08083a370a100a017812017922084964656e746974791201675a0f0a0178120a0a08080112040a020801620f0a0179120a0a0808011204"
    "0a0208014202100d"
)
_LEVELS = {
    "disable_all": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_SESSION_KEYS = ("graph_optimization_level", "disabled_optimizers")
_TELLS_PLACEMENT = hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")
_NEEDED_THE_CPU = "fallback to CPU EP has been explicitly disabled"
_PLACED = re.compile(r"VerifyEachNodeIsAssignedToAnEp\]\s+(\w+) \((.*)\)")
_SOURCE_LINE = re.compile(r"^\S+\.cc:\d+ [^()]*\([^()]*\) ")  # with the signature of its function
_ADDED_CAST = "InsertedPrecisionFreeCast"
_CUDA = "CUDAExecutionProvider"
_COMPANIONS = {"TensorrtExecutionProvider": [_CUDA]}  # which runs on the same device what the first declines

Declined = tuple[str, str, str]  # a node's name, its operator, and the reason

ort.disable_telemetry_events()


def describe() -> dict[str, Any]:
    providers = dict.fromkeys([*ort.get_available_providers(), *_plugins()])
    return {"onnxruntime": ort.__version__, "providers": list(providers), "devices": {}}


class Session:
    knows_when_missing = False  # whether it tells by itself that its provider cannot start

    def __init__(self, request: dict[str, Any]) -> None:
        self.provider, properties = request["provider"], request["properties"]
        send(info={"onnxruntime": ort.__version__, "provider": self.provider})
        self._ours = {key.lower(): value for key, value in properties.items() if key.lower() in _SESSION_KEYS}
        theirs = {key: value for key, value in properties.items() if key.lower() not in _SESSION_KEYS}
        self.request: dict[str, Any] = request | {"properties": theirs}
        self._logged_on_target = 0  # the record of ONNX Runtime 1.30 lacks most nodes of a plugin
        # Once it is allowed to, a provider may fall back by itself and not say so. So that is forbidden at first.
        try:
            self.session, on_cpu = self._loaded(self.create(allows_cpu=False)), []
        except Exception as error:
            if _NEEDED_THE_CPU not in str(error):
                self._unless_it_cannot_start(error)
                raise
            self.session = self._loaded(self.create(allows_cpu=True))
            on_cpu = self.left_to_cpu()
        send(info={"EXECUTION_DEVICES": request["device"]})
        if self.provider != CPU and (_TELLS_PLACEMENT or on_cpu):
            on_target = max(len(self.assigned(to_cpu=False)), self._logged_on_target)
            send(info={"on_cpu": on_cpu, "on_target": on_target})

    def _loaded(self, session: Any) -> Any:
        if self.provider not in session.get_providers():
            raise Unavailable(f"ONNX Runtime could not load {self.provider}, and would have used the CPU")
        return session

    def _unless_it_cannot_start(self, error: Exception) -> None:
        """Raises Unavailable if a trivial model fails in the very same words, as when a library is missing."""
        if self.provider == CPU or self.knows_when_missing or isinstance(error, Unavailable):
            return
        try:
            self.create(allows_cpu=True, model=TINY_MODEL)
        except Exception as again:
            if str(again) == str(error):
                said = _SOURCE_LINE.sub("", str(error).strip())
                raise Unavailable(f"{self.provider} cannot start, whatever the model: {said}") from error

    def providers(self, options: Any, request: dict[str, Any]) -> list[Any] | None:
        """Returns the session's `providers`, or None after adding a plugin's devices to `options`."""
        return self.choose(options, request["properties"])

    def left_to_cpu(self) -> list[Declined]:
        """Returns each node that runs on the CPU.

        The record lacks those in FP16, which the CPU takes only later, between casts. A verbose log has them.
        """
        with captured_log() as lines:
            self.create(allows_cpu=True, model=self.request["model"], log_level=0)
        log, nodes = "\n".join(lines), self.assigned(to_cpu=True)
        placed = re.split(r"(?:Node\(s\)|All nodes) placed on ", log)
        counts = re.findall(r"placed on \[(\w+)\]\. Number of nodes: (\d+)", log)
        self._logged_on_target = sum(int(number) for provider, number in counts if provider != CPU)
        listed = [(name, op) for part in placed if part.startswith(f"[{CPU}]") for op, name in _PLACED.findall(part)]
        if any(name.startswith(_ADDED_CAST) for name, _ in listed) or not nodes:
            nodes += [node for node in listed if node not in nodes and not node[0].startswith(_ADDED_CAST)]
        unknown = [] if nodes else [("", "every operator")]
        return [(name, operator, self.reason(name, operator, log)) for name, operator in nodes + unknown]

    def reason(self, name: str, operator: str, log: str) -> str:
        """Returns why the provider declined a node, if its verbose log says."""
        lacks_kernel = f"kernel not found in registries for Op type: {operator} " in log
        return "the provider has no kernel for it, at these types and this opset" if lacks_kernel else ""

    def assigned(self, to_cpu: bool) -> list[tuple[str, str]]:
        """Returns the name and the operator of each node that was recorded for the CPU, or for the device."""
        if not _TELLS_PLACEMENT:  # before 1.24, only the verbose log does
            return []
        groups = [g for g in self.session.get_provider_graph_assignment_info() if (g.ep_name == CPU) == to_cpu]
        return [(node.name, node.op_type) for group in groups for node in group.get_nodes()]

    def choose(self, options: Any, values: dict[str, str]) -> list[Any] | None:
        """Uses the provider with these options, be it built in or a plugin."""
        if self.is_plugin():
            options.add_provider_for_devices(self.plugin_devices()[:1], values)
            return None
        if self.provider not in (available := ort.get_available_providers()):
            raise Unavailable(f"ONNX Runtime has no {self.provider}; it has {', '.join(available)}")
        companions = _COMPANIONS.get(self.provider, [])
        if _CUDA in (self.provider, *companions) and hasattr(ort, "preload_dlls"):
            ort.preload_dlls()  # finds the libraries that pip installed
        return [(self.provider, values), *companions]

    def plugin_devices(self) -> list[Any]:
        """Returns the devices that the plugin offers, the best first. A virtual one can only be compiled for."""
        if not (devices := _registered_devices(self.provider)):
            raise Unavailable(f"{self.provider} finds no device that it can use")
        kind = self.request["device"].split(".")[0]
        return sorted(devices, key=lambda found: (is_virtual(found.device), found.device.type.name != kind))

    def is_plugin(self) -> bool:
        return self.provider != CPU and self.provider in _plugins()

    def create(self, allows_cpu: bool, model: str | bytes | None = None, log_level: int | None = None) -> Any:
        """Returns a new session of the request's model or, as an aside, of another."""
        options = _session_options(self.provider, self._ours.get("graph_optimization_level", "all").lower(), allows_cpu)
        if log_level is not None:
            options.log_severity_level = log_level
        providers = self.providers(options, self.request)
        disabled = set(filter(None, self._ours.get("disabled_optimizers", "").split(",")))
        if model is None:
            send(stage="compile")
        try:
            session = ort.InferenceSession(
                model or self.request["model"], options, providers, enable_fallback=False, disabled_optimizers=disabled
            )
        except Exception as error:  # before 1.23 it tries other providers all the same, and raises their error
            raise error.__cause__ or error from None
        session.disable_fallback()  # `get_providers` shows a fallback until here
        return session

    def load(self) -> None:
        """ONNX Runtime loads as it creates the session."""

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        names = [port.name for port in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, inputs), strict=True))


def is_virtual(device: Any) -> bool:
    return bool(device.metadata.get("is_virtual") == "1")


@contextlib.contextmanager
def captured_log() -> Iterator[list[str]]:
    """Keeps what native code writes to stderr out of the trial's log. The lines are in the list afterwards."""
    lines: list[str] = []
    with tempfile.TemporaryFile() as file:
        original = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(original, 2)
            os.close(original)
            file.seek(0)
            lines += file.read().replace(b"\0", b"").decode(errors="replace").splitlines()  # Windows logs in UTF-16


@functools.cache
def _plugins() -> dict[str, Any]:
    """The module of each plugin provider that is installed, by the provider's name."""
    names = [found.name for found in pkgutil.iter_modules() if found.name.startswith("onnxruntime_")]
    modules = []
    for name in names:
        if not name.endswith(("_probe", "_genai", "_extensions")):
            with contextlib.suppress(ImportError):
                modules.append(importlib.import_module(name))
    return {module.get_ep_name(): module for module in modules if hasattr(module, "get_ep_name")}


@functools.cache
def _registered_devices(provider: str) -> list[Any]:
    try:
        ort.register_execution_provider_library(provider, _plugins()[provider].get_library_path())
    except Exception as error:
        raise Unavailable(f"ONNX Runtime {ort.__version__} cannot load the plugin {provider}: {error}") from error
    return [device for device in ort.get_ep_devices() if device.ep_name == provider]


def _session_options(provider: str, level: str, allows_cpu: bool) -> Any:
    if level not in _LEVELS:
        raise Unavailable(f"graph_optimization_level must be one of: {', '.join(_LEVELS)}")
    options = ort.SessionOptions()
    options.graph_optimization_level = _LEVELS[level]
    if level == "disable_all":  # the nodes run in the order written, so that values are freed early
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    if provider != CPU:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if allows_cpu else "1")
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if provider == "DmlExecutionProvider":
        options.enable_mem_pattern = False
    return options
