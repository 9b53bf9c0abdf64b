"""One fault under emulation: what explains it, and which remedies would make it right."""

import math
from dataclasses import dataclass, replace
from typing import Self, get_args

import numpy as np

from npudoctor.core.emulating import (
    Subject,
    edits_before_parts,
    emulation_feeds,
    few_feeds,
    problems_by_scale,
    subject_of,
)
from npudoctor.core.remedies import Remedies, applied
from npudoctor.core.strategy import Situation
from npudoctor.graph.arithmetic import arithmetic as work_of
from npudoctor.graph.arrays import Feed
from npudoctor.graph.formats import ONNX
from npudoctor.graph.queries import label, operators
from npudoctor.graph.store import GraphFile
from npudoctor.graph.widening import has_halves
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.precision.arithmetic import Arithmetic, Inside
from npudoctor.precision.harm import Harms
from npudoctor.precision.inside import OPERATORS
from npudoctor.strategies.precision.remedies import InFp32, Mend
from npudoctor.supervisor.outcome import Outcome

_ALIKE = 3  # two errors that are within this factor may have one cause
_FAINTER_BY = (4, 32, 256)


def has_fp16(now: Situation) -> bool:
    """Says whether the target holds any of the model's values in FP16."""
    graph, arithmetic = now.part.graph, now.target.toolchain.arithmetic(now.target, now.fault.trial)
    return graph.format is ONNX and (arithmetic.narrows or has_halves(graph.model))


def _fainter(feed: Feed, factor: int) -> Feed:
    return {name: np.asarray(x / factor, x.dtype) if x.dtype.kind == "f" else x for name, x in feed.items()}


@dataclass(frozen=True)
class Study:
    now: Situation
    inside: frozenset[Inside] = frozenset()  # what the target is taken to hold in FP16, beyond what is known of it
    gain: float = 1  # the target's error over that of the emulation

    @classmethod
    def that_explains(cls, now: Situation) -> Self | None:
        """What the target is known to do comes first. Only then is it thought to keep its inner sums in FP16."""
        if (known := cls(now))._is_as_wrong() or now.fault.trial.is_emulated:
            return known
        present = operators(known.graph(()).model)
        kinds = [kind for kind in get_args(Inside) if not present.isdisjoint(OPERATORS[kind])]
        if alike := [kind for kind in kinds if kind != "products" and cls(now, frozenset({kind}))._is_as_wrong()]:
            return cls(now, frozenset(alike))
        if "products" not in kinds or not (failure := now.fault.trial.accuracy) or failure.kind == "non-finite":
            return None
        noisy = cls(now, frozenset({"products"}))
        found = noisy.accuracy(())
        gain = failure.worst / found.worst if found and found.worst else math.inf
        return replace(noisy, gain=max(gain, 1)) if 1 / _ALIKE < gain < _ALIKE else None

    def could_run(self) -> bool:
        return bool((found := self.accuracy(())) and found.compared)

    def graph(self, remedies: Remedies) -> GraphFile:
        return self._subject(remedies).graph

    def arithmetic(self, remedies: Remedies) -> Arithmetic:
        return self._subject(remedies).arithmetic

    def accuracy(self, remedies: Remedies) -> Accuracy | None:
        graph, original, arithmetic = self._subject(remedies)
        feeds = emulation_feeds(self.now.workshop, applied(self.now.setup, remedies).variant, graph)
        found = self.now.workshop.fp16.accuracy(graph, original, feeds, arithmetic) if feeds else None
        return None if isinstance(found, Outcome) else found

    def is_right(self, remedies: Remedies) -> bool:
        found = self.accuracy(remedies)
        return bool(found and found.compared and not found.problem)

    def harms_faint_data(self, remedies: Remedies) -> bool:
        """Says whether the remedies spoil fainter inputs than the feeds, on which the model was right."""
        workshop, before = self.now.workshop, self._subject(())
        feeds = few_feeds(workshop, before.graph)[:1]
        faint = {str(factor): [_fainter(feed, factor) for feed in feeds] for factor in _FAINTER_BY}
        right = {name: faint[name] for name, fault in problems_by_scale(workshop, before, faint).items() if not fault}
        return any(problems_by_scale(workshop, self._subject(remedies), right).values())

    def harms(self, remedies: Remedies) -> Harms | None:
        graph, original, arithmetic = self._subject(remedies)
        feeds = emulation_feeds(self.now.workshop, applied(self.now.setup, remedies).variant, graph)
        return self.now.workshop.fp16.harms(graph, original, feeds, arithmetic, self.gain)

    def mending(self, mend: Mend, before: Remedies = ()) -> Remedies:
        """Returns those remedies and the mend after them, unless it changes nothing."""
        graph, later = self._before_parts(before)
        _, changes = mend.changes(graph, self.now.workshop)
        return (*before, replace(mend, later=later, kinds=tuple(changes))) if changes else before

    def with_islands(self, islands: InFp32, before: Remedies) -> Remedies:
        graph, later = self._before_parts(before)
        if not islands.on(graph, self.now.workshop)[1]:
            return before
        work = work_of(graph.model)
        wide = sum(amount for node, amount in work.items() if label(node) in islands.nodes)
        return (*before, replace(islands, later=later, share=1 - wide / max(sum(work.values()), 1)))

    def with_roomy_islands(self, harms: Harms, before: Remedies) -> Remedies:
        """A device rounds in its own way, so the nodes that only come near a limit go to FP32 too."""
        graph, workshop = self._before_parts(before)[0], self.now.workshop
        nodes = workshop.fp16.at_risk(graph, few_feeds(workshop, graph)).union(harms.in_fp32)
        return self.with_islands(InFp32(frozenset(nodes)), before)

    def _before_parts(self, remedies: Remedies) -> tuple[GraphFile, int]:
        """The graph that an edit for FP16 gets, and how many edits then come after it."""
        workshop, variant = self.now.workshop, applied(self.now.setup, remedies).variant
        count = edits_before_parts(workshop, variant)
        return workshop.graph(replace(variant, edits=variant.edits[:count])), len(variant.edits) - count

    def _subject(self, remedies: Remedies) -> Subject:
        subject = subject_of(self.now.workshop, applied(self.now.setup, remedies), self.now.fault.trial)
        return subject._replace(arithmetic=replace(subject.arithmetic, inside=self.inside))

    def _is_as_wrong(self) -> bool:
        """A device may give its largest number where the emulation gives infinity."""
        failure, found = self.now.fault.trial.accuracy, self.accuracy(())
        if not (failure and found and found.problem) or found.reference_too:
            return False
        return found.kind == "non-finite" or (failure.kind != "non-finite" and _ALIKE * found.worst >= failure.worst)
