"""The steps before and after a reduction: what makes it start smaller, and what its result shows."""

from collections.abc import Sequence

from npudoctor.core.evidence import Fault
from npudoctor.core.fault_facts import FirstWrongNode, Isolated, ShortestNet
from npudoctor.core.run_facts import Invalid
from npudoctor.graph.formats import ONNX
from npudoctor.graph.queries import label, spell_arguments
from npudoctor.graph.reading import why_invalid
from npudoctor.graph.store import GraphFile
from npudoctor.graph.trivial import OPERATORS, trivial_model
from npudoctor.search.minimize import smallest_failing
from npudoctor.search.oracle import Oracle
from npudoctor.supervisor.outcome import Outcome

_GROWTH = 3


def shortest_net(oracle: Oracle, fault: Fault) -> ShortestNet | None:
    """Finds how few of the model's blocks it takes to fail, if it has blocks."""
    case, setup = oracle.case, fault.setup
    if (total := case.model.blocks(setup.variant) or 1) == 1:
        return None

    def fails(blocks: int) -> bool:
        graph = case.graph(setup.variant.choosing(blocks=blocks))
        return oracle.first_failing([graph]) is not None

    passes, failing = 0, 1
    while failing < total and not fails(failing):
        passes, failing = failing, min(_GROWTH * failing, total)
    return ShortestNet(fault, smallest_failing(passes, failing, lambda sizes: [fails(sizes[0])], 1), total)


def first_wrong_node(oracle: Oracle, fault: Fault, graph: GraphFile) -> tuple[FirstWrongNode, GraphFile]:
    """Bisects over the graph's beginnings, which see the real inputs. Also returns the shortest that fails alike."""
    cutter, passed, alike = oracle.case.cutter(graph), {0}, [graph]

    def failing(sizes: list[int]) -> list[bool]:
        (size,) = sizes
        model = cutter.build(cutter.whole.only(range(size)))
        if model is None:
            return [False]
        beginning = oracle.case.store.save(model)
        (trial,) = oracle.try_all([beginning])
        if trial.passed:
            passed.add(size)
        elif oracle.matches(trial):
            alike.append(beginning)
        return [trial.verdict == "wrong-result"]

    size = smallest_failing(0, len(cutter.nodes), failing, 1)
    node = cutter.nodes[size - 1]
    return FirstWrongNode(fault, label(node), node.op_type, size - 1 in passed), alike[-1]


def describe_cut(oracle: Oracle, fault: Fault, cut: GraphFile, model_nodes: int) -> Isolated:
    case, model = oracle.case, cut.model
    nodes = list(model.graph)
    arguments, unrelated = list[str](), None
    if len(nodes) == 1:
        arguments = spell_arguments(model, nodes[0])
        if cut.format is ONNX:  # if every graph fails, the node that is left over is innocent
            other = next(operator for operator in OPERATORS if operator != nodes[0].op_type)
            (unrelated,) = oracle.try_all([case.store.save(trivial_model(other))])
    # The checker may object to another part of the model, or only to the way in which it was cut.
    complaints = {found.node for found in case.evidence.of(Invalid)}
    is_invalid = any(node.name and node.name in complaints for node in nodes) and bool(why_invalid(cut))
    named = [(label(node), node.op_type) for node in nodes]
    held = (node for node in model.graph.all_nodes() if node.graph is not model.graph)
    inner = [(label(node), node.op_type) for node in held if node.op_type not in ("Identity", "Constant")]
    return Isolated(fault, named, model_nodes, arguments, unrelated, is_invalid, _misread(oracle, cut), inner)


def _misread(oracle: Oracle, cut: GraphFile) -> tuple[str, Sequence[int], Sequence[int]] | None:
    """An output whose shape was wrong as soon as the runtime had read the graph."""
    if oracle.failure.verdict != "wrong-result":
        return None
    (trial,) = oracle.repeat(cut, 1)
    expected = oracle.case.referee.reference(cut, oracle.case.feeds(cut))
    right = {} if isinstance(expected, Outcome) else expected[0]
    for name, shape in trial.info.get("shapes_as_read", {}).items():
        if name in right and tuple(shape) != right[name].shape:
            return name, shape, right[name].shape
    return None
