"""One real diagnosis, of a model with hostile names in a private folder, as a maintainer receives it."""

import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import onnx
import pytest
from scripted_machine import RELEASE, ScriptedMachine
from support import chain, cli, linux_only

from npudoctor import read_report
from npudoctor.report import bundle, folder
from npudoctor.report.markdown import escape, fenced

pytestmark = [linux_only, pytest.mark.xdist_group("bundle")]
HOSTILE = "<img src=x onerror=alert(1)>[red]\x1b[31m@someone|`"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("bundle") / "王 Zoë"
    home.mkdir()
    model = onnx.load(chain(home / "m.onnx", 1))
    model.graph.node[4].name = HOSTILE
    model.graph.node[4].doc_string = f"{home}/train.py"
    onnx.save(model, file := home / "<b>m.onnx")
    machine = ScriptedMachine(home)
    env = machine.variables({"op": "Erf", "does": "abort", "offline_too": True, "cured_by": {"NPU_TILES": "1"}})
    env |= {"HOME": str(home), "USER": home.name, "LD_LIBRARY_PATH": f"{home}/lib", "MY_TOKEN": "hunter2222"}
    done = cli("check", file, "--openvino", RELEASE, "--out", home / "o", cwd=home, env=env)
    with zipfile.ZipFile(home / "o/bundle.zip") as archive:
        archive.extractall(home / "received")
    return SimpleNamespace(done=done, out=home / "o", received=home / "received", model=file, env=env, machine=machine)


def test_the_bundle_holds_what_a_maintainer_needs(run):
    report = read_report(run.received / "report.json")
    assert (run.done.returncode, report.failure.kind, report.reproducer.nodes) == (1, "abort", 1)
    assert report.models[0].sha256 == hashlib.sha256(run.model.read_bytes()).hexdigest()
    for name in ("issue.md", "report.html", "environment.txt", report.dumps[0].path, report.trials[0].log):
        assert (run.received / name).stat().st_size
    assert "aborted the process" in cli("explain", run.out / "bundle.zip", cwd=run.out).text


def test_nothing_private_is_in_the_bundle_without_dumps(run):
    weights = onnx.load(run.model).graph.initializer[0].raw_data[:16]
    assert "cannot be cleaned" in run.done.text and "Zoë" in (run.out / "report.json").read_text()
    with zipfile.ZipFile(run.out / "bundle-without-dumps.zip") as archive:
        assert not [name for name in archive.namelist() if name.startswith("dumps")]
        everything = b"".join(map(archive.read, archive.namelist()))
    for private in ("王".encode(), "Zoë".encode(), rb"\u738b", b"hunter2222", b"MY_TOKEN", weights):
        assert private not in everything


@pytest.mark.parametrize(("mended", "code", "said"), [(False, 1, b"FAILS"), (True, 0, b"PASSES")])
def test_repro_needs_nothing_of_npudoctor(mended, code, said, run):
    env = os.environ | (run.machine.variables() if mended else run.env) | {"PYTHONPATH": str(run.machine.packages())}
    done = subprocess.run([sys.executable, run.received / "repro.py"], env=env, capture_output=True)
    assert done.returncode == code and said in done.stdout
    assert not any("import npudoctor" in file.read_text() for file in run.received.rglob("*.py"))


def test_a_bundle_keeps_to_its_limit_and_says_what_it_left_out(run, tmp_path):
    out = shutil.copytree(run.out, tmp_path / "o")
    report = read_report(out / "report.json")
    report.dumps[0].path = "dumps/large.dmp"
    (out / report.dumps[0].path).write_bytes(os.urandom(bundle.MAX_BYTES))
    folder.write_views(out, report)
    with zipfile.ZipFile(out / "bundle.zip") as archive:
        assert f"{report.dumps[0].path}: too large" in archive.read("README.txt").decode()
        assert "repro.py" in archive.namelist() and (out / "bundle.zip").stat().st_size < 25e6


def test_names_stay_text_in_the_terminal_and_the_issue(run):
    assert "\x1b" not in run.done.text and "[red]" in run.done.text
    issue = (run.out / "issue.md").read_text()
    prose = "".join(issue.split("```")[::2])
    assert "<img" not in prose and "<b>" not in prose and "@someone" not in prose
    assert "### OpenVINO Version" in issue and "Whose bug it appears to be: the NPU compiler" in issue
    assert escape("a|b\n# c") == r"a\|b &#35;&#8203; c" and fenced("```").startswith("````text")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser(run):
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((run.out / "report.html").as_uri())
        assert page.inner_text("h1") == "CRASHES: <b>m.onnx on NPU" and len(fetched) == 1
        assert page.locator("img, b, script").count() == 0 and "onerror" in page.locator("#graph title").text_content()
        assert "NPU_TILES=1" in page.inner_text("#opening")
        assert page.locator(".steps").bounding_box()["y"] < page.locator("#experiments").bounding_box()["y"]
        assert page.locator("#experiments tr", has_text="NPU_TILES=1").locator(".passes").count() == 2
        log = page.locator("#trials pre").first
        assert not log.is_visible()
        page.locator("#trials summary").first.click()
        page.locator("#trials details summary").first.click()
        assert log.is_visible() and "Aborted" in log.inner_text()
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
