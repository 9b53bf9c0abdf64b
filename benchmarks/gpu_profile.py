"""gpu_profile.py FOLDER MODEL=SHAPE...: do the nodes' times, as `tune --target webgpu` gives them, add up to a call's?

SHAPE is a batch, or the first input's shape such as 1x3x960x960. A bare script times the calls, with no profiler, on
the wheel of ONNX Runtime that was profiled. It also times a graph that only takes the same inputs, since no node's time
holds their copy to the GPU. The reports go into FOLDER.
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


def only_taking(shapes: dict, path: Path) -> Path:
    """Writes a graph that hands back one number of each input."""
    helper, nodes, inputs, outputs, bounds = onnx.helper, [], [], [], []
    for name, shape in shapes.items():
        for end, number in ("from", 0), ("to", 1):
            bounds.append(
                helper.make_tensor(f"{name} {end}", onnx.TensorProto.INT64, [len(shape)], [number] * len(shape))
            )
        nodes.append(helper.make_node("Slice", [name, f"{name} from", f"{name} to"], [f"{name} first"]))
        inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        outputs.append(helper.make_tensor_value_info(f"{name} first", onnx.TensorProto.FLOAT, [1] * len(shape)))
    graph = helper.make_graph(nodes, "only taking", inputs, outputs, bounds)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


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
    call, copies = (
        float(subprocess.check_output([sys.executable, "-c", BARE, graph, shapes], env=env, text=True))
        for graph in (model, only_taking(json.loads(shapes), folder / "only-taking.onnx"))
    )
    nodes = sum(node["microseconds"] for node in profile["nodes"]) / 1000
    differences = f"{nodes / call - 1:+.0%} | {nodes / (call - copies) - 1:+.0%}"
    return f"| {model.stem} | {shape} | {nodes:.2f} | {call:.2f} | {copies:.2f} | {differences} |"


if __name__ == "__main__":
    print("| Model | Size | Nodes, ms | A call, ms | Of which copies | Against the call | Against the rest |")
    print("|---" * 7 + "|")
    for case in sys.argv[2:]:
        name, _, sizes = case.rpartition("=")
        print(row(Path(sys.argv[1]), Path(name), sizes), flush=True)
