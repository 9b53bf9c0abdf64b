"""The workarounds, best first."""

from pathlib import PurePosixPath
from statistics import median

from msgspec.structs import replace

from npudoctor.core.family import Audience
from npudoctor.core.remedies import FixShapes, Remedies, Rewriting, Route, applied, settings_of
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.numerics.headroom import FP16_MAX
from npudoctor.report.findings import Workaround
from npudoctor.search import evidence as seen
from npudoctor.search.evidence import Cure, Evidence
from npudoctor.search.placing import left_to_cpu
from npudoctor.text import count
from npudoctor.trials.trial import Trial

_LEAST_SHOWN_ERROR = 1e-6


def workarounds(evidence: Evidence) -> list[Workaround]:
    baseline = evidence.last(seen.Baseline)
    if not (baseline and baseline.model):
        return []
    found = [
        *map(_other_build, evidence.of(seen.OtherBuildPasses)),
        *(of_cure(cure, _overflows(cure, evidence)) for cure in _mildest(evidence.of(Cure))),
        *map(of_split, evidence.of(seen.SplitFound)),
        *_hopes(evidence),
    ]
    routes = Audience.of(baseline.model).routes

    def rank(way: Workaround) -> tuple[bool, bool, int]:
        route = way.route if way.share is None else "split"  # as it leaves work to the CPU
        return not way.verified, way.overflows, routes.index(route)

    copies = {tuple(copy.lines): copy.path for copy in evidence.of(seen.ConfigCopied)}
    return [replace(way, config_file=copies.get(tuple(way.config))) for way in sorted(found, key=rank)]


def of_cure(cure: Cure, overflows: bool = False) -> Workaround:
    model, remedies = cure.fault.model, cure.all_remedies
    edits = tuple(remedy for remedy in remedies if isinstance(remedy, FixShapes | Rewriting))
    others = tuple(remedy for remedy in remedies if remedy not in edits)
    rewrites = [remedy.name for remedy in edits if isinstance(remedy, Rewriting)]
    advice = Audience.of(model).advise(others or edits, cure.setup)
    summary, route, config = advice.summary, advice.route, list(advice.config)
    if edits:
        use = _use_file(cure, edits, rewrites)
        summary = f"{use}. With it: {advice.summary}" if others else use
        route = _route_with_file(bool(rewrites), advice.route if others else None)
    elif cure.file:
        summary += f". {cure.file} is the model as it was tested"
    cost = [_cost(cure.trial, cure.setup.variant.batch), advice.caveat, _agreement(cure.agreement)]
    return Workaround(
        summary=summary,
        route=route,
        settings=settings_of(remedies),
        verified=True,
        verified_stage=_stage(cure.trial),
        model=cure.file,
        config=config if others else [],
        cost="; ".join(filter(None, cost)),
        overflows=overflows,
        rewrite="; ".join(rewrites) or None,
        rewritten=list(cure.rewritten),
        share=placed.share if (placed := cure.trial.placement) and placed.declined else None,
    )


def of_split(split: seen.SplitFound) -> Workaround:
    on_target = sum(part.runs_on == "target" for part in split.parts)
    parts = f"Run it in {len(split.parts)} parts, which {PurePosixPath(split.script).name} chains"
    share = f"The device runs {on_target} of them, with {split.share:.0%} of the arithmetic, and the CPU the rest"
    summary = f"{parts}. {share}. {split.lengths}".strip().rstrip(".")
    return Workaround(
        summary=summary,
        route="split",
        settings=settings_of(split.fault.applied),
        verified=not split.doubt,
        verified_stage=_stage(split.trial),
        cost="; ".join(filter(None, [_cost(split.trial, None), _agreement(split.agreement)])),
        parts=list(split.parts),
        script=split.script,
        share=round(split.share, 4),
        doubt=split.doubt and f"each part passes, but {split.doubt}",
    )


