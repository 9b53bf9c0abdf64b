"""A run keeps the laptop awake, and sleep costs it none of its time."""

import time
from types import SimpleNamespace

import pytest
from toys.toy_fix import RUNS, model_file, toy_fix

from npudoctor import Options
from npudoctor.host import sleep
from npudoctor.trials.budget import Budget


@pytest.fixture
def nap(monkeypatch):
    """Call it with the seconds by which Windows' clock goes on while no thread runs."""
    naps = []
    monkeypatch.setattr(sleep, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + sum(naps)))
    monkeypatch.setattr(sleep._clock, "_seen", time.monotonic())
    monkeypatch.setattr(sleep._clock, "_asleep", 0.0)
    return naps.append


def test_only_a_long_gap_within_a_run_is_sleep(nap):
    start = sleep.awake_seconds()
    with sleep.staying_awake():
        nap(3600)
        assert sleep.awake_seconds() - start < 5
        nap(5)
        assert sleep.awake_seconds() - start >= 5
    nap(100)
    assert sleep.awake_seconds() - start >= 105


def test_a_night_asleep_costs_the_budget_nothing(nap):
    with sleep.staying_awake():
        budget = Budget(Options(budget=600))
        nap(8 * 3600)
        assert budget.seconds_left > 500
        for _ in range(61):
            nap(10)
            sleep.awake_seconds()
        assert budget.seconds_left < 0


def test_a_command_stays_awake_while_it_works(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(sleep, "_request", lambda state: asked.append(state & 1) or 0)
    toy_fix(model_file(RUNS, tmp_path / "m.onnx"), tmp_path / "fixed.onnx", out=tmp_path / "o")
    assert asked == [1, 0]


@pytest.mark.parametrize(("on_battery", "state"), [(False, 0x80000001), (True, 0x80000003)])
def test_the_system_is_asked_to_stay_awake_and_then_let_go(on_battery, state, monkeypatch):
    asked, real = [], sleep._request
    real(0x80000000)  # Wine starts a thread with every request made
    monkeypatch.setattr(sleep, "_is_on_battery", lambda: on_battery)
    monkeypatch.setattr(sleep, "_request", lambda state: asked.append(state) or real(state))
    with sleep.staying_awake():
        assert asked == [state]
    assert asked == [state, 0x80000000]
