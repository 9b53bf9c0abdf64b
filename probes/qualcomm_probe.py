"""ONNX Runtime's QNN provider: on a Snapdragon's NPU, or on the simulator of a chip that the request names."""

import importlib
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import onnxruntime as ort
import onnxruntime_probe
from channel import Unavailable, send
from onnxruntime_probe import Declined, captured_log, describe, is_virtual

__all__ = ["Session", "describe"]

_VAGUE = re.compile(r"Failed to (finalize|compose) Q(NN|nn) graph")
_COMPILER_ERROR = re.compile(r"(?:ERROR:|<E>)\s*(.*)")
_TELLING = re.compile(r"could not create op|not sufficiently tiled|zero graph inputs|incorrect|nsupported", re.I)
_DEFAULT_LOG_LEVEL = 2


class Session(onnxruntime_probe.Session):
    knows_when_missing = True

    def __init__(self, request: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self._traces = Path(folder)
            try:
                super().__init__(request)
            except Exception as error:
                if _VAGUE.search(str(error)) and (said := self._compilers_own_error()):
                    raise RuntimeError(f"{error}\n{said}") from None
                raise

    def providers(self, options: Any, request: dict[str, Any]) -> list[Any] | None:
        values = {
            "backend_type": "htp",
            "offload_graph_io_quantization": "0",  # or the first and last nodes of a quantized graph stay on the CPU
            "enable_framework_op_trace": "1",
            "framework_op_trace_dir": str(self._traces),
        }
        if request["platform"]:
            values["soc_model"] = request["soc_model"]  # with none, the simulator computes in FP32
        if self.is_plugin():
            plugin, device = importlib.import_module("onnxruntime_qnn"), self.plugin_devices()[0].device
            qairt = getattr(plugin.build_and_package_info, "qnn_version", "")
            send(info={"plugin": plugin.__version__, "qairt": qairt})
            if not request["platform"] and (device.type.name != "NPU" or is_virtual(device)):
                raise Unavailable("The QNN provider finds no Qualcomm NPU here, only its simulator")
        return self.choose(options, values | request["properties"])

    def left_to_cpu(self) -> list[Declined]:
        traces = [json.loads(path.read_bytes()) for path in self._traces.glob("*.json")]
        declined = [entry for trace in traces for entry in trace.get("unsupported_nodes", [])]
        found = [(n["node_name"], n["op_type"], _without_node(n["reason"], n["node_name"])) for n in declined]
        return found or super().left_to_cpu()  # older releases write no trace

    def _compilers_own_error(self) -> str:
        """The exception says only that the compile failed. The reason is in the verbose log of another one."""
        with captured_log() as lines:
            ort.set_default_logger_severity(0)
            try:
                self.create(allows_cpu=True, model=self.request["model"], log_level=0)
            except Exception:
                ort.set_default_logger_severity(_DEFAULT_LOG_LEVEL)
        errors = [found[1] for line in lines if (found := _COMPILER_ERROR.search(line))]
        return next((error for error in errors if _TELLING.search(error)), "")


def _without_node(reason: str, name: str) -> str:
    """So that nodes which were declined for one reason are counted together."""
    reason = re.sub(r"\w+ node `.*?` will not be assigned to QNN EP\.?", "", reason)
    reason = re.sub(r"^.*\.(cc|h):\d+ \S+ ", "", reason)
    return (reason.replace(name, "...") if name else reason).strip().rstrip(".")[:300]
