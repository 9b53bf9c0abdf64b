"""ONNX Runtime, with any execution provider that has no toolchain of its own."""

import functools
import importlib.metadata
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from npudoctor.core import packages
from npudoctor.core.installer import Installer
from npudoctor.core.probing import PythonToolchain
from npudoctor.core.remedies import MoveTo, Remedy, SetOption, Skipped
from npudoctor.core.target import DEVICE_STAGES, NamedTarget, Target
from npudoctor.core.toolchain import Adviser, Describe, Inspector, IssueField, Optimizer
from npudoctor.errors import InputError
from npudoctor.host.facts import Check, Hardware
from npudoctor.host.machine import this_machine
from npudoctor.loader.plan import Where
from npudoctor.supervisor.outcome import Outcome
from npudoctor.toolchains.onnxruntime.optimizers import OPTIMIZERS
from npudoctor.toolchains.onnxruntime.profiling import RuntimeProfiler
from npudoctor.toolchains.onnxruntime.providers import CPU_PROVIDER

# The probe takes these two as options of the session, not of the provider.
OPTIMIZATION_LEVEL, DISABLED_OPTIMIZERS = "graph_optimization_level", "disabled_optimizers"
# Each of these installs the `onnxruntime` package, over any other.
_WHOLE_WHEELS = re.compile(r"onnxruntime(-(openvino|gpu|directml|migraphx|rocm|vitisai|webgpu|training))?")
_SESSION_OPTIONS = (OPTIMIZATION_LEVEL, "disabled_optimizers")  # the others are the provider's


class OnnxRuntime(PythonToolchain, Installer, Adviser, Inspector, RuntimeProfiler):
    runtime = "onnxruntime"
    title = "ONNX Runtime"
    package = "onnxruntime"
    probe = "onnxruntime"
    has_loader = True
    folders: Sequence[Path] = (Path(__file__).parent,)
    issue_form: Sequence[tuple[str, IssueField]] = (
        ("Describe the issue", "description"),
        ("To reproduce", "steps"),
        ("Model", "model"),
        ("OS Version", "system"),
        ("ONNX Runtime Version or Commit ID", "version"),
        ("Execution Provider", "device"),
        ("Log", "log"),
    )

    def named_targets(self) -> Sequence[NamedTarget]:
        return [
            NamedTarget("onnxruntime-cpu", "ONNX Runtime's own CPU kernels", Target(self, "CPU", provider=CPU_PROVIDER))
        ]

    def checked(self, target: Target) -> Target:
        if target.platform:
            raise InputError(f"{target.provider} cannot compile for a device that is not there. Leave out --platform.")
        if target.provider == CPU_PROVIDER and target.device != "CPU":
            raise InputError("CPUExecutionProvider runs on the CPU. Add --device CPU.")
        return target

    def label(self, target: Target) -> str:
        return target.device if target.provider == CPU_PROVIDER else str(target.provider)

    def where(self, target: Target) -> Where:
        ours = {key.lower(): value for key, value in target.options.items() if key.lower() in _SESSION_OPTIONS}
        return Where(
            runtime=self.runtime,
            device=target.device,
            provider=str(target.provider),
            options={key: value for key, value in target.options.items() if key.lower() not in ours},
            optimization=ours.get(OPTIMIZATION_LEVEL, "all").lower(),
            disabled_optimizers=list(filter(None, ours.get("disabled_optimizers", "").split(","))),
        )

    def device_stages(self, target: Target) -> Sequence[str]:
        return ("compile", *DEVICE_STAGES)  # it loads the model while it makes the session

    def release_packages(self, target: Target) -> Sequence[str]:
        return list(dict.fromkeys([self.package, OnnxRuntime.package]))

    def requirements(self, target: Target) -> list[str]:
        names = [name for name in self.release_packages(target) if name in target.releases]
        return packages.not_installed(f"{name}=={target.releases[name]}" for name in names)

    def release(self, target: Target) -> str | None:
        wheels = (version for name, version in _installed_wheels().items() if _WHOLE_WHEELS.fullmatch(name))
        return target.releases.get(self.package) or next(wheels, None)

    def pip_packages(self, target: Target) -> list[str]:
        wheels = [f"{name}=={v}" for name, v in _installed_wheels().items() if _WHOLE_WHEELS.fullmatch(name)]
        return self.requirements(target) or wheels

    def remedies(self, target: Target, failure: Outcome, may_download: bool) -> Iterable[Remedy | Skipped]:
        if target.provider != CPU_PROVIDER:
            yield to_cpu_provider("the CPU")

    def optimizer(self, target: Target) -> Optimizer | None:
        off = SetOption(OPTIMIZATION_LEVEL, "disable_all", "session option")
        return Optimizer("ONNX Runtime's optimizer", off, DISABLED_OPTIMIZERS, OPTIMIZERS)

    def ran_on(self, target: Target, outcome: Outcome) -> dict[str, str]:
        if "onnxruntime" not in outcome.info:
            return {}
        return {"onnxruntime": f"ONNX Runtime {outcome.info['onnxruntime']} with {outcome.info['provider']}"}

    def code_to_open(self, target: Target, path: str) -> list[str]:
        if target.provider == CPU_PROVIDER:
            return [f"session = onnxruntime.InferenceSession({path!r}, providers=[{CPU_PROVIDER!r}])"]
        return [f"session = onnxruntime.InferenceSession({path!r}, ...)  # with your options and provider, as before"]

    def owner(self, target: Target, failure: Outcome, fails_elsewhere: bool) -> str:
        return f"ONNX Runtime's {target.provider}, or what lies below it"

    def hardware(self, target: Target) -> Hardware:
        return Hardware(checks=[wheel_check(_installed_wheels())])

    def environment(self, describe: Describe) -> list[Check]:
        outcome = describe(Target(self, "CPU", provider=CPU_PROVIDER))
        if outcome.passed:
            offered = f"{outcome.info['onnxruntime']}, with {', '.join(outcome.info['providers'])}"
            runtime = Check(self.title, "ok", offered)
        else:
            runtime = not_described(self.title, self.package, outcome)
        return [wheel_check(_installed_wheels()), runtime]

    def lacks(self, target: Target, describe: Describe) -> str | None:
        outcome = describe(Target(ONNX_RUNTIME, "CPU", provider=CPU_PROVIDER))
        if target.provider in outcome.info.get("providers", []):
            return None
        return " ".join(self.if_unavailable(target))

    def caveats(self, target: Target, outcome: Outcome) -> Sequence[str]:
        if outcome.kind == "access-violation" and this_machine().under_wine:
            return ["Under Wine, even a plain error in ONNX Runtime ends as an access violation."]
        return ()

    def if_unavailable(self, target: Target) -> Sequence[str]:
        if target.provider == CPU_PROVIDER:
            return []
        return [f"Install the package that has {target.provider}: a build of ONNX Runtime, or a plugin for it."]


