"""What every job that runs trials shares: the folder, the lab, and a report that gets written whatever happens."""

import contextlib
import errno
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from npudoctor import __version__
from npudoctor.diagnosis import advice
from npudoctor.diagnosis.findings import Failure
from npudoctor.diagnosis.known_errors import recognise
from npudoctor.errors import InputError, UnavailableError
from npudoctor.host import checks
from npudoctor.host.event_parsing import tie_to_trials
from npudoctor.host.events import system_events
from npudoctor.host.facts import UNDER_WINE
from npudoctor.models.loading import load_model
from npudoctor.models.model import KataGoModel, Model
from npudoctor.progress import Progress
from npudoctor.report import folder
from npudoctor.report.bundle import DUMP_NOTICE
from npudoctor.report.report import ModelFacts, Report
from npudoctor.settings import CPU_PROVIDER, Options, Settings
from npudoctor.supervisor.scratch import Scratch
from npudoctor.trials import releases
from npudoctor.trials.lab import Lab, OutOfTime
from npudoctor.trials.trial import Plan, Trial

Show = Callable[[Report], None]  # gets the report as soon as its verdict and advice are final


class Session:
    def __init__(self, command: str, lab: Lab) -> None:
        self.lab = lab
        self.machine = checks.inspect()
        created = datetime.now(UTC).isoformat(timespec="seconds")
        self.report = Report(tool=f"npudoctor {__version__}", command=command, created=created)
        self._for_player = False

    def load(self, source: str | Path) -> Model:
        model = load_model(source, self.lab.progress)
        self.report.models.append(ModelFacts(model.name, model.description, model.sha256))
        self._for_player = isinstance(model, KataGoModel)
        return model

    def begin(self, settings: Settings, *identity: object) -> None:
        """Opens the journal. A run resumes only if the models, runtimes, driver and tool are the same."""
        report = self.report
        self._note_settings(settings)
        limits = self.lab.allowance.options  # a larger budget or reset cap changes no trial's result
        same = [report.tool, report.command, report.models, settings, report.packages, self.machine.driver, identity]
        same += [limits.timeout, limits.idle, limits.memory_mb]
        journal = self.lab.open_journal(msgspec.json.encode(same).decode())
        if journal.resumed and (journal.finished or journal.suspects):
            self.lab.progress.finding(f"Resuming an unfinished run: {len(journal.finished)} trials need no repeat.")
        for suspect in journal.suspects.values():
            how = "was interrupted" if journal.stopped_by_user else "stopped dead, as in a freeze,"
            report.warnings.append(
                f"The last run {how} during trial {suspect.id} ({suspect.purpose}), which is the suspect."
            )

    def first_trial(self, settings: Settings, plan_for: Callable[[Settings], Plan]) -> tuple[Trial, Settings]:
        """On the CPU, ONNX Runtime's own provider stands in, openly, if none was named and OpenVINO's declines."""
        trial = self.lab.run(plan_for(settings))
        unnamed = settings.runtime == "onnxruntime" and not (settings.provider or releases.requirements(settings))
        if unnamed and settings.device == "CPU" and "provider-declined" in [m.name for m in recognise(trial.reason)]:
            warning = (
                f"The OpenVINO provider did not take the model ({trial.reason[-150:]}), so ONNX Runtime's own "
                "CPU provider ran it. --provider OpenVINOExecutionProvider makes that a failure."
            )
            self.report.warnings += [warning] * (warning not in self.report.warnings)
            settings = settings.changed({"provider": CPU_PROVIDER})
            trial = self.lab.run(plan_for(settings))
        self._note_runtime(trial, settings)
        return trial, settings

    def focus_on(self, trial: Trial, settings: Settings) -> None:
        """Of several set-ups, the report and the bundle describe the one that failed."""
        self.report.ran_on.clear()
        self._note_settings(settings)
        self._note_runtime(trial, settings)

    def conclude(self, trial: Trial) -> None:
        self.report.verdict = trial.verdict
        self.report.failure = None if trial.passed else Failure.of(trial, trial.id)

    def complete(self) -> None:
        """Adds what surrounds the trials."""
        report = self.report
        report.trials = sorted(self.lab.trials, key=lambda trial: trial.id)
        report.workarounds = advice.ranked(report.workarounds, self._for_player)
        settings = Settings().changed(report.settings)
        report.environment = checks.machine_checks(self.machine, releases.openvino_release(settings))
        report.variables = checks.relevant_variables()
        if report.verdict == "unavailable" and settings.device.startswith("NPU") and not settings.offline:
            report.causes += [f"{c.name}: {c.detail}. {c.fix}." for c in report.environment if c.status == "failed"]
            report.next_steps.append(
                "`npudoctor env` checks the whole set-up. With no NPU, "
                "--platform lunar-lake compiles offline, on Windows or under Wine."
            )
        fault = report.failure and report.failure.kind == "access-violation"
        if fault and settings.runtime == "onnxruntime" and self.machine.system.endswith(UNDER_WINE):
            report.warnings.append(
                "Under Wine, even a plain error in ONNX Runtime ends as an access violation. Try --runtime openvino."
            )
        if report.trials and (settings.uses_hardware or report.failure) and report.verdict != "unavailable":
            events = system_events(min(trial.started for trial in report.trials))
            spans = [(t.id, t.started, t.started + t.seconds, t.failed) for t in report.trials]
            report.events = tie_to_trials(events or [], spans)
            if events is None and settings.uses_hardware:
                report.notes.append("The system's event log could not be read by this user.")

    def write(self, with_dumps: bool) -> None:
        report, progress = self.report, self.lab.progress
        if with_dumps:
            with progress.task("Taking dumps"):
                report.dumps = self.lab.dumps()
        for dump in report.dumps:
            if report.failure and dump.signature == report.failure.signature and dump.library:
                report.failure.library, report.failure.kind = dump.library, dump.kind or report.failure.kind
                progress.finding(f"The {report.failure.kind} is in {dump.library}.")
        left_out = folder.write_views(self.lab.out, report)
        progress.finding(f"Report: {self.lab.out / 'report.html'}")
        if report.failure and report.verdict != "unavailable":
            progress.finding(
                f"For a bug report, paste issue.md and attach {folder.BUNDLE}, from that folder. Nothing was uploaded."
            )
            if (found := report.reproducer) and not (found.synthetic_weights or found.withheld):
                progress.finding("The reproducer in the bundle has a part of the model's own weights.")
            for what in left_out[:3]:
                progress.finding(f"The bundle leaves out {what}.")
        if any(dump.path for dump in report.dumps):
            progress.finding(f"{DUMP_NOTICE} {folder.BUNDLE_WITHOUT_DUMPS} has none.")

    def _note_settings(self, settings: Settings) -> None:
        self.report.settings, self.report.ran_on["target"] = settings.flat(), settings.target
        self.report.packages = " ".join(releases.packages(settings))

    def _note_runtime(self, trial: Trial, settings: Settings) -> None:
        info, ran_on = trial.info, self.report.ran_on
        if settings.runtime == "onnxruntime" and "onnxruntime" in info:
            ran_on["onnxruntime"] = f"ONNX Runtime {info['onnxruntime']} with {info['provider']}"
        if release := info.get("openvino", "").split("-")[0] or releases.openvino_release(settings):
            ran_on["openvino"] = f"OpenVINO {release}"
        if "FULL_DEVICE_NAME" in info:
            ran_on["device"] = info["FULL_DEVICE_NAME"].strip()
        if settings.device.startswith("NPU") and trial.verdict != "unavailable" and "compile" in dict(trial.stages):
            asked = settings.properties.get("NPU_COMPILER_TYPE", "PLUGIN" if settings.offline else "default")
            ran_on["compiler"] = f"{info.get('NPU_COMPILER_TYPE', asked)} compiler"
        if "NPU_DRIVER_VERSION" in info:
            ran_on["driver"] = f"driver {info['NPU_DRIVER_VERSION']}"
        if "INFERENCE_PRECISION_HINT" in info:
            ran_on["precision"] = info["INFERENCE_PRECISION_HINT"]


