"""The runtimes that give reference outputs, and the memory of what they gave."""

import hashlib
import threading
from collections.abc import Sequence
from typing import Protocol

from npudoctor.graph.arrays import Feed
from npudoctor.graph.store import GraphFile
from npudoctor.supervisor.outcome import Outcome

_REMEMBERED_BYTES = 2**29
_Question = tuple[str, str, str]


class Witness(Protocol):
    """A runtime that computes each node as written, in FP32."""

    @property
    def name(self) -> str:
        """What people call it."""

    @property
    def implementation(self) -> str:
        """Equal for two runtimes that share code, and so may share a bug."""

    def takes(self, graph: GraphFile) -> bool:
        """Says whether it is worth asking about this graph, by its format and size."""

    def run(self, graph: GraphFile, feeds: list[Feed], purpose: str) -> list[Feed] | Outcome:
        """Returns the outputs for each feed, or else how it failed."""


class Testimony:
    """Asks a witness each question once, from any thread. The answers least lately used are forgotten first."""

    def __init__(self) -> None:
        self._answers: dict[_Question, list[Feed] | Outcome] = {}
        self._asking: dict[_Question, threading.Lock] = {}
        self._lock = threading.Lock()

    def of(self, witness: Witness, graph: GraphFile, feeds: Sequence[Feed], purpose: str) -> list[Feed] | Outcome:
        question = witness.name, graph.key, digest_of(feeds)
        with self._lock:
            asking = self._asking.setdefault(question, threading.Lock())
        with asking:
            answer = self._answers.get(question)
            if answer is None:
                answer = witness.run(graph, list(feeds), purpose)
            self._remember(question, answer)
        return answer

    def _remember(self, question: _Question, answer: list[Feed] | Outcome) -> None:
        with self._lock:
            self._answers.pop(question, None)
            room = _REMEMBERED_BYTES - sum(map(_size, self._answers.values()))
            while room < 0:
                room += _size(self._answers.pop(next(iter(self._answers))))
            self._answers[question] = answer


def most_telling(failures: Sequence[Outcome]) -> Outcome:
    """Returns the failure that says most about the model: one in inference, or else one of a witness that is there."""
    nobody = Outcome(verdict="unavailable", reason="no reference runtime reads this graph")
    return min(failures, key=lambda failure: (failure.stage != "infer", not failure.failed), default=nobody)


def _size(answer: list[Feed] | Outcome) -> int:
    return 0 if isinstance(answer, Outcome) else sum(array.nbytes for feed in answer for array in feed.values())


def digest_of(feeds: Sequence[Feed]) -> str:
    digest = hashlib.sha256()
    for index, feed in enumerate(feeds):
        for name, array in sorted(feed.items()):
            digest.update(repr((index, name, array.dtype, array.shape)).encode())
            digest.update(array.tobytes())
    return digest.hexdigest()
