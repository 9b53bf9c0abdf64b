"""The engine, the strategies and the verifier, against a toy target and with no child."""

import ast
import itertools
import math
import os
import random
import threading

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, model_from, randoms, run_on_cpu
from toys.toy_strategy import ask_nicely
from toys.toy_target import Chip, lacking, nodes_of, searched

from npudoctor.core.evidence import Evidence, Fact, Fault
from npudoctor.core.fault_facts import Control, Cure, Doubt, Shipped, Tried, Unjudged
from npudoctor.core.remedies import Rewriting, SetOption
from npudoctor.core.run_facts import OutOfBudget
from npudoctor.core.strategy import Strategy, Turn, prove
from npudoctor.graph.rewrites.rewrite import NodeRewrite
from npudoctor.report.conclusions.blame import owner
from npudoctor.report.conclusions.faults import fault_found
from npudoctor.report.conclusions.statements import statements
from npudoctor.strategies import STRATEGIES

# Each has a rewrite that needs none of the others.
REWRITABLE = ("Softplus", "HardSwish", "Relu", "Tanh")
PLACES = ("main", "function", "body", "function's body")
SANDWICH = "g (float[4,24] x) => (float[4,24] y) { a = MatMul(x, w)  b = Atan(a)  y = MatMul(b, w) }"


def planted(faults, in_one_function):
    """A chain with each operator in its place, and ordinary nodes between them."""
    lines, functions = [], []
    for n, (operator, place) in enumerate(faults):
        if "body" in place:
            branches = f"then_branch = t{n} () => (float[2,3] p{n}) {{ p{n} = {operator}(v{n}) }}, "
            branches += f"else_branch = e{n} () => (float[2,3] q{n}) {{ q{n} = Abs(v{n}) }}"
            test = (
                f"m{n} = ReduceMax<keepdims=0>(v{n})  z{n} = Constant<value = float {{0}}>()  c{n} = Less(z{n}, m{n})"
            )
            step = f"{test}  r{n} = If<{branches}>(c{n})"
        else:
            step = f"r{n} = {operator}(v{n})"
        if "function" in place and not in_one_function:
            functions.append(f"f{n} (v{n}) => (r{n}) {{ {step} }}")
            step = f"r{n} = local.f{n}(v{n})"
        lines.append(f"{step}  v{n + 1} = Sin(r{n})")
    last, body = f"v{len(faults)}", "  ".join(lines)
    if in_one_function:
        functions, body = [f"all (v0) => ({last}) {{ {body} }}"], f"{last} = local.all(v0)"
    header = '<domain: "local", opset_import: ["" : 17]>'
    return model_from(f"g (float[2,3] v0) => (float[2,3] {last}) {{ {body} }}" + "".join(header + f for f in functions))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    operators=st.permutations(REWRITABLE),
    places=st.lists(st.sampled_from(PLACES), min_size=2, max_size=3),
    in_one_function=st.booleans(),
    one_message=st.booleans(),
)
def test_faults_that_each_have_a_rewrite_end_in_one_file(
    tmp_path_factory, operators, places, in_one_function, one_message
):
    faults, folder = list(zip(operators, places, strict=False)), tmp_path_factory.mktemp("faults")
    complaints = {operator: "no" if one_message else f"no {operator}" for operator, _ in faults}
    model = planted(faults, in_one_function)
    (cure,) = searched(model, Chip(lacking(**complaints)), folder, fix=True).of(Cure)

    fixed, feed = onnx.load(folder / "fixed.onnx"), {"v0": randoms(2, 3)}
    assert cure.files.file == "fixed.onnx" and not complaints.keys() & {node.op_type for node in nodes_of(fixed)}
    np.testing.assert_allclose(run_on_cpu(fixed, feed), run_on_cpu(model, feed), atol=1e-5)


