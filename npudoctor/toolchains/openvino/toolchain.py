"""Intel's stack, reached in two ways: through OpenVINO's own API, and through its provider in ONNX Runtime."""

import sys
import sysconfig
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from npudoctor.core import packages
from npudoctor.core.installer import Installer
from npudoctor.core.probing import PythonToolchain
from npudoctor.core.remedies import MoveTo, Remedy, SetOption, Skipped
from npudoctor.core.target import NamedTarget, Target
from npudoctor.core.toolchain import Adviser, Describe, Inspector, Optimizer
from npudoctor.errors import InputError, UnavailableError
from npudoctor.explain.catalogs import read_catalogs
from npudoctor.explain.matching import recognise
from npudoctor.host.facts import Absence, Check, Hardware
from npudoctor.host.machine import this_machine
from npudoctor.loader.plan import Where
from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.progress import Progress
from npudoctor.supervisor.child import Command
from npudoctor.supervisor.outcome import Outcome
from npudoctor.toolchains.onnxruntime.providers import CPU_PROVIDER
from npudoctor.toolchains.onnxruntime.toolchain import (
    DISABLED_OPTIMIZERS,
    ONNX_RUNTIME,
    OPTIMIZATION_LEVEL,
    not_described,
)
from npudoctor.toolchains.openvino import remedies, wheels, wine
from npudoctor.toolchains.openvino.arithmetic import higher_precision, npu_arithmetic
from npudoctor.toolchains.openvino.hardware import NO_INTEL_NPU, npu_hardware, npu_platform
from npudoctor.toolchains.openvino.platforms import NPUS, PLATFORMS, defaults_to_driver, platform_code, platform_name
from npudoctor.toolchains.openvino.profiling import IntelProfiler
from npudoctor.toolchains.openvino.remedies import COMPILER, is_npu

if TYPE_CHECKING:
    from npudoctor.numerics.accuracy import Precision

_FIRST_OFFLINE = Version("2026.0")  # the first wheel with the NPU compiler in it
_PRECISIONS: "dict[str, Precision]" = {"f32": "f32", "bf16": "bf16", "f16": "f16"}
_NEEDS_OPENVINO = "The package openvino, which is not installed."
_FAILED_TYPE_CHECK = "LLVM ERROR: Failed to infer result type"
_NPU_IN_REACH = "This machine's NPU could not be hidden from the offline compile, so its driver may have taken part."
_ERRORS_UNDER_WINE = (
    "Under Wine, even a plain error in ONNX Runtime ends as an access violation. Try --runtime openvino."
)
_NEEDS_X64 = "Intel's NPU compiler runs only on an x64 machine, with Windows or Linux."


