"""Finds a milder form of a setting that worked: the smallest stack, the largest batch, or the optimizer at fault."""

from collections.abc import Callable

from npudoctor.core.fault_facts import Limit, OptimizersFound
from npudoctor.core.remedies import Remedy, SetBatch, SetOption, SetStack
from npudoctor.core.strategy import Situation, Steps, ask
from npudoctor.core.toolchain import Adviser, Optimizer
from npudoctor.core.trial import DECLINED

LARGEST_STACK_MB = 256
_STACKS_MB = (2, 4, 8, 16, 32, 64, 128, LARGEST_STACK_MB)
_MOST_OPTIMIZERS = 3


def sharpened(now: Situation, remedy: Remedy) -> Steps[Remedy | None]:
    """The result has yet to be proved."""
    batch, optimizer = now.setup.variant.batch, Adviser.of(now.target).optimizer(now.target)
    if isinstance(remedy, SetStack):
        step = yield from _last_passing(len(_STACKS_MB) - 1, -1, lambda step: SetStack(_STACKS_MB[step]))
        return SetStack(_STACKS_MB[step]) if _STACKS_MB[step] < LARGEST_STACK_MB else None
    if isinstance(remedy, SetBatch) and not remedy.informs and isinstance(batch, int) and batch > 1:
        largest = yield from _last_passing(1, batch, SetBatch)
        yield Limit(now.fault, largest, largest + 1)
        return SetBatch(largest) if largest > 1 else None
    if optimizer and remedy == optimizer.off:
        return (yield from _fewest_optimizers(now, optimizer))
    return None


def optimizer_at_fault(now: Situation) -> Steps[None]:
    """A file needs no setting, so none is tried for it. But whom to blame, and what to rewrite, depends on this one."""
    optimizer = Adviser.of(now.target).optimizer(now.target)
    if now.goal.is_thorough or not (optimizer and now.cut) or now.fault.trial.kind == DECLINED:
        return
    if (yield from ask((optimizer.off,))).result == "passes" and not (yield from _fewest_optimizers(now, optimizer)):
        yield OptimizersFound(now.fault, ())


def _fewest_optimizers(now: Situation, optimizer: Optimizer) -> Steps[Remedy | None]:
    """The last name of the shortest list that passes is needed. Then the search goes on among those before it."""

    def without_first(length: int) -> Remedy:
        return SetOption(optimizer.key, ",".join([*needed, *optimizer.passes[:length]]), optimizer.off.noun)

    needed, end = list[str](), len(optimizer.passes)
    if (yield from ask((without_first(end),))).result != "passes":
        return None
    while end and len(needed) < _MOST_OPTIMIZERS:
        end = (yield from _last_passing(end, 0, without_first)) - 1
        needed.append(optimizer.passes[end])
        if (yield from ask((without_first(0),))).result == "passes":
            yield OptimizersFound(now.fault, needed)
            return without_first(0)
    return None


def _last_passing(passing: int, failing: int, remedy_at: Callable[[int], Remedy]) -> Steps[int]:
    """Bisects between two numbers, of which either may be the larger."""
    while abs(passing - failing) > 1:
        middle = (passing + failing) // 2
        if (yield from ask((remedy_at(middle),))).result == "passes":
            passing = middle
        else:
            failing = middle
    return passing
