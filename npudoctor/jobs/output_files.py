"""Sees that a file which the user names for output harms nothing."""

from collections.abc import Iterable
from pathlib import Path

from npudoctor.core.run_files import refuse_inputs
from npudoctor.errors import InputError
from npudoctor.settings import Request

_PROGRAM_SUFFIXES = (".exe", ".dll", ".so", "")


def files_of(request: Request) -> list[Path]:
    """Returns the files that a request was read from: configs with what they include, and the user's programs."""
    folders = [build.app for build in (request, request.other) if build and build.app]
    programs = [file for app in folders for file in app.iterdir() if file.suffix.lower() in _PROGRAM_SUFFIXES]
    return [*request.included, *filter(Path.is_file, programs)]


def guard_output(path: Path, inputs: Iterable[Path], suffix: str = ".onnx") -> None:
    """Raises InputError if a model cannot be written there, or if it or its weights would replace another file."""
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder, or its folder does not exist. Choose another with -o.")
    if suffix != ".onnx" and path.suffix != suffix:
        raise InputError(f"This model is written as a {suffix} file. End the name after -o with that.")
    weights = path.with_name(f"{path.name}.data") if suffix == ".onnx" else path.with_suffix(".bin")
    refuse_inputs([path, weights], inputs)
    if weights.exists() and not path.exists():  # or else it belongs to the model that the user means to replace
        raise InputError(f"The weights of {path} would overwrite {weights}. Choose another name with -o.")
