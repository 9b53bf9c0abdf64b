"""The NPU compiler's schedule, through ONNX Runtime. On a device, the provider is one node to its profiler."""

from typing import Any

import openvino_provider_probe
from profile_schedule import scheduled


class Session(openvino_provider_probe.Session):
    def __init__(self, request: dict[str, Any]) -> None:
        self._schedule = scheduled(super().__init__, request)

    def profile(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        return self._schedule