class _Intel(PythonToolchain, Installer, Adviser, Inspector, IntelProfiler):
    """What the two ways share."""

    has_loader = True

    title = "OpenVINO"
    package = "openvino"
    is_found_in_apps = True
    issue_form = (
        ("OpenVINO Version", "version"),
        ("Operating System", "system"),
        ("Device used for inference", "device"),
        ("Framework", "framework"),
        ("Model used", "model"),
        ("Issue description", "description"),
        ("Step by step reproduction", "steps"),
        ("Relevant log output", "log"),
        ("Issue submission checklist", "checklist"),
    )

    def option_name(self, key: str) -> str:
        return key.lower() if key.lower() in (OPTIMIZATION_LEVEL, DISABLED_OPTIMIZERS) else key.upper()

    def checked(self, target: Target) -> Target:
        if target.platform and target.device != "NPU":
            raise InputError("--platform compiles for an NPU, so it cannot go with another --device.")
        return replace(target, platform=target.platform and platform_code(target.platform))

    def label(self, target: Target) -> str:
        return f"{platform_name(target.platform)} NPU (offline)" if target.platform else target.device

    def needs_static_shapes(self, target: Target) -> bool:
        return is_npu(target)

    def under_wine(self, target: Target) -> bool:
        """Says whether the target's probe is a Windows program on this Linux machine."""
        return bool(target.platform) and wine.is_possible()

    def downloads(self, target: Target) -> list[str]:
        if self.under_wine(target):
            return [] if wine.lacks() else wine.downloads(self.requirements(target))
        return super().downloads(target)

    def fetch(self, target: Target, progress: Progress) -> list[Path]:
        if self.under_wine(target):
            return wine.fetch(self.requirements(target), progress)
        return super().fetch(target, progress)

    def command(self, target: Target, folders: Sequence[Path], stack_mb: int | None) -> Command:
        if self.under_wine(target):
            return wine.command(self.probe, folders, stack_mb)
        return super().command(target, folders, stack_mb)

    def remedies(self, target: Target, failure: Outcome, may_download: bool) -> Iterable[Remedy | Skipped]:
        yield from remedies.properties(target, failure, self._compiler(target, failure))
        yield self._other_way(target, may_download)
        yield from remedies.generations(
            target, failure, partial(self._can_go_offline, target, may_download=may_download)
        )
        yield from remedies.devices(target)

    def without_device(self, target: Target, failure: Outcome) -> Target | None:
        if not (target.uses_hardware and is_npu(target) and failure.stage == "compile"):
            return None
        code = failure.info.get("DEVICE_ARCHITECTURE") or npu_platform()  # an older provider does not tell
        if not code or code not in PLATFORMS.values():
            return None
        offline = remedies.offline(target, code)
        return offline if self._can_go_offline(target, offline, may_download=False) else None

    def ran_on(self, target: Target, outcome: Outcome) -> dict[str, str]:
        info, ran_on = outcome.info, {}
        if release := info.get("openvino", "").split("-")[0] or self.release(target):
            ran_on["openvino"] = f"OpenVINO {release}"
        if "FULL_DEVICE_NAME" in info:
            ran_on["device"] = info["FULL_DEVICE_NAME"].strip()
        if is_npu(target) and outcome.verdict != "unavailable" and "compile" in dict(outcome.stages):
            ran_on["compiler"] = f"{self._compiler(target, outcome) or 'default'} compiler"
        if self.under_wine(target) and outcome.verdict != "unavailable":
            ran_on["system"] = "for Windows, under Wine"
        if "NPU_DRIVER_VERSION" in info:
            ran_on["driver"] = f"driver {info['NPU_DRIVER_VERSION']}"
        if "INFERENCE_PRECISION_HINT" in info:
            ran_on["precision"] = info["INFERENCE_PRECISION_HINT"]
        return ran_on

    def precision(self, target: Target, outcome: Outcome) -> "Precision":
        hint = outcome.info.get("INFERENCE_PRECISION_HINT") or target.options.get("INFERENCE_PRECISION_HINT", "")
        return _PRECISIONS.get(hint.lower()) or super().precision(target, outcome)

    def arithmetic(self, target: Target, outcome: Outcome) -> Arithmetic:
        return npu_arithmetic(target) if is_npu(target) else super().arithmetic(target, outcome)

    def in_fp32(self, target: Target, operators: Collection[str]) -> SetOption | None:
        return higher_precision(target, operators) if is_npu(target) else None

    def is_refusal(self, failure: Outcome) -> bool:
        """MLIR aborts if an operator's own check of its operands fails while the operator is built."""
        return failure.kind == "abort" and any(_FAILED_TYPE_CHECK in line for line in failure.lines)

    def freezes_defaults(self, target: Target) -> bool:
        return self.runtime == "openvino"

    def implementation(self, target: Target) -> str:
        return "openvino"

    def owner(self, target: Target, failure: Outcome, fails_elsewhere: bool) -> str:
        if failure.stage == "compile" and target.platform and "npu_in_reach" not in failure.info:
            return "the NPU compiler: it fails with no device or driver involved"
        if failure.stage == "compile":
            return "the NPU compiler" if is_npu(target) else f"the compiler in OpenVINO's {target.device} plugin"
        if target.device == "CPU":
            return "OpenVINO: its CPU plugin, or how it reads the model"
        if failure.verdict == "wrong-result":
            return "the device's precision, its compiler or its driver: the FP32 reference on the CPU differs"
        return "the driver, or the code that the compiler made for the device: it fails only once that runs"

    def hardware(self, target: Target) -> Hardware:
        return npu_hardware(self.release(target))

    def caveats(self, target: Target, outcome: Outcome) -> Sequence[str]:
        return [_NPU_IN_REACH] if "npu_in_reach" in outcome.info else []

    def not_tested(self, target: Target, outcome: Outcome) -> Sequence[str]:
        if not target.platform or COMPILER in target.options:
            return []
        if not defaults_to_driver(target.platform, self.release(target)):
            return []
        return [
            f"The driver's compiler, which this OpenVINO uses on {platform_name(target.platform)} by default. "
            f"This result holds only for a program that sets {COMPILER}=PLUGIN."
        ]

    def if_unavailable(self, target: Target) -> Sequence[str]:
        if target.platform:
            return [] if _can_compile_offline() else [_NEEDS_X64]
        if not is_npu(target):
            return [] if wheels.openvino_folder() else ["`npudoctor targets` lists what can be tested without it."]
        failed = [f"{c.name}: {c.detail}. {c.fix}." for c in self.hardware(target).checks if c.status == "failed"]
        return [*failed, "`npudoctor env` checks the whole set-up, and `npudoctor targets` lists what can be tested."]

    def _compiler(self, target: Target, outcome: Outcome) -> str | None:
        """A compile that fails does not say which compiler the default was."""
        if used := outcome.info.get(COMPILER) or target.options.get(COMPILER) or (target.platform and "PLUGIN"):
            return str(used)
        return "DRIVER" if defaults_to_driver(outcome.info.get("DEVICE_ARCHITECTURE"), self.release(target)) else None

    def _other_way(self, target: Target, may_download: bool) -> Remedy | Skipped:
        """Keeps the OpenVINO release if it can, and otherwise says that the release changes too."""
        other: _Intel = OPENVINO_PROVIDER if self is OPENVINO else OPENVINO
        name = f"runtime {other.runtime}"
        action = "go through ONNX Runtime" if self is OPENVINO else "call OpenVINO directly"
        as_installed = replace(target, toolchain=other, provider=None, releases={})
        ours, theirs = self.release(target), other.release(as_installed)
        is_at_hand = not other.under_wine(as_installed) or other._can_run(as_installed, may_download)
        if ours == theirs and is_at_hand:
            return MoveTo(name, as_installed, {"runtime": other.runtime}, action)
        if ours and other._can_run(same := other.at_release(as_installed, ours), may_download):
            return MoveTo(name, same, {"runtime": other.runtime}, action)
        if "openvino" in target.releases or not is_at_hand:
            return Skipped(name, "it needs a download, which --try-versions allows, or has no wheel of this release")
        changes = {"runtime": other.runtime, "openvino": theirs}
        return MoveTo(name, as_installed, changes, action, side_effect=f"OpenVINO {theirs} in place of {ours}")

    def _can_go_offline(self, target: Target, offline: Target, may_download: bool) -> bool:
        """On Linux, the provider for Windows may be built on another release, which would prove nothing."""
        return self.release(offline) == self.release(target) and self._can_run(offline, may_download)

    def _can_run(self, target: Target, may_download: bool) -> bool:
        if self.under_wine(target) and wine.lacks():
            return False
        try:
            return not self.downloads(target) or may_download
        except UnavailableError:
            return False


