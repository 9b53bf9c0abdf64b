"""The files of a run: those that it reads, which it never touches, and those that npudoctor wrote."""

import itertools
import os
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from npudoctor.errors import InputError
from npudoctor.files import write_whole

LIST = ".npudoctor-files.json"
_SAMPLED_BYTES = 2**20
_UNDER_WAY = "under way"  # in place of a stamp, so that a file is still ours if we are killed just after writing it


class _Written(msgspec.Struct):
    stamp: str
    models: str  # those of the run that wrote it
    goes_with: str | None  # the name of a file that the user chose


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raises InputError if an output is one of the inputs, by any spelling or link."""
    for output, given in itertools.product(outputs, inputs):
        if is_same(output, given):
            raise InputError(f"Writing {output} would overwrite the model or its input {given}. Choose another name.")


def is_same(one: Path, other: Path) -> bool:
    """Says whether both exist and are one file. Either may be any word of a command."""
    try:
        return one.samefile(other)
    except (OSError, ValueError):
        return False


class RunFiles:
    """Keeps a list, in the output folder, of what was written. Only that is ever replaced or deleted.

    What goes with a file that the user named is listed beside that file, as the next run may have another folder.
    """

    def __init__(self, out: Path) -> None:
        self._named: list[Path] = []
        self._inputs: list[Path] = []
        self.out, self._models = out, ""
        self._lock = threading.RLock()
        self._fresh: set[str] = set()
        self._written = _read(out / LIST)

    def declare(self, inputs: Sequence[Path], outputs: Sequence[Path] = ()) -> None:
        """Adds to the run's inputs, and to the outputs that the user named. Raises InputError if a file is both."""
        self._inputs += inputs
        self._named += outputs
        refuse_inputs(self._named, self._inputs)
        for named in outputs:
            listed = _read(_list_beside(named)).items()
            self._written |= {self._key(named.parent / Path(name).name): entry for name, entry in listed}

    def relative(self, path: Path) -> str:
        """Returns a path as the report gives it. Windows has no relative path to another drive."""
        same_drive = path.absolute().drive == self.out.absolute().drive
        return Path(os.path.relpath(path, self.out) if same_drive else path.absolute()).as_posix()

    def is_input(self, path: Path) -> bool:
        return any(is_same(path, given) for given in self._inputs)

    def is_named(self, path: Path) -> bool:
        return any(path.resolve() == named.resolve() for named in self._named)

    def may_replace(self, path: Path) -> bool:
        """Says whether nothing is there, or a file of ours that is neither changed since nor an input."""
        if not os.path.lexists(path):
            return True
        entry = self._written.get(self._key(path))
        return bool(
            entry and (stamp := _stamp(path)) and entry.stamp in (stamp, _UNDER_WAY) and not self.is_input(path)
        )

    def side_files(self, named: Path) -> list[Path]:
        """Returns the files of ours that go with one that the user named."""
        paths = (named.parent / Path(key).name for key, entry in self._written.items() if self._is_beside(key, named))
        return [path for path in paths if path.exists() and self.may_replace(path)]

    def own_folder(self, folder: Path) -> "RunFiles | None":
        """Returns the files of another folder, if that is not there or holds only what we may replace."""
        if os.path.lexists(folder) and not folder.is_dir():
            return None
        other = RunFiles(folder)
        other.declare(self._inputs)
        return other if all(map(other.may_replace, folder.glob("[!.]*"))) else None

    @contextmanager
    def writing(self, wanted: Path, companion: Callable[[Path], Path] | None = None) -> Iterator[Path]:
        """Gives the path to write to: `wanted`, or a numbered one if a file that is not ours has that name.

        `companion` names a second file that may be written with it.
        """

        def group(path: Path) -> list[Path]:
            return [path, companion(path)] if companion else [path]

        if self.is_named(wanted):
            yield wanted
            self._fresh.add(self._key(wanted))
            return
        numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
        with self._lock:
            path = next(path for path in itertools.chain([wanted], numbered) if self._are_free(group(path)))
            self._written |= {self._key(p): _Written(_UNDER_WAY, self._models, self._goes_with(p)) for p in group(path)}
            self._save()
        try:
            yield path
        finally:
            self.note(group(path))

    @contextmanager
    def replacing(self, named: Path | None) -> Iterator[None]:
        """What is written inside takes the place of all that this run wrote for `named`. On an error, none stays."""
        if not named:
            yield
            return
        before, self._fresh = self._fresh, set()
        try:
            yield
        except BaseException:
            if self._fresh:  # the files name each other, so half of a new set spoils the old one
                self._withdraw(before | self._fresh, named)
            raise
        else:
            self._withdraw(before - self._fresh, named)
        finally:
            self._fresh |= before

    def note(self, paths: Iterable[Path]) -> None:
        """Puts files that this run wrote on the list, and takes off those that are not there."""
        with self._lock:
            for path in paths:
                self._written.pop(key := self._key(path), None)
                if stamp := _stamp(path):
                    self._written[key] = _Written(stamp, self._models, self._goes_with(path))
                    self._fresh.add(key)
            self._save()

    def remove_stale(self, models: str, is_of_one_run: Callable[[Path], bool]) -> None:
        """Deletes from the folder what was written for other `models`, and what holds for one run only."""
        self._models, folder = models, self.out.resolve()
        self._fresh.clear()

        def is_stale(path: Path, entry: _Written) -> bool:
            is_outdated = entry.models != models or is_of_one_run(path)
            return is_outdated and path.is_relative_to(folder) and not entry.goes_with

        self._remove(is_stale)

    def _remove(self, is_stale: Callable[[Path, _Written], bool]) -> None:
        with self._lock:
            for key in self._written.keys() - self._fresh:
                path = self.out / key
                if is_stale(path.resolve(), self._written[key]) and self._are_free([path]):
                    path.unlink(missing_ok=True)
                    del self._written[key]
            self._save()

    def _withdraw(self, keys: set[str], named: Path) -> None:
        paths = [path for path in self.side_files(named) if self._key(path) in keys]
        for path in [*paths, named] if self._key(named) in keys else paths:
            path.unlink(missing_ok=True)
        self.note(paths)

    def _is_beside(self, key: str, named: Path) -> bool:
        return self._written[key].goes_with == named.name and key == self._key(named.parent / Path(key).name)

    def _are_free(self, paths: Iterable[Path]) -> bool:
        return all(self.may_replace(path) and not self.is_named(path) for path in paths)

    def _goes_with(self, path: Path) -> str | None:
        neighbours = (named for named in self._named if named.parent.resolve() == path.parent.resolve())
        return next((n.name for n in neighbours if path.name.startswith((f"{n.stem}.", f"{n.stem}_"))), None)

    def _key(self, path: Path) -> str:
        """A file inside the folder stays ours when the folder is moved."""
        full, folder = path.parent.resolve() / path.name, self.out.resolve()
        return (full.relative_to(folder) if full.is_relative_to(folder) else full).as_posix()

    def _save(self) -> None:
        own = dict(self._written)
        for named in self._named:
            beside = {Path(key).name: own.pop(key) for key in list(own) if self._is_beside(key, named)}
            if beside:
                write_whole(_list_beside(named), msgspec.json.encode(beside))
            elif _list_beside(named).exists():
                _list_beside(named).unlink()
        write_whole(self.out / LIST, msgspec.json.encode(own))


def _list_beside(named: Path) -> Path:
    return named.with_name(f".{named.name}{LIST}")


def _read(path: Path) -> dict[str, _Written]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, _Written])
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, UnicodeDecodeError):
        return {}


def _stamp(path: Path) -> str | None:
    """It survives a copy of the folder, as a time would not, and a large model need not be read."""
    if path.is_symlink() or not path.is_file():
        return None
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(_SAMPLED_BYTES)
        file.seek(max(0, size - _SAMPLED_BYTES))
        return f"{size}-{zlib.crc32(start + file.read()):08x}"
