"""Small models for the rewrites' tests, drawn by Hypothesis: for each family, ones that its rewrites often fit."""

import os

import numpy as np
import onnx
import onnx_ir as ir
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from support import randoms

from npudoctor.graph.queries import infer_types
from npudoctor.graph.rewrites import reductions

OPSETS = (11, 13, 17, 18, 21)
NEWEST = onnx.defs.onnx_opset_version()
FLOATS = (np.float32, np.float16)
PLACES = ("main graph", "function", "If", "Loop", "Scan")

seeded = settings(
    max_examples=int(os.environ.get("REWRITE_EXAMPLES", 3)),
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def unoptimized(model, feed):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    data = ir.to_proto(model).SerializeToString()
    return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"]).run(None, feed)


class Sketch:
    """A model under construction. The last node's outputs are its results."""

    def __init__(self, draw, op_type):
        self.draw, self.op_type = draw, op_type
        self.opset = self.pick(*([version for version in OPSETS if onnx.defs.has(op_type, version)] or [NEWEST]))
        self.dtype = self.pick(*FLOATS)
        self.nodes, self.feed, self.declared, self.weights = [], {}, [], []
        self.runs_in_a_body = True
        self.oracle, self.has_a_reference = "onnxruntime", True
        self.settings = []  # inputs that are parameters, and so keep their values

    def pick(self, *choices):
        return self.draw(st.sampled_from(choices))

    def some(self, least, most, count):
        return [self.draw(st.integers(least, most)) for _ in range(count)]

    def numbers(self, shape, dtype=None):
        dtype, seed = np.dtype(dtype or self.dtype), len(self.feed) + len(self.weights)
        if dtype.kind == "f":
            return np.asarray(randoms(int(np.prod(shape)), seed=seed).reshape(shape) * 2, dtype)
        return np.asarray(np.random.default_rng(seed).integers(0, 2 if dtype.kind == "b" else 120, shape), dtype)

    def fed(self, array, dynamic=False):
        name = f"x{len(self.feed)}"
        self.feed[name] = array
        shape = ["N", *array.shape[1:]] if dynamic else array.shape
        self.declared.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
        return name

    def input(self, shape, dtype=None, dynamic=False):
        return self.fed(self.numbers(shape, dtype), dynamic)

    def weight(self, array, dtype=None):
        self.weights.append(numpy_helper.from_array(np.asarray(array, dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def integers(self, values):
        return self.weight(values, np.int64)

    def operand(self, shape, dtype=None):
        return self.pick(self.fed, self.weight)(self.numbers(shape, dtype))

    def add(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, f"n{len(self.nodes)}", **attributes))
        return names[0] if outputs == 1 else names

    def op(self, *inputs, **attributes):
        return self.add(self.op_type, *inputs, **attributes)

    def along(self, x, axes, **attributes):
        if self.opset >= (13 if self.op_type in ("ReduceSum", "Squeeze", "Unsqueeze") else 18):
            return self.op(x, self.integers(axes), **attributes)
        return self.op(x, axes=axes, **attributes)

    def from_either_end(self, axes, rank):
        return [axis - self.pick(0, rank) for axis in axes]

    def model(self, place="main graph"):
        """The model, with the nodes in the main graph, a local function or a body."""
        results = [onnx.ValueInfoProto(name=name) for name in self.nodes[-1].output]
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]
        nodes, weights, functions = self.nodes, self.weights, []
        names = [f"y{i}" for i in range(len(results))]
        if place == "function":
            taken = [*self.feed, *(weight.name for weight in weights)]
            functions = [helper.make_function("local", "f", taken, nodes[-1].output, nodes, imports[:1])]
            nodes = [helper.make_node("f", taken, names, "call", domain="local")]
        elif place != "main graph" and self.runs_in_a_body:
            nodes, weights = _around(place, nodes, weights, results, names)
        outputs = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output]
        graph = helper.make_graph(nodes, "sketch", self.declared, outputs, weights)
        model = ir.from_proto(helper.make_model(graph, ir_version=10, opset_imports=imports, functions=functions))
        infer_types(model)
        return model


def _around(place, nodes, weights, results, names):
    """A node that runs those nodes in its body, and the weights that it needs."""
    info = helper.make_tensor_value_info
    if place == "If":  # on a random number, so that the condition is no constant
        body = helper.make_graph(nodes, "body", [], results)
        draw = helper.make_node("RandomUniform", [], ["random"], shape=[1], low=1.0, high=2.0)
        cast = helper.make_node("Cast", ["random"], ["condition"], to=onnx.TensorProto.BOOL)
        return [draw, cast, helper.make_node("If", ["condition"], names, then_branch=body, else_branch=body)], weights
    if place == "Loop":
        inputs = [info("i", onnx.TensorProto.INT64, []), info("go", onnx.TensorProto.BOOL, [])]
        again = helper.make_node("Not", ["go"], ["stop"]), helper.make_node("Not", ["stop"], ["again"])
        outputs = [info("again", onnx.TensorProto.BOOL, []), *results]
        body = helper.make_graph([*again, *nodes], "body", inputs, outputs, weights)
        own = [numpy_helper.from_array(np.array(2), "twice"), numpy_helper.from_array(np.array(True), "yes")]
        return [helper.make_node("Loop", ["twice", "yes"], names, body=body)], own
    body = helper.make_graph(nodes, "body", [info("row", onnx.TensorProto.FLOAT, [1])], results)
    rows = numpy_helper.from_array(np.zeros((2, 1), np.float32), "rows")
    return [helper.make_node("Scan", ["rows"], names, body=body, num_scan_inputs=1)], [*weights, rows]


def reduction(s):
    rank = s.pick(4, 3, 5)
    shape = s.some(2, 4, rank)
    if s.op_type in ("ReduceMax", "ReduceMin", "ReduceSum") and s.opset > 11:
        s.dtype = s.pick(s.dtype, np.float64, np.int32)
    x = s.input(shape, dynamic=s.pick(False, True))
    if s.op_type.startswith("Reduce"):
        axes = s.pick(range(2, rank), range(2, rank), range(1, rank), [1], [0, rank - 1], range(rank))
        s.along(x, s.from_either_end(axes, rank), keepdims=s.pick(1, 0))
    elif s.op_type.startswith("Global"):
        s.op(x)
    else:
        s.op(x, axis=s.pick(-1, 1, -2, 2))


def activation(s):
    s.dtype = np.float32 if s.op_type == "Celu" else s.dtype
    x = s.input([2, 9], dynamic=s.pick(False, True))
    if s.op_type in ("Softplus", "Tanh") and s.pick(True, False):
        s.add("Tanh", s.add("Softplus", x))
    else:
        s.op(x, **({"alpha": s.pick(0.5, 2.0)} if s.op_type in ("Elu", "Selu", "Celu") and s.pick(True, False) else {}))


def calculation(s):
    x = s.fed(abs(s.numbers([2, 3, 4])) + s.dtype(0.5), dynamic=s.pick(False, True))
    shape = s.pick([1, 1, 1], [], [4], [1, 1, 1, 1])
    if s.op_type == "Pow":
        s.op(x, s.weight(np.full(shape, s.pick(2, 3, 0.5, -0.5)), s.dtype))
    elif s.op_type == "Div":
        s.op(s.input([2, 3, 4]), x)
    else:
        s.op(x, s.operand(shape))


def rearrangement(s):
    shape = s.some(2, 5, 3)
    if s.op_type != "Pad":
        s.dtype = s.pick(s.dtype, np.int64, np.uint8)
    if s.op_type == "Squeeze":
        return s.along(s.input([*shape, 1], dynamic=s.pick(False, True)), [-1])
    x, axis = s.input(shape), s.draw(st.integers(-3, 2))
    if s.op_type == "Slice":
        axes = s.from_either_end(s.pick([1], [0, 2], [2, 1]), 3)
        spans = [s.pick((-1, -(2**62), -1), (1, 2**62, 1), (9, 0, -2), (-9, -99, -1), (0, -1, 2)) for _ in axes]
        starts, ends, steps = zip(*spans, strict=True)
        return s.op(x, *map(s.integers, (starts, ends, axes, steps)))
    if s.op_type.endswith(("Gather", "Elements")):
        indices = s.pick(s.fed, s.weight)(np.array(s.some(-2, 1, 1)).reshape(1, 1, 1))
        updates = [s.input([1, 1, 1])] if s.op_type == "ScatterElements" else []
        return s.op(x, indices, *updates, axis=axis)
    if s.op_type == "Pad":
        return s.op(x, s.integers(s.some(0, 2, 6)), *s.pick([], [s.weight(1.5, s.dtype)]))
    if s.op_type == "Unsqueeze":
        return s.along(x, [axis])
    return s.op(*[x] * (3 if s.op_type == "Concat" else 1), axis=axis)


def scatter(s):
    shape = s.some(2, 5, 3)
    s.opset, s.dtype = s.pick(17, 18), np.float32
    depth, reduction = s.pick(1, 2, 3), s.pick("add", "none", "add", "max", "mul", "mean")
    s.opset = {"max": 18, "mean": NEWEST}.get(reduction, s.opset)
    if s.op_type == "ScatterElements":
        s.opset, s.dtype = NEWEST, s.pick(np.float32, np.int32)
        indices = s.fed(np.array(s.some(-2, 1, 4)).reshape(4, 1, 1))
        return s.op(s.input(shape), indices, s.fed(-s.numbers([4, 1, 1])), reduction="mean")
    rows = s.draw(st.lists(st.integers(0, int(np.prod(shape[:depth])) - 1), min_size=1, unique=reduction == "none"))
    indices = np.stack(np.unravel_index(rows, shape[:depth]), -1) - s.pick(0, np.array(shape[:depth]))
    places = s.pick(s.weight, s.fed)(indices)
    return s.op(s.input(shape), places, s.operand([len(rows), *shape[depth:]]), reduction=reduction)


def product(s):
    rows, inner, columns = s.some(2, 5, 3)
    if s.op_type == "Conv":
        x = s.input([2, inner, 5, 4], dynamic=s.pick(False, True))
        s.op(x, s.operand([columns, inner, 3, 3]), *(s.operand([columns]) for _ in range(s.pick(0, 1))), pads=[1] * 4)
    elif s.op_type == "MatMul":
        y = s.op(
            s.input([*s.pick([], [2], [3, 1]), rows + 5, inner]), s.operand([*s.pick([], [2]), inner, columns + 5])
        )
        if s.pick(True, False):
            s.op(y, s.operand([columns + 5, 1]))
    else:
        flip_a, flip_b = s.pick(1, 0), s.pick(1, 0)
        a, b = s.input([rows, inner][:: 1 - 2 * flip_a]), s.operand([inner, columns][:: 1 - 2 * flip_b])
        s.op(
            a, b, s.operand([columns]), transA=flip_a, transB=flip_b, alpha=s.pick(1.0, 0.5), beta=s.pick(1.0, 2.0, 0.0)
        )


def window(s):
    count = s.pick(2, 1)
    kernel, sizes = s.some(2, 3, count), s.some(5, 9, count)
    options = {"strides": [s.pick(2, 3, 1) for _ in kernel]}
    s.has_a_reference = s.op_type != "MaxPool" and max(options["strides"]) < 3  # it mistakes the pads
    if s.op_type.startswith("Conv") or s.pick(True, False):
        options["auto_pad"] = s.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    else:
        s.opset = s.pick(18, 21) if s.op_type == "LpPool" else s.opset
        options |= {"ceil_mode": 1, "pads": s.some(0, 1, 2 * count)}
        s.runs_in_a_body = not any(options["pads"]) and max(options["strides"]) < 3  # ONNX may infer a window too many
    if s.op_type == "AveragePool":
        options["count_include_pad"] = s.pick(1, 0)
    if s.op_type.startswith("Conv"):
        s.dtype = np.uint8 if s.op_type == "ConvInteger" else s.dtype
        s.op(s.input([1, 2, *sizes]), s.weight(s.numbers([3, 2, *kernel])), **options)
    else:
        s.op(s.input([1, 2, *sizes], dynamic=s.pick(False, True)), kernel_shape=kernel, **options)


def nothing(s):
    if s.op_type == "If":
        s.has_a_reference = False  # the weights of its branches cannot be fed in FP64
        return _constant_if(s)
    rounds = s.op_type in ("Floor", "Ceil", "Round")
    s.has_a_reference = not rounds
    x = s.input([2, 3], np.int64 if rounds else None)
    arguments = {
        "CastLike": lambda: s.op(x, s.weight(0, s.dtype)),
        "Cast": lambda: s.op(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(s.dtype))),
        "Transpose": lambda: s.op(x, perm=[0, 1]),
        "Reshape": lambda: s.op(x, s.integers([2, -1])),
        "Expand": lambda: s.op(x, s.integers([1, 3])),
        "Tile": lambda: s.op(x, s.integers([1, 1])),
        "Slice": lambda: s.op(x, *map(s.integers, ([0], [99], [1]))),
        "Pad": lambda: s.op(x, s.integers([0] * 4)),
        "Concat": lambda: s.op(x, axis=0),
        "Add": lambda: s.op(*s.draw(st.permutations([x, s.weight([0, 0, 0], s.dtype)]))),
        "Sub": lambda: s.op(x, s.weight(0, s.dtype)),
        **dict.fromkeys(("Mul", "Div", "Pow"), lambda: s.op(x, s.weight([[1]], s.dtype))),
    }
    y = arguments.get(s.op_type, lambda: s.op(x))()
    if s.op_type == "Identity" or s.pick(False, True):
        s.add("Neg", y)
    return y