class OpenVino(_Intel):
    runtime = "openvino"
    probe = "openvino"
    folders = (Path(__file__).parent,)
    suffixes = (".onnx", ".xml")

    def named_targets(self) -> Sequence[NamedTarget]:
        devices = {"NPU": "An Intel NPU", "GPU": "An Intel GPU", "CPU": "The CPU"}
        named = [NamedTarget(d.lower(), f"{text}, through OpenVINO", Target(self, d)) for d, text in devices.items()]
        if not wheels.openvino_folder():
            own_kernels = Target(ONNX_RUNTIME, "CPU", provider=CPU_PROVIDER)
            named[-1] = NamedTarget("cpu", "The CPU, through ONNX Runtime, as OpenVINO is not installed", own_kernels)
        for key, (name, code) in zip(PLATFORMS, NPUS.values(), strict=True):
            named.append(NamedTarget(key, f"Intel's compiler for the {name} NPU", Target(self, "NPU", code)))
        return named

    def code_to_open(self, target: Target, path: str) -> list[str]:
        arguments = [path, target.device, *([dict(target.options)] if target.options else [])]
        return [f"compiled = openvino.Core().compile_model({', '.join(map(repr, arguments))})"]

    def where(self, target: Target) -> Where:
        return super().where(target) | {"cache_option": "CACHE_DIR"}

    def under_wine(self, target: Target) -> bool:
        return super().under_wine(target) and not wheels.may_have_compiler(target.releases.get(self.package))

    def requirements(self, target: Target) -> list[str]:
        if self.under_wine(target):
            return self.pip_packages(target) or [self.package]
        release = target.releases.get(self.package)
        return packages.not_installed([f"openvino=={release}"]) if release else []

    def published_releases(self, target: Target) -> list[str]:
        releases = packages.published(self.package)
        return [release for release in releases if not target.platform or Version(release) >= _FIRST_OFFLINE]

    def environment(self, describe: Describe) -> list[Check]:
        target = Target(self, "NPU")
        hardware = self.hardware(target)
        checks = [Absence(c.name, c.status, c.detail, c.fix) if c is NO_INTEL_NPU else c for c in hardware.checks]
        if not wheels.openvino_folder():
            not_installed = Check(self.title, "warning", "not installed", "pip install openvino")
            return [*checks, not_installed] if hardware.present else checks
        outcome = describe(target)
        if not outcome.passed:
            return [*checks, not_described(self.title, self.package, outcome)]
        devices = outcome.info["devices"]
        checks.append(Check(self.title, "ok", f"{outcome.info['openvino']}, with {', '.join(devices)}"))
        npu = next((facts for name, facts in devices.items() if name.startswith("NPU")), None)
        if npu is not None:
            checks.append(Check("NPU in OpenVINO", "ok", ", ".join(f"{key} {value}" for key, value in npu.items())))
        elif hardware.present:
            fix = "Mend the failed lines above; if there are none, reinstall the NPU driver"
            checks.append(Check("NPU in OpenVINO", "failed", "the NPU is there, but OpenVINO does not reach it", fix))
        return checks

    def lacks(self, target: Target, describe: Describe) -> str | None:
        if self.under_wine(target):
            return wine.lacks()
        if target.platform and not _can_compile_offline():
            return _NEEDS_X64
        if not wheels.openvino_folder():
            return _NEEDS_OPENVINO
        outcome = describe(Target(self, "NPU"))
        if not outcome.passed:
            return outcome.reason or outcome.status
        if target.platform or any(name.startswith(target.device) for name in outcome.info["devices"]):
            return None
        return f"An Intel {target.device} and its driver."


