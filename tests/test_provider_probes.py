"""The probes of ONNX Runtime's providers, on a stand-in that acts as their sources say that they do."""

import importlib
import os
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from support import ROOT

from npudoctor import Settings
from npudoctor.settings import target_of
from npudoctor.supervisor.outcome import Outcome
from npudoctor.toolchains.openvino.toolchain import OPENVINO, OPENVINO_PROVIDER
from npudoctor.toolchains.qualcomm import toolchain as qualcomm

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
NEEDS_CPU = "graph nodes that are assigned to the default CPU EP, but fallback to CPU EP has been explicitly disabled"
PLACED = f"""Node(s) placed on [{CUDA}]. Number of nodes: 2
Node(s) placed on [{CPU}]. Number of nodes: 1
VerifyEachNodeIsAssignedToAnEp]   Hardmax (b)
"""


class Options:
    def __init__(self):
        self.entries, self.devices, self.log_severity_level = {}, [], 2
        self.add_session_config_entry = self.entries.__setitem__

    def add_provider_for_devices(self, devices, values):
        self.devices += devices

    @property
    def allows_cpu(self):
        return self.entries.get("session.disable_cpu_ep_fallback") != "1"


def device(provider, kind, ep_metadata=None, **metadata):
    hardware = SimpleNamespace(type=SimpleNamespace(name=kind), metadata=metadata)
    return SimpleNamespace(ep_name=provider, ep_metadata=ep_metadata or {}, device=hardware)


@pytest.fixture
def probe(monkeypatch):
    """Call it for what a probe tells. `create(model, options)` returns the providers that loaded, or raises.

    The runtime is from before 1.24, and so keeps no record of placement.
    """
    names = [path.stem for path in (ROOT / "probes").glob("*.py")]
    for name in names:
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.syspath_prepend(ROOT / "probes")

    def ask(name, provider, create=None, devices=(), **request):
        class Session:
            def __init__(self, model, options, providers, **more):
                loaded = create(model, options) if create else [provider]
                self.get_providers, self.disable_fallback = lambda: loaded, lambda: None

        ort = MagicMock(__version__="1.23.2", InferenceSession=Session, SessionOptions=Options)
        ort.get_available_providers.return_value = [CUDA, TENSORRT, CPU]
        ort.get_ep_devices.return_value = devices
        plugin = MagicMock(__version__="1", __spec__=MagicMock())
        for module in ("onnxruntime_qnn", "onnxruntime_ep_openvino"):
            monkeypatch.setitem(sys.modules, module, plugin)
        monkeypatch.setitem(sys.modules, "onnxruntime", ort)
        info = {}
        importlib.import_module("channel").send = lambda **event: info.update(event.get("info", {}))
        importlib.import_module("onnxruntime_probe")._plugins = lambda: {provider: plugin} if devices else {}
        where = {"device": "GPU", "platform": None, "cache": None, "properties": {}, "soc_model": "60"}
        try:
            importlib.import_module(f"{name}_probe").Session(where | {"provider": provider, "model": "m"} | request)
        except sys.modules["channel"].Unavailable as error:
            return {"unavailable": str(error)}
        return info

    yield ask
    for name in names:
        sys.modules.pop(name, None)


def test_missing_tensorrt_libraries_are_no_failure_of_the_model(probe):
    def create(model, options):
        raise RuntimeError("/src/state.cc:729 void Register(const Options&) Please install TensorRT libraries")

    assert "model: Please install TensorRT" in probe("onnxruntime", TENSORRT, create)["unavailable"]


@pytest.mark.parametrize("afterwards", [None, "the device is suspended"])
def test_an_error_of_the_model_stays_one_even_if_it_takes_the_device_down(afterwards, probe):
    def create(model, options):
        if error := "no kernel for Erf" if model == "m" else afterwards:
            raise RuntimeError(error)
        return [CUDA]

    with pytest.raises(RuntimeError, match="Erf"):
        probe("onnxruntime", CUDA, create)


def test_an_old_runtimes_own_fallback_does_not_hide_the_error(probe):
    def create(model, options):
        if model == "m":
            raise RuntimeError("Conflicting session configuration") from RuntimeError("no kernel for Erf")
        return [CUDA]

    with pytest.raises(RuntimeError, match="Erf"):
        probe("onnxruntime", CUDA, create)


