"""What the facts about a fault say, in words. A statement claims no more than its trials showed."""

from functools import singledispatch

from npudoctor.core.evidence import Fact
from npudoctor.core.fault_facts import (
    Control,
    Cure,
    FirstWrongNode,
    Isolated,
    Limit,
    NothingMoves,
    NotSplit,
    OptimizersFound,
    Removed,
    ShortestNet,
    SizesMatter,
    SplitTooSlow,
    Tried,
    Unjudged,
)
from npudoctor.core.remedies import FixShapes, MoveTo, SetBatch, SetStack, name_of
from npudoctor.core.trial import DECLINED
from npudoctor.graph.placement import LEAST_SHARE
from npudoctor.graph.queries import spell_shape
from npudoctor.report.conclusions.outcomes import in_words
from npudoctor.report.conclusions.sections import Statements
from npudoctor.report.conclusions.sizes import about_sizes
from npudoctor.text import count

UNRELATED_GRAPH = "a one-node graph that is not from the model"
_MOST_NAMED = 8


@singledispatch
def about_fault(item: Fact) -> Statements:
    yield from ()


@about_fault.register
def _control(item: Control) -> Statements:
    came_back = f"it came back in {item.failures} of {item.runs} unchanged runs"
    if item.wavered:
        came_back += ", but another form of the model both passed and failed"
    if item.never_came_back:
        once = f"The failure is flaky: it struck once, and not again in {item.runs} unchanged runs"
        yield "warnings", f"{once}. So no cause can be found, and no workaround can be verified."
    elif item.passes_needed is None:
        yield "warnings", f"The failure is flaky: {came_back}. That is too rare for any workaround to be verified."
    elif item.is_flaky:
        yield "warnings", f"The failure is flaky: {came_back}. So a workaround had to pass {item.passes_needed} times."


@about_fault.register
def _shortest(item: ShortestNet) -> Statements:
    if item.blocks == item.total:
        yield "causes", f"No shorter net that was tried fails: it takes all {item.total} blocks."
    elif item.blocks == 1:
        yield "causes", f"One block of the {item.total} is enough to fail, so the net's depth is not the cause."
    else:
        yield "causes", f"The first {item.blocks} blocks of the {item.total} fail; {item.blocks - 1} do not."


@about_fault.register
def _first_wrong(item: FirstWrongNode) -> Statements:
    node = f"{item.label!r} ({item.operator})"
    if item.is_exact:
        yield "causes", f"The first node to go wrong is {node}."
    else:
        yield "causes", f"It goes wrong at or before {node}. The nodes before that one gave no clear result alone."


def place_of(item: Isolated) -> str:
    operators = [operator for _, operator in item.nodes]
    kinds = ", ".join(operators[:_MOST_NAMED]) + (", ..." if len(operators) > _MOST_NAMED else "")
    arguments = f" ({', '.join(item.arguments)})" if item.arguments else ""
    place = f"{'at' if len(operators) == 1 else 'ending at'} {item.nodes[-1][0]!r}"
    return f"{count(len(operators), 'node')} of {item.model_nodes:,}: {kinds}{arguments}, {place}"


@about_fault.register
def _isolated(item: Isolated) -> Statements:
    if item.anything_fails:
        yield "causes", f"Even {UNRELATED_GRAPH} fails in the same way, so the model is not the cause."
        return
    if item.fault.trial.verdict != "timeout":
        yield "places", f"It takes {place_of(item)}."
    elif len(item.nodes) > max(item.model_nodes / 2, 1):
        yield "causes", "No small part of the graph is too slow by itself, so the time is spread over it."
    else:
        yield "places", f"The time goes to {place_of(item)}."
    if item.inner:
        named = ", ".join(f"{operator} at {name!r}" for name, operator in item.inner[:_MOST_NAMED])
        yield "causes", f"Inside, it comes down to {named}{', ...' if len(item.inner) > _MOST_NAMED else '.'}"
    if item.misread:
        name, read, right = item.misread
        shapes = f"{spell_shape(read)}, where the reference gives {spell_shape(right)}"
        yield "causes", f"As soon as the graph is read, {name!r} has the wrong shape: {shapes}."


@about_fault.register
def _sizes_matter(item: SizesMatter) -> Statements:
    limits = "; ".join(str(limit) for limit in item.reproducer.thresholds if limit.passed)
    meaning = f" Here, to fail is to take over {item.seconds:.0f} s." if item.seconds else ""
    yield "causes", f"Size matters. Shrinking each in turn, and trying only these: {limits}.{meaning}"


@about_fault.register
def _limit(item: Limit) -> Statements:
    yield "causes", f"The batch matters: {item.passes_at} passes, and {item.fails_at} does not."


@about_fault.register
def _optimizers(item: OptimizersFound) -> Statements:
    part = f"'s {' and '.join(item.passes)}" if item.passes else ""
    yield "causes", f"It passes once the optimizer{part} is switched off."


@about_fault.register
def _tried(item: Tried) -> Statements:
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
            yield "notes", f"For {move.title}, the {'small graph' if item.on_cut else 'whole model'} {how}."


@about_fault.register
def _removed(item: Removed) -> Statements:
    if item.changed_the_failure and isinstance(item.remedies[0], FixShapes) and item.remedies[0].sizes:
        yield "places", "Static shapes remove this fault."


@about_fault.register
def _unjudged(item: Unjudged) -> Statements:
    yield from about_sizes(item)


@about_fault.register
def _cure(item: Cure) -> Statements:
    yield from about_sizes(item)
    target = item.setup.target
    match item.remedies:
        case (FixShapes(sizes=sizes, required=required),) if sizes and target.toolchain.needs_static_shapes(target):
            yield "places", "Dynamic dimensions are the cause: it passes with static shapes."
            for (name, axis), size in required.items():
                what = "channel count" if axis == 1 else f"axis {axis}"
                yield "causes", f"The {what} of {name!r} is left dynamic, but by the weights it must be {size}."
        case (SetStack(megabytes=size),):
            yield "causes", f"The whole model passes with a stack of {size} MB, so the recursion is deep, not endless."
    if item.fault.trial.kind == DECLINED and item.fault.is_shortfall and item.fault.trial.placement and item.agreement:
        left = item.trial.placement.declined_nodes if item.trial.placement else 0
        gain = f"{count(left, 'node')} of real work on the CPU, in place of {item.fault.trial.placement.declined_nodes}"
        yield "advice", f"The file has these rewrites, which leave {gain}: {name_of(item.remedies)}."


@about_fault.register
def _nothing_moves(item: NothingMoves) -> Statements:
    yield "notes", "No rewrite that was tried moves the CPU's work onto the device."


@about_fault.register
def _not_split(item: NotSplit) -> Statements:
    why = f"less than {LEAST_SHARE:.0%} of the arithmetic would be left for the target."
    if item.outcome:
        why = f"the reference on the CPU cannot run it. {in_words(item.outcome)}"
    yield "notes", f"The model could not be split between the target and the CPU: {why}"


@about_fault.register
def _too_slow(item: SplitTooSlow) -> Statements:
    split = f"A split with {item.share:.0%} of the arithmetic on the target was not ready after {item.seconds:.0f} s"
    yield "notes", f"{split}, so a smaller one was tried. With --timeout, it gets as long as you say."
