"""Asks probes which devices there are, for commands that test no model."""

import contextlib
import threading
from collections.abc import Iterator

import msgspec

from npudoctor.core.setups import Setup
from npudoctor.core.target import Target
from npudoctor.core.toolchain import Describe
from npudoctor.progress import Progress
from npudoctor.supervisor.outcome import Outcome
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.watchdog import Limits
from npudoctor.trials.probe_pool import ProbePool
from npudoctor.trials.scheduler import Scheduler

_LIMITS = Limits(seconds=120, memory_mb=4096, idle=75)  # a probe is idle while a virus scanner reads its libraries


@contextlib.contextmanager
def describing() -> Iterator[Describe]:
    """Yields a function that any thread may call. Each target is asked only once."""
    with Scratch() as scratch, contextlib.closing(Scheduler()) as scheduler:
        pool, answers = ProbePool(scratch, Progress(), scheduler.idle_mb), dict[bytes, Outcome]()
        asking = dict[bytes, threading.Lock]()

        def describe(target: Target) -> Outcome:
            with asking.setdefault(key := msgspec.json.encode(target.flat()), threading.Lock()):
                if key not in answers:
                    with scheduler.admitted():
                        probe = pool.take(Setup(target), may_be_used=False)
                        with probe.child:
                            answers[key] = probe.ask({}, _LIMITS, threading.Event())
            return answers[key]

        yield describe
