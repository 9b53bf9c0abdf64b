"""Takes dumps in the background, where they cannot change a verdict or hold it up."""

import contextlib
import json
import shutil
import sys
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import msgspec

from npudoctor.errors import UnavailableError
from npudoctor.files import whole
from npudoctor.supervisor.child import Cancelled, Child, Command
from npudoctor.supervisor.dump_helper import NO_CRASH, SUFFIX
from npudoctor.supervisor.outcome import Outcome
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.system import program_with_stack
from npudoctor.supervisor.watchdog import Limits
from npudoctor.supervisor.wine import UNDER_WINE

_WRITING_SECONDS = 150  # Wine needs over a minute for a large process
_MOST_RERUNS, _RERUN_SECONDS = 5, 120
_NO_EXCEPTION = {"silent-exit", "killed", "missing-library"}
_NOT_ACROSS_WINE = "the trial ran under Wine, and a minidump needs npudoctor itself to run on Windows"


class Dump(msgspec.Struct, kw_only=True):
    signature: str
    path: str | None = None
    library: str | None = None  # where the fault was
    kind: str | None = None  # what the debugger saw
    problem: str | None = None  # why there is no file


class Dumper:
    """Dumps the first failure of each signature, into `out`/dumps."""

    def __init__(self, out: Path, scratch: Scratch, memory_mb: float, enabled: bool = True) -> None:
        self._out, self._scratch, self._memory_mb, self._enabled = out, scratch, memory_mb, enabled
        self._pool = ThreadPoolExecutor(2)
        self._jobs: dict[str, Future[Dump]] = {}
        self._lock = threading.Lock()
        self._cancel = threading.Event()

    @property
    def busy(self) -> bool:
        return not all(job.done() for job in self._jobs.values())

    def take_stuck(self, child: Child, outcome: Outcome) -> None:
        """Takes over a child that is still running: dumps it if its failure is new, and kills it."""
        with self._lock:
            if self._enabled and outcome.signature not in self._jobs:
                self._jobs[outcome.signature] = self._pool.submit(self._dump_stuck, child, outcome)
                return
        child.kill()

    def take_crash(self, command: Command, outcome: Outcome, stdin: bytes = b"") -> None:
        """Runs the command again under a debugger."""
        with self._lock:
            if self._enabled and outcome.signature not in self._jobs and outcome.kind not in _NO_EXCEPTION:
                self._jobs[outcome.signature] = self._pool.submit(self._dump_crash, command, outcome, stdin)

    def results(self) -> list[Dump]:
        while self.busy:  # in steps, as Windows delivers no Ctrl+C to an endless wait
            wait(self._jobs.values(), 0.2)
        return [job.result() for job in self._jobs.values()]

    def close(self) -> None:
        self._cancel.set()
        self._pool.shutdown()

    def _dump_stuck(self, child: Child, outcome: Outcome) -> Dump:
        with child:
            if UNDER_WINE in child.command.env:
                return Dump(signature=outcome.signature, problem=_NOT_ACROSS_WINE)
            if not (pid := child.main_pid()):
                return Dump(signature=outcome.signature, problem="it had ended by then")
            return self._run_helper(Command([str(pid)]), outcome, _WRITING_SECONDS, b"")

    def _dump_crash(self, command: Command, outcome: Outcome, stdin: bytes) -> Dump:
        if UNDER_WINE in command.env:
            return Dump(signature=outcome.signature, problem=_NOT_ACROSS_WINE)
        try:
            program, stack_mb = program_with_stack(command.argv[0], command.stack_mb, self._scratch.folder)
        except UnavailableError as error:
            return Dump(signature=outcome.signature, problem=str(error))
        env = {**command.env, "NPUDOCTOR_DEBUGGED": "1", "_NO_DEBUG_HEAP": "1"}  # that heap moves crashes
        rerun = Command(["--", program, *command.argv[1:]], env, stack_mb)
        # A crash that comes only at times gets more chances, but the user's own program is run again just once.
        chances = min(_MOST_RERUNS, int(_RERUN_SECONDS / max(outcome.seconds, 1))) if command.reports else 1
        for _ in range(max(chances, 1)):
            dump = self._run_helper(rerun, outcome, 3 * outcome.seconds + _WRITING_SECONDS, stdin)
            if NO_CRASH not in (dump.problem or ""):
                break
        return dump

    def _run_helper(self, target: Command, outcome: Outcome, seconds: float, stdin: bytes) -> Dump:
        dump = Dump(signature=outcome.signature)
        findings, file = (self._scratch.folder / f"{uuid.uuid4().hex}{end}" for end in (".json", SUFFIX))
        argv = [sys.executable, "-I", str(Path(__file__).with_name("dump_helper.py")), str(findings), str(file)]
        try:
            with Child(replace(target, argv=[*argv, *target.argv], reports=False), self._scratch) as helper:
                threading.Thread(target=_feed, args=(helper, stdin), daemon=True).start()
                result = helper.watch(Limits(seconds, self._memory_mb, idle=60), self._cancel)
            dump.problem = None if result.passed else result.reason or result.status
        except (Cancelled, UnavailableError, OSError) as error:
            dump.problem = str(error) or "interrupted"
        with contextlib.suppress(OSError, ValueError):
            seen = json.loads(findings.read_bytes())
            # A debugger can itself provoke a fault, so only the same kind of fault counts.
            refined = (outcome.kind, seen["kind"]) == ("access-violation", "stack-overflow")
            if seen["kind"] != outcome.kind and not refined and outcome.kind != "device-lost":
                return Dump(signature=outcome.signature, problem="it failed in another way under a debugger")
            dump.kind, dump.library = seen["kind"], seen["library"]
        if not dump.problem:
            self._keep(dump, file, f"dumps/{outcome.kind}-{file.name[:6]}{SUFFIX}")
        return dump

    def _keep(self, dump: Dump, file: Path, name: str) -> None:
        try:
            (self._out / name).parent.mkdir(exist_ok=True)
            with whole(self._out / name) as partial:
                shutil.move(file, partial)
            dump.path = name
        except OSError as error:
            dump.problem = str(error)


def _feed(child: Child, data: bytes) -> None:
    child.send(data)
    child.close_input()
