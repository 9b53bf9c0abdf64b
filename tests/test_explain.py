"""What `explain` says of a log."""

import io
import re

import pytest
from rich.console import Console
from support import SHARED, needs_shared

from npudoctor.explain.catalogs import read_catalogs
from npudoctor.explain.matching import recognise
from npudoctor.jobs.explain import all_catalogs, explain, explain_text
from npudoctor.report.explanation import show_explanation
from npudoctor.supervisor.classify import Ending, classify

# The names that the release gave, each with a line worded unlike the report that it came from.
RELEASED_NAMES = {
    "device-permission": "NPU_LOG: *ERROR* open /dev/accel/accel1 failed: Permission denied (13)",
    "no-firmware": "intel_vpu 0000:00:0b.0: firmware: failed to load vpu_40xx.bin (-2)",
    "plugin-not-registered": 'Device with "GPU" name is not registered in the OpenVINO Runtime',
    "mismatched-libraries": "ImportError: libopenvino_onnx_frontend.so.2610: undefined symbol: _ZN2ov4pass",
    "folder-name": 'Cannot load library "D:\\围棋\\openvino_intel_npu_compiler_loader.dll": 126 from cwd: D:\\',
    "missing-library": "libopenvino.so.2541: cannot open shared object file: No such file or directory",
    "no-driver": "RuntimeError: [NPU_PLUGIN] No available devices. Failed to create infer request!",
    "no-offline-compiler": "Plugin compiler is absent for offline or cross compilation",
    "out-of-memory": "L0 pfnGraphInitialize result: ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, code 0x70000003",
    "device-lost": "L0 zeFenceHostSynchronize result: ZE_RESULT_ERROR_DEVICE_LOST, code 0x70000001",
    "queues-exhausted": "L0 zeCommandQueueCreate result: ZE_RESULT_ERROR_UNINITIALIZED, code 0x78000001",
    "stale-cache": "L0 pfnCreate2 result: ZE_RESULT_ERROR_INVALID_NATIVE_BINARY, code 0x7800000f",
    "dynamic-shapes": "Missing upper bound for one or more nodes.",
    "duplicated-names": "StopLocationVerifierPass Pass failed : Found 40 duplicated names",
    "unsupported-precision": "Unsupported element type: f64",
    "unsupported-operator": "Unsupported operation /head/GridSample with type GridSample. Try to update the driver",
    "provider-declined": "nodes are assigned to the CPU EP, but fallback to CPU EP has been explicitly disabled",
    "compiler-abort": "LLVM ERROR: unable to schedule pass",
    "stack-overflow": "Process finished with exit code -1073741571",
    "non-finite": "Got nonfinite for nneval value",
    "job-failed": "L0 zeEventHostSynchronize result: ZE_RESULT_ERROR_UNKNOWN, code 0x7ffffffe",
    "compile-failed": "Compilation failed. vclAllocatedExecutableCreate2 result: 0x78000004",
    "cpu-fallback": "Model compilation failed at OV NPU.Falling back to OV CPU for execution",
    "native-crash": "Segmentation fault (core dumped)",
    "wrong-results": "Mismatched elements: 998 / 1000 (99.8%)",
}
KATAGO_START = """Running with following config:
onnxOpenVINODeviceType = NPU
Initializing neural net buffer to be size 19 * 19 exactly
ONNX backend: ONNX graph ready (9306 bytes)
"""
KATAGO_TUNING = """KataGo v1.16.0
Found OpenCL Platform 0: NVIDIA CUDA (NVIDIA Corporation) (OpenCL 3.0 CUDA 12.2.149)
Performing autotuning
Tuning 3/55 failed: CL_OUT_OF_RESOURCES (possibly ran out of GPU memory?)
Tuning 4/55 Calls/sec 243.3 L2Error 0 WGD=8
FP16 tensor core tuning failed, assuming no FP16 tensor core support
"""
NODES_ON_CPU = (
    "[W:onnxruntime:, session_state.cc:1] Some nodes were not assigned to the preferred execution providers\n"
)


@pytest.mark.parametrize(("name", "line"), RELEASED_NAMES.items(), ids=list(RELEASED_NAMES))
def test_a_released_name_is_still_the_likely_cause_of_its_line(name, line):
    assert explain_text(f"Loading...\n\x1b[31m{line}\x1b[0m\nbye").matches[0].name == name


