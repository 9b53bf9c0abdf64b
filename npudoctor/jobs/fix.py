"""Give me a model that runs there."""

from functools import partial
from pathlib import Path

from npudoctor.core.evidence import Fault
from npudoctor.core.fault_facts import Cure, Shipped
from npudoctor.core.options import Options
from npudoctor.core.run_facts import Baseline, FileWritten, InputsRefused, NothingWritten, Precaution
from npudoctor.core.setups import Setup
from npudoctor.core.strategy import Goal
from npudoctor.jobs.check import Inputs, as_request, input_paths, open_case, take_baseline
from npudoctor.jobs.output_files import files_of, guard_chain, guard_output
from npudoctor.jobs.session import Session, Show, run_session
from npudoctor.progress import Progress
from npudoctor.report.report import Report
from npudoctor.search.baseline import ask_the_reference
from npudoctor.search.case import Case
from npudoctor.search.measuring import look_inside, measure_headroom
from npudoctor.search.shipping import Shipper
from npudoctor.search.state import can_be_diagnosed
from npudoctor.settings import Request, Settings
from npudoctor.strategies.precision.precaution import may_need_room, precaution
from npudoctor.text import default_folder


def fix(
    model: str | Path,
    file: str | Path,
    settings: Settings | Request | None = None,
    *,
    out: str | Path | None = None,
    options: Options | None = None,
    inputs: Inputs = None,
    progress: Progress | None = None,
    show: Show | None = None,
) -> Report:
    """Writes a form of `model` that runs on the target to `file`, and returns the report.

    The report's `fixed` is set, and its exit code is 0, only if what was written is verified.
    It raises as `check` does.
    """
    request, path = as_request(settings), Path(file)
    given = [Path(model), *input_paths(inputs), *files_of(request)]
    guard_output(path, given)

    def job(session: Session) -> None:
        guard_chain(path, session.files)
        case, setup = open_case(session, model, request, inputs)
        session.take_over(path, case, setup)
        setup = _with_room_in_fp16(case, setup)
        baseline = take_baseline(case, setup, will_diagnose=True)
        if baseline.trial.passed:
            _hand_over(session, case, baseline, path)
        elif baseline.trial.failed and can_be_diagnosed(case, baseline.trial):
            _repair(session, case, baseline.as_fault(), path)

    folder = Path(out or default_folder(str(model), "fix"))
    return run_session("fix", folder, given, options or Options(), progress or Progress(), show, job, [path])


def _with_room_in_fp16(case: Case, setup: Setup) -> Setup:
    """The file must not rest on a thin margin that no trial would show."""
    if not (case.model.is_authored and may_need_room(setup, case.graph(setup.variant))):
        return setup
    case.choose_sizes(setup.variant)
    if case.sizes_refused or not (remedy := precaution(case, setup, partial(case.other_scales, setup.variant))):
        return setup
    case.evidence.add(Precaution(remedy.name))
    return remedy.apply(setup)


def _hand_over(session: Session, case: Case, passed: Baseline, path: Path) -> None:
    Shipper(case, session.files, session.progress, path).write(passed.setup)
    try:
        session.engine(case, Goal(file=path)).improve(passed.setup, passed.trial)
    finally:
        cure = case.evidence.last(Cure)
        case.evidence.add(
            FileWritten(
                str(path), cure.trial if cure else passed.trial, is_unchanged=not (cure or passed.setup.variant.edits)
            )
        )
    case.choose_sizes(passed.setup.variant)
    measure_headroom(case, passed.setup.variant)


def _repair(session: Session, case: Case, fault: Fault, path: Path) -> None:
    ask_the_reference(case, fault)
    if refused := case.evidence.last(InputsRefused):
        raise refused.error
    engine = session.engine(case, Goal(file=path))
    try:
        engine.diagnose(fault)
        if (cure := case.evidence.last(Cure)) and not cure.plan.chain:
            engine.improve(cure.setup, cure.trial)
    finally:  # the time may run out after the file is written
        if cure := case.evidence.last(Cure):
            written = (
                path.with_name(Path(cure.files.script).name) if cure.files.script and not cure.files.file else path
            )
            case.evidence.add(FileWritten(str(written), cure.trial))
        elif not case.evidence.of(Shipped):
            case.evidence.add(NothingWritten(path))
    engine.write_reproducers()
    look_inside(case, fault)
