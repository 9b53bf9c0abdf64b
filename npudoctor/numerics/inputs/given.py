"""The feeds that --inputs names: files, folders of them, and what `record` saved."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import onnx_ir as ir

from npudoctor.defaults import MAX_FEEDS, MAX_INPUT_BYTES
from npudoctor.errors import InputError
from npudoctor.graph.arrays import Feed
from npudoctor.graph.defaults import given_defaults
from npudoctor.numerics.inputs.files import read_data_set, read_npz, tensor_files
from npudoctor.numerics.inputs.recordings import read_recording
from npudoctor.text import model_stem, quoted_few

_DATA_SET = re.compile(r"test_data_set_[0-9]+", re.IGNORECASE)


class Calls(NamedTuple):
    """Consecutive calls of a recorded program, in order. Each feed is whole, with the state that it really got."""

    feeds: list[Feed]
    fed_back: dict[str, str]  # for each input that carries state, the output of the call before that it got


@dataclass(frozen=True)
class Given:
    """The user's feeds, which may differ in size. If any gives an input that has a default, all hold that input."""

    feeds: list[Feed] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # what to call each feed
    runs: list[Calls] = field(default_factory=list)  # their feeds are among the others too

    def __bool__(self) -> bool:
        return bool(self.feeds)


def read_given(paths: Sequence[Path], model: ir.Model, model_file: Path | None = None) -> Given:
    """Raises InputError unless each feed fits the model. `model_file` picks among the folders of a recording."""
    places = [_folder_for(path, model_file) if path.is_dir() else path for path in paths]
    sources = {source.resolve(): source for place in places for source in _sources(place)}
    if len(sources) > MAX_FEEDS:
        raise InputError(f"--inputs names {len(sources):,} feeds, over the limit of {MAX_FEEDS:,}. Give a sample.")
    names = [source.name for source in sources.values()]
    files = names if len(set(names)) == len(names) else [str(source) for source in sources.values()]
    feeds, room = dict[Path, Feed](), MAX_INPUT_BYTES
    for (key, source), file in zip(sources.items(), files, strict=True):
        feeds[key] = (read_data_set if source.is_dir() else read_npz)(source, file, model)
        room -= sum(array.nbytes for array in feeds[key].values())
        if room < 0:
            raise InputError(f"With {file}, the --inputs are over the limit of 2 GB together. Give fewer.")
    defaults = given_defaults(model, feeds.values())
    feeds = {key: feed | {name: x for name, x in defaults.items() if name not in feed} for key, feed in feeds.items()}
    return Given(list(feeds.values()), files, [run for place in dict.fromkeys(places) for run in _runs(place, feeds)])


def _sources(place: Path) -> list[Path]:
    if not place.is_dir() or tensor_files(place):
        return [place]
    if found := _feeds_in(place):
        return found
    raise InputError(f"The folder {place} has no .npz file and no folder test_data_set_N. Check --inputs.")


def _feeds_in(folder: Path) -> list[Path]:
    """Hidden files are passed over, such as those that macOS adds to a copy."""

    def is_feed(path: Path) -> bool:
        return bool(_DATA_SET.fullmatch(path.name)) if path.is_dir() else path.suffix.lower() == ".npz"

    found = (path for path in folder.iterdir() if is_feed(path) and not path.name.startswith("."))
    return sorted(found, key=lambda path: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path.name))


def _folder_for(folder: Path, model_file: Path | None) -> Path:
    """`record -o FOLDER` makes a folder in it for each model."""
    if _feeds_in(folder) or tensor_files(folder):
        return folder
    inner = (path for path in sorted(folder.iterdir()) if path.is_dir())
    models = {path: recording.model for path in inner if (recording := read_recording(path))}
    if not models:
        return folder
    same_file = [path for path, model in models.items() if model_file and Path(model) == model_file.resolve()]
    stem = model_stem(model_file.name) if model_file else None
    same_name = [path for path, model in models.items() if model_stem(PureWindowsPath(model).name) == stem]
    if len(found := same_file or same_name or list(models)) > 1:
        listed = quoted_few([path.name for path in found], 8)
        raise InputError(
            f"{folder} has recordings of several models: {listed}. Give the right folder in it to --inputs."
        )
    return found[0]


def _runs(place: Path, feeds: dict[Path, Feed]) -> list[Calls]:
    """A run of which the user has deleted a call is no run any more."""
    recording = read_recording(place) if place.is_dir() else None
    runs = (
        [([(place / file).resolve() for file in run.files], run.fed_back) for run in recording.runs]
        if recording
        else []
    )
    return [Calls([feeds[path] for path in paths], fed_back) for paths, fed_back in runs if feeds.keys() >= set(paths)]