@needs_shared
def test_every_public_signature_is_known():
    table = (SHARED / "notes/signatures.md").read_text(encoding="utf-8").splitlines()
    fragments = [" ".join(re.findall("`(.*?)`", row.split("|")[1])) for row in table if row.startswith("|`")]
    assert len(fragments) > 20
    assert [fragment for fragment in fragments if not explain_text(fragment).known] == []


@pytest.mark.parametrize(
    ("library", "toolchain", "advised"),
    [
        ("libcufft.so.11", "cuda", "CUDA"),
        ("libopenvino.so.2541", "openvino", "OpenVINO"),
        ("libmigraphx_c.so.3", "migraphx", "ROCm"),
        ("libQnnSystem.so", "qnn", "ADSP_LIBRARY_PATH"),
        ("libzip.so.5", None, "Install that library"),
    ],
)
def test_advice_comes_from_the_toolchain_of_the_log(library, toolchain, advised):
    found = explain_text(f"Available providers: ['DmlExecutionProvider']\n{library}: cannot open shared object file")
    assert (found.kind, found.toolchain, found.details["library"]) == ("missing-library", toolchain, library)
    assert advised in found.next_step
    assert ("OpenVINO" in found.cause + found.next_step) == (toolchain == "openvino")


def test_a_hint_for_another_provider_does_not_name_the_toolchain():
    assert explain_text("Error: no FP16 flag; for the OpenVINO provider set onnxOpenVINOPrecision").toolchain is None


def test_another_toolchains_rule_is_not_used():
    line = "Error: No available devices"
    assert explain_text(line).toolchain == "openvino"
    assert "OpenVINO" not in explain_text(f"CUDAExecutionProvider\n{line}").cause


@pytest.mark.parametrize(
    ("config", "advised", "ruled_out"),
    [
        ("onnxProvider = openvino\nonnxSkipScale8 = true", "onnxSkipScale8", "useFP16"),
        ("onnxProvider = openvino\nonnxSkipScale8 = false", "nnMaxBatchSize", "onnxSkipScale8"),
        ("gtpForceMaxNNSize = true\nTensorRT backend thread 0: ready", "gtpForceMaxNNSize", "onnx"),
        ("gtpForceMaxNNSize = false\nCuda backend thread 0: ready", "useFP16 = false", "gtpForceMaxNNSize"),
        ("OpenCL backend thread 0: FP16Storage false", "driver", "useFP16"),
    ],
)
def test_no_setting_is_advised_that_the_log_rules_out(config, advised, ruled_out):
    found = explain_text(f"Running with following config:\n{config}\nGot nonfinite for policy sum")
    assert advised in found.next_step
    assert ruled_out not in found.cause + found.next_step


def test_an_error_with_no_known_cause_is_unwrapped_and_decoded():
    found = explain_text("""Traceback (most recent call last):
  File "app.py", line 9, in <module>
    raise_if_error(core.compile_model("nets/big.onnx", "NPU"))
RuntimeError: Exception from src/inference/src/cpp/core.cpp:110:
Exception from src/plugins/intel_npu/src/compiler_adapter/src/ze_graph_ext_wrappers.cpp:44:
loc(fused<{name = "/head/Scan", type = "Loop"}>["x"]): error: the moon is full, code 0x78000007
""")
    assert (found.known, found.kind, found.toolchain, found.stage) == (True, None, "openvino", "compile")
    assert found.error == "the moon is full, code 0x78000007"
    assert found.details == {"node": "/head/Scan", "operator": "Loop"}
    assert [code.name for code in found.codes] == ["ZE_RESULT_ERROR_INVALID_NULL_POINTER"]
    assert found.command == "npudoctor fix nets/big.onnx --target npu -o fixed.onnx"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("Failed to compile network. Error code: 2147483646", "ZE_RESULT_ERROR_UNKNOWN"),
        ("exit code 3221226505", "STATUS_STACK_BUFFER_OVERRUN"),
        ("exit code -1073741515", "STATUS_DLL_NOT_FOUND"),
        ("Exception(1) tid(1ec4) 80070057", "E_INVALIDARG"),
        ("hr = -2005270524", "DXGI_ERROR_UNSUPPORTED"),
        ("LoadLibrary failed with error 1114", "ERROR_DLL_INIT_FAILED"),
        ("CUDA failure 803: see the manual", "cudaErrorSystemDriverMismatch"),
        ("[GPU] clFinish, error code: -5", "CL_OUT_OF_RESOURCES"),
        ("vkQueueSubmit returned -4", "VK_ERROR_DEVICE_LOST"),
        ("QNN graph execute error. Error code: 1007", "QNN_COMMON_ERROR_SYSTEM_COMMUNICATION"),
    ],
)
def test_a_status_code_is_decoded_from_its_number(line, name):
    assert [code.name for code in explain_text(line).codes] == [name]


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("RuntimeError: the Frobnicate layer is not supported by this plugin", "unsupported-operator"),
        ("Error: float64 is not supported here", "unsupported-type"),
        ("FATAL: the kernel's width exceeds the maximum of 11", "size-limit"),
        ("error: dynamic shapes are not supported", "dynamic-shapes"),
        ("ValueError: unknown option 'turbo'", "bad-config"),
        ("Error: no usable NPU was found", "no-device"),
    ],
)
def test_plain_wording_gives_only_a_guess(error, kind):
    found = explain_text(f"starting\n{error}")
    assert (found.kind, found.is_guess) == (kind, True)


