"""Small models, a CPU in the test's own process, and real FP16 to hold the emulation against."""

import os

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator
from support import model_from

from npudoctor.graph.queries import infer_types
from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.precision.emulation import emulated
from npudoctor.precision.twin import Twin

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
PLAIN = Arithmetic()


def typed(text, opset=17, dtype=np.float32, **weights):
    """`T` in the text is the type of float, which the weights that are floats get too."""
    arrays = {name: np.asarray(weight) for name, weight in weights.items()}
    with np.errstate(over="ignore"):
        arrays = {name: array.astype(dtype) if array.dtype.kind == "f" else array for name, array in arrays.items()}
    name = {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype]
    used = {key: array for key, array in arrays.items() if key in text}
    model = ir.from_proto(model_from(text.replace("T[", f"{name}["), opset, **used))
    infer_types(model)
    return model


def run(model, feeds):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(ir.to_proto(model).SerializeToString(), options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return [dict(zip(names, session.run(names, feed), strict=True)) for feed in feeds]


def in_fp32(model, **feed):
    return run(Twin(model).model, [feed])[0]["y"]


def under(arithmetic, model, **feed):
    return run(emulated(model, arithmetic), [feed])[0]["y"]


def in_real_fp16(model, **feed):
    """By ONNX's reference operators on NumPy's float16, which share nothing with the emulation."""
    proto = ir.to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    constants = [a.t for node in proto.graph.node for a in node.attribute if a.HasField("t")]
    with np.errstate(all="ignore"):
        for tensor in (*proto.graph.initializer, *constants):
            if tensor.data_type == onnx.TensorProto.FLOAT:
                half = onnx.numpy_helper.to_array(tensor).astype(np.float16)
                tensor.CopyFrom(onnx.numpy_helper.from_array(half, tensor.name))
        for attribute in (a for node in proto.graph.node for a in node.attribute):
            if attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT:
                attribute.i = onnx.TensorProto.FLOAT16
        halves = {name: x.astype(np.float16) if x.dtype.kind == "f" else x for name, x in feed.items()}
        return ReferenceEvaluator(proto).run(["y"], halves)[0]


def error(got, wanted):
    got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted) if np.isfinite(got).all() else np.inf


def floats(*numbers):
    return np.array(numbers, np.float32)
