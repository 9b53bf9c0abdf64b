"""The other spellings that `tune` tried, and the one that it wrote."""

from msgspec.structs import replace

from npudoctor.core.evidence import Evidence
from npudoctor.core.family import Audience
from npudoctor.core.fault_facts import Cure, Doubt, Tried
from npudoctor.core.remedies import name_of
from npudoctor.core.run_facts import FileWritten
from npudoctor.core.speed_facts import SpellingTried
from npudoctor.core.trial import SLOW
from npudoctor.profiles.gains import Gain, Refusal
from npudoctor.profiles.profile import Spelling
from npudoctor.report.conclusions.experiments import doubt_in_words
from npudoctor.report.conclusions.outcomes import in_words
from npudoctor.report.conclusions.workarounds import of_shipped
from npudoctor.report.findings import Workaround
from npudoctor.text import count, megabytes

_REFUSALS = {
    Refusal.FAILS: "it fails",
    Refusal.UNKNOWN: "there are no figures for it",
    Refusal.WITHIN_SPREAD: "no faster, beyond the spread",
    Refusal.UNPRICED: "it adds unpriced tasks",
    Refusal.MORE_VECTOR_WORK: "it adds vector work",
    Refusal.MORE_ON_CPU: "it leaves more to the CPU",
    Refusal.NO_LESS_WORK: "it removes too little work",
}


def gain_in_words(gain: Gain) -> str:
    figures = ""
    if gain.timings:
        old, new = gain.timings
        spread = f"with a spread of {max(old.spread, new.spread):.0%}"
        figures = f"{new.milliseconds:,.3g} ms a call in place of {old.milliseconds:,.3g}, {spread}"
    elif gain.works:
        before, after = gain.works
        if before.estimate_ms and after.estimate_ms:
            figures = f"an estimate of {after.estimate_ms:,.3g} ms in place of {before.estimate_ms:,.3g}"
            if after.vector_tasks != before.vector_tasks:
                figures = (
                    f"{count(after.vector_tasks, 'vector task')} in place of {before.vector_tasks:,}, and {figures}"
                )
        elif before.traffic and after.traffic:
            was, now = (megabytes(traffic.read + traffic.written) for traffic in (before.traffic, after.traffic))
            figures = f"{now} of memory traffic in place of {was}"
    refusal = _REFUSALS[gain.refusal] if gain.refusal else ""
    refusal += f" ({', '.join(gain.unpriced)})" if gain.unpriced else ""
    return ": ".join(filter(None, (refusal, figures)))


def spellings(evidence: Evidence) -> list[Spelling]:
    """One that was proved together with others has a row with them."""
    cure, rows = evidence.last(Cure), dict[str, Spelling]()
    kept = {name_of(cure.remedies), *(remedy.name for remedy in cure.remedies)} if cure else set()
    for found in evidence.of(SpellingTried):
        row = rows.get(found.name) or Spelling(name=found.name, places=found.places, kept=found.name in kept)
        rows[found.name] = replace(row, **{"screened" if found.on_cut else "proved": gain_in_words(found.gain)})
    for tried in evidence.of(Tried):
        if tried.fault.trial.kind == SLOW and tried.result != "passes" and tried.doubt is not Doubt.NOT_FASTER:
            name = name_of(tried.remedies)
            row = rows.get(name) or Spelling(name=name, places=0)
            rows[name] = replace(row, proved=doubt_in_words(tried) or in_words(tried.trial))
    return list(rows.values())


def faster_file(evidence: Evidence) -> list[Workaround]:
    cure, written, tried = evidence.last(Cure), evidence.last(FileWritten), evidence.last(SpellingTried)
    if not (cure and written and tried):
        return []
    model = cure.fault.model
    verb = "It takes" if tried.gain.timings else "No device has timed it, but it has"
    summary = f"Use {written.path} in place of {model.name}. {verb} {gain_in_words(tried.gain)}"
    summary += f". What changed, at {count(tried.places, 'node')}: {'; '.join(r.name for r in cure.remedies)}"
    if advice := Audience.of(model).advice_for_file(cure.setup):
        summary += f". {advice.summary}"
    return [replace(of_shipped(cure), summary=summary, config=list(advice.config) if advice else [])]
