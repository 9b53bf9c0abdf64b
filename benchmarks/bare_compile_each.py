"""bare_compile_each.py MODEL...: compiles each model for Lunar Lake, with no NPU, and says how it went on a line."""

import os
import sys

sys.modules["openvino.tools.ovc"] = None  # no telemetry

import openvino  # noqa: E402

core = openvino.Core()
for model in sys.argv[1:]:
    try:
        core.compile_model(model, "NPU", {"NPU_PLATFORM": "4000", "NPU_COMPILER_TYPE": "PLUGIN"})
    except RuntimeError:
        print("\nverdict: refused", flush=True)
    else:
        print("\nverdict: compiled", flush=True)
os._exit(0)
