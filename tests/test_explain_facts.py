"""The root error, and what it names: in `explain`, and in the error that `check` quotes."""
# ruff: noqa: E501

import subprocess
import sys

import pytest
from msgspec.structs import replace
from support import SHARED, needs_shared

from benchmarks.explain import LOGS, read_samples, score
from npudoctor.explain.explanation import explain_log
from npudoctor.explain.log import Log
from npudoctor.explain.pasted import pasted_lines
from npudoctor.jobs.explain import all_catalogs, explain_text
from npudoctor.supervisor.signature import reason_for, signature

# OpenVINO's readers report every node that failed, in the order of the operators' names.
READER = """RuntimeError: Exception from src/inference/src/cpp/core.cpp:84:
Check 'false' failed at src/frontends/common_translators/src/unconverted_ops_report.cpp:150:
FrontEnd API failed with OpConversionFailure:
Model wasn't fully converted. Failed operations detailed log:
"""
UNKNOWN_RANK = """-- Conv-19 with a message:
While validating ONNX node '<Node(Conv): c8>': Check 'data.get_partial_shape().rank().is_static()' failed at src/frontends/onnx/frontend/src/op/conv.cpp:36:
FrontEnd API failed with GeneralFailure:
The input data tensor's rank has to be known (static)
"""
WRAP = """-- Pad-19 with a message:
While validating ONNX node '<Node(Pad): p7>': Exception from src/frontends/onnx/frontend/src/op/pad.cpp:32:
Unsupported padding mode: [wrap]
"""
UNKNOWN_TYPE = """-- ReduceMean-19 with a message:
Check '(supported_types.find(ov_input.get_element_type()) != supported_types.end())' failed at src/frontends/onnx/frontend/src/op/reduce.cpp:131:
While validating ONNX node '<Node(ReduceMean): r9>':
Unsupported input type dynamic
"""
CHANGED = """While validating node 'util::SequenceInsert SequenceInsert_409 (opset1::Parameter a[0]:i64[]) -> (dynamic[...])' with friendly_name 'SequenceInsert_409':
Input descriptor for SequenceInsert_409 node has been changed:
Before: [?], f32
After:  [], i64
Please specify OpenVINO Extensions to support this case.
"""
CHECK_OF_CHANGED = "Check 'std::get<1>(m_inputs_desc[i]).compatible(input_type)' failed at src/core/src/op/util/framework_node.cpp:156:\n"
UNCONVERTED = "OpenVINO does not support the following ONNX operations: {}\nErrors during ONNX translation:\n"
TENSORRT_NODE = """[03/01/2025-10:00:00] [E] [TRT] ModelImporter.cpp:948: While parsing node number 7 [Unique -> "y"]:
[03/01/2025-10:00:00] [E] [TRT] ModelImporter.cpp:950: --- Begin node ---
input: "x"
output: "y"
name: "/head/Unique"
op_type: "Unique"
[03/01/2025-10:00:00] [E] [TRT] ModelImporter.cpp:951: --- End node ---
[03/01/2025-10:00:00] [E] [TRT] ModelImporter.cpp:953: ERROR: onnxOpCheckers.cpp:992 In function checkUnique:
[6] the moon is full
[03/01/2025-10:00:00] [E] Failed to parse onnx file
"""
NPU_ABORT = """LLVM ERROR: Failed to infer result type(s):
"IE.ReverseSequence"(...) {} : (tensor<12x48xf32>, tensor<1xsi32>) -> ( ??? )
[ERROR] 04:11:08.110 [vpux-compiler] the moon is full
"""
KERNEL = "Fail: [ONNXRuntimeError] : 1 : FAIL : Non-zero status code returned while running {} node. Name:'n1' Status Message: "
GCC_PLACE = "/src/core/providers/cpu/tensor/reshape_helper.h:45 void onnxruntime::ReshapeHelper::Check(const onnxruntime::TensorShape&, bool) const [with T = int] "


