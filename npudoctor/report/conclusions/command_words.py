"""What the facts about a command's own course say, in words."""

from pathlib import Path

from npudoctor.core.evidence import Fact
from npudoctor.core.family import Audience
from npudoctor.core.run_facts import (
    CutShort,
    DeviceMissing,
    EventsUnreadable,
    Fastest,
    FileWritten,
    Measured,
    MovedAside,
    NotDiagnosed,
    NothingWritten,
    OutOfBudget,
    ProgramRan,
    Reduced,
    SettingsFailed,
    SizedFileWritten,
    SmokeFailed,
    Stopped,
    Suspect,
)
from npudoctor.report.conclusions.sections import Statements
from npudoctor.report.conclusions.verdict import not_compared
from npudoctor.supervisor.conversation import about_children
from npudoctor.text import count, describe_changes, quoted_few, shell_words


def moved_aside(fact: MovedAside) -> str:
    return f"What was there before this run is now in {fact.folder}: {quoted_few(fact.names, 6)}."


def about_command(fact: Fact) -> Statements:
    match fact:
        case Suspect(trial, stopped_by_user):
            how = "was interrupted" if stopped_by_user else "stopped dead, as in a freeze,"
            yield "warnings", f"The last run {how} during trial {trial.id} ({trial.purpose}), which is the suspect."
        case Stopped(error):
            yield "warnings", str(error)
        case OutOfBudget():
            yield "not_tested", "The rest: the run's time was up. A larger --budget goes further."
        case CutShort(None):
            yield "next_steps", "The run was interrupted. The same command goes on from here."
        case CutShort(bug):
            yield "next_steps", f"npudoctor itself failed, so this is the report so far: {bug!r}"
        case EventsUnreadable():
            yield "notes", "The system's event log could not be read by this user."
        case NotDiagnosed():
            yield "next_steps", "Run it again without --no-diagnose, to look for the cause and a workaround."
        case FileWritten(path, is_unchanged=True):
            yield "advice", f"It runs unchanged. {path} is the model as it was tested."
        case MovedAside():
            yield "notes", moved_aside(fact)
        case NothingWritten(wanted):
            yield "next_steps", f"{wanted} was not written. `npudoctor check` also tries settings and other releases."
        case SizedFileWritten(path):
            yield "advice", f"{path} is the model at these sizes."
        case Reduced():
            yield from _reduced(fact)
        case ProgramRan():
            yield from _program(fact)
        case Measured(row):
            yield from (("not_tested", f"{row.name}: {text}") for text in not_compared(row.accuracy))
            if fact.warns:
                expected = "fail" if row.expected == "fail" else f"give {row.expected}"
                yield "warnings", f"{row.name} was expected to {expected}, and passes now."
        case SmokeFailed(model):
            yield "next_steps", f"`npudoctor check` on {model.name}, with the same options, looks for a workaround."
        case DeviceMissing(device, trial):
            yield "not_tested", f"{device}: {trial.reason}."
        case SettingsFailed(failed, total):
            yield (
                "warnings",
                f"{len(failed)} of the {total} settings did not pass: {'; '.join(t.purpose for t in failed)}.",
            )
        case Fastest():
            yield from _fastest(fact)


def _reduced(fact: Reduced) -> Statements:
    if fact.warns:
        yield "warnings", f"The failure is flaky: it showed only in run {fact.tries} of the whole model."
    if not fact.fails:
        yield "advice", f"The model does not fail, in {count(fact.tries, 'run')}, so there is nothing to reduce."
    elif not (found := fact.reproducer):
        yield "advice", "No smaller graph was seen to fail, so nothing was written."
    else:
        weights = "synthetic weights" if found.synthetic_weights else "the model's own weights"
        yield "advice", f"Wrote {fact.path}: {count(found.nodes, 'node')} of {found.model_nodes:,}, with {weights}."
        if found.runs:
            minimal = " No single node can go." if found.minimal else ""
            yield "advice", f"It failed in {found.failures} of {found.runs} fresh runs.{minimal}"
        if found.passing:
            yield "advice", f"{Path(found.passing).name} passes: {found.passing_change}."
        yield from (("advice", str(limit)) for limit in found.thresholds if not limit.passed)


def _program(fact: ProgramRan) -> Statements:
    yield "notes", f"The command was: {shell_words(fact.words)}"
    yield from (("warnings", text) for text in about_children(fact.trial))
    if fact.may_hide_an_overflow:
        hidden = "Under Wine, a stack overflow can end a program with exit code 0, or leave it idle."
        yield "warnings", f"{hidden} Check its output."
    if (explained := fact.explained) and explained.known:
        origin = "A guess from its log" if explained.is_guess and not explained.possible_kinds else "From its log"
        yield "causes", f"{origin}: {explained.cause}"
        if not explained.runs_check:
            yield "next_steps", explained.next_step
    if fact.is_too_long_to_dump:
        yield "not_tested", "A dump: it needs a second run, and the first was too long to repeat."
    if fact.check:
        yield "next_steps", f"To test this net and config: {shell_words(fact.check)}"


def _fastest(fact: Fastest) -> Statements:
    if not fact.rows:
        yield "advice", f"{fact.model.name}: no setting both ran and gave correct results."
        return
    best, *others = fact.rows
    speed = f"at {best.per_second:,.1f} evaluations a second"
    yield "advice", f"{best.name}: the fastest correct setting is {describe_changes(best.settings)}, {speed}."
    if others:
        named = (f"{row.name + ' ' if row.name != best.name else ''}{describe_changes(row.settings)}" for row in others)
        yield "advice", f"It ties, within the noise, with: {'; '.join(named)}."
    if (audience := Audience.of(fact.model)).program_runs_on(fact.target):
        lines, untested = audience.tuned_config(best.settings)
        yield from (("advice", line) for line in lines)
        yield from (("not_tested", text) for text in untested)
