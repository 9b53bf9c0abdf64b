"""Small models for the rewrites that turn a node into its definition, its taps or its steps."""

import numpy as np
import onnx
from hypothesis import strategies as st
from rewrite_sketches import NEWEST

WITH_BODIES = (
    *("Softsign", "HardSigmoid", "LeakyRelu", "ThresholdedRelu", "Gelu", "Mish", "Softmax"),
    *("PRelu", "Clip", "CastLike", "GreaterOrEqual", "ReduceL1", "CenterCropPad", "Attention", "LogCumSumExp"),
)


def setting(s, values, dtype=np.int64):
    """A parameter, which is a constant or else is known only as the model runs."""
    name = s.pick(s.weight, s.fed)(np.array(values, dtype))
    s.settings.append(name)
    return name


def norm(s):
    shape = [2, 4, *s.some(2, 3, s.pick(2, 1))]
    x, axis, epsilon = s.input(shape, dynamic=s.pick(False, True)), s.pick(-1, 1, 2), s.pick(1e-5, 1e-12, 1e-2)
    s.oracle = "reference" if s.op_type == "MeanVarianceNormalization" else s.oracle
    if s.op_type == "LayerNormalization":
        s.op(x, *(s.operand(shape[axis:]) for _ in range(s.pick(1, 2))), axis=axis, epsilon=epsilon)
    elif s.op_type == "RMSNormalization":
        s.op(x, s.operand(shape[axis:]), axis=axis, epsilon=epsilon)
    elif s.op_type == "InstanceNormalization":
        s.op(x, s.operand([4]), s.operand([4]), epsilon=epsilon)
    elif s.op_type == "GroupNormalization":
        s.op(x, s.operand([4]), s.operand([4]), num_groups=2, epsilon=epsilon)
    elif s.op_type == "MeanVarianceNormalization":
        s.opset = NEWEST
        s.op(x, axes=s.pick([1, 2], [-1]))
    elif s.op_type == "ReduceL2":
        s.along(x, s.pick([1, 2], [-1]), keepdims=s.pick(1, 0))
    else:
        s.op(x, axis=axis, p=s.pick(2, 1))