class OpenVinoProvider(_Intel):
    runtime = "onnxruntime"
    probe = "openvino_provider"
    folders = (Path(__file__).parent, *ONNX_RUNTIME.folders)

    def claims(self, runtime: str, provider: str | None) -> bool:
        return runtime == self.runtime and provider in (None, wheels.PROVIDER)

    def device_stages(self, target: Target) -> Sequence[str]:
        return ONNX_RUNTIME.device_stages(target)

    def where(self, target: Target) -> Where:
        where = ONNX_RUNTIME.where(target) | {"provider": wheels.PROVIDER, "plugin": "onnxruntime_ep_openvino"}
        # The legacy provider asks for the driver's compiler, unless this variable says otherwise.
        compiler = {"ORT_OPENVINO_NPU_COMPILER_TYPE": target.options[COMPILER]} if COMPILER in target.options else {}
        return where | {"cache_option": "CACHE_DIR", "environment": compiler}

    def release_packages(self, target: Target) -> Sequence[str]:
        return ("openvino", "onnxruntime", *wheels.PROVIDER_PACKAGES)

    def requirements(self, target: Target) -> list[str]:
        if self.under_wine(target):
            return wheels.requirements_under_wine(target.releases)
        return wheels.requirements(target.releases)

    def pip_packages(self, target: Target) -> list[str]:
        return self.requirements(target) if self.under_wine(target) else wheels.pip_packages(target.releases)

    def release(self, target: Target) -> str | None:
        return wheels.openvino_inside(target.releases, self.under_wine(target))

    def published_releases(self, target: Target) -> list[str]:
        releases = wheels.wheel_for_each_release(sys.platform == "win32" or self.under_wine(target))
        return [release for release in releases if not target.platform or Version(release) >= _FIRST_OFFLINE]

    def at_release(self, target: Target, version: str) -> Target:
        kept = {name: old for name, old in target.releases.items() if name not in wheels.PROVIDER_PACKAGES}
        return replace(target, releases=kept | {self.package: version})

    def code_to_open(self, target: Target, path: str) -> list[str]:
        return ONNX_RUNTIME.code_to_open(target, path)

    def optimizer(self, target: Target) -> Optimizer | None:
        return ONNX_RUNTIME.optimizer(target)

    def profiled_on(self, target: Target) -> Sequence[Target]:
        own_api, release = replace(target, toolchain=OPENVINO, provider=None, releases={}), self.release(target)
        return [target if target.platform else OPENVINO.at_release(own_api, release) if release else own_api]

    def stand_in(self, target: Target, failure: Outcome) -> tuple[Target, str] | None:
        if target.device != "CPU" or target.provider or self.requirements(target):
            return None
        if not any(
            match.name == "provider-declined" for match in recognise(failure.reason, read_catalogs(self.folders))
        ):
            return None
        warning = (
            f"The OpenVINO provider did not take the model ({failure.reason[-150:]}), so ONNX Runtime's own "
            f"CPU provider ran it. --provider {wheels.PROVIDER} makes that a failure."
        )
        return Target(ONNX_RUNTIME, "CPU", provider=CPU_PROVIDER), warning

    def ran_on(self, target: Target, outcome: Outcome) -> dict[str, str]:
        return ONNX_RUNTIME.ran_on(target, outcome) | super().ran_on(target, outcome)

    def owner(self, target: Target, failure: Outcome, fails_elsewhere: bool) -> str:
        if fails_elsewhere:
            return super().owner(target, failure, fails_elsewhere)
        return "ONNX Runtime, its OpenVINO provider or what lies below them; no trial told them apart"

    def caveats(self, target: Target, outcome: Outcome) -> Sequence[str]:
        caveats = list(super().caveats(target, outcome))
        if outcome.kind == "access-violation" and (self.under_wine(target) or this_machine().under_wine):
            caveats.append(_ERRORS_UNDER_WINE)
        return caveats


def _can_compile_offline() -> bool:
    return wine.is_possible() or sysconfig.get_platform() == "win-amd64"


OPENVINO = OpenVino()
OPENVINO_PROVIDER = OpenVinoProvider()
