"""OpenVINO's counters on a device, and its NPU compiler's schedule with none."""

import contextlib
from typing import Any

import openvino_probe
from profile_runs import repeat
from profile_schedule import scheduled


class Session(openvino_probe.Session):
    def __init__(self, request: dict[str, Any]) -> None:
        self._asked, self._schedule = request, None
        if request["platform"]:
            self._schedule = scheduled(super().__init__, request)
        else:
            super().__init__(request)

    def profile(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        """From a compile of its own, as counting slows a run. A counter is a mean, or that of the last run."""
        if self._asked["platform"]:
            return self._schedule
        self.request = self.compiled = None
        super().__init__(self._asked | {"properties": self._asked["properties"] | {"PERF_COUNT": "YES"}})
        self.load()
        repeat(lambda: self.run(inputs))
        fused = _fused_layers(self.compiled)
        layers = [
            [c.node_name, c.node_type, c.exec_type, _us(c.real_time), _us(c.cpu_time), fused.get(c.node_name, [])]
            for c in self.request.profiling_info
            if c.status.name == "EXECUTED"
        ]
        return {"format": "counters", "layers": layers}


def _us(duration: Any) -> float:
    return float(duration.total_seconds() * 1e6)


def _fused_layers(compiled: Any) -> dict[str, list[str]]:
    """The model's own layers that went into each one that ran. The NPU does not tell."""
    found = {}
    with contextlib.suppress(RuntimeError):
        for layer in compiled.get_runtime_model().get_ordered_ops():
            if "originalLayersNames" in (about := layer.get_rt_info()):
                found[layer.get_friendly_name()] = about["originalLayersNames"].astype(str).split(",")
    return found
