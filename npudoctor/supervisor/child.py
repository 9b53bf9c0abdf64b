"""One supervised process tree."""

import contextlib
import math
import os
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import psutil

from npudoctor.supervisor.capture import BoundedLog, EventFile
from npudoctor.supervisor.classify import Ending, classify, fatal_kind
from npudoctor.supervisor.outcome import Outcome, Sample
from npudoctor.supervisor.redaction import Secrets
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.signature import reason_for
from npudoctor.supervisor.system import ProcessTree, cpu_clocks
from npudoctor.supervisor.watchdog import Alarm, Limits, Watchdog, over_the_cap

_CHEAPER_THAN_A_START = 1  # seconds of unwanted work, after which the probe can serve again
_POLL_SECONDS = 0.02
_SAMPLE_SECONDS = 0.25
_SLOW_PACE, _SLOW_PACE_AFTER = 4, 10  # under Wine, watching closely costs a tenth of a core for each child
_LONGEST_STEP = 5  # a longer gap between polls is the laptop asleep, not the child idle
_IDLE_AFTER_FATAL = 2  # Windows also announces faults that are then handled
_CONSOLE_HOST = "conhost.exe"  # Windows starts it for a program, and ends it afterwards
_CONSOLE_CLOSED = 0xC000013A  # Windows may end a probe before it tells us, and that is no crash

Echo = Callable[[bytes], None]


class Cancelled(Exception):
    """The result is no longer wanted."""


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)  # on top of ours
    stack_mb: int | None = None
    reports: bool = True  # it speaks probes/channel.py, so a mere exit is not a success
    answers_by_exit_code: bool = False  # so a failing exit is its answer, and needs no words


