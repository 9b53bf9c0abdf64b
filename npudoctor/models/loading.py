"""Opens a model by what is in the file, whatever it is called, and says what is wrong with a bad one."""

import re
import zipfile
from pathlib import Path
from typing import IO, cast

import onnx
from google.protobuf.message import DecodeError
from isal import igzip, isal_zlib

from npudoctor.errors import InputError
from npudoctor.models import quantized
from npudoctor.models.katago import builtin
from npudoctor.models.katago.reader import NEWEST_VERSION, NewerFormatError, Reader
from npudoctor.models.katago.tokens import FormatError, Tokens, most_unpacked
from npudoctor.models.model import KataGoModel, Model
from npudoctor.models.onnx_file import OnnxModel
from npudoctor.progress import Progress

MAX_ONNX_BYTES = 2**31  # protobuf's own limit; weights past it are external data
_GZIP = b"\x1f\x8b"
_KATAGO = re.compile(rb"(\xef\xbb\xbf)?\s*[!-~]+\s+-?\d+(\s|$)")
_AGAIN = "Download it again."
_CHECKPOINT = "is a training checkpoint, not an exported net. Use the .bin.gz file, or export it to ONNX."
_IMPOSTORS = {
    rb"\Z": f"is empty. {_AGAIN}",
    rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)": "is a web page (HTML), saved in place of the model. "
    "Open the link in a browser and use its download button.",
    rb"(\xef\xbb\xbf)?version https://git-lfs": "is a Git LFS pointer, not the model. Run `git lfs pull`, or use "
    "the site's download button.",
    rb"\x80[\x02-\x05]|.{4}\0{4}\{\"": _CHECKPOINT,
    rb"\xff\xfe|\xfe\xff": "was saved as UTF-16 text, as PowerShell's > does. Use the file as it was downloaded.",
    rb"\x1f\x8b": "is compressed twice. Unzip it once.",
}


def load_model(source: str | Path, progress: Progress | None = None) -> Model:
    progress = progress or Progress()
    if str(source).lower().startswith(builtin.PREFIX):
        with progress.task(f"Making {source}"):
            return KataGoModel(str(source).lower(), [], builtin.builtin_net(str(source)))
    if str(source).lower() == quantized.NAME:
        return OnnxModel(Path(quantized.NAME), quantized.quantized_convnet(), usable_as_is=False, on_disk=False)
    path = Path(source)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the model file in it.")
    try:
        with path.open("rb") as file, progress.task(f"Reading {path.name}"):
            zipped = file.read(2) == _GZIP
            file.seek(0)
            return _read(path, cast(IO[bytes], igzip.IGzipFile(fileobj=file)) if zipped else file, zipped)
    except EOFError:
        raise InputError(f"{path.name} ends too early: the download was cut short. {_AGAIN}") from None
    except NewerFormatError as error:
        raise InputError(
            f"{path.name} uses {error}; this npudoctor reads formats up to {NEWEST_VERSION}. "
            "Update npudoctor, or check the file that `katago dumponnx` makes from it."
        ) from None
    except (FormatError, ValueError, isal_zlib.error, igzip.BadGzipFile) as error:  # type: ignore[misc]
        raise InputError(f"{path.name} is damaged: {error}. Download or export it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _read(path: Path, stream: IO[bytes], zipped: bool) -> Model:
    head, size = stream.read(4096), path.stat().st_size
    stream.seek(0)
    if head.startswith(b"PK"):
        raise InputError(f"{path.name} {_about_zip(path)}")
    for pattern, problem in _IMPOSTORS.items():
        if re.match(pattern, head, re.I | re.S):
            raise InputError(f"{path.name} {problem}")
    if _KATAGO.match(head):
        return KataGoModel(path.name, [path], Reader(Tokens(stream, size)).net())
    limit = min(MAX_ONNX_BYTES, most_unpacked(size))
    data = b"" if size > limit else stream.read(limit + 1 if zipped else -1)
    if len(data) > limit or size > limit:
        raise InputError(f"{path.name} is, or unpacks to, over the limit of {limit:,} bytes. Is it the right file?")
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.HasField("graph"):
        if head.startswith(b"\x08"):  # the IR version, with which ONNX files start
            raise InputError(f"{path.name} is an ONNX file that is cut short or damaged. {_AGAIN}")
        raise InputError(f"{path.name} is neither a KataGo net nor an ONNX model. Is it the right file?")
    del data
    # Runtimes choose a reader by the file's name.
    return OnnxModel(path, proto, usable_as_is=not zipped and path.suffix == ".onnx" and not path.is_symlink())


def _about_zip(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError):
        return f"is a damaged zip file. {_AGAIN}"
    if any(name.endswith((".pkl", ".ckpt", ".pt", ".pth")) for name in names):
        return _CHECKPOINT.replace("training", "PyTorch")
    return "is a zip file. Unzip it, and name the model inside."
