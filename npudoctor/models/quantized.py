"""A built-in INT8 convnet with seeded random weights, in the quantize-dequantize form that NPUs take."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from npudoctor.models.editing import Editor

NAME = "builtin:int8-convnet"
_CHANNELS, _SIDE, _LAYERS = 16, 16, 3


def quantized_convnet() -> onnx.ModelProto:
    image, features = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, _CHANNELS, _SIDE, _SIDE])
        for name in ("image", "features")
    )
    graph = helper.make_graph([], "int8-convnet", [image], [features])
    editor = Editor(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]))
    random, x = np.random.default_rng(0), image.name
    scale, middle = editor.constant(np.array(0.04, np.float32)), editor.constant(np.array(128, np.uint8))
    weight_scale, zero = editor.constant(np.array(0.0015, np.float32)), editor.constant(np.array(0, np.int8))
    for _ in range(_LAYERS):
        x = editor.op("DequantizeLinear", editor.op("QuantizeLinear", x, scale, middle), scale, middle)
        # Within 7 bits, so that processors without VNNI do not saturate.
        weights = editor.constant(random.integers(-63, 64, (_CHANNELS, _CHANNELS, 3, 3), np.int8))
        filters = editor.op("DequantizeLinear", weights, weight_scale, zero)
        x = editor.op("Relu", editor.op("Conv", x, filters, pads=[1] * 4))
    editor.nodes[-1].output[0] = features.name
    draft = editor.finish()
    for tensor in draft.proto.graph.initializer:
        if tensor.name in draft.blobs:
            tensor.raw_data = bytes(draft.blobs[tensor.name].data())
    return draft.proto
