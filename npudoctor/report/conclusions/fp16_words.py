"""What the facts about FP16 say, in words."""

from collections.abc import Sequence

from npudoctor.core.evidence import Evidence, Fact, Fault
from npudoctor.core.fault_facts import HarmedByFp16, NotByFp16, Removed, Shipped
from npudoctor.core.run_facts import Emulated, HeadroomMeasured, HeadroomUnknown, NotEmulated, Precaution, ScaledFar
from npudoctor.graph.formats import ONNX
from npudoctor.numerics.comparator import FP16_MAX, percent
from npudoctor.precision.arithmetic import MARGIN, Inside
from npudoctor.precision.harm import Harm
from npudoctor.report.conclusions.sections import Statements
from npudoctor.report.findings import HarmedNode, PrecisionFound
from npudoctor.text import count

_MOST_NAMED = 3
_INSIDE: dict[Inside, str] = {
    "means": "the sum inside a mean",
    "epsilon": "the epsilon inside a norm",
    "norms": "the sum of squares inside a norm",
    "products": "the running sum inside a convolution or a matrix product",
}
_SUBJECTS = {
    "result": "its result",
    "input": "its input",
    "constant": "a constant of it",
    "inside": "a value inside it",
}


def about_fp16(fact: Fact) -> Statements:
    match fact:
        case Emulated():
            what = "FP16 was emulated on the CPU, which shows neither approximate kernels nor sums inside an operator"
            yield "not_tested", f"A device's own arithmetic: {what}."
        case NotEmulated():
            yield "not_tested", f"Whether it is right in FP16: {_why_not_emulated(fact)}."
        case Precaution(name):
            why = f"It was right in emulated FP16, but with a margin below {MARGIN}, only at small positions, or only"
            how = "as this compiler fuses norms and clamps constants"
            yield "advice", f"The file differs from the model. {why} {how}. {name}."
        case ScaledFar(peak):
            why = f"The scales suit the made-up inputs, at which a value reaches {peak:.3g}"
            yield "warnings", f"{why}. Data that gives far smaller values would lose digits: give yours with --inputs."
        case HarmedByFp16():
            yield from _harmed(fact)
        case NotByFp16():
            tested = "An emulation of FP16 is not wrong in this way, not even with the sums inside operators in FP16"
            yield "causes", f"{tested}."
        case HeadroomMeasured(shows_a_named_harm=False):
            yield from _headroom(fact)
        case HeadroomUnknown(kind) if kind is not ONNX:
            yield "not_tested", f"FP16 headroom: it is measured only in ONNX graphs, not in {kind.name}."
        case HeadroomUnknown():
            yield "not_tested", "FP16 headroom: the model could not be run on the CPU."


def precision_owner(fault: Fault, evidence: Evidence) -> str | None:
    """What is only supposed of a device's inner sums counts once a remedy that was aimed at them has helped."""
    harmed = next(iter(evidence.about(fault, HarmedByFp16)), None)
    if fault.trial.is_emulated or (harmed and not harmed.arithmetic.inside):
        return "the model's precision: it is wrong in FP16 on the CPU too, with no device"
    if not harmed:
        return None
    helped = [found.remedies for found in evidence.about(fault, Shipped)]
    helped += [step.remedies for step in evidence.about(fault, Removed) if step.changed_the_failure]
    if any(remedy.is_aimed for remedies in helped for remedy in remedies):
        return f"the precision: the device holds {_inside(harmed)} in FP16"
    return (
        f"the precision, if the device holds {_inside(harmed)} in FP16, or else its runtime; no trial told them apart"
    )


def precision_found(evidence: Evidence) -> PrecisionFound | None:
    found = evidence.of(HarmedByFp16)
    harms = {harm.node: harm for fact in reversed(found) if fact.harms for harm in fact.harms.nodes}
    nodes = [HarmedNode(harm.node, harm.operator, harm.how) for harm in harms.values()]
    return PrecisionFound(nodes, any(fact.harms and fact.harms.is_spread for fact in found)) if found else None


def _why_not_emulated(fact: NotEmulated) -> str:
    if fact.kind:
        return f"only ONNX graphs can be emulated, not {fact.kind.name}"
    if fact.failure:
        return f"ONNX Runtime could not run the emulation ({fact.failure.reason or fact.failure.kind})"
    if fact.accuracy:
        return next(
            iter(fact.accuracy.not_compared.values()), "the model is not finite in FP32 either, on these inputs"
        )
    return fact.why_not_fed or "the time ran out"


def _inside(fact: HarmedByFp16) -> str:
    return " or ".join(words for kind, words in _INSIDE.items() if kind in fact.arithmetic.inside)


def _harmed(fact: HarmedByFp16) -> Statements:
    if not fact.fault.trial.is_emulated and (found := fact.accuracy):
        how = "is not finite" if found.kind == "non-finite" else f"is off by {percent(found.worst)}"
        if fact.arithmetic.inside:
            yield "causes", f"A plain emulation of FP16 does not show it. With {_inside(fact)} in FP16, one {how}."
        else:
            yield "causes", f"An emulation of FP16 on the CPU is wrong too: it {how}."
    for kind, title in (
        ("overflow", "overflows"),
        ("underflow", "underflows"),
        ("rounding", "loses digits that matter"),
    ):
        if harms := [harm for harm in (fact.harms.nodes if fact.harms else ()) if harm.how == kind]:
            yield "causes", f"FP16 {title} at {_nodes(harms)}."
    if fact.harms and fact.harms.is_spread:
        yield "causes", "The loss of digits is spread over many more nodes, so no few in FP32 would mend it."


def _nodes(harms: Sequence[Harm]) -> str:
    def one(harm: Harm) -> str:
        verb = "reaches" if harm.how == "overflow" else "falls to"
        size = f", where {_SUBJECTS[harm.what]} {verb} {harm.size:,.6g}" if harm.size else ""
        return f"{harm.node!r} ({harm.operator}{size})"

    more = f", and at {count(len(harms) - _MOST_NAMED, 'more node')}" if len(harms) > _MOST_NAMED else ""
    return ", ".join(map(one, harms[:_MOST_NAMED])) + more


def _headroom(item: HeadroomMeasured) -> Statements:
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
        safety = "safe" if margin >= MARGIN else "not safe" if first else "within range, but with a thin margin,"
        text = f"Skipping {case.guard} is {safety} on the {tried} tried: {text}."
    else:
        risk = " A device that computes in FP16, as an NPU does, may overflow there." if first else ""
        text = f"FP16{_measured_model(item)}, on {tried}: {text}.{risk}"
    yield "warnings" if item.warns else "notes", text


def _measured_model(item: HeadroomMeasured) -> str:
    if item.cure:
        return " in the workaround's model"
    before_repair = " in the original model" if item.has_repair else ""
    return f"{before_repair} with {item.case.guard}" if item.case.guard else before_repair
