"""Looks for rewrites that cure the cut, alone or one after another, and then the whole model."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from npudoctor.core.fault_facts import OptimizersFound, Tried
from npudoctor.core.remedies import Remedies, Rewriting, applied
from npudoctor.core.strategy import Situation, Steps, ask, narrow, passes, prove, screen
from npudoctor.graph.formats import ONNX
from npudoctor.graph.queries import label, operators
from npudoctor.graph.rewrites import candidates
from npudoctor.graph.rewrites.barriers import is_barrier
from npudoctor.graph.rewrites.whole import FOLDED, UNROLLED
from npudoctor.graph.store import GraphFile

_MOST_NODES = 60
_MOST_WITH_READERS = 4
_MOST_PROOFS = 4
_LONGEST_CHAIN, _MOST_FOLLOWED = 4, 3  # the latter at each link
_MOST_CUTS = 6  # that chains lead to, in all: each costs a reduction and a dozen trials


def respell(now: Situation) -> Steps[None]:
    cut = now.cut
    if not cut or cut.nodes > _MOST_NODES or cut.format is not ONNX:
        return
    search = _Search(now)
    if (yield from search.on_cut(cut)):
        return
    is_refused = now.fault.trial.verdict not in ("wrong-result", "timeout")
    if not is_refused:
        if (yield from search.past_the_cut(_reaching_past(now, cut))):
            return
    elif wider := _with_its_readers(now, cut):
        fails_alike = (yield from ask((), wider)).result == "same"
        if fails_alike and (yield from search.on_cut(wider, base=wider, most=_MOST_WITH_READERS)):
            return
    if not (yield from search.in_chains(search.failed, cut, _LONGEST_CHAIN - 1)) and is_refused:
        yield from search.past_the_cut(r for r in _reaching_past(now, cut) if not r.rewrite.needs_ranges)


class _Search:
    """Each method returns whether the search is over: the model is cured, has got further, or has cost enough."""

    def __init__(self, now: Situation) -> None:
        self.failed: list[Tried] = []  # on the fault's own cut
        self._now, self._proofs = now, 0
        self._followed = [operators(now.cut.model)] if now.cut else []  # those of each cut that has been searched

    def on_cut(
        self, cut: GraphFile, before: Remedies = (), base: GraphFile | None = None, most: int | None = None
    ) -> Steps[bool]:
        """Tries the rewrites that fit `cut`, each after those `before`. Each is screened only when it is wanted."""
        now, rewrites = self._now, candidates(cut.model)[:most]
        if now.evidence.about(now.fault, OptimizersFound):
            rewrites.sort(key=is_barrier, reverse=True)
        fitting = (
            Rewriting(rewrite, cut)
            for rewrite in rewrites
            if (rewrite.exact or not now.is_split) and Rewriting(rewrite).on(cut, now.workshop)[1]
        )
        while batch := list(itertools.islice(fitting, now.width)):
            for tried in (yield from screen(((*before, remedy) for remedy in batch), base)):
                if tried.result == "passes" and (yield from self.on_whole(tried.remedies)):
                    return True
                if tried.result in ("same", "different") and not base:
                    self.failed.append(tried)
        return False

    def in_chains(self, failed: Sequence[Tried], before: GraphFile, links: int) -> Steps[bool]:
        """A rewrite may have uncovered another fault, or its own pieces may fail. Those are rewritten in turn.

        `before` is the cut for which the last rewrite of each of `failed` was chosen.
        """
        if not links:
            return False
        for tried in self._worth_following(failed, before)[:_MOST_FOLLOWED]:
            if len(self._followed) > _MOST_CUTS:
                return False
            cut = yield from narrow(tried)
            if cut.nodes > _MOST_NODES or operators(cut.model) in self._followed:
                continue
            self._followed.append(operators(cut.model))
            known = len(self.failed)
            if (yield from self.on_cut(cut, tried.remedies)):
                return True
            if (yield from self.in_chains(self.failed[known:], cut, links - 1)):
                return True
        return False

    def _worth_following(self, failed: Sequence[Tried], cut: GraphFile) -> list[Tried]:
        """Past the first link, a rewrite must have rid its cut of an operator: the message may well stay the same."""

        def rids_it(tried: Tried) -> bool:
            last = tried.remedies[-1]
            assert isinstance(last, Rewriting)
            return not operators(cut.model) <= operators(last.on(cut, self._now.workshop)[0].model)

        hopeful = [tried for tried in failed if len(tried.remedies) == 1 or rids_it(tried)]
        return sorted(hopeful, key=lambda tried: (tried.result == "same", not rids_it(tried)))

    def past_the_cut(self, remedies: Iterable[Rewriting]) -> Steps[bool]:
        for remedy in remedies:
            if (yield from self.on_whole((remedy,))):
                return True
        return False

    def on_whole(self, remedies: Remedies) -> Steps[bool]:
        """Applies them where the cut's pattern recurs and, if that is not enough, at every such node."""
        everywhere: Remedies = tuple(Rewriting(one.rewrite) for one in remedies if isinstance(one, Rewriting))
        if self._fit_only_once_folded(everywhere):
            remedies, everywhere = ((Rewriting(FOLDED), *form) for form in (remedies, everywhere))
        replaced, tried = self._replaced(()), list[Tried]()
        for form in (remedies, everywhere):
            is_new = self._replaced(form) > max(replaced, self._replaced(form[:-1]))
            if is_new and all(entry.result == "same" for entry in tried):
                replaced = self._replaced(form)
                tried += yield from prove([form])
        self._proofs += bool(tried)
        cured_a_cut = any(entry.on_cut and entry.remedies in (remedies, everywhere) for entry in self._now.tried)
        further = ("different",) if self._now.goal.is_thorough else ("different", "same")
        got_further = cured_a_cut and any(entry.result in further for entry in tried)
        return passes(tried) or got_further or self._proofs >= _MOST_PROOFS

    def _fit_only_once_folded(self, remedies: Remedies) -> bool:
        """A cut has the sizes that were recorded for it. In the model, they may yet have to be worked out."""
        if self._replaced(remedies) > self._replaced(remedies[:-1]) or not FOLDED.suits(self._now.part.graph.model):
            return False
        folded = Rewriting(FOLDED), *remedies
        return self._replaced(folded) > self._replaced(folded[:-1])

    def _replaced(self, remedies: Remedies) -> int:
        return len(self._now.workshop.plan(applied(self._now.setup, remedies).variant).rewritten)


