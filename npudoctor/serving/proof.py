"""Holds a program against the original, on the CPU, at the sizes where a mistake would show."""

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from npudoctor.graph.arrays import Feed
from npudoctor.loader.plan import Sizes
from npudoctor.serving.comparing import agrees, is_telling, tolerance_for
from npudoctor.serving.ladder import Group
from npudoctor.serving.program import Cpu, Program
from npudoctor.serving.sampler import Sampler, completed


class _Call(NamedTuple):
    group: Group
    feed: Feed
    outputs: Feed


class Proof:
    """The original's answers to some calls. `values` pick the route that the sampler's model is."""

    def __init__(
        self, original: ir.Model, values: Feed, sampler: Sampler, calls: Sequence[tuple[Group, Sizes]], cpu: Cpu
    ) -> None:
        self._original, self._cpu = original, cpu
        self._groups = {group for group, _ in calls}
        feeds = [
            completed(original, sampler.feed(sizes, turn) | values, sizes) for turn, (_, sizes) in enumerate(calls)
        ]
        answers = zip(calls, feeds, cpu.run(original, feeds), strict=True)
        self._calls = [_Call(group, feed, got) for (group, _), feed, got in answers if got and is_telling(got)]

    def unproved(self, program: Program) -> set[Group]:
        """Returns the groups in which a call came out otherwise than in the original, or none could be compared."""
        results = self._cpu.run_program(program, self._original, [call.feed for call in self._calls])
        tolerance = tolerance_for(self._original)
        pairs = zip(self._calls, results, strict=True)
        wrong = {call.group for call, got in pairs if not agrees(got, call.outputs, tolerance)}
        return wrong | (self._groups - {call.group for call in self._calls})

    def feeds(self, without: set[Group]) -> list[Feed]:
        return [call.feed for call in self._calls if call.group not in without]
