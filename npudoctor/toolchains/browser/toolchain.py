"""ONNX Runtime Web, in the user's own browser. Its device CPU is WebAssembly, and GPU is WebGPU."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.version import Version

from npudoctor.core import packages
from npudoctor.core.installer import Installer
from npudoctor.core.probing import PythonToolchain
from npudoctor.core.remedies import MoveTo, Remedy, SetOption, Skipped
from npudoctor.core.target import DEVICE_STAGES, NamedTarget, Target
from npudoctor.core.toolchain import Adviser, Describe, Inspector, Optimizer, option_values
from npudoctor.errors import InputError
from npudoctor.host.facts import Check, Hardware
from npudoctor.host.gpus import may_have_gpu
from npudoctor.progress import Progress
from npudoctor.supervisor.child import Command
from npudoctor.supervisor.outcome import Outcome
from npudoctor.toolchains.browser import options, releases
from npudoctor.toolchains.browser.shared import browser_finder
from npudoctor.toolchains.onnxruntime.optimizers import OPTIMIZERS
from npudoctor.toolchains.onnxruntime.profiling import RuntimeProfiler
from npudoctor.toolchains.onnxruntime.toolchain import ONNX_RUNTIME

if TYPE_CHECKING:
    from npudoctor.numerics.accuracy import Precision

_HERE = Path(__file__).parent


class Browser(PythonToolchain, Installer, Adviser, Inspector, RuntimeProfiler):
    runtime = "onnxruntime-web"
    title = "ONNX Runtime Web"
    runs_beside_python = False
    package = releases.PACKAGE
    probe = "browser"
    folders: Sequence[Path] = (_HERE, _HERE.with_name("webgpu"), *ONNX_RUNTIME.folders)
    issue_form = (
        ("Describe the issue", "description"),
        ("To reproduce", "steps"),
        ("Model", "model"),
        ("ONNX Runtime Version or Commit ID", "version"),
        ("Execution Provider", "device"),
        ("Operating system", "system"),
        ("Log", "log"),
    )

    # Which targets it has.

    def named_targets(self) -> Sequence[NamedTarget]:
        return [
            NamedTarget("web-wasm", "ONNX Runtime Web in your browser, on WebAssembly", Target(self, "CPU")),
            NamedTarget("web-webgpu", "ONNX Runtime Web in your browser, on WebGPU", Target(self, "GPU")),
        ]

    def option_name(self, key: str) -> str:
        return options.usual_spelling(key)

    def checked(self, target: Target) -> Target:
        if target.platform or target.device not in ("CPU", "GPU"):
            raise InputError("A browser has no such device or platform. Use --target web-wasm or web-webgpu.")
        if Version(packages.release_name(self.release(target))) < releases.OLDEST:
            raise InputError(f"npudoctor can drive {self.package} from release {releases.OLDEST} on.")
        options.check(target.options, _on_gpu(target))
        return target

    def label(self, target: Target) -> str:
        return "web-webgpu" if _on_gpu(target) else "web-wasm"

    def uses_hardware(self, target: Target) -> bool:
        return _on_gpu(target) and may_have_gpu()

    def device_stages(self, target: Target) -> Sequence[str]:
        return ("compile", *DEVICE_STAGES)  # it loads the weights while it makes the session

    # How a trial is run.

    def command(self, target: Target, folders: Sequence[Path], stack_mb: int | None) -> Command:
        command = super().command(target, [], stack_mb)
        if not folders:
            return command
        return replace(command, env={**command.env, "NPUDOCTOR_WEB_RELEASE": str(folders[-1])})

    def request(self, target: Target, cache: str) -> dict[str, Any]:
        return super().request(target, cache) | {"release": self.release(target)}

    # Its packages.

    def requirements(self, target: Target) -> list[str]:
        """Nothing is downloaded for a browser that cannot be driven. The probe then says what is missing."""
        return [] if browser_finder.what_is_missing() else [f"{self.package}=={self.release(target)}"]

    def downloads(self, target: Target) -> list[str]:
        return [] if releases.folder_of(self.release(target)).is_dir() else self.requirements(target)

    def fetch(self, target: Target, progress: Progress) -> list[Path]:
        return [releases.fetched(self.release(target), progress)] if self.requirements(target) else []

    def pip_packages(self, target: Target) -> list[str]:
        return ["playwright"]  # a bundle fetches the release by itself

    def how_to_install(self, version: str) -> str:
        return f"npm install {self.package}@{version}"

    def release(self, target: Target) -> str:
        return target.releases.get(self.package, releases.DEFAULT)

    def published_releases(self, target: Target) -> list[str]:
        return releases.published()

    # What to try after a failure.

    def remedies(self, target: Target, failure: Outcome, may_download: bool) -> Iterable[Remedy | Skipped]:
        if not _on_gpu(target):
            yield from option_values(target, {options.THREADS: ["1"]}, "flag env.wasm")
            return
        if not options.is_native(target.options):
            yield options.UseKernels(options.KERNELS, "native")
        yield from option_values(target, {options.LAYOUT: ["NCHW"]}, "WebGPU provider's option")
        action = 'run it on WebAssembly, with executionProviders: ["wasm"]'
        on_wasm = Target(self, "CPU", releases=target.releases)
        yield MoveTo("WebAssembly", on_wasm, {"device": "CPU"}, action, leaves_device=True)

    def optimizer(self, target: Target) -> Optimizer | None:
        off = SetOption(options.OPTIMIZATION_LEVEL, "disabled", "session option")
        return Optimizer("ONNX Runtime's optimizer", off, options.DISABLED_OPTIMIZERS, OPTIMIZERS)

    def leave_to_cpu(self, target: Target) -> str | None:
        return options.CPU_NODES if _on_gpu(target) and options.is_native(target.options) else None

    # What a trial means.

    def ran_on(self, target: Target, outcome: Outcome) -> dict[str, str]:
        if "browser" not in outcome.info:
            return {}
        found = {"release": f"{self.title} {self.release(target)}", "host": outcome.info["browser"]}
        if adapter := outcome.info.get("adapter"):
            kind = "software" if adapter["software"] else "hardware"
            found["kernels"] = "the native kernels" if options.is_native(target.options) else "the JSEP kernels"
            found["adapter"] = f"{adapter['name']} (a {kind} adapter, {'with' if adapter['fp16'] else 'without'} FP16)"
        return found

    def precision(self, target: Target, outcome: Outcome) -> "Precision":
        return "f32"  # WebGPU too computes in the model's own types

    def implementation(self, target: Target) -> str:
        return ONNX_RUNTIME.runtime

    def code_to_open(self, target: Target, path: str) -> list[str]:
        options = json.dumps({"executionProviders": ["webgpu" if _on_gpu(target) else "wasm"]})
        return [f"const session = await ort.InferenceSession.create({json.dumps(Path(path).name)}, {options});"]

    def owner(self, target: Target, failure: Outcome, fails_elsewhere: bool) -> str:
        if "shader-f16" in failure.reason and not failure.info["adapter"]["fp16"]:
            return "the adapter: it lacks FP16, and the model may well run on one that has it"
        if failure.verdict == "out-of-memory":
            return "the model's size: it needs more memory than this page can have"
        if failure.verdict == "crash" or failure.kind == "device-lost":
            return f"the browser, the driver or {self.title}; no trial told them apart"
        if not _on_gpu(target):
            return f"{self.title}'s WebAssembly build"
        kernels = "native" if options.is_native(target.options) else "JSEP"
        return f"{self.title}'s {kernels} kernels for WebGPU, or what lies below them"

    def caveats(self, target: Target, outcome: Outcome) -> Sequence[str]:
        if outcome.verdict == "out-of-memory" and not outcome.hit_our_cap:
            return ["A page has limits of its own, so more memory in the machine may not help."]
        return ()

    def not_tested(self, target: Target, outcome: Outcome) -> Sequence[str]:
        if outcome.info.get("adapter", {}).get("software"):
            return ["A real GPU: this adapter is software, so a driver's own faults, limits and speed do not show."]
        return ()

    def hardware(self, target: Target) -> Hardware:
        program = browser_finder.find_browser()
        return Hardware(driver=f"{program} {program.stat().st_mtime}" if program else "")

    def environment(self, describe: Describe) -> list[Check]:
        """Starts no browser, which would take seconds. It is optional, so lacking one is no fault."""
        found = f"{browser_finder.find_browser()}, with Playwright {packages.installed('playwright')}"
        if missing := browser_finder.what_is_missing():
            found = f"not set up, and only web-wasm and web-webgpu need one. {missing}"
        return [Check("Browser", "ok", found)]

    def lacks(self, target: Target, describe: Describe) -> str | None:
        if missing := browser_finder.what_is_missing():
            return missing
        either = Target(self, "GPU", releases=target.releases)  # one start of the browser answers for both
        if problem := super().lacks(either, describe):
            return problem
        about = describe(either).info
        return f"{about['browser']} offers no WebGPU adapter." if _on_gpu(target) and "adapter" not in about else None


BROWSER = Browser()


def _on_gpu(target: Target) -> bool:
    return target.device == "GPU"
