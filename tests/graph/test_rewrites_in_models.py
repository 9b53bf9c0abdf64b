"""Which rewrites are offered for a failing graph, where they go, and what they leave alone."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from rewrite_edges import every_value
from rewrite_sketches import unoptimized
from support import SHARED, model_from, needs_shared, randoms

from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import copy_of, dims, fed_inputs, infer_types, operators, set_input_shapes
from npudoctor.graph.rewrites import candidates, rewritten
from npudoctor.graph.rewrites.choosing import BY_DEFINITION, GENERAL, PARTICULAR

DUAL = "ReduceMax as Neg(ReduceMin(Neg(x)))"


def parsed(text, opset=17, **weights):
    model = ir.from_proto(model_from(text, opset, **weights))
    infer_types(model)
    return model


def named(description):
    op_type = description.split()[0].rstrip(",")
    rewrites = (
        rewrite for family in (*PARTICULAR, *BY_DEFINITION, *GENERAL) for rewrite in family.rewrites_of(op_type)
    )
    [found] = (rewrite for rewrite in rewrites if rewrite.description == description)
    return found


def offered(model):
    return [rewrite.description for rewrite in candidates(model)]


def as_bytes(model):
    return ir.to_proto(model).SerializeToString()


def test_the_last_nodes_come_first_and_the_whole_graph_last():
    cut = parsed(
        """g (float[1,2,3,3] x) => (float[1,2,1,1] a, float[1,2,1,1] m) {
        c = Conv<auto_pad="SAME_UPPER">(x, w)  s = Mul(c, c)
        a = ReduceMax<axes=[2,3]>(s)  m = ReduceMean<axes=[2,3]>(s) }""",
        w=randoms(2, 2, 1, 1),
    )
    before, order = as_bytes(cut), offered(cut)
    assert order[0] == DUAL and order[-1] == "The graph converted to opset 21"
    assert order.index("ReduceMean as GlobalAveragePool") < order.index("Conv with explicit pads in place of auto_pad")
    assert len(set(order)) == len(set(candidates(cut))) == len(order)
    assert as_bytes(cut) == before


def test_a_rewrite_goes_only_where_the_pattern_recurs():
    pair = "m = ReduceMean<axes=[1]>(x)  a = ReduceMax<axes=[1]>(x)"
    pattern = parsed(f"g (float[2,4] x) => (float[2,1] m, float[2,1] a) {{ {pair} }}")
    model = parsed(f"""g (float[2,4] x, double[2,4] d) => (float[2,1] a) {{ {pair}
        other_attribute = ReduceMax<axes=[1], keepdims=0>(x)
        r = Relu(x)  alone = ReduceMax<axes=[1]>(r)
        n = ReduceMean(d)  other_type = ReduceMax<axes=[1]>(d) }}""")
    assert rewritten(named(DUAL), copy_of(model), pattern) == ["a"]
    assert rewritten(named(DUAL), model) == ["a", "other_attribute", "alone", "other_type"]


def test_a_backward_slice_is_no_pattern_for_a_forward_one():
    weights = {"one": np.array([1]), "zero": np.array([0]), "back": np.array([-1])}
    backward = "b = Slice(x, one, zero, zero, back)"
    pattern = parsed(f"g (float[4] x) => (float[1] b) {{ {backward} }}", **weights)
    both = f"g (float[4] x) => (float[1] b, float[1] f) {{ {backward}  f = Slice(x, zero, one, zero, one) }}"
    assert rewritten(named("Slice as a Gather of the same indices"), parsed(both, **weights), pattern) == ["b"]


@pytest.mark.parametrize(
    ("description", "nodes"),
    [
        ("Pow as x times x", "y = Pow(x, three)"),
        ("Pow as x times x", "y = Pow(x, twos)"),  # it would lose an axis
        ("Pow with a scalar exponent", "y = Pow(x, twos)"),
        ("Floor dropped, as it changes nothing", "y = Floor(x)"),
        ("Sub dropped, as it changes nothing", "y = Sub(zero, x)"),
        ("Slice dropped, as it changes nothing", "y = Slice(x, back, far, first, back)"),
        ("Transpose dropped, as it changes nothing", "s = Mul(x, column)  y = Transpose(s)"),
        ("Add as the constant that it always gives", "r = RandomUniformLike(three)  y = Add(r, r)"),
        ("Neg in int32", "i = Cast<to=7>(x)  j = Neg(i)  y = Cast<to=1>(j)"),
    ],
)
def test_a_rewrite_that_would_be_wrong_changes_nothing(description, nodes):
    floats = {"three": 3, "zero": 0, "twos": [[2]], "column": [[1], [2], [3], [4]]}
    weights = {name: np.array(value, np.float32) for name, value in floats.items()}
    weights |= {"back": np.array([-1]), "far": np.array([-99]), "first": np.array([0])}
    model = parsed(f"g (float[4] x) => (float[] y) {{ {nodes} }}", **weights)
    before = as_bytes(model)
    assert rewritten(named(description), model, ranges={"i": (0, 2**40), "j": (-(2**40), 0)}) == []
    assert as_bytes(model) == before


def test_each_call_of_a_function_is_respelled_for_its_own_attributes_and_shapes():
    model = parsed("""g (float[2,4] x) => (float[2,1] rows, float[1,4] columns, float[2,4] z) {
        rows = local.outer<axes=[1]>(x)  columns = local.outer<axes=[0]>(x)  z = local.other(x) }
        <domain: "local", opset_import: ["local" : 1]>
        outer <axes> (a) => (b) { b = local.mean<axes: ints = @axes>(a) }
        <domain: "local", opset_import: ["" : 16]>
        mean <axes> (a) => (b) { b = ReduceMean<axes: ints = @axes>(a) }
        <domain: "local", opset_import: ["" : 17]>
        other (a) => (b) { b = Abs(a) }""")
    before, x = as_bytes(model), randoms(2, 4)
    assert not rewritten(named("ReduceMean as GlobalAveragePool"), model) and as_bytes(model) == before
    assert len(rewritten(named("ReduceMean as a MatMul"), model)) == 2
    assert operators(model) == {"MatMul", "Div", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "other", "Abs"}
    rows, columns, _ = unoptimized(model, {"x": x})
    np.testing.assert_allclose(rows, x.mean(1, keepdims=True), rtol=1e-5)
    np.testing.assert_allclose(columns, x.mean(0, keepdims=True), rtol=1e-5)


def test_only_the_weights_that_a_rewrite_needs_are_read_and_those_left_unused_go():
    model = parsed(
        "g (int64[2] i) => (float[2,600] y) { q = Gather(table, i)  d = DequantizeLinear(q, s)  y = Add(d, bias) }",
        table=np.ones((3, 600), np.uint8),
        s=np.array(0.5, np.float32),
        bias=randoms(600),
    )
    unreadable = ir.LazyTensor(lambda: pytest.fail("it was read"), ir.DataType.FLOAT, ir.Shape([600]))
    model.graph.initializers["bias"].const_value = unreadable
    assert rewritten(named("Gather from a table of floats, in place of a quantized one"), model) == ["q"]
    assert [(node.op_type, node.outputs[0].name) for node in model.graph] == [("Gather", "d"), ("Add", "y")]
    assert [tensor.dtype for tensor in model.graph.initializers.tensors()] == [ir.DataType.FLOAT] * 2


def test_neighbours_in_int32_need_no_cast_between_them():
    model = parsed("g (int64[3] x) => (int64[3] y) { a = Mul(x, x)  y = Sub(a, x) }")
    for description in ("Mul in int32", "Sub in int32"):
        assert rewritten(named(description), model, ranges=dict.fromkeys("xay", (0, 99)))
    product, difference = (node for node in model.graph if node.op_type != "Cast")
    assert difference.inputs[0] is product.outputs[0]


def test_no_value_of_a_high_rank_is_left_between_two_reshapes():
    model = parsed(
        "g (float[1,8,3,3] x) => (float[1,2,6,6] y) { a = Reshape(x, six)  b = Transpose<perm=[0,1,4,2,5,3]>(a)"
        "  c = Relu(b)  y = Reshape(c, four) }",
        six=np.array([1, 2, 2, 2, 3, 3]),
        four=np.array([1, 2, 6, 6]),
    )
    assert rewritten(named("Transpose at a lower rank"), model) and rewritten(named("Relu at a lower rank"), model)
    assert max(len(dims(node.outputs[0])) for node in model.graph) == 5


def test_mish_through_sigmoid_is_right_for_every_number_of_fp16():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    model = parsed("g (float16[N] x) => (float16[N] y) { s = Softplus(x)  y = Tanh(s) }")
    assert rewritten(candidates(model)[0], model) and "Softplus" not in operators(model)
    exact = np.tanh(np.logaddexp(0, x.astype(float)))
    np.testing.assert_allclose(every_value(model, {"x": x})["y"], exact, rtol=4e-3, atol=1e-6)


@pytest.mark.parametrize("opset", [9, 12, 13, 18])
def test_the_editor_spells_nodes_for_the_opset_under_new_names(opset):
    model = parsed('g (float[3,2] x) => (float[3,2] y) { "npudoctor/Slice_0" = Neg(x)  y = Abs(x) }', opset)
    editor, x = Editor(model), randoms(3, 2)
    total = editor.along("ReduceSum", editor.slice(model.graph.inputs[0], 0, 1, 3), [0])
    model.graph.outputs.append(editor.along("ReduceMax", total, [1]))
    editor.append()
    infer_types(model)
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    assert unoptimized(model, {"x": x})[1].item() == x[1:].sum(0).max()


@needs_shared
@pytest.mark.parametrize(
    ("file", "cure", "gone"),
    [
        ("cases/three-faults", "ScatterND as the data plus Gathers of the updates", "ScatterND"),
        ("cases/reverse-slice", "Slice as a Gather of the same indices", "Slice"),
        ("cases/verdicts/avgpool-ceil", "AveragePool with explicit pads in place of ceil_mode", None),
        ("cases/verdicts/fused-transpose-wrong", "Transpose dropped, as it changes nothing", "Transpose"),
        ("cases/verdicts/if-unknown-rank", "If as the branch that it always takes", "If"),
        ("cases/verdicts/int8-conv-wide", "ConvInteger as Conv on floats", "ConvInteger"),
        ("cases/qnn/avgpool-ceil", "AveragePool with explicit pads in place of ceil_mode", None),
        ("cases/qnn/pad-then-quantize", "Pad as a Concat with constants", "Pad"),
        ("cases/webgpu/conv-autopad", "Conv with explicit pads in place of auto_pad", None),
        ("cases/webgpu/maxpool-ceil", "MaxPool with explicit pads in place of ceil_mode", None),
        ("cases/webgpu/pow-exponent", "Pow with a scalar exponent", None),
        ("cases/webgpu/reducemean-fp16", "ReduceMean as one ReduceMean for each axis", None),
        ("cases/field/panorama-wrap", "Pad as Slices and a Concat", "Pad"),
        ("cases/field/warp-opset20", "GridSample as opset 19 spells it, with the graph in that opset", None),
        ("cases/field/warp-opset20", "GridSample as a weighted sum of Gathers", "GridSample"),
        ("cases/field/antialias", "Resize as Gathers along each axis", "Resize"),
        ("cases/field/zero-pad-pool", "A barrier between Pad and MaxPool", None),
        ("cases/field/tied-weights", "A barrier between DequantizeLinear and MatMul", None),
        ("cases/truth/map-norm", "LayerNormalization by its formula", "LayerNormalization"),
        ("nets/kaya-b3c64nbt.fp32", "Softplus, with any Tanh after it, through Sigmoid", "Softplus"),
    ],
)
def test_a_known_cure_is_offered_and_keeps_the_results(file, cure, gone):
    model = ir.load(SHARED / f"{file}.onnx")
    shapes = {
        value.name: [size if isinstance(size, int) else 19 if axis else 1 for axis, size in enumerate(dims(value))]
        for value in fed_inputs(model)
    }
    set_input_shapes(model, shapes)
    feed = {
        value.name: abs(randoms(*dims(value))).clip(0, 1).astype(value.dtype.numpy()) for value in fed_inputs(model)
    }
    expected = unoptimized(model, feed)
    [rewrite] = (rewrite for rewrite in candidates(model) if rewrite.description == cure)
    assert rewritten(rewrite, model) and gone not in operators(model)
    for value, result, wanted in zip(model.graph.outputs, unoptimized(model, feed), expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=2e-3 * abs(wanted).max())
        assert all(size == real for size, real in zip(dims(value), result.shape, strict=True) if isinstance(size, int))
