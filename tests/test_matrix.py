import io
import json
import shutil
from xml.etree import ElementTree

import msgspec
import pytest
from rich.console import Console
from support import ROOT, chain, cli, linux_only, model_from, save

from npudoctor import InputError, Options, Progress, Settings, check, read_report
from npudoctor.jobs.matrix import matrix
from npudoctor.jobs.matrix_cells import read_cells
from npudoctor.report import markdown, summary
from npudoctor.report.junit import junit_xml
from npudoctor.report.page import page
from npudoctor.report.report import Report
from npudoctor.report.terminal import show_report

SINE = "g (float[1,4] x) => (float[1,4] y) { y = Sin(x) }"
BRIEF = Options(dumps=False)


def merged(tmp_path, *paths):
    return matrix([], [], {}, paths, tmp_path / "merged", BRIEF, Progress())


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    """The folder of a check that passed."""
    folder = tmp_path_factory.mktemp("cpu")
    check(save(model_from(SINE), folder / "m.onnx"), Settings(device="CPU"), out=folder / "out", diagnose=False)
    return folder / "out"


def edited(folder, path, change):
    report = json.loads((folder / "report.json").read_bytes())
    change(report)
    path.write_text(json.dumps(report))
    return path


@linux_only
def test_each_cell_has_its_verdict_culprit_and_command(scripted, tmp_path):
    settings = scripted({"op": "Erf", "does": "abort"}, {"dynamic": True})
    sources = [
        str(chain(tmp_path / "erf.onnx", 1)),
        str(chain(tmp_path / "open.onnx", planted="Sin")),
        str(save(model_from(SINE), tmp_path / "fine.onnx")),
    ]
    report = matrix(sources, ["npu"], {"openvino": settings.openvino}, [], tmp_path / "out", BRIEF, Progress())
    erf, dynamic, fine = report.cells
    assert (erf.target, erf.verdict, erf.summary) == ("npu", "crash", "CRASHES: at Erf")
    assert erf.command == f"npudoctor check {sources[0]} --target npu --openvino {settings.openvino}"
    assert dynamic.summary == "FAILS: needs static shapes"
    assert (fine.verdict, fine.checked, fine.command) == ("pass", "compare", "") and fine.error < 1e-5
    assert report.exit_code == 1
    assert summary.headline(report) == "3 models on 1 target: 1 passes, 1 fails with an error, 1 crashes"
    assert read_report(tmp_path / "out/report.json").cells == report.cells
    assert read_report((tmp_path / "out" / erf.page).with_name("report.json")).verdict == "crash"
    assert "| erf.onnx | CRASHES: at Erf |" in (tmp_path / "out/matrix.md").read_text()


@linux_only
def test_a_target_that_is_missing_is_shown_and_fails_nothing(tmp_path):
    save(model_from(SINE), tmp_path / "m.onnx")
    done = cli("matrix", "m.onnx", "--target", "cpu", "--target", "coreml", "--junit", "j.xml", cwd=tmp_path)
    assert done.returncode == 0 and "1 model on 2 targets: 1 passes, 1 was not tested" in done.text
    cases = ElementTree.parse(tmp_path / "j.xml").getroot()[0]
    assert [(case.get("classname"), case.find("error") is None) for case in cases] == [
        ("npudoctor.cpu", True),
        ("npudoctor.coreml", False),
    ]


def test_a_spent_budget_leaves_cells_with_no_verdict(tmp_path):
    source = str(save(model_from(SINE), tmp_path / "m.onnx"))
    report = matrix([source], ["cpu"], {}, [], tmp_path / "out", Options(budget=1e-9), Progress())
    assert (report.cells[0].verdict, report.exit_code) == ("timeout", 4)


def test_a_bundle_and_its_report_fill_the_same_cell(on_cpu, tmp_path):
    report = merged(tmp_path, on_cpu / "report.json", on_cpu / "bundle.zip")
    assert summary.table(report) == [["Model", "cpu"], ["m.onnx", "runs and is right; error 0.00%"]]
    assert report.exit_code == 0