def test_a_rewrite_whose_own_pieces_fail_is_rewritten_in_turn(tmp_path):
    """Each spelling of Relu needs Max, and each of Max needs Min."""
    model = model_from("g (float[2,3] x) => (float[2,3] y) { a = Sin(x)  b = Relu(a)  y = Cos(b) }")
    allowed = {"Sin", "Cos", "Neg", "Min", "Constant", "Identity"}

    def refuses(model, options):
        return next((f"no {node.op_type}" for node in nodes_of(model) if node.op_type not in allowed), None)

    (cure,) = searched(model, Chip(refuses), tmp_path, fix=True).of(Cure)
    assert len(cure.remedies) > 1 and not refuses(onnx.load(tmp_path / "fixed.onnx"), {})


def test_a_part_that_fails_is_the_next_fault(tmp_path):
    text = "g (float[4,24] x) => (float[4,24] y) { a = MatMul(x, w)  b = Atan(a)  c = Erf(b)  y = MatMul(c, w) }"
    chip = Chip(lacking(Atan="no Atan", Erf="no Erf"))
    splits_only = [strategy for strategy in STRATEGIES if strategy.propose.__module__.endswith(".split")]
    evidence = searched(model_from(text, w=randoms(24, 24)), chip, tmp_path, True, splits_only)
    (cure,) = evidence.of(Cure)
    assert [fault.trial.reason for fault in evidence.of(Fault)] == ["no Atan", "no Erf"]
    assert [(part.runs_on, part.graph.nodes) for part in cure.plan.parts] == [("target", 1), ("cpu", 2), ("target", 1)]


@pytest.mark.parametrize("passes", [1, 2])
def test_a_split_whose_parts_pass_only_at_first_is_no_cure(passes, tmp_path):
    chances, lock = itertools.count(), threading.Lock()

    def refuses(model, options):
        operators = [node.op_type for node in model.graph.node]
        with lock:
            is_tired = operators == ["MatMul"] and model.graph.output[0].name == "y" and next(chances) >= passes
        return "no Atan" if "Atan" in operators else "tired" if is_tired else None

    splits_only = [strategy for strategy in STRATEGIES if strategy.propose.__module__.endswith(".split")]
    evidence = searched(model_from(SANDWICH, w=randoms(24, 24)), Chip(refuses), tmp_path, True, splits_only)
    assert all(part.graph.model.graph.outputs[0].name != "y" for c in evidence.of(Cure) for part in c.plan.on_target)


def test_a_spent_budget_blames_nobody(tmp_path):
    model = model_from("g (float[2,8,8] x) => (float[2] y) { y = Det(x) }")
    [fault] = searched(model, Chip(lacking(Det="it failed")), tmp_path, strategies=()).of(Fault)
    evidence = Evidence(lambda fact: None)
    evidence.add(fault)
    assert owner(fault, evidence)
    evidence.add(OutOfBudget())
    assert not owner(fault, evidence)


@pytest.mark.slow
def test_a_flaky_target_yields_a_cure_of_any_kind_at_most_once_in_a_hundred(tmp_path):
    """Nothing helps: every graph fails at the same rate. These rates are those at which luck does the most harm."""
    model, runs, cured = model_from(SANDWICH, w=randoms(24, 24)), int(os.environ.get("NPUDOCTOR_FLAKY_RUNS", 24)), 0
    for seed in range(runs):
        luck, rate, first = random.Random(seed), (0.6, 0.7, 0.8, 0.9)[seed % 4], iter(["flaky"])

        def refuses(model, options, luck=luck, rate=rate, first=first):
            return next(first, None) or ("flaky" if luck.random() < rate else None)

        evidence = searched(model, Chip(refuses, settings=8), tmp_path / str(seed), fix=seed % 3 > 0)
        cured += bool(evidence.of(Shipped))
    print(f"{cured} of {runs} runs gave a cure")
    assert cured <= math.ceil(runs / 100)


def test_the_real_cure_of_a_flaky_failure_is_still_found(tmp_path):
    fails = itertools.cycle([True, True, False])
    chip = Chip(lambda model, options: None if "knob2" in options or not next(fails) else "flaky", settings=3)
    evidence = searched(model_from("g (float[2] x) => (float[2] y) { y = Atan(x) }"), chip, tmp_path)
    assert [cure.remedies[0].name for cure in evidence.of(Cure)] == ["knob2=on"] and evidence.last(Control).is_flaky


