"""Builds the parts of a split model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from npudoctor.graph.arithmetic import arithmetic
from npudoctor.graph.constants import settle_constants
from npudoctor.graph.copying import copy_node, copy_value
from npudoctor.graph.parts import has_rank, model_of
from npudoctor.graph.queries import Dim, bodies_of, dims, fed_inputs, reads, set_input_shapes
from npudoctor.graph.sizes import open_dimensions
from npudoctor.graph.split import chunking
from npudoctor.graph.split.placement import Stage, apart, light_end, place
from npudoctor.graph.split.survey import Survey
from npudoctor.graph.static import RANDOM, data_values, fold_shapes

INNER_LENGTH = "inner length"


@dataclass(frozen=True)
class Piece:
    """One part. If it is for the target, its inputs are static but for the lengths in `sizes`."""

    model: ir.Model
    on_target: bool
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of each, in each run of the survey
    endless: Collection[str] = ()  # those of them that depend on the data
    nodes: Sequence[ir.Node] = ()  # of the model that was split
    light_end: Sequence[ir.Node] = ()  # what could go to the CPU at little loss


@dataclass(frozen=True)
class Split:
    pieces: list[Piece]  # in the order in which they run
    share: float  # of the arithmetic, on the target
    on_target: list[bool]  # for each node that is more than a constant or shape arithmetic, in the graph's order


def split(survey: Survey, on_cpu: Collection[ir.Node] = ()) -> Split | None:
    """Splits the surveyed model, or returns None if no arithmetic can go on the target.

    Besides `on_cpu`, the CPU keeps the random nodes, those whose shapes depend on the data, and those that need the
    whole of such a length.
    """
    model = survey.model
    work = arithmetic(model, survey.runs[0] if survey.runs else {})
    stages = _stages(survey, on_cpu, work)
    on_target = [node for stage in stages if stage.on_target for node in stage.nodes]
    ends = (value for stage in stages for value in (*stage.inputs, *stage.outputs))
    if not on_target or not all(has_rank(value) or (value.type and survey.shape(value) is not None) for value in ends):
        return None

    names = _dimension_names(survey)
    pieces = [
        replace(_target_piece(survey, stage, names), nodes=stage.nodes, light_end=light_end(stage, work))
        if stage.on_target
        else Piece(_part(survey, stage), on_target=False)
        for stage in stages
    ]
    share = sum(work[node] for node in on_target) / sum(work[node] for stage in stages for node in stage.nodes)
    places = {node: stage.on_target for stage in stages for node in stage.nodes}
    return Split(pieces, share, [places[node] for node in model.graph if node in places])


def _stages(survey: Survey, on_cpu: Collection[ir.Node], work: Mapping[ir.Node, float]) -> list[Stage]:
    """Places the nodes, and again without those at which the target's parts cannot begin or end."""
    model = survey.model
    data = data_values(model)
    barriers = {*on_cpu, *survey.causes, *(node for node in model.graph if _is_random(node))}
    barriers |= {source for value in model.graph.outputs if value not in data and (source := value.producer())}
    barriers |= chunking.needing_whole_length(survey, data)
    while True:
        data = data_values(model, barriers)
        stages = apart(model.graph, place(model.graph, data, barriers, work), data, survey.endless_sizes)
        targets = [stage for stage in stages if stage.on_target]
        unfit = {node for stage in targets for node in _unfit(survey, stage)} | _binding(survey, targets, work)
        if not unfit:
            return stages
        barriers |= unfit


def _unfit(survey: Survey, stage: Stage) -> set[ir.Node]:
    ends = [*stage.inputs, *stage.outputs]
    unknown = {value for value in ends if not isinstance(value.type, ir.TensorType) or survey.shape(value) is None}
    at_unknown = {node for node in stage.nodes if not unknown.isdisjoint((*reads(node), *node.outputs))}
    if unknown and not at_unknown:  # only its shape is read
        return set(stage.nodes)
    return at_unknown


def _binding(survey: Survey, stages: list[Stage], work: Mapping[ir.Node, float]) -> set[ir.Node]:
    """The nodes that would tie the chain to one size of its inputs, where the larger share takes any size."""
    tied = {node for stage in stages if _is_tied(survey, stage) for node in stage.nodes}
    free = (node for stage in stages for node in stage.nodes if node not in tied)
    return tied if sum(work[node] for node in tied) < sum(work[node] for node in free) else set()


def _is_tied(survey: Survey, stage: Stage) -> bool:
    return any(survey.varying_axes(value) for value in stage.inputs if value not in survey.unfixed)


def _is_random(node: ir.Node) -> bool:
    return node.op_type in RANDOM or any(_is_random(inner) for body in bodies_of(node) for inner in body)


def _part(survey: Survey, stage: Stage) -> ir.Model:
    members = {*stage.nodes, *stage.copied}
    nodes = [node for node in survey.model.graph if node in members]
    read = (*(value for node in nodes for value in reads(node)), *stage.outputs)
    twins = {value: copy_value(value) for value in (*stage.inputs, *filter(ir.Value.is_initializer, read))}
    given = list(twins.values())
    copies = [copy_node(node, twins) for node in nodes]
    for value in (*stage.inputs, *stage.outputs):
        if not value.is_graph_input() and (shape := survey.shape(value)) is not None:
            # The names that exporters and inference make up would tie together sizes that differ.
            known = dims(value) or [None] * len(shape)
            twins[value].shape = ir.Shape([size if isinstance(size, int) else None for size in known])
    part = model_of(survey.model, copies, given, [twins[value] for value in stage.outputs])
    assert part is not None
    return part


def _dimension_names(survey: Survey) -> dict[tuple[int, ...], str]:
    """The model's own open dimensions, by their sizes in the survey's runs."""
    inputs = {value.name: value for value in fed_inputs(survey.model)}
    places = open_dimensions(survey.model).items() if survey.runs else ()
    return {survey.sizes_along(inputs[name], axis): dim for dim, ((name, axis), *_) in places}


def _target_piece(survey: Survey, stage: Stage, names: dict[tuple[int, ...], str]) -> Piece:
    """Axes that had equal sizes in every run get one name. The loader refuses a call in which they then differ."""
    part, shapes, sizes = _part(survey, stage), {}, {}
    endless = set()
    for value in stage.inputs:
        shape: list[Dim] = list(survey.shape(value) or ())
        for axis in survey.varying_axes(value):
            series = survey.sizes_along(value, axis)
            key = (*series, -1) if value in survey.unfixed else series  # no size of an input bounds such a length
            inner = sum(name.startswith(INNER_LENGTH) for name in names.values())
            shape[axis] = dim = names.setdefault(key, f"{INNER_LENGTH} {inner + 1}")
            sizes[dim] = series
            if value in survey.unfixed:
                endless.add(dim)
        shapes[value.name or ""] = shape
    set_input_shapes(part, shapes)
    if sizes:
        from onnx_ir.passes.common import RemoveUnusedNodesPass  # slow to import

        settle_constants(part)
        RemoveUnusedNodesPass()(part)
    else:
        fold_shapes(part)
        for copy, value in zip(part.graph.outputs, stage.outputs, strict=True):
            copy.shape = ir.Shape(survey.shape(value) or ())
    for value in [value for value in part.graph.inputs if not value.uses()]:  # only its shape was read
        part.graph.inputs.remove(value)
    return Piece(part, True, {dim: sizes[dim] for dim in open_dimensions(part)}, endless)
