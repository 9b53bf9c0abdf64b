"""Small models, the schedules that Intel's compiler made of them, and a chip that prices a graph with no child.

The schedules are from OpenVINO 2026.5.1, for Lunar Lake. The cycles are from Qualcomm's simulator.
"""

import gzip
import importlib
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np
import onnx
from support import model_from, randoms, run_on_cpu, save
from toys.toy_target import Chip, InProcess

from npudoctor import Options, Progress, Settings, toolchains
from npudoctor.core.probing import PROBES
from npudoctor.core.profiler import Profiler
from npudoctor.core.trial import Trial
from npudoctor.jobs.tune import tune
from npudoctor.profiles.recording import Recording, Task, end_to_end

SAMPLES = Path(__file__).with_name("samples")


def scaled_mish(batch="N", gain=1):
    text = f"""g (float[{batch},16,32,32] x) => (float[{batch},16,32,32] last) <float eight = {{8}}> {{
        first = Conv<pads=[1,1,1,1]>(x, w1)
        full = Mul(first, eight)  soft = Softplus(full)  gate = Tanh(soft)  act = Mul(first, gate)
        last = Conv<pads=[1,1,1,1]>(act, w2) }}"""
    return model_from(text, w1=gain * randoms(16, 16, 3, 3) / 12, w2=randoms(16, 16, 3, 3, seed=1) / 12 / gain)


def lookup_and_norm():
    text = """g (int64[1,16] ids) => (float[1,16,64] last) <float two = {2}, float small = {0.00001}> {
        rows = Gather(table, ids)  first = MatMul(rows, w)
        square = Pow(first, two)  mean = ReduceMean<axes=[-1]>(square)  sum = Add(mean, small)  root = Sqrt(sum)
        unit = Div(first, root)  last = MatMul(unit, w) }"""
    return model_from(text, table=randoms(100_000, 64), w=randoms(64, 64) / 8)


def probe_module(name):
    with mock.patch.object(sys, "path", [str(PROBES), *sys.path]):
        return importlib.import_module(name)


def sample(name):
    return gzip.decompress((SAMPLES / f"{name}.gz").read_bytes())


def trial_with(profile, **fields):
    """What a probe sent, as it arrives."""
    info = msgspec.json.decode(msgspec.json.encode({"profile": profile}))
    return Trial(id=1, purpose="", settings={}, verdict="pass", info=info, **fields)


class PricingChip(Chip, Profiler):
    """`prices(operators)` gives each node's kernel its unit and microseconds, or None where it is fused away."""

    runtime = "pricing"

    def __init__(self, prices, refuses=lambda model, options: None):
        super().__init__(refuses)
        self.prices = prices

    def profiled_on(self, target):
        return [target]

    def recording(self, target, trial):
        tasks = [
            Task([name], operator, unit, time, size=1000, is_priced=time > 0)
            for name, operator, unit, time in trial.info.get("profile") or ()
        ]
        return Recording("compiler" if target.platform else "measured", end_to_end(tasks)) if tasks else None


def fusing_mish(model):
    """As Intel's compiler does, it fuses a Mish only if its factor is the very value under its gate."""
    makers = {node.output[0]: node for node in model.graph.node}
    fused = {}
    for node in model.graph.node:
        gate = makers.get(node.input[1]) if node.op_type == "Mul" else None
        if gate and gate.op_type == "Tanh" and (soft := makers[gate.input[0]]).input[0] == node.input[0]:
            fused |= {node.name: ("Mish", "vector", 25), gate.name: None, soft.name: None}
    weights = {tensor.name for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Conv" or weights & set(node.input):
            own = node.op_type, "matrix", 10 if node.op_type == "Conv" else 0.01
        else:
            own = node.op_type, "vector", 10
        if task := fused.get(node.name, own):
            yield node.name, *task


def tuned(model, chip, folder, offline=True, output="fast.onnx", rounds=None, settings=(), **arguments):
    """Runs `tune`. On a device, `rounds(microseconds, turn)` gives a trial's latencies."""
    turns = Counter()

    class Runner(InProcess):
        def run(self, order, exchange, *others):
            outcome = super().run(order, exchange, *others)
            if order.target.toolchain is chip and outcome.passed:
                tasks = list(chip.prices(onnx.load(order.graph.path, load_external_data=False)))
                outcome.info |= {"profile": tasks} if order.profiles else {}
                if order.timing:
                    turns[order.graph.key] += 1
                    outcome.info["latencies"] = rounds(sum(task[-1] for task in tasks), turns[order.graph.key])
            return outcome

    source = model if isinstance(model, str | Path) else save(model, folder / "model.onnx")
    where = Settings(runtime=chip.runtime, device="CPU", platform="mark-1" if offline else None, **dict(settings))
    with (
        mock.patch("npudoctor.trials.lab.Runner", Runner),
        mock.patch.object(toolchains, "TOOLCHAINS", [chip, *toolchains.TOOLCHAINS]),
    ):
        grid = where, ["CPU"], [] if offline else [1], {"rounds": 3, "seconds": 0.01}
        options, file = Options(remember=False), output and folder / output
        return tune([str(source)], *grid, folder / "out", options, Progress(), file=file, **arguments)


def largest_difference(first, second, feed):

    pairs = zip(run_on_cpu(first, feed), run_on_cpu(second, feed), strict=True)
    return max(np.abs(one - other).max() / np.abs(one).max() for one, other in pairs)
