"""While a large net compiles, a short one is cut down. That must change no conclusion."""

import pytest
from support import chain, linux_only

from npudoctor import Options, Progress, check
from npudoctor.jobs.reduce import reduce
from npudoctor.search import engine, head_start
from npudoctor.settings import changed, setup_of
from npudoctor.strategies import options

pytestmark = linux_only


class Findings(Progress):
    def __init__(self):
        self.said = []

    def finding(self, text):
        self.said.append(text)


@pytest.fixture(autouse=True)
def every_net_is_large(monkeypatch):
    monkeypatch.setattr(head_start, "_LEAST_WEIGHT_BYTES", 0)
    monkeypatch.setattr(engine, "SLOW_SECONDS", 0)
    monkeypatch.setattr(options, "SLOW_SECONDS", 0)


def offline(settings):
    return changed(settings, {"platform": "lunar-lake"})


def test_the_short_net_starts_early_and_a_likely_cure_shows_before_its_proof(scripted, tmp_path):
    settings = scripted({"op": "ReduceMax", "offline_too": True, "cured_by": {"NPU_TILES": "1"}})
    progress = Findings()
    report = check(
        "katago:b4c32", offline(settings), out=tmp_path / "o", options=Options(dumps=False), progress=progress
    )
    whole, *others = report.trials
    (short,) = (trial for trial in others if trial.purpose == "The net cut to 1 block")
    assert whole.whole and short.id == 2 and short.signature == whole.signature
    assert report.faults[0].operators == ["ReduceMax"]
    likely, verified = (
        next(i for i, text in enumerate(progress.said) if text.startswith(w)) for w in ("Likely", "Veri")
    )
    assert likely < verified and "not yet verified" in progress.said[likely] and "NPU_TILES=1" in progress.said[likely]


def test_a_short_net_that_fails_does_not_fail_a_whole_one_that_passes(scripted, tmp_path, monkeypatch):
    settings = scripted({"op": "ReduceMax", "offline_too": True, "caused_by": {"NPU_TILES": "1"}})
    reduce_one_block = head_start._reduce_one_block

    def with_the_fault(case, whole, cancel):
        setup = setup_of(changed(offline(settings), {"properties": {"NPU_TILES": "1"}}))
        reduce_one_block(case, case.whole(setup), cancel)

    monkeypatch.setattr(head_start, "_reduce_one_block", with_the_fault)
    report = check("katago:b4c32", offline(settings), out=tmp_path / "o", options=Options(dumps=False))
    assert (report.verdict, report.exit_code, report.causes, report.reproducer) == ("pass", 0, [], None)


def test_reduce_runs_the_reference_once_and_beside_the_first_trial(scripted, tmp_path, monkeypatch):
    settings = offline(scripted({"op": "Erf", "offline_too": True}))
    ahead = []
    run_the_reference = head_start._run_the_reference

    def noting_its_trials(case, whole, cancel):
        run_the_reference(case, whole, cancel)
        ahead.extend(trial.id for trial in case.lab.trials if not trial.whole)

    monkeypatch.setattr(head_start, "_run_the_reference", noting_its_trials)
    model = chain(tmp_path / "m.onnx", batch=1)
    report = reduce(str(model), settings, tmp_path / "cut.onnx", tmp_path / "o", Options(), Progress())
    references = [t.id for t in report.trials if "reference" in t.purpose and t.nodes == report.trials[0].nodes]
    assert references == ahead == [2]
    assert report.reproducer.nodes == 1


@pytest.mark.slow
def test_a_slow_model_gets_a_second_wave_where_the_first_found_no_cure(scripted, tmp_path):
    settings = scripted({"op": "ReduceMax", "offline_too": True, "cured_by": {"COMPILATION_NUM_THREADS": "1"}})
    report = check("katago:b4c32", offline(settings), out=tmp_path / "o", options=Options(dumps=False))
    assert {"COMPILATION_NUM_THREADS": "1"} in [w.settings for w in report.workarounds if w.verified]
