"""The emulation as a stage, the blame, and the ladder of remedies, through the engine."""

import json

import numpy as np
import onnx_ir as ir
import pytest
from precision_support import error, in_fp32, in_real_fp16, typed
from support import SHARED, cli, needs_shared, randoms, save
from toys import toy_target
from toys.toy_target import Chip, lacking, searched

from npudoctor.core.evidence import Fault
from npudoctor.core.fault_facts import Cure, HarmedByFp16, NotByFp16
from npudoctor.core.run_facts import Baseline, NotEmulated, ScaledFar
from npudoctor.core.setups import Setup
from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import infer_types
from npudoctor.graph.store import Store
from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.precision.emulation import emulated
from npudoctor.progress import Progress
from npudoctor.report.conclusions.blame import owner
from npudoctor.settings import Settings, target_of, validated
from npudoctor.strategies import STRATEGIES
from npudoctor.strategies.precision.precaution import may_need_room
from npudoctor.strategies.precision.remedies import InFp32
from npudoctor.toolchains.openvino.arithmetic import higher_precision, npu_arithmetic

WEIGHTS = {"k": 400.0, "offset": 3000.0, "w": randoms(64, 64) / 8, "low": -3e38, "one": 1.0}
WEIGHTS |= {"faint": 0.1, "half": 0.5}
OVERFLOWS = "a = Mul(h, k)  energy = Mul(a, a)  r = Sqrt(energy)  y = Div(r, k)"
CANCELS = "a = Add(h, offset)  y = Sub(a, offset)"
SUMS = "a = Abs(h)  b = Add(a, offset)  m = ReduceMean<axes=[1]>(b)  d = Div(b, m)  y = Mul(d, h)"


def net(nodes, dtype=np.float32):
    text = f"g (T[16,64] x) => (T[16,64] y) {{ p = MatMul(x, w)  h = Tanh(p)  {nodes} }}"
    return ir.to_proto(typed(text, dtype=dtype, **WEIGHTS))


class HalfChip(Chip):
    """`known` is what npudoctor is told of its arithmetic. One that infers computes by `real`, and may have a `bug`."""

    def __init__(self, refuses=None, known=Arithmetic(), real=None, bug=None, settings=0):  # noqa: B008
        super().__init__(refuses or lacking(), settings, infers=real is not None)
        self.known, self.real, self.bug = known, real, bug

    def precision(self, target, outcome):
        return "f16" if self.known.narrows else "f32"

    def arithmetic(self, target, outcome):
        return self.known

    def tamper(self, model):
        pass

    def in_fp32(self, target, operators):
        return higher_precision(target, operators)


@pytest.fixture(autouse=True)
def orders(monkeypatch):
    """Lets a HalfChip compute as it says, and lists what was run."""
    seen = []

    class Runner(toy_target.InProcess):
        def run(self, order, exchange, limits, cancel, log):
            seen.append(order)
            chip, request = order.target.toolchain, exchange.request()
            if isinstance(chip, HalfChip) and order.feeds:
                model = order.graph.load()
                for node in model.graph:
                    node.op_type = "Sin" if node.op_type == chip.bug else node.op_type
                chip.tamper(model)
                ir.save(emulated(model, chip.real), path := f"{request['outputs']}.onnx")
                exchange.request = lambda: request | {"model": path}
            return super().run(order, exchange, limits, cancel, log)

    monkeypatch.setattr(toy_target, "InProcess", Runner)
    return seen


def loaded(path):
    model = ir.load(path)
    infer_types(model)
    return model


def harmed(evidence):
    return [(harm.node, harm.how) for fact in evidence.of(HarmedByFp16) for harm in fact.harms.nodes]


def test_a_compile_is_followed_by_the_emulation_and_the_file_is_right_in_real_fp16(tmp_path):
    evidence = searched(net(OVERFLOWS), HalfChip(), tmp_path, fix=True)
    trial = evidence.last(Baseline).trial
    assert (trial.verdict, trial.stage, harmed(evidence)) == ("wrong-result", "emulate", [("energy", "overflow")])
    assert evidence.last(Cure).trial.is_emulated
    x = 3 * randoms(16, 64, seed=7)
    assert (
        error(in_real_fp16(loaded(tmp_path / "fixed.onnx"), x=x), in_fp32(loaded(tmp_path / "model.onnx"), x=x)) < 0.01
    )


