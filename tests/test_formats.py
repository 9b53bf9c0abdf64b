"""What users stored with a release must open, whole. The samples are never regenerated."""

import json
import shutil

import msgspec
import onnx_ir as ir
import pytest
from support import ROOT, cli, model_from

from npudoctor import read_report
from npudoctor.jobs.smoke_file import read_cases
from npudoctor.numerics.inputs.given import read_given
from npudoctor.trials.journal import Journal

FORMATS = ROOT / "tests" / "formats"


def holds(opened, stored):
    """Later releases may add fields."""
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


@pytest.mark.parametrize("name", ["check-1.json", "smoke-1.json"])
def test_a_report_loses_nothing(name):
    assert holds(json.loads(read_report(FORMATS / name).to_json()), json.loads((FORMATS / name).read_bytes()))


def test_a_bundle_is_explained(tmp_path):
    assert "aborted the process" in cli("explain", FORMATS / "bundle-1.zip", cwd=tmp_path).text


def test_a_journal_resumes(tmp_path):
    stored = shutil.copy(FORMATS / "journal-1.jsonl", tmp_path / "journal.jsonl")
    first, *entries = map(json.loads, stored.read_bytes().splitlines())
    ended = {entry["key"]: entry["trial"] for entry in entries if entry["event"] == "end"}
    journal = Journal(tmp_path, first["key"])
    assert ended and holds(json.loads(msgspec.json.encode(journal.finished)), ended) and len(journal.suspects) == 1


def test_a_smoke_file_is_read():
    net, detector = read_cases(FORMATS / "smoke-1.toml", {})
    assert (net.settings.device, net.settings.masked, net.settings.batch) == ("CPU", True, 4)
    assert (detector.name, detector.expected) == ("detector", "error")
    assert detector.settings.shapes == {"image": (1, 3, 224, 224)}


def test_a_recording_gives_its_feeds_and_its_run(tmp_path):
    model = model_from("g (float[1,2] x, float[1,2] state) => (float[1,2] total) { total = Add(x, state) }")
    given = read_given([FORMATS / "recording-1"], ir.from_proto(model), tmp_path / "sum.onnx")
    (run,) = given.runs
    assert run.fed_back == {"state": "total"} and len(given.feeds) == 3
    assert [(feed["x"][0, 0], feed["state"][0, 0]) for feed in run.feeds] == [(1, 0), (2, 1), (3, 3)]
