"""Follows the steps of a plan."""

from collections.abc import Callable
from functools import partial

from npudoctor.loader.loops import run_growth, run_prompt, run_rows, run_tiles
from npudoctor.loader.padding import run_padded
from npudoctor.loader.plan import Arrays, NotServed, Part, Step

RunPart = Callable[[str, Arrays], Arrays]


class OtherBranch(NotServed):
    """The call is not meant for this step at all."""


def run_step(run_part: RunPart, step: Step, feed: Arrays) -> Arrays:
    """Returns at least the step's outputs. Raises NotServed if it cannot give exactly those of the original."""
    run = partial(run_step, run_part)
    match step["kind"]:
        case "run":
            return run_part(step["part"], feed)
        case "chain":
            values = dict(feed)
            for inner in step["steps"]:
                values |= run(inner, values)
            return {name: value for name, value in values.items() if value is not feed.get(name)}
        case "choice":
            return _run_first(run, step["steps"], feed)
        case "when":
            for name, wanted in step["values"].items():
                if feed[name].ravel().tolist() != wanted:
                    raise OtherBranch(f"no part was made for this value of {name!r}")
            return run(step["step"], feed)
        case "padded":
            return run_padded(step, feed, run)
        case "rows":
            return run_rows(step, feed, partial(run, step["step"]))
        case "tiles":
            return run_tiles(step, feed, partial(run, step["step"]))
        case "growth":
            return run_growth(step, feed, partial(run, step["step"]))
        case "prompt":
            return run_prompt(step, feed, partial(run, step["step"]))


def inputs_of(part: Part, feed: Arrays) -> Arrays:
    """Returns the arrays that a part reads. Raises NotServed if one has another shape than it was made for."""
    for name, shape in part["inputs"].items():
        given = feed[name].shape
        fits = shape is None or (
            len(shape) == len(given) and all(size in (None, found) for size, found in zip(shape, given, strict=True))
        )
        if not fits:
            raise NotServed(f"the parts take {name!r} as {shape}")
    return {name: feed[name] for name in part["inputs"]}


def _run_first(run: Callable[[Step, Arrays], Arrays], steps: list[Step], feed: Arrays) -> Arrays:
    refusals: list[NotServed] = []
    for step in steps:
        try:
            return run(step, feed)
        except NotServed as refusal:
            refusals.append(refusal)
    raise min(reversed(refusals), key=lambda refusal: isinstance(refusal, OtherBranch))