def _constant_if(s):
    """Its condition follows from one static size, and each branch has a weight of its own."""
    x = s.input([2, 3], dynamic=True)
    size = s.add("Gather", s.add("Shape", x), s.integers(1))
    branches = {
        name: helper.make_graph(
            [helper.make_node(op_type, [x, "own"], ["inner"])],
            name,
            [],
            [onnx.ValueInfoProto(name="inner")],
            [numpy_helper.from_array(s.numbers([3]), "own")],
        )
        for name, op_type in (("then_branch", "Add"), ("else_branch", "Mul"))
    }
    first = s.op(s.add("Equal", size, s.integers(s.pick(3, 4))), **branches)
    s.add("Sub", first, s.op(s.add("Equal", size, s.integers(s.pick(4, 3))), **branches))


def quantization(s):
    s.dtype, s.opset = np.float32, max(s.opset, 13)
    if s.op_type in ("Gather", "DequantizeLinear"):
        return _table(s)
    op_type = s.op_type if s.op_type.endswith("Integer") else s.pick("MatMulInteger", "ConvInteger")
    is_conv, form = op_type == "ConvInteger", s.pick("dynamic", "static", "alone")
    shape = [2, 4, 5, 5] if is_conv else [2, 3, 4]
    if form == "dynamic" or s.op_type == "DynamicQuantizeLinear":
        x, scale, zero = s.add("DynamicQuantizeLinear", s.input(shape), outputs=3)
    else:
        x, zero = s.input(shape, np.uint8), s.weight(60, np.uint8)
    if form == "alone" and s.op_type == "DynamicQuantizeLinear":
        return None
    weights = s.weight(s.numbers([3, 4, 3, 3] if is_conv else [4, 3], np.uint8))
    zeros = s.weight(60 if is_conv else s.pick(60, [50, 60, 70]), np.uint8)
    y = s.add(op_type, x, weights, zero, zeros, **({"pads": [1] * 4} if is_conv else {}))
    if form == "alone":
        return y
    scales = s.weight(s.pick(0.01, np.reshape([0.01, 0.02, 0.03], (3, 1, 1) if is_conv else 3)), np.float32)
    return s.add("Mul", s.add("Cast", y, to=1), s.add("Mul", scale, scales) if form == "dynamic" else scales)


