"""A target that needs no child. Its faults are a function of the graph, and witnesses run in the test's process."""

import contextlib
import importlib
import os
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx
from support import save

from npudoctor import Options, Progress
from npudoctor.core.probing import PROBES
from npudoctor.core.remedies import SetOption
from npudoctor.core.setups import Setup, Variant
from npudoctor.core.strategy import Goal
from npudoctor.core.target import Target, Toolchain
from npudoctor.core.toolchain import Adviser
from npudoctor.jobs.check import take_baseline
from npudoctor.jobs.session import Session
from npudoctor.search.baseline import ask_the_reference
from npudoctor.strategies import STRATEGIES
from npudoctor.supervisor.outcome import Outcome

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Chip(Toolchain, Adviser):
    """`refuses(model, options)` gets each ONNX model, and returns the compiler's complaint, if it has one."""

    runtime, title = "toy", "Toy"

    def __init__(self, refuses, settings=0, static=False, infers=False, rounds=None):
        """`rounds` alters each output, as the device's arithmetic would."""
        self.rounds = rounds
        self.refuses, self._settings, self._static = refuses, settings, static
        self.target = Target(self, "CPU", platform=None if infers else "mark-1")

    def command(self, target, folders, stack_mb):
        raise AssertionError("no child may be started")

    def needs_static_shapes(self, target):
        return self._static

    def remedies(self, target, failure, may_download):
        return [SetOption(f"knob{number}", "on") for number in range(self._settings)]


def nodes_of(model):
    """Yields every node of a ModelProto, in functions and bodies too."""

    def within(nodes):
        for node in nodes:
            yield node
            for attribute in node.attribute:
                yield from within(attribute.g.node)

    yield from within([*model.graph.node, *(node for function in model.functions for node in function.node)])


def lacking(**complaints):
    """A compiler that complains of the first of these operators that it meets."""
    return lambda model, options: next(
        (complaints[n.op_type] for n in nodes_of(model) if n.op_type in complaints), None
    )


class InProcess:
    """Stands in for the lab's runner."""

    def __init__(self, *arguments):
        self.prepare = self.close = self.dump_crash = lambda *arguments: None
        self.wait_for_dumps = list

    def run(self, order, exchange, limits, cancel, log):
        chip, request = order.target.toolchain, exchange.request()
        if isinstance(chip, Chip):
            model = onnx.load(request["model"], load_external_data=False)
            if complaint := chip.refuses(model, order.target.options):
                return failure("compile", complaint)
        if not order.feeds:
            return Outcome(verdict="pass", stage="compile", stages=[("compile", 0)])
        try:
            outputs = inferred(request, order.feeds, chip.rounds if isinstance(chip, Chip) else None)
        except Exception as error:
            return failure("infer", str(error))
        np.savez(request["outputs"], **outputs)
        return Outcome(verdict="pass", stage="infer", stages=[("infer", 0)])


def failure(stage, reason):
    return Outcome(verdict="error", kind="error", stage=stage, stages=[(stage, 0)], reason=reason, signature=reason)


def inferred(request, feeds, rounds):
    """As probes/probe.py does."""
    run, carry, results, outputs = opened(request), request.get("carry"), {}, {}
    for number, feed in enumerate(feeds):
        if carry and results and number >= carry["from"]:
            feed = feed | {name: results[output] for name, output in carry["pairs"].items()}
        try:
            results = {name: rounds(array) if rounds else array for name, array in run(feed).items()}
        except Exception:
            if not request.get("tolerant"):
                raise
            results = {}
        outputs |= {f"{number}/{name}": array for name, array in results.items()}
    return outputs


def opened(request):
    import onnxruntime as ort

    if "loader" in request:
        with mock.patch("sys.path", [*sys.path, str(PROBES)]):
            return importlib.import_module("loader_session").Session(request).run
    options = ort.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 1
    options.log_severity_level = 4
    session = ort.InferenceSession(request["model"], options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


def searched(model, chip, folder, fix=False, strategies=STRATEGIES, inputs=(), **variant):
    """Runs the engine on a ModelProto, and returns the evidence. With `fix`, it aims at folder/fixed.onnx."""
    (folder / "scratch").mkdir(parents=True)
    with mock.patch("npudoctor.trials.lab.Runner", InProcess):
        session = Session("check", folder, SimpleNamespace(folder=folder / "scratch"), Options(), Progress())
    with contextlib.closing(session.lab):
        setup = Setup(chip.target, Variant(**variant))
        case = session.case(session.load(save(model, folder / "model.onnx")), setup, inputs)
        baseline = take_baseline(case, setup, will_diagnose=False)
        if baseline.trial.failed:
            ask_the_reference(case, fault := baseline.as_fault())
            session.engine(case, Goal(file=folder / "fixed.onnx" if fix else None), strategies).diagnose(fault)
    return session.evidence
