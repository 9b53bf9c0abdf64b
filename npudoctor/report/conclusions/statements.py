"""What each fact says, in words. A statement claims no more than its trials showed."""

from collections import Counter

from npudoctor.core.evidence import Fact
from npudoctor.core.installer import Installer
from npudoctor.core.run_facts import (
    BlindGuesses,
    BuildsCompared,
    DataDependent,
    DefaultsFrozen,
    HasDefaults,
    Implied,
    InputsChosen,
    InputsRefused,
    Invalid,
    LostInputs,
    OlderReleaseFails,
    OtherBatch,
    OwnReleaseNotTested,
    ReducedOffline,
    ReductionCutShort,
    ReferenceFails,
    ReleasesNotTried,
    ReleasesTried,
    ReleasesUnknown,
    SizesChosen,
    StackRefused,
    StateFedBack,
    StoodIn,
    Unreached,
)
from npudoctor.core.toolchain import Adviser
from npudoctor.report.conclusions.command_words import about_command
from npudoctor.report.conclusions.fault_words import about_fault
from npudoctor.report.conclusions.fp16_words import about_fp16
from npudoctor.report.conclusions.outcomes import in_words
from npudoctor.report.conclusions.sections import Section, Statements
from npudoctor.report.conclusions.speed_words import about_speed
from npudoctor.text import count, describe_sizes, quoted_few, shell_words


def statements(fact: Fact) -> Statements:
    """Yields each sentence about the fact, with the section of the report that it belongs in."""
    for about in (about_fault, about_fp16, _about_model, _about_trials, about_command, about_speed):
        yield from about(fact)


def _about_model(fact: Fact) -> Statements:
    match fact:
        case Implied(warnings, notes, not_tested):
            yield from (("warnings", text) for text in warnings)
            yield from (("notes", text) for text in notes)
            yield from (("not_tested", text) for text in not_tested)
        case SizesChosen(sizes):
            yield (
                "notes",
                f"Open dimensions were given these sizes: {describe_sizes(sizes)}. --dim NAME=SIZE sets others.",
            )
        case DataDependent(nodes):
            first = {operator: label for label, operator in reversed(nodes)}
            kinds = Counter(operator for _, operator in nodes)
            named = "; ".join(f"{number} {operator}, from {first[operator]!r}" for operator, number in kinds.items())
            yield "notes", f"Some shapes depend on the data, and stay dynamic whatever the inputs' sizes: {named}."
        case Invalid(complaint):
            yield "warnings", f"The model is not valid ONNX. ONNX's checker says: {complaint}"
        case ReferenceFails(outcome):
            yield "causes", f"The reference on the CPU cannot run it either. {in_words(outcome)}"
        case InputsRefused(error):
            yield "next_steps", str(error)
        case BlindGuesses(names):
            guessed = f"npudoctor does not know which values are valid for {quoted_few(names)}, and gave 0 and 1"
            yield (
                "warnings",
                f"{guessed}. That alone can cause this failure. Confirm it with real inputs, through --inputs.",
            )
        case HasDefaults(names):
            what = f"Other values for the inputs that have a default ({quoted_few(names)})"
            yield "not_tested", f"{what}, on the target. --inputs may give them."
        case DefaultsFrozen(names):
            frozen = f"This runtime reads a default as a constant, so no program can give it {quoted_few(names)}"
            yield "warnings", f"{frozen}. npudoctor tested a copy without the default. Remove it from the model too."
        case InputsChosen(is_given=False, unreadable=[_, *_] as files):
            yield (
                "notes",
                f"{' and '.join(files)}, beside the model, cannot be read as JSON, so no input was made up by it.",
            )
        case LostInputs(file, names):
            yield (
                "warnings",
                f"{file} no longer takes {quoted_few(names)} as input: each is a constant, at its default.",
            )
        case Unreached(is_offline, why_not_fed, branches):
            if is_offline or why_not_fed:
                why = why_not_fed or "an offline compile uses no device, driver or firmware"
                yield "not_tested", f"Loading and inference: {why}."
            if branches and not why_not_fed:
                where = f"{count(len(branches), 'If node')}, such as {branches[0]!r}"
                yield "not_tested", f"Any branch that these inputs do not take. The model has {where}."


