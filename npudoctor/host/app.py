"""The runtime releases that a program carries, read from the files beside it. Nothing is run or loaded."""

import mmap
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from npudoctor.errors import InputError

_LIBRARY = re.compile(r"(lib)?(openvino|onnxruntime|tbb|ze_)[\w.-]*\.(dll|so[.\d]*)", re.I)
_FIRST_WITHOUT_FORCED_DRIVER = Version("1.26")  # microsoft/onnxruntime#28297


@dataclass(frozen=True)
class App:
    folder: Path
    libraries: dict[str, str]  # lower-case file name: version, or "" if it states none
    pads_batches: bool | None  # KataGo 1.18 or later; None if there is no KataGo to tell by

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


def read_app(path: Path) -> App:
    if not path.exists():
        raise InputError(f"--app: there is no {path}. Name the program, such as katago.exe, or its folder.")
    folder = path if path.is_dir() else path.parent
    files = sorted(file for place in (folder, folder / "lib") if place.is_dir() for file in place.iterdir())
    libraries = {f.name.lower(): library_version(f) for f in files if _LIBRARY.fullmatch(f.name) and f.is_file()}
    program = next(
        (f for f in (path, *files) if f.is_file() and re.fullmatch(r"katago[\w-]*(\.exe)?", f.name, re.I)), None
    )
    app = App(folder, libraries, _mentions(program, b"onnxPadBatch") if program else None)
    if not app.openvino:
        raise InputError(
            f"--app: {folder} has no OpenVINO library that states its release. "
            "Name the folder that holds openvino.dll, or give the release with --openvino."
        )
    return app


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
    stated = (re.match(rb"\d+\.\d+\.\d+", table.get(b"FileVersion", b"")) for table in tables)
    return next((found[0].decode() for found in stated if found), "")


def differences(first: App, second: App) -> list[str]:
    def state(app: App, name: str) -> str:
        return app.libraries[name] or "present" if name in app.libraries else "absent"

    changes: dict[str, list[str]] = {}
    for name in sorted(first.libraries.keys() | second.libraries.keys()):
        if state(first, name) != state(second, name):
            changes.setdefault(f"{state(first, name)} against {state(second, name)}", []).append(name)
    if first.pads_batches != second.pads_batches and None not in (first.pads_batches, second.pads_batches):
        changes[f"only the {'first' if first.pads_batches else 'second'} has it"] = ["batch padding"]
    return [f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {how}" for how, names in changes.items()]


def nearby_katago(model_files: list[Path]) -> Path | None:
    places = [*(file.parent for file in model_files[:1]), Path()]
    beside = (place / name for place in places for name in ("katago.exe", "katago"))
    on_path = shutil.which("katago")
    return next((path for path in beside if path.is_file()), Path(on_path) if on_path else None)


def _mentions(program: Path, word: bytes) -> bool | None:
    try:
        with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            return contents.find(word) >= 0
    except (OSError, ValueError):
        return None
