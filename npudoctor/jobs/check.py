"""Does it work on this device? If not: why, and what to do."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from npudoctor.core.family import Audience, Model
from npudoctor.core.installer import Installer
from npudoctor.core.options import Options
from npudoctor.core.records import Releases, Result, result_of
from npudoctor.core.remedies import SetRelease
from npudoctor.core.run_facts import (
    Baseline,
    BuildsCompared,
    ConfigCopied,
    Implied,
    NotDiagnosed,
    OlderReleaseFails,
    OtherBuildPasses,
    OwnReleaseNotTested,
    ReleasesNotTried,
    ReleasesTried,
    ReleasesUnknown,
    SizedFileWritten,
    StackRefused,
)
from npudoctor.core.setups import Setup
from npudoctor.core.strategy import Goal
from npudoctor.defaults import DEFAULT_MODEL
from npudoctor.errors import UnavailableError
from npudoctor.files import write_whole
from npudoctor.graph.formats import ONNX
from npudoctor.jobs.output_files import files_of
from npudoctor.jobs.session import Session, Show, run_session
from npudoctor.progress import Progress
from npudoctor.report.conclusions.workarounds import workarounds
from npudoctor.report.report import Report
from npudoctor.search import baseline as first
from npudoctor.search.case import Case
from npudoctor.search.inquiry import Inquiry
from npudoctor.search.measuring import look_inside, measure_headroom
from npudoctor.search.shipping import Shipper
from npudoctor.search.state import after_a_run_of_steps, can_be_diagnosed
from npudoctor.search.verifier import is_beyond_luck
from npudoctor.serving.obstacles import Unservable
from npudoctor.settings import Request, Settings, setup_of, validated
from npudoctor.strategies.releases import releases_around
from npudoctor.text import as_unicode, default_folder

Inputs = str | Path | Sequence[str | Path] | None  # files and folders of feeds
_RECENT_RELEASES = 6


def check(
    model: str | Path = DEFAULT_MODEL,
    settings: Settings | Request | None = None,
    *,
    out: str | Path | None = None,
    options: Options | None = None,
    diagnose: bool = True,
    try_versions: bool = False,
    inputs: Inputs = None,
    progress: Progress | None = None,
    show: Show | None = None,
) -> Report:
    """Tests `model`, diagnoses a failure, writes the report and the bundle into `out`, and returns the report.

    Raises InputError for a model, setting or folder that cannot be used, and UnavailableError
    for a release that cannot be installed. A missing device is the verdict "unavailable".
    """
    request = as_request(settings)

    def job(session: Session) -> None:
        case, setup = open_case(session, model, request, inputs)
        baseline = take_baseline(case, setup, will_diagnose=diagnose)
        if baseline.trial.verdict == "unavailable":
            return
        if request.other:
            baseline = _compare_builds(session, case, baseline, request)
        if baseline.trial.passed and diagnose and (failing := first.other_batches(case, baseline.setup)):
            case.evidence.add(baseline := failing)
        if baseline.trial.passed:
            _after_pass(session, case, baseline.setup, request, diagnose, try_versions)
        else:
            try:
                _after_failure(session, case, baseline, diagnose, try_versions)
            finally:  # the time may run out after a workaround is found
                _copy_config(session, case, request)

    files = [Path(model), *input_paths(inputs), *files_of(request)]
    folder = Path(out or default_folder(str(model)))
    return run_session("check", folder, files, options or Options(), progress or Progress(), show, job)


def input_paths(inputs: Inputs) -> list[Path]:
    return [Path(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs or ()) if path]


def as_request(settings: Settings | Request | None) -> Request:
    return settings if isinstance(settings, Request) else Request(validated(settings or Settings()))


def open_case(session: Session, source: str | Path, request: Request, inputs: Inputs) -> tuple[Case, Setup]:
    """Loads the model while its first probe starts, and begins the session."""
    try:
        session.lab.prepare(request.setup())
    except UnavailableError:  # if only the program's stack is the trouble, the check goes on without it
        session.lab.prepare(setup_of(request.settings))
    model = session.load(source)
    setup = _setup_for(model, request)
    case = session.case(model, setup, input_paths(inputs))
    session.begin(setup)
    session.evidence.add(Implied(request.warnings, request.notes, request.not_tested))
    return case, setup


def take_baseline(case: Case, setup: Setup, will_diagnose: bool) -> Baseline:
    first.inspect_model(case, setup)
    if setup.variant.spans and case.graph(setup.variant).format is ONNX:
        with contextlib.suppress(Unservable):
            case.planner(setup.variant)  # which refuses a size that the graph does not allow, before any compile
    baseline = first.first_trial(case, setup, diagnosis="possible" if will_diagnose else "none")
    if baseline.trial.verdict == "unavailable" and setup.program and setup.program.stack_mb:
        baseline = _with_default_stack(case, baseline)
    if baseline.trial.passed:
        baseline = replace(baseline, trial=after_a_run_of_steps(case, baseline.setup, baseline.trial))
    case.evidence.add(baseline)
    if baseline.trial.verdict != "unavailable":
        first.note_what_is_left(case, baseline.setup)
    return baseline


def _setup_for(model: Model, request: Request) -> Setup:
    setup = request.setup()
    program = setup.program if Audience.of(model).program_runs_on(setup.target) else None
    return replace(setup, variant=model.with_defaults(setup.variant), program=program)


def _with_default_stack(case: Case, refused: Baseline) -> Baseline:
    """Some machines let no trial have the program's stack, and that must not end the check."""
    setup = refused.setup
    if not (setup.program and setup.stack_mb) or setup.stack_mb != setup.program.stack_mb:
        return refused
    plain = first.first_trial(case, replace(setup, stack_mb=None, program=replace(setup.program, stack_mb=None)))
    if plain.trial.verdict != "unavailable":
        case.evidence.add(StackRefused(setup.stack_mb, refused.trial))
    return plain


