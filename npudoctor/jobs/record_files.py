"""Gathers what each process of a recorded program saved into one folder for each model."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from npudoctor.numerics.inputs.recordings import INDEX, Recording, Run, read_recording
from npudoctor.text import model_stem, printable

_MOST_FEEDS = 24  # beside the run


class _Note(msgspec.Struct):
    """What one process knows of one model, as probes/recorder writes it."""

    model: str
    calls: int
    values: dict[int, int]  # for each call that it kept, how many it has
    run: list[int]
    fed_back: dict[str, str]
    skipped: str


class _Call(NamedTuple):
    file: Path
    values: int


@dataclass(frozen=True)
class Saved:
    model: Path
    calls: int
    feeds: int = 0
    folder: Path | None = None  # none if there was nothing to save
    run: int = 0  # how many of the feeds are consecutive calls
    skipped: str = ""  # why some calls could not be saved


def collect(work: Path, folder: Path) -> list[Saved]:
    """Moves a bounded sample from `work` into `folder`, beside any that an earlier recording left there."""
    by_model: dict[str, dict[Path, _Note]] = {}
    for file in sorted(work.glob("*/note.json")):
        note = msgspec.convert(json.loads(file.read_bytes()), _Note, str_keys=True)
        by_model.setdefault(note.model, {})[file.parent] = note
    return [_save(Path(model), notes, work, folder) for model, notes in by_model.items()]


def _save(model: Path, notes: dict[Path, _Note], work: Path, folder: Path) -> Saved:
    calls, skipped = sum(note.calls for note in notes.values()), max(note.skipped for note in notes.values())
    found = [
        _Call(place / f"{call}.npz", values)
        for place, note in notes.items()
        for call, values in sorted(note.values.items())
    ]
    if not (found := [call for call in found if call.file.exists()]):  # a process that still runs may drop some
        return Saved(model, calls, skipped=skipped)
    place, longest = max(notes.items(), key=lambda item: len(item[1].run))
    run = [place / f"{call}.npz" for call in longest.run]
    chosen = {*run, *_sample([call for call in found if call.file not in run])}
    is_own_copy = work in model.parents
    home, earlier = _home(folder, model, is_own_copy)
    home.mkdir(exist_ok=True)
    if is_own_copy:
        for file in model.parent.glob(f"{model.stem}.*"):
            file.replace(home / file.name)
        model = home.absolute() / model.name
    names = dict(zip((call.file for call in found if call.file in chosen), _free_names(home), strict=False))
    runs = [*earlier.runs, Run([names[file] for file in run], longest.fed_back)] if run else earlier.runs
    (index := work / INDEX).write_bytes(
        msgspec.json.format(msgspec.json.encode(Recording(_spelled(model), earlier.calls + calls, runs)))
    )
    index.replace(home / INDEX)
    for file, name in names.items():
        file.replace(home / name)
    return Saved(model, calls, len(names), home, len(run), skipped)


def _sample(calls: list[_Call]) -> list[Path]:
    """One process keeps few enough, but a program may start many."""
    by_size = sorted(calls, key=lambda call: call.values)
    spread = calls[:: 1 + max(len(calls) - 1, 0) // (_MOST_FEEDS - 2)]
    return [call.file for call in (*by_size[:1], *by_size[-1:], *spread)]


def _home(folder: Path, model: Path, is_own_copy: bool) -> tuple[Path, Recording]:
    """The folder of this model's earlier recording or else a new one, and never that of anything else."""
    stem = model_stem(model.name)
    for home in (folder / (stem if number == 1 else f"{stem}-{number}") for number in itertools.count(1)):
        if not home.exists():
            break
        earlier = read_recording(home) if home.is_dir() else None
        if earlier and earlier.model == _spelled(home.absolute() / model.name if is_own_copy else model):
            return home, earlier
    return home, Recording("")


def _spelled(model: Path) -> str:
    return printable(str(model.resolve()))


def _free_names(home: Path) -> Iterator[str]:
    taken = (re.fullmatch(r"call-([0-9]{1,9})\.npz", file.name, re.IGNORECASE) for file in home.iterdir())
    start = 1 + max((int(match[1]) for match in taken if match), default=0)
    return (f"call-{number:03}.npz" for number in itertools.count(start))
