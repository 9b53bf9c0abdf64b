"""Qualcomm's NPU (Hexagon), through ONNX Runtime's QNN provider: on the device, or on its simulator."""

import platform
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from npudoctor.core import packages
from npudoctor.core.remedies import MoveTo, Remedy, Skipped
from npudoctor.core.target import NamedTarget, Reach, Target
from npudoctor.core.toolchain import Describe, option_values
from npudoctor.errors import InputError, UnavailableError
from npudoctor.host.facts import Check, Hardware
from npudoctor.loader.plan import Where
from npudoctor.progress import Progress
from npudoctor.supervisor.outcome import Outcome
from npudoctor.toolchains.onnxruntime.plugin import PluginProvider
from npudoctor.toolchains.qualcomm.hardware import is_snapdragon, npu_hardware
from npudoctor.toolchains.qualcomm.profiling import QualcommProfiler


class Chip(NamedTuple):
    title: str
    soc_model: str  # Qnn_SocModel_t


CHIPS = {
    "snapdragon-x-elite": Chip("Snapdragon X Elite", "60"),
    "snapdragon-x2-elite": Chip("Snapdragon X2 Elite", "88"),
    "snapdragon-8cx-gen3": Chip("Snapdragon 8cx Gen 3", "37"),
    "snapdragon-8-gen3": Chip("Snapdragon 8 Gen 3", "57"),
    "snapdragon-8-elite": Chip("Snapdragon 8 Elite", "69"),
}
_COMPARED = ("snapdragon-x-elite", "snapdragon-x2-elite")
_OPTIONS = {
    "htp_graph_finalization_optimization_mode": ["1", "3"],
    "vtcm_mb": ["8"],
    "enable_htp_graph_splitting": ["1"],
    "offload_graph_io_quantization": ["1"],
}
_FIRST_PLUGIN = Version("2.0")  # before it, the wheel was a whole ONNX Runtime
_FIRST_FOR_NEW_RUNTIMES, _OLD_RUNTIME = Version("2.4"), "1.24.4"
_LICENCE = packages.Licence(
    "qualcomm-ai-stack",
    "This downloads onnxruntime-qnn (100 MB), which holds Qualcomm's compiler under Qualcomm's AI Stack License. "
    "That allows development and benchmarking, and forbids redistributing the libraries alone and reverse engineering "
    "them. Its full text is Qualcomm_LICENSE.pdf, in the package: https://pypi.org/project/onnxruntime-qnn.",
)
_NO_SIMULATOR = "Qualcomm's simulator runs only on Linux for x86-64. On Windows, use WSL."
_OPENS_THE_NPU = (
    "On a Snapdragon, Qualcomm's compiler opens this machine's own NPU, so the result may be that of this chip. "
    "--target snapdragon also runs the model there."
)


