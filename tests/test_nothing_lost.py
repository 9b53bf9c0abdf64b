"""No run harms a file that is not its own, and no folder misleads with what an earlier run left."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import ROOT, chain, eventually, is_gone, linux_only, model_from, randoms

from npudoctor import InputError, Options, Progress, Settings
from npudoctor.cli import npudoctor
from npudoctor.jobs.environment import TargetStatus
from npudoctor.jobs.session import run_session
from npudoctor.settings import setup_of

FORMATS = ROOT / "tests" / "formats"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.setattr("npudoctor.trials.lab.Lab.prepare", lambda *arguments: None)
    chain(tmp_path / "m.onnx")
    product = model_from("g (float[1,24] x) => (float[1,24] y) { y = MatMul(x, w) }", w=randoms(24, 24))
    onnx.save(product, "split.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    np.savez("x.npz", x=randoms(1, 24))
    (tmp_path / "c.cfg").write_text("@include inner.cfg\n")
    (tmp_path / "inner.cfg").write_text("numSearchThreads = 4\n")
    (tmp_path / "s.toml").write_text('[[model]]\npath = "split.onnx"\n')
    shutil.copy(FORMATS / "smoke-1.json", "last.json")
    shutil.copy(sys.executable, "tester.exe")
    (tmp_path / "sub").mkdir()
    return tmp_path


def refusal(command):
    with pytest.raises(InputError) as raised:
        npudoctor.main(command.split(), standalone_mode=False)
    return str(raised.value)


@pytest.mark.parametrize(
    "command",
    [
        "smoke m.onnx --junit m.onnx",
        "smoke s.toml --junit s.toml",
        "smoke s.toml --junit split.onnx",
        "smoke s.toml --junit weights",
        "smoke m.onnx --baseline last.json --junit last.json",
        "export katago:b4c32 --config c.cfg -o c.cfg",
        "export katago:b4c32 --config c.cfg -o inner.cfg",
        "export split.onnx -o weights",
        "reduce m.onnx --inputs x.npz -o x.npz",
        "reduce m.onnx --config c.cfg -o inner.cfg",
        "reduce m.onnx --check ./tester.exe -o tester.exe",
        "reduce split.onnx -o weights",
        "fix m.onnx --config c.cfg -o c.cfg",
        "fix m.onnx --inputs x.npz -o sub/../x.npz",
        "fix split.onnx -o weights",
    ],
)
def test_no_output_is_an_input(command, desk):
    before = contents(desk)
    assert "would overwrite" in refusal(command) and contents(desk) == before


@pytest.mark.parametrize("link", [os.link, pytest.param(os.symlink, marks=linux_only)])
def test_nor_through_a_link(link, desk):
    link(desk / "m.onnx", "other")
    before = contents(desk)
    assert "would overwrite" in refusal("smoke m.onnx --junit other") and contents(desk) == before


@pytest.mark.parametrize(
    ("command", "name", "cause"),
    [
        ("smoke m.onnx --out o --baseline o/report.json", "report.json", "would be overwritten"),
        ("check --out o --config o/issue.md", "issue.md", "would be overwritten"),
        ("tune m.onnx --out o --config o/tune.md", "tune.md", "would be overwritten"),
        ("run --out o -- ./tester.exe o/report.html", "report.html", "would be overwritten"),
        ("check m.onnx --out o", "reproducer.onnx", "would be overwritten"),
        ("smoke m.onnx --out o --junit o/tune.md", "report.json", "part of the report"),
    ],
)
def test_a_folder_of_ours_is_refused_if_a_users_file_is_in_the_way(command, name, cause, desk):
    write(desk / "o", "m.onnx")
    shutil.copy("last.json" if name.endswith(".json") else "inner.cfg", desk / "o" / name)
    before = contents(desk)
    assert cause in refusal(command) and contents(desk) == before


def test_the_weights_of_a_new_model_replace_no_other_file(desk):
    (desk / "new.onnx.data").write_text("mine")
    assert "would overwrite new.onnx.data" in refusal("export m.onnx -o new.onnx")


def write(out, model, *wanted, inputs=(), outputs=()):
    """A run that only writes these files. Returns the names that they got."""
    names = []

    def job(session):
        session.load(model)
        session.begin(setup_of(Settings(device="CPU")))
        for path in wanted:
            with session.files.writing(path) as given:
                given.write_text(f"of {model}")
            names.append(given.name)

    run_session("check", out, inputs, Options(), Progress(), None, job, outputs)
    return names


def test_a_side_file_replaces_only_our_own(desk):
    small, passing = desk / "small.onnx", desk / "small.passing.onnx"
    passing.write_text("mine")
    for _ in range(2):
        assert write(desk / "o", "m.onnx", small, passing, outputs=[small]) == ["small.onnx", "small.passing-2.onnx"]
    write(desk / "o", "split.onnx")
    assert passing.read_text() == "mine" and (desk / "small.passing-2.onnx").exists()  # it goes with small.onnx


def test_a_folder_used_again_loses_what_is_stale_and_nothing_else(desk):
    out = desk / "o"
    names = ["reproducer.onnx", "m.repaired.onnx", "edited.static.onnx", "read.cfg", "asked.onnx", "asked.part.onnx"]
    write(out, "m.onnx", *(out / name for name in names), outputs=[out / "asked.onnx"])
    for name in ("edited.static.onnx", "own.repaired.onnx"):
        (out / name).write_text("mine")

    def left():
        return [name for name in (*names, "own.repaired.onnx") if (out / name).exists()]

    write(out, "m.onnx")
    assert left() == [*names[1:], "own.repaired.onnx"]
    assert write(out, "split.onnx", out / "read.cfg", inputs=[out / "read.cfg"]) == ["read-2.cfg"]
    assert left() == [*names[2:], "own.repaired.onnx"] and (out / "read.cfg").read_text() == "of m.onnx"


def test_a_folder_in_use_is_refused_until_its_run_dies(desk):
    script = (
        "import pathlib, sys; from npudoctor.report.folder_lock import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): print(flush=True); sys.stdin.read()"
    )
    argv = [sys.executable, "-c", script, desk / "o"]
    with subprocess.Popen(argv, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert "Another run" in refusal("check m.onnx --out o")
        holder.kill()
    assert write(desk / "o", "m.onnx", desk / "o/file") == ["file"]


def test_a_killed_download_leaves_nothing_in_the_cache(tmp_path):
    """In place of pip, a module writes half a package and waits."""
    (tmp_path / "pip.py").write_text(
        "import os, pathlib, sys, time\n"
        "target = pathlib.Path(sys.argv[sys.argv.index('--dest') + 1])\n"
        "(target / 'half').touch(); pathlib.Path('pid').write_text(str(os.getpid())); time.sleep(60)"
    )
    script = "from npudoctor.core import packages; packages.install('a==1', packages.Progress())"
    variables = os.environ | {"NPUDOCTOR_CACHE": str(tmp_path / "cache"), "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=variables) as process:
        assert eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        process.kill()
    assert eventually(lambda: len(list((tmp_path / "cache").iterdir())) == 1) and not contents(tmp_path / "cache")
    assert is_gone(int((tmp_path / "pid").read_text()))


def test_targets_says_how_large_the_cache_is_and_how_to_clear_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("NPUDOCTOR_CACHE", str(tmp_path))
    monkeypatch.setattr("npudoctor.jobs.environment.targets", lambda: [TargetStatus("cpu", "A CPU", "run", True, None)])
    (tmp_path / "a").mkdir()
    (tmp_path / "a/wheel").write_bytes(bytes(3 * 2**20))
    npudoctor.main(["targets"], standalone_mode=False)
    assert f"{tmp_path}, which holds 3 MB.\nTo clear the cache, delete" in capsys.readouterr().out
