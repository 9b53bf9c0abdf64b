"""Which releases of a toolchain have the failure."""

from collections.abc import Callable, Sequence

from packaging.version import Version

from npudoctor.core.installer import Installer
from npudoctor.core.remedies import SetRelease
from npudoctor.core.setups import Setup
from npudoctor.core.target import Target
from npudoctor.errors import UnavailableError
from npudoctor.search.bench import Bench
from npudoctor.search.case import Case
from npudoctor.search.evidence import ReleasesTried
from npudoctor.search.proving import Prover
from npudoctor.search.records import Releases, Result, result_of
from npudoctor.search.wording import in_words

_RECENT = 6


def edge(outwards: Sequence[str], test: Callable[[str], Result]) -> tuple[str | None, str | None]:
    """Going away from a bad release, returns the last that is bad and the first that is good.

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


def bisect_releases(prover: Prover) -> None:
    """Searches with the small graph. If the whole model then disagrees, searches again with that."""
    bench, target = prover.case.bench, prover.inquiry.fault.setup.target
    current, older, newer = _around(bench, target)
    if not (current and older + newer):
        return
    tried: dict[str, Result] = {current: "same"}

    def on_small(name: str) -> Result:
        tried[name] = prover.try_quickly((_to(target, name),))
        return tried[name]

    def on_whole(name: str) -> Result:
        tried[name] = prover.prove([(_to(target, name),)])[0].result
        return tried[name]

    def edge_of(names: list[str]) -> tuple[str, str | None]:
        bad, good = edge(names, on_small)
        if good and (result := on_whole(good)) != "passes":
            further_bad, next_good = edge(names[names.index(good) + 1 :], on_whole)
            bad, good = further_bad or (good if result == "same" else bad), next_good
        return bad or current, good

    (last_bad, first_fixed), (first_bad, last_good) = edge_of(newer), edge_of(older)
    found = Releases(
        title=target.toolchain.title,
        tried=tried,
        last_good=last_good,
        first_bad=first_bad,
        last_bad=last_bad,
        first_fixed=first_fixed,
    )
    bench.evidence.add(ReleasesTried(found))


def try_older_releases(case: Case, setup: Setup) -> None:
    """After a pass, tries the releases that the user's own program probably carries."""
    bench, target = case.bench, setup.target
    current, older, _ = _around(bench, target)
    if not current:
        return
    tried: dict[str, Result] = {current: "passes"}
    remedies = [_to(target, name) for name in older[:_RECENT]]
    trials = case.run_all(case.whole(remedy.apply(setup), remedy.name) for remedy in remedies)
    for remedy, trial in zip(remedies, trials, strict=True):
        tried[remedy.version] = "different" if trial.failed else result_of(trial, trial)
        if trial.failed:
            bench.remark(
                "warnings", f"It fails with {remedy.name}, which your own program may carry. {in_words(trial)}"
            )
            bench.remark(
                "next_steps",
                f"To diagnose that, run again with --release {Installer.of(target).package}=={remedy.version}.",
            )
    bench.evidence.add(ReleasesTried(Releases(title=target.toolchain.title, tried=tried)))


def _around(bench: Bench, target: Target) -> tuple[str | None, list[str], list[str]]:
    """The present release, the older ones and the newer ones, each nearest first."""
    if not (current := Installer.of(target).release(target)):
        bench.remark("not_tested", f"Other releases: the release of {target.toolchain.title} here is not known.")
        return None, [], []
    try:
        names, here = Installer.of(target).published_releases(target), Version(current)
    except UnavailableError as error:
        bench.remark("not_tested", f"Other releases: {error}")
        return current, [], []
    return current, [n for n in reversed(names) if Version(n) < here], [n for n in names if Version(n) > here]


def _to(target: Target, version: str) -> SetRelease:
    return SetRelease(target, version)
