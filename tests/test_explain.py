import json
import re

import pytest
from support import SAVED_AS, SHARED, cli, needs_shared

from npudoctor.diagnosis.known_errors import TABLE
from npudoctor.diagnosis.logs import explain_log
from npudoctor.text import decode

# One line for each kind, worded unlike the report that the kind came from.
LINES = {
    "device-permission": "NPU_LOG: *ERROR* open /dev/accel/accel1 failed: Permission denied (13)",
    "no-firmware": "intel_vpu 0000:00:0b.0: Direct firmware load for vpu_40xx.bin failed with error -2",
    "plugin-not-registered": 'Device with "GPU" name is not registered in the OpenVINO Runtime',
    "mismatched-libraries": "ImportError: libopenvino_onnx_frontend.so.2610: undefined symbol: _ZN2ov4pass",
    "folder-name": 'Cannot load library "D:\\围棋\\openvino_intel_npu_compiler_loader.dll": 126 from cwd: D:\\',
    "missing-library": "libopenvino.so.2541: cannot open shared object file: No such file or directory",
    "driver-too-old": "[WARNING] Plugin L0 API minor version = 15, Driver L0 API minor version = 11",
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
SIGNATURE_ROWS = """device-permission no-firmware no-firmware no-driver plugin-not-registered missing-library
mismatched-libraries cpu-fallback mismatched-libraries driver-too-old driver-too-old duplicated-names
duplicated-names driver-too-old dynamic-shapes dynamic-shapes dynamic-shapes compiler-abort unsupported-operator
unsupported-precision unsupported-operator compile-failed out-of-memory queues-exhausted device-lost device-lost
job-failed non-finite""".split()  # noqa: SIM905
START = """Running with following config:
onnxOpenVINODeviceType = NPU
Initializing neural net buffer to be size 19 * 19 exactly
ONNX backend: ONNX graph ready (9306 bytes)
"""


def kinds(text):
    return [match.name for match in explain_log(text).matches]


@pytest.mark.parametrize("known", TABLE, ids=lambda known: known.name)
def test_each_kind_is_the_likely_cause_of_its_line(known):
    assert kinds(f"Loading...\n\x1b[31m{LINES[known.name]}\x1b[0m\nbye")[0] == known.name


@needs_shared
def test_every_public_signature_is_covered():
    table = (SHARED / "notes/signatures.md").read_text(encoding="utf-8").splitlines()
    fragments = [" ".join(re.findall("`(.*?)`", row.split("|")[1])) for row in table if row.startswith("|`")]
    assert [kinds(fragment)[0] for fragment in fragments] == SIGNATURE_ROWS


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("Program received signal SIGSEGV", "unbounded batch"),
        ("Compiling the model for NPU...", "only be slow"),
        ("The first run works, but the second one fails", "cache is unusable"),
        ("NPU gives wrong results, CPU is fine", "fault in the driver"),
        (START + "ONNX backend: session created\nC:\\go>", "died without a word after the session"),
        (START + "PS C:\\go> ", "with a static batch is the NPU compile of the mask-free graph"),
        (START, "may have died, or still be compiling"),
    ],
)
def test_failures_with_no_message(log, cause):
    assert cause in explain_log(log).cause


@pytest.mark.parametrize(
    "log",
    [
        "",
        "All 12 tests passed",
        "firmware: failed to load vpu_37xx.bin (-2)\n[drm] Initialized intel_vpu 1.0.0",
        START + "Testing using 800 visits.\nnumSearchThreads = 1: 10 / 10 positions, visits/s = 40",
        START + "Uncaught exception: something new",
    ],
)
def test_what_matches_nothing_is_unknown(log):
    assert not explain_log(log).known


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_log_means_the_same_however_it_was_saved(saved):
    log = START + "PS C:\\go>\n"
    assert explain_log(decode(SAVED_AS[saved](log))) == explain_log(log)


@needs_shared
def test_the_silent_log_from_standard_input_in_utf16(tmp_path):
    log = (SHARED / "cases/katago-silent-exit.log").read_text().encode("utf-16")
    found = json.loads(cli("explain", "-", "--json", cwd=tmp_path, stdin=log).stdout)
    assert found["stage"] == "compile" and "NPU compile of the mask-free graph" in found["cause"]
    assert found["settings"]["model"] == "kata1-b40c768nbt" and "requireMaxBoardSize = false" in found["next_step"]
