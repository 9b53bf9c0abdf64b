"""The table of what was tried."""

from npudoctor.core.evidence import Evidence
from npudoctor.core.fault_facts import Doubt, Isolated, NotTried, Removed, Shipped, Tried
from npudoctor.core.records import result_of
from npudoctor.core.remedies import name_of, settings_of
from npudoctor.core.trial import SLOW
from npudoctor.report.conclusions.fault_words import UNRELATED_GRAPH
from npudoctor.report.conclusions.outcomes import in_words
from npudoctor.report.findings import Experiment

_DOUBTS = {
    Doubt.TOO_FLAKY: "the failure is too flaky for a pass to mean anything",
    Doubt.NOT_COMPARED: "it passes, but its outputs could not be compared with the original's on the CPU",
    Doubt.WRONG_OUTPUT_NOT_COMPARED: "it passes, but the output that was wrong could not be compared",
    Doubt.ONLY_COMPILED: "it was only compiled, and the failure comes later",
    Doubt.WRONG_IN_FP16: "it passes, but in emulated FP16 it is wrong at other sizes, or over a run of calls",
    Doubt.SIZES_NOT_SERVED: "it passes, but does not serve all the sizes that you asked for",
    Doubt.NOT_FASTER: "it is right, but no faster",
}


def experiments(evidence: Evidence) -> list[Experiment]:
    kept = [*(cure.remedies for cure in evidence.of(Shipped)), *(step.remedies for step in evidence.of(Removed))]
    needed = {remedy.name for remedies in kept for remedy in remedies}
    by_change: dict[tuple[int, str], list[Tried]] = {}
    for tried in evidence.of(Tried):
        if tried.fault.trial.kind != SLOW:  # those have a table of their own
            by_change.setdefault((tried.fault.number, name_of(tried.remedies)), []).append(tried)
    rows = [_row(trials, name in needed) for (_, name), trials in by_change.items()]
    for found in evidence.of(Isolated):
        if trial := found.unrelated:
            result, fault = result_of(trial, found.fault.trial), found.fault.number
            rows.append(Experiment(name=UNRELATED_GRAPH, on_cut=result, informs=True, trials=[trial.id], fault=fault))
    for entry in evidence.of(NotTried):
        name, reason, unavailable = entry.skipped.name, entry.skipped.reason, entry.skipped.unavailable
        rows.append(
            Experiment(
                name=name, on_cut="unavailable" if unavailable else None, detail=reason, fault=entry.fault.number
            )
        )
    return sorted(rows, key=lambda row: row.fault)


def _row(trials: list[Tried], needed: bool) -> Experiment:
    last = trials[-1]
    on_cut, on_whole = ([t.result for t in trials if t.on_cut == is_cut] for is_cut in (True, False))
    return Experiment(
        name=name_of(last.remedies),
        settings=settings_of(last.remedies),
        on_cut=on_cut[-1] if on_cut else None,
        on_whole=on_whole[-1] if on_whole else None,
        informs=any(remedy.informs for remedy in last.remedies),
        is_pair=len(last.remedies) > 1,
        detail=doubt_in_words(last) or ("" if last.result in ("passes", "same") else in_words(last.trial)),
        trials=[tried.trial.id for tried in trials],
        fault=last.fault.number,
        needed=needed,
    )


def doubt_in_words(tried: Tried) -> str:
    if tried.doubt is Doubt.CHANGES_OUTPUTS and tried.agreement:
        return f"it changes the outputs: {tried.agreement.problem}"
    return _DOUBTS[tried.doubt] if tried.doubt else ""
