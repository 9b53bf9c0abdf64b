"""Faults from public reports, on the real runtimes, and what a verdict may claim."""

import contextlib

import numpy as np
import onnx_ir as ir
import pytest
from support import SHARED, cli, linux_only, model_from, needs_shared, save

from npudoctor import Options, Progress, Report, Settings, check
from npudoctor.core.evidence import Fault
from npudoctor.core.fault_facts import Tried
from npudoctor.core.records import Threshold, result_of
from npudoctor.core.remedies import MoveTo, SetRelease, SetStack
from npudoctor.core.trial import Trial
from npudoctor.families.loading import load_model
from npudoctor.graph.store import Store
from npudoctor.jobs.session import Session
from npudoctor.report import summary
from npudoctor.report.conclusions.statements import statements
from npudoctor.report.findings import Experiment
from npudoctor.settings import changed, setup_of
from npudoctor.strategies.releases import installed_release
from npudoctor.supervisor.outcome import Outcome
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.signature import reason_for
from npudoctor.toolchains.openvino import toolchain as intel
from npudoctor.toolchains.witnesses import WITNESSES
from npudoctor.trials.witness import SupervisedWitness

pytestmark = linux_only
CASES = SHARED / "cases/verdicts"
CPU, ORT_CPU = (
    Settings.for_target("cpu", properties={"INFERENCE_PRECISION_HINT": "f32"}),
    Settings.for_target("onnxruntime-cpu"),
)
QUICK = Options(dumps=False)


def verdict(model, settings, tmp_path, **options):
    return check(model, settings, out=tmp_path / "o", options=Options(dumps=False, **options), diagnose=False)


def tiny(tmp_path, body="y = Erf(x)", ports="(float[1,8] x) => (float[1,8] y)"):
    return save(model_from(f"g {ports} {{ {body} }}"), tmp_path / "m.onnx")


@needs_shared
@pytest.mark.parametrize(("settings", "expected"), [(CPU, "pass"), (ORT_CPU, "wrong-result")], ids=["right", "wrong"])
def test_the_reference_does_not_inherit_an_optimizers_bug(settings, expected, tmp_path):
    assert verdict(CASES / "fused-transpose-wrong.onnx", settings, tmp_path).verdict == expected


@needs_shared
@pytest.mark.slow
def test_the_optimizer_at_fault_is_named(tmp_path):
    report = check(CASES / "fused-gemm-error.onnx", ORT_CPU, out=tmp_path, options=QUICK)
    assert report.failure.owner == "ONNX Runtime's optimizer, in GemmTransposeFusion"
    assert {"disabled_optimizers": "GemmTransposeFusion"} in [w.settings for w in report.workarounds if w.verified]


@needs_shared
@pytest.mark.slow
def test_a_misread_shape_is_the_readers_bug_and_its_threshold_claims_only_what_was_tried(tmp_path):
    report = check(CASES / "avgpool-ceil.onnx", changed(CPU, {"openvino": "2026.0.0"}), out=tmp_path, options=QUICK)
    assert report.verdict == "wrong-result" and report.failure.owner.startswith("OpenVINO's model reader")
    assert report.faults[0].operators == ["AveragePool"] and " up" not in " ".join(report.causes).replace(
        "graph up", ""
    )
    assert any(found.route == "release" and found.verified for found in report.workarounds)


@needs_shared
@pytest.mark.slow
def test_dynamic_dimensions_are_not_blamed_on_a_cpu(tmp_path):
    report = check(CASES / "if-unknown-rank.onnx", CPU, out=tmp_path, options=QUICK)
    assert report.failure.owner.startswith("OpenVINO's model reader") and report.workarounds[0].verified
    assert "Dynamic dimensions" not in " ".join(report.causes)


def test_the_model_is_blamed_if_the_reference_fails_too(scripted, tmp_path):
    model = tiny(tmp_path, "to = Constant<value_ints=[3,3]>()  y = Reshape(x, to)", "(float[1,8] x) => (float[3,3] y)")
    settings = changed(scripted({"op": "Reshape", "offline_too": True}), {"platform": "4000"})
    report = check(model, settings, out=tmp_path / "o", options=QUICK)
    assert report.failure.owner == "the model: the reference on the CPU fails too"
    assert not any(experiment.is_pair for experiment in report.experiments)


def test_fp32_is_not_advised_when_the_fp32_reference_is_not_finite_either(tmp_path):
    model = tiny(tmp_path, "zero = Sub(x, x)  y = Reciprocal(zero)", "(float[1,8] x) => (float[1,8] y)")
    report = check(model, ORT_CPU, out=tmp_path / "o", diagnose=False)
    assert report.verdict == "wrong-result" and report.failure.owner.startswith("the model, or its inputs")
    assert "--inputs" in report.next_steps[0] and "FP16" not in " ".join(report.next_steps)


@needs_shared
def test_an_invalid_model_is_called_that_in_the_checkers_words(tmp_path):
    report = verdict(CASES / "floor-int64.onnx", CPU, tmp_path)
    assert "not valid ONNX" in report.warnings[0] and "unsupported type: tensor(int64)" in report.warnings[0]


def test_a_pass_says_how_far_it_goes_and_at_which_sizes(tmp_path):
    report = verdict(
        tiny(tmp_path, ports="(float[N,L] x) => (float[N,L] y)"), changed(CPU, {"dims": {"L": 5}}), tmp_path
    )
    assert report.checked == "compare"
    assert summary.headline(report) == "PASS: m.onnx runs and is right on CPU, at N=1, L=5, on made-up inputs"


