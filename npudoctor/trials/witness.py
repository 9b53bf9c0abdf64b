"""A witness that answers from a supervised child, like any other trial."""

from collections.abc import Sequence

from npudoctor.core.setups import Setup
from npudoctor.core.target import WitnessTarget
from npudoctor.graph.arrays import Feed
from npudoctor.graph.store import GraphFile
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials.lab import Lab
from npudoctor.trials.order import Order

_SHARES_A_PROCESS_BELOW = 2**26  # bytes of weights; a larger model would leave its memory behind


class SupervisedWitness:
    def __init__(self, lab: Lab, about: WitnessTarget) -> None:
        self._lab, self._about = lab, about
        self.name = about.name
        self.implementation = about.target.toolchain.implementation(about.target)
        self.cuts_integers = about.cuts_integers
        self.freezes_defaults = about.target.toolchain.freezes_defaults(about.target)

    def takes(self, graph: GraphFile) -> bool:
        about = self._about
        small_enough = graph.nodes <= about.most_nodes and graph.weight_bytes <= about.most_weight_bytes
        return small_enough and graph.format.suffix in about.target.toolchain.suffixes

    def is_quick(self, graph: GraphFile, feeds: Sequence[Feed]) -> bool:
        work = graph.nodes * sum(array.size for feed in feeds for array in feed.values())
        return graph.weight_bytes < _SHARES_A_PROCESS_BELOW and work <= self._about.quick_work

    def run(self, graph: GraphFile, feeds: Sequence[Feed], purpose: str) -> list[Feed] | Outcome:
        quick = graph.weight_bytes < _SHARES_A_PROCESS_BELOW
        order = Order(
            graph, Setup(self._about.target), purpose, feeds=feeds, wants_outputs=True, quick=quick, is_reference=True
        )
        trial, outputs = self._lab.run(order)
        return trial if outputs is None else outputs
