"""The runtimes that give reference outputs, in the order in which they are asked. They share no code."""

from npudoctor.core.probing import PythonToolchain
from npudoctor.core.target import Target, WitnessTarget
from npudoctor.toolchains.onnxruntime.providers import CPU_PROVIDER
from npudoctor.toolchains.onnxruntime.toolchain import ONNX_RUNTIME, OPTIMIZATION_LEVEL
from npudoctor.toolchains.openvino.toolchain import OPENVINO


class _OnnxReference(PythonToolchain):
    runtime = "onnx"
    title = "onnx.reference"
    probe = "onnx"


WITNESSES = (
    WitnessTarget(
        "ONNX Runtime's unoptimized CPU",
        Target(ONNX_RUNTIME, "CPU", provider=CPU_PROVIDER, options={OPTIMIZATION_LEVEL: "disable_all"}),
        quick_work=2**30,
    ),
    WitnessTarget(
        "OpenVINO's CPU in FP32",
        Target(OPENVINO, "CPU", options={"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}),
        most_nodes=20_000,  # its compiler takes a minute or more there, and had not ended after nine at 50,000
        quick_work=2**22,
        cuts_integers=True,
    ),
    # It is plain Python, and would take hours over a real net.
    WitnessTarget(
        "onnx.reference", Target(_OnnxReference(), "CPU"), most_nodes=300, most_weight_bytes=2**21, quick_work=2**20
    ),
)
