"""bare_compile.py MODEL [OPENVINO_FOLDER]: the least that compiles a model for Lunar Lake, with no NPU."""

import faulthandler
import os
import sys
import threading


def exit_on_overflow(pipe: int) -> None:
    """Under Wine an overflow ends only its own thread."""
    said = b""
    while b"stack overflow" not in said:
        said += os.read(pipe, 4096)
    print("stack overflow", flush=True)
    os._exit(1)


reader, writer = os.pipe()
faulthandler.enable(writer, all_threads=False)
threading.Thread(target=exit_on_overflow, args=(reader,), daemon=True).start()
sys.path[:0] = filter(None, sys.argv[2:])
sys.modules["openvino.tools.ovc"] = None  # no telemetry

import openvino  # noqa: E402

openvino.Core().compile_model(sys.argv[1], "NPU", {"NPU_PLATFORM": "4000", "NPU_COMPILER_TYPE": "PLUGIN"})
print("compiled", flush=True)
os._exit(0)
