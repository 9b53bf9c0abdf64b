"""With this folder on PYTHONPATH, each Python on Windows sees a Lunar Lake laptop.

Its NPU is listed by Windows and by both runtimes. Intel's real compiler compiles for it, and the CPU infers for it.
As Level Zero does, it goes out of sight once ZE_ENABLE_ALT_DRIVERS is set.
With $LAPTOP_TROUBLES, the name of a file to note them in, it has a virus scanner, and its lid is closed for a night.
"""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

PLATFORM, PCI_DEVICE, DRIVER = "4000", "VEN_8086&DEV_643E&SUBSYS_00000000&REV_04", "32.0.100.4841"


def is_hidden():
    return "ZE_ENABLE_ALT_DRIVERS" in os.environ


def in_windows():
    from npudoctor.host import windows

    real_value = windows.registry_value
    windows.registry_subkeys = lambda path: [PCI_DEVICE] if path.endswith("PCI") else ["3&0&0&58"]
    windows.registry_value = lambda path, name: DRIVER if name == "DriverVersion" else real_value(path, name)
    windows.problem_code = lambda instance: 0


def with_troubles(notes):
    clock, replace, refusals, moments = time.monotonic, os.replace, {}, {}

    def note(trouble):
        with notes.open("a") as file:
            print(trouble, file=file)

    def unless_scanned(source, target):
        """It reads each new folder, and the report, for a moment."""
        is_scanned = Path(source).is_dir() or Path(target).suffix in (".zip", ".html")
        if is_scanned and refusals.setdefault(source, 0) < 5:
            refusals[source] += 1
            note(f"held {Path(target).name}")
            raise PermissionError(13, "Access is denied", str(source), 5)
        replace(source, target)

    def with_a_night():
        """It falls a little after the first download."""
        now = clock()
        if not refusals or now < moments.setdefault("downloaded", now) + 5:
            return now
        if moments.setdefault("night", now) == now:
            note("slept")
        return now + 8 * 3600

    os.rename = os.replace = unless_scanned
    time.monotonic = with_a_night


def in_openvino():
    sys.modules["openvino.tools.ovc"] = None  # its telemetry
    import openvino as ov

    facts = {"FULL_DEVICE_NAME": "Intel(R) AI Boost", "DEVICE_ARCHITECTURE": PLATFORM, "NPU_MAX_TILES": 6}
    facts["SUPPORTED_PROPERTIES"] = ["NPU_DEFER_WEIGHTS_LOAD", "NPU_BYPASS_UMD_CACHING"]

    class Core(ov.Core):
        @property
        def available_devices(self):
            return ["CPU"] if is_hidden() else ["CPU", "NPU"]

        def get_property(self, device, name):
            return facts[name] if device == "NPU" and name in facts else super().get_property(device, name)

        def compile_model(self, model, device, config):
            if device != "NPU" or is_hidden():
                return super().compile_model(model, device, config)
            compiled = super().compile_model(model, "NPU", for_the_compiler(config) | {"NPU_PLATFORM": PLATFORM})
            on_cpu = super().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
            return SimpleNamespace(
                get_property=compiled.get_property,
                inputs=on_cpu.inputs,
                create_infer_request=on_cpu.create_infer_request,
            )

    ov.Core = Core


def for_the_compiler(properties):
    """The driver's compiler is taken to be the same one."""
    kept = {key: value for key, value in properties.items() if key != "NPU_BYPASS_UMD_CACHING"}
    return kept | {"NPU_COMPILER_TYPE": "PLUGIN"}


def in_onnxruntime():
    import json

    import onnxruntime as ort

    register, list_devices = ort.register_execution_provider_library, ort.get_ep_devices
    add_provider, session = ort.SessionOptions.add_provider_for_devices, ort.InferenceSession

    def get_ep_devices():
        if is_hidden():
            return list_devices()
        # A real NPU has no npu_platform.
        virtual = next(device for device in list_devices() if device.ep_metadata.get("npu_platform") == PLATFORM)
        metadata = {key: value for key, value in virtual.ep_metadata.items() if key != "npu_platform"}
        return [SimpleNamespace(ep_name=virtual.ep_name, ep_metadata=metadata, device=virtual.device, virtual=virtual)]

    def add_provider_for_devices(options, devices, values):
        if is_hidden():
            return add_provider(options, devices, values)
        config = {"NPU": for_the_compiler(json.loads(values["load_config"])["NPU"])}
        return add_provider(options, [devices[0].virtual], {"load_config": json.dumps(config)})

    class InferenceSession(session):
        def __init__(self, model, *others, **named):
            super().__init__(model, *others, **named)
            self.model, self.on_cpu = model, None

        def run(self, names, inputs):
            self.on_cpu = self.on_cpu or session(self.model, providers=["CPUExecutionProvider"])
            return self.on_cpu.run(names, inputs)

    ort.register_execution_provider_library = lambda name, library: register("laptop.virtual", library)
    ort.get_ep_devices, ort.InferenceSession = get_ep_devices, InferenceSession
    ort.SessionOptions.add_provider_for_devices = add_provider_for_devices


os.environ["ORT_DISABLE_TELEMETRY"] = "1"
match [word for word in sys.orig_argv[1:] if word != "-B"][:2]:  # repro.py starts its probe with -B
    case ["-m", "npudoctor"]:
        if troubles := os.getenv("LAPTOP_TROUBLES"):
            with_troubles(Path(troubles))
        in_windows()
    case [_, "openvino"]:
        in_openvino()
    case [_, "openvino_provider"]:
        in_onnxruntime()
