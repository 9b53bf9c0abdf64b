"""Settings: those of the model's family, those of the toolchain, and those that any model has."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from npudoctor.core.family import Alternatives, Audience
from npudoctor.core.fault_facts import Cure, NotTried, Shipped
from npudoctor.core.known_errors import is_about_the_graph
from npudoctor.core.remedies import BypassCache, MoveTo, Remedies, Remedy, SetBatch, SetOption, SetStack, Skipped
from npudoctor.core.run_facts import ReferenceFails
from npudoctor.core.strategy import SLOW_SECONDS, Situation, Steps, passes, prove, screen
from npudoctor.core.toolchain import Adviser
from npudoctor.strategies.placement import culprits_to_cpu
from npudoctor.strategies.releases import installed_release
from npudoctor.strategies.shapes import smaller_batches, static_shapes
from npudoctor.strategies.sharpening import LARGEST_STACK_MB, sharpened

_MOST_PAIRS = 28


def likeliest(now: Situation) -> Steps[None]:
    """A slow model gets only the first setting of each route for now, so that it has a cure soon."""
    if not now.goal.is_thorough:
        return
    suggested = list(_suggested(now))
    yield from (NotTried(now.fault, entry) for entry in suggested if isinstance(entry, Skipped))
    candidates = [remedy for remedy in _untried(now, suggested) if not remedy.risky]
    if now.fault.trial.seconds > SLOW_SECONDS:
        firsts = {remedy.route: remedy for remedy in reversed(candidates) if not remedy.informs}
        candidates = [remedy for remedy in candidates if remedy in firsts.values()]
    yield from _proved_and_sharpened(now, candidates)


def the_rest(now: Situation) -> Steps[None]:
    """A second setting of a route is proved only if the first failed. For a file, only other graphs count."""
    if not now.goal.is_thorough:
        remedies = (remedy for remedy in _untried(now, _suggested(now)) if remedy.changes_graph and not remedy.informs)
        yield from _until_one_cures((remedy,) for remedy in remedies if not isinstance(remedy, SetBatch))
        return
    yield from prove([])  # lets the others go first
    rest = _untried(now, _suggested(now))
    yield from screen((remedy,) for remedy in rest)
    yield from prove([])
    cured = {cure.remedies[0].route for cure in now.evidence.about(now.fault, Cure)}
    proved = [tried.remedies for tried in now.tried if not tried.on_cut]
    wanted = (remedy for remedy in rest if remedy.informs or not (remedy.risky or remedy.route in cured))
    yield from _proved_and_sharpened(now, [remedy for remedy in wanted if (remedy,) not in proved])


def risky(now: Situation) -> Steps[None]:
    if now.goal.is_thorough:
        yield from prove((entry,) for entry in _suggested(now) if isinstance(entry, Remedy) and entry.risky)


def pairs(now: Situation) -> Steps[None]:
    """Pairs of the settings that were tried alone, if the error is one that settings could bear on."""
    if not now.goal.is_thorough or now.evidence.of(ReferenceFails) or now.fault.trial.stage == "read":
        return
    if is_about_the_graph(now.fault, now.part.graph.model):
        return
    latest = {entry.remedies[0].name: entry for entry in now.tried if len(entry.remedies) == 1}
    usable = [entry for entry in latest.values() if entry.result != "unavailable" and _can_pair(entry.remedies[0])]
    usable.sort(key=lambda entry: entry.result == "same")  # those that changed anything come first
    both = itertools.combinations((entry.remedies[0] for entry in usable), 2)
    distinct = [(one, other) for one, other in both if not one.settings.keys() & other.settings.keys()][:_MOST_PAIRS]
    for start in range(0, len(distinct), now.width):
        yield from screen(distinct[start : start + now.width])
        if (yield from _until_one_cures(distinct[start : start + now.width])):
            return


def other_devices(now: Situation) -> Steps[None]:
    """They are the very last resort. On a cut they cost little, and show whose fault it is."""
    if now.fault.number == 1:
        moves = [(r,) for r in _suggested(now) if isinstance(r, Remedy) and r.route == "device" and not r.informs]
        yield from screen(moves) if now.evidence.of(Shipped) else prove(moves)


def _proved_and_sharpened(now: Situation, candidates: Sequence[Remedy]) -> Steps[None]:
    for tried in (yield from prove((remedy,) for remedy in candidates)):
        if tried.result == "passes" and (milder := (yield from sharpened(now, tried.remedies[0]))):
            yield from prove([(milder,)])


def _until_one_cures(candidates: Iterable[Remedies]) -> Steps[bool]:
    for remedies in candidates:
        if passes((yield from prove([remedies]))):
            return True
    return False


def _untried(now: Situation, suggested: Iterable[Remedy | Skipped]) -> list[Remedy]:
    done = [tried.remedies for tried in now.tried]
    skipped = [entry.skipped.name for entry in now.evidence.about(now.fault, NotTried)]
    remedies = (entry for entry in suggested if isinstance(entry, Remedy) and entry.route != "device")
    return [remedy for remedy in remedies if (remedy,) not in done and remedy.name not in skipped]


def _suggested(now: Situation) -> Iterator[Remedy | Skipped]:
    """Yields every setting, and the reason for each that cannot apply."""
    fault, target, adviser = now.fault, now.target, Adviser.of(now.target)
    if now.is_split:  # a setting that could cure it was tried on the whole model
        return
    optimizer = adviser.optimizer(target)
    may_need_stack = fault.trial.verdict == "crash" and (now.setup.stack_mb or 0) < LARGEST_STACK_MB
    suggested: list[Remedy | Skipped | None] = [
        *Alternatives.of(fault.model).remedies(now.setup.variant),
        *smaller_batches(now),
        static_shapes(now),
        *(SetOption(key, None) for key in target.options),
        *adviser.remedies(target, fault.trial, now.goal.try_versions),
        optimizer.off if optimizer else None,
        BypassCache() if target.cache else None,
        SetStack(LARGEST_STACK_MB) if may_need_stack else None,
        installed_release(target),
        *culprits_to_cpu(now),
    ]
    for entry in filter(None, suggested):
        if isinstance(entry, Skipped) or not now.setup.program or Audience.of(fault.model).can_use(entry):
            yield entry
        else:
            yield replace(entry, informs=True)


def _can_pair(remedy: Remedy) -> bool:
    return not remedy.informs and remedy.route in ("setting", "property") and not isinstance(remedy, MoveTo)