class Qualcomm(QualcommProfiler, PluginProvider):
    title = "QNN provider"
    provider = "QNNExecutionProvider"
    package = "onnxruntime-qnn"
    tested_release = "2.7.0"
    probe = "qualcomm"
    folders = (Path(__file__).parent, *PluginProvider.folders)
    issue_form = (
        ("Describe the issue", "description"),
        ("To reproduce", "steps"),
        ("Model", "model"),
        ("Platform", "device"),
        ("OS Version", "system"),
        ("ONNX Runtime QNN Version or Commit ID", "version"),
        ("Log", "log"),
    )

    def is_installed(self) -> bool:
        release = packages.installed(self.package)
        return super().is_installed() or bool(release and Version(release) < _FIRST_PLUGIN)

    def runtime_for(self, release: str) -> str:
        return _OLD_RUNTIME if Version(release) < _FIRST_FOR_NEW_RUNTIMES else super().runtime_for(release)

    def licence(self, target: Target) -> packages.Licence | None:
        return _LICENCE

    def published_releases(self, target: Target) -> list[str]:
        return [release for release in packages.published(self.package) if Version(release) >= _FIRST_PLUGIN]

    def named_targets(self) -> Sequence[NamedTarget]:
        device = Target(self, "NPU", provider=self.provider)
        named = [NamedTarget("snapdragon", "The NPU of the Snapdragon in this machine", device)]
        if is_snapdragon():
            named.append(replace(named[0], name="npu"))
        for name, chip in CHIPS.items():
            description = f"Qualcomm's compiler and simulator for the {chip.title} NPU"
            named.append(NamedTarget(name, description, replace(device, platform=name)))
        return named

    def checked(self, target: Target) -> Target:
        name = target.platform and target.platform.strip().lower().replace(" ", "-").replace("_", "-")
        if name and name not in CHIPS:
            raise InputError(f"Unknown Qualcomm platform {target.platform!r}. Use one of: {', '.join(CHIPS)}.")
        return replace(target, platform=name)

    def label(self, target: Target) -> str:
        if not target.platform:
            return "Qualcomm NPU"
        return f"{CHIPS[target.platform].title} NPU ({'simulated' if target.infers else 'offline'})"

    def reach(self, target: Target) -> Reach:
        if not target.platform:
            return "run"
        return "simulate" if sys.platform == "linux" and platform.machine() == "x86_64" else "compile"

    def uses_hardware(self, target: Target) -> bool:
        """The plugin for ARM64 has no simulator, and opens the machine's own NPU whichever chip is named."""
        return not target.platform or is_snapdragon()

    def needs_static_shapes(self, target: Target) -> bool:
        return True

    def request(self, target: Target, cache: str) -> dict[str, Any]:
        return super().request(target, cache) | {"soc_model": target.platform and CHIPS[target.platform].soc_model}

    def where(self, target: Target) -> Where:
        where = super().where(target)
        options = {"backend_type": "htp", "offload_graph_io_quantization": "0"}
        options |= {"soc_model": CHIPS[target.platform].soc_model} if target.platform else {}
        return where | {"options": options | where["options"]}

    def remedies(self, target: Target, failure: Outcome, may_download: bool) -> Iterable[Remedy | Skipped]:
        yield from option_values(target, _OPTIONS, "provider option")
        for name in _COMPARED if target.platform else ():
            if name != target.platform:
                other = replace(target, platform=name)
                yield MoveTo(f"the {self.label(other)}", other, {"platform": name}, informs=True)
        yield from super().remedies(target, failure, may_download)

    def ran_on(self, target: Target, outcome: Outcome) -> dict[str, str]:
        found = super().ran_on(target, outcome)
        if qairt := outcome.info.get("qairt"):
            found["compiler"] = f"QAIRT {qairt}"
        return found | ({"device": "Qualcomm's simulator"} if found and target.reach == "simulate" else {})

    def not_tested(self, target: Target, outcome: Outcome) -> Sequence[str]:
        if target.reach == "simulate":
            return ["The NPU itself, its driver and its speed: a simulator ran the model, and its numbers may differ."]
        return [f"Inference: {_NO_SIMULATOR}"] if target.reach == "compile" else []

    def caveats(self, target: Target, outcome: Outcome) -> Sequence[str]:
        opened = [_OPENS_THE_NPU] if target.platform and self.uses_hardware(target) else []
        return [*opened, *super().caveats(target, outcome)]

    def owner(self, target: Target, failure: Outcome, fails_elsewhere: bool) -> str:
        if failure.stage == "compile":
            return "the QNN provider, or Qualcomm's compiler below it"
        if target.platform:
            return "Qualcomm's compiler, or only its simulator: no device ran it"
        return "Qualcomm's compiler, the driver or the NPU's precision: it fails only once it runs"

    def hardware(self, target: Target) -> Hardware:
        return npu_hardware() if self.uses_hardware(target) else Hardware()

    def environment(self, describe: Describe) -> list[Check]:
        return list(npu_hardware().checks)

    def downloads(self, target: Target) -> list[str]:
        return super().downloads(target) if target.platform or is_snapdragon() else []

    def fetch(self, target: Target, progress: Progress) -> list[Path]:
        if not (target.platform or is_snapdragon()):
            raise UnavailableError("This machine is no Snapdragon. --target snapdragon-x-elite simulates one.")
        return super().fetch(target, progress)

    def lacks(self, target: Target, describe: Describe) -> str | None:
        if not (target.platform or is_snapdragon()):
            return "A Snapdragon processor."
        outcome = describe(replace(target, platform=target.platform and _COMPARED[0]))
        return None if outcome.passed else outcome.reason or outcome.status

    def if_unavailable(self, target: Target) -> Sequence[str]:
        return [f"{c.name}: {c.detail}. {c.fix}." for c in self.hardware(target).checks if c.status != "ok"]


QUALCOMM = Qualcomm()
