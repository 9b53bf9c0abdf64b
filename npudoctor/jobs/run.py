"""What happens to the user's own program when it dies or hangs?"""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from npudoctor.core.options import Options
from npudoctor.core.run_facts import Baseline, ProgramRan
from npudoctor.core.setups import Setup
from npudoctor.core.target import Target
from npudoctor.errors import InputError
from npudoctor.families.registry import FAMILIES
from npudoctor.host.machine import this_machine
from npudoctor.jobs.explain import explain_text
from npudoctor.jobs.session import Session, Show, run_session
from npudoctor.progress import Progress
from npudoctor.report.report import Report
from npudoctor.settings import Configured
from npudoctor.supervisor.conversation import Conversation
from npudoctor.supervisor.redaction import without_secrets
from npudoctor.toolchains.command import Program
from npudoctor.trials.order import Order
from npudoctor.trials.runner import can_rerun


def run(
    argv: Sequence[str], stack_mb: int | None, out: Path, options: Options, progress: Progress, show: Show | None = None
) -> Report:
    if not (program := shutil.which(argv[0])):
        raise InputError(f"There is no program {argv[0]!r} that can be run. Give its path, after `--`.")
    words = [str(Path(program).absolute()), *argv[1:]]
    setup = Setup(Target(Program(words, Path(program).name), "CPU"), stack_mb=stack_mb)
    known = (family.invocation(words) for family in FAMILIES if isinstance(family, Configured))
    engine = next(filter(None, known), None)
    talk = Conversation(owes_answers=engine.owes_answers, never_waits=engine.never_waits) if engine else Conversation()

    def job(session: Session) -> None:
        order = Order(None, setup, "The program", whole=True, conversation=talk)
        session.begin(setup, time.time())  # a program's run is never resumed
        trial = session.lab.run(order).trial
        session.evidence.add(Baseline(None, setup, trial))
        explained = explain_text((out / str(trial.log)).read_text(encoding="utf-8")) if trial.failed else None
        is_too_long = trial.verdict == "crash" and options.dumps and not can_rerun(order, trial)
        shown, check = without_secrets(argv), engine.check if engine else ()
        session.evidence.add(ProgramRan(shown, trial, this_machine().under_wine, is_too_long, explained, check))

    return run_session("run", out, [*map(Path, words)], options, progress, show, job)
