"""The Windows side of a Linux machine, where Intel's NPU compiler runs. Only the probe goes there.

Its parts lie in the cache: a Wine prefix, a Python for Windows, and a folder for each Windows wheel.
"""

import os
import platform
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from npudoctor.core import packages
from npudoctor.core.downloading import run_step, unpack_wheel
from npudoctor.core.probing import PROBES
from npudoctor.errors import UnavailableError
from npudoctor.progress import Progress
from npudoctor.supervisor.child import Command
from npudoctor.supervisor.executables import with_stack_size
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.wine import UNDER_WINE

_PYTHON_VERSION = "3.11"
_PYTHON, _PREFIX = f"python-{_PYTHON_VERSION}", "prefix"
_RATTLER = "py-rattler==0.30.0"
_DEBIAN_LOADERS = "/usr/lib/wine"
_INSTALL_COMMANDS = {
    "apt-get": "sudo apt-get install --no-install-recommends wine wine64",
    "dnf": "sudo dnf install wine",
    "pacman": "sudo pacman -S wine",
    "zypper": "sudo zypper install wine",
}
_lock = threading.Lock()
_keepers: dict[Path, subprocess.Popen[bytes]] = {}  # by prefix


def is_possible() -> bool:
    """Says whether Wine could run the compiler here, which is built only for x64."""
    return sys.platform == "linux" and platform.machine() == "x86_64"


def lacks() -> str | None:
    """Returns how to install Wine, or None if it is there."""
    if shutil.which("wineserver") and _loader():
        return None
    command = next((command for tool, command in _INSTALL_COMMANDS.items() if shutil.which(tool)), None)
    how = f"Install it with: {command}" if command else "Install your system's 64-bit `wine` package."
    return f"Intel's NPU compiler is a Windows library, so on Linux it needs Wine. {how}"


def downloads(requirements: Sequence[str]) -> list[str]:
    """Returns what `fetch` would have to download now."""
    parts = {"Python": _home() / _PYTHON} | {wheel: _folder_of(wheel) for wheel in ("numpy", *requirements)}
    return [f"{name} for Windows" for name, folder in parts.items() if not folder.is_dir()]


def fetch(requirements: Sequence[str], progress: Progress) -> list[Path]:
    """Returns the folders of the wheels, once the whole Windows side is set up and running."""
    if missing := lacks():
        raise UnavailableError(missing)
    wheels = [*requirements, "numpy"]
    with _lock:
        for wheel in wheels:  # first, as a mistyped release should fail before the long steps
            _make(_folder_of(wheel), f"Downloading {wheel} for Windows", partial(_install_wheel, wheel), progress)
        _make(_home() / _PYTHON, "Downloading Python for Windows", partial(_install_python, progress), progress)
        _make(_home() / _PREFIX, "Setting up Wine, for this first use only", _create_prefix, progress)
        _keep_wine_running()
    return [_folder_of(wheel) for wheel in wheels]


def command(probe: str, folders: Sequence[Path], stack_mb: int | None) -> Command:
    """Returns the probe, with the Python for Windows. `folders` are from `fetch`."""
    env = {**_variables(_home() / _PREFIX), UNDER_WINE: "1", "OPENBLAS_NUM_THREADS": "1"}
    env["PYTHONPATH"] = ";".join(map(_windows_path, folders))
    return Command([_loader(), str(_python(stack_mb)), _windows_path(PROBES / "probe.py"), probe], env, stack_mb)


def _home() -> Path:
    return packages.cache_root() / "wine"


def _folder_of(wheel: str) -> Path:
    return _home() / f"wheels-{_PYTHON_VERSION}" / wheel.replace("==", "-")


def _loader() -> str:
    """A 32-bit `wine` would hand the probe to another process, out of the supervisor's sight."""
    return shutil.which("wine64") or shutil.which("wine64", path=_DEBIAN_LOADERS) or shutil.which("wine") or ""


def _windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def _variables(prefix: Path) -> dict[str, str]:
    return {
        "WINEPREFIX": str(prefix),
        "WINEARCH": "win64",
        "WINEDEBUG": "-all",
        "WINEPATH": _windows_path(_home() / _PYTHON / "Library" / "bin"),
        # numpy needs Microsoft's own C runtime. Wine's debugger would hold a crashed process, and
        # the rest would offer downloads or add to the user's menus.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe=d;mscoree=d;mshtml=d;winemenubuilder.exe=d",
        "LC_ALL": "C.UTF-8",
        "PYTHONIOENCODING": "utf-8",
        "PYTHONDONTWRITEBYTECODE": "",  # the wheels lie in our own cache, and each probe would compile them again
        **dict.fromkeys(("DISPLAY", "WAYLAND_DISPLAY", "PYTHONHOME", "PYTHONPATH"), ""),
    }


def _python(stack_mb: int | None) -> Path:
    python = _home() / _PYTHON / "python.exe"
    if not stack_mb:
        return python
    copy = python.with_stem(f"python-stack-{stack_mb}")
    _make(copy, "Copying Python", lambda path, _: path.write_bytes(with_stack_size(python, stack_mb)), Progress())
    return copy


def _make(path: Path, task: str, build: Callable[[Path, Scratch], object], progress: Progress) -> None:
    """What is at `path` is always whole, however a run ends and however many there are."""
    if path.exists():
        return
    with progress.task(task), packages.staged(path) as (unfinished, scratch):
        build(unfinished, scratch)


def _install_wheel(wheel: str, folder: Path, scratch: Scratch) -> None:
    for_windows = "--platform=win_amd64", f"--python-version={_PYTHON_VERSION}"
    unpack_wheel(wheel, folder, scratch, for_windows)


def _install_python(progress: Progress, folder: Path, scratch: Scratch) -> None:
    script, rattler = Path(__file__).with_name("conda_python.py"), packages.install(_RATTLER, progress)
    argv = [sys.executable, "-I", str(script), str(rattler), _PYTHON_VERSION, str(folder)]
    problem = "Python for Windows could not be fetched from conda-forge. Check the connection."
    run_step(argv, {}, scratch, problem)


def _create_prefix(prefix: Path, scratch: Scratch) -> None:
    """In one child, as Wine's server outlives each step, and saves the registry when it ends."""
    steps = '"$0" wineboot --init && "$0" winecfg -v win10 && wineserver --wait'
    run_step(["/bin/sh", "-c", steps, _loader()], _variables(prefix), scratch, "Wine could not set itself up.")


def _keep_wine_running() -> None:
    """Wine's server and services belong to the first program that needs them, and end after the last.

    If that were a trial, they would be killed with it. So the first is one that just waits for our end.
    """
    prefix = _home() / _PREFIX
    if prefix in _keepers and _keepers[prefix].poll() is None:
        return
    keeper = subprocess.Popen(
        [_loader(), _python(None), "-S", "-c", "import sys; print('ready', flush=True); sys.stdin.read()"],
        env=os.environ | _variables(prefix),
        cwd=prefix,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert keeper.stdout
    if not keeper.stdout.readline():
        raise UnavailableError(f"Wine could not start Python for Windows. To set it up anew, delete {_home()}.")
    _keepers[prefix] = keeper
