"""One whole diagnosis, as release 0.1.0 wrote it: the report, the folder, the bundle and repro.py."""

import hashlib
import json
import subprocess
import sys
import zipfile
from datetime import datetime

import onnx
import pytest
from release_support import EXPLANATION, NEWER, OLDER, RELEASE, SCRIPTED, Desk, assert_shape, holds
from support import linux_only

pytestmark = [linux_only, pytest.mark.xdist_group("release-diagnosis")]
FAULT = {"does": "abort", "from_size": 3, "offline_too": True, "cured_by": {"NPU_TILES": "1"}, "releases": [RELEASE]}
OUT = "m-npudoctor"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("diagnosis"))
    done = desk.run("check", "m.onnx", *SCRIPTED, "--batch", 1, "--try-versions", "--max-resets", 99, **FAULT)
    assert done.returncode == 1, done.text
    with zipfile.ZipFile(desk.folder / OUT / "bundle.zip") as archive:
        archive.extractall(desk.folder / "received")
    return desk


def test_the_report_says_what_ran(desk):
    report = desk.report(OUT)
    assert (report["command"], report["interrupted"]) == ("check", False) and report["tool"].startswith("npudoctor ")
    assert datetime.fromisoformat(report["created"]).tzinfo and report["environment"]
    assert holds(report["settings"], {"device": "NPU", "runtime": "openvino", "openvino": RELEASE, "batch": 1})
    sha256 = hashlib.sha256((desk.folder / "m.onnx").read_bytes()).hexdigest()
    assert holds(report["models"], [{"name": "m.onnx", "sha256": sha256}])
    assert f"openvino=={RELEASE}" in report["packages"].split() and RELEASE in report["ran_on"]["openvino"]
    assert holds(report["ran_on"], {"target": "NPU", "device": "Intel(R) AI Boost"}) and report["ran_on"]["compiler"]


def test_the_report_says_how_it_failed(desk):
    report = desk.report(OUT)
    failure = report["failure"]
    assert (report["verdict"], failure["stage"], failure["kind"]) == ("crash", "compile", "abort")
    assert "SIGABRT" in failure["status"] and failure["owner"] and report["causes"]
    (trial,) = (trial for trial in report["trials"] if trial["id"] == failure["trial"])
    assert holds(trial, {"verdict": "crash", "signature": failure["signature"], "whole": True, "nodes": 3})
    assert holds(trial["settings"], report["settings"]) and trial["stages"][-1][0] == "compile"
    assert failure["signature"] in [dump["signature"] for dump in report["dumps"]]


def test_the_report_has_the_reproducer(desk):
    found = desk.report(OUT)["reproducer"]
    assert holds(found, {"path": "reproducer.onnx", "passing": "reproducer.passing.onnx", "withheld": ""})
    assert holds(found, {"nodes": 1, "model_nodes": 3, "minimal": True, "operators": [{"name": "b", "op": "Erf"}]})
    assert found["failures"] == found["runs"] > 0
    assert any(holds(limit, {"original": 4, "fails_at": 3, "passes_at": 2}) for limit in found["thresholds"])
    assert [node.op_type for node in onnx.load(desk.folder / OUT / found["path"]).graph.node] == ["Erf"]


def test_the_report_says_what_helps(desk):
    report = desk.report(OUT)
    routes = [(found["route"], found["settings"]) for found in report["workarounds"] if found["verified"]]
    assert ("property", {"NPU_TILES": "1"}) in routes and ("release", {"openvino": NEWER}) in routes
    assert report["workarounds"][0]["verified_stage"] == "infer"
    assert any(holds(tried, {"settings": {"NPU_TILES": "1"}, "on_whole": "passes"}) for tried in report["experiments"])
    edges = {"last_good": OLDER, "first_bad": RELEASE, "last_bad": RELEASE, "first_fixed": NEWER}
    assert holds(report["releases"], edges | {"tried": {OLDER: "passes", RELEASE: "same", NEWER: "passes"}})


def test_the_files_of_the_folder_and_of_the_bundle(desk):
    report = desk.report(OUT)
    logs, dumps = {trial["log"] for trial in report["trials"]}, {dump["path"] for dump in report["dumps"]}
    in_both = {"report.json", "report.html", "issue.md", "reproducer.onnx", "reproducer.passing.onnx", *logs, *dumps}
    assert {name.split("/")[0] for name in logs} == {"trials"} and {name.split("/")[0] for name in dumps} == {"dumps"}
    for name in (*in_both, "journal.jsonl"):
        assert (desk.folder / OUT / name).is_file()
    for name in (*in_both, "README.txt", "environment.txt", "repro.py"):
        assert (desk.folder / "received" / name).is_file()
    assert desk.report("received")["verdict"] == "crash" and not (desk.folder / "received/m.onnx").exists()
    with zipfile.ZipFile(desk.folder / OUT / "bundle-without-dumps.zip") as archive:
        assert "repro.py" in archive.namelist() and dumps.isdisjoint(archive.namelist())


@pytest.mark.parametrize(("arguments", "code"), [([], 1), (["reproducer.passing.onnx"], 0), (["missing.onnx"], 3)])
def test_the_exit_codes_of_repro(arguments, code, desk):
    env = desk.environment(**FAULT) | {"PYTHONPATH": str(desk.machine.packages())}
    done = subprocess.run([sys.executable, "repro.py", *arguments], cwd=desk.folder / "received", env=env)
    assert done.returncode == code


def test_the_bundle_is_explained(desk):
    found = json.loads(desk.run("explain", f"{OUT}/bundle.zip", "--json").stdout)
    assert_shape(found, EXPLANATION)
    assert holds(found, {"known": True, "stage": "compile", "settings": {"openvino": RELEASE}})
