"""Asks probes which devices there are, for commands that test no model."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec

from npudoctor.core.setups import Setup
from npudoctor.core.target import Target
from npudoctor.core.toolchain import Describe
from npudoctor.progress import Progress
from npudoctor.supervisor.outcome import Outcome
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.watchdog import Limits
from npudoctor.trials.probe_pool import ProbePool

_LIMITS = Limits(seconds=120, memory_mb=4096, idle=75)  # a probe is idle while a virus scanner reads its libraries


@contextlib.contextmanager
def describing() -> Iterator[Describe]:
    """Yields a function that any thread may call. Each target is asked only once."""
    with Scratch() as scratch, ThreadPoolExecutor() as threads:
        pool, answers, lock = ProbePool(scratch, Progress()), dict[bytes, Future[Outcome]](), threading.Lock()

        def ask(target: Target) -> Outcome:
            probe = pool.take(Setup(target), may_be_used=False)
            with probe.child:
                return probe.ask({}, _LIMITS, threading.Event())

        def describe(target: Target) -> Outcome:
            key = msgspec.json.encode(target.flat())
            with lock:
                if key not in answers:
                    answers[key] = threads.submit(ask, target)
            return answers[key].result()

        yield describe
