"""The schedule that Intel's NPU compiler writes when it is asked to."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from profile_runs import own_folder

_PARAMETERS, _SWITCH = "NPU_COMPILATION_MODE_PARAMS", "enable-schedule-trace=true"
_FILE = "compileTimeScheduleTrace.json"  # always in the working folder
_ARGUMENTS = ("Source memory:", "Destination memory:", "Input tensor shape", "Output tensor shape", "Output tensors")


def scheduled(compile_it: Callable[[dict[str, Any]], None], request: dict[str, Any]) -> dict[str, Any] | None:
    """Compiles, and returns the schedule's tasks, or None if the compiler wrote none."""
    parameters = f"{request['properties'].get(_PARAMETERS, '')} {_SWITCH}".strip()
    request = request | {"properties": request["properties"] | {_PARAMETERS: parameters}}
    request["model"] = str(Path(request["model"]).absolute())
    with own_folder() as folder, contextlib.chdir(folder):
        compile_it(request)
        return tasks_in(Path(_FILE).read_bytes()) if Path(_FILE).exists() else None


def tasks_in(data: bytes) -> dict[str, Any]:
    """Leaves out what only repeats a task. Another format gives no tasks."""
    try:
        trace = json.loads(data.decode(errors="replace"), strict=False)
        lanes = {e["pid"]: e["args"]["name"] for e in trace["traceEvents"] if e["name"] == "process_name"}
        threads = {e["tid"]: e["args"]["name"] for e in trace["traceEvents"] if e["name"] == "thread_name"}
        tasks = [
            [e["name"], e["cat"], lanes[e["pid"]], e["tid"], e["ts"], e["dur"], *map(e["args"].get, _ARGUMENTS)]
            for e in trace["traceEvents"]
            if e["ph"] == "X" and e["cat"] != "Layer" and "Variants" not in threads[e["tid"]]
        ]
        return {"format": "schedule", "total": trace["taskStatistics"]["total duration"], "tasks": tasks}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {"format": "schedule"}
