"""What happens to the user's own program when it dies or hangs?"""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from npudoctor.core.options import Options
from npudoctor.core.setups import Setup
from npudoctor.core.target import Target
from npudoctor.errors import InputError
from npudoctor.families.registry import FAMILIES
from npudoctor.host.machine import this_machine
from npudoctor.jobs.explain import explain_text
from npudoctor.jobs.session import Session, Show, run_session
from npudoctor.progress import Progress
from npudoctor.report.report import Report
from npudoctor.search.bench import Bench
from npudoctor.search.evidence import Baseline, StageReached
from npudoctor.settings import Configured
from npudoctor.supervisor.conversation import Conversation, about_children
from npudoctor.supervisor.redaction import without_secrets
from npudoctor.text import shell_words
from npudoctor.toolchains.command import Program
from npudoctor.trials.runner import can_rerun
from npudoctor.trials.trial import Plan, Trial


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
        bench, plan = session.bench, Plan(None, setup, "The program", whole=True, conversation=talk)
        session.begin(setup, time.time())  # a program's run is never resumed
        bench.remark("notes", f"The command was: {shell_words(without_secrets(argv))}")
        trial = bench.lab.run(plan).trial
        bench.evidence.add(Baseline(None, setup, trial))
        bench.remark("warnings", *about_children(trial))
        if trial.verdict in ("pass", "hang") and this_machine().under_wine:
            warning = "Under Wine, a stack overflow can end a program with exit code 0, or leave it idle."
            bench.remark("warnings", f"{warning} Check its output.")
        if trial.failed:
            _read_its_log(bench, trial)
        if trial.verdict == "crash" and options.dumps and not can_rerun(plan, trial):
            bench.remark("not_tested", "A dump: it needs a second run, and the first was too long to repeat.")
        if engine:
            bench.remark("next_steps", f"To test this net and config: {shell_words(engine.check)}")

    return run_session("run", out, [*map(Path, words)], options, progress, show, job)


def _read_its_log(bench: Bench, trial: Trial) -> None:
    explained = explain_text((bench.out / str(trial.log)).read_text(encoding="utf-8"))
    bench.evidence.add(StageReached(explained.stage or "run"))
    if explained.known:
        origin = "A guess from its log" if explained.is_guess and not explained.possible_kinds else "From its log"
        bench.remark("causes", f"{origin}: {explained.cause}")
        if not explained.runs_check:
            bench.remark("next_steps", explained.next_step)
