"""Gives a model's open dimensions their sizes."""

from collections.abc import Iterator

from npudoctor.core.known_errors import refuses_a_node
from npudoctor.core.remedies import FixShapes, SetBatch, is_folded
from npudoctor.core.run_facts import InputsRefused
from npudoctor.core.strategy import Situation, Steps, passes, prove
from npudoctor.graph.formats import ONNX
from npudoctor.graph.size_clues import required_sizes
from npudoctor.graph.sizes import Role, has_open_batch, open_dimensions, roles_of
from npudoctor.graph.static import data_dependent_nodes
from npudoctor.graph.store import GraphFile
from npudoctor.serving.obstacles import Unservable
from npudoctor.serving.pruning import loss_without
from npudoctor.strategies.serving import DropSize, Serve

_MOST_LEFT_OPEN = 6


def where_needed(now: Situation) -> Steps[None]:
    """A target that needs static shapes gets them before anything is cut."""
    if now.target.toolchain.needs_static_shapes(now.target) and not refuses_a_node(now.fault, now.part.graph.model):
        yield from _made_static(now)


def after_a_refused_node(now: Situation) -> Steps[None]:
    """Where no rewrite helped as the model is, one may fit once its sizes are known."""
    if now.target.toolchain.needs_static_shapes(now.target) and refuses_a_node(now.fault, now.part.graph.model):
        yield from _made_static(now)


def _made_static(now: Situation) -> Steps[None]:
    if not (static := static_shapes(now)):
        return
    tried = yield from prove([(static,)])
    if (
        now.goal.is_thorough
        and not isinstance(static, Serve)
        and passes(tried)
        and 1 < len(static.sizes) <= _MOST_LEFT_OPEN
    ):
        yield from prove((remedy,) for remedy in _each_left_open(now.part.graph, static))


def static_shapes(now: Situation) -> FixShapes | None:
    """Returns the remedy that fixes the open dimensions, or that folds the arithmetic on those that the user fixed."""
    variant, graph = now.setup.variant, now.part.graph
    if is_folded(variant) or now.is_split or not now.fault.model.is_authored or now.evidence.of(InputsRefused):
        return None
    if not (variant.shapes or variant.dims or open_dimensions(graph.model)):
        return None
    kind = Serve if _serves_several(now) else FixShapes
    return kind(now.workshop.sizes(graph), now.workshop.shapes(graph), required_sizes(graph.model))


def without_a_smaller_size(now: Situation) -> Steps[None]:
    """A compiler may fail at just one size, which the loader can do without."""
    yield from _without_the_size(now, "speed")


def without_the_largest_size(now: Situation) -> Steps[None]:
    yield from _without_the_size(now, "sizes")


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


def _serves_several(now: Situation) -> bool:
    """A size that the user named stays one file. So does a model whose family knows its sizes, or its program."""
    variant, graph = now.setup.variant, now.part.graph
    can_use_loader = now.target.toolchain.runs_beside_python and not now.fault.model.size_hints(variant)
    if not can_use_loader or graph.format is not ONNX or data_dependent_nodes(graph.model):
        return False
    roles = set(roles_of(graph.model).values()) - {Role.CHANNELS}
    is_settled = not roles or (roles == {Role.BATCH} and (variant.shapes or variant.dims))
    if not variant.spans and (now.goal.is_thorough or is_settled):
        return False
    try:
        now.workshop.planner(variant)
    except Unservable:
        return False
    return True


def _without_the_size(now: Situation, loss: str) -> Steps[None]:
    plan = now.workshop.plan(now.setup.variant)
    if plan.chain and not now.is_split and loss_without(plan.chain.step, plan.served, now.part.name) == loss:
        yield from prove([(DropSize(now.part.name),)])
