"""Shows the failure that this bundle is about. Needs only numpy and the runtime that README.txt names.

    python repro.py [OTHER.onnx]

Exit code: 0 it passes here; 1 it fails; 3 the runtime, the device or a file is missing.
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


def wrong_outputs(outputs: str, expected: Path, wrong_from: float) -> str | None:
    import numpy as np

    with np.load(outputs) as stored:
        got = {name: stored[name].astype(float) for name in stored.files}
    wanted = {name: array.astype(float) for name, array in np.load(expected).items()} if expected.exists() else got
    for name, b in wanted.items():
        a = got[name]
        if a.shape != b.shape or not (np.isfinite(a) | ((a == b) & (a < 0))).all():  # minus infinity masks a logit
            return f"{name} is not finite, or has the wrong shape"
        a, b = a[np.isfinite(b)], b[np.isfinite(b)]
        if a.size and np.sqrt(np.mean((a - b) ** 2)) >= wrong_from * max(np.sqrt(np.mean(b**2)), 0.01):
            return f"{name} differs from the FP32 reference"
    return None


def main(other_model: str | None = None) -> int:
    job = json.loads((HERE / "repro.json").read_bytes())
    print("Reported:", ascii(job["seen"]), flush=True)
    model = Path(other_model).absolute() if other_model else HERE / "reproducer.onnx"
    inputs, expected = model.with_suffix(".inputs.npz"), model.with_suffix(".expected.npz")
    for needed in [model, *[inputs] * job["infers"], *[expected] * (job["kind"] == "wrong-values")]:
        if not needed.exists():
            print(f"NOT TESTED: there is no {needed.name!a}")
            return 3
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        job |= {"model": str(model), "cache": job["cache"] and folder}
        if job["infers"]:
            job |= {"inputs": str(inputs), "outputs": str(Path(folder, "outputs.npz"))}
        events, problem = run(job, Path(folder))
        if not problem and job["kind"] in ("non-finite", "wrong-values"):
            problem = wrong_outputs(job["outputs"], expected, job["wrong_from"])
    release = events.get("openvino") or events.get("onnxruntime")
    if "unavailable" in events:
        print("NOT TESTED:", ascii(events["unavailable"]))
        return 3
    print(f"FAILS with {release} at stage {events.get('stage')}: {problem!a}" if problem else f"PASSES with {release}")
    return 1 if problem else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
