"""Witnesses that run in the test's own process, and a bench to judge outputs on."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator
from support import model_from

from npudoctor.graph.queries import dims, fed_inputs
from npudoctor.graph.store import Store
from npudoctor.numerics.domain import Domain
from npudoctor.numerics.feeds import make_feeds
from npudoctor.numerics.referee import Referee
from npudoctor.progress import Progress
from npudoctor.supervisor.outcome import Outcome

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino.tools.ovc"] = None


class InProcess:
    cuts_integers = freezes_defaults = quick = False

    def __init__(self):
        self.asked = []

    def is_quick(self, graph, feeds):
        return self.quick

    def takes(self, graph):
        return True

    def run(self, graph, feeds, purpose=""):
        self.asked.append(purpose)
        stage = "compile"
        try:
            infer = self.compile(str(graph.path))
            stage = "infer"
            outputs = [infer(feed) for feed in feeds]
        except Exception as error:
            return Outcome(verdict="error", kind="exception", stage=stage, reason=str(error))
        return [{name: np.array(x) for name, x in feed.items() if hasattr(x, "dtype")} for feed in outputs]


class Ort(InProcess):
    name, implementation = "ONNX Runtime", "onnxruntime"

    def __init__(self, optimized=False):
        super().__init__()
        self.optimized = optimized

    def compile(self, path):
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        if not self.optimized:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        names = [port.name for port in session.get_outputs()]
        return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


class OpenVino(InProcess):
    name, implementation = "OpenVINO", "openvino"
    cuts_integers = freezes_defaults = True

    def __init__(self, precision="f32"):
        super().__init__()
        self.precision = precision

    def compile(self, path):
        import openvino

        config = {"INFERENCE_PRECISION_HINT": self.precision, "INFERENCE_NUM_THREADS": 1}
        compiled = openvino.Core().compile_model(path, "CPU", config)
        known = {name for port in compiled.inputs for name in port.get_names()}

        def infer(feed):
            results = compiled({name: value for name, value in feed.items() if name in known})
            return {name: value for port, value in results.items() for name in port.get_names()}

        return infer


class Specification(InProcess):
    name, implementation = "onnx.reference", "onnx"

    def compile(self, path):
        evaluator = ReferenceEvaluator(onnx.load(path))
        return lambda feed: dict(zip(evaluator.output_names, evaluator.run(None, feed), strict=True))


class Skewed(Ort):
    """Gives each right output times `factor`."""

    def __init__(self, name, factor=1):
        super().__init__()
        self.name = self.implementation = name
        self.factor = factor

    def compile(self, path):
        infer = super().compile(path)
        return lambda feed: {name: x * self.factor for name, x in infer(feed).items()}


class Failing(InProcess):
    def __init__(self, stage):
        super().__init__()
        self.name = self.implementation = self.stage = stage

    def run(self, graph, feeds, purpose=""):
        return Outcome(verdict="error", stage=self.stage, reason=f"it failed in {self.stage}")


def parsed(text, opset=17, **weights):
    return ir.from_proto(model_from(text, opset, **weights))


def shapes_of(model, open_size=2):
    return {x.name: tuple(n if isinstance(n, int) else open_size for n in dims(x)) for x in fed_inputs(model)}


class Bench:
    """One model with its feeds, its right outputs, and a referee."""

    def __init__(self, folder, model, witnesses=None, *, feeds=None, domain=None, tolerance=None):
        self.witnesses = [Ort(), Specification()] if witnesses is None else witnesses
        self.referee = Referee(Store(Path(tempfile.mkdtemp(dir=folder)), Progress()), self.witnesses, tolerance)
        self.graph, self.domain = self.referee.store.save(model), domain or Domain()
        self.feeds = feeds or make_feeds(self.graph.model, shapes_of(self.graph.model), self.domain)

    @property
    def right(self):
        return Ort().run(self.graph, self.feeds)

    def altered(self, name, change):
        return [feed | {name: np.asarray(change(feed[name]), feed[name].dtype)} for feed in self.right]

    def judge(self, outputs, precision="f32", suspect="device", **more):
        return self.referee.judge(
            self.graph, self.feeds, outputs, precision=precision, domain=self.domain, suspect=suspect, **more
        )
