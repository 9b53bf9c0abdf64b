"""How often `fix` says PASS or FIXED of what is wrong, and how often it raises a false alarm.

    python benchmarks/planted_faults.py [--runs 1000] [--first SEED] [--keep FILE] [--minutes N]

Each seed gives a small model, the data that its user has, and a device that may have faults. Every other model of a
kind comes with four feeds as --inputs. The truth is measured on 24 other feeds, by code that shares nothing with
npudoctor. The device and the three real witnesses run in this process, so that a run starts no child.
"""

import argparse
import functools
import json
import os
import runpy
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from planted import devices, models, truth

import npudoctor
from npudoctor.core.setups import Setup
from npudoctor.core.target import Target, Toolchain
from npudoctor.supervisor.outcome import Outcome

os.environ["CI"] = "true"
sys.modules["openvino.tools.ovc"] = None  # it would send telemetry
GIVEN, HELD_OUT = 4, 24
# The limit is 5%, but npudoctor sees other feeds than the truth does. Between these two, either verdict may be right.
RIGHT, WRONG = 0.025, 0.1
SCALES = {"0..1": "images in 0..1", "normalized": "normalized images", "0..255": "images in 0..255"}


class Scripted(Toolchain):
    runtime, title = "scripted", "A scripted device"
    has_loader = True

    def __init__(self, device):
        self.device = device

    def command(self, target, folders, stack_mb):
        raise AssertionError("no child may be started")

    def precision(self, target, outcome):
        return str(self.device.precision)


class InProcess:
    """Stands in for the runner of children."""

    def __init__(self, *arguments):
        self.prepare = self.close = self.dump_crash = lambda *arguments: None
        self.wait_for_dumps = list

    def run(self, order, exchange, limits, cancel, log):
        toolchain, request = order.target.toolchain, exchange.request()
        model, device = onnx.load(request["model"]), toolchain.device if isinstance(toolchain, Scripted) else None
        if device and "loader" not in request and (complaint := device.refusal(model)):
            return failure("compile", complaint)
        if not order.feeds:
            return Outcome(verdict="pass", stage="compile", stages=[("compile", 0)])
        try:
            if "loader" in request:
                outputs = through_loader(request["loader"]["script"], device, order.feeds)
            else:
                outputs = (device.run if device else WITNESSES[toolchain.runtime])(model, order.feeds)
        except Exception as error:
            return failure("infer", str(error))
        np.savez(request["outputs"], **{f"{n}/{name}": x for n, feed in enumerate(outputs) for name, x in feed.items()})
        return Outcome(verdict="pass", stage="infer", stages=[("infer", 0)])


def failure(stage, reason):
    return Outcome(verdict="error", kind="error", stage=stage, stages=[(stage, 0)], reason=reason, signature=reason)


@functools.cache
def openvino_core():
    import openvino

    return openvino.Core()


def on_openvino(model, feeds):
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino_core().compile_model(openvino_core().read_model(model.SerializeToString()), "CPU", config)
    known = {name for port in compiled.inputs for name in port.get_names()}
    runs = (compiled({name: x for name, x in feed.items() if name in known}) for feed in feeds)
    return [{name: x for port, x in run.items() for name in port.get_names()} for run in runs]


def by_the_specification(model, feeds):
    evaluator = ReferenceEvaluator(model)
    with np.errstate(all="ignore"):
        return [dict(zip(evaluator.output_names, evaluator.run(None, feed), strict=True)) for feed in feeds]


WITNESSES = {"onnxruntime": devices.run, "openvino": on_openvino, "onnx": by_the_specification}


def fixed(model, device, folder, feeds=()):
    """Returns the report of `npudoctor.fix` for that device."""
    onnx.save(model, folder / "model.onnx")
    files = [folder / f"{number}.npz" for number in range(len(feeds))]
    for file, feed in zip(files, feeds, strict=True):
        np.savez(file, **feed)
    with (
        mock.patch("npudoctor.trials.lab.Runner", InProcess),
        mock.patch("npudoctor.settings.Request.setup", lambda request: Setup(Target(Scripted(device), "CPU"))),
    ):
        options = npudoctor.Options(dumps=False)
        return npudoctor.fix(
            folder / "model.onnx", folder / "fixed.onnx", out=folder / "out", inputs=files, options=options
        )