def _use_file(cure: Cure, edits: Remedies, rewrites: list[str]) -> str:
    name = PurePosixPath(cure.file or "").name
    if not rewrites:
        step = edits[0].step
        return f"{step[0].upper()}{step[1:]}, as in {name}"
    changes = [f"{'; '.join(rewrites)}, at {count(len(cure.rewritten), 'node')}"]
    changes += [remedy.described for remedy in edits if isinstance(remedy, FixShapes)]
    return (
        f"Use the repaired model {name} ({'; '.join(changes)}){Audience.of(cure.fault.model).how_to_load(cure.setup)}"
    )


def _route_with_file(is_repaired: bool, other: Route | None) -> Route:
    if other:
        return other if other in ("release", "device") else "property"
    return "model" if is_repaired else "setting"


def _mildest(cures: list[Cure]) -> list[Cure]:
    """The largest batch that works replaces batch 1, and the smallest stack the largest. None has a needless step."""
    kept: dict[object, Cure] = {}
    steps = [{remedy.name for remedy in cure.all_remedies} for cure in cures]
    for index, cure in enumerate(cures):
        if any(fewer < steps[index] for fewer in steps):
            continue
        keys = tuple(settings_of(cure.remedies))
        kept[(cure.fault, keys) if keys in (("batch",), ("stack_mb",)) else index] = cure
    return list(kept.values())


def _overflows(cure: Cure, evidence: Evidence) -> bool:
    measured = (found.headroom for found in evidence.of(seen.HeadroomMeasured) if found.cure is cure)
    risky = any(remedy.risky for remedy in cure.all_remedies)
    return risky and any(peak > FP16_MAX for headroom in measured for _, peak in headroom.layers)


def _hopes(evidence: Evidence) -> list[Workaround]:
    """What passed on a cut, if the search was cut short before the whole model could show it."""
    if evidence.of(seen.SearchEnded):
        return []
    trials, hopes = evidence.of(seen.Tried), []
    for tried in trials:
        remedies, fault = (*tried.fault.applied, *tried.remedies), tried.fault
        was_followed = any(other.remedies == tried.remedies and other is not tried for other in trials)
        is_usable = not any(remedy.informs or isinstance(remedy, Rewriting) for remedy in remedies)
        if tried.result == "passes" and not tried.trial.whole and is_usable and not was_followed:
            advice = Audience.of(fault.model).advise(remedies, applied(fault.setup, tried.remedies))
            settings, config, doubt = settings_of(remedies), list(advice.config), "it passed only on a cut"
            hopes.append(
                Workaround(summary=advice.summary, route=advice.route, settings=settings, config=config, doubt=doubt)
            )
    return hopes


def _other_build(found: seen.OtherBuildPasses) -> Workaround:
    return Workaround(
        summary=f"Use the build in {found.folder}, whose {found.release.name} passes",
        route="release",
        settings=found.release.settings,
        verified=found.verified,
        verified_stage=_stage(found.trial),
        cost=_cost(found.trial, None),
        doubt="" if found.verified else "repeats of the two builds did not rule out luck",
    )


def _stage(trial: Trial) -> str:
    return "infer" if trial.stage == "benchmark" else trial.stage


def _cost(trial: Trial, batch: object) -> str:
    cost = f"compiled in {trial.seconds_in('compile'):.1f} s"
    if latencies := trial.info.get("latencies"):
        cost += f", {(batch if isinstance(batch, int) else 1) / median(latencies):,.1f} evaluations a second"
    if trial.accuracy:
        cost += f", {trial.accuracy.summary}"
    if trial.placement and trial.placement.declined:
        cost += f"; the CPU runs {left_to_cpu(trial.placement)}"
    return cost


def _agreement(accuracy: Accuracy | None) -> str:
    if not (accuracy and accuracy.errors):
        return ""
    text = f"on the CPU its outputs are within {max(accuracy.worst, _LEAST_SHOWN_ERROR):.4%} of the original's"
    if accuracy.not_compared:
        text += f", but for {', '.join(accuracy.not_compared)}, which could not be compared"
    return text
