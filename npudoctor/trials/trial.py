"""One run of one graph: as planned, and as recorded."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np

from npudoctor.core.setups import Setup
from npudoctor.core.target import Target
from npudoctor.graph.arrays import Feed
from npudoctor.graph.placement import Placement, Stretch
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.supervisor.conversation import Conversation
from npudoctor.supervisor.outcome import Outcome

BRIEF_TIMING = {"rounds": 3, "seconds": 0.2}
MACHINE_STOPPED = "machine-stopped"
DECLINED = "declined"  # too much of the graph was left to the CPU


class Trial(Outcome, kw_only=True):
    id: int
    purpose: str
    settings: dict[str, Any]
    nodes: int = 0
    whole: bool = False  # the whole model, not a cut
    log: str | None = None
    accuracy: Accuracy | None = None
    placement: Placement | None = None
    model_map: list[Stretch] = []

    @property
    def is_not_finite_in_fp32_too(self) -> bool:
        return bool(self.accuracy and self.accuracy.reference_too)


class Ran(NamedTuple):
    """What a trial returns."""

    trial: Trial
    outputs: list[Feed] | None = None  # only from a new trial that passed, and whose plan wants them


@dataclass(frozen=True)
class Plan:
    graph: GraphFile | None  # None only for the user's own program
    setup: Setup
    purpose: str
    whole: bool = False
    feeds: Sequence[Feed] = ()  # with none, it only compiles
    wants_outputs: bool = False
    original: GraphFile | None = None  # the graph whose outputs count as right
    timing: dict[str, float] | None = None  # "rounds" of "seconds" each
    quick: bool = False  # a guess that a later trial confirms: it may share a process, and is given less time
    seconds: float | None = None
    all_on_target: bool = False  # any real work on the CPU is a failure
    repeat: int = 0  # makes an otherwise equal trial run again
    conversation: Conversation | None = None  # passes a program's input and output through

    @property
    def target(self) -> Target:
        return self.setup.target

    @property
    def alone(self) -> bool:
        """Whether nothing may run beside it: that could cost a device a reset, or skew a timing."""
        return not self.target.toolchain.runs_side_by_side(self.target) or bool(self.timing)

    @cached_property
    def key(self) -> str:
        graphs = [graph and graph.key for graph in (self.graph, self.original)]
        how = self.setup.stack_mb, self.timing, self.quick, self.repeat, self.wants_outputs
        digest = hashlib.sha256(
            msgspec.json.encode([graphs, self.target.flat(), how, self.all_on_target], order="sorted")
        )
        for feed in self.feeds:
            for array in feed.values():
                digest.update(str(array.shape).encode() + np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()[:24]
