"""The rules: that they are well formed, that each is reached, and how they do on public logs."""
# ruff: noqa: E501

import re
from string import Formatter
from typing import get_args

import pytest

from benchmarks.explain import LOGS, read_samples, score
from npudoctor.explain.catalogs import Kind
from npudoctor.jobs.explain import all_catalogs, explain_text

CATALOGS = all_catalogs()
FOLDERS = ("development", "held-out", "held-out-2", "held-out-3", "held-out-4")
# These logs do not settle what their threads concluded, so no kind is named.
LEFT_OPEN = """
audacity-model-not-installed browser-modern-rembg-3 coreml-compute-units coreml-conformer coreml-file-not-saved
coreml-oh-my-pi-7595 coreml-old-format coreml-onnxruntime-22277 coreml-rank-six coreml-windowed-cache
cublas-11-on-new-gpu cublas-no-memory cuda-13-old-driver cuda-35-on-windows cuda-container-without-gpu
cuda-cublas-of-old-release cuda-cudnn-not-initialized cuda-empty-launch cuda-kornia-2631 cuda-old-driver
cuda-onnxruntime-16677 cuda-ordinal-of-old-release cuda-video-swap cudnn-too-old-for-gpu directml-directml-287
directml-directml-329 directml-hidden-error directml-not-copied directml-onnxruntime-12761 directml-onnxruntime-13429
directml-onnxstack-141 directml-parallel-mode directml-provider-on-net48 dotnet-on-another-pc foundry-qnn-5005
genai-graph-annotation katago-after-sleep katago-opencl-unknown-error katrain-aborts-on-mac load-range-check
migraphx-amdmigraphx-1163 migraphx-amdmigraphx-2113 migraphx-amdmigraphx-4313 migraphx-dynamic-reshape
migraphx-slice-sizes migraphx-split-transpose miopen-assembly-of-other-gpu miopen-no-database mul-of-newer-opset
npu-compile-failed npu-llama-old-driver npu-max-tiles npu-no-more-devices npu-not-listed npu-off-in-bios
npu-platform-not-detected npu-under-wsl onnxruntime-onnxruntime-1127
onnxruntime-vietnamese-handwriting-recognition-ocr-1 opencl-katago-357 opencl-katago-769 opencl-katrain-577
openvino-axis-wraps openvino-cpu-on-arm openvino-frigate-22859 openvino-graph-cache
openvino-intel-npu-acceleration-library-143 openvino-ipex-llm-12913 openvino-new-networkx openvino-on-32-bits
openvino-openvino-24797 openvino-openvino-27099 openvino-openvino-28119 openvino-openvino-35871 openvino-openvino-457
openvino-openvino.net-47 openvino-rapidocr-439 openvino-shapes-on-reading openvino-unexpected-layout
openvino-vision-on-igpu openvino-window-too-large openvino-wrong-path ort-kernel-refuses-attribute ov-gpu-vega
ov-umd-test piper-gather-elements qnn-execute-error qnn-flutter_gemma-293 qnn-genie qnn-op-package qnn-phone-unet
rocm-navi-unsupported tensorrt-alf-1709 tensorrt-argmax-workspace tensorrt-buffer-too-small tensorrt-decryption-option
tensorrt-driver-error tensorrt-engine-is-none tensorrt-export-without-output
tensorrt-lffd-a-light-and-fast-face-detector-for-edge-devices-33 tensorrt-mmdeploy-2177 tensorrt-no-tactic
tensorrt-old-parser tensorrt-six-new-export tensorrt-tensorrt-203 tensorrt-tensorrtx-217 tensorrt-tracker-parser
tensorrt-weights-type web-bundler-broke-loader webgpu-langchainjs-5671 webgpu-layout webgpu-onnxruntime-15719
webgpu-onnxruntime-16267 webgpu-shot-easy-website-39
"""
# The message has one plain meaning, and its thread was labelled with what lay behind that, or came of it.
MISREAD = """
browser-wllama-143 cuda-facefusion-colab-7 cuda-tagger-warning cuda-yolodotnet-49 opencl-katrain-349
openvino-gpu-too-new openvino-open_model_zoo-577 openvino-openvino-395 openvino-openvino-yolov3-17
openvino-openvino-yolov3-41 qnn-precompiled tensorrt-yolov7_tensorrt-5
"""
# For the rules that no log of the corpus reaches: the toolchain, the rule, and a message as its source words it.
MESSAGES = r"""
opencl no-such-device OpenCL backend: Requested gpuIdx/device 2 was not found, valid devices range from 0 to 0
opencl stale-tuning OpenCLTuneParams::load: expected first line to be VERSION=11
opencl kernels-not-built Tuning winograd transform failed - could not find any working configuration
- net-too-new Error loading or parsing model file a.bin.gz: This neural net requires a newer KataGo version.
- missing-file Error loading or parsing model file a.gz: Could not open file a.gz - does not exist or invalid permissions?
- cannot-write Uncaught exception: Could not write to file a.log - invalid path or permissions?
- damaged-net Error loading or parsing model file a.gz: Error while ungzipping file, Z_DATA_ERROR. Invalid file?
- bad-config Uncaught exception: Could not find key 'numSearchThreads' in config file gtp.cfg
- no-such-provider ONNX backend: unknown onnxProvider 'npu'.
- provider-not-there ONNX backend: Failed to load library libonnxruntime_providers_shared.so with error: none
- fp16-not-taken ONNX backend: the global useFP16 flag is not supported and cannot be honored.
- onnx-file-not-taken ONNX backend: loading a raw .onnx file is not supported by this backend.
- onnx-file-of-other-board ONNX model file m.onnx was emitted for a 9x9 board buffer, but this run needs 19x19.
- no-backend Dummy neural net backend: NeuralNet::loadModelFile unimplemented
cuda no-fp16 Cuda device versions below 5.3 do not support useFP16=true
- batch-too-large Batch size too large, resulting GPU buffers might exceed 2^31 entries
- board-too-large Maximum supported nnEval board size is 19
opencl net-not-for-backend Non-SwiGLU transformer FFN is not yet supported in OpenCL backend
tensorrt other-tensorrt TensorRT backend: detected incompatible version of TensorRT library
- not-started ERROR: Engine died unexpectedly without sending output:  status 127
- no-avx2 katago-eigenavx2: Illegal instruction
browser blocked-by-policy WebAssembly.instantiate(): it violates the following Content Security Policy directive
browser browser-lacks-feature Error: WebAssembly SIMD is not supported in the current environment.
browser missing-external-data Failed to load external data file "m.data", error: Module.MountedFiles is not available.
browser out-of-memory Error: Can't create a session. failed to allocate a buffer of size 2400000000.
browser bad-input Uncaught (in promise) Error: input 'mask' is missing in 'feeds'.
browser unsupported-operator TypeError: cannot resolve operator 'Erf' with opsets: ai.onnx v17
browser overlapping-runs Uncaught (in promise) Error: Session already started
browser page-for-file SyntaxError: Unexpected token '<', "<!DOCTYPE "... is not valid JSON
browser one-thread env.wasm.numThreads is set to 4, but this will not work unless you enable crossOriginIsolated mode.
coreml rank-too-high Espresso exception: "Invalid blob shape": ANE does not support blob with rank: 6
coreml old-system Execution::LoadModel requires macos 10.15+ or ios 13+
coreml dimension-too-long [W:onnxruntime:, helper.cc:82] CoreML does not support input dim > 16384. Input:table
coreml cpu-fallback [W:onnxruntime:] number of partitions supported by CoreML: 86 number of nodes in the graph: 1577
cuda missing-cuda Error loading "a.dll" which depends on "cublasLt64_12.dll" which is missing.
qnn too-much-vtcm QnnDsp <E> Request feature vtcm size with value 8388608 unsupported
qnn stale-cache QnnDsp <E> Request feature arch with value 75 unsupported
browser aborted Uncaught (in promise) RuntimeError: Aborted(). Build with -sASSERTIONS for more info.
openvino no-driver Error: L0 zeDriverGet result: ZE_RESULT_ERROR_UNINITIALIZED, code 0x78000001
openvino job-failed Error: L0 zeCommandQueueExecuteCommandLists result: ZE_RESULT_ERROR_UNINITIALIZED, code 0x78000001
cuda driver-mismatch CUDA failure 803: system has unsupported display driver / cuda driver combination
cuda no-gpu CUDA failure 100: no CUDA-capable device is detected
cuda no-such-gpu CUDA failure 101: invalid device ordinal ; GPU=3
tensorrt missing-tensorrt EP Error Please install TensorRT libraries as mentioned in the GPU requirements page
tensorrt implicit-batch ERROR: This version of the ONNX parser only supports networks with an explicit batch dimension
tensorrt check-failed [TRT] [E] 2: Error Code 2: Internal Error (Assertion sizes.nbDims > 0 failed. )
coreml model-too-new The model supplied is of version 8, intended for a newer version of Xcode.
openvino not-stateful RuntimeError: Port for tensor name beam_idx was not found.
openvino no-stick RuntimeError: Can not init Myriad device: NC_ERROR
- model-not-readable Load model from a.onnx failed:Load model a.onnx failed. system error number 13
- prompt-too-long RuntimeError: max_length (9000) cannot be greater than model context_length (4096)
- net-not-read Error loading or parsing model file a.bin.gz: trunk: bad layer
- opencl-failed clFinish, error code: -14
- library-not-loaded java.lang.UnsatisfiedLinkError: a
cuda no-kernels-for-gpu CUDA error cudaErrorNoKernelImageForDevice:no kernel image is available for execution
cuda mismatched-libraries CUDNN failure 1002: CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH
cuda missing-library CUDNN failure 1008: CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED
cuda out-of-memory CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED
cuda kernel-fault CUDA failure 700: an illegal memory access was encountered
cuda kernel-not-run CUDNN failure 8: CUDNN_STATUS_EXECUTION_FAILED
directml no-adapter dml_provider_factory.cc: No GPUs or NPUs detected.
directml feature-level dml: 887A0004 The specified device interface or feature level is not supported on this system.
migraphx dynamic-shapes MIGraphX Error: shape.cpp:1: SHAPE: lens() called on a dynamic shape
migraphx stale-cache Error: Program version mismatch. MXR file was created using program file version: 6
migraphx out-of-memory MIGraphX Error: hip.cpp:1: Gpu allocation failed: no room
migraphx unsupported-precision MiGraphx: unsupported data type 8
migraphx kernel-fault Memory access fault by GPU node-1 on address 0x7f00
migraphx kernel-not-compiled MIGraphX Error: No valid tuned compilation for gpu::mlir_op
tensorrt missing-tensorrt libnvinfer.so.10: cannot open shared object file
tensorrt outside-profile Set dimension [1,1620] for tensor x does not satisfy any optimization profiles.
tensorrt tensor-too-large [TRT] [E] 4: tensor volume exceeds (2^31)-1
tensorrt removed-interface AttributeError: 'tensorrt.IBuilderConfig' object has no attribute 'max_workspace_size'
tensorrt node-refused [E] [TRT] ModelImporter.cpp:720: While parsing node number 12 [If -> "y"]:
tensorrt engine-not-built TensorRT EP could not build engine for fused node: TRTKernel_0
tensorrt cpu-fallback [W:onnxruntime:] [TensorRT EP] No graph will run on TensorRT execution provider
- model-too-new Opset 40 is under development and support for this is limited.
- missing-model [ONNXRuntimeError] : 3 : NO_SUCHFILE : Load model no.onnx failed. File doesn't exist
- model-over-2gb ValueError: Message onnx.ModelProto exceeds maximum protobuf size of 2GB: 3438075843
- unknown-operator Fatal error: x:Foo(-1) is not a registered function/op
- providers-not-named ValueError: Since ORT 1.9, you are required to explicitly set the providers parameter
- bad-option EP Error Unknown provider option: "turbo".
- optimizer-failed Attempting to get index by a name which does not exist:InsertedCast_1
- size-overflow safeint.h:17 SafeIntExceptionHandler<onnxruntime::OnnxRuntimeException>::SafeIntOnOverflow() Integer overflow
cuda provider-not-built CUDA execution provider is not enabled in this build.
cuda provider-not-created [W:onnxruntime:Default] Failed to create CUDAExecutionProvider. Require cuDNN 9.*
- no-copy-to-device There's no data transfer registered for copying tensors from Device:[1] to Device:[0]
qnn provider-not-installed UserWarning: Specified provider 'QNNExecutionProvider' is not in available provider names.
- thread-affinity [E:onnxruntime:Default, env.cc:234 ThreadMain] pthread_setaffinity_np failed for thread: 8
openvino no-firmware intel_vpu 0000:00:0b.0: [drm] *ERROR* ivpu_boot(): Failed to boot the firmware: -110
openvino removed-interface ModuleNotFoundError: No module named 'openvino.runtime'
openvino no-model-reader Unable to read the model: "a.onnx" Please check that model format is supported. Available frontends:
openvino no-extension Cannot create RegexSplit layer r id:9 from unsupported opset: extension
openvino no-driver-compiler NPU_LOG: *ERROR* Failed to load driver compiler:libnpu_driver_compiler.so
openvino no-level-zero Cannot load library 'libze_loader.so.1': libze_loader.so.1: cannot open shared object file
openvino buffer-too-large [GPU] Exceeded max size of memory object allocation: requested 4295000000 bytes
openvino driver-too-old ZE_RESULT_ERROR_UNKNOWN. Cannot create Gelu layer g id:9 from unsupported opset: opset15
openvino dynamic-shapes Channels count of input tensor shape and filter shape must be the same: -9223372036854775808 != 3
openvino unsupported-precision error: 'IE.Floor' op operand #0 must be ranked tensor of 16-bit float or 32-bit float values
openvino no-conversion-rule -- No conversion rule found for operations: x.Foo
openvino no-room-on-chip Scheduler failure, cannot schedule anything and there is no buffer to spill
openvino missing-model Empty weights data in bin file or bin file cannot be found!
openvino unreadable-model Unable to read the model: "bad.xml" Please check that model format is supported. Available frontends: ir
openvino bad-input Can't set the input tensor with index: 0, because the model input (shape=[1,4]) is incompatible
openvino request-busy RuntimeError: Infer Request is busy
openvino shapes-disagree [cpu]reshape: the shape of input data (2.4) conflicts with the reshape pattern (1.4)
openvino gpu-compile-failed [GPU] ProgramBuilder build failed!
qnn unsupported-chip <E> Unsupported SnapdragonModel by HTP backend
qnn too-large-for-npu QnnDsp <E> Failed to map weights buffer to device!
qnn stale-cache QnnDsp <E> Using newer context binary on old SDK
qnn dynamic-shapes Dynamic shape is not supported yet, for input: x
qnn no-room-on-chip <E> Op 0x1 is not sufficiently tiled to fit in TCM
qnn unsupported-precision QnnDsp <E> Input[0] has incorrect Datatype 0x64.
qnn operator-refused QNN.backendValidateOpConfig() failed for node `g` of type `Gather` with error code 3110
qnn empty-graph Failed to compose Qnn graph.
qnn device-not-created QNN SetupBackend failed Failed to create device. Error: 14001
qnn compile-failed Failed to finalize QNN graph.
webgpu shader-limit Too many storage buffers in shader. Current: 11, Max is 10
webgpu no-fp16 Program Gather requires f16 but the device does not support it.
webgpu no-adapter Error: no available backend found. ERR: [webgpu] Error: Failed to get GPU adapter.
webgpu unsupported-precision [WebGPU] Kernel "[Cast] c" failed. Error: Unsupported data type: 7
webgpu unsupported-operator [WebGPU] Kernel "[MaxPool] p" failed. Error: column major storage order is not yet supported
webgpu bad-shader Failed to create a WebGPU compute pipeline: [Invalid ShaderModule "Pow"] is invalid.
webgpu gpu-process-gone No cached or pending pipeline for deferred dispatch: Conv
openvino no-driver Exception from src/plugins/intel_npu/src/a.cpp:1: Unsupported configuration key: FULL_DEVICE_NAME
openvino unreadable-model Unable to read the model: "a.onnx" Please check that model format: ".onnx" is supported and the model is correct. Available frontends: ir onnx
openvino conversion-not-valid OpenVINO OpConversionFailure: While validating node 'Add': Arguments do not have the same element type
openvino no-such-device [AUTO] Please, check environment due to no supported devices can be used
openvino pass-failed [ConvertPad] END: node: opset1::Pad p CALLBACK HAS THROWN: map::at
openvino no-primitive could not create a primitive descriptor for a convolution forward propagation primitive
openvino shapes-disagree Exception from src/inference/src/cpp/infer_request.cpp:224: Can't clone desc if new dims are undefined
tensorrt shapes-disagree [TRT] IExecutionContext::enqueueV3: Error Code 7: Internal Error (/Add: dimensions not compatible for elementwise)
tensorrt unsupported-operator [TRT] In function importPad: [8] Assertion failed: inputs.at(1).is_weights()
- shapes-disagree Non-zero status code returned while running LSTM node. Name:'a' Status Message: Input initial_h must have shape {1,1,128}. Actual:{1,2,128}
- package-damaged AttributeError: module 'onnxruntime' has no attribute 'InferenceSession'
- net-too-old Error loading or parsing model file a.gz: This neural net is from an extremely old version of KataGo
- no-such-program 'katago.exe' is not recognized as an internal or external command,
- old-system-library libstdc++.so.6: version `GLIBCXX_3.4.32' not found
- executable-stack ImportError: a.so: cannot enable executable stack as shared object requires: Invalid argument
- numpy-release A module that was compiled using NumPy 1.x cannot be run in NumPy 2.0.0
- wrong-architecture OSError: [WinError 193] %1 is not a valid Win32 application
- illegal-instruction Illegal instruction (core dumped)
- killed Killed
- permission PermissionError: [Errno 13] Permission denied: 'cache'
- driver-too-old Error: the graphics driver is too old
- stale-cache Error: failed to import the cached blob
- missing-file FileNotFoundError: [Errno 2] No such file or directory: 'net'
- unsupported-hardware Error: unsupported GPU family
- invalid-model Error: the model is corrupt
- bad-input Error: input shapes do not match
- wrong-architecture app.exe (process 1) exited with code -1073741701.
- illegal-instruction Process finished with exit code 132
- library-blocked "a" cannot be opened because the developer cannot be verified.
- not-built-with fatal error: a.h: No such file or directory
- no-package-for-system ERROR: No matching distribution found for a
- loaded-twice OMP: Error #15: Initializing libiomp5md.dll, but found libiomp5md.dll already initialized.
- built-for-another-release java.lang.NoSuchMethodError: no non-static method
- no-such-program bash: a: command not found
- missing-file bash: ./a: No such file or directory
- missing-library ValueError: The onnxruntime python package is not installed.
- missing-library OrtException: the installed GenAI has not been built with that support
- driver-too-old RuntimeError: Please update the driver
- invalid-graph Load model from a.onnx failed:/onnxruntime/core/graph/graph.cc:1170 node_arg was false. No such NodeArg
- kernel-lookup-failed Exception during initialization: /onnxruntime/core/framework/kernel_registry.cc:70 MatchKernelDefTypes
- not-a-tensor OrtValue::Get IsTensor() was false. Trying to get a Tensor, but got: (null)
openvino driver-too-old Exception from src/plugins/intel_npu/a.cpp:1: Incompatibility between NPU plugin and driver!
openvino no-such-device Exception from src/plugins/intel_gpu/a.cpp:1: Invalid device ID: 3
tensorrt no-profile TensorRT: User needs to provide all the dynamic shape inputs with associated profiles
tensorrt shapes-disagree [TRT] [E] 4: Error Code 4: Internal Error (Reshape_1: reshape would change volume)
tensorrt buffer-refused NVInfer: 1: [runner.cpp::execute::416] Error Code 1: Cuda Runtime (invalid argument)
coreml model-not-compiled Unable to load model: a.mlmodel. Compile the model with Xcode or `MLModel.compileModel(at:)`.
qnn context-not-loaded QNN: Failed to create context from binary. Error code: 1002
browser bundler-setting ort.bundle.min.mjs: SyntaxError: Cannot use 'import.meta' outside a module
- model-path-lost Exception during initialization: core/optimizer/initializer.cc:30 !model_path.IsEmpty() was false.
- model-over-2gb [ErrorCode:InvalidProtobuf] Protobuf serialization failed.
- damaged-model [ONNXRuntimeError] : 7 : INVALID_PROTOBUF : Load model from a.onnx
cuda provider-not-installed RuntimeError: Unknown provider type: cuda
- bad-option RuntimeError: Unknown provider type: cdua
- binding-not-loaded ImportError: cannot import name 'get_all_providers' from 'onnxruntime.capi._pybind_state'
openvino operator-not-lowered [vpux-compiler] error: failed to legalize operation 'IE.Roll'
tensorrt plugin-data-differs nvinfer1::Decode::Decode(const void*, size_t): Assertion `read == size' failed.
- bad-query {"error":"Illegal move 1: C3","field":"moves","id":"a"}
- missing-library importlib.metadata.PackageNotFoundError: No package metadata was found for onnxruntime
"""


