"""Writes the graph that KataGo would build."""

from collections.abc import Iterable
from pathlib import Path

from npudoctor.errors import InputError
from npudoctor.models.loading import load_model
from npudoctor.progress import Progress
from npudoctor.settings import Settings
from npudoctor.text import count


def export(source: str, settings: Settings, path: Path, progress: Progress) -> str:
    """Returns a line about the file."""
    guard_target(path, [Path(source)])
    model = load_model(source, progress)
    guard_target(path, model.files)
    draft = model.draft(settings.changed({"batch": settings.batch or "dynamic"}))
    with progress.task(f"Writing {path.name}", sum(blob.size for blob in draft.blobs.values())) as advance:
        draft.write(path, advance)
    return f"Wrote {path}: {count(len(draft.proto.graph.node), 'node')}, from {model.description}."


def guard_target(path: Path, inputs: Iterable[Path]) -> None:
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder, or its folder does not exist. Choose another with -o.")
    targets = [
        file for file in (path, path.with_name(path.name + ".data"), path.with_suffix(".passing.onnx")) if file.exists()
    ]
    if any(given.exists() and given.samefile(target) for given in inputs for target in targets):
        raise InputError(f"Writing {path} would overwrite the model itself. Choose another name with -o.")
