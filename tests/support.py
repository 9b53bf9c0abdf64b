"""What several test files share."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

ROOT = Path(__file__).parents[1]
CHILDREN = ROOT / "tests" / "children"
SHARED = ROOT.parent / "shared"
WINDOWS = sys.platform == "win32"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")
needs_compiler = pytest.mark.skipif(not WINDOWS, reason="the NPU compiler is in the Windows wheels")
linux_only = pytest.mark.skipif(WINDOWS, reason="Linux only")


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def cli(*arguments, cwd, stdin=b"", env=None):
    """Runs the real command. `.text` is stdout and stderr together."""
    paths = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    environment = {**os.environ, "PYTHONPATH": paths, "PYTHONIOENCODING": "utf-8", **(env or {})}
    argv = [sys.executable, "-m", "npudoctor", *map(str, arguments)]
    done = subprocess.run(argv, cwd=cwd, input=stdin, env=environment, capture_output=True, timeout=900)
    done.text = (done.stdout + done.stderr).decode(errors="replace")
    assert b"Traceback" not in done.stderr, done.text
    return done


def model_from(text, opset=17, **weights):
    """A model from ONNX's text syntax. Each node is named after its first output."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}, "local" : 1]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def save(model, path):
    onnx.save(model, path)
    return path


def randoms(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def chain(path, batch="N", planted="Erf"):
    """Nine nodes with secret weights; the one named `planted` is in the middle."""
    text = f"""g (float[{batch}, 24] x) => (float[{batch}, 24] y) {{
        a = MatMul(x, w1)  b = Relu(a)  c = Add(b, x)  d = Tanh(c)
        planted = {planted}(d)
        e = MatMul(planted, w2)  f = Add(e, planted)  g = Abs(f)  y = Mul(g, f) }}"""
    return save(model_from(text, w1=randoms(24, 24) / 5, w2=randoms(24, 24, seed=1) / 5), path)


def run_on_cpu(model, feed):
    """In the test's own process, and independent of the product's probes."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, feed)


# The ways in which people save one text.
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "spaced": lambda text: ("\n" + text.replace("\n", " \t\n\n  ")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