@pytest.mark.parametrize("row", MESSAGES.strip().splitlines(), ids=lambda row: "/".join(row.split()[:2]))
def test_a_message_reaches_its_rule(row):
    toolchain, name, message = row.split(" ", 2)
    found = explain_text(message)
    assert (found.toolchain or "-", found.matches[0].name) == (toolchain, name)


@pytest.mark.parametrize("catalog", CATALOGS, ids=lambda catalog: catalog.name)
def test_a_rule_has_a_source_and_quotes_only_what_it_captures(catalog):
    for rule in catalog.rules:
        quoted = {name for _, name, _, _ in Formatter().parse(rule.cause + rule.next_step) if name}
        assert rule.source and rule.patterns, rule.name
        assert not rule.possible or (rule.kind is None and len(rule.possible) > 1), rule.name
        for pattern in rule.expressions():
            assert quoted <= set(re.compile(pattern).groupindex), rule.name
            assert not re.search(pattern, ""), rule.name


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
    assert found.error == "the moon is full"


def test_the_name_of_a_python_logger_is_not_part_of_the_error():
    assert explain_text("ERROR:app.models:the moon is full").error == "the moon is full"


def test_transformers_js_is_not_placed_in_a_browser_by_its_message_alone():
    found = explain_text('Error: Could not locate file: "https://example.org/m/onnx/model.onnx".')
    assert (found.kind, found.toolchain) == ("missing-file", None)