ONNX_RUNTIME = OnnxRuntime()


def to_cpu_provider(title: str) -> MoveTo:
    """Returns the last resort: ONNX Runtime's own CPU kernels."""
    changes = {"device": "CPU", "platform": None, "runtime": ONNX_RUNTIME.runtime, "provider": CPU_PROVIDER}
    target = Target(ONNX_RUNTIME, "CPU", provider=CPU_PROVIDER)
    return MoveTo(title, target, changes, f"run it on the CPU with {CPU_PROVIDER}", leaves_device=True)


def not_described(title: str, package: str, outcome: Outcome) -> Check:
    """Returns the line of `env` for a runtime that could not list its devices."""
    problem = f"{outcome.kind} at {outcome.stage}: {outcome.reason or outcome.status}"
    if outcome.stage == "devices":
        return Check(title, "failed", problem, "Update the NPU and GPU drivers")
    return Check(title, "failed", problem, outcome.info.get("fix") or f"Reinstall npudoctor, which brings {package}")


def wheel_check(installed: dict[str, str]) -> Check:
    """Checks that exactly one wheel provides the `onnxruntime` package."""
    wheels = sorted(name for name in installed if _WHOLE_WHEELS.fullmatch(name))
    listed = ", ".join(f"{name} {installed[name]}" for name in sorted(installed))
    if len(wheels) > 1:
        fix = f"pip uninstall -y {' '.join(wheels)}, then pip install only the one that you need"
        return Check("ONNX Runtime wheels", "failed", f"{listed} overwrite each other", fix)
    if not wheels:
        return Check("ONNX Runtime wheels", "warning", "none is installed", "pip install onnxruntime")
    return Check("ONNX Runtime wheels", "ok", listed)


@functools.cache
def _installed_wheels() -> dict[str, str]:
    found = {(d.name or "").lower().replace("_", "-"): d.version for d in importlib.metadata.distributions()}
    return {name: version for name, version in found.items() if name.startswith("onnxruntime")}
