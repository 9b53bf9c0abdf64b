"""What the facts about speed say, in words. An estimate is called one."""

from functools import singledispatch

from npudoctor.core.evidence import Fact
from npudoctor.core.family import Audience
from npudoctor.core.profiler import Profiler
from npudoctor.core.speed_facts import (
    FailedWithProfile,
    LeftForItsRange,
    NotProfiled,
    NotRespelled,
    OtherSizesAgree,
    Profiled,
    Unwritten,
    WorkCompared,
)
from npudoctor.core.toolchain import Narrator
from npudoctor.profiles.gains import estimated_gain
from npudoctor.profiles.profile import Cause, Profile
from npudoctor.report.conclusions.outcomes import in_words
from npudoctor.report.conclusions.sections import Statements
from npudoctor.report.conclusions.spellings import gain_in_words
from npudoctor.text import count, describe_changes, describe_sizes, megabytes, spell_share

_LEAST_SHARE = 0.05
_LEAST_SHARES = {"unfused": 0.01, "cpu": 0.01}  # these cost more than a profile shows
_MOST_UNPRICED = 6
_UNWRITTEN = {
    Unwritten.NO_PASS: "the model does not pass there. `npudoctor fix` makes it run; then tune what that writes",
    Unwritten.NOT_ONNX: "only an ONNX graph can be respelled",
    Unwritten.NO_FIGURES: "with no figures, nothing can be shown to be faster",
    Unwritten.NO_GAIN: "no other spelling was shown to be both faster and right",
    Unwritten.CUT_SHORT: "the search was cut short",
}


@singledispatch
def about_speed(item: Fact) -> Statements:
    yield from ()


@about_speed.register
def _profiled(item: Profiled) -> Statements:
    if item.is_after:
        return
    profile, place = item.profile, item.profiled_on
    for cause in profile.causes:
        if cause.share >= _LEAST_SHARES.get(cause.kind, _LEAST_SHARE):
            yield "causes", _cause(cause, profile)
    yield from _outside_the_nodes(item)
    if profile.unpriced:
        named = [f"{number:,} of {kernel}" for kernel, number in profile.unpriced.items()]
        tasks = ", ".join(named[:_MOST_UNPRICED]) + (", ..." if len(named) > _MOST_UNPRICED else "")
        unknown = "They count as nothing here, so the true order of the nodes and of the causes may differ"
        yield "causes", f"The schedule has unpriced tasks: {tasks}. {unknown}."
    yield from (("notes", text) for text in Profiler.of(place).profile_notes(item.target, place, item.trial))
    if place.reach == "run":
        yield from (("not_tested", text) for text in Narrator.of(place).not_tested(place, item.trial))
    else:
        yield "not_tested", "Loading, inference and the real speed: no device ran the model."


def _cause(cause: Cause, profile: Profile) -> str:
    share = f"{spell_share(cause.share)} of the {'estimate' if profile.source == 'compiler' else 'time'}"
    what, traffic = ", ".join(cause.what), profile.work.traffic if profile.work else None
    where = f"in {count(cause.places, 'node')}, such as {cause.example!r}"
    match cause.kind:
        case "unfused":
            places = f"at {count(cause.places, 'place')}, such as {cause.example!r}"
            return f"{what[0].upper()}{what[1:]} is not fused, {places}. Its pieces run one by one, and take {share}."
        case "vector":
            return f"Work on the vector cores, beside the matrix engine, takes {share}: {what}, {where}."
        case "layout":
            return f"Layout changes take {share}, {where}."
        case "spills":
            size = f"{megabytes(traffic.spilled)} of values" if traffic else "values"
            return f"Spills take {share}: {size} go out to main memory, {where}."
        case "loads":
            size = megabytes(traffic.read) if traffic else "data"
            return f"Waiting for main memory takes {share}: {size} of weights and spilled values are read in."
        case "cpu":
            return f"Trips to the CPU take {share}: {what}, {where}."
        case "products":
            return f"Convolutions and matrix products take {share}. That is the model's own arithmetic."
    return f"Small steps between the layers take {share}: {what}, {where}."


def _outside_the_nodes(item: Profiled) -> Statements:
    profile, placement = item.profile, item.trial.placement
    if placement and placement.declined:
        left = ", ".join(dict.fromkeys(entry.operator for entry in placement.declined))
        trips = f"the device runs the rest in {count(placement.parts, 'part')}, with a copy to and from each"
        yield "causes", f"The CPU runs {count(placement.declined_nodes, 'node')} ({left}), so {trips}."
        yield "next_steps", "`npudoctor fix`, with the same options, tries to move the CPU's work onto the device."
    if profile.milliseconds and profile.latency_ms and profile.milliseconds < 0.75 * profile.latency_ms:
        share = spell_share(1 - profile.milliseconds / profile.latency_ms)
        yield "causes", f"Of a call, {share} is outside the nodes: launching them, waiting, and copying in and out."
    if profile.milliseconds and profile.latency_ms and profile.milliseconds > 1.25 * profile.latency_ms:
        yield "notes", "The nodes add up to more than a call, as timing slows them or they overlap. Go by their shares."


@about_speed.register
def _not_profiled(item: NotProfiled) -> Statements:
    why = Profiler.of(item.target).why_no_profile(item.target, item.trial)
    if item.trial and not item.trial.passed:
        why = f"The run with the profiler did not pass. {in_words(item.trial)}"
    yield "advice", f"There is no profile. {why}"


@about_speed.register
def _failed_with_profile(item: FailedWithProfile) -> Statements:
    yield "warnings", f"It compiled only when it was not asked for a profile. {in_words(item.trial)}"


@about_speed.register
def _compared(item: WorkCompared) -> Statements:
    if item.unpriced:
        held = f"their schedules hold unpriced tasks ({', '.join(item.unpriced[:_MOST_UNPRICED])})"
        yield "advice", f"The settings are not ranked: {held}, so the estimates may be in the wrong order."
    elif not (item.less and item.less.work and item.first.work):
        yield "advice", "No other setting clearly has less work than yours."
    else:
        changes = {key: value for key, value in item.less.settings.items() if item.first.settings.get(key) != value}
        gain = gain_in_words(estimated_gain(item.first.work, item.less.work))
        yield "advice", f"There is less work with {describe_changes(changes) or item.less.name}: {gain}."
        if changes and (audience := Audience.of(item.model)).program_runs_on(item.target):
            yield from (("advice", line) for line in audience.tuned_config(changes)[0])


@about_speed.register
def _left(item: LeftForItsRange) -> Statements:
    places = f"{item.left:,} of its {count(item.places, 'place')}"
    yield "advice", f"{item.name}: left out at {places}, where no measured range leaves enough room in FP16."


@about_speed.register
def _other_sizes(item: OtherSizesAgree) -> Statements:
    yield "notes", f"The new file keeps its open sizes. On the CPU it also agrees at {describe_sizes(item.sizes)}."


@about_speed.register
def _not_respelled(item: NotRespelled) -> Statements:
    yield "advice", f"{item.path} was not written: {_UNWRITTEN[item.why]}."
