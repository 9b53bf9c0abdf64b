"""Opens a model by what is in the file, whatever it is called, and says what is wrong with a bad one."""

import re
import zipfile
from pathlib import Path
from typing import IO, cast

from npudoctor.compression import gzip, zlib
from npudoctor.core.family import Model, ModelFile
from npudoctor.errors import InputError
from npudoctor.families.registry import FAMILIES
from npudoctor.progress import Progress

_GZIP = b"\x1f\x8b"
_AGAIN = "Download it again."
_CHECKPOINT = "is a training checkpoint, not an exported net. Use the .bin.gz file, or export it to ONNX."
_MODEL_NAMES = re.compile(r".*\.(onnx|xml|(bin|txt)\.gz)", re.I)
_MOST_LISTED = 20
# What a file starts with, and what it then is.
_IMPOSTORS = (
    (rb"\Z", f"is empty. {_AGAIN}"),
    (
        rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)",
        "is a web page (HTML), saved in place of the model. Open the link in a browser and use its download button.",
    ),
    (
        rb"(\xef\xbb\xbf)?version https://git-lfs",
        "is a Git LFS pointer, not the model. Run `git lfs pull`, or use the site's download button.",
    ),
    (rb".{4}TFL3", "is a TFLite model. Convert it to ONNX: python -m tf2onnx.convert --tflite FILE --output OUT.onnx"),
    (rb"GGUF", "is a GGUF file. Export the model that it came from to ONNX: optimum-cli export onnx --model NAME OUT"),
    (
        rb".{4}\0{4}\{\"",
        "is a safetensors checkpoint, which has weights but no graph. Export its model to ONNX: "
        "optimum-cli export onnx --model FOLDER OUT",
    ),
    (rb"\x80[\x02-\x05]", _CHECKPOINT),
    (rb"\xff\xfe|\xfe\xff", "was saved as UTF-16 text, as PowerShell's > does. Use the file as it was downloaded."),
    (_GZIP, "is compressed twice. Unzip it once."),
)


def load_model(source: str | Path, progress: Progress | None = None) -> Model:
    """Returns the model in a file, or a built-in one. Raises InputError, with the cause, for anything else."""
    progress, path = progress or Progress(), Path(source)
    with progress.task(f"Reading {path.name}"):
        built_in = (family.built_in(str(source).lower()) for family in FAMILIES)
        model = next(filter(None, built_in), None) or _open(path)
    for family in FAMILIES:
        model = family.adopt(model)
    return model


def _open(path: Path) -> Model:
    if path.is_dir():
        raise InputError(f"{path} is a folder. {_models_in(path)}")
    try:
        with path.open("rb") as file:
            zipped = file.read(2) == _GZIP
            file.seek(0)
            return _read(path, cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file, zipped)
    except EOFError:
        raise InputError(f"{path.name} ends too early: the download was cut short. {_AGAIN}") from None
    except (ValueError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path.name} is damaged: {error}. Download or export it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _read(path: Path, stream: IO[bytes], zipped: bool) -> Model:
    file = ModelFile(path, stream, stream.read(4096), zipped)
    if file.head.startswith(b"PK"):
        raise InputError(f"{path.name} {_about_zip(path)}")
    for family in FAMILIES:
        stream.seek(0)
        if model := family.read(file):
            return model
    for pattern, problem in _IMPOSTORS:
        if re.match(pattern, file.head, re.I | re.S):
            raise InputError(f"{path.name} {problem}")
    raise InputError(f"{path.name} is neither a KataGo net nor an ONNX or OpenVINO model. Is it the right file?")


def _models_in(folder: Path) -> str:
    files = (file for pattern in ("*", "*/*") for file in sorted(folder.glob(pattern)))
    names = [file.relative_to(folder).as_posix() for file in files if _MODEL_NAMES.fullmatch(file.name)]
    if not names:
        return "It holds no .onnx, .xml or .bin.gz file. Name a model file."
    more = f", and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return f"Name one of the models in it: {', '.join(names[:_MOST_LISTED])}{more}."


def _about_zip(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError):
        return f"is a damaged zip file. {_AGAIN}"
    if any(name.endswith((".pkl", ".ckpt", ".pt", ".pth")) for name in names):
        return _CHECKPOINT.replace("training", "PyTorch")
    return "is a zip file. Unzip it, and name the model inside."