def _with_its_readers(now: Situation, cut: GraphFile) -> GraphFile | None:
    """The type of a cut's result may be what fails. Only a rewrite that takes in its readers can change that."""
    cutter, culprits = now.workshop.cutter(now.part.graph), {label(node) for node in cut.model.graph}
    near = {node for found in cutter.nodes if label(found) in culprits for node in (found, *found.successors())}
    if not cut.nodes < len(near) <= _MOST_NODES:
        return None
    model = cutter.build(cutter.whole.only(index for index, node in enumerate(cutter.nodes) if node in near))
    return None if model is None else now.workshop.store.save(model)


def _reaching_past(now: Situation, cut: GraphFile) -> Iterator[Rewriting]:
    """Some rewrites need nodes beside those that fail: to undo an overflow, to regroup slow work, to know a loop's
    length, or to see that a branch is never taken.
    """
    culprits, kinds = {label(node) for node in cut.model.graph}, operators(cut.model)
    for remedy in map(Rewriting, candidates(now.part.graph.model)):
        may_help = remedy.rewrite.concerns(kinds) or remedy.rewrite in (UNROLLED, FOLDED)
        is_new = may_help and not is_barrier(remedy.rewrite) and not remedy.on(cut, now.workshop)[1]
        if is_new and culprits.intersection(now.workshop.plan(remedy.apply(now.setup).variant).rewritten):
            yield remedy
