"""Loops and sequences of known length, written out; and an If as a choice between the results of both branches."""

import itertools
from collections.abc import Sequence

import onnx_ir as ir

from npudoctor.graph.queries import bodies_of, is_static
from npudoctor.graph.rewrites.formulas import integers
from npudoctor.graph.rewrites.replacing import is_needed
from npudoctor.graph.rewrites.rewrite import Family
from npudoctor.graph.rewrites.site import DoesNotFit, Site, given, require
from npudoctor.graph.rewrites.splicing import spliced

family = Family()

MOST_NODES = 20_000  # that one loop may become
_SCAN_WITHOUT_BATCH = 9  # the operator set
_MAY_FAIL = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND", "OneHot", "Mod", "Div")
_Replacements = dict[ir.Value, ir.Value]


@family.respells("Loop", "{op} with its turns written out")
def _loop(s: Site) -> _Replacements:
    """Whether it goes on must follow from constants at each turn."""
    body, count = s.attribute("body"), len(s.node.inputs) - 2
    limit = int(s.constant(0).item()) if s.has_input(0) else None
    goes_on = s.input(1) if s.has_input(1) else s.editor.constant(ir.tensor(True))
    carried, rows = [s.input(2 + place) for place in range(count)], []
    for turn in itertools.count() if limit is None else range(limit):
        if not given(s.foresight.of(goes_on)).all():
            break
        _require_room(body, limit if limit and not s.has_input(1) else turn + 1)
        goes_on, *results = _turn(s, body, [integers(s, turn).value, goes_on, *carried])
        carried = results[:count]
        rows.append(results[count:])
    stacks = [_stacked(s, column, 0) for column in zip(*rows, strict=True)]
    return _needed(s, [*carried, *stacks])


@family.respells("Scan", "{op} with its turns written out")
def _scan(s: Site) -> _Replacements:
    require(s.editor.opset >= _SCAN_WITHOUT_BATCH)
    body, count = s.attribute("body"), len(s.inputs) - s.attribute("num_scan_inputs")
    carried, scanned, rows = s.inputs[:count], s.inputs[count:], []
    axes = s.attribute("scan_input_axes", [0] * len(scanned))
    backwards = s.attribute("scan_input_directions", [0] * len(scanned))
    turns = s.size(axes[0], scanned[0])
    _require_room(body, turns)
    for turn in range(turns):
        slices = [
            s.op("Gather", value, integers(s, turns - 1 - turn if back else turn).value, axis=axis)
            for value, axis, back in zip(scanned, axes, backwards, strict=True)
        ]
        results = _turn(s, body, [*carried, *slices])
        carried = results[:count]
        rows.append(results[count:])
    ways = (s.attribute(f"scan_output_{name}", itertools.repeat(0)) for name in ("axes", "directions"))
    columns = zip(zip(*rows, strict=True), *ways, strict=False)
    return _needed(s, [*carried, *(_stacked(s, part[::-1] if back else part, axis) for part, axis, back in columns)])


@family.respells("If", "{op} as both of its branches, and a Where")
def _both_branches(s: Site) -> _Replacements:
    """The branch that is not taken now runs too, so nothing in it may be able to fail."""
    branches = s.attribute("then_branch"), s.attribute("else_branch")
    for node in itertools.chain(*branches):
        require(not node.domain and not bodies_of(node) and all(is_static(v) for v in node.outputs if v.name))
        if node.op_type in _MAY_FAIL and not given(s.at(node).input(1).dtype).is_floating_point():
            s.at(node).constant(1)
    for one, other in zip(*(branch.outputs for branch in branches), strict=True):
        require(s.sizes(one) == s.sizes(other))
    condition, results = s.reshape(s.x, []), (spliced(s.editor, branch) for branch in branches)
    return _needed(s, [s.op("Where", condition, *pair) for pair in zip(*results, strict=True)])


