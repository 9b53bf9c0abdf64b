"""Other releases of the runtimes, each installed once into the user's cache folder."""

import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import platformdirs
from packaging.version import Version

from npudoctor.errors import UnavailableError
from npudoctor.progress import Progress
from npudoctor.settings import OPENVINO_PROVIDER, Settings

PLUGIN, LEGACY = "onnxruntime-ep-openvino", "onnxruntime-openvino"
# The OpenVINO release that each provider wheel is built on, oldest first.
PROVIDER_WHEELS = {
    f"{LEGACY}==1.20.0": "2024.4.0",
    f"{LEGACY}==1.21.0": "2025.0.0",
    f"{LEGACY}==1.22.0": "2025.1.0",
    f"{LEGACY}==1.23.0": "2025.3.0",
    f"{LEGACY}==1.24.1": "2025.4.1",
    f"{PLUGIN}==1.4.0": "2026.1.0",
    f"{PLUGIN}==1.4.1": "2026.1.0",
    f"{PLUGIN}==1.5.2": "2026.2.1",
    f"{PLUGIN}==1.6.1": "2026.2.1",
    f"{PLUGIN}==1.7.0": "2026.3.0",
    f"{PLUGIN}==1.8.0": "2026.4.1",
    f"{PLUGIN}==1.8.1": "2026.4.1",
}
_FIRST_LINUX_PLUGIN = Version("1.8")
_PIP_SECONDS = 1800
_installing = threading.Lock()


def installed(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def provider_wheels() -> dict[str, str]:
    """Those that exist for this system."""
    return {
        wheel: release
        for wheel, release in PROVIDER_WHEELS.items()
        if sys.platform == "win32" or LEGACY in wheel or Version(wheel.split("==")[1]) >= _FIRST_LINUX_PLUGIN
    }


def openvino_release(settings: Settings) -> str | None:
    """The OpenVINO that these settings run on, as far as the packages tell."""
    if settings.runtime == "openvino":
        return settings.openvino or installed("openvino")
    if settings.provider not in (None, OPENVINO_PROVIDER):
        return None
    wheels = (
        [settings.provider_wheel] if settings.provider_wheel else [f"{n}=={installed(n)}" for n in (LEGACY, PLUGIN)]
    )
    return settings.openvino or next(filter(None, map(PROVIDER_WHEELS.get, wheels)), None)


def requirements(settings: Settings) -> list[str]:
    """What these settings need beyond the installed packages."""
    if settings.runtime == "openvino":
        wanted = [f"openvino=={settings.openvino}"] if settings.openvino else []
    elif wheel := _provider_wheel(settings):
        wanted = [wheel]
        if LEGACY in wheel and sys.platform == "win32" and wheel in PROVIDER_WHEELS:
            wanted.append(f"openvino=={PROVIDER_WHEELS[wheel]}")  # it needs, but does not bundle, this
        elif PLUGIN in wheel and (settings.onnxruntime or not installed("onnxruntime")):
            wanted.append(f"onnxruntime=={settings.onnxruntime}" if settings.onnxruntime else "onnxruntime")
    else:
        wanted = []
    return [item for item in wanted if item != f"{(name := item.split('==')[0])}=={installed(name)}"]


def packages(settings: Settings) -> list[str]:
    """What pip must install to run as these settings do."""
    names = ["openvino"] if settings.runtime == "openvino" else ["onnxruntime", PLUGIN, LEGACY]
    found = {name: f"{name}=={version}" for name in names if (version := installed(name))}
    chosen = {requirement.split("==")[0]: requirement for requirement in requirements(settings)}
    if LEGACY in chosen:
        return list(chosen.values())
    return [item for name, item in (found | chosen).items() if name != LEGACY or PLUGIN not in chosen]


def is_at_hand(settings: Settings) -> bool:
    """Whether these settings can run with no download."""
    try:
        return all(cache_folder(requirement).is_dir() for requirement in requirements(settings))
    except UnavailableError:
        return False


def package_folders(settings: Settings, progress: Progress) -> list[Path]:
    """To go first on the probe's import path."""
    return [_install(requirement, progress) for requirement in requirements(settings)]


def published_releases(settings: Settings) -> list[str]:
    """Oldest first."""
    if settings.runtime == "onnxruntime":
        return list(dict.fromkeys(provider_wheels().values()))
    listing = _pip("index", "versions", "openvino").partition("Available versions:")[2].partition("\n")[0]
    return sorted(re.findall(r"\b\d{4}\.\d+\.\d+\b", listing), key=Version)


def _provider_wheel(settings: Settings) -> str | None:
    if settings.provider_wheel or not settings.openvino:
        return settings.provider_wheel
    by_release = {release: wheel for wheel, release in provider_wheels().items()}
    if settings.openvino not in by_release:
        known = ", ".join(f"{release} ({wheel})" for release, wheel in by_release.items())
        raise UnavailableError(
            f"No ONNX Runtime provider wheel is built on OpenVINO {settings.openvino}. There are: {known}. "
            "--runtime openvino can test any release."
        )
    return by_release[settings.openvino]


def cache_folder(requirement: str) -> Path:
    cache = Path(os.environ.get("NPUDOCTOR_CACHE") or platformdirs.user_cache_dir("npudoctor", False)).absolute()
    return cache / f"{sys.implementation.cache_tag}-{sys.platform}" / requirement.replace("==", "-")


def _install(requirement: str, progress: Progress) -> Path:
    folder = cache_folder(requirement)
    with _installing:
        if not folder.is_dir():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with progress.task(f"Downloading {requirement}"), tempfile.TemporaryDirectory(dir=folder.parent) as partial:
                target = Path(partial, "packages")
                _pip("install", "--no-deps", "--only-binary=:all:", "--target", str(target), requirement)
                if not folder.is_dir():  # another run may have been quicker
                    target.rename(folder)
    return folder


def _pip(*arguments: str) -> str:
    argv = [sys.executable, "-X", "utf8", "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]
    try:
        done = subprocess.run(
            argv, input="", capture_output=True, encoding="utf-8", errors="replace", timeout=_PIP_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"Downloading {arguments[-1]} took too long. Check the connection.") from None
    if done.returncode:
        said = " ".join(line for line in done.stderr.splitlines() if line.startswith("ERROR"))[-700:]
        raise UnavailableError(f"pip could not fetch {arguments[-1]}. Check the number and the connection. {said}")
    return done.stdout
