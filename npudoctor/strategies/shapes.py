"""Gives a model's open dimensions their sizes."""

from collections.abc import Iterator

from npudoctor.core.remedies import FixShapes, Fold, SetBatch
from npudoctor.core.run_facts import InputsRefused
from npudoctor.core.strategy import Situation, Steps, passes, prove
from npudoctor.graph.size_clues import required_sizes
from npudoctor.graph.sizes import has_open_batch, open_dimensions
from npudoctor.graph.store import GraphFile

_MOST_LEFT_OPEN = 6


def where_needed(now: Situation) -> Steps[None]:
    """A target that needs static shapes gets them before anything is cut."""
    if not (now.target.toolchain.needs_static_shapes(now.target) and (static := static_shapes(now))):
        return
    tried = yield from prove([(static,)])
    if now.goal.is_thorough and passes(tried) and 1 < len(static.sizes) <= _MOST_LEFT_OPEN:
        yield from prove((remedy,) for remedy in _each_left_open(now.part.graph, static))


def static_shapes(now: Situation) -> FixShapes | None:
    """Returns the remedy that fixes the open dimensions, or that folds the arithmetic on those that the user fixed."""
    variant, graph = now.setup.variant, now.part.graph
    if Fold() in variant.edits or now.is_split or not now.fault.model.is_authored or now.evidence.of(InputsRefused):
        return None
    if not (variant.shapes or variant.dims or open_dimensions(graph.model)):
        return None
    return FixShapes(now.workshop.sizes(graph), now.workshop.shapes(graph), required_sizes(graph.model))


def smaller_batches(now: Situation) -> Iterator[SetBatch]:
    variant = now.setup.variant
    is_fixed_above_one = isinstance(variant.batch, int) and variant.batch > 1 and not variant.shapes
    if is_fixed_above_one and variant.batch != 2 and now.setup.avoids_batch(1):
        yield SetBatch(2)
    elif is_fixed_above_one or has_open_batch(now.part.graph.model):
        yield SetBatch(1)


def _each_left_open(graph: GraphFile, static: FixShapes) -> Iterator[FixShapes]:
    for name, places in open_dimensions(graph.model).items():
        shapes = {
            source: tuple(0 if (source, axis) in places else size for axis, size in enumerate(shape))
            for source, shape in static.shapes.items()
        }
        yield FixShapes(static.sizes, shapes, left_open=name, informs=True)
