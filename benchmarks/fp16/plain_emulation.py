"""FP16 on ONNX Runtime's CPU, in the plainest way. It shares no code with npudoctor, whose results it judges.

Every weight, input and result that is a float is rounded to FP16. Nothing is folded, fused or clamped.
"""

import os

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16
SMALLEST_NORMAL = 2.0**-14


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def in_fp16(model, flush=False, only_halves=False, spared=()):
    """With `flush`, numbers too small to be normal become zero. With `only_halves`, what is FP32 stays so.

    The values that are `spared` are not rounded.
    """
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    types |= {weight.name: weight.data_type for weight in graph.initializer}
    rounded = {name for name, kind in types.items() if kind == HALF or (kind == FLOAT and not only_halves)}
    rounded -= set(spared)
    graph.initializer.append(numpy_helper.from_array(np.array(SMALLEST_NORMAL, np.float32), "least normal"))
    nodes, held = [], {}

    def add(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"emulated {len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def hold(name):
        if name in rounded and name not in held:
            held[name] = x = add("Cast", add("Cast", add("Cast", name, to=FLOAT), to=HALF), to=FLOAT)
            if flush:
                held[name] = add(
                    "Mul", x, add("Cast", add("Not", add("Less", add("Abs", x), "least normal")), to=FLOAT)
                )
        return held.get(name, name)

    for node in graph.node:
        node.input[:] = [
            hold(name) if node.op_type != "Resize" or not at else name for at, name in enumerate(node.input)
        ]
        for attribute in node.attribute:
            if attribute.name == "to" and attribute.i == HALF:
                attribute.i = FLOAT
        nodes.append(node)
    for output in graph.output:
        output.CopyFrom(helper.make_empty_tensor_value_info(hold(output.name)))
    graph = helper.make_graph(nodes, "emulated", graph.input, graph.output, graph.initializer)
    return helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)


def error(got, wanted):
    """The root mean square of the difference, over that of what is wanted."""
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted)) if np.isfinite(got).all() else np.inf
