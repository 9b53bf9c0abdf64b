"""Stands in for the `openvino` package, as a machine with an NPU whose faults $SCRIPT (JSON) dictates.

    node, from_batch     the fault shows if that node is in the graph, at that batch or more
    fault, stage         what happens (see `strike`), at "compile" or "infer"
    caused_by            properties that make every graph fail
    cured_by             properties that must all be set to avoid it
    releases             those that have it (default: all)
    offline_too          it shows with no device as well
    every                it shows only each Nth time
    breaks_device        afterwards nothing runs, until the file `broken` in $SCRIPT_STATE is gone

Each compile is noted in $SCRIPT_STATE/compiles. Inference is real, on ONNX Runtime's CPU.
"""

import json
import os
import threading
import time
from pathlib import Path

import numpy as np
import onnx

SCRIPT = json.loads(os.environ["SCRIPT"])
STATE = Path(os.environ["SCRIPT_STATE"])
RELEASE = Path(__file__).parent.name.removeprefix("openvino-")
LOST = "L0 zeFenceHostSynchronize result: ZE_RESULT_ERROR_DEVICE_LOST, code 0x70000001"


class Type:
    pass


class Port(str):
    def get_names(self):
        return {str(self)}


def get_version():
    return f"{RELEASE}-scripted"


def strike():
    if SCRIPT.get("breaks_device"):
        (STATE / "broken").touch()
    match SCRIPT["fault"]:
        case "hang":
            threading.Event().wait()
        case "spin":
            while True:
                pass
        case "abort":
            os.abort()
        case "device-lost":
            raise RuntimeError(LOST)
        case "error":
            raise RuntimeError("Compilation failed: planted")
        case "freeze":
            (STATE / "frozen").touch()
            time.sleep(600)


class Core:
    available_devices = ("CPU", "NPU")

    def get_property(self, device, name):
        known = {"FULL_DEVICE_NAME": "Intel(R) AI Boost", "DEVICE_ARCHITECTURE": "4000"}
        known |= {"SUPPORTED_PROPERTIES": ["NPU_BYPASS_UMD_CACHING", "NPU_DEFER_WEIGHTS_LOAD"]}
        if name not in known:
            raise RuntimeError(name)
        return known[name]

    def read_model(self, path):
        return path

    def compile_model(self, path, device, config):
        return Compiled(path, device, config)


class Compiled:
    def __init__(self, path, device, config):
        self.path, self.device = path, SCRIPT.get("runs_on", device)
        self.graph = graph = onnx.load(path, load_external_data=False).graph
        self.inputs = [Port(value.name) for value in graph.input]
        offline = "NPU_PLATFORM" in config
        self.on_device = device == "NPU" and not offline
        note = {"nodes": len(graph.node), "on_device": self.on_device, "config": config}
        with (STATE / "compiles").open("a") as log:
            log.write(json.dumps(note) + "\n")
        batch = max(value.type.tensor_type.shape.dim[0].dim_value for value in graph.output)
        cause, cure = SCRIPT.get("caused_by"), SCRIPT.get("cured_by")
        self.faulty = (
            (cause.items() <= config.items() if cause else any(node.name == SCRIPT.get("node") for node in graph.node))
            and batch >= SCRIPT.get("from_batch", 0)
            and (self.on_device or (offline and SCRIPT.get("offline_too")))
            and RELEASE in SCRIPT.get("releases", [RELEASE])
            and not (cure and cure.items() <= config.items())
        )
        if self.faulty and "every" in SCRIPT:
            with (STATE / "turns").open("ab") as turns:
                turns.write(b".")
                self.faulty = turns.tell() % SCRIPT["every"] == 1
        if self.faulty and SCRIPT.get("stage", "compile") == "compile":
            strike()

    def get_property(self, name):
        if name != "EXECUTION_DEVICES":
            raise RuntimeError(name)
        return [self.device]

    def create_infer_request(self):
        import onnxruntime

        model = onnx.load(self.path)
        for node in model.graph.node if self.faulty and SCRIPT["fault"] == "wrong" else []:
            if node.name == SCRIPT["node"]:
                node.op_type = "Neg"
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        return self

    def infer(self, inputs):
        if self.on_device and (STATE / "broken").exists():
            raise RuntimeError(LOST)
        if self.faulty:
            strike()
        outputs = self.session.run(None, inputs)
        return {Port(value.name): np.asarray(got) for value, got in zip(self.graph.output, outputs, strict=True)}
