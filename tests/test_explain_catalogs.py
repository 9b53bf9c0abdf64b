"""The rules: that they are well formed, that each is reached, and how they do on public logs."""

from collections import Counter
from dataclasses import replace
from string import Formatter
from typing import get_args

import pytest

from benchmarks.explain import LOGS, Sample, read_samples, score, share
from npudoctor.explain.catalogs import Kind, compiled
from npudoctor.explain.explanation import Explanation
from npudoctor.explain.log import Log
from npudoctor.explain.matching import read
from npudoctor.explain.pasted import pasted_lines
from npudoctor.jobs.explain import all_catalogs, explain_text

CATALOGS = all_catalogs()
SAMPLES = read_samples(LOGS / "development")
# For the rules that no development log reaches: the toolchain, the rule, and a message as its source words it.
MESSAGES = r"""
opencl no-such-device OpenCL backend: Requested gpuIdx/device 2 was not found, valid devices range from 0 to 0
opencl stale-tuning OpenCLTuneParams::load: expected first line to be VERSION=11
- cannot-write Uncaught exception: Could not write to file a.log - invalid path or permissions?
- damaged-net Error loading or parsing model file a.gz: Error while ungzipping file, Z_DATA_ERROR. Invalid file?
cuda no-fp16 Cuda device versions below 5.3 do not support useFP16=true
- too-large Batch size too large, resulting GPU buffers might exceed 2^31 entries
tensorrt other-tensorrt TensorRT backend: detected incompatible version of TensorRT library
- no-avx2 katago-eigenavx2: Illegal instruction
- non-finite onnxSkipScale8 = true; Got nonfinite for policy sum
- non-finite FP16Storage false; Got nonfinite for policy sum
- no-such-provider ONNX backend: unknown onnxProvider 'npu'.
- onnx-file-not-taken ONNX backend: loading a raw .onnx file is not supported by this backend.
- provider-not-there ONNX backend: Failed to load library libonnxruntime_providers_shared.so with error: none
browser bad-input Uncaught (in promise) Error: input 'mask' is missing in 'feeds'.
coreml no-conversion RuntimeError: PyTorch convert function for op 'unfold' not implemented.
coreml cpu-fallback [W:onnxruntime:] number of partitions supported by CoreML: 86 number of nodes in the graph: 1577
tensorrt removed-interface AttributeError: 'tensorrt.IBuilderConfig' object has no attribute 'max_workspace_size'
- provider-declined FAIL : nodes are assigned to the default CPU EP, but fallback to CPU EP has been explicitly disabled
- prompt-too-long RuntimeError: max_length (9000) cannot be greater than model context_length (4096)
- thread-affinity [E:onnxruntime:Default, env.cc:234 ThreadMain] pthread_setaffinity_np failed for thread: 8
- cpu-fallback [W:onnxruntime:] Some nodes were not assigned to the preferred execution providers
openvino plugin-not-registered Device with "npu" name is not registered in the OpenVINO Runtime
openvino folder-name Cannot load library "D:\围棋\openvino_intel_npu_compiler_loader.dll": 126 from cwd: D:\
openvino no-offline-compiler Plugin compiler is absent for offline or cross compilation
openvino no-extension Cannot create RegexSplit layer r id:9 from unsupported opset: extension
openvino conversion-failed FrontEnd API failed with OpConversionFailure:
openvino old-driver [WARNING] Plugin L0 API minor version = 15, Driver L0 API minor version = 11
qnn dynamic-shapes Dynamic shape is not supported yet, for input: x
webgpu shader-limit Too many storage buffers in shader. Current: 11, Max is 10
- numpy-release A module that was compiled using NumPy 1.x cannot be run in
- non-finite scores: [nan nan nan]
- wrong-results Mismatched elements: 998 / 1000 (99.8%)
- stack-overflow Process finished with exit code -1073741571
- permission PermissionError: [Errno 13] Permission denied: 'cache'
- dynamic-shapes Error: CPU plug-in doesn't support Parameter operation with dynamic rank.
"""
ROWS = [row.split(" ", 2) for row in MESSAGES.strip().splitlines()]


@pytest.mark.parametrize(("toolchain", "name", "message"), ROWS, ids=[f"{row[0]}/{row[1]}" for row in ROWS])
def test_a_message_reaches_its_rule(toolchain, name, message):
    found = explain_text(message)
    assert (found.toolchain or "-", found.matches[0].name) == (toolchain, name)


