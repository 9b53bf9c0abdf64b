"""WebGPU's timestamps, through ONNX Runtime's profiler."""

import profile_onnxruntime
import webgpu_probe


class Session(profile_onnxruntime.Session, webgpu_probe.Session):
    pass
