"""Looks inside the model: how near each layer comes to FP16's limit, and where an error grows."""

from dataclasses import replace

from npudoctor.core.emulating import few_feeds, in_one_piece, subject_of
from npudoctor.core.evidence import Fault
from npudoctor.core.family import Alternatives, HeadroomCase
from npudoctor.core.fault_facts import Cure, HarmedByFp16
from npudoctor.core.records import Headroom
from npudoctor.core.remedies import name_of
from npudoctor.core.run_facts import HeadroomMeasured, HeadroomUnknown, LayerErrors, Requested
from npudoctor.core.setups import Variant
from npudoctor.graph.arrays import Feed
from npudoctor.graph.formats import ONNX
from npudoctor.graph.rewrites.site import given
from npudoctor.graph.store import GraphFile
from npudoctor.graph.widening import has_halves
from npudoctor.numerics.taps import error_by_layer
from npudoctor.search.case import Case


def look_inside(case: Case, first: Fault) -> None:
    """Measures the error by layer after a wrong result, and the headroom of each workaround that may alter it."""
    faults, cures = case.evidence.of(Fault), case.evidence.of(Cure)
    harmed = next(iter(case.evidence.of(HarmedByFp16)), None)
    wrong = next((fault for fault in faults if fault.trial.verdict == "wrong-result"), None)
    if wrong and not wrong.trial.is_emulated:
        _measure_layer_errors(case, wrong)
    if wrong:
        measure_headroom(case, first.setup.variant, harmed)
    new_graphs = [cure for cure in cures if cure.setup.variant.edits and case.model.is_authored]
    for cure in [*new_graphs[:1], *(cure for cure in cures if any(remedy.risky for remedy in cure.all_remedies))]:
        variant = in_one_piece(case, cure.setup.variant)
        for entry in Alternatives.of(case.model).headroom_cases(variant):
            if case.graph(variant).format is ONNX and _is_in_use(entry, variant):
                _measure(case, entry, True, harmed, cure)


def measure_headroom(case: Case, variant: Variant, harmed: HarmedByFp16 | None = None) -> None:
    """Measures the variant, and those others that its family finds worth knowing. If it is `harmed`, the errors too."""
    kind, entries = case.graph(variant).format, Alternatives.of(case.model).headroom_cases(variant)
    if kind is not ONNX or not all(_measure(case, entry, _is_in_use(entry, variant), harmed) for entry in entries):
        case.evidence.add(HeadroomUnknown(kind))


def _is_in_use(entry: HeadroomCase, variant: Variant) -> bool:
    return not entry.guard or variant.choices.get(entry.guard) == entry.guarded


def _measure(
    case: Case, entry: HeadroomCase, in_use: bool, harmed: HarmedByFp16 | None, cure: Cure | None = None
) -> bool:
    graph, setup = case.graph(entry.variant), cure.setup if cure else given(case.evidence.last(Requested)).setup
    arithmetic = subject_of(case, setup, cure.trial if cure else None).arithmetic
    if not has_halves(graph.model):  # then what counts is how it would do on a device that has only FP16
        arithmetic = replace(arithmetic, narrows=True)
    feeds = case.feeds(graph)
    if not (layers := case.fp16.layers(graph, feeds, arithmetic)):
        return layers is not None
    errors = []
    if harmed and (repeatable := case.repeatable(graph)):
        inside = replace(arithmetic, inside=harmed.arithmetic.inside)
        errors = case.fp16.errors(repeatable, few_feeds(case, graph), inside)
    found = Headroom(
        scale8=entry.guarded,
        feeds=len(feeds),
        layers=[(layer.node, layer.peak) for layer in layers],
        typical=[layer.typical for layer in layers],
        errors=errors,
        of=name_of(cure.all_remedies) if cure else "",
    )
    has_repair = any(offered.setup.variant.edits for offered in case.evidence.of(Cure))
    case.evidence.add(HeadroomMeasured(entry, found, case.model.input_noun, in_use, cure, has_repair))
    return True


def _measure_layer_errors(case: Case, fault: Fault) -> None:
    whole = case.plan(fault.setup.variant).on_target[fault.part].graph
    if whole.format is not ONNX or not (graph := case.repeatable(whole)):
        return
    feeds = case.feeds(graph)[:1]

    def run(tapped: GraphFile) -> list[Feed] | None:
        order = case.order(tapped, fault.setup, "The error, layer by layer", infers=False)
        return case.lab.run(replace(order, feeds=feeds, wants_outputs=True)).outputs

    if layers := error_by_layer(case.referee, graph, feeds, run):
        case.evidence.add(LayerErrors(layers))
