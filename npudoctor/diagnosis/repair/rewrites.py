"""Other spellings of operators that give the same values, up to rounding. Adding one is adding a function."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from npudoctor.diagnosis.repair.site import Site, require

_DUALS = {"ReduceMax": "ReduceMin", "ReduceMin": "ReduceMax", "Max": "Min", "Min": "Max"}
_GLOBAL_POOLS = {"ReduceMax": "GlobalMaxPool", "ReduceMean": "GlobalAveragePool"}
_REDUCTIONS = ("ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum")
_MOST_DENSE_SCATTER = 2**22

Spelling = Callable[[Site], str]


@dataclass(frozen=True)
class Rewrite:
    op_type: str
    description: str
    spell: Spelling  # adds the new nodes, and returns the last one's output


TABLE: list[Rewrite] = []


def rewrite(op_types: str | tuple[str, ...], becomes: str) -> Callable[[Spelling], Spelling]:
    def register(spell: Spelling) -> Spelling:
        for op_type in (op_types,) if isinstance(op_types, str) else op_types:
            text = becomes.format(op=op_type, dual=_DUALS.get(op_type), pool=_GLOBAL_POOLS.get(op_type))
            TABLE.append(Rewrite(op_type, f"{op_type} as {text}", spell))
        return spell

    return register


@rewrite(("ReduceMax", "ReduceMin"), "Neg({dual}(Neg(x)))")
def _dual_reduction(s: Site) -> str:
    s.require_floats()
    return s.op("Neg", s.reduce(_DUALS[s.node.op_type], s.op("Neg", s.x)))


@rewrite(("Max", "Min"), "Neg({dual}(Neg(a), Neg(b)))")
def _dual_extreme(s: Site) -> str:
    s.require_floats()
    return s.op("Neg", s.op(_DUALS[s.node.op_type], *(s.op("Neg", name) for name in s.node.input)))


@rewrite("ReduceMean", "ReduceSum times 1/n")
def _mean_as_sum(s: Site) -> str:
    return s.op("Mul", s.reduce("ReduceSum", s.x), s.floats(1 / math.prod(map(s.size, s.reduced_axes()))))


@rewrite("ReduceSum", "ReduceMean times n")
def _sum_as_mean(s: Site) -> str:
    return s.op("Mul", s.reduce("ReduceMean", s.x), s.floats(math.prod(map(s.size, s.reduced_axes()))))


@rewrite(tuple(_GLOBAL_POOLS), "{pool}")
def _as_global_pool(s: Site) -> str:
    s.require_floats()
    require(s.reduced_axes() == list(range(2, len(s.shape()))) and s.attribute("keepdims", 1))
    return s.op(_GLOBAL_POOLS[s.node.op_type], s.x)


@rewrite(tuple(_GLOBAL_POOLS.values()), "a reduction over the spatial axes")
def _pool_as_reduction(s: Site) -> str:
    reduction = next(name for name, pool in _GLOBAL_POOLS.items() if pool == s.node.op_type)
    return s.editor.along(reduction, s.x, range(2, len(s.shape())), keepdims=1)


@rewrite(_REDUCTIONS, "one {op} for each axis")
def _axis_by_axis(s: Site) -> str:
    s.require_floats()
    axes, keep = s.reduced_axes(), s.attribute("keepdims", 1)
    require(len(axes) > 1)
    return reduce(lambda x, axis: s.editor.along(s.node.op_type, x, [axis], keepdims=keep), reversed(axes), s.x)


@rewrite(_REDUCTIONS, "a Reshape that merges its axes, and {op} over that one")
def _merged_axes(s: Site) -> str:
    axes = s.reduced_axes()
    require(len(axes) > 1 and axes == list(range(axes[0], len(s.shape()))))
    ones = [1] * (len(axes) - 1) if s.attribute("keepdims", 1) else []
    merged = s.reshape(s.x, [0] * axes[0] + [math.prod(map(s.size, axes)), *ones])
    return s.editor.along(s.node.op_type, merged, [axes[0]], keepdims=s.attribute("keepdims", 1))


@rewrite(_REDUCTIONS, "two halves of the channels, each reduced, and a Concat")
def _reduction_in_halves(s: Site) -> str:
    require(len(s.shape()) > 2 and s.reduced_axes()[0] > 1 and s.size(1) > 1)
    halves = (s.editor.slice(s.x, 1, *span) for span in ((0, s.size(1) // 2), (s.size(1) // 2, s.size(1))))
    return s.op("Concat", *(s.reduce(s.node.op_type, half) for half in halves), axis=1)


@rewrite("ReduceLogSumExp", "Log(ReduceSum(Exp(x - max))) + max")
def _log_sum_exp(s: Site) -> str:
    shifted = s.op("Sub", s.x, s.editor.along("ReduceMax", s.x, s.reduced_axes(), keepdims=1))
    return s.op("Add", s.op("Log", s.reduce("ReduceSum", s.op("Exp", shifted))), s.reduce("ReduceMax", s.x))


@rewrite("Slice", "a Gather of the same indices")
def _slice_as_gather(s: Site) -> str:
    starts, ends = s.constant(1).tolist(), s.constant(2).tolist()
    axes = s.constant(3).tolist() if s.has_input(3) else range(len(starts))
    steps = s.constant(4).tolist() if s.has_input(4) else [1] * len(starts)
    x = s.x
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        start = max(start, -s.size(axis))  # ONNX clamps to the first element, Python to before it
        x = s.op("Gather", x, s.editor.integers(range(s.size(axis))[start:end:step]), axis=axis)
    return x


@rewrite("ScatterND", "the data plus a one-hot MatMul of the updates")
def _scatter_add_as_product(s: Site) -> str:
    require(s.attribute("reduction") == b"add")
    indices = s.constant(1)
    sizes = [s.size(axis) for axis in range(len(s.shape()))]
    indexed, places = sizes[: indices.shape[-1]], indices.reshape(-1, indices.shape[-1])
    require(math.prod(indexed) * len(places) <= _MOST_DENSE_SCATTER)
    one_hot = np.zeros((math.prod(indexed), len(places)))
    one_hot[np.ravel_multi_index(tuple(places.T), indexed, mode="wrap"), np.arange(len(places))] = 1
    spread = s.op("MatMul", s.floats(one_hot), s.reshape(s.node.input[2], [len(places), -1]))
    return s.op("Add", s.x, s.reshape(spread, sizes))


@rewrite("Conv", "two Convs, each with half of the filters, and a Concat")
def _conv_in_halves(s: Site) -> str:
    require(s.attribute("group", 1) == 1 and len(s.constant(1)) > 1)
    weights = [np.array_split(s.constant(position), 2) for position in (1, 2) if s.has_input(position)]
    halves = []
    for parts in zip(*weights, strict=True):
        halves.append(s.op("Conv", s.x, *map(s.editor.constant, parts)))
        s.editor.nodes[-1].attribute.extend(s.node.attribute)
    return s.op("Concat", *halves, axis=1)


@rewrite("MatMul", "two MatMuls, each with half of the columns, and a Concat")
def _product_in_halves(s: Site) -> str:
    matrix = s.constant(1)
    require(matrix.ndim > 1 and matrix.shape[-1] > 1)
    halves = (s.op("MatMul", s.x, s.editor.constant(half)) for half in np.array_split(matrix, 2, axis=-1))
    return s.op("Concat", *halves, axis=len(s.shape(s.node.output[0])) - 1)


@rewrite("Gemm", "MatMul and Add")
def _gemm_as_product(s: Site) -> str:
    require(s.attribute("alpha", 1) == s.attribute("beta", 1) == 1)
    flags = s.attribute("transA"), s.attribute("transB")
    sides = (s.op("Transpose", name) if flag else name for name, flag in zip(s.node.input, flags, strict=False))
    product = s.op("MatMul", *sides)
    return s.op("Add", product, s.node.input[2]) if s.has_input(2) else product


@rewrite(("Softmax", "LogSoftmax"), "Exp, ReduceSum and their companions")
def _softmax(s: Site) -> str:
    require(s.editor.opset >= 13)  # before, it flattened the axes from this one on
    axes = [s.attribute("axis", -1)]
    shifted = s.op("Sub", s.x, s.editor.along("ReduceMax", s.x, axes, keepdims=1))
    powers = s.op("Exp", shifted)
    total = s.editor.along("ReduceSum", powers, axes, keepdims=1)
    return s.op("Div", powers, total) if s.node.op_type == "Softmax" else s.op("Sub", shifted, s.op("Log", total))


@rewrite("LayerNormalization", "ReduceMean, Sqrt and Div")
def _layer_norm(s: Site) -> str:
    axes = range(s.attribute("axis", -1) % len(s.shape()), len(s.shape()))
    centred = s.op("Sub", s.x, s.editor.along("ReduceMean", s.x, axes, keepdims=1))
    variance = s.editor.along("ReduceMean", s.op("Mul", centred, centred), axes, keepdims=1)
    spread = s.op("Sqrt", s.op("Add", variance, s.floats(s.attribute("epsilon", 1e-5))))
    scaled = s.op("Mul", s.op("Div", centred, spread), s.node.input[1])
    return s.op("Add", scaled, s.node.input[2]) if s.has_input(2) else scaled


@rewrite("Softplus", "Relu(x) + Log(1 + Exp(-|x|))")
def _softplus(s: Site) -> str:
    tail = s.op("Log", s.op("Add", s.op("Exp", s.op("Neg", s.op("Abs", s.x))), s.floats(1)))
    return s.op("Add", s.op("Relu", s.x), tail)


@rewrite("Mish", "x times Tanh(Softplus(x))")
def _mish(s: Site) -> str:
    return s.op("Mul", s.x, s.op("Tanh", s.op("Softplus", s.x)))


@rewrite("HardSwish", "x times HardSigmoid(x)")
def _hard_swish(s: Site) -> str:
    return s.op("Mul", s.x, s.op("HardSigmoid", s.x, alpha=1 / 6, beta=0.5))


@rewrite("Gelu", "its formula with Erf")
def _gelu(s: Site) -> str:
    require(s.attribute("approximate", b"none") == b"none")
    gate = s.op("Add", s.op("Erf", s.op("Mul", s.x, s.floats(0.5**0.5))), s.floats(1))
    return s.op("Mul", s.op("Mul", s.x, s.floats(0.5)), gate)


@rewrite("Tanh", "2 Sigmoid(2x) - 1")
def _tanh(s: Site) -> str:
    two = s.floats(2)
    return s.op("Sub", s.op("Mul", s.op("Sigmoid", s.op("Mul", s.x, two)), two), s.floats(1))


@rewrite("Sigmoid", "(Tanh(x/2) + 1) / 2")
def _sigmoid(s: Site) -> str:
    half = s.floats(0.5)
    return s.op("Add", s.op("Mul", s.op("Tanh", s.op("Mul", s.x, half)), half), half)


@rewrite("Relu", "Max(x, 0)")
def _relu(s: Site) -> str:
    return s.op("Max", s.x, s.floats(0))


@rewrite("Pow", "x times x")
def _square(s: Site) -> str:
    require((s.constant(1) == 2).all() and s.shape() == s.shape(s.node.output[0]))
    return s.op("Mul", s.x, s.x)


@rewrite("Sub", "a + Neg(b)")
def _difference(s: Site) -> str:
    s.require_floats()
    return s.op("Add", s.x, s.op("Neg", s.node.input[1]))


@rewrite("Div", "a times Reciprocal(b)")
def _quotient(s: Site) -> str:
    s.require_floats()
    return s.op("Mul", s.x, s.op("Reciprocal", s.node.input[1]))


@rewrite(("Flatten", "Squeeze", "Unsqueeze"), "Reshape")
def _as_reshape(s: Site) -> str:
    shape = [size if isinstance(size, int) else -1 for size in s.shape(s.node.output[0])]
    require(shape.count(-1) <= 1 and 0 not in shape)
    return s.reshape(s.x, shape)


@rewrite("Concat", "Concats of two inputs each")
def _pairwise(s: Site) -> str:
    require(len(s.node.input) > 2)
    return reduce(lambda a, b: s.op("Concat", a, b, axis=s.attribute("axis")), s.node.input)
