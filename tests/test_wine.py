"""Intel's compiler from a native npudoctor on Linux. The slow tests set up the Windows side in the user's cache."""

import json
import os
import shutil
import subprocess
import threading

import pytest
from support import cli

from npudoctor import Progress, Settings, UnavailableError, check
from npudoctor.core.target import Target
from npudoctor.settings import changed, setup_of
from npudoctor.supervisor.child import Child
from npudoctor.supervisor.outcome import Outcome
from npudoctor.supervisor.watchdog import Limits
from npudoctor.toolchains.openvino import wine
from npudoctor.toolchains.openvino.toolchain import OPENVINO, OPENVINO_PROVIDER
from npudoctor.trials.probe_pool import Probe

pytestmark = [pytest.mark.skipif(not wine.is_possible(), reason="x64 Linux only"), pytest.mark.xdist_group("wine")]
needs_wine = pytest.mark.skipif(bool(wine.lacks()), reason="needs Wine")
OFFLINE = Settings(platform="4000")
FAULTY_PROBE = """
import ctypes, faulthandler, os

def stack_mb():
    low, high = ctypes.c_size_t(), ctypes.c_size_t()
    ctypes.windll.kernel32.GetCurrentThreadStackLimits(ctypes.byref(low), ctypes.byref(high))
    return round((high.value - low.value) / 2**20)

def describe():
    return {"result": %s}
"""


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with an empty cache and no index. Call it with the names of the programs that it has."""

    def having(*programs):
        for name in programs:
            (tmp_path / name).touch(0o755)
        for name, value in {"PATH": tmp_path, "NPUDOCTOR_CACHE": tmp_path / "cache", "PIP_NO_INDEX": 1}.items():
            monkeypatch.setenv(name, str(value))

    return having


def test_without_wine_it_is_exit_3_with_the_command_that_installs_it(bare, tmp_path):
    bare("dnf")
    done = cli("check", "--target", "lunar-lake", cwd=tmp_path)
    assert done.returncode == 3 and "sudo dnf install wine" in " ".join(done.text.split())
    assert not (tmp_path / "cache").exists()


def test_what_each_runtime_would_download(bare):
    bare("wine", "wineserver")
    target = setup_of(changed(OFFLINE, {"openvino": "2026.2.1"})).target
    common = ["Python for Windows", "numpy for Windows"]
    assert OPENVINO.downloads(target) == [*common, "openvino==2026.2.1 for Windows"]
    provider = ["onnxruntime-ep-openvino==1.6.1 for Windows", "onnxruntime for Windows"]
    assert OPENVINO_PROVIDER.downloads(target) == [*common, *provider]


def test_a_failed_download_leaves_no_part_behind(bare, tmp_path):
    bare("wine", "wineserver")
    with pytest.raises(UnavailableError, match=r"could not fetch openvino==2026\.2\.1"):
        wine.fetch(["openvino==2026.2.1"], Progress())
    assert [path.name for path in (tmp_path / "cache/wine").rglob("*")] == ["wheels-3.11"]


def test_a_failure_on_a_real_npu_does_not_set_wine_up_unasked(bare):
    bare("wine", "wineserver")
    npu, failure = Target(OPENVINO, "NPU"), Outcome(verdict="crash", stage="compile")
    failure.info = {"DEVICE_ARCHITECTURE": "4000"}
    assert OPENVINO.without_device(npu, failure) is None
    for may_download in (False, True):
        names = [remedy.name for remedy in OPENVINO.remedies(npu, failure, may_download)]
        assert ("Lunar Lake, offline" in names) == may_download


def ask(expression, folder, scratch, stack_mb=None):
    (folder / "faulty_probe.py").write_text(FAULTY_PROBE % expression)
    with Child(wine.command("faulty", [folder, *wine.fetch([], Progress())], stack_mb), scratch) as child:
        return Probe(child).ask({}, Limits(seconds=120, memory_mb=4096, idle=60), threading.Event())


@pytest.mark.slow
@needs_wine
def test_crashes_have_their_windows_status_and_spare_the_server(tmp_path, scratch):
    assert ask("stack_mb()", tmp_path, scratch, stack_mb=48).info["result"] == 48
    (keeper,) = wine._keepers.values()
    for expression, kind, status in (
        ("faulthandler._read_null()", "access-violation", "0xC0000005"),
        ("os.abort()", "abort", "exit code 3"),
        ("os._exit(0xC0000409 - 2**32)", "abort", "0xC0000409"),
        ("os._exit(2)", "silent-exit", "exit code 2"),
    ):
        outcome = ask(expression, tmp_path, scratch)
        assert (outcome.verdict, outcome.kind) == ("crash", kind) and outcome.status.startswith(status)
    assert keeper.poll() is None  # it would die with the server


@pytest.mark.slow
@needs_wine
@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_the_b40_crash_in_an_older_release(runtime, tmp_path):
    settings = changed(OFFLINE, {"runtime": runtime, "openvino": "2026.2.1", "blocks": 1})
    report = check("katago:b2c768nbt", settings, out=tmp_path, diagnose=False)
    assert (report.failure.signature, report.ran_on["openvino"]) == ("stack-overflow | compile", "OpenVINO 2026.2.1")
    assert [(dump.path, "under Wine" in dump.problem) for dump in report.dumps] == [(None, True)]


@pytest.mark.slow
@needs_wine
def test_a_first_use_in_a_folder_with_a_chinese_name_leaves_nothing_running(tmp_path):
    home = tmp_path / "王 小明"
    home.mkdir()
    env = {"NPUDOCTOR_CACHE": str(home / "cache"), "TMPDIR": str(home)}
    done = cli("check", "--target", "lunar-lake", "--no-diagnose", "--out", "o", cwd=home, env=env)
    assert done.returncode == 0 and "Setting up Wine" in done.text
    assert "under Wine" in json.loads((home / "o/report.json").read_bytes())["ran_on"]["system"]
    variables = os.environ | env | {"WINEPREFIX": str(home / "cache/wine/prefix")}
    subprocess.run(["wineserver", "--wait"], env=variables, timeout=30, check=True)
    shutil.rmtree(home / "cache")  # over 1 GB
