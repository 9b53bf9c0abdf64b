"""What providers share that come as a plugin: a wheel of their own, beside a plain ONNX Runtime."""

from collections.abc import Sequence

from npudoctor.core import packages
from npudoctor.core.installer import Installer
from npudoctor.core.target import Target
from npudoctor.core.toolchain import Describe
from npudoctor.host.facts import Check
from npudoctor.loader.plan import Where
from npudoctor.supervisor.outcome import Outcome
from npudoctor.toolchains.onnxruntime.toolchain import OnnxRuntime

_RUNTIME, _TESTED_RUNTIME = "onnxruntime", "1.32.0"


class PluginProvider(OnnxRuntime):
    """It uses what is installed if that has the provider, and otherwise fetches the releases that were tested."""

    provider: str
    tested_release: str

    def is_installed(self) -> bool:
        """Says whether the environment has this provider, with a runtime that can load it."""
        return bool(packages.installed(self.package) and packages.installed(_RUNTIME))

    def runtime_for(self, release: str) -> str:
        """Returns the release of ONNX Runtime that goes with this one of the plugin."""
        return _TESTED_RUNTIME

    def claims(self, runtime: str, provider: str | None) -> bool:
        return (runtime, provider) == (self.runtime, self.provider)

    def where(self, target: Target) -> Where:
        return super().where(target) | {"plugin": self.package.replace("-", "_")}

    def requirements(self, target: Target) -> list[str]:
        if self.is_installed() and not target.releases:
            return []
        release = self.release(target) or self.tested_release
        runtime = target.releases.get(_RUNTIME) or self.runtime_for(release)
        return packages.not_installed([f"{self.package}=={release}", f"{_RUNTIME}=={runtime}"])

    def release(self, target: Target) -> str | None:
        found = Installer.release(self, target)
        return found if found or (self.is_installed() and not target.releases) else self.tested_release

    def pip_packages(self, target: Target) -> list[str]:
        release = self.release(target)
        if self.is_installed() and not target.releases:
            return list(dict.fromkeys([*super().pip_packages(target), *Installer.pip_packages(self, target)]))
        runtime = target.releases.get(_RUNTIME) or self.runtime_for(release or self.tested_release)
        return [f"{self.package}=={release}", f"{_RUNTIME}=={runtime}"]

    def ran_on(self, target: Target, outcome: Outcome) -> dict[str, str]:
        found = super().ran_on(target, outcome)
        if found and (release := self.release(target)):
            found["plugin"] = f"{self.package} {release}"
        return found

    def environment(self, describe: Describe) -> list[Check]:
        return []

    def if_unavailable(self, target: Target) -> Sequence[str]:
        return ()
