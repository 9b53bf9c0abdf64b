"""The machine's state, line by line, each with what mends it."""

import importlib.metadata
import os
import platform
import re
import sys
from collections.abc import Iterable, Mapping

import psutil

from npudoctor.host.facts import NPUS, Check, Machine
from npudoctor.host.windows_checks import driver_fit
from npudoctor.supervisor.outcome import Outcome

if sys.platform == "win32":
    from npudoctor.host.windows import inspect
else:
    from npudoctor.host.linux import inspect

__all__ = ["inspect", "machine_checks", "relevant_variables", "runtime_checks"]

# Each of these installs the `onnxruntime` package, over any other.
_ONNXRUNTIME_WHEELS = re.compile(r"onnxruntime(-(openvino|gpu|directml|qnn|migraphx|rocm|vitisai|webgpu|training))?")
_ALLOWED_VARIABLES = re.compile(
    r"OV_NPU_LOG_LEVEL|ORT_OPENVINO_NPU_COMPILER_TYPE|ZE_INTEL_NPU_(LOGLEVEL|CACHE_DIR|PLATFORM_OVERRIDE)|ZE_AFFINITY_MASK"
    r"|ZE_ENABLE_ALT_DRIVERS|INTEL_OPENVINO_DIR|OPENVINO_LIB_PATHS|LD_LIBRARY_PATH|LD_PRELOAD|OMP_NUM_THREADS"
)


def relevant_variables() -> dict[str, str]:
    return {name: value for name, value in sorted(os.environ.items()) if _ALLOWED_VARIABLES.fullmatch(name)}


def machine_checks(machine: Machine, openvino: str | None) -> list[Check]:
    memory = psutil.virtual_memory()
    size = f"{memory.total / 2**30:.1f} GB, {memory.available / 2**30:.1f} GB free"
    low = memory.available < 3 * 2**30
    fit = driver_fit(machine.driver, openvino) if openvino else None
    return [
        Check("System", "ok", f"{machine.system}, Python {platform.python_version()}"),
        Check("CPU", "ok", machine.cpu),
        Check("Memory", "warning", size, "Close other programs: a large compile takes 3 GB")
        if low
        else Check("Memory", "ok", size),
        _npu(machine),
        *machine.checks,
        *([fit] if fit else []),
        onnxruntime_wheels((d.name, d.version) for d in importlib.metadata.distributions()),
    ]


def _npu(machine: Machine) -> Check:
    if machine.npu_id:
        name, code = NPUS[machine.npu_id]
        return Check("NPU", "ok", f"{name} (platform {code}, PCI 8086:{machine.npu_id})")
    if re.search(r"Core\(TM\) Ultra|Core Ultra", machine.cpu):
        return Check(
            "NPU",
            "failed",
            "none is visible, although this CPU should have one",
            "Enable the NPU in the BIOS; a virtual machine or WSL may not see it",
        )
    return Check(
        "NPU",
        "failed",
        "this machine has no Intel NPU",
        "To compile for one offline: npudoctor check MODEL --platform lunar-lake",
    )


def onnxruntime_wheels(distributions: Iterable[tuple[str, str]]) -> Check:
    names = {(name or "").lower().replace("_", "-"): version for name, version in distributions}
    wheels = sorted(name for name in names if _ONNXRUNTIME_WHEELS.fullmatch(name))
    listed = ", ".join(f"{name} {names[name]}" for name in sorted(names) if name.startswith("onnxruntime"))
    if len(wheels) > 1:
        fix = f"pip uninstall -y {' '.join(wheels)}, then pip install only the one that you need"
        return Check("ONNX Runtime wheels", "failed", f"{listed} overwrite each other", fix)
    if not wheels:
        return Check("ONNX Runtime wheels", "warning", "none is installed", "pip install onnxruntime")
    return Check("ONNX Runtime wheels", "ok", listed)


def runtime_checks(machine: Machine, described: Mapping[str, Outcome]) -> list[Check]:
    """From each runtime's own answer to "which devices are there?"."""
    checks = []
    for runtime, outcome in described.items():
        title = "OpenVINO" if runtime == "openvino" else "ONNX Runtime"
        if not outcome.passed:
            problem = f"{outcome.kind} at {outcome.stage}: {outcome.reason or outcome.status}"
            fix = (
                "Update the NPU and GPU drivers"
                if outcome.stage == "devices"
                else f"Reinstall npudoctor, which brings {runtime}"
            )
            checks.append(Check(title, "failed", problem, fix))
            continue
        offered = ", ".join([*outcome.info.get("providers", []), *outcome.info["devices"]])
        checks.append(Check(title, "ok", f"{outcome.info[runtime]}, with {offered}"))
        npu = next((facts for name, facts in outcome.info["devices"].items() if name.startswith("NPU")), None)
        if runtime == "openvino" and npu is not None:
            checks.append(Check("NPU in OpenVINO", "ok", ", ".join(f"{key} {value}" for key, value in npu.items())))
        elif runtime == "openvino" and machine.npu_id:
            fix = "Mend the failed lines above; if there are none, reinstall the NPU driver"
            checks.append(Check("NPU in OpenVINO", "failed", "the NPU is there, but OpenVINO does not reach it", fix))
    return checks