@family.respells("SequenceAt", "{op} as the very tensor, with no sequence")
def _item(s: Site) -> ir.Value:
    items, place = _items(s, s.x), int(s.constant(1).item())
    require(-len(items) <= place < len(items))
    return items[place]


@family.respells("SequenceLength", "{op} as a constant, with no sequence")
def _length(s: Site) -> ir.Value:
    return integers(s, len(_items(s, s.x))).value


@family.respells("ConcatFromSequence", "{op} as a Concat, with no sequence")
def _joined(s: Site) -> ir.Value:
    items, axis = _items(s, s.x), s.attribute("axis")
    require(items)
    return _stacked(s, items, axis) if s.attribute("new_axis") else s.op("Concat", *items, axis=axis)


def _items(s: Site, sequence: ir.Value) -> list[ir.Value]:
    """The tensors in a sequence, from the edits that led to it."""
    edits, at = [], s.at(given(sequence.producer()))
    while at.node.op_type in ("SequenceInsert", "SequenceErase", "Identity"):
        edits.append(at)
        at = s.at(given(at.x.producer()))
    items = _first_items(at)
    for edit in reversed(edits):
        if edit.node.op_type == "SequenceInsert":
            items.insert(int(edit.constant(2).item()) if edit.has_input(2) else len(items), edit.input(1))
        elif edit.node.op_type == "SequenceErase":
            place = int(edit.constant(1).item()) if edit.has_input(1) else -1
            require(-len(items) <= place < len(items))
            del items[place]
    return items


def _first_items(s: Site) -> list[ir.Value]:
    if s.node.op_type in ("SequenceEmpty", "SequenceConstruct"):
        return s.inputs
    if s.node.op_type == "SplitToSequence":
        return _pieces(s)
    if s.node.op_type == "SequenceMap" and len(s.node.outputs) == 1:
        first = _items(s, s.x)
        _require_room(s.attribute("body"), len(first))
        others = (_items(s, v) if isinstance(v.type, ir.SequenceType) else [v] * len(first) for v in s.inputs[1:])
        return [_turn(s, s.attribute("body"), inputs)[0] for inputs in zip(first, *others, strict=True)]
    raise DoesNotFit


def _pieces(s: Site) -> list[ir.Value]:
    axis = s.attribute("axis", 0)
    if s.has_input(1) and s.constant(1).ndim:
        ends = list(itertools.accumulate(s.constant(1).tolist()))
    else:
        size, step = s.size(axis), int(s.constant(1)) if s.has_input(1) else 1
        ends = list(range(step, size + step, step))
    require(len(ends) <= MOST_NODES)
    if not s.has_input(1) and not s.attribute("keepdims", 1):
        return [s.op("Gather", s.x, integers(s, end - 1).value, axis=axis) for end in ends]
    return [s.editor.slice(s.x, axis, start, end) for start, end in itertools.pairwise([0, *ends])]


def _turn(s: Site, body: ir.Graph, inputs: Sequence[ir.Value]) -> list[ir.Value]:
    """What a body says of its sizes need not hold at every turn, so they are inferred anew."""
    first = len(s.editor.held_nodes)
    results = spliced(s.editor, body, inputs)
    for node in s.editor.held_nodes[first:]:
        for value in () if node.domain else node.outputs:
            value.shape = None
    return results


def _require_room(body: ir.Graph, turns: int) -> None:
    require(turns * max(1, sum(1 for _ in body.all_nodes())) <= MOST_NODES)


def _stacked(s: Site, values: Sequence[ir.Value], axis: int) -> ir.Value:
    return s.op("Concat", *(s.editor.along("Unsqueeze", value, [axis]) for value in values), axis=axis)


def _needed(s: Site, results: Sequence[ir.Value]) -> _Replacements:
    """A loop of no turns has no rows to stack."""
    require(not any(map(is_needed, s.node.outputs[len(results) :])))
    return {old: new for old, new in zip(s.node.outputs, results, strict=False) if is_needed(old)}