def _table(s):
    dtype = s.pick(np.uint8, np.int8)
    if s.op_type == "Gather" or s.pick(True, False):
        x = s.add("Gather", s.weight(s.numbers([7, 3], dtype)), s.fed(np.array([6, 0, -2])))
    else:
        x = s.operand([3, 3], dtype)
    if s.op_type == "DequantizeLinear" or s.pick(True, False):
        scale, zero = s.pick((0.1, 60), ([0.1, 0.2, 0.3], [50, 60, 70]))
        s.add("DequantizeLinear", x, s.weight(scale, np.float32), s.weight(zero, dtype), axis=s.pick(0, 1, -2))


def high_rank(s):
    rank = s.pick(5, 6)
    shape = [s.pick(2, 3, 1) for _ in range(rank)]
    s.dtype = np.bool_ if s.op_type in ("And", "Or", "Not") else np.float32
    numbers = s.numbers(shape)
    numbers = abs(numbers) if s.op_type in ("Sqrt", "Log", "Pow") else numbers
    if s.op_type in ("Reshape", "Flatten", "Squeeze", "Unsqueeze") or s.pick(False, True):
        x = s.add("Reshape", s.fed(numbers.reshape(-1)), s.integers(shape))
    else:
        x = s.fed(numbers)
    other = [s.pick(size, 1) for size in shape[s.pick(0, 2) :]]
    axes = s.from_either_end(s.pick([1, 2], [0, 1, 4], [3]), rank)
    arguments = {
        "Transpose": lambda: s.op(x, perm=s.draw(st.permutations(range(rank)))),
        "MatMul": lambda: s.op(x, s.operand([*s.pick([], shape[:-2]), shape[-1], 2])),
        "Concat": lambda: s.op(x, x, axis=axes[0]),
        "Where": lambda: s.op(s.input(other, np.bool_), x, s.operand([])),
        "Cast": lambda: s.op(x, to=onnx.TensorProto.INT32),
        "Reshape": lambda: s.op(x, s.integers([-1, shape[0]])),
        "Squeeze": lambda: s.op(x),
        "Unsqueeze": lambda: s.along(x, [0]),
        **dict.fromkeys(("Softmax", "LogSoftmax", "Flatten"), lambda: s.op(x, axis=axes[0])),
        **dict.fromkeys(reductions.REDUCTIONS, lambda: s.along(x, axes, keepdims=s.pick(1, 0))),
    }
    is_binary = onnx.defs.get_schema(s.op_type).max_input > 1
    y = arguments.get(s.op_type, lambda: s.op(x, s.operand(other)) if is_binary else s.op(x))()
    if s.pick(False, True):
        s.add("Reshape", y, s.integers([-1]))
