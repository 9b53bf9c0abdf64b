"""Which OpenVINO releases have the failure."""

from collections.abc import Callable, Sequence

from packaging.version import Version

from npudoctor.diagnosis import advice
from npudoctor.diagnosis.case import Case
from npudoctor.diagnosis.findings import Experiment, Findings, Releases, Result, in_words, result_of
from npudoctor.diagnosis.planner import Planner
from npudoctor.diagnosis.remedies import Proof, prove
from npudoctor.errors import UnavailableError
from npudoctor.models.store import Graph
from npudoctor.settings import Settings
from npudoctor.trials import releases

_FIRST_OFFLINE = Version("2026.0")  # the first wheel with the NPU compiler in it
_RECENT = 6


def edge(outwards: Sequence[str], test: Callable[[str], Result]) -> tuple[str | None, str | None]:
    """Going away from a bad release: the last that is bad, and the first that is good.

    Steps double and then halve, since the edge is usually near. A release that cannot run, or
    fails in another way, says nothing and is passed over.
    """
    names, bad, good, step = list(outwards), -1, None, 1
    while bad + 1 < (len(names) if good is None else good):
        index = min(bad + step, len(names) - 1) if good is None else (bad + good) // 2
        result = test(names[index])
        if result == "same":
            bad, step = index, 2 * step
        elif result == "passes":
            good = index
        else:
            del names[index]
            good = None if good is None else good - 1
    return names[bad] if bad >= 0 else None, None if good is None else names[good]


def bisect_releases(case: Case) -> None:
    if not (current := releases.openvino_release(case.settings)):
        case.findings.not_tested.append("Other releases: this provider is not built on a known OpenVINO release.")
        return
    found = case.findings.releases = Releases(tried={current: "same"})
    older, newer = _around(current, case.settings, case.findings)
    if not older + newer:
        return
    found.last_bad, found.first_fixed = _edge_of(case, found, newer)
    found.first_bad, found.last_good = _edge_of(case, found, older)
    found.first_bad, found.last_bad = found.first_bad or current, found.last_bad or current
    before = (
        f"{found.last_good} is the last good one" if found.last_good else "no older one that could be tried is good"
    )
    after = (
        f"{found.first_fixed} is the first fixed one"
        if found.first_fixed
        else "no newer one that could be tried is fixed"
    )
    span = found.first_bad if found.first_bad == found.last_bad else f"{found.first_bad} to {found.last_bad}"
    case.conclude(f"The bad OpenVINO releases are {span}: {before}, and {after}.")


def try_older_releases(planner: Planner, graph: Graph, settings: Settings, findings: Findings) -> None:
    """After a pass: the user's own program probably carries one of these."""
    current = releases.openvino_release(settings)
    names = _around(current, settings, findings)[0][:_RECENT] if current else []
    found = findings.releases = Releases(tried={current: "passes"} if current else {})
    plans = (planner.whole(graph, settings.changed(_to(name)), f"OpenVINO {name}") for name in names)
    for name, trial in zip(names, planner.lab.run_all(plans), strict=True):
        found.tried[name] = "different" if trial.failed else result_of(trial, trial)
        if trial.failed:
            findings.warnings.append(
                f"It fails with OpenVINO {name}, which your own program may carry. {in_words(trial)}"
            )
            findings.next_steps.append(f"To diagnose that, run again with --openvino {name}.")
    findings.notes.append(f"It passes with OpenVINO {', '.join(n for n, r in found.tried.items() if r == 'passes')}.")


def _around(current: str, settings: Settings, findings: Findings) -> tuple[list[str], list[str]]:
    """The older releases and the newer ones, each nearest first."""
    try:
        published = releases.published_releases(settings)
    except UnavailableError as error:
        findings.not_tested.append(f"Other releases: {error}")
        return [], []
    names = [name for name in published if not settings.offline or Version(name) >= _FIRST_OFFLINE]
    here = Version(current)
    return [n for n in reversed(names) if Version(n) < here], [n for n in names if Version(n) > here]


def _to(release: str) -> dict[str, str | None]:
    return {"openvino": release, "provider_wheel": None}


def _edge_of(case: Case, found: Releases, names: list[str]) -> tuple[str | None, str | None]:
    """Searches with the small graph. If the whole model then disagrees, searches again with that."""

    def on_cut(name: str) -> Result:
        settings = case.settings.changed(_to(name))
        trial = case.lab.run(case.oracle.plan(case.cut or case.short(case.settings), settings, f"OpenVINO {name}"))
        found.tried[name] = result_of(trial, case.failure)
        return found.tried[name]

    def on_whole(name: str) -> Result:
        experiment = Experiment(name=f"OpenVINO {name}", settings={"openvino": name}, on_cut=found.tried.get(name))
        case.findings.experiments.append(experiment)
        way = advice.workaround({"openvino": name}, "release", bool(case.net))
        settings = case.settings.changed(_to(name))
        prove(case, [Proof(experiment, way, case.whole(settings), settings)])
        found.tried[name] = experiment.result
        return experiment.result

    bad, good = edge(names, on_cut)
    if good and (result := on_whole(good)) != "passes":
        further_bad, next_good = edge(names[names.index(good) + 1 :], on_whole)
        return further_bad or (good if result == "same" else bad), next_good
    return bad, good
