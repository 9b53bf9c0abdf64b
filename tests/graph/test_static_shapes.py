import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from npudoctor.graph.arithmetic import arithmetic
from npudoctor.graph.queries import dims, infer_types, set_input_shapes
from npudoctor.graph.static import data_dependent_nodes, fold_shapes


def parse(text, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17, "local": 1]> {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    for node in proto.graph.node:
        node.name = f"makes {node.output[0]}"
    model = ir.from_proto(proto)
    infer_types(model)
    return model


def swapping():
    return parse("""g (float[n, m] x) => (float[?, ?] y) {
        shape = Shape(x)
        rows, columns = Split(shape)
        swapped = Concat<axis=0>(columns, rows)
        reshaped = Reshape(x, swapped)
        y = Relu(reshaped)
    }""")


def test_folding_leaves_only_the_work_under_its_own_names():
    model = swapping()
    set_input_shapes(model, {"x": [2, 3]})
    fold_shapes(model)
    assert [(node.name, node.outputs[0].name) for node in model.graph] == [
        ("makes reshaped", "reshaped"),
        ("makes y", "y"),
    ]
    assert dims(model.graph.outputs[0]) == [3, 2]
    onnx.checker.check_model(proto := ir.to_proto(model), full_check=True)
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(ReferenceEvaluator(proto).run(None, {"x": x})[0], x.reshape(3, 2))


def test_folding_neither_dequantizes_nor_makes_a_weight():
    model = parse(
        """g (float[512, 512] x) => (float[512, 512] y) {
            w = DequantizeLinear(packed, scale)
            shape = Shape(x)
            ones = ConstantOfShape<value=float[1]{1}>(shape)
            y = Sum(x, w, ones)
        }""",
        packed=np.ones(512, np.int8),
        scale=np.array(0.5, np.float32),
    )
    fold_shapes(model)
    assert {node.op_type for node in model.graph} - {"Constant"} == {"DequantizeLinear", "ConstantOfShape", "Sum"}


@pytest.mark.parametrize(
    ("body", "causes"),
    [
        ("y = NonZero(x)", ["y"]),
        ("y = Reshape(x, k)", ["y"]),
        ("s = Shape(x) y = Reshape(x, s)", []),
        ("s = Shape(x) c = ConstantOfShape(s) y = NonZero(c)", []),
        ("a = NonZero(x) s = Shape(a) y = Expand(a, s)", ["a"]),
        ("c = Constant<value=int64[1]{2}>() y, i = TopK(x, c)", []),
        ("y, i = TopK(x, k)", ["y"]),
        ("r = RandomUniform<shape=[4]>() y = NonZero(r)", ["y"]),
        ("y = local.Shaped(x, k)", ["y"]),
        ("s = Shape(x) y = local.Shaped(x, s)", []),
        (
            "c = Constant<value=bool{1}>() y = If(c) <then_branch = a () => (int64[1, ?] p) { p = NonZero(x) },"
            " else_branch = b () => (int64[1, ?] q) { q = NonZero(k) }>",
            ["y"],
        ),
    ],
)
def test_only_data_makes_a_shape_depend_on_data(body, causes):
    model = parse(f"""g (float[n] x, int64[1] k) => (y) {{ {body} }}
        <domain: "local", opset_import: ["": 17]> Shaped (a, b) => (c) {{ c = Reshape(a, b) }}""")
    assert [node.outputs[0].name for node in data_dependent_nodes(model)] == causes


def test_arithmetic_counts_multiply_adds_at_the_recorded_shapes():
    model = parse(
        """g (float[1, 4, n] x) => (y) {
            a = Conv<group=2, pads=[1, 1]>(x, w)
            b = Transpose<perm=[0, 2, 1]>(a)
            constant = Relu(m)
            y = MatMul(b, constant)
        }""",
        w=np.ones((6, 2, 3), np.float32),
        m=np.ones((6, 5), np.float32),
    )
    work = arithmetic(model, {"a": (1, 6, 10), "y": (1, 10, 5)})
    assert list(work.values()) == [60 * 2 * 3, 0, 0, 50 * 6]