def volume(s):
    count = s.pick(3, 1) if s.op_type != "ConvTranspose" else s.pick(1, 2, 3)
    kernel, x = s.some(2, 3, count), s.input([1, 2, *s.some(4, 5, count)], dynamic=s.pick(False, True))
    options = {"strides": s.some(1, 2, count), "pads": s.some(0, 1, 2 * count)}
    if s.op_type == "Conv":
        groups = s.pick(1, 2)
        options |= {"dilations": [s.pick(1, 2) if taps == 2 else 1 for taps in kernel], "group": groups}
        s.op(x, s.operand([4, 2 // groups, *kernel]), s.operand([4]), **options)
    elif s.op_type == "ConvTranspose":
        extra = [s.pick(0, stride - 1) for stride in options["strides"]]
        s.op(x, s.weight(s.numbers([2, 3, *kernel])), s.operand([3]), output_padding=extra, **options)
    else:
        counts = {"count_include_pad": s.pick(0, 1)} if s.op_type == "AveragePool" else {}
        s.has_a_reference = s.op_type != "MaxPool"  # it mistakes the pads
        s.op(x, kernel_shape=kernel, **options, **counts)


def linear(s):
    if s.op_type in ("Resize", "DFT", "STFT", "Pad"):
        return {"Resize": _resize, "Pad": _pad}.get(s.op_type, _spectrum)(s)
    x = s.input([2, 4, 4, 6], dynamic=s.pick(False, True))
    s.opset = max(s.opset, 14)
    arguments = {
        "Tile": lambda: s.op(x, setting(s, [1, *s.some(1, 3, 3)])),
        "AveragePool": lambda: s.op(
            x, kernel_shape=[3, 2], strides=s.some(1, 2, 2), pads=s.some(0, 1, 4), count_include_pad=s.pick(0, 1)
        ),
        "CumSum": lambda: s.op(x, s.integers(s.pick(1, -1, 2)), exclusive=s.pick(0, 1), reverse=s.pick(0, 1)),
        "DepthToSpace": lambda: s.op(x, blocksize=2, mode=s.pick("DCR", "CRD")),
        "SpaceToDepth": lambda: s.op(x, blocksize=2),
        "Transpose": lambda: s.op(x, perm=s.draw(st.permutations(range(4)))),
        "ReverseSequence": lambda: s.op(x, s.integers(s.some(1, 4, 2)), batch_axis=0, time_axis=1),
        "CenterCropPad": lambda: s.op(x, s.integers(s.some(2, 7, 2)), axes=[2, 3]),
        "GatherElements": lambda: s.op(x, s.integers(np.resize(s.some(-4, 3, 5), [2, 1, 4, 6])), axis=1),
        "GatherND": lambda: s.op(x, s.integers([s.some(0, 1, 2), s.some(-2, 1, 2)])),
        "Trilu": lambda: s.op(x, s.integers(s.pick(0, 1, -2)), upper=s.pick(0, 1)),
    }
    return arguments[s.op_type]()


def _pad(s):
    mode = s.pick("wrap", "reflect", "edge", "constant")
    s.opset = 21 if mode == "wrap" else s.opset
    pads = s.some(0, 2, 4) if mode == "wrap" else s.some(-1, 2, 4)
    x = s.input([2, 5, 6], dynamic=s.pick(False, True))
    s.oracle = "reference"
    s.op(x, setting(s, [0, *pads[:2], 0, *pads[2:]]), s.weight(1.5, s.dtype), mode=mode)


def _resize(s):
    s.opset, s.oracle, mode = 21, "reference", s.pick("linear", "cubic", "nearest")
    geometry = s.pick("half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize", "half_pixel_symmetric")
    options = {"mode": mode, "coordinate_transformation_mode": s.pick(geometry, geometry, "pytorch_half_pixel")}
    if mode == "nearest":
        options["nearest_mode"] = s.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    else:
        options |= {"antialias": s.pick(1, 0), "exclude_outside": s.pick(0, 1), "cubic_coeff_a": s.pick(-0.75, -0.5)}
    x = s.input([2, 1, 8, 4], dynamic=s.pick(False, True))
    if options["coordinate_transformation_mode"] == "tf_crop_and_resize":
        region = setting(s, [0.125, 0.25, s.pick(0.75, 1.5), 1], np.float32)
        s.op(x, region, "", setting(s, [s.pick(3, 5, 1), 5]), axes=[2, 3], extrapolation_value=7.0, **options)
    elif s.pick(True, False):
        s.op(x, "", setting(s, [1, 1, *(s.pick(0.5, 2, 0.3125, 1, 1.375) for _ in "hw")], np.float32), **options)
    else:
        policy = s.pick("stretch", "not_larger", "not_smaller")
        sizes = setting(s, [s.pick(4, 2, 16, 1), s.pick(2, 8, 1)])
        s.op(x, "", "", sizes, axes=[2, 3], keep_aspect_ratio_policy=policy, **options)


def _spectrum(s):
    s.dtype, s.oracle = np.float32, "reference"
    if s.op_type == "STFT":
        x, window = s.input([2, 20, 1], dynamic=s.pick(False, True)), s.weight(s.numbers([8]))
        return s.op(x, s.integers(s.pick(3, 4)), window, onesided=s.pick(1, 0))
    parts, axis = s.pick(1, 2), s.pick(1, 2)
    x, count = s.input([2, 5, 6, parts], dynamic=s.pick(False, True)), s.pick("", s.integers(4), s.integers(8))
    options = {"onesided": s.pick(0, 1)} if parts == 1 else {"inverse": s.pick(0, 1)}
    return s.op(x, count, s.integers(axis), **options) if s.opset >= 20 else s.op(x, count, axis=axis, **options)


def defined(s):
    if s.op_type in ("Mod", "BitShift", "BitCast"):
        return _on_integers(s)
    if s.op_type == "TfIdfVectorizer":
        return _n_grams(s)
    if s.op_type == "Det":
        s.dtype = np.float32
        s.settings.append(x := s.input([2, *[s.pick(3, 2, 4, 1)] * 2]))  # a singular matrix leaves only rounding
        return s.op(x)
    s.opset = max(s.opset, 21 if s.op_type == "DFT" else 18)
    s.dtype = np.float32 if s.op_type in ("DFT", "ReduceProd") else s.dtype
    numbers, s.runs_in_a_body = s.numbers([3, 1, 4, 2]), False  # a body must know the ranks of its results
    x = s.fed(abs(numbers) if s.op_type == "ReduceLogSum" else numbers)
    if s.op_type.startswith("Reduce"):
        return s.op(x, s.pick(s.fed, s.weight)(np.array(s.pick([0], [-1, 0], [2, 1]))), keepdims=s.pick(0, 1))
    arguments = {
        "TopK": lambda: s.op(x, setting(s, [2]), axis=s.pick(0, 2, -2), largest=s.pick(1, 0), outputs=2),
        "Trilu": lambda: s.op(x, setting(s, s.pick(0, 1, -1)), upper=s.pick(1, 0)),
        "Unsqueeze": lambda: s.op(x, s.fed(np.array(s.pick([0], [4, 1], [-1, 2])))),
        "Squeeze": lambda: s.op(x, s.fed(np.array([s.pick(1, -3)]))),
        "DFT": lambda: s.op(x, "", s.fed(np.array(s.pick(2, -2, 0))), inverse=s.pick(0, 1)),
        "OptionalGetElement": lambda: s.op(x),
    }
    options = {"exclusive": s.pick(0, 1), "reverse": s.pick(0, 1)}
    return arguments.get(s.op_type, lambda: s.op(x, setting(s, s.pick(2, 0, -1)), **options))()


def _on_integers(s):
    s.opset = NEWEST
    if s.op_type == "Mod":
        s.dtype = s.pick(s.dtype, np.int32)
        return s.op(s.fed(s.numbers([8]) - s.dtype(3)), s.fed(np.array([3, -3, 2, -2] * 2, s.dtype)))
    if s.op_type == "BitCast":
        s.dtype, to = s.pick((np.int8, "UINT8"), (np.uint16, "INT16"), (np.uint32, "INT32"), (np.bool_, "UINT8"))
        return s.op(s.fed(np.array([-128, -1, 0, 127]).astype(s.dtype)), to=getattr(onnx.TensorProto, to))
    s.dtype = s.pick(np.int8, np.int32, np.uint8, np.int64)
    x, amounts = (
        np.array(numbers).astype(s.dtype) for numbers in ([-128, -1, 1, 127], [[0], [1], [7], [8], [64], [-1]])
    )
    return s.op(s.fed(x), s.fed(amounts), direction=s.pick("LEFT", "RIGHT"))


def _n_grams(s):
    shape, least = s.pick([7], [2, 5]), s.pick(1, 2)
    x = s.fed(np.reshape(s.some(1, 3, int(np.prod(shape))), shape).astype(s.pick(np.int32, np.int64)))
    pool = {"pool_int64s": [1, 3, 1, 1, 2, 3, 1, 2, 1], "ngram_counts": [0, 2, 6], "ngram_indexes": [4, 0, 1, 5, 2]}
    s.op(x, mode="TF", min_gram_length=least, max_gram_length=s.pick(3, 2), max_skip_count=s.pick(0, 2), **pool)


def sampled(s):
    count, mode = s.pick(2, 3), s.pick("linear", "nearest", "cubic")
    s.opset, s.dtype, s.oracle = 21, np.float32, "reference"
    count = 2 if mode == "cubic" else count
    x, grid = s.input([2, 2, *s.some(2, 4, count)]), s.input([2, *s.some(1, 2, count), count])
    s.settings.append(grid)
    s.op(x, grid, mode=mode, padding_mode=s.pick("zeros", "border", "reflection"), align_corners=s.pick(0, 1))


def _graph(text, s):
    return onnx.parser.parse_graph(text.replace("real", "float16" if s.dtype == np.float16 else "float"))


def repeated(s):
    s.opset, x = max(s.opset, 17), s.input([3, 4])
    if s.op_type == "Loop":
        body = _graph(
            f"""b (int64 turn, bool on, real[3,4] v) => (bool onward, real[3,4] u, real[4] line) {{
                last = Constant<value = int64 {{{s.pick(1, 9)}}}>()  onward = Less(turn, last)
                u = Add(v, {x})  line = Gather(u, turn) }}""",
            s,
        )
        s.op(s.integers(3), s.weight(True), s.input([3, 4]), body=body, outputs=2)
    elif s.op_type == "Scan":
        body = _graph("b (real[?] v, real[?] r) => (real[?] u, real[?] w) { u = Max(v, r)  w = Neg(r) }", s)
        axis = s.pick(0, 1)
        ways = {"scan_input_axes": [axis], "scan_input_directions": [s.pick(0, 1)], "scan_output_axes": [s.pick(0, 1)]}
        ways["scan_output_directions"] = [s.pick(0, 1)]
        s.has_a_reference = not any(way[0] for way in ways.values())
        s.op(s.input([4 - axis]), x, body=body, num_scan_inputs=1, outputs=2, **ways)
    elif s.op_type == "If":
        branches = {
            f"{name}_branch": _graph(f"{name} () => (real[3,4] {name}_y) {{ {name}_y = {op_type}({x}) }}", s)
            for name, op_type in (("then", "Neg"), ("else", "Abs"))
        }
        s.op(s.fed(np.array([s.pick(True, False)])), **branches)
    else:
        _sequence(s, x)


def _sequence(s, x):
    s.dtype, x = np.float32, s.add("Cast", x, to=onnx.TensorProto.FLOAT)
    if s.op_type == "SequenceInsert":  # as PyTorch exports a list that a loop appends to
        body = onnx.parser.parse_graph(
            f"""b (int64 turn, bool on, seq(float) so_far) => (bool again, seq(float) more) {{
                again = Identity(on)  row = Gather({x}, turn)  more = SequenceInsert(so_far, row) }}"""
        )
        rows = s.add("Loop", s.integers(3), s.weight(True), s.add("SequenceEmpty"), body=body)
        return s.add("ConcatFromSequence", rows, axis=0, new_axis=1)
    items = s.pick(
        lambda: s.add("SequenceConstruct", x, s.add("Neg", x), x),
        lambda: s.add("SplitToSequence", x, axis=1, keepdims=s.pick(0, 1)),
        lambda: s.add("SplitToSequence", x, s.integers(s.pick(1, [1, 1, 1]))),
    )()
    if s.pick(False, True):
        items = s.add("SequenceInsert", items, s.add("SequenceAt", items, s.integers(1)), s.integers(s.pick(0, -1)))
    if s.pick(False, True):
        items = s.add("SequenceErase", items, s.integers(s.pick(0, -2)))
    if s.pick(False, True):
        items = s.add("SequenceMap", items, body=onnx.parser.parse_graph("b (float[] p) => (float[] q) { q = Abs(p) }"))
    if s.op_type == "ConcatFromSequence":
        return s.op(items, axis=s.pick(0, -1), new_axis=s.pick(0, 1))
    return s.op(items, s.integers(s.pick(0, -1))) if s.op_type == "SequenceAt" else s.op(items)


def recurrence(s):
    s.dtype, s.opset, direction = np.float32, max(s.opset, 14), s.pick("forward", "reverse", "bidirectional")
    sides, gates = 1 + (direction == "bidirectional"), 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[s.op_type]
    inputs = [s.input([4, 2, 5]), s.operand([sides, gates, 5]), s.operand([sides, gates, 3])]
    optional = [[sides, 2 * gates], None, [sides, 2, 3], *([[sides, 2, 3], [sides, 9]] if s.op_type == "LSTM" else [])]
    inputs += [s.operand(shape) if shape and s.pick(True, False) else "" for shape in optional]
    options = {"linear_before_reset": s.pick(0, 1)} if s.op_type == "GRU" else {}
    s.has_a_reference = False  # it lacks directions and peepholes
    s.op(*inputs, hidden_size=3, direction=direction, outputs=3 if s.op_type == "LSTM" else 2, **options)


def with_a_body(s):
    s.opset = max(s.opset, s.pick(18, 21, NEWEST))
    s.dtype = np.float32 if s.op_type in ("CenterCropPad", "LogCumSumExp") else s.dtype
    x = s.input([2, 2, 3, 4], dynamic=s.pick(False, True))
    arguments = {
        "PRelu": lambda: s.op(x, s.operand([4])),
        "Clip": lambda: s.op(x, s.pick("", s.weight(-1, s.dtype)), s.weight(1, s.dtype)),
        "CastLike": lambda: s.op(x, s.weight(0, np.float32)),
        "GreaterOrEqual": lambda: s.op(x, s.operand([4])),
        "ReduceL1": lambda: s.op(x, s.integers([2]), keepdims=s.pick(0, 1)),
        "CenterCropPad": lambda: s.op(x, s.integers([2, 6]), axes=[2, 3]),
        "Attention": lambda: _attention(s, x),
        "Gelu": lambda: s.op(x, approximate=s.pick("none", "tanh")),
        "Softmax": lambda: s.op(x, axis=s.pick(-1, 1)),
        "LogCumSumExp": lambda: s.op(x, axis=2),
    }
    arguments.get(s.op_type, lambda: s.op(x))()


def _attention(s, x):
    s.settings.append(x)  # large scores would leave only their own rounding
    s.op(x, x, s.add("Neg", x), is_causal=s.pick(0, 1))


def newly_spelled(s):
    s.opset, s.dtype = 21, np.float32
    if s.op_type == "GridSample":
        grid = s.input([1, 2, 2, 2])
        s.settings.append(grid)
        y = s.op(s.input([1, 2, 3, 3]), grid, mode=s.pick("linear", "cubic", "nearest"))
    elif s.op_type == "DFT":
        y = s.op(s.input([2, 4, 3, 1]), *s.pick([], ["", s.integers(1)]))
    elif s.op_type == "Split":
        y = s.op(s.input([2, 5]), axis=1, num_outputs=2, outputs=2)[1]
    elif s.op_type == "Pad":
        y = s.op(s.input([2, 3]), s.integers([1, 2]), "", s.integers([-1]))
    else:
        y = s.op(s.input([2, 3]), s.integers([s.pick(0, -1)]), keepdims=s.pick(0, 1))
    s.add("Cast", y, to=onnx.TensorProto.FLOAT, saturate=1)
