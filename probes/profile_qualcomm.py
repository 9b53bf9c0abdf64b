"""Qualcomm's cycles for each node on a device, and its compiler's count of memory traffic with none."""

import contextlib
import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnxruntime as ort
import qualcomm_probe
from onnxruntime_probe import captured_log
from profile_runs import MOST_TRACED_RUNS, own_folder, repeat

_TRAFFIC = re.compile(r"\b(spill|fill|read_total|write_total)_bytes=(\d+)")
_DEFAULT_LOG_LEVEL = 2


@contextlib.contextmanager
def _verbose_log() -> Iterator[list[str]]:
    with captured_log() as lines:
        ort.set_default_logger_severity(0)
        try:
            yield lines
        finally:
            ort.set_default_logger_severity(_DEFAULT_LOG_LEVEL)


class Session(qualcomm_probe.Session):
    def __init__(self, request: dict[str, Any]) -> None:
        self.provider, self.request = request["provider"], request
        if request["platform"] and self.is_plugin():
            with _verbose_log():  # the compiler logs no more than was asked for when its plugin was registered
                self.plugin_devices()
        super().__init__(request)

    def profile(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        self.session = None
        with own_folder() as folder:
            self._traces, file = folder, folder / "profile.csv"
            self.request["properties"] |= {"profiling_level": "detailed", "profiling_file_path": str(file)}
            return self._traffic() if self.request["platform"] else self._cycles(inputs, file)

    def _traffic(self) -> dict[str, Any]:
        """Only the verbose log has it, once for each part of the model. The simulator's cycles mean nothing."""
        with _verbose_log() as lines:
            self.create(allows_cpu=True, model=self.request["model"], log_level=0)
        return {"format": "traffic", "bytes": [(kind, int(size)) for kind, size in _TRAFFIC.findall("\n".join(lines))]}

    def _cycles(self, inputs: dict[str, Any], file: Path) -> dict[str, Any] | None:
        self.session = self.create(allows_cpu=True, model=self.request["model"])
        runs = repeat(lambda: self.run(inputs), MOST_TRACED_RUNS)
        if not file.exists():
            return None
        with file.open(encoding="utf-8", errors="replace", newline="") as text:
            return {"format": "cycles", "runs": runs, "rows": list(csv.reader(text))}
