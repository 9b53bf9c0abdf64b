"""Shows the failure that this bundle is about. Needs only numpy and the runtime that README.txt names.

    python repro.py [OTHER.onnx]

Exit code: 0 it passes here; 1 it fails; 3 the runtime or the device is missing.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, Any

HERE = Path(__file__).absolute().parent
WRONG_FROM = 0.3  # relative error


def relay(pipe: IO[bytes], overflowed: threading.Event) -> None:
    for line in pipe:
        print(line.decode("ascii", "backslashreplace").rstrip(), flush=True)
        if b"fatal exception: stack overflow" in line:
            overflowed.set()  # Wine ends only that thread, and the process would idle for ever


def run(job: dict[str, Any], folder: Path) -> tuple[dict[str, Any], str | None]:
    """The probe's events, merged, and how it died if it did."""
    events, request = folder / "events", folder / "request.json"
    events.touch()
    request.write_text(json.dumps(job))
    child = subprocess.Popen(
        [sys.executable, "-B", str(HERE / "probes" / "probe.py"), job["runtime"], str(request)],
        env={**os.environ, "NPUDOCTOR_EVENTS": str(events)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    overflowed, deadline = threading.Event(), time.monotonic() + job["seconds"]
    reader = threading.Thread(target=relay, args=(child.stdout, overflowed), daemon=True)
    reader.start()
    while child.poll() is None and time.monotonic() < deadline and not overflowed.wait(0.1):
        pass
    code = child.poll()
    child.kill()
    child.wait()
    reader.join(5)
    merged: dict[str, Any] = {}
    for event in map(json.loads, events.read_text(encoding="utf-8").splitlines()):
        merged |= event.get("info", event)
    if overflowed.is_set():
        return merged, "stack overflow"
    if code is None:
        return merged, f"no end within {job['seconds']} s"
    return merged, None if "done" in merged else merged.get("error") or f"exit code {code} (0x{code & 0xFFFFFFFF:08X})"


def wrong_outputs(outputs: str) -> str | None:
    import numpy as np

    with np.load(outputs) as got, np.load(HERE / "expected.npz") as wanted:
        for name in wanted.files:
            a, b = got[name].astype(float), wanted[name].astype(float)
            if a.shape != b.shape or not (np.isfinite(a) | ((a == b) & (a < 0))).all():
                return f"{name} is not finite, or has the wrong shape"
            a, b = a[np.isfinite(b)], b[np.isfinite(b)]
            if a.size and np.sqrt(np.mean((a - b) ** 2)) >= WRONG_FROM * max(np.sqrt(np.mean(b**2)), 0.01):
                return f"{name} differs from the FP32 reference"
    return None


def main(other_model: str | None = None) -> int:
    job = json.loads((HERE / "repro.json").read_bytes())
    print("Reported:", ascii(job["seen"]), flush=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        job["model"] = str(Path(other_model).absolute() if other_model else HERE / job["model"])
        job["cache"] = job["cache"] and folder
        if other_model:  # the inputs fit only the reproducer
            job.pop("inputs", None)
        if "inputs" in job:
            job["inputs"], job["outputs"] = str(HERE / job["inputs"]), str(Path(folder, job["outputs"]))
        events, problem = run(job, Path(folder))
        if not problem and "inputs" in job and (HERE / "expected.npz").exists():
            problem = wrong_outputs(job["outputs"])
    release = events.get("openvino") or events.get("onnxruntime")
    if "unavailable" in events:
        print("NOT TESTED:", ascii(events["unavailable"]))
        return 3
    print(f"FAILS with {release} at stage {events.get('stage')}: {problem!a}" if problem else f"PASSES with {release}")
    return 1 if problem else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
