"""Makes a model fit FP16 by what needs nothing of the device: other spellings, and then other scales."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.graph.defaults import defaults_hidden
from npudoctor.graph.queries import all_graphs, fed_inputs, infer_types, values_of
from npudoctor.precision import angles, integers, respelling
from npudoctor.precision.arithmetic import LARGEST, Inside
from npudoctor.precision.inside import sum_name
from npudoctor.precision.masks import masks_of
from npudoctor.precision.patterns import other_input
from npudoctor.precision.ranges import Ranges, Run, measure_ranges
from npudoctor.precision.rescaling import rescale
from npudoctor.precision.respelling import Respelling, Speller
from npudoctor.precision.twin import prepared

Kind = Literal[
    "masks", "products", "angles", "integers", "means", "softmax", "logs", "norms", "variances", "scales", "epsilons"
]
Changes = dict[Kind, list[str]]  # the labels of the nodes that each kind of change touched
_FOR_DIGITS: Sequence[tuple[Kind, Respelling]] = (("variances", respelling.centred_variances),)
_FOR_RANGE: Sequence[tuple[Kind, Respelling]] = (
    ("masks", respelling.finite_masks),
    ("products", integers.float_products),
    ("angles", angles.angles_from_tables),
    ("integers", integers.integer_arithmetic),
    ("integers", integers.divided_integers),
    ("means", respelling.means_before_sums),
    ("softmax", respelling.safe_softmaxes),
    ("softmax", respelling.safe_log_sums),
    ("softmax", respelling.safe_softpluses),
    ("logs", respelling.shifted_logs),
    ("norms", respelling.safe_norms),
)


@dataclass(frozen=True)
class Aims:
    """What to see to, besides values that are too large. Each changes more of a model, so none is done for nothing."""

    narrows: bool = True  # values that the graph has in FP32 too
    underflow: bool = False
    digits: bool = False
    inside: frozenset[Inside] = frozenset()


class Repaired(NamedTuple):
    model: ir.Model
    changes: Changes


def repaired(model: ir.Model, feeds: Sequence[Feed], run: Run, aims: Aims) -> Repaired | None:
    """Returns an edited copy of a typed model, or None if there is nothing to change or it cannot be measured."""
    model, changes = prepared(model), Changes()

    def note(kind: Kind, labels: Iterable[str]) -> None:
        if labels := list(labels):
            changes.setdefault(kind, []).extend(labels)

    ranges = _measured(model, feeds, run, aims)
    if ranges is None or _has_large_input(model, ranges):
        return None
    with defaults_hidden(model):
        for kind, respell in (*(_FOR_DIGITS if aims.digits else ()), *_FOR_RANGE):
            note(kind, respell(Speller(model, ranges)))
    if changes.keys() - {"masks"}:
        infer_types(model)
        if (ranges := _measured(model, feeds, run, aims)) is None:
            return None
    with defaults_hidden(model):
        note("scales", rescale(model, ranges, aims.underflow))
        if aims.underflow:
            note("epsilons", respelling.raised_epsilons(Speller(model, ranges)))
    infer_types(model)
    return Repaired(model, changes) if changes else None


def _measured(model: ir.Model, feeds: Sequence[Feed], run: Run, aims: Aims) -> Ranges | None:
    ranges = measure_ranges(model, feeds, run, aims.inside)
    if ranges is None or aims.narrows:
        return ranges
    values = (value for graph in all_graphs(model) for value in values_of(graph))
    halves = {str(value.name) for value in values if value.dtype == ir.DataType.FLOAT16}
    return {name: ranges[name] for half in halves for name in (half, sum_name(half)) if name in ranges}


def _has_large_input(model: ir.Model, ranges: Ranges) -> bool:
    """Says whether an input has an offset that FP16 cannot hold taken from it.

    Then it is as large itself, whatever was fed, and would overflow before any node could scale it.
    """
    masks = {mask.constant for mask in masks_of(model)}
    for value in fed_inputs(model):
        for node in value.consumers():
            offset = other_input(node, value) if node.op_type in ("Add", "Sub") else None
            seen = ranges.get(str(offset.name)) if offset and offset not in masks else None
            if offset and seen and seen.peak > LARGEST and ir.convenience.get_const_tensor(offset) is not None:
                return True
    return False
