"""Drives a strategy, and answers at once whatever it asks short of a proof."""

import contextlib

from npudoctor.core.evidence import Fact
from npudoctor.core.remedies import Remedies
from npudoctor.core.strategy import Ask, Narrow, Prove, Screen, Situation, Strategy
from npudoctor.progress import Progress
from npudoctor.search.screening import Screener


class Proposer:
    """One strategy at work on one fault."""

    def __init__(self, strategy: Strategy, now: Situation, screener: Screener, progress: Progress) -> None:
        self.hopes: list[Remedies] | None = None  # what it waits to have proved; None once it has ended
        self._steps, self._phase = strategy.propose(now), strategy.phase
        self._screener, self._progress = screener, progress

    def advance(self, answer: object) -> None:
        """Tells it how its proofs ended, and answers it until it wants more of them."""
        screener, self.hopes = self._screener, None
        with contextlib.suppress(StopIteration):
            while self.hopes is None:
                proposal, answer = self._steps.send(answer), None
                if self._phase and not isinstance(proposal, Fact):
                    self._progress.phase(self._phase)
                    self._phase = ""
                match proposal:
                    case Screen(candidates, cut):
                        answer = screener.screen(candidates, cut)
                    case Ask(remedies, cut):
                        answer = screener.ask(remedies, cut)
                    case Narrow(tried):
                        answer = screener.narrow(tried)
                    case Prove(candidates):
                        self.hopes = screener.hopeful(candidates)
                    case _:
                        screener.inquiry.case.evidence.add(proposal)
