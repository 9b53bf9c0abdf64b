"""One run of one graph: as planned, and as recorded."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from npudoctor.models.feeds import Feed
from npudoctor.models.store import Graph
from npudoctor.settings import Settings
from npudoctor.supervisor.outcome import Outcome

BRIEF_TIMING = {"rounds": 3, "seconds": 0.2}


class Trial(Outcome, kw_only=True):
    id: int
    purpose: str
    settings: dict[str, Any]
    nodes: int = 0
    whole: bool = False  # the whole model, not a cut
    log: str | None = None


@dataclass(frozen=True)
class Plan:
    graph: Graph | None  # None: only list the devices
    settings: Settings
    purpose: str
    whole: bool = False
    feeds: Sequence[Feed] = ()  # none: compile only
    # Sees the outputs of a trial that passed, before it is recorded, and may change the record.
    judge: Callable[[Trial, list[Feed]], None] | None = None
    timing: dict[str, float] | None = None  # "rounds" of "seconds" each
    literal: bool = False  # no graph optimisation
    quick: bool = False  # a guess that a later trial confirms: it may share a process, and is given less time
    seconds: float | None = None
    repeat: int = 0  # makes an otherwise equal trial run again
    lasting: bool = True  # its record is all that is wanted of it, so it need never be repeated
    command: Sequence[str] = ()  # the user's own test, in place of a probe

    @property
    def alone(self) -> bool:
        """Whether nothing may be guessed at beside it: that could cost a device a reset, or skew a timing."""
        return self.settings.uses_hardware or bool(self.command or self.timing)

    @cached_property
    def key(self) -> str:
        digest = hashlib.sha256()
        graph = self.graph and self.graph.key
        how = self.timing, self.literal, self.quick, self.repeat, self.judge is None
        digest.update(msgspec.json.encode([graph, self.settings.without_graph(), how], order="sorted"))
        for feed in self.feeds:
            for array in feed.values():
                digest.update(str(array.shape).encode() + np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()[:24]
