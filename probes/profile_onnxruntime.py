"""ONNX Runtime's own profiler, with any provider."""

import json
from pathlib import Path
from typing import Any

import onnxruntime_probe
from profile_runs import MOST_TRACED_RUNS, own_folder, repeat, typical_run


class Session(onnxruntime_probe.Session):
    _prefix = ""  # of the profile's file, while one is taken

    def providers(self, options: Any, request: dict[str, Any]) -> list[Any] | None:
        if self._prefix:
            options.enable_profiling, options.profile_file_prefix = True, self._prefix
        return super().providers(options, request)

    def profile(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        """In a session of its own, as profiling slows a run."""
        with own_folder() as folder:
            self._prefix, self.session = str(folder / "profile"), None
            self.session = self.create(allows_cpu=True, model=self.request["model"])
            repeat(lambda: self.run(inputs), MOST_TRACED_RUNS)
            return typical_run(json.loads(Path(self.session.end_profiling()).read_bytes(), strict=False))
