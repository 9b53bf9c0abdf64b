"""gpu_profile.py FOLDER MODEL=SHAPE...: do the nodes' times, as `tune --target webgpu` gives them, add up to a call's?

SHAPE is a batch, or the first input's shape such as 1x3x960x960. A bare script times the calls, with no profiler, on
the wheel of ONNX Runtime that was profiled. The reports go into FOLDER.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import onnx

from npudoctor import Progress
from npudoctor.core.packages import install

BARE = """
import json, statistics, sys, time
import numpy, onnxruntime
shapes = json.loads(sys.argv[2])
session = onnxruntime.InferenceSession(sys.argv[1], providers=["WebGpuExecutionProvider"])
feed = {port.name: numpy.random.rand(*shapes[port.name]).astype("float32") for port in session.get_inputs()}
seconds = []
while len(seconds) < 8 or sum(seconds[3:]) < 1:
    start = time.perf_counter()
    session.run(None, feed)
    seconds.append(time.perf_counter() - start)
print(1000 * statistics.median(seconds[3:]))
"""


def row(folder: Path, model: Path, shape: str) -> str:
    first = onnx.load(model, load_external_data=False).graph.input[0].name
    size = ["--shape", f"{first}={shape}"] if "x" in shape else ["--batch", shape]
    out, timing = folder / f"{model.stem}-{shape}", ["--repeats", "3", "--seconds", "0.1"]
    tune = [sys.executable, "-m", "npudoctor", "tune", model, "--target", "webgpu", *size, *timing, "--out", out]
    said = subprocess.run(tune, capture_output=True, text=True)
    report = json.loads((out / "report.json").read_bytes())
    if not (profile := report["profile"]):
        return f"| {model.stem} | {shape} | no profile: {said.stdout} |"
    shapes = json.dumps(next(trial for trial in report["trials"] if trial["whole"])["settings"]["shapes"])
    wheel = install("onnxruntime-webgpu==1.27.0", Progress())
    env = os.environ | {"PYTHONPATH": str(wheel), "ORT_DISABLE_TELEMETRY": "1"}
    call = float(subprocess.check_output([sys.executable, "-c", BARE, model, shapes], env=env, text=True))
    nodes, plugin = (
        sum(node["microseconds"] for node in profile["nodes"]) / 1000,
        report["measurements"][0]["latency_ms"],
    )
    return f"| {model.stem} | {shape} | {nodes:.2f} | {call:.2f} | {nodes / call - 1:+.0%} | {plugin:.2f} |"


if __name__ == "__main__":
    print("| Model | Size | Nodes, ms | A call, ms | Difference | A call with the plugin, ms |\n" + "|---" * 6 + "|")
    for case in sys.argv[2:]:
        name, _, sizes = case.rpartition("=")
        print(row(Path(sys.argv[1]), Path(name), sizes), flush=True)