def _compare_builds(session: Session, case: Case, ours: Baseline, request: Request) -> Baseline:
    """Goes on with the build that fails."""
    other = request.other
    assert other
    setup = _setup_for(case.model, other)
    if not ours.setup.stack_mb:  # both get the default, so that they can be compared
        setup = replace(setup, stack_mb=None)
    theirs = Baseline(case.model, setup, case.run(case.whole(setup, "The whole model, as in the second --app")))
    case.evidence.add(BuildsCompared(ours.trial.verdict, theirs.trial.verdict, request.differences))
    (bad, _), (good, folder) = sorted(
        [(ours, request.app), (theirs, other.app)], key=lambda run: not run[0].trial.failed
    )
    if bad is not ours:
        case.evidence.add(bad)
    if bad.trial.failed and good.trial.passed:
        target = good.setup.target
        release = SetRelease(target, Installer.of(target).release(target) or "")
        verified = is_beyond_luck(Inquiry(case, bad.as_fault(), session.files), good.setup, f"Again: {release.name}")
        case.evidence.add(OtherBuildPasses(str(folder), release, good.trial, verified))
    return bad


def _after_pass(
    session: Session, case: Case, setup: Setup, request: Request, diagnose: bool, try_versions: bool
) -> None:
    target, installer = setup.target, Installer.of(setup.target)
    if not request.app and installer.is_found_in_apps and (release := installer.release(target)):
        case.evidence.add(OwnReleaseNotTested(SetRelease(target, release), Audience.of(case.model).program_nearby()))
    if diagnose:
        if file := Shipper(case, session.files, session.progress).write(setup).file:
            case.evidence.add(SizedFileWritten(file))
        case.choose_sizes(setup.variant)
        measure_headroom(case, setup.variant)
    if try_versions:
        _try_older_releases(case, setup)


def _try_older_releases(case: Case, setup: Setup) -> None:
    """Tries those that the user's own program probably carries."""
    if isinstance(known := releases_around(setup.target), ReleasesUnknown):
        case.evidence.add(known)
        return
    current, older, _ = known
    tried: dict[str, Result] = {current: "passes"}
    releases = [SetRelease(setup.target, name) for name in older[:_RECENT_RELEASES]]
    trials = case.run_all(case.whole(release.apply(setup), release.name) for release in releases)
    for release, trial in zip(releases, trials, strict=True):
        tried[release.version] = "different" if trial.failed else result_of(trial, trial)
        if trial.failed:
            case.evidence.add(OlderReleaseFails(release, trial))
    case.evidence.add(ReleasesTried(Releases(title=setup.target.toolchain.title, tried=tried)))


def _copy_config(session: Session, case: Case, request: Request) -> None:
    """Writes the user's config, with the best advice that needs only that, into the output folder."""
    ways = (way for way in workarounds(case.evidence) if way.verified and not (way.overflows or way.model))
    lines = next((way.config for way in ways if way.config), None)
    if (
        lines
        and request.configs
        and (data := Audience.of(case.model).config_with(lines, original := request.configs[-1]))
    ):
        name = as_unicode(f"{original.stem}.npudoctor{original.suffix}")
        with session.files.writing(session.files.out / name) as path:
            write_whole(path, data)
        case.evidence.add(ConfigCopied(lines, session.files.relative(path)))


def _after_failure(session: Session, case: Case, baseline: Baseline, diagnose: bool, try_versions: bool) -> None:
    target = baseline.setup.target
    if not diagnose:
        case.evidence.add(NotDiagnosed())
    elif can_be_diagnosed(case, baseline.trial):
        engine, fault = session.engine(case, Goal(try_versions)), baseline.as_fault()
        first.ask_the_reference(case, fault)
        engine.diagnose(fault)
        engine.write_reproducers()
        look_inside(case, fault)
    if not (try_versions or baseline.trial.is_emulated) and Installer.of(target).release(target):
        case.evidence.add(ReleasesNotTried(target))
