"""Does it work on this device? If not: why, and what to do."""

from dataclasses import replace
from pathlib import Path

import msgspec

from npudoctor.diagnosis import conclusions, versions
from npudoctor.diagnosis.advice import verified
from npudoctor.diagnosis.batches import check_batches
from npudoctor.diagnosis.case import Case
from npudoctor.diagnosis.findings import Workaround, in_words
from npudoctor.diagnosis.headroom import check_headroom
from npudoctor.diagnosis.investigation import can_be_investigated, investigate
from npudoctor.diagnosis.known_errors import recognise
from npudoctor.diagnosis.numerics import Accuracy
from npudoctor.diagnosis.planner import Planner
from npudoctor.host.app import differences, nearby_katago
from npudoctor.jobs.request import Request
from npudoctor.jobs.session import Session, Show, session
from npudoctor.models import shapes
from npudoctor.models.feeds import why_not_fed
from npudoctor.models.model import KataGoModel, Model
from npudoctor.progress import Progress
from npudoctor.report.report import Report
from npudoctor.settings import DEFAULT_MODEL, Options, Settings, describe_changes
from npudoctor.text import default_folder, shell_words
from npudoctor.trials.lab import MACHINE_STOPPED
from npudoctor.trials.trial import Plan, Trial

_REPORT_IT = "Please report it, with issue.md and bundle.zip."


def check(
    model: str | Path = DEFAULT_MODEL,
    settings: Settings | Request | None = None,
    *,
    out: str | Path | None = None,
    options: Options | None = None,
    diagnose: bool = True,
    try_versions: bool = False,
    inputs: str | Path | None = None,
    progress: Progress | None = None,
    show: Show | None = None,
) -> Report:
    """Tests `model`, diagnoses a failure, writes the report and the bundle into `out`, and returns the report.

    Raises InputError for a model, setting or folder that cannot be used, and UnavailableError
    for a release that cannot be installed. A missing device is the verdict "unavailable".
    """
    request = settings if isinstance(settings, Request) else Request((settings or Settings()).checked())
    files = [Path(file) for file in (model, inputs) if file]
    folder = Path(out or default_folder(str(model)))
    with session("check", folder, files, options or Options(), progress or Progress(), show) as current:
        current.lab.probes.prepare(request.settings.without_graph())
        _Check(current, current.load(model), request, Path(inputs) if inputs else None).run(diagnose, try_versions)
    return current.report