def test_a_message_with_several_causes_asserts_none_and_names_them():
    found = explain_text("CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version")
    assert (found.known, found.kind, found.possible_kinds) == (True, None, ["driver-too-old", "no-device"])
    assert "The log does not settle why" in found.cause and "there is no driver" in found.cause
    assert "nvidia-smi" in found.next_step
    assert [match.kind for match in found.matches] == [None]


@pytest.mark.parametrize(
    ("message", "evidence", "kind"),
    [
        ("CUDA driver version is insufficient for CUDA", "libcuda.so.1: cannot open shared object file", "no-device"),
        ("ImportError: DLL load failed", "The specified module could not be found.", "missing-library"),
        ("ImportError: DLL load failed", "The specified procedure could not be found.", "version-mismatch"),
        ("Could not find any implementation for node a", "[W] Skipping it due to insufficient memory", "out-of-memory"),
        ("L0 pfnCreate2 result: ZE_RESULT_ERROR_UNKNOWN", "Missing upper bound for a node", "dynamic-shapes"),
    ],
)
def test_the_rest_of_the_log_can_settle_the_cause(message, evidence, kind):
    alone = explain_text(message)
    assert alone.kind is None and alone.possible_kinds
    assert explain_text(f"{message}\n{evidence}").kind == kind


def test_sizes_are_put_in_words():
    found = explain_text("Buffer size (3185049600) exceeds the max buffer size limit (1073741824)")
    assert found.details["sizes"] == "2.97 GiB, 1.00 GiB"


def test_a_cause_outranks_the_crash_that_follows_it():
    found = explain_text("Missing upper bound for one or more nodes.\nLLVM ERROR: Failed to infer\nSegmentation fault")
    assert [match.name for match in found.matches] == ["dynamic-shapes", "compiler-abort", "native-crash"]


def test_an_error_that_the_program_got_over_is_not_the_cause():
    found = explain_text("""[E:onnxruntime:Default] libnvinfer.so.10: cannot open shared object file
Falling back to ['CUDAExecutionProvider', 'CPUExecutionProvider'] and retrying.
[ONNXRuntimeError] : 2 : INVALID_ARGUMENT : Invalid rank for input: image Got: 3 Expected: 4""")
    assert (found.kind, found.details["input"]) == ("bad-input", "image")


def test_a_common_warning_is_not_taken_for_the_cause_of_an_error():
    assert explain_text(NODES_ON_CPU).kind == "cpu-fallback"
    assert not explain_text(NODES_ON_CPU + "KeyError: 'logits'").known


@pytest.mark.parametrize(
    "noise",
    [
        "UserWarning: CUDA initialization: Found no NVIDIA driver on your system.",
        "W tensorflow/dso_loader.cc:64] Could not load library; libcudart.so.11: cannot open shared object file",
        "ModuleNotFoundError: No module named 'triton'",
        "[TRT] [W] Skipping tactic 3 due to insufficient memory on requested size of 1000",
        "[TRT] [I] No importer registered for op: NMS.\n[TRT] [I] Successfully created plugin: NMS",
        "OSError: [Errno 24] Too many open files",
        "Error: Could not open video device",
    ],
)
def test_what_another_package_says_is_not_taken_for_the_cause(noise):
    found = explain_text(f"{noise}\nException from src/inference/src/cpp/core.cpp:110:\nthe moon is full")
    assert found.kind is None


