"""device.py FOLDER [NAME]...: the models of architectures.py on this machine's GPU, through WebGPU, as JSON lines.

For each: how far the GPU is from FP32 in a bare script, how far the emulation is, and what `check` says under
emulation and on the GPU, with those inputs and with made-up ones.
For those that fail there, also what `fix --target webgpu` makes of them, judged by the bare script on other inputs.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime_ep_webgpu as plugin
from plain_emulation import HALF, error, onnxruntime, session

from npudoctor.graph.queries import infer_types
from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.precision.emulation import emulated

FAILING = ("efficientnet_b0", "efficientnet_b0.ra_in1k", "efficientvit_b0", "yolos")
INPUTS = ("given", "made-up")
BUDGET = "200"  # seconds
SHAPE, INPUT = (1, 3, 224, 224), "pixel_values"
FAILURES = onnxruntime.capi.onnxruntime_pybind11_state
INSIDE = {"plain": (), "in range": ("means", "epsilon"), "products": ("products",)}


def pictures(seed, count=2):
    """Noise in 0..1, like that from which the batch norms learned."""
    return [{INPUT: picture.astype(np.float16)} for picture in np.random.default_rng(seed).random((count, *SHAPE))]


def on_gpu(path, feeds):
    options = onnxruntime.SessionOptions()
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
    options.add_provider_for_devices(devices[:1], {})
    running = onnxruntime.InferenceSession(path, options)
    return [running.run(None, feed)[0] for feed in feeds]


def off(folder, name, feeds, run):
    """The worst error against the model as it was before its conversion to FP16."""
    exact = session(folder / f"{name}.fp32.onnx")
    wanted = [exact.run(None, {INPUT: feed[INPUT].astype(np.float32)})[0] for feed in feeds]
    try:
        return round(max(map(error, run(feeds), wanted)), 5)
    except (FAILURES.Fail, FAILURES.RuntimeException):
        return "refused"


def under_emulation(path, inside, feeds):
    infer_types(model := ir.load(path))
    running = session(ir.to_proto(emulated(model, Arithmetic(narrows=False, inside=frozenset(inside)))))
    return [running.run(None, feed)[0] for feed in feeds]


def npudoctor(folder, name, command, target, inputs, *more):
    out = folder / f"{name}-{command}-{target}-{inputs}"
    words = [command, folder / f"{name}.onnx", "--target", target, "--out", out, *more]
    words += ["--inputs", folder / "inputs"] if inputs == "given" else []
    with Path(f"{out}.log").open("wb") as log:
        subprocess.run([sys.executable, "-m", "npudoctor", *words], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    return json.loads((out / "report.json").read_bytes())


def share_in_fp16(path):
    """Of the multiply-adds in convolutions and matrix products."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
    types = {value.name: value.type.tensor_type for value in (*graph.value_info, *graph.input, *graph.output)}
    shapes = {name: [size.dim_value or 1 for size in kind.shape.dim] for name, kind in types.items()}
    shapes |= {weight.name: list(weight.dims) for weight in graph.initializer}
    work = {True: 0, False: 0}
    for node in (node for node in graph.node if node.op_type in ("Conv", "MatMul", "Gemm")):
        terms = shapes[node.input[1]][1:] if node.op_type == "Conv" else shapes[node.input[0]][-1:]
        work[types[node.output[0]].elem_type == HALF] += np.prod([*shapes[node.output[0]], *terms], dtype=float)
    return round(work[True] / sum(work.values()), 4)


def compared(folder, name):
    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    path, measure = folder / f"{name}.onnx", partial(off, folder, name, pictures(1))
    row = {"model": name, "gpu": measure(partial(on_gpu, path))}
    row |= {title: measure(partial(under_emulation, path, inside)) for title, inside in INSIDE.items()}
    for target, inputs in product(("fp16", "webgpu"), INPUTS):
        row[f"{target}, {inputs}"] = npudoctor(folder, name, "check", target, inputs, "--no-diagnose")["verdict"]
    return row


def fixed(folder, name, inputs):
    path = folder / f"{name}.{inputs}.fixed.onnx"
    report = npudoctor(folder, name, "fix", "webgpu", inputs, "--budget", BUDGET, "-o", path)
    row = {"model": name, "inputs": inputs, "adapter": report["ran_on"].get("device"), "verdict": report["verdict"]}
    row["faults"] = [(fault["owner"], fault["remedy"]) for fault in report["faults"]]
    if report["fixed"] and path.exists():
        onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
        row |= {"fixed": off(folder, name, pictures(2, 4), partial(on_gpu, path)), "in FP16": share_in_fp16(path)}
    return row


if __name__ == "__main__":
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    home = Path(sys.argv[1]).absolute()
    names = sys.argv[2:] or sorted(path.name.removesuffix(".fp32.onnx") for path in home.glob("*.fp32.onnx"))
    (home / "inputs").mkdir(exist_ok=True)
    for number, feed in enumerate(pictures(1)):
        np.savez(home / "inputs" / f"{number}.npz", **feed)
    jobs = [(fixed, home, name, inputs) for name in names if name in FAILING for inputs in INPUTS]
    jobs += [(compared, home, name) for name in names]
    with ProcessPoolExecutor(max(1, (os.cpu_count() or 1) * 3 // 4), max_tasks_per_child=1) as processes:
        for job in [processes.submit(*job) for job in jobs]:
            print(json.dumps((job.exception() and repr(job.exception())) or job.result()), flush=True)
