"""A full disk, a read-only one or a kill, at each point where a run writes."""

import contextlib
import errno
import itertools
import os
import re
import shutil
import sys
import threading
from pathlib import Path

import pytest
from support import chain
from toys.toy_fix import RUNS, SPLITS, model_file, toy_fix

from npudoctor import InputError, Progress, Settings, UnavailableError, check
from npudoctor.core import packages
from npudoctor.jobs.export import export

CHANGES = ("open", "os.rename", "os.remove", "os.mkdir")
FAULTS = (errno.ENOSPC, errno.ENOSPC, errno.EROFS)
WRITTEN_IN_PLACE = re.compile(r".*\.npudoctor-partial|journal\.jsonl|\.npudoctor-lock")
_listeners, _inside = [], threading.local()


def _audit(event, arguments):
    if not _listeners or event not in CHANGES or isinstance(arguments[0], int) or getattr(_inside, "is_set", False):
        return
    if event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _inside.is_set = True
        try:
            _listeners[0](event, Path(os.fsdecode(arguments[event == "os.rename"])).absolute())
        finally:
            _inside.is_set = False


sys.addaudithook(_audit)  # it cannot be taken off again, so it does nothing without a listener


@contextlib.contextmanager
def before_each_change(folder, act):
    lock = threading.Lock()

    def listen(event, path):
        with lock:
            if path.is_relative_to(folder) and not (event == "open" and path.is_dir()):  # a file with no name
                act(event, path)

    _listeners.append(listen)
    try:
        yield
    finally:
        _listeners.clear()


def fix_to_parts():
    return toy_fix("splits.onnx").fixed == "fixed_chain.py"


def export_with_weights_beside():
    return export("splits.onnx", Settings(), Path("new.onnx"), Progress()) and Path("new.onnx.data").exists()


@pytest.fixture(params=[pytest.param(fix_to_parts, marks=pytest.mark.slow), export_with_weights_beside])
def command(request, tmp_path, monkeypatch):
    """It runs in `desk`, where an earlier `fix` has left a model. It returns whether it succeeded."""
    (tmp_path / "desk").mkdir()
    monkeypatch.chdir(tmp_path / "desk")
    if request.param is fix_to_parts:
        toy_fix(model_file(RUNS, "runs.onnx"))
        model_file(SPLITS, "splits.onnx")
    else:
        chain("splits.onnx")
        monkeypatch.setattr("npudoctor.graph.streaming.PROTOBUF_LIMIT", 0)
    return request.param


def results(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def has_the_earlier_model(folder, earlier):
    places = folder / "fixed.onnx", folder / "fixed.earlier/fixed.onnx"
    return not earlier or any(place.exists() and place.read_bytes() == earlier for place in places)


def test_after_a_kill_at_any_point_the_same_command_succeeds(command, tmp_path):
    """A copy of the folder just before a change is what a kill there would leave."""
    desk, copies, seen = Path.cwd(), [], set()
    earlier = results(desk).get("fixed.onnx")

    def copy(event, path):
        assert event != "open" or WRITTEN_IN_PLACE.fullmatch(path.name), path
        if (state := frozenset(desk.rglob("*"))) not in seen:
            seen.add(state)
            copies.append(shutil.copytree(desk, tmp_path / f"killed-{len(copies)}"))

    with before_each_change(desk, copy):
        assert command()
    assert len(copies) > 4
    for folder in copies:
        assert has_the_earlier_model(folder, earlier)
        with contextlib.chdir(folder):
            assert command() and results(folder) == results(desk), folder


def test_a_disk_that_fails_from_any_file_on_is_named_and_costs_nothing(command, tmp_path):
    """In turn it is full, and so still deletes, or read-only."""
    start, points = Path.cwd(), {}
    earlier, rehearsed = results(start).get("fixed.onnx"), shutil.copytree(start, tmp_path / "rehearsed")

    def note(event, path):
        if event != "os.remove":
            points.setdefault((event, path.relative_to(rehearsed)))

    with contextlib.chdir(rehearsed), before_each_change(rehearsed, note):
        command()
    assert len(points) > 4
    for number, (point, code) in enumerate(zip(points, itertools.cycle(FAULTS), strict=False)):
        folder = shutil.copytree(start, tmp_path / f"failed-{number}")
        with contextlib.chdir(folder):
            # The command line shows either error as exit 2.
            failure = pytest.raises((InputError, OSError), match=f"disk is full|{os.strerror(code)}")
            with before_each_change(folder, failing_from(point, folder, code)), failure:
                command()
            assert has_the_earlier_model(folder, earlier) and command(), point


def failing_from(point, folder, code):
    reached = []

    def fail(event, path):
        if reached or (event, path.relative_to(folder)) == point:
            reached.append(path)
            if not (code == errno.ENOSPC and event == "os.remove"):
                raise OSError(code, os.strerror(code), str(path))

    return fail


def test_every_file_of_a_fix_appears_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model_file(SPLITS, "splits.onnx")
    opened = set()
    with before_each_change(tmp_path, lambda event, path: event == "open" and opened.add(path.name)):
        assert fix_to_parts()
    assert len(opened) > 10 and not [name for name in opened if not WRITTEN_IN_PLACE.fullmatch(name)]


def test_a_trial_whose_end_a_full_disk_swallowed_did_not_freeze_the_machine(scripted, tmp_path):
    model, settings, out = chain(tmp_path / "m.onnx", batch=1), scripted(), tmp_path / "o"

    def fail(event, path):
        if event == "open" and (scripted.state / "compiles").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    with before_each_change(out, fail), pytest.raises(InputError, match="disk is full"):
        check(model, settings, out=out, diagnose=False)
    assert check(model, settings, out=out, diagnose=False).verdict == "pass"


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUDOCTOR_CACHE", str(tmp_path))

    def fail(event, path):
        raise PermissionError(errno.EACCES, "Permission denied")

    with before_each_change(tmp_path, fail), pytest.raises(UnavailableError, match=r"denied.*NPUDOCTOR_CACHE"):
        packages.install("a==1", Progress())
