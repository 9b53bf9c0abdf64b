"""Sees that a file which the user names for output harms nothing, and is never mistaken for an earlier one."""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from npudoctor.core.run_facts import MovedAside
from npudoctor.core.run_files import RunFiles, refuse_inputs
from npudoctor.errors import InputError
from npudoctor.families.openvino_ir.family import holds_a_net
from npudoctor.files import partial_of, rename
from npudoctor.settings import Request
from npudoctor.text import is_unicode

_PROGRAM_SUFFIXES = (".exe", ".dll", ".so", "")
_ONNX_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42\x72]")  # its IR version, and another field
_JUNIT_START = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<testsuite")
_OF_A_CHAIN = r"_chain\.(py|json)|\.(part\d+|original)\.onnx(\.data)?|\.weights"  # after the stem of -o


def files_of(request: Request) -> list[Path]:
    """Returns the files that a request was read from: configs with what they include, and the user's programs."""
    folders = [build.app for build in (request, request.other) if build and build.app]
    programs = [file for app in folders for file in app.iterdir() if file.suffix.lower() in _PROGRAM_SUFFIXES]
    return [*request.included, *filter(Path.is_file, programs)]


def guard_output(path: Path, inputs: Iterable[Path], suffix: str | None = None) -> None:
    """Raises InputError if a model cannot be written there, or if it would replace anything but one of its kind.

    `suffix` is that of the model's format, once that is known.
    """
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder, or its folder does not exist. Choose another with -o.")
    if not is_unicode(path):
        raise InputError(f"No runtime could open {path}, as its name is no UTF-8. Choose another with -o.")
    suffix = suffix or (".xml" if path.suffix == ".xml" else ".onnx")
    if suffix != ".onnx" and path.suffix != suffix:
        raise InputError(f"This model is written as a {suffix} file. End the name after -o with that.")
    weights = _weights_beside(path, suffix)
    refuse_inputs([path, weights], inputs)
    if os.path.lexists(path) and not _may_give_way(path, suffix):
        kind = "an ONNX" if suffix == ".onnx" else "an OpenVINO"
        raise InputError(f"That would overwrite {path}, which is not {kind} model. Choose another name with -o.")
    # Beside a model, they belong to the one that the user means to replace, or that a killed run was writing.
    has_model = any(model.is_file() and model.stat().st_size for model in (path, partial_of(path)))
    if os.path.lexists(weights) and not (weights.is_file() and has_model):
        raise InputError(f"The weights of {path} would overwrite {weights}. Choose another name with -o.")
    try:
        (trial := partial_of(path.with_name(f".{path.name}"))).touch()
        trial.unlink()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place with -o.") from None


def guard_junit(path: Path) -> None:
    if path.is_dir() or (path.is_file() and (head := _head(path)) and not _JUNIT_START.match(head)):
        raise InputError(f"That would overwrite {path}, which is not JUnit XML. Choose another name with --junit.")


def guard_chain(path: Path, files: RunFiles) -> None:
    """Raises InputError if a file that is not ours has a name that the parts of `path` may need."""
    for file in path.parent.iterdir():
        is_needed = re.fullmatch(f"{re.escape(path.stem)}({_OF_A_CHAIN})", file.name, re.I)
        if is_needed and not files.may_replace(file):
            raise InputError(
                f"{file} is in the way: -o {path.name} may need that name, and npudoctor did not write that file as "
                "it is now. Move it, or choose another name with -o."
            )


def move_aside(path: Path, suffix: str, files: RunFiles) -> MovedAside | None:
    """Clears `path` and the files that go with it into a folder beside it, where they take the place of the last."""
    model = [file for file in (_weights_beside(path, suffix), path) if file.exists()]
    if not (earlier := [*files.side_files(path), *model]):
        return None
    names = itertools.chain([f"{path.stem}.earlier"], (f"{path.stem}.earlier-{n}" for n in itertools.count(2)))
    aside = next(filter(None, (files.own_folder(path.with_name(name)) for name in names)))
    aside.out.mkdir(exist_ok=True)
    aside.remove_stale("", lambda file: True)
    for file in earlier:
        with aside.writing(aside.out / file.name) as place:
            rename(file, place)
    files.note(earlier)
    return MovedAside(sorted(file.name for file in earlier), aside.out)


def _weights_beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.data") if suffix == ".onnx" else path.with_suffix(".bin")


def _may_give_way(path: Path, suffix: str) -> bool:
    """An empty file is what `mktemp` makes."""
    if not path.is_file():
        return False
    return not (head := _head(path)) or (bool(_ONNX_START.match(head)) if suffix == ".onnx" else holds_a_net(path))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)