def test_an_overflow_that_reaches_no_output_is_no_fault(tmp_path):
    trial = (
        searched(net("a = Add(h, k)  s = Mul(a, a)  t = Tanh(s)  y = Mul(t, h)"), HalfChip(), tmp_path)
        .last(Baseline)
        .trial
    )
    assert trial.passed and trial.is_emulated


def test_no_cut_of_a_compile_fault_is_emulated_and_workarounds_share_one_emulation(tmp_path, orders):
    def refuses(model, options):
        return None if options else lacking(Erf="no Erf")(model, options)

    evidence = searched(net("y = Erf(h)"), HalfChip(refuses, settings=2), tmp_path)
    settings = [cure for cure in evidence.of(Cure) if not cure.setup.variant.edits]
    assert len(settings) == 2 and all(cure.trial.is_emulated for cure in evidence.of(Cure))
    graphs = {cure.plan.parts[0].graph.key for cure in evidence.of(Cure)}
    assert sum(order.purpose.startswith("FP16") for order in orders) == len(graphs)


def test_a_fault_behind_a_compile_fault_is_the_next_one(tmp_path):
    nodes = OVERFLOWS.replace(" y =", " z =") + "  y = Softplus(z)"
    evidence = searched(net(nodes), HalfChip(lacking(Softplus="no Softplus")), tmp_path, fix=True)
    assert [fault.trial.stage for fault in evidence.of(Fault)] == ["compile", "emulate"]
    assert len(evidence.last(Cure).all_remedies) == 2


def test_a_repair_is_verified_on_feeds_that_it_has_not_seen(tmp_path, orders):
    searched(net(OVERFLOWS), HalfChip(), tmp_path, fix=True)

    def fed(purpose):
        return {feed["x"].tobytes() for order in orders if order.purpose.startswith(purpose) for feed in order.feeds}

    assert fed("FP16") - fed("Measuring ranges") - fed("Which nodes")


def test_a_model_that_is_not_finite_in_fp32_is_not_blamed_on_fp16(tmp_path):
    evidence = searched(net("z = Sub(h, h)  y = Div(z, z)"), HalfChip(), tmp_path)
    assert evidence.last(Baseline).trial.stage == "compile" and evidence.of(NotEmulated)


def test_what_no_spelling_mends_goes_to_the_cpu_last(tmp_path):
    cure = searched(net(CANCELS), HalfChip(), tmp_path, fix=True).last(Cure)
    on_cpu = [node.name for part in cure.plan.parts if part.runs_on == "cpu" for node in part.graph.model.graph]
    assert on_cpu == ["a", "y"] and cure.trial.is_emulated


def test_a_compilers_own_option_comes_before_that(tmp_path):
    chip = HalfChip()
    chip.arithmetic = lambda target, outcome: npu_arithmetic(target)
    [cure] = searched(net(CANCELS), chip, tmp_path).of(Cure)
    assert list(cure.setup.target.options.values()) == ["compute-layers-with-higher-precision=Add,Multiply,Subtract"]


def test_a_target_that_honours_types_gets_those_nodes_in_fp32(tmp_path):
    honouring = Arithmetic(narrows=False)
    cure = searched(net(CANCELS, np.float16), HalfChip(known=honouring, real=honouring), tmp_path, fix=True).last(Cure)
    types = {node.op_type: node.outputs[0].dtype for node in loaded(tmp_path / "fixed.onnx").graph}
    assert (types["MatMul"], types["Add"]) == (ir.DataType.FLOAT16, ir.DataType.FLOAT) and not cure.plan.chain


