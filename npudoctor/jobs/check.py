"""Does it work on this device? If not: why, and what to do."""

from dataclasses import replace
from pathlib import Path

from npudoctor.core.family import Audience, Model
from npudoctor.core.installer import Installer
from npudoctor.core.options import Options
from npudoctor.core.remedies import SetRelease
from npudoctor.core.setups import Setup
from npudoctor.defaults import DEFAULT_MODEL
from npudoctor.errors import UnavailableError
from npudoctor.jobs.output_files import files_of
from npudoctor.jobs.session import Session, Show, run_session
from npudoctor.progress import Progress
from npudoctor.report.conclusions.workarounds import workarounds
from npudoctor.report.report import Report
from npudoctor.search import baseline as first
from npudoctor.search.case import Case
from npudoctor.search.diagnosis import diagnose as find_causes
from npudoctor.search.evidence import Baseline, ConfigCopied, OtherBuildPasses
from npudoctor.search.handouts import Handouts
from npudoctor.search.inquiry import Inquiry, reached_the_model
from npudoctor.search.measuring import measure_headroom
from npudoctor.search.releases import try_older_releases
from npudoctor.search.steps import Goal
from npudoctor.settings import Request, Settings, setup_of, validated
from npudoctor.text import default_folder, shell_words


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
    request = as_request(settings)

    def job(session: Session) -> None:
        case, setup = open_case(session, model, request, inputs)
        baseline = take_baseline(case, setup, will_diagnose=diagnose)
        if baseline.trial.verdict == "unavailable":
            return
        if request.other:
            baseline = _compare_builds(case, baseline, request)
        if baseline.trial.passed and diagnose and (failing := first.other_batches(case, baseline.setup)):
            case.bench.evidence.add(baseline := failing)
        if baseline.trial.passed:
            _after_pass(case, baseline.setup, request, diagnose, try_versions)
        else:
            try:
                _after_failure(case, baseline, diagnose, try_versions)
            finally:  # the time may run out after a workaround is found
                _copy_config(case, request)

    files = [*(Path(file) for file in (model, inputs) if file), *files_of(request)]
    folder = Path(out or default_folder(str(model)))
    return run_session("check", folder, files, options or Options(), progress or Progress(), show, job)


def as_request(settings: Settings | Request | None) -> Request:
    return settings if isinstance(settings, Request) else Request(validated(settings or Settings()))


def open_case(session: Session, source: str | Path, request: Request, inputs: str | Path | None) -> tuple[Case, Setup]:
    """Loads the model while its first probe starts, and begins the session."""
    bench = session.bench
    try:
        bench.lab.prepare(request.setup())
    except UnavailableError:  # if only the program's stack is the trouble, the check goes on without it
        bench.lab.prepare(setup_of(request.settings))
    model = session.load(source)
    setup = _setup_for(model, request)
    case = Case(bench, model, setup.variant, Path(inputs) if inputs else None)
    first.require_readable(case, setup)
    session.begin(setup)
    bench.remark("warnings", *request.warnings)
    bench.remark("notes", *request.notes)
    bench.remark("not_tested", *request.not_tested)
    return case, setup


def take_baseline(case: Case, setup: Setup, will_diagnose: bool) -> Baseline:
    first.inspect_model(case, setup)
    baseline = first.first_trial(case, setup, diagnosis="possible" if will_diagnose else "none")
    if baseline.trial.verdict == "unavailable" and setup.program and setup.program.stack_mb:
        baseline = _with_default_stack(case, baseline)
    case.bench.evidence.add(baseline)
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
    if not setup.program or setup.stack_mb != setup.program.stack_mb:
        return refused
    plain = first.first_trial(case, replace(setup, stack_mb=None, program=replace(setup.program, stack_mb=None)))
    if plain.trial.verdict != "unavailable":
        case.bench.remark("not_tested", f"The program's own {setup.stack_mb} MB of stack. {refused.trial.reason}")
    return plain


def _compare_builds(case: Case, ours: Baseline, request: Request) -> Baseline:
    """Goes on with the build that fails."""
    bench, other = case.bench, request.other
    assert other
    setup = _setup_for(case.model, other)
    if not ours.setup.stack_mb:  # both get the default, so that they can be compared
        setup = replace(setup, stack_mb=None)
    theirs = Baseline(case.model, setup, case.run(case.whole(setup, "The whole model, as in the second --app")))
    verdicts = f"The first build: {ours.trial.verdict}; the second: {theirs.trial.verdict}"
    bench.remark(
        "causes", f"{verdicts}. What differs: {'; '.join(request.differences) or 'nothing in their libraries'}."
    )
    (bad, _), (good, folder) = sorted(
        [(ours, request.app), (theirs, other.app)], key=lambda run: not run[0].trial.failed
    )
    if bad is not ours:
        bench.evidence.add(bad)
    if bad.trial.failed and good.trial.passed:
        target = good.setup.target
        release = SetRelease(target, Installer.of(target).release(target) or "")
        needed = Inquiry(case, bad.as_fault()).measure_control().passes_needed
        plan = case.whole(good.setup, f"Again: {release.name}")
        repeats = case.run_all(replace(plan, repeat=run) for run in range(1, needed or 0))
        verified = bool(needed) and all(trial.passed for trial in repeats)
        bench.evidence.add(OtherBuildPasses(str(folder), release, good.trial, verified))
    return bad


def _after_pass(case: Case, setup: Setup, request: Request, diagnose: bool, try_versions: bool) -> None:
    toolchain, title = Installer.of(setup.target), setup.target.toolchain.title
    if not request.app and toolchain.is_found_in_apps and (release := toolchain.release(setup.target)):
        program = Audience.of(case.model).program_nearby()
        how = (
            f"Found {program}: add {shell_words(['--app', str(program)])}"
            if program
            else "To test that, add --app PROGRAM"
        )
        own = f"Your own program's {title}, which may not be this one ({title} {release})"
        case.bench.remark("not_tested", f"{own}. {how}, or --try-versions.")
    if diagnose:
        if file := Handouts(case).write(setup):
            case.bench.remark("advice", f"{file} is the model at these sizes.")
        case.choose_sizes(setup.variant)
        measure_headroom(case, setup.variant)
    if try_versions:
        try_older_releases(case, setup)


def _copy_config(case: Case, request: Request) -> None:
    """Writes the user's config, with the best advice that needs only that, into the output folder."""
    bench = case.bench
    ways = (way for way in workarounds(bench.evidence) if way.verified and not (way.overflows or way.model))
    lines = next((way.config for way in ways if way.config), None)
    if (
        lines
        and request.configs
        and (data := Audience.of(case.model).config_with(lines, original := request.configs[-1]))
    ):
        with bench.files.writing(bench.out / f"{original.stem}.npudoctor{original.suffix}") as path:
            path.write_bytes(data)
        bench.evidence.add(ConfigCopied(lines, bench.relative_path(path)))


def _after_failure(case: Case, baseline: Baseline, diagnose: bool, try_versions: bool) -> None:
    target = baseline.setup.target
    if not diagnose:
        case.bench.remark("next_steps", "Run it again without --no-diagnose, to look for the cause and a workaround.")
    elif reached_the_model(baseline.trial):
        find_causes(case, baseline.as_fault(), Goal(try_versions))
    if not try_versions and Installer.of(target).release(target):
        title = target.toolchain.title
        case.bench.remark("next_steps", f"--try-versions finds the {title} releases that work; it downloads them.")
