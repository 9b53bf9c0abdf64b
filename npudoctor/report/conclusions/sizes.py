"""Which sizes a workaround serves, what its padding costs, and why it serves no more."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import PurePosixPath

import msgspec

from npudoctor.core.fault_facts import Shipped
from npudoctor.core.records import ServedSizes
from npudoctor.core.remedies import FixShapes
from npudoctor.graph.queries import dims, fed_inputs, spell_shape
from npudoctor.report.conclusions.sections import Statements
from npudoctor.serving.obstacles import Obstacle
from npudoctor.serving.service import Served

_SOURCES = {"feeds": "your inputs", "config": "the config beside the model", "graph": "the graph"}


def served_sizes(cure: Shipped) -> list[ServedSizes]:
    """Returns every dimension that the model leaves open, those that the user fixed included."""
    variant = cure.setup.variant
    asked = {**({"batch": variant.batch} if isinstance(variant.batch, int) else {}), **variant.dims}
    fixed = [Served(name, size, size, "fixed", "asked") for name, size in asked.items()]
    if not cure.plan.served and variant.shapes:
        guesses = (remedy.sizes for remedy in cure.all_remedies if isinstance(remedy, FixShapes))
        fixed += [Served(name, size, size, "fixed", "guess") for sizes in guesses for name, size in sizes.items()]
    return [_record(one) for one in dict.fromkeys([*cure.plan.served, *fixed])] if cure.fault.model.is_authored else []


def padding_cost(served: Sequence[ServedSizes]) -> str:
    padded = dict.fromkeys((one.name, one.padding) for one in served if one.padding)
    shares = ", ".join(f"{share:.0%} along {name}" for name, share in padded)
    return f"padding, on average over the sizes served: {shares}" if padded else ""


def about_sizes(cure: Shipped) -> Statements:
    for obstacle in cure.plan.obstacles:
        yield "warnings", _why_not(obstacle)
    for one in cure.plan.served:
        if one.how in ("padding", "masks", "cache") or (one.how == "fixed" and one.source != "graph"):
            if one.source == "guess":
                yield "notes", f"Nothing tells how large {one.name} gets, so that is a guess. --dim sets its range."
            elif one.source != "asked":
                yield "notes", f"The largest {one.name}, {one.most:,}, is from {_SOURCES[one.source]}."
    if (chain := cure.plan.chain) and chain.whole and cure.files.file:
        (whole,) = (part.graph.model for part in cure.plan.parts if part.name == chain.whole)
        shapes = ", ".join(f"{value.name} as {spell_shape(dims(value))}" for value in fed_inputs(whole))
        yield "notes", f"On its own, {PurePosixPath(cure.files.file).name} takes only {shapes}."


def _record(one: Served) -> ServedSizes:
    return msgspec.convert(asdict(one) | {"padding": _mean_padding(one)}, ServedSizes)


def _mean_padding(one: Served) -> float:
    """The share of the places computed that are padding, if every size up to the largest compiled is as likely."""
    if one.most is None or one.how == "fixed" or not one.compiled:
        return 0
    compiled = one.compiled[-1:] if one.how == "cache" else one.compiled
    real = room = 0.0
    for below, size in zip((one.least - 1, *compiled), compiled, strict=False):
        calls = max(0, size - below)
        real, room = real + calls * (below + 1 + size) / 2, room + calls * size
    return round(1 - real / room, 2) if room else 0


def _why_not(obstacle: Obstacle) -> str:
    node = f"the {obstacle.operator} {obstacle.node!r}"
    no_padding = "Other sizes cannot be served exactly, and run on the CPU:"
    match obstacle.kind:
        case "operator":
            return f"{no_padding} no way is known to hide padding from {node}."
        case "length":
            return (
                f"{no_padding} the size that {node if obstacle.node else 'the model'} gives follows no known formula."
            )
        case "opset":
            return f"{no_padding} it needs masks, and those need operator set 11 or later."
        case "random":
            return f"{no_padding} the model draws random numbers, so no padding can be proved harmless."
        case "disagrees":
            return f"{no_padding} each way of padding changed the outputs."
        case "refused":
            return f"{no_padding} the model itself ran at too few sizes to learn how its shapes follow them."
        case "remainder":
            return "Sizes that are no multiple of the model's stride run on the CPU: padding them changed the outputs."
        case "tokens":
            return "More new tokens than one part takes run on the CPU: in chunks, they gave other outputs."
        case "rows":
            where = f", at {node}" if obstacle.node else ""
            return f"A batch runs on the CPU, as its rows affect each other{where}. --dim can name sizes for it."
