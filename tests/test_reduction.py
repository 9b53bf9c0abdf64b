import random
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from support import chain, cli, model_from, randoms, run_on_cpu, save

from npudoctor import Options, Progress, Settings, read_report
from npudoctor.graph.cutter import Cutter
from npudoctor.graph.queries import infer_types
from npudoctor.jobs.reduce import reduce
from npudoctor.search import minimize as search
from npudoctor.settings import changed
from npudoctor.trials.budget import Budget


def random_graph(chance, size):
    values, lines = ["x"], []
    for index in range(size):
        inputs = [chance.choice(values[-6:]) for _ in range(chance.choice([1, 1, 2]))]
        lines.append(f"n{index} = {'Add' if len(inputs) == 2 else 'Tanh'}({', '.join(inputs)})")
        values.append(f"n{index}")
    unread = [value for value in values[1:] if not any(f"({value}," in line or f"{value})" in line for line in lines)]
    return model_from(f"g (float[2,3] x) => ({', '.join(f'float[2,3] {v}' for v in unread)}) {{ {' '.join(lines)} }}")


def minimized(model, fails):
    infer_types(typed := ir.from_proto(model))
    cutter, tried = Cutter(typed), []

    def first_failing(cuts):
        for cut in cuts:
            if (built := cutter.build(cut)) is not None:
                tried.append(len(cut.kept))
                if fails(ir.to_proto(built).graph):
                    return cut
        return None

    result = ir.to_proto(cutter.build(search.minimize(cutter.whole, first_failing, cutter.bypasses)))
    onnx.checker.check_model(result, full_check=True)
    return [node.name for node in result.graph.node], tried


def ancestors(graph, name):
    found = {name}
    for node in reversed(graph.node):
        found.update(node.input if node.name in found else [])
    return found


@pytest.mark.parametrize("seed", range(12))
def test_planted_culprits_come_back_exactly(seed):
    chance = random.Random(seed)
    model = random_graph(chance, chance.randint(5, 150))
    culprits = {node.name for node in chance.sample(list(model.graph.node), chance.randint(1, 4))}
    assert set(minimized(model, lambda graph: culprits <= {node.name for node in graph.node})[0]) == culprits


@pytest.mark.parametrize("seed", range(12))
def test_culprits_that_must_stay_connected_are_joined_by_bypassing(seed):
    chance = random.Random(seed)
    model = random_graph(chance, chance.randint(10, 80))
    last = model.graph.node[-1].name
    first = chance.choice(sorted(ancestors(model.graph, last) - {"x", last}))

    def fails(graph):
        return {first, last} <= {node.name for node in graph.node} and first in ancestors(graph, last)

    assert minimized(model, fails)[0] == [first, last]


def test_one_culprit_among_thousands_costs_few_trials():
    names, tried = minimized(random_graph(random.Random(1), 2000), lambda g: any(n.name == "n777" for n in g.node))
    assert names == ["n777"] and len(tried) < 60


@pytest.mark.parametrize("width", [1, 2, 3])
def test_bisection_finds_every_threshold(width):
    for threshold in range(1, 41):
        assert search.smallest_failing(0, 40, lambda sizes, t=threshold: [s >= t for s in sizes], width) == threshold


def reduce_with_checker(model, condition, tmp_path, **options):
    checker = tmp_path / "checker.py"
    checker.write_text(
        "import sys, onnx\nmodel = onnx.load(sys.argv[1]); onnx.checker.check_model(model, full_check=True)\n"
        "g = model.graph; ops = [n.op_type for n in g.node]\n"
        "size = lambda v: v.type.tensor_type.shape.dim[-1].dim_value\n"
        f"sys.exit('error: planted' if {condition} else 0)"
    )
    source, command = save(model, tmp_path / "m.onnx"), [sys.executable, str(checker)]
    report = reduce(
        str(source), Settings(), tmp_path / "r.onnx", tmp_path / "out", Options(**options), Progress(), None, command
    )
    return report, onnx.load(tmp_path / "r.onnx") if report.reproducer else None


