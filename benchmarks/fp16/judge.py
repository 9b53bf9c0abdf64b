"""judge.py ORIGINAL FIXED [TOKENIZER_JSON]: how far each is from FP32 under the plain emulation.

With a tokenizer the inputs are real text, and otherwise normal noise. It needs tokenizers, but not npudoctor.
"""

import sys

import numpy as np
import onnx
from plain_emulation import error, in_fp16, session
from texts import text_feeds


def feeds_for(model, tokenizer):
    shapes = {value.name: [size.dim_value for size in value.type.tensor_type.shape.dim] for value in model.graph.input}
    if not tokenizer:
        draw = np.random.default_rng(2026).standard_normal
        return [{name: draw(shape).astype(np.float32) for name, shape in shapes.items()} for _ in range(8)]
    batch, length = shapes["input_ids"]
    return [
        {name: np.repeat(ids, batch or 1, 0) for name, ids in feed.items()} for feed in text_feeds(tokenizer, length)
    ]


def outputs_of(model, feeds):
    running = session(model)
    return [running.run(None, feed)[0] for feed in feeds]


def main(original, fixed, tokenizer=None):
    feeds = feeds_for(onnx.load(fixed, load_external_data=False), tokenizer)
    wanted = outputs_of(onnx.load(original), feeds)
    for title, path, flush in ("original", original, False), ("fixed", fixed, False), ("fixed, flushing", fixed, True):
        got = outputs_of(in_fp16(onnx.load(path), flush), feeds)
        print(f"{title}: at worst {max(map(error, got, wanted)):.2%}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
