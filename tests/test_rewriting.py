"""The search for rewrites, and whom it blames, against a toy target and with no child."""

import numpy as np
import onnx
import pytest
from support import model_from, randoms, run_on_cpu
from toys.toy_target import Chip, lacking, nodes_of, searched

from npudoctor.core.evidence import Fault
from npudoctor.core.fault_facts import Cure, Isolated, Tried
from npudoctor.core.remedies import SetOption
from npudoctor.core.toolchain import Optimizer
from npudoctor.report.conclusions.blame import owner
from npudoctor.report.conclusions.statements import statements

APPENDING = """g (float[3,4] x) => (float[3,4] y) <int64 three = {3}, bool yes = {1}> {
    a = Sin(x)  none = SequenceEmpty()
    rows = Loop(three, yes, none) <body = b (int64 i, bool go, seq(float[4]) so_far) => (bool on, seq(float[4]) more) {
        on = Identity(go)  row = Gather(a, i)  soft = Softplus(row)  more = SequenceInsert(so_far, soft) }>
    y = ConcatFromSequence<axis=0, new_axis=1>(rows) }"""
COUNTED = """g (float[3,4] x) => (float[3,4] y) <int64 first = {0}, bool yes = {1}> {
    a = Sin(x)  shape = Shape(a)  rows = Gather(shape, first)
    y = Loop(rows, yes, a) <body = b (int64 i, bool go, float[3,4] v) => (bool on, float[3,4] u) {
        on = Identity(go)  u = Softplus(v) }> }"""
DEAD_BRANCH = """g (float[3,4] x) => (float[3,4] y) <int64 twelve = {12}> { n = Size(x)  c = Equal(n, twelve)
    y = If(c) <then_branch = t () => (float[3,4] p) { p = Sin(x) },
        else_branch = f () => (float[3,4] q) { q = Atan(x) }> }"""
COMPUTED_SIZES = """g (float[2,4] x) => (float[1] y)
    <int64[2] by = {2, 2}, int64[2] times = {1, 4}, int64 one = {1}, int64[1] last = {1}> {
    shape = Shape(x)  half = Div(shape, by)  flat = Mul(half, times)  a = Reshape(x, flat)  b = Sin(a)
    c = CumSum(b, one)  y = ReduceMax<keepdims=0>(c, last) }"""
VOLUME = "g (float[1,2,3,4,4] x) => (float[1,2,2,3,3] y) { a = Sin(x)  y = AveragePool<kernel_shape=[2,2,2]>(a) }"
CROPPED = """g (float[3,4] x) => (float[2,6] y) <int64[2] size = {2, 6}> { a = Sin(x)  y = CenterCropPad(a, size) }"""


@pytest.mark.parametrize(
    ("text", "lacks"),
    [
        (APPENDING, ["SequenceEmpty"]),
        (APPENDING, ["SequenceInsert", "Softplus"]),
        (COUNTED, ["Loop", "Softplus"]),
        (DEAD_BRANCH, ["Atan"]),
        (COMPUTED_SIZES, ["CumSum"]),
        (VOLUME, ["AveragePool"]),
        (CROPPED, ["CenterCropPad", "Gather", "Pad"]),
    ],
)
def test_what_the_target_lacks_is_gone_from_the_one_file(text, lacks, tmp_path):
    model, chip = model_from(text, 18), Chip(lacking(**{operator: f"no {operator}" for operator in lacks}))
    (cure,) = searched(model, chip, tmp_path, fix=True).of(Cure)
    fixed = onnx.load(tmp_path / "fixed.onnx")
    feed = {"x": randoms(*(size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim))}
    assert not cure.plan.chain and not chip.refuses(fixed, {})
    np.testing.assert_allclose(run_on_cpu(fixed, feed), run_on_cpu(model, feed), atol=1e-5)


def test_a_chain_goes_on_while_operators_go_although_the_message_stays(tmp_path):
    """Mish needs Softplus or Sigmoid, those need Relu or Min, and so on."""
    lacks = dict.fromkeys(("Mish", "Softplus", "Sigmoid", "Relu", "Min"), "no")
    model = model_from("g (float[2,3] x) => (float[2,3] y) { a = Sin(x)  y = Mish(a) }", 18)
    chip = Chip(lacking(**lacks))
    (cure,) = searched(model, chip, tmp_path, fix=True).of(Cure)
    assert len(cure.remedies) > 2 and not chip.refuses(onnx.load(tmp_path / "fixed.onnx"), {})


def test_a_search_that_nothing_helps_ends_soon(tmp_path):
    model = model_from("g (float[2,4,6] x) => (float[2,4,6] y) { y = Softmax(x) }", 18)
    chip = Chip(lacking(Softmax="no", ReduceMax="no", ReduceMin="no", ReduceSum="no", Exp="no"))
    evidence = searched(model, chip, tmp_path, fix=True)
    assert not evidence.of(Cure) and len(evidence.of(Tried)) < 80


class Fusing(Chip):
    """Its pass B breaks a Cos that reads a Sin, but only in a branch."""

    def __init__(self):
        super().__init__(self._fuses)

    def optimizer(self, target):
        return Optimizer("the toy's optimizer", SetOption("optimize", "no"), "without", ("A", "B", "C"))

    @staticmethod
    def _fuses(model, options):
        inner = [node for node in nodes_of(model) if node not in model.graph.node]
        sines = {node.output[0] for node in inner if node.op_type == "Sin"}
        is_on = "optimize" not in options and "B" not in options.get("without", "")
        return "bad fusion" if is_on and any(n.op_type == "Cos" and n.input[0] in sines for n in inner) else None


@pytest.mark.parametrize("fix", [True, False])
def test_the_optimizers_pass_and_the_nodes_in_a_branch_are_named(fix, tmp_path):
    model = model_from("""g (float[4] x, bool c) => (float[4] y) { a = Abs(x)  y = If(c) <
        then_branch = t () => (float[4] p) { e = Erf(a)  s = Sin(e)  p = Cos(s) },
        else_branch = f () => (float[4] q) { q = Neg(a) }> }""")
    evidence = searched(model, Fusing(), tmp_path, fix)
    assert owner(evidence.of(Fault)[0], evidence) == "the toy's optimizer, in B"
    assert ("causes", "Inside, it comes down to Sin at 's', Cos at 'p'.") in statements(evidence.of(Isolated)[0])
    assert not fix or evidence.last(Cure).remedies[0].name == "A barrier between Sin and Cos"
