"""One run of one command. It sees that a report is written, whatever happens."""

import contextlib
import errno
import hashlib
import json
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from npudoctor import __version__
from npudoctor.core.evidence import Evidence
from npudoctor.core.family import Model
from npudoctor.core.installer import Installer
from npudoctor.core.options import Options
from npudoctor.core.run_facts import (
    Baseline,
    CutShort,
    EventsUnreadable,
    Loaded,
    OutOfBudget,
    Requested,
    Stopped,
    Suspect,
    Tallied,
)
from npudoctor.core.run_files import RunFiles
from npudoctor.core.setups import Setup
from npudoctor.core.strategy import Goal, Strategy
from npudoctor.core.toolchain import Inspector
from npudoctor.errors import InputError, UnavailableError
from npudoctor.families.loading import load_model
from npudoctor.graph.store import Store
from npudoctor.host.event_parsing import Event, tie_to_trials
from npudoctor.host.events import system_events
from npudoctor.host.facts import Hardware
from npudoctor.host.machine import machine_checks, relevant_variables
from npudoctor.host.processor import ask_about_processor
from npudoctor.host.sleep import staying_awake
from npudoctor.jobs.narration import narrate, tell_what_was_written
from npudoctor.jobs.output_files import guard_output, move_aside
from npudoctor.numerics.referee import Referee
from npudoctor.progress import Progress
from npudoctor.report import folder
from npudoctor.report.assembly import Surroundings, build_report, with_dumps
from npudoctor.report.bundle import with_withheld
from npudoctor.report.folder_lock import locked
from npudoctor.report.report import Report
from npudoctor.search.baseline import require_readable
from npudoctor.search.case import Case
from npudoctor.search.engine import Engine
from npudoctor.strategies import STRATEGIES
from npudoctor.supervisor.scratch import Scratch
from npudoctor.toolchains.witnesses import WITNESSES
from npudoctor.trials.budget import OutOfTime
from npudoctor.trials.cache import TrialCache
from npudoctor.trials.journal import Journal
from npudoctor.trials.lab import Lab
from npudoctor.trials.witness import SupervisedWitness

Show = Callable[[Report], None]  # gets the report as soon as its verdict and advice are final


