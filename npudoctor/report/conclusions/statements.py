"""What each item of evidence says, in words. A statement claims no more than its trials showed."""

from collections import Counter
from collections.abc import Iterator
from functools import singledispatch

from npudoctor.core.remedies import FixShapes, MoveTo, SetBatch, SetStack, name_of
from npudoctor.graph.queries import spell_shape
from npudoctor.numerics.headroom import FP16_MAX
from npudoctor.search import evidence as seen
from npudoctor.search.evidence import Section
from npudoctor.search.wording import in_words
from npudoctor.text import count, describe_sizes

Statements = Iterator[tuple[Section, str]]
UNRELATED_GRAPH = "a one-node graph that is not from the model"
_SAFE_MARGIN = 4  # real inputs reach further than a few made-up ones
_MOST_NAMED = 8


@singledispatch
def statements(item: object) -> Statements:
    """Yields each sentence about the item, with the section of the report that it belongs in."""
    yield from ()


@statements.register
def _remark(item: seen.Remark) -> Statements:
    yield item.section, item.text


@statements.register
def _sizes(item: seen.SizesChosen) -> Statements:
    yield "notes", f"Open dimensions were given these sizes: {describe_sizes(item.sizes)}. --dim NAME=SIZE sets others."


@statements.register
def _data_dependent(item: seen.DataDependent) -> Statements:
    first = {operator: label for label, operator in reversed(item.nodes)}
    kinds = Counter(operator for _, operator in item.nodes)
    named = "; ".join(f"{number} {operator}, from {first[operator]!r}" for operator, number in kinds.items())
    yield "notes", f"Some shapes depend on the data, and stay dynamic whatever the inputs' sizes: {named}."


@statements.register
def _invalid(item: seen.Invalid) -> Statements:
    yield "warnings", f"The model is not valid ONNX. ONNX's checker says: {item.complaint}"


@statements.register
def _reference_fails(item: seen.ReferenceFails) -> Statements:
    yield "causes", f"The reference on the CPU cannot run it either. {in_words(item.outcome)}"


@statements.register
def _moved(item: seen.Moved) -> Statements:
    left = item.trial.placement.declined_nodes if item.trial.placement else 0
    gain = f"{count(left, 'node')} of real work on the CPU, in place of {item.before.declined_nodes}"
    change = f"On the CPU its outputs are within {max(item.agreement.worst, 1e-6):.4%} of the original's"
    yield "advice", f"The file has these rewrites, which leave {gain}: {name_of(item.remedies)}. {change}."


@statements.register
def _control(item: seen.Control) -> Statements:
    came_back = f"it came back in {item.failures} of {item.runs} unchanged runs"
    if not item.failures:
        once = f"The failure is flaky: it struck once, and not again in {item.runs} unchanged runs"
        yield "warnings", f"{once}. So no cause can be found, and no workaround can be verified."
    elif item.passes_needed is None:
        yield "warnings", f"The failure is flaky: {came_back}. That is too rare for any workaround to be verified."
    elif item.is_flaky:
        yield "warnings", f"The failure is flaky: {came_back}. So a workaround had to pass {item.passes_needed} times."


@statements.register
def _shortest(item: seen.ShortestNet) -> Statements:
    if item.blocks == item.total:
        yield "causes", f"No shorter net that was tried fails: it takes all {item.total} blocks."
    elif item.blocks == 1:
        yield "causes", f"One block of the {item.total} is enough to fail, so the net's depth is not the cause."
    else:
        yield "causes", f"The first {item.blocks} blocks of the {item.total} fail; {item.blocks - 1} do not."


@statements.register
def _first_wrong(item: seen.FirstWrongNode) -> Statements:
    node = f"{item.label!r} ({item.operator})"
    if item.is_exact:
        yield "causes", f"The first node to go wrong is {node}."
    else:
        yield "causes", f"It goes wrong at or before {node}. The nodes before that one gave no clear result alone."


@statements.register
def _isolated(item: seen.Isolated) -> Statements:
    if item.anything_fails:
        yield "causes", f"Even {UNRELATED_GRAPH} fails in the same way, so the model is not the cause."
        return
    operators = [operator for _, operator in item.nodes]
    kinds = ", ".join(operators[:_MOST_NAMED]) + (", ..." if len(operators) > _MOST_NAMED else "")
    arguments = f" ({', '.join(item.arguments)})" if item.arguments else ""
    place = f"{'at' if len(operators) == 1 else 'ending at'} {item.nodes[-1][0]!r}"
    size = f"{count(len(operators), 'node')} of {item.model_nodes:,}"
    if item.fault.trial.verdict != "timeout":
        yield "causes", f"It takes {size}: {kinds}{arguments}, {place}."
    elif len(operators) > max(item.model_nodes / 2, 1):
        yield "causes", "No small part of the graph is too slow by itself, so the time is spread over it."
    else:
        yield "causes", f"The time goes to {size}: {kinds}{arguments}, {place}."
    if item.misread:
        name, read, right = item.misread
        shapes = f"{spell_shape(read)}, where the reference gives {spell_shape(right)}"
        yield "causes", f"As soon as the graph is read, {name!r} has the wrong shape: {shapes}."


