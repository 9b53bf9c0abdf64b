"""No cure is credited to luck, and no device is called dead for one operator."""

import pytest
from support import linux_only, model_from, save

from npudoctor import Options, check
from npudoctor.core.fault_facts import Control
from npudoctor.settings import changed

pytestmark = linux_only
QUICK = Options(dumps=False, max_resets=99)


def offline_check(tmp_path, scripted, **fault):
    settings = changed(scripted({"op": "Erf", "offline_too": True, **fault}), {"platform": "4000"})
    model = save(model_from("g (float[1,2] x) => (float[1,2] y) { a = Erf(x)  y = Abs(a) }"), tmp_path / "m.onnx")
    return check(model, settings, out=tmp_path / "o", options=QUICK)


def test_a_failure_that_struck_once_gets_no_cause_and_no_workaround(scripted, tmp_path):
    report = offline_check(tmp_path, scripted, times=1)
    assert report.exit_code == 1 and "struck once, and not again in 12" in report.warnings[0]
    assert (report.workarounds, report.causes, report.failure.owner, report.reproducer) == ([], [], "", None)


@pytest.mark.slow
def test_of_a_failure_that_strikes_half_the_time_only_the_real_cure_is_verified(scripted, tmp_path):
    report = offline_check(tmp_path, scripted, chance=0.5, seed=1, cured_by={"NPU_TILES": "1"})
    on_the_npu = [found.settings for found in report.workarounds if found.verified and found.route != "device"]
    assert on_the_npu == [{"NPU_TILES": "1"}] and "flaky: it came back in" in report.warnings[0]


@pytest.mark.parametrize(
    ("runs", "failures", "needed"), [(6, 6, 3), (2, 2, 7), (12, 6, 20), (12, 1, None), (12, 0, None)]
)
def test_a_cure_must_pass_until_luck_is_below_one_percent(runs, failures, needed):
    control = Control(None, runs, failures)
    assert control.passes_needed == needed
    assert needed is None or (control.chance_of(needed) < 0.01 and (1 - failures / runs) ** needed < 0.01)


def test_a_device_that_fails_only_on_softplus_is_not_called_dead(scripted, tmp_path):
    settings = scripted({"op": "Softplus", "does": "device-lost", "stage": "infer"})
    model = save(model_from("g (float[1,2] x) => (float[1,2] y) { y = Softplus(x) }"), tmp_path / "m.onnx")
    report = check(model, settings, out=tmp_path / "o", options=Options(dumps=False, max_resets=2))
    first, *controls = (trial for trial in report.trials if trial.purpose == "Control model")
    assert first.started < report.trials[0].started and controls and all(trial.passed for trial in controls)
    assert "tiny model" not in " ".join(report.warnings)