def test_every_rule_is_reached():
    texts = [sample.log for sample in SAMPLES] + [message for _, _, message in ROWS]
    reached = {id(hit.rule) for text in texts for hit in read(Log(pasted_lines(text), CATALOGS)).hits}
    assert [rule.name for catalog in CATALOGS for rule in catalog.rules if id(rule) not in reached] == []


@pytest.mark.parametrize("catalog", CATALOGS, ids=lambda catalog: catalog.name)
def test_a_rule_has_a_source_and_quotes_only_what_it_captures(catalog):
    for rule in catalog.rules:
        quoted = {name for _, name, _, _ in Formatter().parse(rule.cause + rule.next_step) if name}
        assert rule.source and rule.patterns, rule.name
        assert not rule.possible or (rule.kind is None and len(rule.possible) > 1), rule.name
        for pattern in map(compiled, rule.patterns):
            assert quoted <= set(pattern.groupindex), rule.name
            assert not pattern.search(""), rule.name


def test_a_rule_that_asserts_a_cause_does_not_hedge():
    causes = [rule.cause for catalog in CATALOGS for rule in catalog.rules if rule.kind]
    assert [cause for cause in causes if any(word in cause for word in ("probably", "seems", "perhaps", "usual"))] == []


def test_the_development_logs_give_their_facts_and_seldom_a_wrong_cause():
    scores = {sample.name: score(sample, explain_text(sample.log)) for sample in SAMPLES}
    causes = Counter(results.pop("cause") for results in scores.values())
    assert causes["wrong"] <= 0.02 * len(SAMPLES) and causes["right"] >= 0.45 * len(SAMPLES)
    assert {name: facts for name, facts in scores.items() if {"wrong", "silent"} & set(facts.values())} == {}


def test_the_scorer_counts_a_guess_a_foreign_toolchain_and_a_long_quote_against_it():
    log = "\n".join(f"this is line {n} of the whole log" for n in range(4))
    sample = Sample("a", "", "cuda", ["no-device"], "", log, root="line 2 of the", stage="read", operator="Conv")
    found = Explanation(known=True, cause="", next_step="", kind="bad-config", is_guess=True, error=log)
    found.details = {"operator": "ai.onnx.Conv-13", "node": "n"}
    expected = {"root": "wrong", "stage": "silent", "operator": "right", "node": "unlabelled", "cause": "wrong"}
    assert score(sample, found) == expected
    found.kind, found.toolchain, found.error = "no-device", "tensorrt", log.splitlines()[2]
    assert score(sample, found) == expected | {"root": "right", "cause": "right"}
    assert score(replace(sample, toolchain="qnn"), found)["cause"] == "wrong"
    assert share(35, 73) == "35 (47.9%, 37% to 59%)"


def test_every_kind_has_its_defaults():
    assert {kind for catalog in CATALOGS for kind in catalog.kinds} == set(get_args(Kind))


def test_a_front_ends_hedge_is_not_taken_for_a_cause():
    assert explain_text("ERROR: Engine died unexpectedly, possibly due to out of memory: status 1").kind is None


@pytest.mark.parametrize(
    "line",
    ["ftfy is not installed, using the basic tokenizer instead.", "ERROR: a 1.0 requires b, which is not installed."],
)
def test_a_package_that_a_program_can_do_without_is_not_taken_for_a_cause(line):
    assert explain_text(line).kind is None


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("Error: operation not permitted when stream is capturing", "permission"),
        ("Error: Unsupported model architecture", "unsupported-hardware"),
        ("Error: Unknown model type: <class 'int'>", "model-too-new"),
        ("Error: Failed to allocate graph", "out-of-memory"),
        ("Error: in the model, 'vocab_size' does not exist in the metadata", "missing-file"),
    ],
)
def test_general_words_in_another_sense_are_not_taken_for_their_usual_cause(line, kind):
    assert explain_text(line).kind != kind


def test_transformers_js_is_not_placed_in_a_browser_by_its_message_alone():
    found = explain_text('Error: Could not locate file: "https://example.org/m/onnx/model.onnx".')
    assert (found.kind, found.toolchain) == ("missing-file", None)


@pytest.mark.parametrize("path", [r"C:\models\directml\a.onnx", "/models/cuda-int4/genai_config.json", "a_qnn.onnx"])
def test_a_models_path_does_not_name_the_toolchain(path):
    assert explain_text(f"Error: could not open {path}.").toolchain is None


def test_general_wording_does_not_settle_why_tensorrts_parser_failed():
    found = explain_text("Failed to parse ONNX model from file a.onnx\n[TRT] Network must have at least one output")
    assert found.kind is None and "invalid-model" in found.possible_kinds
