"""healthy.py MODEL...: `check` on models that are right, on the CPU, through both runtimes, in FP32 and in BF16.

BF16 needs a processor that has it. On any other, those rows are left out, as OpenVINO would compute in FP32.
A model that BF16's own rounding harms is listed, but is no failure.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import cpuinfo

import npudoctor

has_bf16 = any("bf16" in flag for flag in cpuinfo.get_cpu_info()["flags"])
if not has_bf16:
    print("This processor has no BF16, so only FP32 is tested.")
precisions = ["f32", "bf16"] if has_bf16 else ["f32"]
failures = 0
for model, runtime, precision in itertools.product(sys.argv[1:], ["openvino", "onnxruntime"], precisions):
    settings = npudoctor.Settings(device="CPU", runtime=runtime, properties={"INFERENCE_PRECISION_HINT": precision})
    with tempfile.TemporaryDirectory() as out:
        report = npudoctor.check(model, settings, out=out, diagnose=False)
    is_too_coarse = precision == "bf16" and report.accuracy is not None and report.accuracy.by_rounding
    failures += (report.verdict, report.checked) != ("pass", "compare") and not is_too_coarse
    said = report.failure.summary if report.failure else report.accuracy and report.accuracy.summary
    print(
        f"| {Path(model).name} | {runtime} | {precision} | {report.verdict} | {report.checked} | {said} |", flush=True
    )
sys.exit(failures > 0)
