"""What a reader sees first: plain sentences, one thing to do, and counts that are not mixed up."""

import io

import pytest
from rich.console import Console
from support import linux_only, model_from
from toys.toy_target import Chip, lacking, searched

from npudoctor import Options, Report, check
from npudoctor.cli.display import Display
from npudoctor.core.fault_facts import Cure
from npudoctor.core.records import Measurement
from npudoctor.core.run_facts import FileWritten
from npudoctor.families.katago.request import resolve
from npudoctor.report import summary
from npudoctor.report.assembly import Surroundings, build_report
from npudoctor.report.conclusions.picture import _blocks, _Node
from npudoctor.report.findings import Failure, ModelFacts, Workaround
from npudoctor.report.markdown import overview
from npudoctor.report.opening import opening
from npudoctor.report.terminal import show_report


def shown(report):
    show_report(Console(file=(text := io.StringIO()), width=200), report)
    return text.getvalue()


def crashed(*workarounds, **fields):
    return Report(
        command="check",
        verdict="crash",
        failure=Failure(stage="compile", kind="abort", summary="The compiler aborted.", owner="the compiler"),
        models=[ModelFacts("net.bin.gz", "", None)],
        ran_on={"target": "the NPU"},
        workarounds=list(workarounds),
        **fields,
    )


def way(**fields):
    return Workaround(**{"summary": "Set a", "route": "config", "verified": True, "verified_stage": "infer", **fields})


def test_the_config_line_stands_alone_before_the_details():
    text = shown(crashed(way(config=["a = 1"])))
    assert "\n\n    a = 1\n\n" in text and text.index("Do this:") < text.index("a = 1") < text.index("What happened")
    assert (
        "Getting net.bin.gz ready for the NPU crashes." in text
        and text.count("The bug appears to be in the compiler.") == 1
    )


def test_a_compile_is_not_called_a_run():
    assert "it was not run" in opening(crashed(way(verified_stage="compile"))).sentences[-1]


def test_what_is_unverified_or_unsafe_is_never_the_thing_to_do():
    doubtful = way(verified=False, config=["a = 1"]), way(overflows=True, config=["b = 1"])
    plain = opening(crashed(*doubtful, next_steps=["Report it."]))
    assert (plain.action, plain.config, len(plain.sentences)) == ("Report it.", [], 1)


@linux_only
@pytest.mark.slow
def test_a_player_gets_a_copy_of_their_config(scripted, tmp_path):
    settings = scripted({"op": "ReduceMax", "from_batch": 4, "does": "abort"})
    text = b"# mine\r\nonnxProvider = openvino\r\nonnxOpenVINODeviceType = NPU\r\nnnMaxBatchSize = 4\r\n"
    (config := tmp_path / "gtp.cfg").write_bytes(text)
    request = resolve({"openvino": settings.openvino, "runtime": "openvino", "blocks": 2}, [config])
    report = check("katago:b4c32", request, out=tmp_path / "out", options=Options(dumps=False))
    assert "One block of the 2 is enough" in " ".join(report.causes)
    best = report.workarounds[0]
    copy = (tmp_path / "out" / best.config_file).read_bytes()
    assert config.read_bytes() == text and copy.startswith(b"# mine\r\n") and copy != text
    assert best.config and all(line.encode() + b"\r\n" in copy for line in best.config)
    assert "gtp.npudoctor.cfg" in shown(report) and 'id="opening"' in (tmp_path / "out/report.html").read_text()


def test_smoke_counts_its_verdicts_apart_and_keeps_errors_out_of_the_accuracy():
    verdicts = ["pass", "pass", "crash", "error"]
    rows = [
        Measurement(name=v, model=v, settings={}, verdict=v, detail="" if v == "pass" else "Bad.") for v in verdicts
    ]
    report = Report(command="smoke", verdict="crash", measurements=rows, models=[ModelFacts("m", "", None)] * 4)
    assert summary.headline(report) == "FAILS: 4 models: 2 pass, 1 fails with an error, 1 crashes"
    header, *_, last = summary.table(report)
    assert (last[header.index("Against FP32")], last[header.index("Problem")]) == ("", "Bad.")


def repaired(tmp_path):
    text = "g (float[2,3] x) => (float[2,3] y) { a = Sin(x)  b = Softplus(a)  c = Cos(b)  y = HardSwish(c) }"
    chip = Chip(lacking(Softplus="too smooth", HardSwish="too hard"))
    evidence = searched(model_from(text), chip, tmp_path, fix=True)
    evidence.add(FileWritten("fixed.onnx", evidence.last(Cure).trial))
    return build_report(evidence, Surroundings("npudoctor", "fix", "", [], [], {}, [], []))


def test_a_repair_is_green_comes_first_and_tells_each_fault_once(tmp_path):
    report = repaired(tmp_path)
    show_report(Console(file=(coloured := io.StringIO()), force_terminal=True, color_system="standard"), report)
    assert coloured.getvalue().lstrip().startswith("\x1b[1;32mFIXED")
    for view in (shown(report), overview(report)):
        assert view.index("Use fixed.onnx in place of model.onnx") < view.index("too smooth")
        assert [view.count(told) for told in ("too smooth", "too hard", "at 'b'", report.faults[0].remedy[:12])] == [
            1
        ] * 4


def test_the_picture_marks_each_fault_and_what_replaced_it(tmp_path):
    picture = repaired(tmp_path).picture
    marked = [(block.state, block.operators, block.faults) for block in picture.before]
    assert marked == [("kept", "Sin", []), ("fault", "Softplus", [1]), ("kept", "Cos", []), ("fault", "HardSwish", [2])]
    assert [block.state for block in picture.after] == ["kept", "new", "kept", "new"]


def test_progress_repeats_nothing_in_a_log(capsys):
    with Display() as display:
        for _ in range(2):
            display.phase("Cutting", 60)
            display.interim("The compiler aborted.")
    assert [line.partition(" ")[2] for line in capsys.readouterr().err.splitlines()] == ["Cutting..."]


def test_a_long_part_on_the_cpu_is_one_block_of_the_picture():
    on_target = [_Node(state, "Mul") for state in ("kept", "new") * 20]
    blocks = _blocks([_Node("cpu", "Gather")] * 900 + on_target)
    assert [(block.state, block.nodes) for block in blocks] == [("cpu", 900), ("new", 40)]