def _about_trials(fact: Fact) -> Statements:
    match fact:
        case StoodIn(declined, failure) if stand_in := Adviser.of(declined).stand_in(declined, failure):
            yield "warnings", stand_in[1]
        case StackRefused(megabytes, trial):
            yield "not_tested", f"The program's own {megabytes} MB of stack. {trial.reason}"
        case StateFedBack(inputs, steps, trial):
            run = f"a run of {steps} calls, in which the target's own outputs were fed back as {quoted_few(inputs)}"
            if trial.passed:
                yield "notes", f"It also passes over {run}."
            elif trial.failed:
                yield "causes", f"Single calls pass. It fails over {run}."
                if trial.is_emulated:
                    yield "next_steps", "Keep the nodes that update the state in FP32, or reset it now and then."
            else:
                yield "not_tested", f"Drift: there is no verdict on {run}."
        case OtherBatch():
            yield _other_batch(fact)
        case BuildsCompared(first, second, differences):
            differ = "; ".join(differences) or "nothing in their libraries"
            yield "causes", f"The first build: {first}; the second: {second}. What differs: {differ}."
        case ReleasesTried():
            yield from _releases(fact)
        case ReleasesUnknown(target, error):
            yield (
                "not_tested",
                f"Other releases: {error or f'the release of {target.toolchain.title} here is not known.'}",
            )
        case ReleasesNotTried(target):
            yield (
                "next_steps",
                f"--try-versions finds the {target.toolchain.title} releases that work; it downloads them.",
            )
        case OlderReleaseFails(release, trial):
            yield "warnings", f"It fails with {release.name}, which your own program may carry. {in_words(trial)}"
            requirement = f"{Installer.of(release.target).package}=={release.version}"
            yield "next_steps", f"To diagnose that, run again with --release {requirement}."
        case OwnReleaseNotTested(release, program):
            how = (
                f"Found {program}: add {shell_words(['--app', str(program)])}"
                if program
                else "To test that, add --app PROGRAM"
            )
            own = f"Your own program's {release.target.toolchain.title}, which may not be this one ({release.name})"
            yield "not_tested", f"{own}. {how}, or --try-versions."
        case ReducedOffline():
            yield "notes", "The graph was reduced offline, and the result confirmed on the device."
        case ReductionCutShort():
            yield (
                "warnings",
                "The time for a reproducer was up, so it is the best so far. "
                "`reduce` with a larger --budget goes further.",
            )


def _other_batch(fact: OtherBatch) -> tuple[Section, str]:
    if fact.warns or not fact.trial:
        why = f"there is no verdict. {in_words(fact.trial)}" if fact.trial else "the run's time was up."
        return "warnings", f"At batch {fact.batch}, which you did not ask for, {why}"
    if fact.trial.passed:
        return "notes", f"Batch {fact.batch} passes too."
    if fact.is_no_batch:
        return "not_tested", f"Batch {fact.batch}: the CPU cannot run it either, so the first axis is no batch."
    return "causes", f"It passes at batch {fact.own}, and fails at batch {fact.batch}."


def _releases(item: ReleasesTried) -> Statements:
    found = item.releases
    if not found.first_bad:
        passing = ", ".join(name for name, result in found.tried.items() if result == "passes")
        yield "notes", f"It passes with {found.title} {passing}."
        return
    span = found.first_bad if found.first_bad == found.last_bad else f"{found.first_bad} to {found.last_bad}"
    before, after = "no older one that could be tried is good", "no newer one that could be tried is fixed"
    if found.last_good:
        before = f"{found.last_good} is the last good one"
    if found.first_fixed:
        after = f"{found.first_fixed} is the first fixed one"
    yield "causes", f"The bad {found.title} releases are {span}, by bisection: {before}, and {after}."
