"""What the profiles of all runtimes share: how often to run, and which of ONNX Runtime's events make one run."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from channel import send

Event = dict[str, Any]
_LEAST_RUNS, _SECONDS = 4, 1
MOST_TRACED_RUNS = 12  # ONNX Runtime writes a kilobyte for each node in each
_ON_DEVICE = ("Api", "Kernel")  # WebGPU's, and CUDA's


@contextlib.contextmanager
def own_folder() -> Iterator[Path]:
    """It lies beside the events, which the supervisor removes, and on the drive that their path may leave unsaid."""
    beside = Path(os.environ["NPUDOCTOR_EVENTS"]).parent
    with tempfile.TemporaryDirectory(dir=beside, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def repeat(run: Callable[[], object], most: int = 1000) -> int:
    """Returns how often it ran."""
    start, runs = time.perf_counter(), 0
    while runs < _LEAST_RUNS or (runs < most and time.perf_counter() - start < _SECONDS):
        run()
        runs += 1
        send(progress=runs)
    return runs


def typical_run(events: list[Event]) -> dict[str, Any]:
    """Returns the run of median length, as the host timed its nodes and as the device timed its kernels."""
    runs = [event for event in events if event["name"] == "model_run"]
    nodes = [event for event in events if event["cat"] == "Node" and event["name"].endswith("_kernel_time")]
    on_host = [[node for node in nodes if run["ts"] <= node["ts"] < run["ts"] + run["dur"]] for run in runs[1:]]
    kernels = [event for event in events if event["cat"] in _ON_DEVICE]
    return {
        "format": "onnxruntime",
        "nodes": [
            [node["name"], node["args"].get("op_name", ""), node["args"].get("provider", ""), node["dur"]]
            for node in _median(list(map(_innermost, on_host)))
        ],
        "kernels": list(map(_kernel, _median(_by_run(kernels, len(runs))))),
    }


def _median(runs: list[list[Event]]) -> list[Event]:
    return sorted(runs, key=lambda run: sum(event["dur"] for event in run))[len(runs) // 2] if runs else []


def _innermost(nodes: list[Event]) -> list[Event]:
    """The time of an If or a Loop holds that of the nodes in its body, which are listed too."""
    return [node for node in nodes if node["args"].get("op_name") not in ("If", "Loop", "Scan")]


def _by_run(kernels: list[Event], runs: int) -> list[list[Event]]:
    """A device has a clock of its own, and the first run has more kernels. So the others are found by repeating."""
    names = [kernel["name"] for kernel in kernels]
    lengths = range(len(names) // max(runs, 1), 0, -1)
    length = next((n for n in lengths if names[-n:] == names[-2 * n : -n]), 0)
    return [kernels[-(run + 1) * length :][:length] for run in range(runs - 1)] if length else []


def _kernel(event: Event) -> list[Any]:
    """WebGPU names it NODE&OPERATOR&SHADER."""
    if event["name"].count("&") >= 2:
        return [*event["name"].rsplit("&", 2)[:2], event["dur"]]
    arguments = event.get("args", {})
    return [arguments.get("parent_name", event["name"]), arguments.get("op_name", ""), event["dur"]]
