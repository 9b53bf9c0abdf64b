"""The runtimes that give reference outputs, and the memory of what they gave."""

import hashlib
import threading
from collections.abc import Sequence
from typing import Protocol

from npudoctor.graph.arrays import Feed
from npudoctor.graph.store import GraphFile
from npudoctor.supervisor.outcome import Outcome

_REMEMBERED_BYTES = 2**29
_Question = tuple[str, ...]  # a witness, a graph, and one feed or, for a failure, all that were asked for


class Witness(Protocol):
    """A runtime that computes each node as written, in FP32."""

    @property
    def name(self) -> str:
        """What people call it."""

    @property
    def implementation(self) -> str:
        """Equal for two runtimes that share code, and so may share a bug."""

    @property
    def cuts_integers(self) -> bool:
        """Whether it computes 64-bit integers in 32 bits."""

    @property
    def freezes_defaults(self) -> bool:
        """Whether it reads an input that has a default as a constant."""

    def is_quick(self, graph: GraphFile, feeds: Sequence[Feed]) -> bool:
        """Says whether it would answer so soon that it is worth asking for a second opinion."""

    def takes(self, graph: GraphFile) -> bool:
        """Says whether it is worth asking about this graph, by its format and size."""

    def run(self, graph: GraphFile, feeds: list[Feed], purpose: str) -> list[Feed] | Outcome:
        """Returns the outputs for each feed, or else how it failed."""


class Testimony:
    """Asks a witness about each feed once, from any thread. The answers least lately used are forgotten first."""

    def __init__(self) -> None:
        self._answers: dict[_Question, Feed] = {}
        self._failures: dict[_Question, Outcome] = {}
        self._asking: dict[_Question, threading.Lock] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def of(self, witness: Witness, graph: GraphFile, feeds: Sequence[Feed], purpose: str) -> list[Feed] | Outcome:
        about = witness.name, graph.key
        questions: list[_Question] = [(*about, digest_of([feed])) for feed in feeds]
        together = (*about, *(question[-1] for question in questions))
        with self._lock:
            asking = self._asking.setdefault(about, threading.Lock())
        with asking:
            if together in self._failures:
                return self._failures[together]
            known = {question: answer for question in questions if (answer := self._answers.get(question)) is not None}
            missing = {question: feed for question, feed in zip(questions, feeds, strict=True) if question not in known}
            if missing or not feeds:
                answers = witness.run(graph, list(missing.values()), purpose)
                if isinstance(answers, Outcome):
                    self._failures[together] = answers
                    return answers
                known |= zip(missing, answers, strict=False)
            self._remember(known)
        return [known[question] for question in questions]

    def _remember(self, answers: dict[_Question, Feed]) -> None:
        with self._lock:
            for question in answers:
                self._bytes -= _size(self._answers.pop(question, {}))
            while self._bytes > _REMEMBERED_BYTES:
                self._bytes -= _size(self._answers.pop(next(iter(self._answers))))
            self._answers |= answers
            self._bytes += sum(map(_size, answers.values()))


def most_telling(failures: Sequence[Outcome]) -> Outcome:
    """Returns the failure that says most about the model: one in inference, or else one of a witness that is there."""
    nobody = Outcome(verdict="unavailable", reason="no reference runtime reads this graph")
    return min(failures, key=lambda failure: (failure.stage != "infer", not failure.failed), default=nobody)


def _size(answer: Feed) -> int:
    return sum(array.nbytes for array in answer.values())


def digest_of(feeds: Sequence[Feed]) -> str:
    digest = hashlib.sha256()
    for index, feed in enumerate(feeds):
        for name, array in sorted(feed.items()):
            digest.update(repr((index, name, array.dtype, array.shape)).encode())
            digest.update(array.tobytes())
    return digest.hexdigest()
