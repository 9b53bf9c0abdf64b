"""The runtime releases that a program carries, read from the files beside it. Nothing is run or loaded."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from npudoctor.errors import InputError
from npudoctor.text import shell_words

_LIBRARY = re.compile(r"(lib)?(openvino|onnxruntime|tbb|ze_)[\w.-]*\.(dll|so[.\d]*)", re.I)
_APPIMAGE = re.compile(rb"\x7fELF.{4}AI\x02", re.S)
_FIRST_WITHOUT_FORCED_DRIVER = Version("1.26")  # microsoft/onnxruntime#28297


@dataclass(frozen=True)
class App:
    folder: Path
    libraries: dict[str, str]  # lower-case file name: version, or "" if it states none

    @property
    def openvino(self) -> str:
        return self._version("openvino") or ""

    @property
    def onnxruntime(self) -> str | None:
        return self._version("onnxruntime")

    @property
    def why_driver_compiles(self) -> str | None:
        """None if the program can use OpenVINO's own NPU compiler."""
        legacy = any(re.match(r"(lib)?onnxruntime_providers_openvino\.", name) for name in self.libraries)
        if legacy and self.onnxruntime and Version(self.onnxruntime) < _FIRST_WITHOUT_FORCED_DRIVER:
            return f"ONNX Runtime {self.onnxruntime} asks for it"
        return None if any("npu_compiler" in name for name in self.libraries) else "it carries no NPU compiler"

    def _version(self, stem: str) -> str | None:
        versions = (v for name, v in self.libraries.items() if re.match(rf"(lib)?{stem}\.(dll|so)", name))
        return next(filter(None, versions), None)


def program_folder(path: Path) -> Path:
    """Returns the folder that holds the program, which in an unpacked AppImage is usr/bin."""
    folder = path if path.is_dir() else path.parent
    return folder / "usr/bin" if (folder / "AppRun").exists() and (folder / "usr/bin").is_dir() else folder


def read_app(path: Path) -> App:
    if not path.exists():
        raise InputError(f"--app: there is no {path}. Name the program, such as katago.exe, or its folder.")
    folder = program_folder(path)
    places = [folder, folder / "lib", *([folder.parent / "lib"] if folder.name == "bin" else [])]
    files = sorted(file for place in places if place.is_dir() for file in place.iterdir())
    libraries = {f.name.lower(): library_version(f) for f in files if _LIBRARY.fullmatch(f.name) and f.is_file()}
    app = App(folder, libraries)
    if app.openvino:
        return app
    if packed := next(filter(_is_appimage, [path] if path.is_file() else files), None):
        raise InputError(
            f"--app: {packed.name} is an AppImage, whose libraries are packed inside it. Unpack them with "
            f"`{shell_words([str(packed.absolute()), '--appimage-extract'])}`, and then give --app squashfs-root."
        )
    raise InputError(
        f"--app: {folder} has no OpenVINO library that states its release. "
        "A build without OpenVINO does not use Intel's NPU: to see why it fails, use `npudoctor run -- COMMAND`. "
        "If it has OpenVINO, name the folder that holds openvino.dll or libopenvino.so, or give --openvino VERSION."
    )


def _is_appimage(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return bool(_APPIMAGE.match(file.read(11)))


def library_version(path: Path) -> str:
    if path.suffix.lower() != ".dll":
        if whole := re.search(r"\.so\.(\d+\.\d+\.\d+)$", path.resolve().name):
            return whole[1]
        packed = re.search(r"openvino.*\.so\.(\d\d)(\d)(\d)$", path.name)
        return "20{}.{}.{}".format(*packed.groups()) if packed else ""
    import pefile

    try:
        with pefile.PE(str(path), fast_load=True) as image:
            image.parse_data_directories([pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_RESOURCE"]])
            blocks = [block for group in getattr(image, "FileInfo", []) for block in group]
            tables = [table.entries for block in blocks for table in getattr(block, "StringTable", [])]
    except (pefile.PEFormatError, OSError):
        return ""
    stated = (re.match(rb"(\d+\.\d+)\.(\d+)", table.get(b"FileVersion", b"")) for table in tables)
    if not (found := next(filter(None, stated), None)):
        return ""
    return found[0].decode() if len(found[2]) <= 3 else _release_inside(path, found[1])


def _release_inside(library: Path, series: bytes) -> str:
    """Microsoft's builds have a date as their third number. The release is a text of its own, if it is there at all."""
    releases = set(re.findall(rb"\0(%s\.\d{1,2})(?=\0)" % re.escape(series), library.read_bytes()))
    return (releases.pop() if len(releases) == 1 else series).decode()


def differences(first: App, second: App) -> list[str]:
    def state(app: App, name: str) -> str:
        return app.libraries[name] or "present" if name in app.libraries else "absent"

    changes: dict[str, list[str]] = {}
    for name in sorted(first.libraries.keys() | second.libraries.keys()):
        if state(first, name) != state(second, name):
            changes.setdefault(f"{state(first, name)} against {state(second, name)}", []).append(name)
    described = []
    for how, (name, *others) in changes.items():
        described.append(f"{name} and {len(others)} more: {how}" if others else f"{name}: {how}")
    return described
