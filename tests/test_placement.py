"""What runs where, from what a provider says that it left to the CPU."""

import onnx_ir as ir
import pytest
from support import model_from, randoms

from npudoctor.graph.placement import place
from npudoctor.text import spell_share

MODEL = ir.from_proto(
    model_from(
        """g (float[1,64] x) => (float[1,64] y)
        <float[1,64] a, float[1,64] b, float[1,64] c, int64[2] size> {
            a = MatMul(x, w1)  b = Erf(a)  c = MatMul(b, w2)  size = Shape(x)  y = Reshape(c, size) }""",
        w1=randoms(64, 64),
        w2=randoms(64, 64, seed=1),
    )
)


def placed(*on_cpu):
    return place(MODEL, 5 - len(on_cpu), on_cpu, {})


def test_with_nothing_on_the_cpu_every_node_counts_whatever_the_runtime_recorded():
    assert place(MODEL, 0, [], {})[0].on_target == 5


def test_shape_arithmetic_on_the_cpu_is_no_loss():
    placement, model_map = placed(("size", "Shape", ""))
    assert (placement.declined, placement.share, placement.parts, placement.on_cpu, model_map) == ([], 1, 1, 1, [])


def test_a_light_node_in_the_middle_costs_a_part_but_little_arithmetic():
    placement, model_map = placed(("b", "Erf", "no kernel"))
    assert [(d.operator, d.count, d.reason) for d in placement.declined] == [("Erf", 1, "no kernel")]
    assert placement.parts == 2 and 0.98 < placement.share < 1
    assert [where for where, _, _ in model_map] == ["target", "cpu", "target"]


def test_the_heaviest_operator_comes_first():
    placement, _ = placed(("b", "Erf", "one"), ("c", "MatMul", "two"))
    assert [d.operator for d in placement.declined] == ["MatMul", "Erf"] and 0.48 < placement.share < 0.5


def test_a_node_that_the_runtime_renamed_still_counts():
    assert placed(("fused_17", "MatMul", ""))[0].share < 0.51


@pytest.mark.parametrize(("share", "text"), [(1, "100%"), (0.999, "over 99%"), (0.5, "50%"), (0.001, "under 1%")])
def test_a_part_is_never_rounded_to_all_or_nothing(share, text):
    assert spell_share(share) == text
