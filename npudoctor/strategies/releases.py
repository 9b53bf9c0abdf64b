"""Which releases of a toolchain have the failure."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from packaging.version import Version

from npudoctor.core.evidence import Fault
from npudoctor.core.installer import Installer
from npudoctor.core.records import Releases, Result
from npudoctor.core.remedies import SetRelease
from npudoctor.core.run_facts import ReleasesTried, ReleasesUnknown
from npudoctor.core.strategy import Situation, Steps, ask, prove
from npudoctor.core.target import Target
from npudoctor.errors import UnavailableError

Test = Callable[[str], Steps[Result]]


def installed(now: Situation) -> Steps[None]:
    """It costs no download, so it is tried even if another remedy came first."""
    release = installed_release(now.target)
    if release and now.fault.number == 1 and all(tried.remedies != (release,) for tried in now.tried):
        yield from prove([(release,)])


def installed_release(target: Target) -> SetRelease | None:
    """Returns the release at hand, if the user asked for an older one."""
    installer = Installer.of(target)
    asked, at_hand = installer.release(target), installer.release(replace(target, releases={}))
    return SetRelease(target, at_hand) if asked and at_hand and Version(asked) < Version(at_hand) else None


def bisected(now: Situation) -> Steps[None]:
    """Searches with the small graph. If the whole model then disagrees, searches again with that."""
    if not now.goal.try_versions or now.fault is not now.evidence.last(Fault):
        return
    if isinstance(known := releases_around(now.target), ReleasesUnknown):
        yield known
        return
    current, older, newer = known
    tried: dict[str, Result] = {current: "same"}

    def on_small(name: str) -> Steps[Result]:
        tried[name] = (yield from ask((SetRelease(now.target, name),))).result
        return tried[name]

    def on_whole(name: str) -> Steps[Result]:
        yield from prove([(SetRelease(now.target, name),)])
        tried[name] = now.tried[-1].result
        return tried[name]

    def edge_of(names: list[str]) -> Steps[tuple[str, str | None]]:
        bad, good = yield from edge(names, on_small)
        if good and (result := (yield from on_whole(good))) != "passes":
            further_bad, next_good = yield from edge(names[names.index(good) + 1 :], on_whole)
            bad, good = further_bad or (good if result == "same" else bad), next_good
        return bad or current, good

    if older or newer:
        last_bad, first_fixed = yield from edge_of(newer)
        first_bad, last_good = yield from edge_of(older)
        ends = {"last_good": last_good, "first_fixed": first_fixed}
        title = now.target.toolchain.title
        yield ReleasesTried(Releases(title=title, tried=tried, first_bad=first_bad, last_bad=last_bad, **ends))


def edge(outwards: Sequence[str], test: Test) -> Steps[tuple[str | None, str | None]]:
    """Going away from a bad release, returns the last that is bad and the first that is good.

    Steps double and then halve, since the edge is usually near. A release that cannot run, or
    fails in another way, says nothing and is passed over.
    """
    names, bad, good, step = list(outwards), -1, None, 1
    while bad + 1 < (len(names) if good is None else good):
        index = min(bad + step, len(names) - 1) if good is None else (bad + good) // 2
        result = yield from test(names[index])
        if result == "same":
            bad, step = index, 2 * step
        elif result == "passes":
            good = index
        else:
            del names[index]
            good = None if good is None else good - 1
    return names[bad] if bad >= 0 else None, None if good is None else names[good]


def releases_around(target: Target) -> tuple[str, list[str], list[str]] | ReleasesUnknown:
    """Returns the present release, the older ones and the newer ones, each nearest first."""
    if not (current := Installer.of(target).release(target)):
        return ReleasesUnknown(target, None)
    try:
        names, here = Installer.of(target).published_releases(target), Version(current)
    except UnavailableError as error:
        return ReleasesUnknown(target, error)
    return current, [n for n in reversed(names) if Version(n) < here], [n for n in names if Version(n) > here]
