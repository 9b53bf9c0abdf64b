"""Serves one route, with the first way of padding that equals the original at every edge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.graph.queries import copy_of, weight_count
from npudoctor.graph.static import data_dependent_nodes
from npudoctor.loader.plan import Geometry, Rows, Sizes, Step, Tile
from npudoctor.numerics.randomness import is_random
from npudoctor.serving import fitting
from npudoctor.serving.branches import Route
from npudoctor.serving.caches import giving_only_new, growing_caches
from npudoctor.serving.dimensions import find_dimensions
from npudoctor.serving.extent import extent_of, reach_goal, traced
from npudoctor.serving.ladder import Group, compiled_sizes, edges, exact_sizes, tile_for
from npudoctor.serving.locality import locality, total_stride
from npudoctor.serving.masking import settle
from npudoctor.serving.obstacles import Obstacle, Unservable
from npudoctor.serving.plain import could_fool_a_trial
from npudoctor.serving.program import Cpu, Program
from npudoctor.serving.proof import Proof
from npudoctor.serving.rows import row_loop
from npudoctor.serving.sampler import Sampler
from npudoctor.serving.service import How, Served
from npudoctor.serving.trace import Trace
from npudoctor.serving.wishes import Wishes, sides_of, sizes_seen

_SIZES, _SIZES_IF_LARGE = 3, 2
_LARGE = 2**26  # weights; each size of such a model takes minutes to compile
_MOST_ROWS_LOOPED = 32  # a first axis that the user's feeds make longer counts points or tokens
_ROWS_TRIED = 3
_RATIO_TO_A_TILE = 4  # of a length that was seen
_TILE, _TILES_OF_A_PART = 256, (64, 256, 1024)  # unless the overlap calls for more


@dataclass(frozen=True)
class Fitted:
    program: Program
    served: list[Served]
    largest: Sizes  # with every open dimension
    obstacles: list[Obstacle]
    feeds: list[Feed] = field(repr=False)


class Router:
    def __init__(self, original: ir.Model, route: Route, defaults: Feed, wishes: Wishes, cpu: Cpu) -> None:
        """Raises Unservable if the route runs at no size that is tried, and InputError at a size that cannot be."""
        self._original, self._route, self._wishes, self._cpu = original, route, wishes, cpu
        caches = growing_caches(route.model)
        self._sampler = Sampler(giving_only_new(route.model, caches) if caches else route.model, caches, defaults, cpu)
        self._found = find_dimensions(self._sampler, wishes)
        self._obstacles: list[Obstacle] = []
        self._rows = self._row_loop()
        self._extent = extent_of(self._sampler, self._found, wishes)
        self._tiles: dict[str, Tile] = {}
        self._settled: Trace | None = None

    def fit(self) -> Fitted:
        try:
            if self._extent.bounds:
                return self._fit_ranges()
        except Unservable as error:
            self._obstacles.append(error.obstacle)
        return self._fit_exactly()

    def _row_loop(self) -> Rows | None:
        """A batch that is not looped over becomes a dimension like any other, if the user has shown one."""
        if (batch := self._found.batch) is None:
            return None
        span = self._wishes.asked.get(batch)
        most = max((sizes[batch] for sizes in sizes_seen(self._route.model, self._wishes.feeds)), default=1)
        try:
            if not (span and span.compiled) and (span or most <= _MOST_ROWS_LOOPED):
                return row_loop(self._sampler, self._found, batch)
        except Unservable as error:
            if not span and most == 1:
                self._obstacles.append(error.obstacle)
                return None
        self._found.steps[batch] = 1
        return None

    def _fit_ranges(self) -> Fitted:
        model, extent = self._sampler.model, self._extent
        if is_random(model):
            raise Unservable("random")
        if causes := data_dependent_nodes(model):
            raise Unservable("length", causes[0])
        trace = traced(self._sampler, extent)
        self._choose_tiles(trace)
        for dim in list(extent.goals):
            reach_goal(self._sampler, extent, dim, self._wishes)
        if fitted := self._first_proved(trace):
            return fitted
        # Padding that depends on the remainder of a stride, as TensorFlow's does, is the same at each multiple.
        strides = {dim: total_stride(trace, dim) for dim in extent.bounds if dim != extent.past}
        strides = {dim: stride for dim, stride in strides.items() if extent.bounds[dim]["step"] < stride}
        if strides and all(4 * stride <= extent.most(dim) for dim, stride in strides.items()):
            for dim, stride in strides.items():
                extent.keep_multiples(dim, stride)
            self._settled = None
            if fitted := self._first_proved(traced(self._sampler, extent)):
                return replace(fitted, obstacles=[*fitted.obstacles, Obstacle("remainder")])
        raise Unservable("disagrees")

    def _choose_tiles(self, trace: Trace) -> None:
        extent, wishes = self._extent, self._wishes
        free = [
            dim for dim in extent.bounds if not extent.past and not (dim in wishes.asked and wishes.asked[dim].compiled)
        ]
        local = {dim: found for dim in free if (found := locality(self._settle(trace), dim))}
        for dim, found in local.items():
            size = extent.goals.get(dim, extent.most(dim))
            if extent.sources[dim] == "guess":
                size = _tile_of_a_part(wishes.known_to_run[dim]) if dim in wishes.known_to_run else _TILE
            if extent.sources[dim] != "graph" and (tile := tile_for(extent, dim, found, len(local), size)):
                self._tiles[dim], extent.bounds[dim]["most"] = tile, tile["size"]
                extent.goals.pop(dim, None)

    def _first_proved(self, trace: Trace) -> Fitted | None:
        extent, ladder = self._extent, self._ladder()
        geometry = fitting.geometry_of(trace, extent)
        proof = None
        for how, program in self._candidates(trace, geometry, ladder):
            proof = proof or self._proof(edges(extent, ladder, self._tiles))
            unproved = proof.unproved(replace(program, step=self._wrapped(program.step, geometry, ladder, set())))
            if "sizes" not in unproved:
                program = replace(program, step=self._wrapped(program.step, geometry, ladder, unproved))
                served = [self._served(dim, how, ladder, unproved) for dim in extent.bounds]
                return self._fitted(program, served, self._found.sizes(ladder[-1]), proof, unproved)
        return None

    def _candidates(self, trace: Trace, geometry: Geometry, ladder: Sequence[Sizes]) -> Iterator[tuple[How, Program]]:
        extremes = could_fool_a_trial(trace)
        if not extremes:
            yield from self._plain(geometry, ladder)
        try:
            yield "masks", fitting.with_masks(self._settle(trace), geometry, ladder)
        except Unservable:
            if extremes != {"DynamicQuantizeLinear"}:  # there, padding changes only how values are rounded
                raise
            yield from self._plain(geometry, ladder)

    def _plain(self, geometry: Geometry, ladder: Sequence[Sizes]) -> Iterator[tuple[How, Program]]:
        token = self._wishes.config.get("pad_token_id")
        token = token if type(token) is int else None
        if program := fitting.with_plain_padding(self._sampler, geometry, self._extent, ladder, token, self._cpu):
            yield "padding", program

    def _fit_exactly(self) -> Fitted:
        ladder = exact_sizes(self._sampler, self._extent, self._wishes)
        program = fitting.exactly(self._sampler.model, ladder)
        step = fitting.growing(program.step, self._sampler)
        # Without a loop, the parts are the model itself, which the verifier compares in any case.
        proof = self._proof([], ladder[0]) if self._rows and not is_random(self._original) else None
        unproved: set[Group] = proof.unproved(replace(program, step=self._in_rows(step))) if proof else {"rows"}
        served = []
        for dim in self._extent.bounds:
            sizes = tuple(sorted({one[dim] for one in ladder}))
            served.append(Served(dim, sizes[0], sizes[-1], "fixed", self._extent.sources[dim], compiled=sizes))
        program = replace(program, step=step if "rows" in unproved else self._in_rows(step))
        return self._fitted(program, served, ladder[-1], proof, unproved)

    def _ladder(self) -> list[Sizes]:
        model, extent = self._sampler.model, self._extent
        main = [dim for dim in sides_of(model) if dim in extent.bounds] or list(extent.bounds)[:1]
        if all(dim in self._tiles and extent.sources[dim] == "guess" for dim in main):
            main = []
        count = _SIZES_IF_LARGE if weight_count(model) > _LARGE else _SIZES
        return compiled_sizes(extent, main, self._wishes.asked, count)

    def _settle(self, trace: Trace) -> Trace:
        if self._settled is None:
            settle(settled := trace.over(copy_of(trace.model)))
            self._settled = settled
        return self._settled

    def _proof(self, calls: Sequence[tuple[Group, Sizes]], row: Sizes | None = None) -> Proof:
        if self._rows and self._found.batch:
            calls = [*calls, ("rows", (row or calls[1][1]) | {self._found.batch: _ROWS_TRIED})]
        calls = [(group, self._found.sizes(sizes)) for group, sizes in calls]
        return Proof(self._original, self._route.values, self._sampler, calls, self._cpu)

    def _wrapped(self, step: Step, geometry: Geometry, ladder: Sequence[Sizes], without: set[Group]) -> Step:
        extent = self._extent
        if self._tiles and "tiles" not in without:
            step = fitting.in_tiles(step, geometry, self._tiles)
        step = fitting.growing(step, self._sampler)
        if extent.new in extent.bounds and "prompt" not in without:
            chunk = max(sizes[extent.new or ""] for sizes in ladder)
            step = fitting.in_chunks(step, self._sampler, geometry, extent, chunk)
        return step if "rows" in without else self._in_rows(step)

    def _in_rows(self, step: Step) -> Step:
        return self._rows | {"step": step} if self._rows else step

    def _served(self, dim: str, how: How, ladder: Sequence[Sizes], unproved: set[Group]) -> Served:
        extent, bounds = self._extent, self._extent.bounds[dim]
        compiled = tuple(sorted({sizes[dim] for sizes in ladder}))
        served = Served(dim, bounds["least"], compiled[-1], how, extent.sources[dim], bounds["step"], compiled)
        if dim in self._tiles and "tiles" not in unproved:
            return replace(served, most=None, how="tiles", overlap=self._tiles[dim]["overlap"])
        if dim == extent.new and "prompt" not in unproved:
            return replace(served, most=extent.most(extent.past or "") + 1, how="chunks")
        return replace(served, how="cache") if dim == extent.past else served

    def _fitted(
        self, program: Program, served: list[Served], largest: Sizes, proof: Proof | None, unproved: set[Group]
    ) -> Fitted:
        found, obstacles = self._found, list(self._obstacles)
        if self._rows and found.batch and "rows" not in unproved:
            served.append(Served(found.batch, 1, None, "rows", "graph", compiled=(1,)))
        elif self._rows:
            obstacles.append(Obstacle("rows"))
        if "prompt" in unproved:
            obstacles.append(Obstacle("tokens"))
        for dim, size in found.base.items():
            if dim not in found.followers and all(dim != one.name for one in served):
                served.append(
                    Served(dim, size, size, "fixed", self._extent.sources.get(dim, "graph"), compiled=(size,))
                )
        return Fitted(program, served, largest, obstacles, proof.feeds(unproved) if proof else [])


def _tile_of_a_part(length: int) -> int:
    """Each call costs a trip to the device, so samples of sound go in larger tiles than frames do."""
    return max((size for size in _TILES_OF_A_PART if _RATIO_TO_A_TILE * size <= length), default=_TILES_OF_A_PART[0])