AWKWARD = {
    "Reshape": """g (float[2,6] x) => (float[A,B] y) <int64[1] one = {1}, int64[1] rest = {-1}> {
        a = Relu(x)  s = Shape(a)  n = Gather(s, one)  m = Max(n, one)  t = Concat<axis=0>(m, rest)
        b = Reshape(a, t)  y = Tanh(b) }""",
    "Clip": """g (float[4] x) => (float[4] y) <float high = {1.0}> { a = Relu(x)  b = Clip(a, , high)  y = Tanh(b) }""",
    "If": """g (float[4] x, bool c) => (float[4] y) { a = Relu(x)  b = Abs(a)
        i = If(c) <then_branch = t () => (float[4] p) { p = Add(a, b) },
                   else_branch = e () => (float[4] q) { q = Neg(a) }>
        y = Tanh(i) }""",
    "DequantizeLinear": """g (float[4] x) => (float[4] y) { q, s, z = DynamicQuantizeLinear(x)
        d = DequantizeLinear(q, s, z)  y = Tanh(d) }""",
}


@pytest.mark.parametrize("op", AWKWARD)
@pytest.mark.slow
def test_awkward_graphs_reduce_to_a_valid_single_node(op, tmp_path):
    report, result = reduce_with_checker(model_from(AWKWARD[op]), f"{op!r} in ops", tmp_path)
    assert [node.op_type for node in result.graph.node] == [op]
    assert report.reproducer.minimal and report.reproducer.failures == report.reproducer.runs == 2
    if op == "Reshape":  # the computed shape became a constant, so the cut can run
        (value,) = result.graph.input
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        assert run_on_cpu(result, {value.name: randoms(*shape)})[0].size == np.prod(shape)


def test_a_culprit_inside_a_function_is_reached(tmp_path):
    text = """g (float[4] x) => (float[4] y) { a = Relu(x)  y = local.F(a) }
        <domain: "local", opset_import: ["" : 17]> F (p) => (r) { q = Erf(p)  r = Tanh(q) }"""
    condition = "'Erf' in ops or ('F' in ops)"
    assert [n.op_type for n in reduce_with_checker(model_from(text), condition, tmp_path)[1].graph.node] == ["Erf"]


def test_dimensions_shrink_to_the_threshold_and_weights_are_replaced(tmp_path):
    weights = randoms(24, 40)
    model = model_from("g (float[1,24] x) => (float[1,40] y) { a = Relu(x)  b = MatMul(a, w)  y = Tanh(b) }", w=weights)
    report, result = reduce_with_checker(model, "'MatMul' in ops and size(g.output[0]) >= 13", tmp_path)
    assert [(t.original, t.fails_at, t.passes_at) for t in report.reproducer.thresholds] == [
        (40, 13, 12),
        (24, 2, None),
    ]
    assert report.reproducer.synthetic_weights
    assert not np.isin(onnx.numpy_helper.to_array(result.graph.initializer[0]), weights).any()
    passing = onnx.load(tmp_path / "r.passing.onnx")
    assert list(passing.graph.initializer[0].dims) == [2, 12]


def test_a_spent_budget_returns_the_best_so_far(tmp_path, monkeypatch):
    until_the_first_gain = property(lambda _: 0 if (tmp_path / "r.onnx").exists() else 1000)
    monkeypatch.setattr(Budget, "seconds_left", until_the_first_gain)
    report, result = reduce_with_checker(random_graph(random.Random(0), 400), "len(ops) > 20", tmp_path)
    assert len(result.graph.node) == report.reproducer.nodes == 36
    assert not report.reproducer.minimal and "best so far" in report.warnings[0]


def test_a_model_that_does_not_fail_is_said_to_be_healthy(tmp_path):
    done = cli("reduce", chain(tmp_path / "m.onnx"), "-o", "r.onnx", "--device", "CPU", "--out", "o", cwd=tmp_path)
    assert done.returncode == 0 and "does not fail" in done.text and not (tmp_path / "r.onnx").exists()
    assert read_report(tmp_path / "o/report.json").verdict == "pass"


def test_a_flaky_failure_is_called_flaky_and_still_reduced(scripted, tmp_path):
    settings = changed(scripted({"op": "Erf", "does": "error", "every": 2, "offline_too": True}), {"platform": "4000"})
    report = reduce(
        str(chain(tmp_path / "m.onnx", 1)), settings, tmp_path / "r.onnx", tmp_path / "o", Options(), Progress()
    )
    assert [op.name for op in report.reproducer.operators] == ["planted"]
    assert 0 < report.reproducer.failures < report.reproducer.runs and "flaky" in report.warnings[0]


def test_a_checker_that_only_exits_with_1_has_not_crashed(tmp_path):
    source, command = chain(tmp_path / "m.onnx", 1), [sys.executable, "-c", "raise SystemExit(1)"]
    report = reduce(
        str(source), Settings(), tmp_path / "r.onnx", tmp_path / "out", Options(), Progress(), None, command
    )
    assert (report.verdict, report.failure.status, report.exit_code) == ("error", "exit code 1", 1)