def facts(log):
    found = explain_text(log)
    return found.error, found.stage, found.details.get("operator"), found.details.get("node")


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (READER + UNKNOWN_RANK + WRAP + UNKNOWN_TYPE, ("Unsupported padding mode: [wrap]", "read", "Pad", "p7")),
        (
            READER + WRAP + "Summary:\n-- No conversion rule found for operations: Det-19",
            ("No conversion rule found for operations: Det-19", "read", "Det", None),
        ),
        (TENSORRT_NODE, ("[6] the moon is full", "read", "Unique", "/head/Unique")),
        (NPU_ABORT, ("[vpux-compiler] the moon is full", "compile", "ReverseSequence", None)),
        (
            KERNEL.format("Reshape") + GCC_PLACE + "a == b was false. The moon is full tonight.",
            ("The moon is full tonight.", "infer", "Reshape", "n1"),
        ),
        (KERNEL.format("QNN_95_52") + "The moon is full tonight.", ("The moon is full tonight.", "infer", None, "n1")),
        ("Failed to load model\nKeyError: 'logits'\nPlease try again", ("KeyError: 'logits'", None, None, None)),
    ],
    ids=["knock-on", "unconverted", "tensorrt", "abort", "kernel", "fused", "vague"],
)
def test_the_facts_come_from_the_structure(log, expected):
    assert facts(log) == expected


def test_nearly_every_labelled_root_is_found_with_no_rule_at_all():
    catalogs = [replace(catalog, rules=[], code_tables=[]) for catalog in all_catalogs()]
    samples = [sample for sample in read_samples(LOGS / "development") if sample.root]
    results = [score(s, explain_log(Log(pasted_lines(s.log), catalogs), lambda _: False))["root"] for s in samples]
    assert results.count("right") >= 0.95 * len(samples) > 40


def test_an_index_in_brackets_is_no_log_level():
    assert facts(CHECK_OF_CHANGED + CHANGED)[0].startswith("Input descriptor for SequenceInsert_409 node")


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        ("[GPU] Can't choose implementation for a node\n[GPU] Reason: the moon is full", "the moon is full"),
        ("Error: no model, because the moon is full", "the moon is full"),
        ("Error: no model, possibly due to the moon", None),
    ],
)
def test_a_reason_is_only_what_the_log_gives_as_one(log, reason):
    assert explain_text(log).reason == reason


@pytest.mark.parametrize(
    ("log", "command"),
    [
        (KERNEL.format("Concat") + "the moon is full on WebGPU", "npudoctor fix MODEL --target webgpu -o fixed.onnx"),
        (
            "[NPU_VCL] Unsupported operation s with type ScatterNDUpdate",
            "npudoctor fix MODEL --target npu -o fixed.onnx",
        ),
        ("[NPU_VCL] Unsupported operation s with type Frobnicate", "npudoctor check MODEL --target npu"),
        (KERNEL.format("Concat") + "CUDA failure 2: out of memory", "npudoctor check MODEL --target cuda"),
    ],
    ids=["unknown error", "another name", "no rewrite", "not about the operator"],
)
def test_fix_is_advised_where_a_rewrite_could_help(log, command):
    found = explain_text(log)
    assert found.command == command
    assert ("npudoctor fix" in found.next_step) == ("fix " in command)


def test_the_rewrites_are_not_imported_for_a_log_that_needs_none():
    explains = "from npudoctor.jobs.explain import explain_text; explain_text('KataGo v1: std::bad_alloc')"
    program = f"{explains}; import sys; sys.exit('npudoctor.graph.rewrites' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize(
    "frame",
    [
        r"at A.Exception.Run(IntPtr status) in D:\a\Error.cs:line 31",
        r"在 A.Exception.Run(IntPtr status) 位置 D:\a\Error.cs:行号 31",
        r"bei A.Exception.Run(IntPtr status) in D:\a\Error.cs:Zeile 31.",
        "場所 A.Exception.Run(IntPtr status)",
    ],
)
def test_a_dotnet_frame_in_any_language_is_not_the_error(frame):
    found = explain_text(f"Unhandled exception.\n   {frame}\nSystem.Exception: the moon is full")
    assert found.error == "Exception: the moon is full"


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (UNCONVERTED.format("Det") + CHANGED, "OpenVINO does not support the following ONNX operations: Det"),
        (
            READER + WRAP + "-- No conversion rule found for operations: Det-19",
            "No conversion rule found for operations: Det-19",
        ),
        (CHECK_OF_CHANGED + CHANGED, "Input descriptor for SequenceInsert_409 node has been changed:"),
        (READER + UNKNOWN_RANK + WRAP + UNKNOWN_TYPE, "Unsupported padding mode: [wrap]"),
        (READER + UNKNOWN_RANK + UNKNOWN_TYPE, "The input data tensor's rank has to be known (static)"),
        (
            f"Fail: [ONNXRuntimeError] : 1 : FAIL : Load model from a.onnx failed:{GCC_PLACE}Opset 40 is new",
            "Opset 40 is new",
        ),
    ],
)
def test_check_quotes_the_root_error(error, reason):
    assert reason_for(error, "") == reason


