"""ONNX Runtime Web's profiler."""

import json
from typing import Any

import browser_probe
from profile_runs import typical_run

_RUNS = 4


class Session(browser_probe.Session):
    def profile(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        self.run(inputs)
        answer = self._call("profile", {"options": self._trial.for_page["options"], "runs": _RUNS})
        try:
            events = json.loads("\n".join(answer["printed"]), strict=False)
        except ValueError:
            return None
        return typical_run(events + answer["kernels"])