class Child:
    def __init__(self, command: Command, scratch: Scratch, echo: tuple[Echo, Echo] | None = None) -> None:
        """`echo` receives stdout and stderr as they come."""
        self.command = command
        self.log = BoundedLog()
        self.secrets = Secrets(() if command.reports else command.argv)  # none may reach an outcome or a log file
        self.stage = "start"
        self._events = EventFile(scratch.folder / f"{uuid.uuid4().hex}.events")
        self._has_faulthandler = False
        self._clocks: dict[tuple[int, int], float] = {}
        env = {**os.environ, **command.env, "NPUDOCTOR_EVENTS": str(self._events.path)}
        stderr = subprocess.PIPE if echo else subprocess.STDOUT
        self._tree = ProcessTree(command.argv, env, command.stack_mb, scratch, stderr)
        scratch.before_removal(self._tree.kill)
        self._process = self._tree.process
        assert self._process.stdout
        self.log.follow(self._process.stdout, echo[0] if echo else None)
        if echo and self._process.stderr:
            self.log.follow(self._process.stderr, echo[1], is_stderr=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def send(self, data: bytes) -> None:
        """A child that has died cannot listen; `watch` will say how it died."""
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def close_input(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    @property
    def is_alive(self) -> bool:
        return self._tree.exit_code() is None

    def memory_mb(self) -> float:
        """What the whole tree holds now. Any thread may ask."""
        return sum(self._resident_bytes().values()) / 2**20

    def main_pid(self) -> int | None:
        """The process that does the work, which is not the first if that is a launcher."""
        sizes = self._resident_bytes()
        return max(sizes, key=sizes.__getitem__, default=None)

    def kill(self) -> None:
        self._tree.kill()
        self.close_input()
        self.log.drain()

    def watch(
        self,
        limits: Limits,
        cancel: threading.Event | None = None,
        may_wait: Callable[[], bool] = lambda: False,
        waits_for_children: bool = False,
        may_go_on: bool = False,
    ) -> Outcome:
        """Waits for the end of the child's current piece of work. It leaves the child as it is, but for an error.

        With `may_go_on`, it also leaves a probe whose error gives its own reason, and cancels no work that is brief.
        What outlives a program that is not a probe is named in `info`, under children_awaited or children_ended.
        """
        is_enforced = self._tree.cap_memory(limits.memory_mb)
        watchdog = Watchdog(replace(limits, memory_mb=math.inf) if is_enforced else limits)
        end = Ending(self.stage, is_probe=self.command.reports, exit_is_answer=self.command.answers_by_exit_code)
        started, last_poll = time.time(), time.monotonic()
        seconds, sampled_at, heard, spoke = 0.0, 0.0, 0, False
        stages: list[tuple[str, float]] = []
        info: dict[str, Any] = {}
        cpu_before = sum(self._clocks.values())
        while not (end.done or end.error or end.unavailable or end.alarm or end.exit_code is not None):
            if cancel and cancel.is_set() and not (may_go_on and seconds < _CHEAPER_THAN_A_START):
                raise Cancelled
            pace = _SLOW_PACE if seconds > _SLOW_PACE_AFTER else 1
            time.sleep(_SAMPLE_SECONDS if "children_awaited" in info else pace * _POLL_SECONDS)
            now = time.monotonic()
            seconds, last_poll = seconds + min(now - last_poll, _LONGEST_STEP), now
            end.exit_code = self._tree.exit_code()  # before the events, so that none is missed
            if end.exit_code == _CONSOLE_CLOSED and self.command.reports:
                raise KeyboardInterrupt
            if waits_for_children and end.exit_code == 0 and (running := self._names_of_members()):
                info.setdefault("children_awaited", running)
                end.exit_code = None  # it was a launcher, and the work goes on
            for event in self._events.read():
                spoke = True
                info |= event.get("info", {})
                if "stage" in event:
                    stages.append((event["stage"], round(seconds, 3)))
                self._note(event, end)
            if seconds - sampled_at >= pace * _SAMPLE_SECONDS and end.exit_code is None:
                logged, heard, sampled_at = self.log.total != heard, self.log.total, seconds
                sample = self._sample(seconds, cpu_before)
                waiting = may_wait() and not self._has_left_only_daemons()
                end.alarm = watchdog.observe(sample, self.stage, spoke or logged or waiting)
                if self.command.reports and not (end.alarm or logged):
                    end.alarm = self._died_in_place(watchdog)
                spoke = False
                if self._tree.hit_memory_cap():
                    break
        if self._tree.hit_memory_cap():  # whatever it made of the refusal, or of being killed, is our doing
            end.alarm, end.done, end.unavailable = over_the_cap(limits), False, ""
        if end.alarm and end.alarm.verdict == "hang" and self._has_left_only_daemons():
            end.alarm, end.exit_code = None, self._tree.exit_code()
        if end.exit_code is not None:
            if not self.command.reports and (running := self._names_of_members()):
                info["children_ended"] = running
            self.kill()  # grandchildren would keep the pipes open
            end.done = end.done or (end.exit_code == 0 and not self.command.reports and not end.alarm)
        elif end.error and not (may_go_on and explains_itself(end.error)):
            self._let_it_finish()
        elif end.done or end.error:
            self.log.caught_up.wait(2)
            self.log.caught_up.clear()
        end.log, end.has_faulthandler = self.secrets.text(self.log.text()), self._has_faulthandler
        end.stderr, end.error = self.secrets.text(self.log.end_of_stderr()), self.secrets.text(end.error)
        outcome = classify(end)
        outcome.started, outcome.seconds = started, round(seconds, 3)
        outcome.stages, outcome.samples, outcome.info = stages, watchdog.samples, info
        return outcome

    def _note(self, event: dict[str, Any], end: Ending) -> None:
        self.stage = end.stage = event.get("stage", self.stage)
        self._has_faulthandler |= "faulthandler" in event
        end.done |= "done" in event
        end.error = event.get("error", end.error)
        end.unavailable = event.get("unavailable", end.unavailable)

    def _let_it_finish(self) -> None:
        """The reason for an error may still be on its way through the pipe, or in a buffer until the exit."""
        self.close_input()
        deadline = time.monotonic() + 2
        while self._tree.exit_code() is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS / 4)
        self.kill()

    def _died_in_place(self, watchdog: Watchdog) -> Alarm | None:
        """Under Wine an overflow ends only its thread; elsewhere a crash handler may be stuck."""
        kind = fatal_kind(self.log.text()) if self.log.total else None
        if kind == "stack-overflow" or (kind and watchdog.idle_seconds >= _IDLE_AFTER_FATAL):
            return Alarm("hang", "deadlock", "stopped after a fatal error")
        return None

    def _resident_bytes(self) -> dict[int, int]:
        sizes = {}
        for member in self._tree.members():
            with contextlib.suppress(psutil.Error, OSError):
                sizes[member.pid] = member.memory_info().rss
        return sizes

    def _names_of_members(self) -> list[str]:
        names = set()
        for member in self._tree.members():
            with contextlib.suppress(psutil.Error):
                if member.status() != psutil.STATUS_ZOMBIE:
                    names.add(_name_of(member))
        return sorted(names - {_CONSOLE_HOST})

    def _has_left_only_daemons(self) -> bool:
        """What has let go of the program's output is a server of some kind, and has a right to be idle."""
        return self._tree.exit_code() is not None and not self.log.is_open

    def _sample(self, seconds: float, cpu_before: float) -> Sample:
        memory = threads = 0
        for member in self._tree.members():
            with contextlib.suppress(psutil.Error, OSError):
                memory += member.memory_info().rss
                threads += member.num_threads()
                self._clocks |= cpu_clocks(member)
        cpu = sum(self._clocks.values()) - cpu_before
        return Sample(round(seconds, 2), round(cpu, 2), round(memory / 2**20, 1), threads)


def _name_of(process: psutil.Process) -> str:
    try:
        return process.name()
    except OSError:  # Wine does not tell
        return f"process {process.pid}"


def explains_itself(error: str) -> bool:
    """Says whether the error would be given as the reason, whatever the log holds."""
    return reason_for(error, "") == reason_for(error, "error: another reason, with 1 number")