def test_an_output_that_was_not_compared_comes_with_the_reason_and_fails_strict(tmp_path):
    model = tiny(tmp_path, "y = SequenceConstruct(x, x)", "(float[2] x) => (seq(float[2]) y)")
    done = cli("check", model, "--target", "onnxruntime-cpu", "--no-diagnose", "--strict", cwd=tmp_path)
    assert done.returncode == 1 and "runs (not all outputs compared)" in done.text
    assert "for 'y': it is not a tensor" in done.text and "not every output could be compared" in done.text


@pytest.mark.parametrize(("tolerance", "expected"), [(None, "wrong-result"), (0.2, "pass")])
def test_a_tolerance_replaces_what_rounding_allows(tolerance, expected, scripted, tmp_path):
    settings = scripted({"op": "Erf", "does": "wrong", "distortion": "scale", "amount": 1.15})
    assert verdict(tiny(tmp_path), settings, tmp_path, tolerance=tolerance).verdict == expected


def test_another_runtime_says_that_it_brings_another_release(monkeypatch):
    monkeypatch.setattr(intel.OpenVino, "release", lambda self, target: "2026.2.1")
    monkeypatch.setattr(intel.OpenVinoProvider, "release", lambda self, target: "2026.4.1")
    target, failure = setup_of(Settings()).target, Outcome(verdict="crash", stage="compile")
    remedies = target.toolchain.remedies(target, failure, may_download=False)
    (move,) = (
        remedy
        for remedy in remedies
        if isinstance(remedy, MoveTo) and "runtime" in remedy.changes and not remedy.leaves_device
    )
    assert "OpenVINO 2026.4.1 in place of 2026.2.1" in move.name and move.settings["openvino"] == "2026.4.1"
    assert not load_model("katago:b4c32").can_use(move)  # KataGo goes through ONNX Runtime already


def test_with_an_older_release_the_installed_one_is_tried():
    older, newer = (setup_of(Settings(openvino=release)).target for release in ("2026.0.0", "2099.1.0"))
    assert isinstance(installed_release(older), SetRelease) and installed_release(newer) is None


def test_only_what_failed_in_the_same_way_is_ruled_out():
    failure = Outcome(verdict="error", signature="error | compile | planted")
    outcomes = {
        "alike": failure,
        "another error": Outcome(verdict="error", signature="error | compile | other"),
        "could not run": Outcome(verdict="unavailable"),
        "our own cap": Outcome(verdict="out-of-memory", signature="out-of-memory", hit_our_cap=True),
    }
    rows = [Experiment(name=name, settings={name: 1}, on_cut=result_of(o, failure)) for name, o in outcomes.items()]
    sections = dict(summary.sections(Report(experiments=rows)))
    assert sections["Ruled out"] == ["alike."] and "could not run; our own cap" in sections["Not tested"][0]


def test_a_threshold_names_the_sizes_that_were_tried():
    assert str(Threshold("rows", 13, 3, 2, [3, 7], [2, 6])) == "rows (13): fails at 3, 7 and 13, passes at 2 and 6"


def test_no_stack_suffices_before_the_whole_model_has_shown_it():
    crash, passed = (Trial(id=1, purpose="", settings={}, verdict=v, kind="stack-overflow") for v in ("crash", "pass"))
    assert not list(statements(Tried(Fault(1, None, None, crash), (SetStack(8),), passed)))


def test_the_line_that_explains_is_quoted_in_place_of_one_that_only_says_that_it_failed():
    complaint = "'IE.Floor' op operand #0 must be ranked tensor of 16-bit float, but got 'tensor<1x20xsi64>'"
    error = "RuntimeError: Exception from core.cpp:113:\nFailed to create a valid MLIR module for the IR model"
    log = f'loc(fused<{{name = "n", type = "Floor"}}>["n"]): error: {complaint}\n{error}'
    assert reason_for(error, log) == complaint
    assert reason_for(error, "") == "Failed to create a valid MLIR module for the IR model"


@pytest.fixture
def bench(tmp_path):
    with Scratch() as scratch:
        session = Session("check", tmp_path, scratch, QUICK, Progress())
        with contextlib.closing(session.lab):
            yield session.lab, Store(scratch.folder, Progress())


@pytest.mark.parametrize(("nodes", "takers"), [(300, 3), (20_000, 2), (20_001, 1)])
def test_a_witness_is_not_asked_about_a_graph_that_it_would_take_too_long_over(nodes, takers, bench):
    lab, store = bench
    chain = " ".join(f"v{index + 1} = Neg(v{index})" for index in range(nodes))
    model = model_from(f"g (float[2] v0) => (float[2] v{nodes}) {{ {chain} }}")
    graph = store.save(ir.from_proto(model))
    asked = [about for about in WITNESSES if SupervisedWitness(lab, about).takes(graph)]
    assert asked == list(WITNESSES[:takers])


@pytest.mark.parametrize(("kind", "gives_an_opinion"), [("float16", False), ("float", True)])
def test_a_witness_whose_own_fp16_overflows_gives_no_opinion(kind, gives_an_opinion, bench):
    lab, store = bench
    # Its infinity would put the blame for a device's overflow on the model.
    model = model_from(f"g ({kind}[2] x) => ({kind}[2] y) {{ large = Exp(x)  y = Log(large) }}")
    feed = {"x": np.full(2, 1000, np.float16 if kind == "float16" else np.float32)}
    witness = SupervisedWitness(lab, next(w for w in WITNESSES if w.name == "onnx.reference"))
    answer = witness.run(store.save(ir.from_proto(model)), [feed], "A reference")
    assert isinstance(answer, list) == gives_an_opinion
