"""Other releases of packages, each installed once into a folder of its own, as vendors' wheels collide."""

import contextlib
import importlib.metadata
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import platformdirs
from packaging.version import Version

from npudoctor.core.downloading import listed_versions, unpack_wheel
from npudoctor.errors import InputError, UnavailableError
from npudoctor.files import rename
from npudoctor.progress import Progress
from npudoctor.supervisor.scratch import Scratch

_SCANNER_SECONDS = 120  # Defender may hold a new file for a minute while it asks its cloud
_installing = threading.Lock()


class Licence(NamedTuple):
    name: str  # also that of the file in the cache which records the consent
    terms: str  # what the user is told


def require_consent(licence: Licence, is_given: bool, progress: Progress) -> None:
    """Asks once for each cache. Raises UnavailableError if the user does not agree, or cannot be asked."""
    record = cache_root() / "agreed" / licence.name
    if record.exists():
        return
    if not (is_given or progress.confirm(f"{licence.terms} Do you agree?")):
        raise UnavailableError(f"{licence.terms} To agree, add --accept-licence.")
    with _writing_to_the_cache():
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()


def release_name(text: str) -> str:
    """Returns a release number in full, as 2026.2 and 2026.2.0 are one release."""
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,3}){0,2}", text):
        raise InputError(f"{text!r} is not a release number. Write it like 2026.2.1.")
    return ".".join([*text.split("."), "0", "0"][:3])


def installed(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def not_installed(requirements: Iterable[str]) -> list[str]:
    """Returns those of the pinned requirements that the environment does not meet."""
    missing = []
    for requirement in requirements:
        name, _, version = requirement.partition("==")
        if installed(name) != version:
            missing.append(requirement)
    return missing


def published(package: str) -> list[str]:
    """Asks the package index for the final releases, oldest first."""
    versions = listed_versions(package)
    return sorted((version for version in versions if re.fullmatch(r"\d+\.\d+\.\d+", version)), key=Version)


def nearest(release: str, releases: Iterable[str]) -> str | None:
    """Prefers the same series, and then the last before it, as a build between releases has the later number."""
    wanted = Version(release)

    def closeness(text: str) -> tuple[object, ...]:
        other = Version(text)
        order = other.release if other <= wanted else tuple(-part for part in other.release)
        return other.release[:2] == wanted.release[:2], other <= wanted, order

    return max(releases, key=closeness, default=None)


def cache_root() -> Path:
    return Path(os.environ.get("NPUDOCTOR_CACHE") or platformdirs.user_cache_dir("npudoctor", False)).absolute()


def cache_folder(requirement: str) -> Path:
    return cache_root() / f"{sys.implementation.cache_tag}-{sys.platform}" / requirement.replace("==", "-")


def to_download(requirements: Iterable[str]) -> list[str]:
    return [requirement for requirement in requirements if not cache_folder(requirement).is_dir()]


def cache_bytes() -> int:
    """Returns the size of all the files in the cache. Links, which Wine makes to the whole disk, are not followed."""
    total = 0
    for folder, _, names in os.walk(cache_root()):
        for name in names:
            with contextlib.suppress(OSError):  # another run may be at work there
                total += Path(folder, name).lstat().st_size
    return total


@contextlib.contextmanager
def staged(path: Path) -> Iterator[tuple[Path, Scratch]]:
    """Gives a place to build what is to lie at `path` in the cache. It gets there whole, or else nothing stays.

    A process that builds it is a child of the scratch folder, so that it ends if we are killed.
    """
    with _writing_to_the_cache():
        path.parent.mkdir(parents=True, exist_ok=True)
        with Scratch(cache_root()) as scratch:
            yield (unfinished := scratch.folder / path.name), scratch
            if not path.exists():  # another run may have been quicker
                rename(unfinished, path, _SCANNER_SECONDS)


@contextlib.contextmanager
def _writing_to_the_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(
            f"Cannot write to npudoctor's cache, {cache_root()}: {error.strerror}. Free some space or see that no "
            "virus scanner blocks that folder, or point NPUDOCTOR_CACHE at another."
        ) from error


def install(requirement: str, progress: Progress) -> Path:
    """Returns the package's folder, after fetching it if this is its first use."""
    folder = cache_folder(requirement)
    with _installing:
        if not folder.is_dir():
            with progress.task(f"Downloading {requirement}"), staged(folder) as (target, scratch):
                unpack_wheel(requirement, target, scratch)
    return folder
