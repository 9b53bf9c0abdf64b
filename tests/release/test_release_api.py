"""The Python API of release 0.1.0."""

import inspect
import json
import subprocess
import sys

import numpy as np
import pytest
from release_support import DEFAULT_SETTINGS, FORMATS, RELEASE, REPORT, Desk, holds
from support import ROOT, linux_only

import npudoctor
from npudoctor import InputError, Options, Progress, Report, Settings, UnavailableError, check, read_report
from npudoctor.settings import validated

GRAPH = {"board": (9, 13), "masked": True, "scale8": False, "nhwc": False, "blocks": 2, "batch": 4}
GRAPH |= {"shapes": {"x": (4, 4)}}
WHERE = {"device": "GPU", "platform": "4000", "runtime": "onnxruntime", "provider": "OpenVINOExecutionProvider"}
WHERE |= {"openvino": "2026.2.1", "onnxruntime": "1.24.1", "provider_wheel": "onnxruntime-ep-openvino==1.6.1"}
WHERE |= {"properties": {"NPU_TILES": "1"}, "stack_mb": 16, "cache": True}


@pytest.fixture
def desk(tmp_path, monkeypatch):
    made = Desk(tmp_path)
    monkeypatch.chdir(tmp_path)
    for name, value in made.variables(does="error").items():
        monkeypatch.setenv(name, value)
    return made


def test_the_names_are_exported_and_bring_in_no_runtime():
    names = {"InputError", "Options", "Progress", "Report", "Settings", "UnavailableError", "check", "read_report"}
    assert names <= set(npudoctor.__all__) and isinstance(npudoctor.__version__, str)
    script = "import sys; from npudoctor import *; sys.exit('openvino' in sys.modules or 'onnxruntime' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0
    assert (InputError("").exit_code, UnavailableError("").exit_code) == (2, 3)
    assert not hasattr(npudoctor, "no_such_name")


def test_the_arguments_of_check():
    parameters = inspect.signature(check).parameters
    defaults = dict.fromkeys(("settings", "out", "options", "inputs", "progress", "show"))
    defaults |= {"model": "katago:b4c32", "diagnose": True, "try_versions": False}
    assert list(parameters)[:2] == ["model", "settings"]
    assert {name: parameters[name].default for name in defaults} == defaults


def test_the_fields_of_options():
    defaults = {"timeout": None, "budget": 1800, "idle": None, "memory_mb": None, "max_resets": 3, "dumps": True}
    given = dict(zip(defaults, (1, 2, 3, 4, 5, False), strict=True))
    assert {name: getattr(Options(), name) for name in defaults} == defaults
    assert {name: getattr(Options(**given), name) for name in given} == given
    assert Options(*given.values()) == Options(**given)


def test_the_fields_of_settings():
    defaults = DEFAULT_SETTINGS | {"board": (19, 19), "properties": {}}
    assert {name: getattr(Settings(), name) for name in defaults} == defaults
    assert {name: getattr(Settings(**WHERE, **GRAPH), name) for name in defaults} == WHERE | GRAPH
    with pytest.raises(AttributeError):
        Settings().device = "CPU"


@pytest.mark.parametrize(
    ("name", "code"),
    [
        *[("meteor-lake", "3720"), ("arrow-lake", "3720"), ("Lunar Lake", "4000"), ("4000", "4000")],
        *[("panther-lake", "5010"), ("wildcat-lake", "5020"), ("nova-lake", "6010")],
    ],
)
def test_checked_settings_have_the_usual_spelling(name, code):
    checked = validated(Settings(device="npu", platform=name, openvino="2026.2"))
    assert (checked.device, checked.platform, checked.openvino) == ("NPU", code, "2026.2.0")


@pytest.mark.parametrize(
    "fields",
    [
        *[{"device": "TPU"}, {"device": "CPU", "platform": "4000"}, {"platform": "no-lake"}, {"openvino": "new"}],
        *[{"board": (65, 19)}, {"batch": 4097}, {"blocks": 0}, {"shapes": {"x": (0,)}}],
        *[{"provider": "CUDAExecutionProvider"}, {"runtime": "onnxruntime", "provider_wheel": "numpy"}],
    ],
    ids=str,
)
def test_settings_that_cannot_be_meant_are_refused(fields):
    with pytest.raises(InputError):
        validated(Settings(**fields))


def test_the_default_progress_is_silent_and_declines(capsys):
    progress = Progress()
    with progress.task(what="Copying", total=2) as advance:
        advance(1)
    progress.phase(what="Reducing", seconds_left=3)
    progress.finding(text="It fails.")
    assert progress.confirm(question="Go on?") is False and capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("verdict", "code"),
    [
        *[("pass", 0), ("unavailable", 3), ("timeout", 4)],
        *[(verdict, 1) for verdict in ("error", "crash", "hang", "out-of-memory", "wrong-result")],
    ],
)
def test_a_reports_exit_code(verdict, code):
    assert Report(verdict=verdict).exit_code == code
    assert Report(verdict=verdict, interrupted=True).exit_code == 130


def assert_attributes(found, shape):
    if isinstance(shape, dict) and found is not None:
        for name, inner in shape.items():
            assert_attributes(getattr(found, name), getattr(inner, "shape", inner))
    elif isinstance(shape, list):
        for item in found:
            assert_attributes(item, shape[0])


@pytest.mark.parametrize("name", ["check-1.json", "smoke-1.json"])
def test_a_report_has_its_fields_as_attributes(name):
    report = read_report(str(FORMATS / name))
    assert isinstance(report, Report) and isinstance(report.to_json(), bytes)
    assert_attributes(report, REPORT)


@linux_only
def test_check_returns_shows_and_writes_one_report(desk):
    class Listener(Progress):
        heard = set()

        def task(self, what, total=None):
            self.heard.add("task")
            return super().task(what, total)

        def finding(self, text):
            self.heard.add("finding")

    shown = []
    np.savez("in.npz", x=np.ones((1, 4), np.float32))
    more = {"options": Options(dumps=False), "inputs": "in.npz", "progress": Listener(), "show": shown.append}
    report = check("m.onnx", Settings(openvino=RELEASE), out="o", diagnose=False, **more)
    assert (report.verdict, report.exit_code, report.failure.stage, report.reproducer) == ("error", 1, "compile", None)
    assert [seen.verdict for seen in shown] == ["error"] and Listener.heard == {"task", "finding"}
    assert json.loads(report.to_json()) == desk.report()


@linux_only
def test_a_wrong_result_and_a_want_of_memory_are_verdicts(desk, monkeypatch):
    def first_trial(does, **limits):
        monkeypatch.setenv("SCRIPT", desk.variables(does=does)["SCRIPT"])
        check("m.onnx", Settings(openvino=RELEASE), out=does, diagnose=False, options=Options(dumps=False, **limits))
        return desk.report(does)

    assert holds(first_trial("wrong"), {"verdict": "wrong-result", "failure": {"kind": "wrong-values"}})
    assert holds(first_trial("hang", memory_mb=1), {"verdict": "out-of-memory", "failure": {"kind": "out-of-memory"}})


def test_what_check_raises(desk):
    with pytest.raises(InputError):
        check("missing.onnx", Settings(openvino=RELEASE))
    with pytest.raises(InputError):
        check("m.onnx", Settings(device="TPU"))
    with pytest.raises(UnavailableError):
        check("m.onnx", Settings(openvino="2029.9.9"))
