"""The names after -o hold this run's result or nothing, and never cost the user a file of another kind."""

import gzip
import os
from pathlib import Path

import onnx
import pytest
from support import linux_only, randoms
from toys.toy_fix import FAILS, RUNS, SPLITS, model_file, toy_chip, toy_fix

from npudoctor import InputError, Options, Progress, check, read_report
from npudoctor.cli import npudoctor
from npudoctor.core.run_files import RunFiles
from npudoctor.jobs.matrix import matrix
from npudoctor.jobs.reduce import reduce
from npudoctor.supervisor.scratch import Scratch

OTHER_KINDS = {
    "a KataGo net": gzip.compress(b"b4c32\n15\n"),
    "a net as text": b"random-b3c32nbt\n15\n",
    "a tensor": onnx.numpy_helper.from_array(randoms(2, 2)).SerializeToString(),
    "an IR model": b'<?xml version="1.0"?><net name="a" version="11"></net>',
}
NO_UTF8 = "caf\udce9"


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"runs": RUNS, "splits": SPLITS, "fails": FAILS}.items():
        model_file(text, f"{name}.onnx")


def held(folder="."):
    return {file.name: file.read_bytes() for file in Path(folder).glob("fixed*") if file.is_file()}


def run(command):
    return npudoctor.main(command.split(), standalone_mode=False)


@pytest.mark.parametrize("kind", OTHER_KINDS)
@pytest.mark.parametrize("command", ["export", "fix", "reduce"])
def test_a_file_of_another_kind_is_not_replaced(command, kind):
    Path("other").write_bytes(OTHER_KINDS[kind])
    with pytest.raises(InputError, match="not an ONNX model"):
        run(f"{command} runs.onnx -o other")
    assert Path("other").read_bytes() == OTHER_KINDS[kind]


@linux_only
@pytest.mark.parametrize("name", ["fixed.onnx", "fixed.onnx.data"])
def test_nor_is_a_pipe(name):
    os.mkfifo(name)
    with pytest.raises(InputError, match=name):
        run("export runs.onnx -o fixed.onnx")
    assert Path(name).is_fifo()


def test_nor_is_one_by_junit():
    with pytest.raises(InputError, match="not JUnit XML"):
        run("smoke runs.onnx --junit fails.onnx")


@pytest.mark.parametrize("empty", [False, True])
def test_an_onnx_file_or_an_empty_one_is_replaced(empty):
    Path("other").write_bytes(b"" if empty else Path("fails.onnx").read_bytes())
    run("export runs.onnx -o other")
    assert onnx.load("other").graph.node[0].op_type == "MatMul"


def test_each_fix_leaves_its_own_result_or_nothing_and_keeps_the_last():
    """Each model has an output folder of its own."""
    model_file(SPLITS, "second.onnx", seed=1)
    earlier = {}
    for model, result in [
        ("runs", "fixed.onnx"),
        ("splits", "fixed_chain.py"),
        ("second", "fixed_chain.py"),
        ("runs", "fixed.onnx"),
        ("fails", None),
    ]:
        report, now = toy_fix(f"{model}.onnx"), held()
        assert (report.fixed, report.exit_code) == (result, 0 if result else 1)
        assert now.keys() & {"fixed.onnx", "fixed_chain.py"} == {result} - {None}
        assert (result == "fixed_chain.py" or len(now) <= 1) and not any("-2" in name for name in now)
        assert held("fixed.earlier") == earlier != now
        assert ("is now in fixed.earlier" in " ".join(report.notes)) == bool(earlier)
        earlier = now
    assert toy_fix("fails.onnx").exit_code == 1 and list(held("fixed.earlier")) == ["fixed.onnx"]
    assert not list(Path().glob(".fixed*"))


@pytest.mark.parametrize("name", ["fixed_chain.py", "fixed_chain.json", "fixed.part1.onnx"])
@pytest.mark.parametrize("was_ours", [False, True])
def test_a_file_that_is_not_ours_is_refused_before_the_work(name, was_ours):
    if was_ours:
        toy_fix("splits.onnx")
    Path(name).write_text("mine")
    before = held()
    with pytest.raises(InputError, match=f"{name} is in the way"):
        toy_fix("runs.onnx")
    assert held() == before and not Path("runs-fix-npudoctor").exists()


def test_neither_a_neighbour_nor_what_the_user_keeps_in_the_folder_is_touched():
    for _ in range(2):
        toy_fix("runs.onnx")
    for name in ("fixed.v1.onnx", "fixed_notes.txt", "fixed.earlier/fixed.onnx"):
        Path(name).write_text("mine")
    toy_fix("fails.onnx")
    assert set(held().values()) == set(held("fixed.earlier").values()) == {b"mine"} and len(held()) == 2
    assert list(held("fixed.earlier-2")) == ["fixed.onnx"]


def test_an_earlier_result_may_be_the_model():
    for model in ("runs.onnx", "runs.onnx", "fixed.earlier/fixed.onnx"):
        toy_fix(model)
    assert list(held("fixed.earlier")) == list(held("fixed.earlier-2")) == ["fixed.onnx"]


def test_a_reduce_that_finds_nothing_leaves_no_earlier_reproducer():
    with toy_chip() as settings:
        for model, is_there in (("splits.onnx", True), ("runs.onnx", False)):
            reduce(model, settings, Path("fixed.onnx"), Path(f"{model}-o"), Options(remember=False), Progress())
            assert bool(held()) == is_there


def test_a_later_result_of_one_run_takes_the_place_of_the_first(tmp_path):
    files, named = RunFiles(tmp_path), Path("fixed.onnx")
    files.declare([], [named])
    for names in (["fixed.onnx"], ["fixed.part1.onnx", "fixed.part2.onnx"], ["fixed.part1.onnx"], ["fixed.onnx"]):
        with files.replacing(named):
            for name in names:
                with files.writing(Path(name)) as path:
                    path.touch()
        assert sorted(held()) == names


@linux_only
def test_a_name_that_is_no_utf8_is_read_and_reported():
    Path(NO_UTF8).mkdir()
    model = Path("splits.onnx").rename(f"{NO_UTF8}/{NO_UTF8}.onnx")
    with toy_chip() as settings:
        assert check(model, settings, out=f"{NO_UTF8}/o", diagnose=False).exit_code == 1
    report = read_report(Path(NO_UTF8, "o/report.json"))
    assert report.models[0].name == "caf\ufffd.onnx" and "Det is not supported" in report.failure.summary
    assert toy_fix(model).fixed == "fixed_chain.py"
    table = matrix([str(model)], ["onnxruntime-cpu"], {}, [], Path("table"), Options(), Progress(), diagnose=False)
    assert table.exit_code == 0 and "caf\ufffd" in Path("table/matrix.md").read_text(encoding="utf-8")


@linux_only
def test_no_file_that_a_runtime_must_open_gets_such_a_name(monkeypatch):
    with pytest.raises(InputError, match="no UTF-8"):
        toy_fix("runs.onnx", f"{NO_UTF8}.onnx")
    monkeypatch.setattr("tempfile.tempdir", NO_UTF8)
    with pytest.raises(InputError, match="TMPDIR"):
        Scratch()
