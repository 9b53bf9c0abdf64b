"""Takes one compiled size out of a program, where a target fails at just that one."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from npudoctor.loader.plan import Padded, Step
from npudoctor.serving.program import run_of, steps_in
from npudoctor.serving.service import Served


def is_spare(step: Step, part: str) -> bool:
    """Says whether the part is a whole model beside others that take all of its calls too."""
    runs = [one for one in steps_in(step) if one["kind"] == "run"]
    choices = (one["steps"] for one in steps_in(step) if one["kind"] == "choice")
    return run_of(part) not in runs or any(one[0] == run_of(part) and one[-1]["kind"] == "padded" for one in choices)


def loss_without(step: Step, served: Sequence[Served], part: str) -> Literal["speed", "sizes"] | None:
    """Says what would be lost without this part, or None if it cannot be done without."""
    if not (padded := _holder(step, part)):
        return "speed" if is_spare(step, part) else None
    own = [one for one in served if one.name in padded["geometry"]["dims"]]
    if len(padded["compiled"]) == 1 or any(one.how == "cache" for one in own):
        return None
    if padded["compiled"][-1]["step"] != run_of(part):
        return "speed"
    return None if any(one.source == "asked" or one.how == "tiles" for one in own) else "sizes"


def without_size(step: Step, served: Sequence[Served], part: str) -> tuple[Step, list[Served]]:
    step, served = copy.deepcopy(step), list(served)
    for choice in steps_in(step):
        if choice["kind"] == "choice" and run_of(part) in choice["steps"]:
            choice["steps"].remove(run_of(part))
    if padded := _holder(step, part):
        before = {dim: _compiled(padded, dim) for dim in padded["geometry"]["dims"]}
        padded["compiled"] = [compiled for compiled in padded["compiled"] if compiled["step"] != run_of(part)]
        for index, one in enumerate(served):
            if before.get(one.name) == one.compiled:
                sizes = _compiled(padded, one.name)
                served[index] = replace(one, compiled=sizes, most=one.most and sizes[-1])
    return step, served


def _holder(step: Step, part: str) -> Padded | None:
    paddings = (one for one in steps_in(step) if one["kind"] == "padded")
    return next((one for one in paddings if any(size["step"] == run_of(part) for size in one["compiled"])), None)


def _compiled(padded: Padded, dim: str) -> tuple[int, ...]:
    return tuple(sorted({compiled["sizes"][dim] for compiled in padded["compiled"]}))
