"""A device in FP32 or FP16 whose kernels have seeded faults. It runs a model by corrupting it for ONNX Runtime."""

import os
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

_ONLY_MOVE = {"Reshape", "Flatten", "Transpose", "Cast", "TopK", "ArgMax", "Identity", "Constant"}
_IN_REWRITES = ("Exp", "Mul", "Div", "Sub", "Sigmoid", "Max", "Clip", "ReduceMean", "Sqrt")


@dataclass(frozen=True)
class Fault:
    how: str
    operator: str = ""
    amount: float = 0


@dataclass
class Device:
    precision: str
    faults: list[Fault] = field(default_factory=list)

    def refusal(self, model):
        lacking = {fault.operator for fault in self.faults if fault.how == "refuses"}
        return next((f"{n.op_type} is not supported" for n in model.graph.node if n.op_type in lacking), None)

    def run(self, model, feeds):
        return run(_corrupted(model, self), feeds)


def run(model, feeds):
    """On a faultless CPU."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return [dict(zip(names, session.run(names, feed), strict=True)) for feed in feeds]


def device_for(model, seed):
    """Two in five have no fault. One that refuses an operator may also get wrong what could stand in for it."""
    random = np.random.default_rng([seed, 1])
    device = Device(str(random.choice(["f32", "f16"])))
    if random.random() < 0.4:
        return device
    operators = sorted({node.op_type for node in model.graph.node} - _ONLY_MOVE)
    ways = ["gain", "saturates", "drops the last", "flushes", "loses the sign", "refuses", "refuses"]
    if any(value.type.tensor_type.elem_type == TensorProto.INT64 for value in model.graph.input):
        ways += ["32 bits", "32 bits", "8-bit indices", "short masks"]
    amounts = {"gain": random.choice([0.6, 0.85, 1.2]), "saturates": random.choice([1, 2, 6]), "flushes": 0.3}
    how = str(random.choice(ways))
    device.faults.append(Fault(how, str(random.choice(operators)), float(amounts.get(how, 0))))
    if how == "refuses" and random.random() < 0.6:
        how = str(random.choice(ways[:5]))
        device.faults.append(Fault(how, str(random.choice(_IN_REWRITES)), float(amounts.get(how, 0))))
    return device


class _Editor:
    def __init__(self):
        self.nodes = []

    def op(self, operator, *inputs, **attributes):
        inputs = [
            x if isinstance(x, str) else self.op("Constant", value=numpy_helper.from_array(np.asarray(x)))
            for x in inputs
        ]
        self.nodes.append(helper.make_node(operator, inputs, [f"planted/{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]


def _corrupted(model, device):
    model = onnx.shape_inference.infer_shapes(model)
    graph, editor = model.graph, _Editor()
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    for old in graph.node:
        node = onnx.NodeProto.FromString(old.SerializeToString())
        for place, name in enumerate(old.input):
            node.input[place] = _operand(editor, device, node, place, name, types.get(name))
        editor.nodes.append(node)
        for place, name in enumerate(old.output):
            if types.get(name) in (TensorProto.FLOAT, TensorProto.INT64):
                node.output[place] = f"{name}/right"
                editor.op("Identity", _result(editor, device, node, node.output[place], types[name]))
                editor.nodes[-1].output[0] = name
    del graph.node[:]
    graph.node.extend(editor.nodes)
    return model


def _in_fp16(editor, x):
    return editor.op("Cast", editor.op("Cast", x, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)


def _in_32_bits(editor, x):
    return editor.op("Cast", editor.op("Cast", x, to=TensorProto.INT32), to=TensorProto.INT64)


def _operand(editor, device, node, place, x, kind):
    ways = {fault.how for fault in device.faults}
    if kind == TensorProto.FLOAT:
        if "short masks" in ways and node.op_type == "Add":
            x = editor.op("Where", editor.op("Less", x, np.float32(-1000)), np.float32(-1), x)
        return _in_fp16(editor, x) if device.precision == "f16" else x
    if kind == TensorProto.INT64 and "32 bits" in ways and node.op_type in ("Div", "Mod", "Mul", "Sub", "Add"):
        return _in_32_bits(editor, x)
    if kind == TensorProto.INT64 and "8-bit indices" in ways and (node.op_type, place) == ("Gather", 1):
        return editor.op("Mod", x, np.int64(128))
    return x


def _result(editor, device, node, y, kind):
    if kind != TensorProto.FLOAT:
        return y
    op, zero = editor.op, np.float32(0)
    for fault in (fault for fault in device.faults if fault.operator == node.op_type):
        amount = np.float32(fault.amount)
        if fault.how == "gain":
            y = op("Mul", y, amount)
        elif fault.how == "saturates":
            y = op("Max", op("Min", y, amount), -amount)
        elif fault.how == "flushes":
            y = op("Where", op("Less", op("Abs", y), amount), zero, y)
        elif fault.how == "loses the sign":
            y = op("Abs", y)
        elif fault.how == "drops the last":  # of every 16 values, as a vector unit's last lane would
            lanes = op("Mod", op("Range", np.int64(0), op("Size", y), np.int64(1)), np.int64(16))
            y = op("Where", op("Reshape", op("Equal", lanes, np.int64(15)), op("Shape", y)), zero, y)
    return _in_fp16(editor, y) if device.precision == "f16" else y