@pytest.mark.parametrize(
    ("whole", "cut", "is_same"),
    [
        (UNCONVERTED.format("SequenceErase, Det") + UNKNOWN_RANK + CHANGED, UNCONVERTED.format("Det"), True),
        (READER + UNKNOWN_RANK + WRAP + UNKNOWN_TYPE, READER + WRAP, True),
        (READER + UNKNOWN_RANK + UNKNOWN_TYPE, READER + UNKNOWN_RANK, True),
        (CHANGED, CHANGED.replace("SequenceInsert_409", "grow"), True),
        (READER + UNKNOWN_RANK + WRAP, READER + UNKNOWN_RANK, False),
        (UNCONVERTED.format("Det") + WRAP, READER + WRAP, False),
        (UNCONVERTED.format("SequenceErase, Det"), UNCONVERTED.format("SequenceErase"), False),
    ],
)
def test_a_signature_lasts_as_long_as_a_cut_keeps_the_root_error(whole, cut, is_same):
    first, second = (signature("error", "read", reason_for(error, "")) for error in (whole, cut))
    assert (first == second) == is_same


@needs_shared
@pytest.mark.parametrize(
    ("name", "kinds", "stage", "said"),
    [
        ("cuda-cudnn-missing", "missing-library", "set-up", ["needs cuDNN 8"]),
        ("katago-tensorrt-nonfinite", "non-finite", "infer", ["FP16", "Remove `gtpForceMaxNNSize = true`"]),
        ("katago-opencl-resources", ["out-of-memory", "device-lost", "compiler-bug"], "load", ["ran out of resources"]),
        ("webgpu-buffer-limit", "size-limit", None, ["2.97 GiB, 1.00 GiB", "Make the input"]),
        ("linux-no-plugin-compiler", "missing-library", "set-up", ["Use the driver's compiler"]),
        (
            "npu-crash-while-generating",
            ["native-crash", "version-mismatch", "bad-input"],
            "infer",
            ["access violation"],
        ),
        ("qnn-finalize", "unsupported-operator", "compile", ["could not create GridSample"]),
        ("directml-hung", "device-lost", None, ["887A0006", "the GPU hung, and was reset"]),
        (
            "qnn-batchnorm-scale",
            "unsupported-operator",
            "compile",
            ["'BatchNormalization'", "FusedBatchNormV3", "reason=\"QNN BatchNorm doesn't support dynamic scale"],
        ),
        ("tensorrt-archive-size", ["stale-cache", "version-mismatch"], "load", ["or its ONNX Runtime"]),
        ("webgpu-concat-buffers", "size-limit", "infer", ["storage buffers", "other spellings of Concat"]),
        (
            "ort-convinteger",
            "unsupported-operator",
            "compile",
            ["ConvInteger kernel", "Update ONNX Runtime", "npudoctor fix"],
        ),
        ("cuda-5090-kernel-image", "unsupported-hardware", "infer", ["no kernels for this GPU", "an older release"]),
    ],
)
def test_the_shared_logs_are_read_rightly(name, kinds, stage, said):
    found = explain_text((SHARED / f"cases/logs/{name}.log").read_text(encoding="utf-8"))
    assert (found.kind or found.possible_kinds, found.stage) == (kinds, stage)
    assert [words for words in said if words not in repr(replace(found, matches=[]))] == []
    assert "cast" not in found.next_step.lower()