def test_a_device_in_a_models_name_is_not_taken_for_a_missing_device():
    assert explain_text("Exception: Model <a-npu:1> was not found in the catalog.").kind == "missing-file"


@pytest.mark.parametrize("path", [r"C:\models\directml\a.onnx", "/models/cuda-int4/genai_config.json", "a_qnn.onnx"])
def test_a_models_path_does_not_name_the_toolchain(path):
    assert explain_text(f"Error: could not open {path}.").toolchain is None


def test_the_reason_before_a_failure_that_names_a_file_is_the_cause():
    assert (
        explain_text("Could not open file nets/a.onnx\nFailed to parse model from nets/a.onnx").kind == "missing-file"
    )


def test_general_wording_does_not_settle_why_tensorrts_parser_failed():
    found = explain_text("Failed to parse ONNX model from file a.onnx\n[TRT] Network must have at least one output")
    assert found.kind is None and "missing-file" in found.possible_kinds


def test_the_logs_that_the_rules_came_from_are_read_rightly_but_for_those_listed():
    samples = [sample for name in FOLDERS for sample in read_samples(LOGS / name)]
    scores = {sample.name: score(sample, explain_text(sample.log)) for sample in samples}
    missed = dict.fromkeys(LEFT_OPEN.split(), "silent") | dict.fromkeys(MISREAD.split(), "wrong")
    assert {name: result for name, result in scores.items() if result != "right"} == missed
