"""Shares the machine's cores and memory among all of a run's children."""

import itertools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

import psutil

T = TypeVar("T")
Job = Callable[[threading.Event], T]  # the event is set once its result is no longer wanted

_IDLE_SHARE, _MOST_IDLE_MB = 0.15, 2048
_MOST_THREADS = 1024  # they only wait for children, and none is started until it is needed


class Scheduler:
    """Children are admitted in the order in which they ask, while a core and their memory are free."""

    def __init__(self, cap_mb: float | None = None) -> None:
        """`cap_mb`: the most memory for one child, if not all that there is."""
        memory = psutil.virtual_memory()
        total = max(1024, min(0.75 * memory.total, memory.available - 2**29) / 2**20)
        self.cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.idle_mb = min(_IDLE_SHARE * total, _MOST_IDLE_MB)  # set aside for probes that wait for work
        self._working_mb = total - self.idle_mb
        self.cap_mb = cap_mb or self._working_mb
        self._held: list[tuple[int, float]] = []  # the cores and the memory of each running child
        self._queue: list[object] = []
        self._changed = threading.Condition()
        self._threads = ThreadPoolExecutor(_MOST_THREADS)

    @property
    def has_idle_core(self) -> bool:
        with self._changed:
            return not self._queue and sum(cores for cores, _ in self._held) < self.cores

    @contextmanager
    def admitted(self, need_mb: float = 0, alone: bool = False) -> Iterator[float]:
        """Waits for room, and gives the memory that the child may take. The shares never add up to more than all."""
        fair = min(self.cap_mb, max(need_mb, self._working_mb // self.cores))
        claim, ticket = (self.cores, self.cap_mb) if alone else (1, fair), object()
        try:
            with self._changed:
                self._queue.append(ticket)
                while not (self._queue[0] is ticket and self._has_room(*claim)):
                    self._changed.wait(0.2)  # in steps, as Windows delivers no Ctrl+C to an endless wait
                self._held.append(claim)
        finally:
            with self._changed:
                self._queue.remove(ticket)
                self._changed.notify_all()
        try:
            yield claim[1]
        finally:
            with self._changed:
                self._held.remove(claim)
                self._changed.notify_all()

    def as_they_end(
        self, jobs: Iterable[Job[T]], width: int, on_interrupt: Callable[[], None] = lambda: None
    ) -> Generator[tuple[int, T], None, None]:
        """Yields each result with its job's index, keeping `width` under way. Closing it gives up the rest."""
        cancel, waiting, running = threading.Event(), enumerate(jobs), dict[Future[T], int]()
        try:
            while True:
                for index, job in itertools.islice(waiting, width - len(running)):
                    running[self._threads.submit(job, cancel)] = index
                if not running:
                    return
                for future in wait(running, 0.2, FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        except KeyboardInterrupt:
            on_interrupt()
            raise
        finally:
            cancel.set()
            wait(running)

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _has_room(self, cores: int, memory_mb: float) -> bool:
        """One child always may run."""
        has_cores = sum(held for held, _ in self._held) + cores <= self.cores
        return not self._held or (has_cores and sum(held for _, held in self._held) + memory_mb <= self._working_mb)
