"""Other releases of packages, each installed once into a folder of its own, as vendors' wheels collide."""

import contextlib
import importlib.metadata
import math
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs
from packaging.version import Version

from npudoctor.errors import InputError, UnavailableError
from npudoctor.progress import Progress
from npudoctor.supervisor.child import Child, Command
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.watchdog import Limits

_STEP = Limits(seconds=1800, memory_mb=math.inf, idle=1800)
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
    with Scratch() as scratch:
        said = _pip(["index", "versions"], package, scratch)
    listing = said.partition("Available versions:")[2].partition("\n")[0]
    versions = (version.strip() for version in listing.split(","))
    return sorted((version for version in versions if re.fullmatch(r"\d+\.\d+\.\d+", version)), key=Version)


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
    path.parent.mkdir(parents=True, exist_ok=True)
    with Scratch(cache_root()) as scratch:
        yield (unfinished := scratch.folder / path.name), scratch
        if not path.exists():  # another run may have been quicker
            unfinished.rename(path)


def install(requirement: str, progress: Progress) -> Path:
    """Returns the package's folder, after fetching it if this is its first use."""
    folder = cache_folder(requirement)
    with _installing:
        if not folder.is_dir():
            with progress.task(f"Downloading {requirement}"), staged(folder) as (target, scratch):
                pip_install(requirement, target, scratch)
    return folder


def pip_install(requirement: str, target: Path, scratch: Scratch, options: Sequence[str] = ()) -> None:
    _pip(["install", "--no-deps", "--only-binary=:all:", "--target", str(target), *options], requirement, scratch)


def run_step(argv: Sequence[str], variables: Mapping[str, str], scratch: Scratch, problem: str) -> str:
    """Returns what a program said. Raises UnavailableError, with `problem` and its last words, if it fails."""
    with Child(Command(argv, variables, reports=False, answers_by_exit_code=True), scratch) as child:
        child.close_input()
        outcome = child.watch(_STEP)
    if not outcome.passed:
        raise UnavailableError(f"{problem} {outcome.reason or outcome.status}")
    return child.log.text()


def _pip(words: Sequence[str], requirement: str, scratch: Scratch) -> str:
    argv = [sys.executable, "-X", "utf8", "-m", "pip", "--disable-pip-version-check", "--no-input", *words, requirement]
    problem = f"pip could not fetch {requirement}. Check the number and the connection."
    return run_step(argv, {"TMPDIR": str(scratch.folder)}, scratch, problem)