def needing_the_cpu(*loaded):
    def create(model, options):
        if not options.allows_cpu:
            raise RuntimeError(NEEDS_CPU)
        if options.log_severity_level == 0:
            os.write(2, PLACED.encode())
        return loaded

    return create


def test_an_old_runtime_may_leave_a_node_to_the_cpu(probe):
    info = probe("onnxruntime", CUDA, needing_the_cpu(CUDA, CPU))
    assert (info["on_cpu"], info["on_target"]) == ([("b", "Hardmax", "")], 2)


def test_a_provider_that_an_old_runtime_cannot_load_is_unavailable(probe):
    assert "could not load" in probe("onnxruntime", CUDA, needing_the_cpu(CPU))["unavailable"]


QNN, WEBGPU, INTEL = "QNNExecutionProvider", "WebGpuExecutionProvider", "OpenVINOExecutionProvider"
ON_AN_X86_HOST = [device(QNN, "NPU", is_virtual="1"), device(QNN, "CPU")]


def test_a_virtual_npu_is_no_snapdragon(probe):
    assert "no Qualcomm NPU" in probe("qualcomm", QNN, devices=ON_AN_X86_HOST, device="NPU")["unavailable"]


def test_the_simulator_is_chosen_over_a_virtual_npu(probe):
    def create(model, options):
        return [QNN] if options.devices == ON_AN_X86_HOST[1:] else [CPU]

    assert "unavailable" not in probe("qualcomm", QNN, create, ON_AN_X86_HOST, device="NPU", platform="a chip")


@pytest.mark.parametrize("is_snapdragon", [False, True])
def test_on_a_snapdragon_a_chip_target_is_guarded_as_the_device_is(is_snapdragon, monkeypatch):
    monkeypatch.setattr(qualcomm, "is_snapdragon", lambda: is_snapdragon)
    target = target_of(Settings.for_target("snapdragon-8-elite"))
    assert (target.uses_hardware, target.toolchain.runs_side_by_side(target)) == (is_snapdragon, not is_snapdragon)
    assert ("own NPU" in " ".join(target.toolchain.caveats(target, Outcome(verdict="pass")))) == is_snapdragon


def test_of_two_gpus_neither_is_named_as_the_adapter(probe):
    devices = [device(WEBGPU, "GPU", Description=name) for name in ("Intel Arc", "NVIDIA RTX")]
    assert probe("webgpu", WEBGPU, devices=devices)["adapter"] == "Intel Arc or NVIDIA RTX"


def test_intels_plugin_names_the_npu_its_driver_and_the_compiler_that_it_defaults_to(probe):
    facts = {"FULL_DEVICE_NAME": "Intel(R) AI Boost", "NPU_DRIVER_VERSION": "1004841", "DEVICE_ARCHITECTURE": "3720"}
    info = probe("openvino_provider", INTEL, devices=[device(INTEL, "NPU", facts | {"ov_device": "NPU"})], device="NPU")
    outcome = Outcome(verdict="crash", info=info, stages=[("compile", 0)])
    ran_on = OPENVINO_PROVIDER.ran_on(target_of(Settings(runtime="onnxruntime", openvino="2026.2.1")), outcome)
    assert [ran_on[key] for key in ("device", "driver", "compiler")] == [
        "Intel(R) AI Boost",
        "driver 1004841",
        "DRIVER compiler",
    ]


@pytest.mark.parametrize(
    ("name", "fields", "is_said"),
    [
        ("meteor-lake", {}, True),
        ("arrow-lake", {}, True),
        ("lunar-lake", {"openvino": "2026.0.0"}, True),
        ("lunar-lake", {}, False),
        ("meteor-lake", {"properties": {"NPU_COMPILER_TYPE": "PLUGIN"}}, False),
    ],
)
def test_an_offline_compile_says_when_users_get_the_other_compiler(name, fields, is_said):
    target = target_of(Settings.for_target(name, **{"openvino": "2026.2.1"} | fields))
    assert ("NPU_COMPILER_TYPE=PLUGIN" in " ".join(OPENVINO.not_tested(target, Outcome(verdict="pass")))) == is_said
