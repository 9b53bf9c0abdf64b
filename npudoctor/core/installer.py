"""A toolchain's packages and their releases."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from npudoctor.core import packages
from npudoctor.core.target import Role, Target
from npudoctor.progress import Progress


class Installer(Role):
    package: str = ""  # the one whose releases are bisected
    is_found_in_apps = False  # --app can read its release from a program's folder

    def release_packages(self, target: Target) -> Sequence[str]:
        """Returns the packages that `--release` may name."""
        return [self.package]

    def requirements(self, target: Target) -> list[str]:
        """Returns what must be fetched, each into a folder of its own, beyond the installed packages."""
        return packages.not_installed(f"{name}=={version}" for name, version in target.releases.items())

    def downloads(self, target: Target) -> list[str]:
        """Returns what `fetch` would have to download now."""
        return packages.to_download(self.requirements(target))

    def licence(self, target: Target) -> packages.Licence | None:
        """Returns the licence that the user must agree to before those downloads."""
        return None

    def fetch(self, target: Target, progress: Progress) -> list[Path]:
        """Returns the folders that `command` needs, after downloading those that are not in the cache."""
        return [packages.install(needed, progress) for needed in self.requirements(target)]

    def pip_packages(self, target: Target) -> list[str]:
        """Returns what a maintainer must install to run as this target does."""
        release = self.release(target)
        return [f"{self.package}=={release}"] if release else []

    def how_to_install(self, version: str) -> str:
        """Returns the command that gives a user's own program that release."""
        return f"pip install {self.package}=={version}"

    def release(self, target: Target) -> str | None:
        return target.releases.get(self.package) or (packages.installed(self.package) if self.package else None)

    def published_releases(self, target: Target) -> list[str]:
        """Returns the releases that could run this target, oldest first."""
        return packages.published(self.package)

    def at_release(self, target: Target, version: str) -> Target:
        return replace(target, releases={**target.releases, self.package: version})