class Session:
    """A job adds to `evidence`. Only the session turns that into a report."""

    def __init__(self, command: str, out: Path, scratch: Scratch, options: Options, progress: Progress) -> None:
        store = Store(scratch.folder, progress)
        self.lab, self.files, self.progress = Lab(out, scratch, store, options, progress), RunFiles(out), progress
        self.evidence = Evidence(lambda fact: narrate(fact, progress, command == "check"))
        self._referee = Referee(store, [SupervisedWitness(self.lab, about) for about in WITNESSES], options.tolerance)
        self._command, self._options = command, options
        self._created = datetime.now(UTC).isoformat(timespec="seconds")
        self._journal: Journal | None = None
        self._report: Report | None = None
        self._has_own_inputs = False

    def load(self, source: str | Path) -> Model:
        model = load_model(source, self.progress)
        self.files.declare(model.files)
        if not self._journal:  # only now are its weight files known
            folder.claim(self.files.out, self.files)
        self.evidence.add(Loaded(model))
        return model

    def case(self, model: Model, setup: Setup, inputs: Sequence[Path] = ()) -> Case:
        """Raises InputError if the model or the inputs do not suit the setup."""
        case = Case(self.lab, self._referee, WITNESSES[0].target, self.evidence, model, setup.variant, inputs)
        require_readable(case, setup)
        self._has_own_inputs |= case.has_own_inputs
        return case

    def engine(self, case: Case, goal: Goal, strategies: Sequence[Strategy] = STRATEGIES) -> Engine:
        return Engine(case, strategies, goal, self.files, self.progress)

    def begin(self, setup: Setup, *identity: object) -> None:
        """Opens the journal. A run resumes only if the models, runtimes, driver and tool are the same."""
        target, limits = setup.target, self._options
        self.evidence.add(Requested(setup))
        models = [(found.model.name, found.model.sha256) for found in self.evidence.of(Loaded)]
        stack = Installer.of(target).pip_packages(target), Inspector.of(target).hardware(target).driver
        # A larger budget or reset cap changes no trial's result.
        judging = limits.timeout, limits.idle, limits.memory_mb, limits.tolerance
        same = [__version__, self._command, models, setup.flat(), stack, judging, identity]
        digest = hashlib.sha256(
            json.dumps(msgspec.to_builtins(same)).encode()
        ).hexdigest()  # a command may hold a secret
        self._journal = journal = Journal(self.files.out, digest)
        folder.remove_earlier_run(self.files.out, self.files, models, journal.resumed)
        self.lab.resume(journal)
        # A smoke test is of the machine as it is now.
        if limits.remember and target.reach != "run" and self._command != "smoke":
            self.lab.remember(TrialCache(keeps_outputs=not self._has_own_inputs))
        if journal.resumed and (journal.finished or journal.suspects):
            self.progress.finding(f"Resuming an unfinished run: {len(journal.finished)} trials need no repeat.")
        for trial in journal.suspects.values():
            self.evidence.add(Suspect(trial, journal.stopped_by_user))

    def take_over(self, path: Path, case: Case, setup: Setup) -> None:
        """From here on, the names after -o hold this run's result or nothing."""
        suffix = case.graph(setup.variant).format.suffix
        guard_output(path, case.model.files, suffix)
        if moved := move_aside(path, suffix, self.files):
            self.evidence.add(moved)

    def carry_out(self, job: Callable[["Session"], None], show: Show | None) -> Report:
        """A spent budget, a device that stops, Ctrl+C and a bug of our own all end in the report so far."""
        try:
            resumable = self._run(job)
            report = self._show(show)
            if not resumable and not report.fixed:  # a dump can take minutes, and the model runs now
                with self.progress.task("Taking dumps"):
                    report = with_dumps(report, self.lab.dumps())
            return self._write(report, resumable)
        except KeyboardInterrupt:
            self._cut_short(show, None)
            raise
        except (InputError, UnavailableError, OSError):
            if self._journal:
                self._journal.close(interrupted=False)
            raise
        except Exception as error:
            self._cut_short(show, error)
            raise

    def _run(self, job: Callable[["Session"], None]) -> bool:
        """Returns whether the job stopped at something that the same command can go on from."""
        try:
            job(self)
        except OutOfTime:
            self.evidence.add(OutOfBudget())
        except UnavailableError as error:
            if not self._journal:
                raise
            self.evidence.add(Stopped(error))
            if not any(baseline.trial.failed for baseline in self.evidence.of(Baseline)):
                self.evidence.add(Tallied("unavailable"))
            return True
        return False

    def _cut_short(self, show: Show | None, bug: Exception | None) -> None:
        if self._journal:  # first, as the system may not wait for the rest
            self._journal.close(interrupted=True)
        self.lab.close()
        if not self._journal:
            return
        self.evidence.add(CutShort(bug))
        report = self._show(None if self._report else show)
        self._write(report, resumable=True)

    def _show(self, show: Show | None) -> Report:
        evidence = self.evidence
        subject = evidence.last(Baseline) or evidence.last(Requested)
        assert subject
        target = subject.setup.target
        hardware = Inspector.of(target).hardware(target)
        around = Surroundings(
            tool=f"npudoctor {__version__}",
            command=self._command,
            created=self._created,
            trials=self.lab.trials,
            environment=[*machine_checks(), *hardware.checks],
            variables=relevant_variables(hardware),
            events=self._events(hardware, target.uses_hardware),
            packages=Installer.of(target).pip_packages(target),
            strict=self._options.strict,
        )
        self._report = with_withheld(self.files.out, build_report(evidence, around))
        if self._report.failure:
            ask_about_processor()
        if show:
            show(self._report)
        return self._report

    def _events(self, hardware: Hardware, uses_hardware: bool) -> list[Event]:
        trials = [trial for trial in self.lab.trials if trial.verdict != "unavailable"]
        if not trials or not (uses_hardware or any(trial.failed and trial.whole for trial in trials)):
            return []
        events = system_events(min(trial.started for trial in trials), hardware)
        if events is None and uses_hardware:
            self.evidence.add(EventsUnreadable())
        return tie_to_trials(events or [], [(t.id, t.started, t.started + t.seconds, t.failed) for t in trials])

    def _write(self, report: Report, resumable: bool) -> Report:
        if report.failure:  # for the bundle; the verdict has been shown by now
            lines = [*report.environment, ask_about_processor().result()]
            report = msgspec.structs.replace(report, environment=lines)
        self.files.note(self.files.out / dump.path for dump in report.dumps if dump.path)
        left_out = folder.write_views(self.files.out, report)
        if self._journal:
            self._journal.close(interrupted=resumable)
        tell_what_was_written(report, self.files.out, left_out, self.progress)
        return report


def run_session(
    command: str,
    out: Path,
    inputs: Sequence[Path],
    options: Options,
    progress: Progress,
    show: Show | None,
    job: Callable[[Session], None],
    outputs: Sequence[Path] = (),
) -> Report:
    """Runs the job, writes the output folder, and returns the report.

    `outputs` are the files that the user named for it. `inputs`, and the files of each model, are never overwritten.
    """
    is_new = not out.exists()
    try:
        # The user's own program may run for ever, and has its own ways with sleep.
        with locked(out), Scratch() as scratch, contextlib.nullcontext() if command == "run" else staying_awake():
            session = Session(command, out, scratch, options, progress)
            with contextlib.closing(session.lab):
                session.files.declare(inputs, outputs)
                folder.claim(out, session.files)
                return session.carry_out(job, show)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(
            f"The disk is full{f', at {error.filename}' if error.filename else ''}. "
            "Free some space, or point -o, --out and TEMP (TMPDIR on Linux) at another disk."
        ) from None
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                out.rmdir()  # only if nothing came of the run