def test_a_rewrite_that_changes_the_outputs_is_no_cure(tmp_path):
    wrong = NodeRewrite(description="Atan as Sin", op_type="Atan", spell=lambda site: site.op("Sin", site.x))
    strategy = Strategy(lambda now: prove([(Rewriting(wrong),)]), Turn.AIMED)
    model = model_from(SANDWICH, w=randoms(24, 24))
    evidence = searched(model, Chip(lacking(Atan="no Atan")), tmp_path, True, [strategy])
    assert evidence.last(Tried).doubt is Doubt.CHANGES_OUTPUTS and not evidence.of(Shipped)
    assert not (tmp_path / "fixed.onnx").exists()


def test_a_setting_is_proved_before_a_rewrite(tmp_path, monkeypatch):
    monkeypatch.setattr("npudoctor.trials.lab.Lab.width", lambda lab, target: 1)
    refuses = lacking(HardSwish="no HardSwish")
    chip = Chip(lambda model, options: None if options else refuses(model, options), settings=1)
    model = model_from("g (float[2,8] x) => (float[2,8] y) { t = Tanh(x)  y = HardSwish(t) }")
    first, second = searched(model, chip, tmp_path).of(Cure)
    assert (first.remedies[0].route, second.remedies[0].route) == ("property", "model")


def test_a_new_strategy_is_one_file_and_one_line(tmp_path):
    chip = Chip(lambda model, options: None if options.get("please") == "3" else "ask me nicely")
    model = model_from("g (float[2] x) => (float[2] y) { y = Atan(x) }")
    assert not searched(model, chip, tmp_path / "without").of(Cure)
    evidence = searched(model, chip, tmp_path / "with", strategies=[*STRATEGIES, Strategy(ask_nicely, Turn.AIMED)])
    assert [cure.setup.target.options for cure in evidence.of(Cure)] == [{"please": "3"}]
    assert all(fact.warns == any(section == "warnings" for section, _ in statements(fact)) for fact in evidence)


def test_only_the_verifier_makes_a_cure():
    def can_make_one(file):
        tree = ast.parse(file.read_text(encoding="utf-8"))
        calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
        chosen = (n for node in ast.walk(tree) if isinstance(node, ast.IfExp) for n in (node.body, node.orelse))
        return any(ast.unparse(node).split(".")[-1] in ("Cure", "Unjudged", "Shipped") for node in (*calls, *chosen))

    files = (file for file in (ROOT / "npudoctor").rglob("*.py") if b"fault_facts" in file.read_bytes())
    assert [file.name for file in files if can_make_one(file)] == ["verifier.py"]


def test_the_set_of_facts_is_closed():
    with pytest.raises(TypeError, match="must be defined in"):
        type("Rumour", (Fact,), {})


def test_of_a_few_nodes_the_rarest_is_tried_alone_before_any_bisection(tmp_path):
    steps = [f"v{n + 1} = {'Atan' if n == 7 else 'Neg'}(v{n})" for n in range(20)]
    sizes, refuses = [], lacking(Atan="internal error")

    def noting(model, options):
        sizes.extend([len(model.graph.node)] if refuses(model, options) else [])
        return refuses(model, options)

    searched(
        model_from(f"g (float[2] v0) => (float[2] v20) {{ {'  '.join(steps)} }}"), Chip(noting), tmp_path, False, []
    )
    assert set(sizes) == {20, 1}


def test_the_table_of_faults_names_the_verified_remedy_before_one_in_doubt(tmp_path):
    evidence = searched(model_from(SANDWICH, w=randoms(24, 24)), Chip(lacking(Atan="no Atan")), tmp_path, True)
    cure = evidence.last(Cure)
    evidence.add(Unjudged(cure.fault, (SetOption("knob", "on"),), cure.setup, cure.plan, cure.trial, cure.files, None))
    assert fault_found([cure.fault], evidence).remedy == "leave that part of the model to the CPU"
