"""The child that calls a runtime. Needs only the standard library, numpy and that runtime.

    probe.py RUNTIME [REQUEST.json]

With no file it imports the runtime at once, and then serves one JSON request for each line of
its input.
"""

import ctypes
import importlib
import json
import locale
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

from channel import Unavailable, attempt, send

Request = dict[str, Any]
_GET_VISUAL_CPP = "Install the Microsoft Visual C++ Redistributable: winget install Microsoft.VCRedist.2015+.{}"


def import_runtime(name: str) -> Any:
    send(stage="import")
    # Both runtimes would otherwise send telemetry as they are imported.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if sys.platform == "win32":  # or OpenVINO 2026.5 loses its NPU compiler in a folder with a Chinese name
        locale.setlocale(locale.LC_CTYPE, ".UTF-8")
    try:
        return importlib.import_module(f"{name}_probe")
    except (ImportError, OSError) as error:
        if not isinstance(error, ModuleNotFoundError) and (library := missing_visual_cpp()):
            fix = _GET_VISUAL_CPP.format("arm64" if "ARM64" in sys.version else "x64")
            send(info={"fix": fix})
            raise Unavailable(f"{name} cannot be imported, and Windows has no {library}. {fix}") from error
        raise Unavailable(f"{name} cannot be imported: {error}") from error


def missing_visual_cpp() -> str | None:
    """The runtimes' wheels need these libraries, and neither they nor Python carry them."""
    if sys.platform == "win32":
        for library in ("msvcp140.dll", "msvcp140_1.dll"):
            try:
                ctypes.WinDLL(library)
            except OSError:
                return library
    return None


def serve(runtime_name: str, request: Request) -> None:
    runtime = import_runtime(runtime_name)
    send(stage="devices")
    if "model" not in request:
        send(info=runtime.describe())
        return
    if "loader" in request:
        runtime = importlib.import_module("loader_session")
    elif request.get("profile"):
        runtime = importlib.import_module(f"profile_{runtime_name}")
    session, first = runtime.Session(request), {}
    if "inputs" in request:
        session.load()
        first = infer(session, request)
    if request.get("profile"):
        send(info={"profile": session.profile(first)})


def infer(session: Any, request: Request) -> dict[str, Any]:
    """Inputs and outputs are .npz files whose keys are "FEED/NAME". Returns the first feed."""
    import numpy as np

    feeds: dict[str, dict[str, Any]] = {}
    with np.load(request["inputs"]) as stored:
        for key in stored.files:
            feed, name = key.split("/", 1)
            feeds.setdefault(feed, {})[name] = stored[key]
    send(stage="infer")
    outputs: dict[str, Any] = {}
    feeds = feeds or {"0": {}}  # a model may take no inputs
    carry, results = request.get("carry"), dict[str, Any]()
    for feed, inputs in feeds.items():
        if carry and results and int(feed) >= carry["from"]:  # state that is fed back
            inputs |= {name: results[output] for name, output in carry["pairs"].items()}
        try:
            results = session.run(inputs)
        except Exception:
            if not request.get("tolerant"):
                raise
            results = {}
        outputs |= {f"{feed}/{name}": value for name, value in results.items()}
        send(progress=feed)
    numeric = {name: value for name, value in outputs.items() if hasattr(value, "dtype")}  # no sequences
    np.savez(request["outputs"], **{name: v for name, v in numeric.items() if v.dtype.kind in "fiub"})
    first = next(iter(feeds.values()))
    if timing := request.get("timing"):
        send(stage="benchmark")
        warm_up, *rounds = (latency(session, first, timing["seconds"]) for _ in range(1 + timing["rounds"]))
        send(info={"warm_up": warm_up, "latencies": rounds})
    return first


def latency(session: Any, inputs: dict[str, Any], seconds: float) -> float:
    start, runs = time.perf_counter(), 0
    while not runs or time.perf_counter() - start < seconds:
        session.run(inputs)
        runs += 1
    send(progress=runs)
    return (time.perf_counter() - start) / runs


def main(runtime: str, request_file: str | None = None) -> bool:
    if request_file:
        return attempt(partial(serve, runtime, json.loads(Path(request_file).read_bytes())))
    if not attempt(partial(import_runtime, runtime)):
        return False
    served = [attempt(partial(serve, runtime, json.loads(line))) for line in sys.stdin.buffer]
    return all(served)


if __name__ == "__main__":
    os._exit(0 if main(*sys.argv[1:]) else 1)  # a runtime's own shutdown can hang