def test_a_step_that_only_runs_a_check_says_so():
    catalogs = all_catalogs()
    crash, no_memory = recognise("Segmentation fault", catalogs)[0], recognise("std::bad_alloc", catalogs)[0]
    assert crash.runs_check and "npudoctor check" in crash.next_step
    assert not no_memory.runs_check and "npudoctor check" not in no_memory.next_step


def test_only_the_general_rules_apply_with_no_folder():
    assert [
        match.name for match in recognise("to_shape was called on a dynamic shape\nSIGSEGV", read_catalogs([]))
    ] == ["native-crash"]


@pytest.mark.parametrize(
    ("error", "is_lost"),
    [
        ("Exception(2) tid(3c14) 887A0006 De GPU reageert niet", True),
        ("vkQueueSubmit failed with VK_ERROR_DEVICE_LOST", True),
        ("Error: [Device] is lost. GPU device was lost", True),
        ("CUDA failure 702: the launch timed out and was terminated", True),
        ("Error: WebGPU device lost (2): Device was destroyed.", False),
    ],
)
def test_the_supervisor_and_explain_agree_on_a_lost_device(error, is_lost):
    assert (classify(Ending(error=error)).kind == "device-lost") == is_lost
    assert (explain_text(error).kind == "device-lost") == is_lost


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("Compiling the model for NPU...\nProgram received signal SIGSEGV", "does not settle why"),
        ("Compiling the model for NPU...", "only be slow"),
        (KATAGO_START + "ONNX backend: session created\nC:\\go>", "died without a word after the session"),
        (KATAGO_START + "PS C:\\go> ", "with a static batch is the NPU compile of the mask-free graph"),
        (KATAGO_START, "may have died, or still be compiling"),
        (KATAGO_TUNING, "while it tuned its OpenCL kernels"),
        (KATAGO_TUNING + "OpenCL backend thread 0: Model version 14\nC:\\go>", "while it set the net up"),
    ],
)
def test_failures_with_no_message(log, cause):
    assert cause in explain_text(log).cause


@pytest.mark.parametrize(
    "log",
    [
        "",
        "All 12 tests passed, with no errors",
        "Compiling the model done",
        "max abs error 0.001; outputs have no NaN",
        "firmware: failed to load vpu_37xx.bin (-2)\n[drm] Initialized intel_vpu 1.0.0",
        KATAGO_START + "Testing using 800 visits.\nnumSearchThreads = 1: 10 / 10 positions, visits/s = 40",
        KATAGO_START + "Uncaught exception: something new",
        "Inference results: 3 of 3 are finite; NaN count: 0",
        'File "a.py", line 1, in main\n  if "out of memory" in log[key]:\nKeyError: 3',
        KATAGO_START + "GTP ready, beginning main protocol loop\nquit\nC:\\go>",
        KATAGO_TUNING + "GTP ready, beginning main protocol loop",
        KATAGO_START + "Got nonfinite for policy sum\n" + KATAGO_START + "Started, ready to begin handling requests",
    ],
)
def test_what_matches_nothing_is_unknown(log):
    assert not explain_text(log).known


def test_a_path_from_a_log_cannot_add_to_the_command():
    found = explain_text("Load model from a;rm${IFS}x.onnx failed\nSegmentation fault")
    assert found.command == "npudoctor check MODEL"


def test_the_terminal_marks_a_guess_and_gives_the_command(capsys):
    log = "loading m.onnx on CUDAExecutionProvider\nError: [bold]x[/bold] in float64 is not supported\n"
    show_explanation(Console(width=200), explain_text(log))
    lines = capsys.readouterr().out.splitlines()
    assert "The error      [bold]x[/bold] in float64 is not supported" in lines
    assert any(line.startswith("Next step      Run `npudoctor check m.onnx --target cuda`") for line in lines)
    assert any(line.startswith("A guess") for line in lines)


@needs_shared
def test_the_silent_log_from_standard_input_in_utf16(monkeypatch):
    log = (SHARED / "cases/katago-silent-exit.log").read_text().encode("utf-16")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(log)))
    found, _ = explain("-")
    assert found.stage == "compile" and "NPU compile of the mask-free graph" in found.cause
    assert found.settings["model"] == "kata1-b40c768nbt" and "requireMaxBoardSize = false" in found.next_step
