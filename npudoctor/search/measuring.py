"""Looks inside the model: how near each layer comes to FP16's limit, and where an error grows."""

from dataclasses import replace

from npudoctor.core.family import Alternatives, HeadroomCase
from npudoctor.core.remedies import name_of
from npudoctor.core.setups import Variant
from npudoctor.graph.arrays import Feed
from npudoctor.graph.formats import ONNX
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.headroom import layer_peaks
from npudoctor.numerics.taps import error_by_layer
from npudoctor.search.case import Case
from npudoctor.search.evidence import Cure, Fault, HeadroomMeasured, LayerErrors
from npudoctor.search.records import Headroom


def measure_headroom(case: Case, variant: Variant) -> None:
    """Measures the variant, and those others that its family finds worth knowing."""
    if (kind := case.graph(variant).format) is not ONNX:
        case.bench.remark("not_tested", f"FP16 headroom: it is measured only in ONNX graphs, not in {kind.name}.")
        return
    for entry in Alternatives.of(case.model).headroom_cases(variant):
        in_use = not entry.guard or variant.choices.get(entry.guard) == entry.guarded
        if not _measure(case, entry, in_use):
            case.bench.remark("not_tested", "FP16 headroom: the model could not be run on the CPU.")
            return


def measure_headroom_with(case: Case, cure: Cure) -> None:
    """Measures the graph that a workaround gives."""
    variant = cure.setup.variant
    if case.graph(variant).format is not ONNX:
        return
    for entry in Alternatives.of(case.model).headroom_cases(variant):
        if not entry.guard or variant.choices.get(entry.guard) == entry.guarded:
            _measure(case, entry, True, cure)


def _measure(case: Case, entry: HeadroomCase, in_use: bool, cure: Cure | None = None) -> bool:
    graph = case.graph(entry.variant)
    feeds = case.feeds(graph)
    if not (layers := layer_peaks(case.bench.referee, graph, feeds)):
        return layers is not None
    found = Headroom(
        scale8=entry.guarded, feeds=len(feeds), layers=layers, of=name_of(cure.all_remedies) if cure else ""
    )
    has_repair = any(offered.setup.variant.is_edited for offered in case.bench.evidence.of(Cure))
    case.bench.evidence.add(HeadroomMeasured(entry, found, case.model.input_noun, in_use, cure, has_repair))
    return True


def measure_layer_errors(case: Case, fault: Fault) -> None:
    whole = case.graph(fault.setup.variant)
    if whole.format is not ONNX or not (graph := case.repeatable(whole)):
        return
    feeds = case.feeds(graph)[:1]

    def run(tapped: GraphFile) -> list[Feed] | None:
        plan = case.plan(tapped, fault.setup, "The error, layer by layer", infers=False)
        return case.bench.lab.run(replace(plan, feeds=feeds, wants_outputs=True)).outputs

    if layers := error_by_layer(case.bench.referee, graph, feeds, run):
        case.bench.evidence.add(LayerErrors(layers))
