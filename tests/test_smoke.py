from xml.etree import ElementTree

import pytest
from support import SAVED_AS, chain, cli, linux_only, model_from, save

from npudoctor import InputError, read_report
from npudoctor.core.records import Measurement
from npudoctor.core.run_facts import EarlierRun
from npudoctor.jobs.smoke_file import read_cases
from npudoctor.report.conclusions.changes import changes_since

FILE = """[settings]
openvino = "2030.3.0"

[[model]]
path = "m.onnx"
name = "known <bug> & more"
expect = "error"

[[model]]
path = "fine.onnx"
properties = { NPU_TILES = 1 }
"""


def junit(path):
    suite = ElementTree.parse(path).getroot()[0]
    return suite, {case.get("name"): [child.tag for child in case if child.tag != "system-out"] for case in suite}


@linux_only
@pytest.mark.slow
def test_the_ladder_passes_on_the_cpu(tmp_path):
    summary = tmp_path / "summary.md"
    summary.write_text("an earlier step\n")
    done = cli(
        "smoke", "--device", "CPU", "--junit", "x/j.xml", cwd=tmp_path, env={"GITHUB_STEP_SUMMARY": str(summary)}
    )
    assert done.returncode == 0 and "\x1b" not in done.text
    assert list(junit(tmp_path / "x/j.xml")[1].values()) == [[]] * 4
    assert all(row.accuracy.errors for row in read_report(tmp_path / "smoke-npudoctor/report.json").measurements)
    assert summary.read_text().startswith("an earlier step\n**PASS")


@linux_only
@pytest.mark.slow
def test_expected_failures_a_baseline_and_a_fallback(scripted, tmp_path):
    def smoke(out, *arguments):
        done = cli("smoke", "s.toml", "--no-diagnose", "--junit", "j.xml", "--out", out, *arguments, cwd=tmp_path)
        return done, *junit(tmp_path / "j.xml")

    chain(tmp_path / "m.onnx", 1)
    save(model_from("g (float[1,4] x) => (float[1,4] other) { other = Sin(x) }"), tmp_path / "fine.onnx")
    (tmp_path / "s.toml").write_text(FILE)
    scripted({"op": "Erf"})
    done, _, cases = smoke("before")
    assert done.returncode == 0 and cases == {"known <bug> & more": [], "fine.onnx": []}

    scripted({"op": "Sin", "does": "abort"})
    done, suite, cases = smoke("after", "--baseline", "before/report.json", "--no-dumps")
    assert (done.returncode, suite.get("failures"), cases["fine.onnx"]) == (1, "1", ["failure"])
    assert "Fixed: known <bug>" in done.text and "New failure: fine.onnx" in done.text

    scripted(runs_on="CPU")
    done, suite, _ = smoke("fallback")
    assert (done.returncode, suite.get("errors")) == (3, "2")


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_smoke_file_means_the_same_however_it_was_saved(saved, tmp_path):
    (tmp_path / "a.toml").write_text(FILE)
    (tmp_path / "b.toml").write_bytes(SAVED_AS[saved](FILE))
    cases = read_cases(tmp_path / "b.toml", {})
    assert cases == read_cases(tmp_path / "a.toml", {}) and cases[1].settings.properties == {"NPU_TILES": "1"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [(FILE + "bacth = 2", "bacth"), (FILE + "batch = 0", "batch must be"), ("[[model", "line 1|end of"), ("", "model")],
)
def test_a_bad_smoke_file_names_its_fault(text, cause, tmp_path):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_cases(tmp_path / "s.toml", {})


@pytest.mark.parametrize(
    ("latency", "spread", "said"), [(20, 0.05, "Slower"), (11, 0.05, "Nothing"), (14, 0.5, "Nothing")]
)
def test_only_a_slowdown_beyond_the_noise_is_reported(latency, spread, said):
    def rows(latency_ms):
        return [Measurement(name="m", model="m", settings={}, verdict="pass", latency_ms=latency_ms, spread=spread)]

    assert changes_since(EarlierRun(rows(10), {}), rows(latency), {})[0].startswith(said)


def test_the_speed_of_other_settings_is_not_compared():
    before, now = (
        Measurement(name="m", model="m", settings={"batch": n}, verdict="pass", latency_ms=n) for n in (1, 4)
    )
    assert changes_since(EarlierRun([before], {}), [now], {}) == [
        "Speed not compared: m has other settings than in the baseline."
    ]


@pytest.mark.parametrize(("verdict", "trial"), [("unavailable", 1), ("timeout", None)])
def test_a_model_that_never_ran_is_not_an_expected_failure(verdict, trial):
    assert not Measurement(name="m", model="m", settings={}, verdict=verdict, trial=trial, expected="fail").as_expected
