"""speed.py FOLDER NAME MODEL [OPTION]...: `tune -o` for Lunar Lake, as a row of the table in docs/tune.md.

A bare script then holds what was written against the model, on ONNX Runtime's CPU.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
NPUDOCTOR = [sys.executable, "-m", "npudoctor"]


def difference(original: Path, faster: Path, shapes: dict) -> float:
    """The largest of any output, over that output's largest value. The batch is 2 where both leave it open."""
    import onnxruntime

    sessions = [onnxruntime.InferenceSession(model) for model in (original, faster)]
    random, feed = np.random.default_rng(0), {}
    for ports in zip(*(session.get_inputs() for session in sessions), strict=True):
        name, is_float = ports[0].name, "float" in ports[0].type
        shape = list(shapes.get(name) or [size if isinstance(size, int) else 1 for size in ports[0].shape])
        shape[0] = shape[0] if any(isinstance(port.shape[0], int) for port in ports) else 2
        numbers = random.random(shape) if is_float else random.integers(0, 1000 if "input" in name else 2, shape)
        feed[name] = np.maximum(numbers, "mask" in name.lower()).astype("float32" if is_float else "int64")
    results = [session.run(None, feed) for session in sessions]
    return max(float(np.abs(one - other).max() / np.abs(one).max()) for one, other in zip(*results, strict=True))


def row(folder: Path, name: str, model: str, options: list[str]) -> str:
    out, faster, start = folder / name, folder / f"{name}.faster.onnx", time.monotonic()
    tune = [*NPUDOCTOR, "tune", model, "--target", "lunar-lake", "-o", faster, "--out", out, *options]
    with (folder / f"{name}.txt").open("wb") as log:
        subprocess.run(tune, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
    seconds, report = time.monotonic() - start, json.loads((out / "report.json").read_bytes())
    if not (before := report["profile"]):
        return f"| {name} | {report['verdict']} |"
    causes = "; ".join(f"{c['kind']} ({', '.join(c['what'][:2])}) {c['share']:.0%}" for c in before["causes"][:3])
    cells = [name, causes, ", ".join(before["unpriced"])]
    for profile in filter(None, (before, report["profile_after"])):
        cells.append(f"{profile['milliseconds']:.2f} ms, {profile['work']['vector_tasks']} vector tasks")
    if report["fixed"]:
        original = Path(model)
        if original.suffix != ".onnx":
            export = [*NPUDOCTOR, "export", model, "-o", original := folder / f"{name}.onnx", *options]
            subprocess.run(export, check=True, capture_output=True)
        shapes = next(trial for trial in report["trials"] if trial["whole"])["settings"]["shapes"]
        cells += [report["workarounds"][0]["rewrite"], f"{difference(original, faster, shapes):.1e}"]
    return f"| {' | '.join(cells)} | {seconds:.0f} s |"


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    print(row(Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:]))
