"""How many wrong results `check` catches on ONNX's own node tests, and how many right ones it calls wrong.

    python benchmarks/node_tests.py [--cold] [--sample N] [--only REGEX] [--keep FOLDER]

The truth is a bare OpenVINO on the CPU in FP32, held against the suite's expected outputs. npudoctor gets only the
model and its inputs. Each test takes the trial that gives `check` its verdict, in probes that stay warm.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import re
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

import npudoctor
from npudoctor.errors import NpuDoctorError
from npudoctor.families.loading import load_model
from npudoctor.jobs.session import Session
from npudoctor.search.baseline import first_trial
from npudoctor.settings import setup_of
from npudoctor.supervisor.scratch import Scratch

os.environ.update(CI="true", ORT_DISABLE_TELEMETRY="1")
sys.modules["openvino.tools.ovc"] = None  # it would send telemetry
FP32 = {"INFERENCE_PRECISION_HINT": "f32"}
SETTINGS = npudoctor.Settings(device="CPU", properties=FP32)
PLAINLY = 0.02  # of the largest expected magnitude
RANDOM = re.compile("bernoulli|training_dropout(?!_zero)")  # the expected outputs are one draw among many


def write_suite(folder):
    """A folder for each test whose inputs and outputs an .npz file can hold."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        inputs, outputs = ([as_array(x) for x in side] for side in case.data_sets[0])
        if all(x is not None for x in inputs + outputs) and not RANDOM.search(case.name):
            (place := folder / case.name).mkdir(parents=True)
            onnx.save(case.model, place / "model.onnx")
            np.savez(place / "inputs.npz", **{v.name: x for v, x in zip(case.model.graph.input, inputs, strict=True)})
            np.savez(place / "expected.npz", *outputs)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    is_plain = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fiub" and value.dtype.isbuiltin != 2
    return np.asarray(value) if is_plain else None


def truth(place):
    import openvino

    try:
        compiled = openvino.Core().compile_model(place / "model.onnx", "CPU", FP32)
        known = {name for port in compiled.inputs for name in port.get_names()}
        outputs = compiled({name: x for name, x in np.load(place / "inputs.npz").items() if name in known}).to_tuple()
    except (RuntimeError, ValueError, TypeError):
        return "not run"
    return graded(outputs, list(np.load(place / "expected.npz").values()))


def graded(outputs, expected):
    """Right within the suite's relative tolerance, plainly wrong, or in between."""
    if [x.shape for x in outputs] != [x.shape for x in expected]:
        return "wrong"
    pairs = [(got.astype(float), wanted.astype(float)) for got, wanted in zip(outputs, expected, strict=True)]
    if all(np.allclose(got, wanted, 1e-3, 1e-5, equal_nan=True) for got, wanted in pairs):
        return "right"
    for got, wanted in pairs:
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        if not np.allclose(got, wanted, 0, PLAINLY * largest + 1e-5, equal_nan=True):
            return "wrong"
    return "in between"


def record_truths(places):
    """In a worker, which is replaced whenever the runtime kills it."""
    waiting = [place for place in places if not (place / "truth").exists()]
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            try:
                while waiting:
                    place = waiting.pop()
                    (place / "truth").write_text(worker.submit(truth, place).result())
            except BrokenProcessPool:
                (place / "truth").write_text("not run")


def check_cold(place):
    with tempfile.TemporaryDirectory() as out:
        report = npudoctor.check(place / "model.onnx", SETTINGS, out=out, inputs=place / "inputs.npz", diagnose=False)
    return report.verdict, report.accuracy


@contextlib.contextmanager
def warm_checker():
    def check(place):
        model, setup = load_model(place / "model.onnx", session.progress), setup_of(SETTINGS)
        setup = replace(setup, variant=model.with_defaults(setup.variant))
        case = session.case(model, setup, [place / "inputs.npz"])
        trial = first_trial(case, setup, adjust=lambda plan: replace(plan, quick=True)).trial
        return trial.verdict, trial.accuracy

    with tempfile.TemporaryDirectory() as out, Scratch() as scratch:
        session = Session("check", Path(out), scratch, npudoctor.Options(budget=86400), npudoctor.Progress())
        with contextlib.closing(session.lab):
            yield check


def finding(check, place, kept):
    if not kept.exists():
        try:
            verdict, accuracy = check(place)
            why = [accuracy.summary, *accuracy.not_compared.values(), *accuracy.witnesses] if accuracy else []
        except NpuDoctorError as error:
            verdict, accuracy, why = "refused", None, [str(error)]
        kept.write_text(json.dumps({"verdict": verdict, "why": why, "compared": bool(accuracy and accuracy.compared)}))
    return json.loads(kept.read_text())


def main(suite, cold, sample, only):
    if not suite.exists():
        write_suite(suite)
    places = sorted(place for place in suite.iterdir() if re.search(only, place.name))
    record_truths(places)
    truths = {place: (place / "truth").read_text() for place in places}
    print("A bare OpenVINO:", dict(Counter(truths.values())))
    wrong, right = ([place for place in places if truths[place] == kind] for kind in ("wrong", "right"))
    random.Random(0).shuffle(right)
    right = right[:sample]
    with contextlib.nullcontext(check_cold) if cold else warm_checker() as check:
        found = {p: finding(check, p, p / ("cold.json" if cold else "warm.json")) for p in wrong + right}
    missed = [place for place in wrong if found[place]["verdict"] != "wrong-result"]
    alarms = [place for place in right if found[place]["verdict"] != "pass"]
    unjudged = [place for place in right if place not in alarms and not found[place]["compared"]]
    for title, listed in (("Missed", missed), ("False alarm", alarms), ("Passed without a comparison", unjudged)):
        for place in listed:
            print(f"{title}: {place.name}: {found[place]['verdict']}: {'; '.join(found[place]['why'])}")
    print(f"Caught {len(wrong) - len(missed)} of {len(wrong)} wrong ones ({1 - len(missed) / max(len(wrong), 1):.1%})")
    print(f"False alarms on {len(alarms)} of {len(right)} right ones ({len(alarms) / max(len(right), 1):.2%})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cold", action="store_true", help="call npudoctor.check for each test, which is slower")
    parser.add_argument("--sample", type=int, help="how many of the right ones to check; by default all")
    parser.add_argument("--only", default="", help="check only the tests whose names match")
    parser.add_argument("--keep", type=Path, help="keep the suite and the results there, and go on from them")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main((given.keep or Path(folder)) / "suite", given.cold, given.sample, given.only)