def test_another_machine_gets_a_column_and_another_file_a_row(on_cpu, tmp_path):
    def on_a_laptop(report):
        next(line for line in report["environment"] if line["name"] == "CPU")["detail"] = "Core Ultra 7 258V"
        report["verdict"] = "hang"

    laptop = edited(on_cpu, tmp_path / "laptop.json", on_a_laptop)
    other = edited(on_cpu, tmp_path / "other.json", lambda report: report["models"][0].update(sha256="ab" * 32))
    report = merged(tmp_path, on_cpu / "report.json", laptop, other)
    header, first, second = summary.table(report)
    assert header == ["Model", "cpu (1)", "cpu (2)"] and first[2] == "HANGS" and report.exit_code == 1
    assert second == ["m.onnx (abababab)", "runs and is right; error 0.00%", "not tested"]
    assert "on Core Ultra 7 258V" in summary.sections(report)[0].lines[1]


def test_a_pass_never_hides_a_failure_in_its_place(on_cpu, tmp_path):
    crash = edited(on_cpu, tmp_path / "crash.json", lambda report: report.update(verdict="crash"))
    assert summary.table(merged(tmp_path, crash, on_cpu / "report.json"))[1][1].startswith("CRASHES / runs")


def test_text_from_a_report_stays_text(on_cpu, tmp_path):
    name = "-<script>|[red]$(x) @all"
    hostile = edited(
        on_cpu, tmp_path / "r.json", lambda r: (r.update(verdict="crash"), r["models"][0].update(name=name))
    )
    report = merged(tmp_path, hostile)
    assert "<script>" not in page(report, {}) + markdown.overview(report)
    assert f"'./{name}'" in report.cells[0].command
    assert ElementTree.fromstring(junit_xml(report))[0][0].get("name") == name


def test_a_table_can_be_merged_again_but_not_over_itself(on_cpu, tmp_path):
    first = merged(tmp_path, on_cpu / "report.json")
    with pytest.raises(InputError, match="would be overwritten"):
        merged(tmp_path, tmp_path / "merged/report.json")
    assert merged(tmp_path, shutil.copy(tmp_path / "merged/report.json", tmp_path / "copy.json")).cells == first.cells


def test_the_users_own_file_in_the_folder_is_kept(on_cpu, tmp_path):
    (tmp_path / "merged").mkdir()
    (tmp_path / "merged/matrix.md").write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        merged(tmp_path, on_cpu / "report.json")
    assert (tmp_path / "merged/matrix.md").read_text() == "mine"


def test_a_report_of_the_first_release_fills_a_cell():
    (sample,) = (ROOT / "tests/formats").rglob("bundle*.zip")
    (cell,) = read_cells(sample)
    assert cell.failed and cell.culprit.startswith("at ") and cell.command.startswith("npudoctor check ")


def test_a_report_with_no_verdict_of_a_model_is_refused(on_cpu, tmp_path):
    with pytest.raises(InputError, match="a report of `tune`"):
        read_cells(edited(on_cpu, tmp_path / "r.json", lambda report: report.update(command="tune")))


def test_strict_fails_a_cell_that_passes(on_cpu, tmp_path):
    report = read_report(on_cpu / "report.json")
    (tmp_path / "r.json").write_bytes(msgspec.structs.replace(report, objections=["a warning"]).to_json())
    assert merged(tmp_path, tmp_path / "r.json").exit_code == 1


def test_two_names_for_one_target_give_one_cell(tmp_path):
    model = str(save(model_from(SINE), tmp_path / "m.onnx"))
    report = matrix([model], ["meteor-lake", "arrow-lake"], {}, [], tmp_path / "o", Options(budget=1e-9), Progress())
    assert [cell.target for cell in report.cells] == ["meteor-lake"]


def test_a_table_too_wide_for_the_terminal_has_its_targets_down(on_cpu, tmp_path):
    (cell,) = read_cells(on_cpu / "report.json")
    cells = [msgspec.structs.replace(cell, target=f"a-long-target-{number}") for number in range(12)]
    console = Console(file=io.StringIO(), width=100)
    show_report(console, Report(command="matrix", verdict="pass", cells=cells))
    assert "| a-long-target-11 | runs and is right" in console.file.getvalue().replace("|a-", "| a-")


@linux_only
def test_one_cells_diagnosis_leaves_time_for_the_others(scripted, tmp_path, monkeypatch):
    allowed = []
    monkeypatch.setattr(
        "npudoctor.jobs.matrix._name_culprits",
        lambda session, case, fault: allowed.append(case.lab.budget.seconds_left),
    )
    settings = scripted({"op": "Erf", "does": "abort"})
    sources = [str(chain(tmp_path / f"{number}.onnx", 1)) for number in range(4)]
    matrix(sources, ["npu"], {"openvino": settings.openvino}, [], tmp_path / "o", BRIEF, Progress())
    assert allowed[0] <= BRIEF.budget / 2 < allowed[-1]
