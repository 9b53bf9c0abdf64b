"""What happens to the user's own program when it dies or hangs?"""

import contextlib
import math
import os
import shutil
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import msgspec

from npudoctor.diagnosis.logs import explain_log
from npudoctor.errors import InputError
from npudoctor.host.facts import UNDER_WINE
from npudoctor.host.katago_command import KataGoCommand
from npudoctor.jobs.session import Session, Show, session
from npudoctor.progress import Progress
from npudoctor.report.report import Report
from npudoctor.settings import Options
from npudoctor.supervisor.child import Child, Command, Echo
from npudoctor.supervisor.watchdog import Limits
from npudoctor.text import shell_words
from npudoctor.trials.trial import Trial

_IDLE_SECONDS = 75  # it may be waiting on a device, which the driver allows 60 s
_MOST_REPLAYED = 2**20
_LONGEST_RERUN = 600


class _Conversation:
    """Passes the program's input and output through, and knows when silence means waiting for input."""

    def __init__(self, katago: KataGoCommand | None) -> None:
        self.typed = b""
        self._katago = katago
        self._input_open = True
        self._unanswered = False

    def relay_input(self, child: Child) -> None:
        with contextlib.suppress(OSError):
            while chunk := os.read(0, 65536):
                self.typed = (self.typed + chunk)[: _MOST_REPLAYED + 1]
                self._unanswered = bool(chunk.partition(b"#")[0].strip()) and chunk.endswith(b"\n")
                child.send(chunk)
        self._input_open = False
        child.close_input()

    def echo(self, stream: IO[bytes], answers: bool) -> Echo:
        def write(chunk: bytes) -> None:
            self._unanswered &= not answers
            with contextlib.suppress(OSError):  # our own reader may be gone
                stream.write(chunk)
                stream.flush()

        return write

    def may_wait(self) -> bool:
        if self._katago and self._katago.subcommand == "gtp":  # GTP answers every command
            return self._input_open and not self._unanswered
        return self._input_open and not (self._katago and self._katago.subcommand == "benchmark")


def run(
    argv: Sequence[str], stack_mb: int | None, out: Path, options: Options, progress: Progress, show: Show | None = None
) -> Report:
    if not (program := shutil.which(argv[0])):
        raise InputError(f"There is no program {argv[0]!r} that can be run. Give its path, after `--`.")
    command = Command([str(Path(program).absolute()), *argv[1:]], stack_mb=stack_mb, reports=False)
    katago = KataGoCommand.parse(command.argv)
    with session("run", out, [], options, progress, show) as current:
        report, lab = current.report, current.lab
        lab.open_journal(str(time.time()))  # a program's run is never resumed
        report.ran_on["program"] = Path(program).name
        report.notes.append(f"The command was: {shell_words(argv)}")
        if katago:
            report.next_steps.append(f"To test this net and config: {shell_words(katago.check_command())}")
        _watch(current, command, _Conversation(katago), options)
    return current.report


def _watch(current: Session, command: Command, talk: _Conversation, options: Options) -> None:
    lab, report = current.lab, current.report
    limits = Limits(options.timeout or math.inf, lab.allowance.memory_mb, options.idle or _IDLE_SECONDS)
    echo = talk.echo(sys.stdout.buffer, answers=True), talk.echo(sys.stderr.buffer, answers=False)
    with contextlib.ExitStack() as cleanup:
        child = cleanup.enter_context(Child(command, lab.scratch, echo))
        threading.Thread(target=talk.relay_input, args=(child,), daemon=True).start()
        trial = Trial(
            verdict="timeout", id=1, purpose="The program", settings={"stack_mb": command.stack_mb}, started=time.time()
        )
        try:
            outcome = child.watch(limits, may_wait=talk.may_wait)
            trial = msgspec.structs.replace(trial, **msgspec.structs.asdict(outcome), whole=True)
        finally:  # Ctrl+C keeps the log too
            trial.log = lab.keep_log(trial.id, child.log.text())
            lab.trials.append(trial)
        if trial.verdict in ("hang", "timeout"):
            cleanup.pop_all()
            lab.dumper.take_stuck(child, trial)
    current.conclude(trial)
    if trial.verdict in ("pass", "hang") and current.machine.system.endswith(UNDER_WINE):
        report.warnings.append(
            "Under Wine, a stack overflow can end a program with exit code 0, or leave it idle. Check its output."
        )
    if not report.failure:
        return
    explained = explain_log(child.log.text())
    report.failure.stage = explained.stage or "run"
    if explained.known:
        report.causes.append(f"From its log: {explained.cause}")
        report.next_steps[:0] = [explained.next_step] if "npudoctor check" not in explained.next_step else []
    if trial.verdict == "crash" and options.dumps and trial.kind not in ("silent-exit", "killed"):
        if trial.seconds > _LONGEST_RERUN or len(talk.typed) > _MOST_REPLAYED:
            report.not_tested.append("A dump: it needs a second run, and the first was too long to repeat.")
        else:
            lab.progress.finding("Running it once more, with the same input, under a debugger, for a dump.")
            lab.dumper.take_crash(command, trial, talk.typed)
