"""Sharpens a remedy that worked: the largest batch, the smallest stack, and the optimizer at fault."""

from collections.abc import Sequence

from npudoctor.core.remedies import Remedies, SetBatch, SetOption, SetStack
from npudoctor.core.toolchain import Adviser, Optimizer
from npudoctor.search.candidates import LARGEST_STACK_MB
from npudoctor.search.evidence import Limit, OptimizersFound, Tried
from npudoctor.search.minimize import smallest_failing
from npudoctor.search.proving import Prover

_STACKS_MB = (2, 4, 8, 16, 32, 64, 128, LARGEST_STACK_MB)
_MOST_OPTIMIZERS = 3


def sharpened(prover: Prover, proved: Sequence[Tried]) -> list[Remedies]:
    """Returns milder forms of the remedies that passed. They have yet to be proved."""
    setup, milder = prover.inquiry.fault.setup, list[Remedies]()
    optimizer = Adviser.of(setup.target).optimizer(setup.target)
    for remedy in (tried.remedies[0] for tried in proved if tried.result == "passes" and len(tried.remedies) == 1):
        if isinstance(remedy, SetStack):
            milder += _smallest_stack(prover)
        elif isinstance(remedy, SetBatch) and not remedy.informs and isinstance(setup.variant.batch, int):
            milder += _largest_batch(prover, setup.variant.batch) if setup.variant.batch > 1 else []
        elif optimizer and remedy == optimizer.off:
            milder += _fewest_optimizers(prover, optimizer)
    return milder


def _smallest_stack(prover: Prover) -> list[Remedies]:
    def passing(steps: list[int]) -> list[bool]:
        return [prover.try_quickly((SetStack(_STACKS_MB[step]),)) == "passes" for step in steps]

    enough = _STACKS_MB[smallest_failing(-1, len(_STACKS_MB) - 1, passing, 1)]
    return [(SetStack(enough),)] if enough < LARGEST_STACK_MB else []


def _largest_batch(prover: Prover, batch: int) -> list[Remedies]:
    def failing(sizes: list[int]) -> list[bool]:
        return [prover.try_quickly((SetBatch(size),)) != "passes" for size in sizes]

    largest = smallest_failing(1, batch, failing, 1) - 1
    prover.case.bench.evidence.add(Limit(prover.inquiry.fault, largest, largest + 1))
    return [(SetBatch(largest),)] if largest > 1 else []


def _fewest_optimizers(prover: Prover, optimizer: Optimizer) -> list[Remedies]:
    """The last name of the shortest list that passes is needed. Then the search goes on among those before it."""

    def without(names: Sequence[str]) -> Remedies:
        return (SetOption(optimizer.key, ",".join(names), optimizer.off.noun),)

    def passing(lengths: list[int]) -> list[bool]:
        return [prover.try_quickly(without([*needed, *optimizer.passes[:length]])) == "passes" for length in lengths]

    needed, end = list[str](), len(optimizer.passes)
    if not passing([end])[0]:
        return []
    while end and len(needed) < _MOST_OPTIMIZERS:
        end = smallest_failing(0, end, passing, 1) - 1
        needed.append(optimizer.passes[end])
        if passing([0])[0]:
            prover.case.bench.evidence.add(OptimizersFound(prover.inquiry.fault, needed))
            return [without(needed)]
    return []
