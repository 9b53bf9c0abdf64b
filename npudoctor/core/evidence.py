"""What a run has learned, as typed facts with no sentences in them. The report is a pure function of them all."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

from npudoctor.core.family import Model
from npudoctor.core.remedies import Remedies
from npudoctor.core.setups import Setup
from npudoctor.core.trial import Trial

T = TypeVar("T", bound="Fact")
A = TypeVar("A", bound="AboutFault")
_HOMES = tuple(f"npudoctor.core.{name}" for name in ("evidence", "fault_facts", "run_facts", "speed_facts"))


@dataclass_transform(frozen_default=True, eq_default=False)
class Fact:
    """Each fact is a frozen dataclass. The set is closed: those of this file and of core's `*_facts`."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ not in _HOMES:
            raise TypeError(f"{cls.__name__} must be defined in one of {_HOMES}")
        dataclass(frozen=True, eq=False)(cls)

    @property
    def warns(self) -> bool:
        """Whether the user is warned of it, so that --strict fails."""
        return False


class Caveat(Fact):
    @property
    def warns(self) -> bool:
        return True


class Fault(Fact):
    """A part of the plan fails, after the remedies for earlier faults were `applied`."""

    number: int
    model: Model
    setup: Setup
    trial: Trial
    applied: Remedies = ()
    part: int = 0  # among those on the target
    is_shortfall: bool = False  # the model passes, but leaves work to the CPU, or could be faster
    timing: Mapping[str, float] | None = None  # for the latter, how a cure is timed on a device


class AboutFault(Fact):
    fault: Fault


class Evidence:
    """An ordered record that only grows. Any thread may add to it."""

    def __init__(self, listener: Callable[[Fact], None] = lambda fact: None) -> None:
        self._facts: list[Fact] = []
        self._listener = listener

    def add(self, fact: Fact) -> None:
        self._facts.append(fact)
        self._listener(fact)

    def of(self, kind: type[T]) -> list[T]:
        return [fact for fact in self if isinstance(fact, kind)]

    def last(self, kind: type[T]) -> T | None:
        return next(reversed(self.of(kind)), None)

    def about(self, fault: Fault, kind: type[A]) -> list[A]:
        return [fact for fact in self.of(kind) if fact.fault is fault]

    def __iter__(self) -> Iterator[Fact]:
        return iter(list(self._facts))
