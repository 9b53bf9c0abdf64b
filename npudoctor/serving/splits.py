"""Serves the lengths that stay open in the parts of a split, and chooses the calls that put the whole to the test."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import onnx_ir as ir

from npudoctor.graph.queries import fed_inputs
from npudoctor.graph.sizes import Role, open_dimensions, roles_of
from npudoctor.graph.spans import Span
from npudoctor.graph.split.building import INNER_LENGTH, Piece
from npudoctor.graph.split.survey import Survey
from npudoctor.loader.plan import Several, Sizes
from npudoctor.serving.planner import Planner, joined, renamed
from npudoctor.serving.program import Cpu, Program, run_of
from npudoctor.serving.service import Served, Service
from npudoctor.serving.wishes import Wishes

_SEVERAL_CHUNKS = 2.3
_MOST_LONGER = 16  # times the user's size


class TiedToOneLength(Exception):
    """A part could be compiled for only one length, where each call's data gives another."""

    def __init__(self, piece: Piece) -> None:
        self.piece = piece


def survey_sizes(model: ir.Model, sizes: Sizes, wishes: Wishes) -> list[Sizes]:
    """Returns the other sizes at which to record shapes: each dimension on its own, then all together.

    The last has the largest sizes that the user asks for, if any.
    """
    lengths = _lengths(model, sizes)
    alone = [sizes | {dim: sizes[dim] // 2 + 1 + index} for index, dim in enumerate(lengths) if len(lengths) > 1]
    together = [sizes | {dim: math.ceil(sizes[dim] / 2) for dim in lengths}] if lengths else []
    largest = {dim: span.most for dim, span in wishes.asked.items() if dim in sizes}
    return [*alone, *together, *([sizes | largest] if largest else [])]


def chained(pieces: Sequence[Piece], wishes: Wishes, cpu: Cpu) -> Service:
    """Returns a chain of parts named part1, part2 and so on. Raises Unservable or TiedToOneLength."""
    programs, services = [], []
    for number, piece in enumerate(pieces, 1):
        name = f"part{number}"
        if not piece.sizes:
            programs.append(Program(run_of(name), {name: piece.model}, frozenset([] if piece.on_target else [name])))
            continue
        services.append(service := Planner(piece.model, _wishes_for(piece, wishes), cpu).service(wants_whole=False))
        if any(one.how == "fixed" and one.name in piece.endless for one in service.served):
            raise TiedToOneLength(piece)
        programs.append(renamed(service.program, f"{name}-"))
    program = joined(Several(kind="chain", steps=[one.step for one in programs]), programs)
    served = dict.fromkeys(one for service in services for one in service.served)
    return Service(program, list(served), list(dict.fromkeys(one for service in services for one in service.obstacles)))


def edge_sizes(model: ir.Model, sizes: Sizes, pieces: Sequence[Piece], served: Sequence[Served]) -> Iterator[Sizes]:
    """Yields sizes of the inputs that should bring a length of one, about a chunk, and several chunks.

    A length that depends on the data cannot be set, so each part has been tried at its very edges on its own.
    """
    seen = {dim: series[0] for piece in pieces for dim, series in piece.sizes.items()}
    shares = {one.compiled[-1] / max(1, seen[one.name]) for one in served if one.how == "tiles"}
    bounded = {one.name: one for one in served if one.most is not None}
    lengths = _lengths(model, sizes)
    for group in [*([dim] for dim in lengths if len(lengths) > 1), lengths] if lengths else []:
        yield sizes | {dim: bounded[dim].least if dim in bounded else 1 for dim in group}
        chunk = min(max(shares, default=1), _MOST_LONGER)
        for factor, more in ((chunk, -1), (chunk, 1), (chunk * _SEVERAL_CHUNKS, 0)):
            wanted = {dim: max(1, round(sizes[dim] * factor) + more) for dim in group}
            yield sizes | {
                dim: min(size, bounded[dim].most or 0) if dim in bounded else size for dim, size in wanted.items()
            }


def served_by_inputs(survey: Survey, sizes: Sizes, served: Sequence[Served]) -> list[Served]:
    """Adds the model's own dimensions that no part for the target has: the CPU takes any size that was seen to vary."""
    inputs = {value.name: value for value in fed_inputs(survey.model)}
    own = []
    for dim, ((name, axis), *_) in open_dimensions(survey.model).items():
        if all(dim != one.name for one in served):
            size = sizes[dim]
            is_free = axis in survey.varying_axes(inputs[name])
            own.append(Served(dim, 1, None, "cpu", "graph") if is_free else Served(dim, size, size, "fixed", "guess"))
    return [*own, *served]


def _lengths(model: ir.Model, sizes: Sizes) -> list[str]:
    return [dim for dim, role in roles_of(model).items() if role is not Role.CHANNELS and sizes[dim] > 1]


def _wishes_for(piece: Piece, wishes: Wishes) -> Wishes:
    """A length inside must reach as far as it did at the largest sizes that the user asks for."""
    asked = {dim: span for dim, span in wishes.asked.items() if dim in open_dimensions(piece.model)}
    if wishes.asked:
        inner = (dim for dim in piece.sizes if dim.startswith(INNER_LENGTH) and dim not in piece.endless)
        asked |= {dim: Span(1, max(piece.sizes[dim])) for dim in inner}
    running = max(zip(*piece.sizes.values(), strict=True), key=lambda sizes: (min(sizes) > 1, -sum(sizes)))
    return replace(wishes, asked=asked, feeds=(), known_to_run=dict(zip(piece.sizes, running, strict=True)))
