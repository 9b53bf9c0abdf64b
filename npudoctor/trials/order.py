"""What a trial is to do, and what it returns."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from npudoctor.core.emulating import Subject
from npudoctor.core.setups import Setup
from npudoctor.core.target import Target
from npudoctor.core.trial import Trial
from npudoctor.graph.arrays import Feed
from npudoctor.graph.store import GraphFile
from npudoctor.numerics.witnesses import digest_of
from npudoctor.supervisor.conversation import Conversation

BRIEF_TIMING = {"rounds": 3, "seconds": 0.2}


class Ran(NamedTuple):
    """What a trial returns."""

    trial: Trial
    outputs: list[Feed] | None = None  # only from a new trial that passed, and whose order wants them


class Loader(NamedTuple):
    """A script that runs in place of the order's graph."""

    script: Path
    digest: str  # of all that it reads
    cpu_only: bool


@dataclass(frozen=True)
class Order:
    graph: GraphFile | None  # None only for the user's own program
    setup: Setup
    purpose: str
    whole: bool = False
    feeds: Sequence[Feed] = ()  # with none, it only compiles
    scales: Mapping[str, Sequence[Feed]] = field(default_factory=dict)  # `Case.run` adds these, and judges them apart
    wants_outputs: bool = False
    original: GraphFile | None = None  # the graph whose outputs count as right
    timing: dict[str, float] | None = None  # "rounds" of "seconds" each
    profiles: bool = False  # its probe tells where the time goes
    quick: bool = False  # a guess that a later trial confirms: it may share a process, and is given less time
    seconds: float | None = None
    all_on_target: bool = False  # any real work on the CPU is a failure
    is_reference: bool = False  # it runs on a witness
    repeat: int = 0  # makes an otherwise equal trial run again
    extra: Mapping[str, Any] = field(default_factory=dict)  # more for the probe: "tolerant" or "carry"
    loader: Loader | None = None
    emulation: Subject | None = None  # what follows a compile that passes. It is no part of the trial itself
    conversation: Conversation | None = None  # passes a program's input and output through

    @property
    def target(self) -> Target:
        return self.setup.target

    @property
    def alone(self) -> bool:
        """Whether nothing may run beside it: that could cost a device a reset, or skew a timing."""
        return not self.target.toolchain.runs_side_by_side(self.target) or bool(self.timing)

    @cached_property
    def digest(self) -> str:
        """Covers all that the order itself says of how its trial can end."""
        graphs = [graph and graph.key for graph in (self.graph, self.original)]
        how = self.setup.stack_mb, self.timing, self.profiles, self.quick, self.repeat, self.seconds, self.extra
        asked = self.wants_outputs, self.whole, self.all_on_target, digest_of(self.feeds), list(self.scales)
        loader = [self.loader.digest, self.loader.cpu_only] if self.loader else []
        covered = [graphs, self.target.flat(), how, asked, *loader]
        return hashlib.sha256(msgspec.json.encode(covered, order="sorted")).hexdigest()
