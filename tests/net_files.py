"""Writes small KataGo net files of any format version, from the format's description alone."""

import numpy as np


def net_file(version=15, binary=True, blocks=("ordinary_block", "gpool_block"), activation="MISH", rms_tip=False):
    words, random = [], np.random.default_rng(version)

    def say(*values):
        words.extend(str(value).encode() for value in values)

    def floats(count, mean=0.0):
        values = (mean + 0.2 * random.uniform(-1, 1, count)).astype("<f4")
        words.append(b"@BIN@" + values.tobytes() if binary else " ".join(map(str, values)).encode())

    def layer(*sizes, count):
        say(f"layer{len(words)}", *sizes)
        floats(count)

    def conv(size, inputs, outputs):
        layer(size, size, inputs, outputs, 1, 1, count=size * size * inputs * outputs)

    def matrix(inputs, outputs):
        layer(inputs, outputs, count=inputs * outputs)

    def act():
        say(f"act{len(words)}", *[f"ACTIVATION_{activation}"] * (version >= 11))

    def norm(width):
        say(f"norm{len(words)}", width, 1e-5, 1, 1)
        for mean in (0, 1, 0.6, 0):
            floats(width, mean)
        act()

    def dense(inputs, outputs):
        matrix(inputs, outputs)
        layer(outputs, count=outputs)

    def block(kind, width):
        say(kind, f"block{len(words)}")
        if kind == "nested_bottleneck_block":
            say(2), norm(width), conv(1, width, 4)
            block("gpool_block", 4), block("transformer_ffn_block" if version >= 17 else "ordinary_block", 4)
            norm(4), conv(1, 4, width)
        elif kind == "transformer_ffn_block":
            say(width, 6, 1), layer(width, 1e-6, count=width)
            matrix(width, 6), matrix(width, 6), matrix(6, width)
        else:
            norm(width), conv(3, width, 5)
            if kind == "gpool_block":
                conv(3, width, 2), norm(2), matrix(6, 5)
            norm(5), conv(3, 5, width)

    spatial, features = (13, 12) if version == 6 else (22, 14 if version < 6 else 16 if version == 7 else 19)
    say("tiny", version, spatial, features, *[20] * 7 * (version >= 13), *[0] * 8 * (version >= 15))
    say("trunk", len(blocks), 8, 5, 5, 0, 2, *[int(rms_tip), 0, 0, 0, 0, 0] * (version >= 15))
    conv(3, spatial, 8), matrix(features, 8)
    for kind in blocks:
        block(kind, 8)
    if rms_tip:
        layer(8, 1e-6, 1, 0, count=8), floats(8), act()
    else:
        norm(8)
    policies = 4 if version == 16 else 2 if version >= 12 else 1
    say("policy", *[policies, 0, 0, 0] * (version >= 17))
    conv(1, 8, 3), conv(1, 8, 2), norm(2), matrix(6, 3), norm(3), conv(1, 3, policies)
    if version >= 15:
        dense(6, 3), act()
    matrix(3 if version >= 15 else 6, policies)
    say("value", *[0] * 3 * (version >= 17))
    conv(1, 8, 3), norm(3), dense(9, 4), act(), dense(4, 3)
    dense(4, 6 if version >= 9 else 4 if version == 8 else 2 if version >= 4 else 1), conv(1, 3, 1)
    return b"\n".join(words) + b"\n"