@contextlib.contextmanager
def session(
    command: str, out: Path, inputs: Sequence[Path], options: Options, progress: Progress, show: Show | None
) -> Iterator[Session]:
    """A spent budget, a device that stops, Ctrl+C and a fault of our own all end in the report so far."""
    is_new = not out.exists()
    folder.claim(out, inputs)
    try:
        with Scratch() as scratch, contextlib.closing(Lab(out, scratch, options, progress)) as lab:
            current = Session(command, lab)
            try:
                yield from _to_the_end(current, show)
            except KeyboardInterrupt:
                _cut_short(current, show, "The run was interrupted. The same command goes on from here.")
                raise
            except Exception as error:
                if current.report.failure and not isinstance(error, OSError):
                    _cut_short(current, show, f"npudoctor itself failed, so this is the report so far: {error!r}")
                raise
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise InputError(f"The disk is full. Free some space, or point --out and {_TEMP} at another disk.") from None
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                out.rmdir()  # only if nothing came of the run


_TEMP = "TEMP (TMPDIR on Linux)"


def _to_the_end(current: Session, show: Show | None) -> Iterator[Session]:
    report, lab, resumable = current.report, current.lab, False
    try:
        yield current
    except OutOfTime:
        report.not_tested.append("The rest: the run's time was up. A larger --budget goes further.")
    except UnavailableError as error:
        if not lab.journal:
            raise
        resumable = True
        report.warnings.append(str(error))
        if not report.failure:
            report.verdict = "unavailable"
    current.complete()
    if show:
        show(report)
    current.write(with_dumps=not resumable)
    if lab.journal:
        lab.journal.close(interrupted=resumable)


def _cut_short(current: Session, show: Show | None, why: str) -> None:
    current.lab.close()
    if journal := current.lab.journal:
        was_shown = bool(current.report.environment)
        current.report.interrupted = True
        current.report.next_steps.append(why)
        journal.close(interrupted=True)
        if not was_shown:
            current.complete()
            if show:
                show(current.report)
        current.write(with_dumps=False)
