"""Seeded small models of ten kinds, each with a source of the data that its user would feed it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


@dataclass
class Subject:
    kind: str
    model: onnx.ModelProto
    data: Callable[[np.random.Generator], dict]
    output: str  # "columns" of different quantities, "logits", "probabilities", "classes" or "rows"
    scale: str = ""  # of its images, where the graph does not tell


class Builder:
    def __init__(self, random):
        self.random, self.nodes, self.weights, self.inputs = random, [], [], []

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def input(self, name, shape, kind=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, values, dtype=np.float32):
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def integers(self, values):
        return self.constant(values, np.int64)

    def normal(self, *shape, spread=1.0):
        return self.constant(self.random.normal(0, spread, shape))

    def op(self, operator, *inputs, outputs=1, **attributes):
        names = [f"{operator.lower()}{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(operator, inputs, names, names[0], **attributes))
        return names[0] if outputs == 1 else names

    def dense(self, x, before, after):
        return self.op(
            "Add", self.op("MatMul", x, self.normal(before, after, spread=before**-0.5)), self.normal(after, spread=0.1)
        )

    def activation(self, x):
        return self.op(self.pick("Relu", "Tanh", "Softplus", "HardSwish", "Sigmoid", "LeakyRelu"), x)

    def block(self, x, before, after=16):
        x = self.dense(x, before, after)
        if self.pick(True, False, False):
            x = self.op("LayerNormalization", x, self.constant(np.ones(after)), self.constant(np.zeros(after)))
        return self.activation(x)

    def classifier(self, x, width, kind, data, scale=""):
        output = self.pick("logits", "logits", "probabilities", "classes")
        y = self.op("MatMul", x, self.normal(width, self.pick(10, 40, 300), spread=2 * width**-0.5))
        if output != "logits":
            y = self.op("Softmax", y) if output == "probabilities" else self.op("ArgMax", y, axis=-1)
        return self.done(y, kind, data, output, scale)

    def done(self, y, kind, data, output, scale=""):
        self.nodes[-1].output[list(self.nodes[-1].output).index(y)] = "y"
        graph = helper.make_graph(self.nodes, kind, self.inputs, [onnx.ValueInfoProto(name="y")], self.weights)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        return Subject(kind, onnx.shape_inference.infer_shapes(model, strict_mode=True), data, output, scale)


def sensors(b):
    """Readings in their own units, and results of unlike sizes, some on a large offset."""
    rows, random = b.pick(1, 4, 16), b.random
    spreads = 10 ** random.uniform(-1, 2, 6)
    means = spreads * random.choice([0, 3, 20], 6)
    x = b.op("Div", b.op("Sub", b.input("readings", [rows, 6]), b.constant(means)), b.constant(spreads))
    columns = b.pick(1, 3, 20)
    sizes = 10 ** b.pick(np.zeros(columns), random.uniform(-2, 3, columns), np.full(columns, -3.5))
    y = b.op("Mul", b.dense(b.block(x, 6), 16, columns), b.constant(sizes))
    y = b.op("Add", y, b.constant(sizes * b.pick(0, 2, 10, 500)))
    return b.done(
        y, "sensors", lambda r: {"readings": np.float32(means + spreads * r.standard_t(8, (rows, 6)))}, "columns"
    )


def _photo(random):
    """Discs of many sizes on a gradient, with grain."""
    y, x = np.mgrid[:24, :24]
    photo = random.uniform(0.2, 0.7, (3, 1, 1)) + random.normal(0, 0.01) * (x - y)
    for _ in range(12):
        inside = np.hypot(x - random.uniform(0, 24), y - random.uniform(0, 24)) < random.exponential(4)
        photo = np.where(inside, random.uniform(0, 1) + random.normal(0, 0.1, (3, 1, 1)), photo)
    return np.clip(photo + random.normal(0, 0.02, photo.shape), 0, 1)[None]


def images(b):
    scale = b.pick("0..1", "normalized", "0..255")
    offset, unit = {"0..1": (0, 1), "normalized": (0.45, 1 / 0.225), "0..255": (0, 255)}[scale]
    name, clue = b.pick("image", "input", "x", "data_0"), b.pick("steps", "statistics", "none")

    def data(random):
        return {name: np.float32((_photo(random) - offset) * unit)}

    x, kernel = b.input(name, [1, 3, 24, 24]), b.random.normal(0, 0.2, (8, 3, 3, 3))
    if clue == "steps" and scale != "normalized":
        x = b.op("Div", b.op("Sub", x, b.constant(0.45 * unit)), b.constant(0.225 * unit))
    x = b.op("Conv", x, b.constant(kernel), strides=[2, 2])
    if clue == "statistics":
        photos = np.concatenate([data(b.random)[name] for _ in range(16)])
        windows = np.lib.stride_tricks.sliding_window_view(photos, (3, 3), (2, 3))
        seen = np.einsum("ncyxhw,ochw->nyxo", windows, kernel, optimize=True).reshape(-1, 8)
        x = b.op("BatchNormalization", x, *map(b.constant, (np.ones(8), np.zeros(8), seen.mean(0), seen.var(0))))
    elif clue == "none":
        x = b.op("LayerNormalization", x, b.constant(np.ones((8, 11, 11))), axis=1)
    x = b.op("Conv", b.activation(x), b.normal(8, 8, 3, 3, spread=0.15), strides=[2, 2])
    return b.classifier(b.op("Flatten", b.activation(x)), 200, "images", data, scale if clue == "none" else "")


def text(b):
    vocabulary, ones_attend = b.pick(100, 1000, 5000), b.pick(True, False)
    mask_name = "attention_mask" if ones_attend else b.pick("key_padding_mask", "mask", "pad")
    x = b.op("Gather", b.normal(vocabulary, 16), b.input("input_ids", [1, 12], TensorProto.INT64))
    hidden = b.op("Cast", b.input(mask_name, [1, 12], TensorProto.INT64), to=TensorProto.FLOAT)
    hidden = b.op("Sub", b.constant(1), hidden) if ones_attend else hidden
    scores = b.op("MatMul", b.dense(x, 16, 16), b.op("Transpose", b.op("Mul", x, b.constant(0.3)), perm=[0, 2, 1]))
    attention = b.op("Softmax", b.op("Add", scores, b.op("Mul", hidden, b.constant(-1e4))))

    def data(random):
        kept = np.arange(12)[None] < random.integers(3, 13)
        return {"input_ids": random.integers(1, vocabulary, (1, 12)) * kept, mask_name: np.int64(kept == ones_attend)}

    return b.classifier(b.block(b.op("Add", x, b.op("MatMul", attention, x)), 16), 16, "text", data)


def events(b):
    ticks, name = b.pick(1, 1000, 10**6), b.pick("timestamps", "t", "when")
    hours = b.op("Div", b.input(name, [8], TensorProto.INT64), b.integers(3600 * ticks))
    x = b.op("Gather", b.normal(24, 16), b.op("Mod", hours, b.integers(24)))
    x = b.op("Add", x, b.input("features", [8, 16]))

    def data(random):
        stamps = np.sort(random.integers(1_700_000_000, 1_800_000_000, 8)) * ticks
        return {name: stamps, "features": np.float32(random.normal(0, 1, (8, 16)))}

    return b.classifier(b.block(x, 16), 16, "events", data)


def hashed_ids(b):
    top, factor = b.pick((10**12, 31), (50_000, 2654435761), (10**6, 7))
    mixed = b.op("Mul", b.input("item", [8], TensorProto.INT64), b.integers(factor))
    x = b.op("Gather", b.normal(211, 16), b.op("Mod", mixed, b.integers(211)))
    return b.classifier(b.block(x, 16), 16, "hashed ids", lambda r: {"item": r.integers(0, top, 8)})


def spectrogram(b):
    x = b.input("mel", [20, 16])
    if b.pick(True, False):
        x = b.op("MatMul", x, b.constant(b.random.uniform(0, 0.2, (16, 16))))
    x = b.op("Log", b.op("Add", x, b.constant(1e-3)))
    x = b.op("ReduceMax", b.block(x, 16), axes=[0])
    return b.classifier(x, 16, "spectrogram", lambda r: {"mel": np.float32(r.gamma(2, 1, (20, 16)))})


def diffusion(b):
    name = b.pick("timestep", "t")
    steps = b.op("Cast", b.input(name, [1], TensorProto.INT64), to=TensorProto.FLOAT)
    embedded = b.op("Sin", b.op("Mul", steps, b.constant(np.geomspace(0.1, 1e-3, 16))))
    y = b.dense(b.block(b.op("Add", b.input("latent", [8, 16]), embedded), 16), 16, 16)
    return b.done(
        y,
        "diffusion",
        lambda r: {name: r.integers(0, 1000, 1), "latent": np.float32(r.normal(0, 1, (8, 16)))},
        "logits",
    )


def experts(b):
    x = b.block(b.input("x", [1, 16]), 16)
    best, which = b.op("TopK", b.op("Reshape", b.dense(x, 16, 4), b.integers([4])), b.integers([2]), outputs=2)
    each = b.op(
        "Reshape", b.op("MatMul", x, b.op("Gather", b.normal(4, 16, 16, spread=0.25), which)), b.integers([2, 16])
    )
    mixed = b.op("MatMul", b.op("Softmax", b.op("Reshape", best, b.integers([1, 2]))), b.activation(each))
    return b.classifier(b.op("Add", x, mixed), 16, "experts", lambda r: {"x": np.float32(r.normal(0, 1, (1, 16)))})


def detector(b):
    x = b.block(b.input("proposals", [200, 8]), 8)
    scores = b.op("Reshape", b.op("MatMul", "proposals", b.normal(8, 1)), b.integers([200]))
    which = b.op("TopK", scores, b.integers([50]), outputs=2)[1]
    boxes = b.op("Mul", b.dense(b.op("Gather", x, which), 16, 4), b.constant(100))
    return b.done(boxes, "detector", lambda r: {"proposals": np.float32(r.normal(0, 1, (200, 8)))}, "rows")


def audio(b):
    x = b.op("Conv", b.input("audio", [1, 1, 800]), b.normal(16, 1, 40, spread=0.6), strides=[40])

    def data(random):
        time = np.arange(800) / 16000
        tones = sum(random.uniform(0, 0.15) * np.sin(2 * np.pi * random.uniform(100, 2000) * time) for _ in range(5))
        return {"audio": np.float32(tones + random.normal(0, 0.01, 800)).reshape(1, 1, -1)}

    return b.classifier(b.block(b.op("Transpose", b.activation(x), perm=[0, 2, 1]), 16), 16, "audio", data)


KINDS = (sensors, images, text, events, hashed_ids, spectrogram, diffusion, experts, detector, audio)


def subject(seed):
    return KINDS[seed % len(KINDS)](Builder(np.random.default_rng([seed, 0])))
