"""Builds the parts and the steps that could serve one route. Nothing here is proved yet."""

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from npudoctor.graph.queries import copy_of, fed_inputs
from npudoctor.graph.sizes import shapes_for
from npudoctor.loader.lengths import all_sizes
from npudoctor.loader.plan import Compiled, Geometry, Growth, Padded, Prompt, Several, Sizes, Step, Tile, Tiles
from npudoctor.serving.extent import Extent
from npudoctor.serving.masking import masked
from npudoctor.serving.plain import ignored_padding
from npudoctor.serving.program import Cpu, Program, run_of
from npudoctor.serving.sampler import Sampler
from npudoctor.serving.sections import at_shapes
from npudoctor.serving.trace import Trace, shapes_of

_TRIAL_SIZE = 48


def geometry_of(trace: Trace, extent: Extent) -> Geometry:
    """Raises Unservable if the size of an output follows no formula."""
    inputs, outputs = shapes_of(trace, fed_inputs(trace.model)), shapes_of(trace, trace.model.graph.outputs)
    lengths = trace.formulas_for([*inputs.values(), *outputs.values()])
    return Geometry(dims=extent.bounds, lengths=lengths, inputs=inputs, outputs=outputs)


def exactly(model: ir.Model, ladder: Sequence[Sizes]) -> Program:
    """Returns a program that takes only these sizes, each with every open dimension."""
    parts = {f"size{index}": at_shapes(model, shapes_for(model, sizes)) for index, sizes in enumerate(ladder)}
    steps: list[Step] = list(map(run_of, parts))
    return Program(steps[0] if len(steps) == 1 else Several(kind="choice", steps=steps), parts)


def with_plain_padding(
    sampler: Sampler, geometry: Geometry, extent: Extent, ladder: Sequence[Sizes], pad_token: int | None, cpu: Cpu
) -> Program | None:
    """Returns a program of the model as it is, if a first trial finds a padding that it ignores."""
    found, model = extent.found, sampler.model
    least = {dim: max(bounds["least"], 1) for dim, bounds in extent.bounds.items()}
    room = {dim: min(ladder[-1][dim], found.on_step(dim, 2 * size + _TRIAL_SIZE)) for dim, size in least.items()}
    between = {dim: max(size, found.on_step(dim, room[dim] // 2)) for dim, size in least.items()}
    feeds = [sampler.feed(found.sizes(sizes), variant) for variant, sizes in enumerate((least, between, least))]
    if (step := ignored_padding(sampler, geometry, feeds, room, pad_token, cpu)) is None:
        return None
    program = exactly(model, list(map(found.sizes, ladder)))
    compiled = [Compiled(sizes=sizes, step=run_of(name)) for name, sizes in zip(program.parts, ladder, strict=True)]
    return replace(program, step=step | {"compiled": compiled})


def with_masks(trace: Trace, geometry: Geometry, ladder: Sequence[Sizes]) -> Program:
    """Returns a program of the model with masks added. Raises Unservable if a node has no rule."""
    form = masked(trace.over(copy_of(trace.model)))
    shapes = [*geometry["inputs"].values(), *geometry["outputs"].values(), *form.inputs.values()]
    shapes += [*form.compiled_shapes.values(), *(fact["of"] for fact in form.facts.values())]
    geometry = geometry | {"lengths": trace.formulas_for(shapes)}
    parts = {f"masked{index}": form.at(all_sizes(geometry, sizes)) for index, sizes in enumerate(ladder)}
    floats = [value.name or "" for value in fed_inputs(trace.model) if value.dtype and value.dtype.is_floating_point()]
    step = Padded(
        kind="padded",
        geometry=geometry,
        side="after",
        fills=dict.fromkeys(floats, 0.0),
        facts=form.facts,
        prelude=run_of("prelude") if form.prelude else None,
        prepared=form.prepared,
        compiled=[Compiled(sizes=sizes, step=run_of(name)) for name, sizes in zip(parts, ladder, strict=True)],
    )
    on_cpu = {"prelude": form.prelude} if form.prelude else {}
    return Program(step, on_cpu | parts, frozenset(on_cpu))


def in_tiles(step: Step, geometry: Geometry, tiles: dict[str, Tile]) -> Step:
    dims = {dim: bounds | {"most": None} if dim in tiles else bounds for dim, bounds in geometry["dims"].items()}
    return Tiles(kind="tiles", geometry=geometry | {"dims": dims}, tiles=tiles, step=step)


def growing(step: Step, sampler: Sampler) -> Step:
    return Growth(kind="growth", caches=dict(sampler.caches), step=step) if sampler.caches else step


def in_chunks(step: Step, sampler: Sampler, geometry: Geometry, extent: Extent, chunk: int) -> Step:
    """Returns a step that feeds a long prompt to `step`. Only a trial can show that the model allows it."""

    def axes(side: dict[str, list[int | str]], lengths: Sequence[str | None]) -> dict[str, int]:
        return {name: axis for name, shape in side.items() for axis, size in enumerate(shape) if size in lengths}

    both = [name for name, one in geometry["lengths"].items() if one["of"] == [extent.past, extent.new]]
    outputs = {name: shape for name, shape in geometry["outputs"].items() if name not in sampler.caches}
    return Prompt(
        kind="prompt",
        chunk=chunk,
        capacity=extent.most(extent.past or "") + 1,
        caches=dict(sampler.caches),
        new=axes(geometry["inputs"], [extent.new]),
        past_and_new=axes(geometry["inputs"], both),
        outputs=axes(outputs, [extent.new]),
        step=step,
    )
