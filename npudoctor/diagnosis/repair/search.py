"""Looks for a rewrite that cures the reproducer, then the whole model, and writes the repaired file."""

from collections.abc import Iterator
from dataclasses import dataclass

from npudoctor.diagnosis import numerics
from npudoctor.diagnosis.case import Case
from npudoctor.diagnosis.findings import Experiment, Workaround
from npudoctor.diagnosis.remedies import Proof, note
from npudoctor.diagnosis.repair.applying import apply
from npudoctor.diagnosis.repair.rewrites import TABLE, Rewrite
from npudoctor.models import graphs, shapes
from npudoctor.models.store import Graph
from npudoctor.text import count

_AGREES_WITHIN = 1e-3
_HALF_PRECISION_AGREES_WITHIN = 2e-2
_MOST_NODES_TO_REPAIR = 60


@dataclass
class Repair(Proof):
    file: Graph  # what to hand out: for KataGo, `graph` with its batch left dynamic
    is_listed_once_it_passes = False  # `hand_out` must first compare and write it


def repairs(case: Case) -> Iterator[Repair]:
    """Screens every rewrite at once, then builds each whole repaired model only when it is asked for."""
    if not case.cut or case.cut.nodes > _MOST_NODES_TO_REPAIR:
        return
    store, cut = case.lab.store, case.cut.proto
    present = {node.op_type for node in cut.graph.node}
    rewritten = ((rewrite, apply(rewrite, cut, store.array)) for rewrite in TABLE if rewrite.op_type in present)
    fitting = [(r, Experiment(name=r.description), store.save(result.draft)) for r, result in rewritten if result.nodes]
    case.findings.experiments += [experiment for _, experiment, _ in fitting]
    plans = (case.oracle.plan(graph, purpose=f"Rewriting {experiment.name}") for _, experiment, graph in fitting)
    for index, trial in case.lab.as_they_end(plans):
        note(case, fitting[index][1], trial)
    for rewrite, experiment, _ in fitting:
        if experiment.on_cut == "passes":
            yield from _whole(case, rewrite, experiment)


def _whole(case: Case, rewrite: Rewrite, experiment: Experiment) -> Iterator[Repair]:
    """First where the pattern recurs, then at every such operator."""
    assert case.cut
    store = case.lab.store
    source = store.save(case.model.draft(case.settings.changed({"batch": "dynamic"}) if case.net else case.settings))
    done: list[str] = []
    for pattern in (case.cut.proto, None):
        draft, replaced = apply(rewrite, source.proto, store.array, pattern)
        if replaced != done:
            done, file = replaced, store.save(draft)
            graph = file
            if case.net:  # as ONNX Runtime does before it compiles
                fixed = graphs.copy_of(file.proto)
                graphs.set_input_shapes(fixed, shapes.concrete_shapes(fixed.graph, case.settings))
                graph = store.save_proto(fixed)
            change = f"{rewrite.description}, at {count(len(replaced), 'node')}"
            summary = f"Use the repaired model {_file_name(case, 'repaired')} ({change})"
            if case.net:
                board = "x".join(map(str, case.settings.board))
                summary += f", with -model in KataGo 1.18 or later, for {board}{' or less' * case.settings.masked}"
            found = Workaround(summary=summary, route="model", rewrite=rewrite.description, rewritten=replaced)
            yield Repair(experiment, found, graph, case.settings, file)


def hand_out(case: Case, repair: Repair) -> bool:
    """Writes the file, if it gives the original's outputs on the CPU."""
    found, original = repair.workaround, case.whole(case.settings)
    assert found
    feeds = [] if numerics.is_random(original) else case.planner.feeds(original, case.settings)[:2]
    expected, outputs = (
        case.planner.reference(g, case.settings, feeds) if feeds else None for g in (original, repair.graph)
    )
    if not isinstance(expected, list) or not isinstance(outputs, list):
        problem = "it compiles, but its outputs could not be compared with the original's on the CPU"
    else:
        accuracy = numerics.compare(repair.graph, original, feeds, outputs, expected)
        half = any(array.dtype == "float16" for array in expected[0].values())
        agrees = accuracy.worst <= (_HALF_PRECISION_AGREES_WITHIN if half else _AGREES_WITHIN) and not accuracy.problem
        problem = "" if agrees else f"it changes the outputs on the CPU, by {accuracy.worst:.1e}"
        found.cost += f"; on the CPU its outputs are within {max(accuracy.worst, 1e-6):.4%} of the original's"
    if problem:
        repair.experiment.on_whole, repair.experiment.detail = "inconclusive", problem
        return False
    _write(case, repair.file, found, "repaired")
    case.offer(found)
    return True


def hand_out_static(case: Case, proof: Proof) -> None:
    """Static shapes are a repair too."""
    if proof.workaround and list(proof.workaround.settings) == ["shapes"]:
        _write(case, proof.graph, proof.workaround, "static")
        proof.workaround.summary += f", as in {proof.workaround.model}"


def _file_name(case: Case, kind: str) -> str:
    return f"{case.model.stem}.{kind}.onnx"


def _write(case: Case, graph: Graph, found: Workaround, kind: str) -> None:
    name = _file_name(case, kind)
    with case.lab.progress.task(f"Writing {name}", graph.weight_bytes) as advance:
        case.lab.store.detach(graph.proto).write(case.lab.out / name, advance)
    found.model = name
