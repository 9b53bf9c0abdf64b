"""Finds by trial which open dimensions are free, which follow others, and between which sizes a model runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from npudoctor.graph.sizes import Role, is_own_mask, open_dimensions, roles_of, shapes_for, size_choices
from npudoctor.loader.plan import Sizes
from npudoctor.serving.obstacles import Unservable
from npudoctor.serving.sampler import Sampler
from npudoctor.serving.wishes import Wishes, sizes_seen

_STEPS = (2, 4, 8, 16, 32, 64, -1)  # after 1; the last is for a first guess that is the largest size there is
_TURNS = (1, 2, 3)  # one step may work by luck
_SHORT_PAST = 3
_TRIES_A_ROUND = 8


@dataclass
class Dimensions:
    base: Sizes  # at which the model runs
    batch: str | None = None
    steps: Sizes = field(default_factory=dict)  # for each free dimension, the least change that runs
    followers: dict[str, Sizes] = field(default_factory=dict)  # how much each grows with its leaders

    def sizes(self, changes: Sizes) -> Sizes:
        """Returns every open dimension, where the free ones have changed so."""
        sizes = self.base | changes
        for dim, leaders in self.followers.items():
            sizes[dim] = self.base[dim] + sum(times * (sizes[one] - self.base[one]) for one, times in leaders.items())
        return sizes

    def fix(self, dim: str, size: int) -> None:
        self.base = self.sizes({dim: size})
        self.steps.pop(dim, None)

    def on_step(self, dim: str, size: int, up: bool = False) -> int:
        """Returns the nearest size, below or above, that the model's strides allow."""
        return (
            size + (self.base[dim] - size) % self.steps[dim] if up else size - (size - self.base[dim]) % self.steps[dim]
        )


def past_of(sampler: Sampler) -> str | None:
    """Returns the dimension that counts the tokens in the cache."""
    places = {(cache["input"], cache["axis"]) for cache in sampler.caches.values()}
    return next((dim for dim, found in open_dimensions(sampler.model).items() if places.intersection(found)), None)


def find_dimensions(sampler: Sampler, wishes: Wishes) -> Dimensions:
    """Raises Unservable if the model runs at none of the sizes that are tried first."""
    places, roles = open_dimensions(sampler.model), roles_of(sampler.model)
    batch = [dim for dim, role in roles.items() if role is Role.BATCH and dim not in wishes.known_to_run]
    others = [dim for dim, role in roles.items() if dim not in batch and role is not Role.CHANNELS]
    others.sort(key=lambda dim: wishes.known_to_run.get(dim, 0))  # samples follow frames, by a whole factor
    others.sort(key=lambda dim: all(is_own_mask(name) for name, _ in places[dim]))  # a mask follows what it covers
    for base in _first_guesses(sampler, wishes, batch):
        found = Dimensions(base, next(iter(batch), None), followers={dim: {batch[0]: 1} for dim in batch[1:]})
        if not others or sampler.takes([base])[0]:
            break
    else:
        raise Unservable("refused")
    sampler.takes(_moves(found, others, others, [1]))
    for index, dim in enumerate(others):
        if dim not in found.followers:
            _find_step(sampler, found, dim, others[index + 1 :])
    return found


def last_running(sampler: Sampler, found: Dimensions, dim: str, goal: int) -> int:
    """Returns the size nearest to `goal` at which the model runs, coming from the base size."""
    step = found.steps[dim] * (1 if goal > found.base[dim] else -1)
    good, tries = 0, [bad := (goal - found.base[dim]) // step]
    bad += 1
    while tries:
        runs = sampler.takes([found.sizes({dim: found.base[dim] + turns * step}) for turns in tries])
        bad = min((turns for turns, run in zip(tries, runs, strict=True) if not run), default=bad)
        good = max((turns for turns in tries if turns < bad), default=good)
        spread = (good + (bad - good) * part // _TRIES_A_ROUND for part in range(1, _TRIES_A_ROUND))
        tries = sorted({turns for turns in (*spread, bad - 2, bad - 1) if good < turns < bad})
    return found.base[dim] + good * step


def _first_guesses(sampler: Sampler, wishes: Wishes, batch: Sequence[str]) -> Iterator[Sizes]:
    model, places, past = sampler.model, open_dimensions(sampler.model), past_of(sampler)

    def around(given: Sizes) -> Sizes:
        shapes = shapes_for(model, given)
        return {dim: shapes[name][axis] for dim, ((name, axis), *_) in places.items()}

    if wishes.known_to_run:
        yield around(wishes.known_to_run)
    if past:
        yield around({past: _SHORT_PAST})
    if seen := sizes_seen(model, wishes.feeds):
        yield min(seen, key=lambda sizes: sum(sizes.values())) | dict.fromkeys(batch, 1)
    yield from size_choices(model)
    yield around({dim: span.most for dim, span in wishes.asked.items() if dim in places})


def _companies(found: Dimensions, dim: str, later: Sequence[str]) -> list[Sizes]:
    """The sets of dimensions that may have to grow with this one, and by how much."""
    ratios = {other: round(found.base[other] / max(1, found.base[dim])) for other in later}
    companies = [{}, *({other: 1} for other in later), {other: 1 for other in later if ratios[other] == 1}]
    return [*companies, {other: ratio for other, ratio in ratios.items() if ratio}]


def _moved(found: Dimensions, dim: str, company: Sizes, step: int) -> list[Sizes]:
    changes = (
        {name: found.base[name] + turn * step * times for name, times in {dim: 1, **company}.items()} for turn in _TURNS
    )
    return [{name: max(size, 1) for name, size in (found.base | change).items()} for change in changes]


def _moves(found: Dimensions, dims: Sequence[str], order: Sequence[str], steps: Sequence[int]) -> list[Sizes]:
    """All that `_find_step` may ask for, so that one process runs it."""
    companies = [(dim, one) for dim in dims for one in _companies(found, dim, order[order.index(dim) + 1 :])]
    return [sizes for dim, company in companies for step in steps for sizes in _moved(found, dim, company, step)]


def _find_step(sampler: Sampler, found: Dimensions, dim: str, later: Sequence[str]) -> None:
    for steps in ([1], _STEPS if found.base[dim] > len(_TURNS) else _STEPS[:-1]):
        sampler.takes(_moves(found, [dim], [dim, *later], steps))
        for step in steps:
            for company in _companies(found, dim, later):
                if all(sampler.takes(_moved(found, dim, company, step))):
                    found.steps[dim] = abs(step)
                    for follower, times in company.items():
                        found.followers.setdefault(follower, {})[dim] = times
                    return