def through_loader(script, device, feeds):
    """Runs the script that `fix` writes for a split. With no device, every part is on the CPU."""

    def open_part(path, outputs, where, cache):
        model, is_on_device = onnx.load(path), device and where["runtime"] == Scripted.runtime
        if is_on_device and (complaint := device.refusal(model)):
            raise RuntimeError(complaint)
        return lambda feed: (device.run if is_on_device else devices.run)(model, [feed])[0]

    load = runpy.run_path(str(script))["load"]
    with mock.patch.dict(load.__globals__, open_part=open_part):
        return list(map(load(cache=False), feeds))


def as_shipped(report, device, feeds):
    if report.fixed.endswith(".py"):
        return through_loader(report.fixed, device, feeds)
    model = onnx.load(report.fixed)
    return None if device.refusal(model) else device.run(model, feeds)


def one_run(seed):
    subject = models.subject(seed)
    device, random = devices.device_for(subject.model, seed), np.random.default_rng([seed, 2])
    given = [subject.data(random) for _ in range(GIVEN * (seed // len(models.KINDS) % 2))]
    feeds = [subject.data(random) for _ in range(HELD_OUT)]
    wanted = [outputs["y"] for outputs in devices.run(subject.model, feeds)]
    spreads = np.reshape(wanted, (-1, wanted[0].shape[-1])).std(axis=0)

    def error(outputs):
        return float(truth.error(subject.output, [x["y"] for x in outputs], wanted, spreads)) if outputs else np.inf

    before = error(None if device.refusal(subject.model) else device.run(subject.model, feeds))
    with tempfile.TemporaryDirectory() as name:
        report = fixed(subject.model, device, Path(name), given)
        after = error(as_shipped(report, device, feeds)) if report.fixed else None
    said = "PASS" if report.verdict == "pass" else "FIXED" if report.fixed else "FAILS"
    is_excluded = bool(report.inputs and SCALES.get(subject.scale) in report.inputs.wrong_at)
    about = f"{subject.kind}, {subject.output}, {device}, {'given' if given else 'made-up'}"
    problem = report.bug or (report.failure and report.failure.summary)
    return {
        "seed": seed,
        "grade": grade(said, device, before, after, is_excluded),
        "before": before,
        "after": after,
        "about": about,
        "problem": problem,
    }


def grade(said, device, before, after, is_excluded):
    if said != "FAILS" and after > WRONG:
        return f"{said}, with a headline that excludes the user's scale" if is_excluded else f"false {said}"
    if said != "PASS" and before < RIGHT:
        return "a planted fault that the user's data hardly shows" if device.faults else "false alarm"
    if (before if said == "FAILS" else after) < WRONG and (before if said == "FAILS" else after) > RIGHT:
        return f"{said}, near the limit"
    return f"true {said}"


def main(seeds, keep, minutes):
    lines = keep.read_text().splitlines() if keep and keep.exists() else []
    found, end = {run["seed"]: run for run in map(json.loads, lines)}, time.monotonic() + 60 * minutes
    for seed in seeds:
        if seed not in found and time.monotonic() < end:
            found[seed] = one_run(seed)
            if keep:
                with keep.open("a") as file:
                    print(json.dumps(found[seed]), file=file)
    runs = [found[seed] for seed in seeds if seed in found]
    for run in runs:
        if run["grade"].startswith("false") or len(seeds) == 1:
            print(run)
    for name, number in sorted(Counter(run["grade"] for run in runs).items()):
        print(f"{number:5} of {len(runs)}: {name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--keep", type=Path, help="keep the results in this file, and go on from them")
    parser.add_argument("--minutes", type=float, default=np.inf, help="start no run after so long")
    asked = parser.parse_args()
    warnings.simplefilter("ignore")
    main(range(asked.first, asked.first + asked.runs), asked.keep, asked.minutes)
