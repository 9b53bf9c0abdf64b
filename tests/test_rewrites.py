import numpy as np
import onnx
import pytest
from support import model_from, randoms, run_on_cpu

from npudoctor.diagnosis.repair.applying import apply
from npudoctor.diagnosis.repair.rewrites import TABLE

CALLS = {
    "Max": "Max(x, v)",
    "Min": "Min(x, v)",
    "Sub": "Sub(x, v)",
    "Div": "Div(x, v)",
    "Pow": "Pow(x, two)",
    "MatMul": "MatMul(x, matrix)",
    "Conv": "Conv<pads=[1,1,1,1]>(x, filters, bias)",
    "Gemm": "Gemm<transB=1>(matrix, matrix, v)",
    "Slice": "Slice(x, last, before, three, back)",
    "ScatterND": 'ScatterND<reduction="add">(matrix, rows, updates)',
    "LayerNormalization": "LayerNormalization(x, v, v)",
    "Concat": "Concat<axis=1>(x, x, x)",
    "Squeeze": "Squeeze(lone)",
    "Unsqueeze": "Unsqueeze(x, three)",
}
WEIGHTS = {
    "v": randoms(5) + 3,
    "two": np.float32(2),
    "matrix": randoms(5, 5),
    "filters": randoms(3, 4, 3, 3),
    "bias": randoms(3),
    "updates": randoms(3, 5),
    "lone": randoms(1, 5),
    "rows": np.array([[1], [-1], [1]]),
    **{name: np.array([n]) for name, n in {"last": -1, "before": -99, "three": 3, "back": -2}.items()},
    "board": np.array([2, 3]),
}


def model_for(op, opset=20):
    call = CALLS.get(op, f"{op}(x, board)" if op.startswith("Reduce") else f"{op}(x)")
    used = {
        name: np.asarray(array)
        for name, array in WEIGHTS.items()
        if name in call.replace("(", " ").replace(",", " ").replace(")", " ").split()
    }
    model = model_from(f"g (float[N,4,3,5] x) => (float y) {{ y = {call} }}", opset, **used)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def inlined(draft):
    assert not draft.blobs
    return draft.proto


@pytest.mark.parametrize("rewrite", TABLE, ids=lambda rewrite: rewrite.description)
def test_each_rewrite_keeps_the_values_with_a_dynamic_batch(rewrite):
    model = model_for(rewrite.op_type)
    draft, replaced = apply(rewrite, model, onnx.numpy_helper.to_array)
    feed = {"x": 3 * randoms(2, 4, 3, 5)}
    assert replaced == ["y"] and draft.proto.graph.node != model.graph.node
    np.testing.assert_allclose(
        run_on_cpu(inlined(draft), feed)[0], run_on_cpu(model, feed)[0], rtol=1e-4, atol=1e-5, strict=True
    )


def test_a_rewrite_goes_only_where_the_pattern_recurs():
    pair = "m = ReduceMean<axes=[1]>(x)  a = ReduceMax<axes=[1]>(x)"
    pattern = model_from(f"g (float[2,4] x) => (float[2,1] m, float[2,1] a) {{ {pair} }}")
    whole = model_from(
        "g (float[2,4] x) => (float[2,1] m, float[2,1] a, "
        f"float[2,1] b) {{ {pair}  r = Relu(x)  b = ReduceMax<axes=[1]>(r) }}"
    )
    dual = next(rewrite for rewrite in TABLE if rewrite.op_type == "ReduceMax")
    assert apply(dual, whole, onnx.numpy_helper.to_array, pattern).nodes == ["a"]
    assert apply(dual, whole, onnx.numpy_helper.to_array).nodes == ["a", "b"]


def test_a_rewrite_that_would_not_be_exact_leaves_the_node():
    cube = model_from("g (float[4] x) => (float[4] y) <float three = {3}> { y = Pow(x, three) }")
    square = next(rewrite for rewrite in TABLE if rewrite.op_type == "Pow")
    assert apply(square, cube, onnx.numpy_helper.to_array).draft.proto == cube
