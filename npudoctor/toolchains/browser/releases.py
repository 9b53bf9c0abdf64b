"""The releases of onnxruntime-web: which there are, and their folders in the cache."""

import re
import threading
from pathlib import Path

from packaging.version import Version

from npudoctor.core import packages
from npudoctor.errors import UnavailableError
from npudoctor.progress import Progress
from npudoctor.toolchains.browser.shared import browser_npm

PACKAGE = browser_npm.PACKAGE
DEFAULT = "1.31.1"  # fixed, so that a verdict does not change from one day to the next, and needs no network
OLDEST = Version("1.19.0")  # the first that comes as JavaScript modules
_fetching = threading.Lock()


def folder_of(version: str) -> Path:
    return packages.cache_root() / "npm" / f"{PACKAGE}-{version}"


def fetched(version: str, progress: Progress) -> Path:
    """Returns the release's folder, after downloading it if this is its first use."""
    folder = folder_of(version)
    with _fetching:
        if not folder.is_dir():
            try:
                task = progress.task(f"Downloading {PACKAGE}=={version}")
                with task as advance, packages.staged(folder) as (place, _):
                    browser_npm.Registry().fetch(version, place, advance)
            except browser_npm.FetchError as error:
                raise UnavailableError(str(error)) from None
    return folder


def published() -> list[str]:
    """Asks the registry for the final releases that can be tested, oldest first."""
    try:
        names = browser_npm.Registry().releases()
    except browser_npm.FetchError as error:
        raise UnavailableError(str(error)) from None
    final = (name for name in names if re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", name))
    return sorted((name for name in final if Version(name) >= OLDEST), key=Version)
