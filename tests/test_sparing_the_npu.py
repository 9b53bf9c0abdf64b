"""What counts as a reset of the device, and how an offline compile keeps away from it."""

import pytest
from support import chain

from npudoctor import Progress, check
from npudoctor.core.target import Target
from npudoctor.settings import changed
from npudoctor.supervisor.outcome import Outcome
from npudoctor.toolchains.openvino.toolchain import OPENVINO_PROVIDER
from npudoctor.trials.device_guard import DeviceGuard, DeviceStopError

NPU = Target(OPENVINO_PROVIDER, "NPU")


@pytest.mark.parametrize(
    ("verdict", "kind", "stage", "is_checked", "is_counted"),
    [
        ("crash", "stack-overflow", "compile", False, False),
        ("crash", "stack-overflow", "infer", True, False),
        ("crash", "access-violation", "compile", True, False),
        ("crash", "access-violation", "infer", True, True),
        ("crash", "device-lost", "compile", True, True),
        ("hang", "deadlock", "compile", True, True),
    ],
)
def test_what_follows_a_failure_through_onnx_runtime(verdict, kind, stage, is_checked, is_counted):
    controls = []
    guard = DeviceGuard(1, Progress(), lambda *control: controls.append(control) or Outcome(verdict="pass"))
    guard.admit(NPU)
    guard.note(Outcome(verdict=verdict, kind=kind, stage=stage), NPU)
    try:
        guard.admit(NPU)
        stopped = False
    except DeviceStopError:
        stopped = True
    assert (len(controls) == 2, stopped) == (is_checked, is_counted)


@pytest.mark.parametrize("never_hidden", [False, True])
def test_an_offline_compile_hides_the_npu_or_says_that_it_could_not(never_hidden, scripted, tmp_path):
    settings = changed(scripted({"op": "Erf", "offline_too": True}, never_hidden=never_hidden), {"platform": "4000"})
    report = check(chain(tmp_path / "m.onnx", 1), settings, out=tmp_path / "o", diagnose=False)
    assert scripted.compiles()[0]["config"]["NPU_DEFER_WEIGHTS_LOAD"] == "YES"
    assert ("could not be hidden" in " ".join(report.warnings)) == never_hidden
    assert ("no device or driver involved" in report.failure.owner) != never_hidden