@statements.register
def _sizes_matter(item: seen.SizesMatter) -> Statements:
    limits = "; ".join(str(limit) for limit in item.reproducer.thresholds if limit.passed)
    meaning = f" Here, to fail is to take over {item.seconds:.0f} s." if item.seconds else ""
    yield "causes", f"Size matters. Shrinking each in turn, and trying only these: {limits}.{meaning}"


@statements.register
def _limit(item: seen.Limit) -> Statements:
    yield "causes", f"The batch matters: {item.passes_at} passes, and {item.fails_at} does not."


@statements.register
def _optimizers(item: seen.OptimizersFound) -> Statements:
    yield "causes", f"It passes once the optimizer's {' and '.join(item.passes)} is switched off."


@statements.register
def _tried(item: seen.Tried) -> Statements:
    match item.remedies, item.result:
        case (SetStack(megabytes=size),), "same" if item.fault.trial.kind == "stack-overflow":
            yield "causes", f"It still overflows a {size} MB stack, so this is probably endless recursion."
        case (SetBatch(batch="dynamic"),), "same" | "different" | "passes":
            how = {"same": "fails in the same way", "different": "fails in another way"}.get(item.result, "passes")
            batch = item.fault.setup.variant.batch
            yield "causes", f"It fails although the batch is static ({batch}); a dynamic batch {how}."
        case (FixShapes(left_open=str(name)),), "same" | "different":
            yield "causes", f"The dimension {name} must be fixed: it fails with only that one dynamic."
        case (MoveTo(changes={"platform": str()}) as move,), "same" | "passes":
            how = "passes" if item.result == "passes" else "fails too"
            yield "notes", f"For {move.title}, the {'whole model' if item.trial.whole else 'small graph'} {how}."


@statements.register
def _removed(item: seen.Removed) -> Statements:
    if item.changed_the_failure and isinstance(item.remedies[0], FixShapes) and item.remedies[0].sizes:
        yield "causes", "Static shapes remove this fault."


@statements.register
def _cure(item: seen.Cure) -> Statements:
    target = item.setup.target
    match item.remedies:
        case (FixShapes(sizes=sizes, required=required),) if sizes and target.toolchain.needs_static_shapes(target):
            yield "causes", "Dynamic dimensions are the cause: it passes with static shapes."
            for (name, axis), size in required.items():
                what = "channel count" if axis == 1 else f"axis {axis}"
                yield "causes", f"The {what} of {name!r} is left dynamic, but by the weights it must be {size}."
        case (SetStack(megabytes=size),):
            yield "causes", f"The whole model passes with a stack of {size} MB, so the recursion is deep, not endless."


@statements.register
def _releases(item: seen.ReleasesTried) -> Statements:
    found = item.releases
    if not found.first_bad:
        passing = ", ".join(name for name, result in found.tried.items() if result == "passes")
        yield "notes", f"It passes with {found.title} {passing}."
        return
    span = found.first_bad if found.first_bad == found.last_bad else f"{found.first_bad} to {found.last_bad}"
    before, after = "no older one that could be tried is good", "no newer one that could be tried is fixed"
    if found.last_good:
        before = f"{found.last_good} is the last good one"
    if found.first_fixed:
        after = f"{found.first_fixed} is the first fixed one"
    yield "causes", f"The bad {found.title} releases are {span}, by bisection: {before}, and {after}."


@statements.register
def _headroom(item: seen.HeadroomMeasured) -> Statements:
    layers, tried, case = item.headroom.layers, count(item.headroom.feeds, item.input_noun), item.case
    name, peak = max(layers, key=lambda layer: layer[1])
    margin = FP16_MAX / max(peak, 1e-30)
    if first := next((layer for layer in layers if layer[1] > FP16_MAX), None):
        text = f"node {first[0]!r} reaches {first[1]:,.6g}, past FP16's limit of {FP16_MAX}"
    else:
        text = (
            f"the largest value is {peak:,.1f}, at {name!r}: {margin:,.{int(margin < 100)}f} times below FP16's limit"
        )
    if case.guarded is False:
        safety = "safe" if margin >= _SAFE_MARGIN else "not safe" if first else "within range, but with a thin margin,"
        text = f"Skipping {case.guard} is {safety} on the {tried} tried: {text}."
    else:
        risk = " A device that computes in FP16, as an NPU does, may overflow there." if first else ""
        text = f"FP16{_measured_model(item)}, on {tried}: {text}.{risk}"
    yield "warnings" if item.in_use and margin < _SAFE_MARGIN else "notes", text


def _measured_model(item: seen.HeadroomMeasured) -> str:
    if item.cure:
        return " in the workaround's model"
    before_repair = " in the original model" if item.has_repair else ""
    return f"{before_repair} with {item.case.guard}" if item.case.guard else before_repair
