import numpy as np
import pytest
from serving_support import proto_of
from support import save
from toys import toy_target
from toys.toy_target import Chip, searched

from npudoctor import Settings, check
from npudoctor.core.fault_facts import Control, Cure
from npudoctor.core.run_facts import Baseline, StateFedBack


def meter(keeps):
    """Its state keeps that share of what it had."""
    return proto_of(
        """g (float[1, 64] x, float[1, 64] state) => (float[1, 64] y, float[1, 64] state_out) {
            energy = Abs(x) kept = Mul(state, keeps) state_out = Add(kept, energy) y = Mul(state_out, w)
        }""",
        keeps=keeps,
        w=(64,),
    )


class HalfChip(Chip):
    """Each result falls short by what FP16 loses if it rounds toward zero."""

    def __init__(self):
        super().__init__(lambda model, options: None, infers=True, rounds=lambda array: array * np.float32(0.999))

    def precision(self, target, outcome):
        return "f16"


@pytest.mark.parametrize(("keeps", "verdict"), [(0.5, "pass"), (1.0, "wrong-result")])
def test_an_error_that_builds_up_in_the_state_is_a_wrong_result(tmp_path, keeps, verdict):
    evidence = searched(meter(keeps), HalfChip(), tmp_path, strategies=[])
    run = evidence.last(StateFedBack)
    assert (evidence.last(Baseline).trial.verdict, run.inputs, run.steps) == (verdict, ["state"], 200)
    assert not evidence.of(Cure)
    assert not any(control.is_flaky for control in evidence.of(Control))


def checked_with_gain(times, folder, gain=1.00045):
    """FP16 rounds the gain to one."""
    gains = " ".join(f"s{step + 1} = Mul(s{step}, gain)" for step in range(times))
    model = proto_of(
        f"""g (float[1, 64] x, float[1, 64] state) => (float[1, 64] y, float[1, 64] state_out) {{
            s0 = Identity(state) {gains} step = Abs(x) state_out = Add(s{times}, step) y = Sqrt(state_out)
        }}""",
        gain=gain,
    )
    return check(save(model, folder / "m.onnx"), Settings.for_target("fp16"), out=folder / "out")


def test_rounding_may_build_up_to_five_percent(tmp_path):
    report = checked_with_gain(1, tmp_path, 1.0003)
    assert report.verdict == "pass" and any("over a run of 200 calls" in note for note in report.notes)


def test_more_drift_is_wrong_although_single_calls_are_right(tmp_path):
    report = checked_with_gain(3, tmp_path)
    assert (report.verdict, report.exit_code) == ("wrong-result", 1)
    assert any("Single calls pass. It fails over a run of 200 calls" in cause for cause in report.causes)


def test_made_up_speech_has_pauses_over_a_run_of_calls(tmp_path, monkeypatch):
    model = proto_of(
        """g (float[1, 512] audio, float[1, 512] state) => (float[1, 512] y, float[1, 512] state_out) {
            y = Add(audio, state) state_out = Tanh(y)
        }"""
    )
    runs, inferred = [], toy_target.inferred
    monkeypatch.setattr(toy_target, "inferred", lambda *given: runs.append(given[1]) or inferred(*given))
    searched(model, HalfChip(), tmp_path, strategies=[])
    loudness = np.array([feed["audio"].std() for feed in max(runs, key=len)])
    assert loudness[:16].min() > 20 * loudness[16:32].max() and loudness[32:48].min() > 20 * loudness[16:32].max()