class _Check:
    def __init__(self, current: Session, model: Model, request: Request, inputs: Path | None) -> None:
        self.session, self.model, self.request = current, model, request
        self.report, self.lab = current.report, current.lab
        self.settings = self._with_batch(request.settings)
        graph = model.graph(self.settings, self.lab.store)
        self.planner = Planner(self.lab, (inputs, graph) if inputs else None)
        self._has_inputs = inputs is not None

    def run(self, diagnose: bool, try_versions: bool) -> None:
        report, request = self.report, self.request
        self.session.begin(self.settings)
        report.warnings += request.warnings
        report.notes += request.notes
        report.not_tested += request.not_tested
        trial, self.settings = self.session.first_trial(self.settings, self._plan)
        if self._inputs_are_at_fault(trial):
            trial = self.lab.run(
                replace(self._plan(self.settings, "The whole model, compiled only"), feeds=(), judge=None)
            )
            diagnose = diagnose and trial.failed
        self._announce(trial)
        if request.other and trial.verdict != "unavailable":
            trial = self._compare_apps(trial)
        if trial.verdict == "unavailable":
            report.next_steps += [match.next_step for match in recognise(trial.reason)[:1] if self.settings.offline]
            return
        self._say_what_was_left(trial)
        if trial.passed and diagnose and not self._has_inputs:
            trial, self.settings = check_batches(self.planner, self.model, self.settings, report) or (
                trial,
                self.settings,
            )
        if trial.failed:
            self._after_failure(trial, diagnose, try_versions)
        else:
            self._after_pass(diagnose, try_versions)

    def _with_batch(self, settings: Settings) -> Settings:
        return settings.changed({"batch": settings.batch or 1}) if isinstance(self.model, KataGoModel) else settings

    def _plan(self, settings: Settings, purpose: str = "The whole model") -> Plan:
        return self.planner.whole(self.model.graph(settings, self.lab.store), settings, purpose)

    def _inputs_are_at_fault(self, trial: Trial) -> bool:
        """A healthy model may not take the sizes or values that it was given."""
        if (trial.kind, trial.stage) != ("error", "infer"):
            return False
        plan = self._plan(self.settings)
        assert plan.graph
        reference = self.planner.reference(plan.graph, self.settings, list(plan.feeds))
        if not isinstance(reference, Trial) or (reference.kind, reference.stage) != ("error", "infer"):
            return False
        self.report.warnings.append(
            "Inference was not tested: the CPU cannot run the model on these inputs either. "
            f"Give ones that fit, with --shape or --inputs. It said: {reference.reason}"
        )
        return True

    def _announce(self, trial: Trial) -> None:
        self.session.conclude(trial)
        if "accuracy" in trial.info:
            self.report.accuracy = msgspec.convert(trial.info["accuracy"], Accuracy)
        passed = "The model compiles." if trial.stage == "compile" else "The model compiles and infers."
        self.lab.progress.finding(passed if trial.passed else in_words(trial))

    def _compare_apps(self, first: Trial) -> Trial:
        """Goes on with the build that fails."""
        other, app = self.request.other, self.request.app
        assert other and other.app and app
        settings = self._with_batch(other.settings)
        second = self.lab.run(self._plan(settings, "The whole model, as in the second --app"))
        differing = "; ".join(differences(app, other.app)) or "nothing in their runtime libraries"
        self.report.causes.append(
            f"The first build: {first.verdict}; the second: {second.verdict}. What differs: {differing}."
        )
        runs = [(first, self.settings, app), (second, settings, other.app)]
        (trial, self.settings, _), (good, good_settings, good_app) = sorted(runs, key=lambda run: not run[0].failed)
        if trial.failed and good.passed:
            summary = f"Use the build in {good_app.folder}, whose OpenVINO {good_app.openvino} passes"
            found = Workaround(summary=summary, route="release", settings={"openvino": good_app.openvino})
            self.report.workarounds.append(verified(found, good, good_settings))
        self.session.focus_on(trial, self.settings)
        return trial

    def _say_what_was_left(self, trial: Trial) -> None:
        report, settings = self.report, self.settings
        graph = self.model.draft(settings).proto.graph
        if settings.offline:
            report.not_tested.append("Loading and inference: an offline compile uses no device, driver or firmware.")
        elif reason := why_not_fed(graph, settings):
            report.not_tested.append(f"Loading and inference: {reason}.")
        elif shapes.open_dimensions(graph) and not self._has_inputs:
            chosen = describe_changes(shapes.concrete_shapes(graph, settings))
            report.notes.append(f"Dynamic dimensions were given sizes to infer with: {chosen}. --shape sets others.")
        if "not_compared" in trial.info:
            report.not_tested.append(f"Whether the outputs are right: {trial.info['not_compared']}.")

    def _after_pass(self, diagnose: bool, try_versions: bool) -> None:
        report = self.report
        if not self.request.app and "openvino" in report.ran_on:
            katago = nearby_katago(list(self.model.files)) if isinstance(self.model, KataGoModel) else None
            how = (
                f"Found {katago}: add {shell_words(['--app', str(katago)])}"
                if katago
                else "To test that, add --app PROGRAM"
            )
            report.not_tested.append(
                f"Your own program's OpenVINO, which may not be this one ({report.ran_on['openvino']}). "
                f"{how}, or --try-versions."
            )
        if diagnose:
            check_headroom(self.planner, self.model, self.settings, report)
        if try_versions:
            versions.try_older_releases(
                self.planner, self.model.graph(self.settings, self.lab.store), self.settings, report
            )

    def _after_failure(self, trial: Trial, diagnose: bool, try_versions: bool) -> None:
        report = self.report
        self.session.conclude(trial)
        assert report.failure
        case = Case(self.model, self.settings, trial, self.planner, report)
        if trial.verdict == "timeout":
            report.next_steps.append(
                f"Slow is not stuck: give it longer with --timeout {4 * trial.seconds:.0f} --budget "
                f"{12 * trial.seconds:.0f}."
            )
        elif trial.kind == MACHINE_STOPPED:
            report.next_steps.append("The same command, once more, repeats that trial.")
        elif trial.verdict == "out-of-memory":
            report.next_steps.append("Close other programs; --memory sets npudoctor's own cap.")
        if_none_found = "Without --no-diagnose, npudoctor looks for the cause and a workaround."
        if diagnose:
            if_none_found = f"No workaround was looked for. {_REPORT_IT}"
        try:
            if diagnose and can_be_investigated(case):
                if_none_found = "The search for a workaround was cut short."
                investigate(case, try_versions)
                if_none_found = f"No workaround was found. {_REPORT_IT}"
                if trial.verdict == "wrong-result" or any(
                    w.settings.get("scale8") is False for w in report.workarounds
                ):
                    check_headroom(self.planner, self.model, self.settings, report)
        finally:
            report.failure.owner = conclusions.owner(report, self.settings)
            if not report.workarounds:
                known = recognise("\n".join(trial.lines))
                report.next_steps += [m.next_step for m in known[:1] if "npudoctor check" not in m.next_step]
                report.next_steps.append(if_none_found)
            if not try_versions and "openvino" in report.ran_on:
                report.next_steps.append("--try-versions finds the OpenVINO releases that work; it downloads them.")
