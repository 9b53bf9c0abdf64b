"""What a strategy is. It only proposes: the engine runs each proposal, and tells it how that ended.

A strategy is a generator function of a `Situation`. It uses the functions below with `yield from`, and may yield facts.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from npudoctor.core.evidence import Evidence, Fact, Fault
from npudoctor.core.fault_facts import Tried
from npudoctor.core.remedies import Remedies
from npudoctor.core.setups import Part, Setup, Workshop
from npudoctor.core.target import Target
from npudoctor.graph.store import GraphFile

T = TypeVar("T")
SLOW_SECONDS = 20  # of the whole model's trial; from there on, not everything that helps is proved


class Turn(Enum):
    """When a strategy is asked. A fault's turns end as soon as it is cured, or gives way to another."""

    OBVIOUS = auto()  # before anything is cut
    AIMED = auto()  # at the cut; for a thorough goal, side by side with the others of this turn
    LAST_RESORT = auto()
    AFTERWARDS = auto()  # for a thorough goal, once the search has ended: for the first fault and the last


@dataclass(frozen=True)
class Goal:
    try_versions: bool = False
    file: Path | None = None  # then only a model that runs is wanted, at that path

    @property
    def is_thorough(self) -> bool:
        return self.file is None


@dataclass(frozen=True)
class Situation:
    fault: Fault
    part: Part  # the one that fails
    cut: GraphFile | None  # its fewest nodes that fail, once they are known
    goal: Goal
    workshop: Workshop
    evidence: Evidence  # only to read
    width: int  # how many proposals can be tried at once

    @property
    def setup(self) -> Setup:
        return self.fault.setup

    @property
    def target(self) -> Target:
        return self.fault.setup.target

    @property
    def is_split(self) -> bool:
        chain = self.workshop.plan(self.setup.variant).chain
        return chain is not None and chain.share is not None

    @property
    def tried(self) -> list[Tried]:
        return self.evidence.about(self.fault, Tried)


class Screen(NamedTuple):
    candidates: Sequence[Remedies]
    cut: GraphFile | None


class Ask(NamedTuple):
    remedies: Remedies
    cut: GraphFile | None


class Narrow(NamedTuple):
    tried: Tried


class Prove(NamedTuple):
    candidates: Sequence[Remedies]


Steps = Generator[Screen | Ask | Narrow | Prove | Fact, Any, T]


class Strategy(NamedTuple):
    propose: Callable[[Situation], Steps[object]]
    turn: Turn
    phase: str = ""  # what the user is told while it works
    informs: bool = False  # it only sharpens the blame, so nothing is decided on after it


def screen(candidates: Iterable[Remedies], cut: GraphFile | None = None) -> Steps[list[Tried]]:
    """Tries each on a small graph: the fault's own cut, or `cut`. Those for which there is none are left out."""
    tried: list[Tried] = yield Screen(list(candidates), cut)
    return tried


def ask(remedies: Remedies, cut: GraphFile | None = None) -> Steps[Tried]:
    """Takes one step of a search, on the smallest graph that there is. It is not listed among the experiments."""
    tried: Tried = yield Ask(remedies, cut)
    return tried


def narrow(tried: Tried) -> Steps[GraphFile]:
    """Returns the fewest nodes at which a screened graph still failed."""
    cut: GraphFile = yield Narrow(tried)
    return cut


def prove(candidates: Iterable[Remedies]) -> Steps[list[Tried]]:
    """Screens each, and has the verifier try those that are still hopeful. Returns the verifier's results."""
    tried: list[Tried] = yield Prove(list(candidates))
    return tried


def passes(tried: Iterable[Tried]) -> bool:
    return any(entry.result == "passes" for entry in tried)
