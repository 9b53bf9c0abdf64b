"""For how many of ONNX's node tests that a target fails `fix` makes one right file.

    python benchmarks/node_repairs.py {cpu,lunar-lake} [--only REGEX] [--keep FOLDER] [--minutes N]

The tests are those whose outputs have static shapes and numeric types. For `cpu`, all that a bare OpenVINO cannot run
or gets wrong. For `lunar-lake`, the first 150 in a seeded order that Intel's bare compiler refuses; it needs Wine.
`fix` gets the model and its inputs. The judge shares no code with npudoctor: see `judged`.
"""

import argparse
import json
import multiprocessing
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
import onnx
from node_tests import graded, record_truths, truth, write_suite
from onnx.reference import ReferenceEvaluator

HERE = Path(__file__).parent
SAMPLE, BATCH = 150, 25
BUDGET_S = 300
ONE_RIGHT_FILE = "one right file"
TARGETS = {
    "cpu": ["--target", "cpu", "--set", "INFERENCE_PRECISION_HINT=f32"],
    "lunar-lake": ["--target", "lunar-lake"],
}


def has_static_outputs(place):
    kinds = [value.type.tensor_type for value in onnx.load(place / "model.onnx").graph.output]
    return all(kind.HasField("shape") and all(size.HasField("dim_value") for size in kind.shape.dim) for kind in kinds)


def compiled_for_npu(models):
    """Whether the bare compiler takes each model. One that kills it, or hangs it, counts as refused."""
    verdicts = []
    while left := models[len(verdicts) :]:
        command = [HERE.parent / "scripts/wine.sh", "python", HERE / "bare_compile_each.py", *left]
        child = subprocess.run(["timeout", "300", *command], stdin=subprocess.DEVNULL, capture_output=True, check=False)
        said = [word == b"compiled" for word in re.findall(rb"^verdict: (\w+)", child.stdout, re.MULTILINE)]
        verdicts += [*said, False][: len(left)]
    return verdicts


def failing_on_cpu(places):
    record_truths(places)
    return [place for place in places if (place / "truth").read_text() in ("not run", "wrong")]


def refused_by_npu(places):
    refused = []
    while places and len(refused) < SAMPLE:
        batch, places = places[:BATCH], places[BATCH:]
        new = [place for place in batch if not (place / "npu").exists()]
        for place, passed in zip(new, compiled_for_npu([place / "model.onnx" for place in new]), strict=True):
            (place / "npu").write_text("compiled" if passed else "refused")
        refused += [place for place in batch if (place / "npu").read_text() == "refused"]
    return refused[:SAMPLE]


def inputs_read(graph, wanted):
    """The names whose values, and not only whose shapes, the wanted values follow from."""
    wanted = set(wanted)
    for node in reversed(graph.node):
        if wanted.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            wanted.update(node.input[:1] if node.op_type == "CastLike" else node.input)
            for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
                wanted |= inputs_read(body, [value.name for value in body.output])
    return wanted


def by_reference(model, feed):
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, feed)]
    except Exception:  # whatever NumPy raises
        return None


def holds_for_other_values(original, fixed, feed):
    """Each input is changed in turn. One for which no other valid value is found must at least still be read."""
    was_read, is_read = (inputs_read(m.graph, [value.name for value in m.graph.output]) for m in (original, fixed))
    for name, x in feed.items():
        changed = x * x.dtype.type(0.75) if x.dtype.kind == "f" else np.roll(x, 1)
        if x.dtype.kind == "i" and x.size == 1 and name not in is_read:  # such as the axis of a vector
            changed = -1 - x
        other = {**feed, name: np.asarray(changed)}
        expected = None if np.array_equal(x, other[name], equal_nan=True) else by_reference(original, other)
        if expected is None:
            if name in was_read - is_read and x.size:
                return False
        elif (outputs := by_reference(fixed, other)) is None or graded(outputs, expected) == "wrong":
            return False
    return True


def on_bare_openvino(place, file):
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        for source in (place / "inputs.npz", place / "expected.npz"):
            shutil.copy(source, folder)
        shutil.copy(file, Path(folder, "model.onnx"))
        try:
            return child.submit(truth, Path(folder)).result()
        except BrokenProcessPool:
            return "not run"


def judged(place, file, target):
    """The file must take the same inputs, be no constant, and give the test's expected outputs on the target.

    As the NPU's compiler cannot run what it compiles, there the outputs are those of ONNX's reference.
    """
    original, fixed, feed = onnx.load(place / "model.onnx"), onnx.load(file), dict(np.load(place / "inputs.npz"))
    if {value.name for value in fixed.graph.input} != set(feed):
        return "other inputs"
    if not inputs_read(fixed.graph, [value.name for value in fixed.graph.output]).intersection(feed):
        return "a constant"
    if target == "cpu":
        grade = on_bare_openvino(place, file)
    else:
        outputs = by_reference(fixed, feed) if compiled_for_npu([file]) == [True] else None
        grade = "not run" if outputs is None else graded(outputs, list(np.load(place / "expected.npz").values()))
    if grade != "right":
        return f"a file that is {grade}"
    return ONE_RIGHT_FILE if holds_for_other_values(original, fixed, feed) else "wrong for other values"


def repaired(place, target):
    folder = place / f"fix-{target}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    file, started = folder / "fixed.onnx", time.monotonic()
    command = ["fix", place / "model.onnx", "-o", file, "--inputs", place / "inputs.npz", "--out", folder / "report"]
    command += ["--budget", str(BUDGET_S), *TARGETS[target]]
    child = subprocess.run([sys.executable, "-m", "npudoctor", *command], capture_output=True, check=False)
    seconds = time.monotonic() - started
    (folder / "said.txt").write_bytes(child.stdout + child.stderr)
    if child.returncode:
        result = "not repaired"
    elif (folder / "fixed_chain.py").exists():
        result = "a split"
    else:
        result = judged(place, file, target) if file.exists() else "no fault seen"
    return {"result": result, "seconds": round(seconds, 1)}


def main(suite, target, only, minutes):
    deadline = time.monotonic() + 60 * minutes
    if not suite.exists():
        write_suite(suite)
    places = [place for place in sorted(suite.iterdir()) if has_static_outputs(place)]
    places = random.Random(0).sample(places, len(places))
    failing = failing_on_cpu(places) if target == "cpu" else refused_by_npu(places)
    found = {}
    for place in (place for place in failing if re.search(only, place.name)):
        kept = place / f"fix-{target}.json"
        if not kept.exists() and time.monotonic() < deadline:
            kept.write_text(json.dumps(repaired(place, target)))
        found[place.name] = json.loads(kept.read_text())["result"] if kept.exists() else "not tried yet"
    for name, result in sorted(found.items()):
        if result not in (ONE_RIGHT_FILE, "not tried yet"):
            print(f"{name}: {result}")
    counts = Counter(found.values())
    print(dict(counts))
    print(f"One right file for {counts[ONE_RIGHT_FILE]} of {len(found)} ({counts[ONE_RIGHT_FILE] / len(found):.1%})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--only", default="", help="repair only the tests whose names match")
    parser.add_argument("--keep", type=Path, help="keep the suite and the results there, and go on from them")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no repair after that long")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main((given.keep or Path(scratch)).absolute() / "suite", given.target, given.only, given.minutes)