def test_made_up_inputs_far_out_of_range_do_not_cost_ordinary_data_its_digits(tmp_path):
    honouring = Arithmetic(narrows=False)
    model = net("a = Mul(h, k)  s = Mul(a, a)  t = Mul(s, s)  r = Sqrt(t)  y = Sqrt(r)", np.float16)
    assert searched(model, HalfChip(known=honouring, real=honouring), tmp_path, fix=True).of(Cure)
    x = (np.abs(randoms(16, 64, seed=7)) / 500).astype(np.float16)
    got, wanted = in_real_fp16(loaded(tmp_path / "fixed.onnx"), x=x), in_fp32(loaded(tmp_path / "model.onnx"), x=x)
    assert error(got, wanted) < 0.01


def test_islands_take_in_a_sum_that_only_the_device_narrows(tmp_path):
    far = "a = Mul(h, k)  s = Mul(a, a)  t = Mul(s, s)  r = Sqrt(t)  q = Sqrt(r)"
    model = net(f"{far}  b = Add(q, offset)  m = ReduceMean<axes=[1]>(b)  y = Div(q, m)", np.float16)
    chip = HalfChip(known=Arithmetic(narrows=False), real=Arithmetic(narrows=False, inside=frozenset({"means"})))
    [remedy] = searched(model, chip, tmp_path, fix=True).last(Cure).all_remedies
    assert isinstance(remedy, InFp32) and "m" in remedy.nodes and "p" not in remedy.nodes


def test_a_coarse_kernel_that_no_emulation_shows_goes_to_fp32(tmp_path):
    class Coarse(HalfChip):
        def tamper(self, model):
            for node in list(model.graph):
                if node.op_type == "Sigmoid" and node.outputs[0].dtype == ir.DataType.FLOAT16:
                    editor, uses = Editor(model), list(node.outputs[0].uses())
                    steps = editor.constant(np.array(256, np.float16))
                    coarse = editor.op("Div", editor.op("Round", editor.op("Mul", node.outputs[0], steps)), steps)
                    for reader, position in uses:
                        reader.replace_input_with(position, coarse)
                    editor.insert_after(node)
            infer_types(model)

    honouring = Arithmetic(narrows=False)
    model = net("a = Mul(h, faint)  s = Sigmoid(a)  y = Sub(s, half)", np.float16)
    evidence = searched(model, Coarse(known=honouring, real=honouring), tmp_path, fix=True, strategies=STRATEGIES[:1])
    [remedy] = evidence.last(Cure).all_remedies
    assert evidence.of(NotByFp16) and remedy.nodes == {"h", "s"}


def test_scales_that_would_spoil_fainter_data_give_way_to_the_cpu(tmp_path):
    model = net("a = Mul(h, k)  s = Mul(a, a)  t = Mul(s, s)  r = Sqrt(t)  y = Sqrt(r)")
    evidence = searched(model, HalfChip(), tmp_path, fix=True)
    on_cpu = {
        n.name for part in evidence.last(Cure).plan.parts if part.runs_on == "cpu" for n in part.graph.model.graph
    }
    assert "t" in on_cpu and not evidence.of(ScaledFar)


def test_where_only_scales_can_help_it_is_said_what_they_rest_on(tmp_path):
    evidence = searched(
        net("a = Mul(h, offset)  b = Mul(a, offset)  c = Mul(b, k)  y = LpNormalization(c)"),
        HalfChip(),
        tmp_path,
        fix=True,
    )
    assert evidence.of(Cure) and evidence.last(ScaledFar).peak > 1e9


def test_what_the_emulation_shares_with_a_device_is_blamed_on_precision(tmp_path):
    evidence = searched(net(OVERFLOWS), HalfChip(real=Arithmetic()), tmp_path, fix=True)
    assert "precision" in owner(evidence.of(Fault)[0], evidence) and evidence.last(Cure).trial.stage != "emulate"


def test_a_sum_that_a_device_keeps_in_fp16_is_tested_for_before_anyone_is_blamed(tmp_path):
    evidence = searched(net(SUMS), HalfChip(real=Arithmetic(inside=frozenset({"means"}))), tmp_path, fix=True)
    assert harmed(evidence) == [("m", "overflow")] and evidence.of(Cure)
    assert owner(evidence.of(Fault)[0], evidence) == "the precision: the device holds the sum inside a mean in FP16"


def test_a_devices_own_bug_is_not_blamed_on_precision(tmp_path):
    evidence = searched(net("y = Erf(p)"), HalfChip(real=Arithmetic(), bug="Erf"), tmp_path, fix=True)
    assert evidence.of(NotByFp16) and "precision" not in owner(evidence.of(Fault)[0], evidence)


def test_nor_is_one_that_lies_behind_an_overflow(tmp_path):
    nodes = OVERFLOWS.replace(" y =", " z =") + "  e = Erf(p)  y = Add(z, e)"
    evidence = searched(net(nodes), HalfChip(real=Arithmetic(), bug="Erf"), tmp_path, fix=True)
    assert ["precision" in owner(fault, evidence) for fault in evidence.of(Fault)] == [True, False]


def test_a_sum_that_may_overflow_is_no_excuse_unless_its_repair_helps(tmp_path):
    evidence = searched(net(SUMS), HalfChip(real=Arithmetic(), bug="Tanh"), tmp_path, strategies=STRATEGIES[:1])
    assert owner(evidence.of(Fault)[0], evidence).endswith("or else its runtime; no trial told them apart")


@needs_shared
def test_the_command_says_that_it_was_emulated_and_draws_both_models(tmp_path):
    done = cli("check", SHARED / "cases/fp16-overflow.onnx", "--target", "fp16", "--out", "out", cwd=tmp_path)
    assert done.returncode == 1 and "WRONG RESULT: fp16-overflow.onnx on the CPU, in emulated FP16" in done.text
    report = json.loads((tmp_path / "out/report.json").read_bytes())
    assert report["precision"]["nodes"] == [{"name": "energy", "operator": "Mul", "how": "overflow"}]
    before, after = (dict(headroom["errors"]) for headroom in report["headroom"])
    assert before["energy"] == 10 and after["energy"] < 0.01
    assert 'id="fp16-errors"' in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_fix_gives_room_to_a_model_that_is_right_by_a_thin_margin(tmp_path):
    text = f"g (T[16,64] x) => (T[16,64] y) {{ h = Div(x, five)  {OVERFLOWS} }}"
    model = ir.to_proto(typed(text, k=230.0, five=5.0))
    done = cli("fix", save(model, tmp_path / "thin.onnx"), "--target", "fp16", "-o", "fixed.onnx", cwd=tmp_path)
    assert done.returncode == 0 and "is right in emulated FP16" in done.text and "differs from the model" in done.text
    x = 9 * np.ones((16, 64), np.float32)
    assert not np.isfinite(in_real_fp16(loaded(tmp_path / "thin.onnx"), x=x)).all()
    assert (
        error(in_real_fp16(loaded(tmp_path / "fixed.onnx"), x=x), in_fp32(loaded(tmp_path / "thin.onnx"), x=x)) < 0.01
    )


def waves():
    nodes = "c = Cast<to=1>(position_ids)  a = Mul(c, f)  y = Sin(a)"
    return typed(f"g (int64[4,1] position_ids) => (T[4,8] y) {{ {nodes} }}", f=3.0 ** -np.arange(8))


def test_fix_mends_the_angles_of_positions_that_its_own_inputs_do_not_reach(tmp_path):
    path = save(ir.to_proto(waves()), tmp_path / "waves.onnx")
    done = cli("fix", path, "--target", "fp16", "-o", "fixed.onnx", cwd=tmp_path)
    assert done.returncode == 0 and "the angles of positions from tables" in done.text
    late = {"position_ids": np.array([[1000], [3001], [4095], [30_000]])}
    wanted = in_fp32(waves(), **late)
    assert error(in_real_fp16(waves(), **late), wanted) > 0.1
    assert error(in_real_fp16(loaded(tmp_path / "fixed.onnx"), **late), wanted) < 0.002


@pytest.mark.parametrize(("target", "is_needed"), [("npu", True), ("webgpu", False)])
def test_a_device_that_narrows_gets_that_precaution_for_angles_only(tmp_path, target, is_needed):
    store, setup = Store(tmp_path, Progress()), Setup(target_of(validated(Settings.for_target(target))))
    assert may_need_room(setup, store.save(waves())) == is_needed
    assert not may_need_room(setup, store.save(ir.from_proto(net(OVERFLOWS))))
