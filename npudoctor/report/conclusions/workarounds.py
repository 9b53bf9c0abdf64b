"""The workarounds, best first."""

from pathlib import PurePosixPath
from statistics import median

from msgspec.structs import replace

from npudoctor.core.evidence import Evidence
from npudoctor.core.family import Audience
from npudoctor.core.fault_facts import Cure, Shipped, Tried
from npudoctor.core.remedies import FixShapes, Remedies, Rewriting, Route, applied, settings_of
from npudoctor.core.run_facts import Baseline, ConfigCopied, HeadroomMeasured, OtherBuildPasses, SearchEnded
from npudoctor.core.setups import Chain
from npudoctor.core.trial import Trial
from npudoctor.graph.placement import left_to_cpu
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.numerics.comparator import FP16_MAX
from npudoctor.report.conclusions.sizes import padding_cost, served_sizes
from npudoctor.report.findings import Workaround
from npudoctor.report.served import spell_served
from npudoctor.text import count

_LEAST_SHOWN_ERROR = 1e-6


def workarounds(evidence: Evidence) -> list[Workaround]:
    baseline = evidence.last(Baseline)
    if not (baseline and baseline.model):
        return []
    found = [
        *map(_other_build, evidence.of(OtherBuildPasses)),
        *(of_shipped(found, _overflows(found, evidence)) for found in _mildest(evidence.of(Shipped))),
        *_hopes(evidence),
    ]
    routes = Audience.of(baseline.model).routes

    def rank(way: Workaround) -> tuple[bool, bool, int]:
        route = way.route if way.share is None else "split"  # as it leaves work to the CPU
        return not way.verified, way.overflows, routes.index(route)

    copies = {tuple(copy.lines): copy.path for copy in evidence.of(ConfigCopied)}
    return [replace(way, config_file=copies.get(tuple(way.config))) for way in sorted(found, key=rank)]


def of_shipped(cure: Shipped, overflows: bool = False) -> Workaround:
    if cure.plan.chain:
        return _in_parts(cure, cure.plan.chain)
    model, remedies = cure.fault.model, cure.all_remedies
    edits = tuple(remedy for remedy in remedies if isinstance(remedy, FixShapes) or remedy.route == "model")
    others = tuple(remedy for remedy in remedies if remedy not in edits)
    rewrites = [remedy.name for remedy in edits if remedy.route == "model"]
    advice = Audience.of(model).advise(others or edits, cure.setup)
    summary, route, config = advice.summary, advice.route, list(advice.config)
    if edits:
        use = _use_file(cure, edits, rewrites)
        summary = f"{use}. With it: {advice.summary}" if others else use
        route = _route_with_file(bool(rewrites), advice.route if others else None)
    elif cure.files.file:
        summary += f". {cure.files.file} is the model as it was tested"
    cost = [_cost(cure.trial, cure.setup.variant.batch), advice.caveat, _agreement(cure.agreement)]
    return Workaround(
        summary=summary,
        route=route,
        settings=settings_of(remedies),
        verified=isinstance(cure, Cure),
        doubt=_doubt(cure),
        served=served_sizes(cure),
        verified_stage=_stage(cure.trial),
        model=cure.files.file,
        config=config if others else [],
        cost="; ".join(filter(None, cost)),
        overflows=overflows,
        rewrite="; ".join(rewrites) or None,
        rewritten=list(cure.plan.rewritten),
        share=placed.share if (placed := cure.trial.placement) and placed.declined else None,
    )


def _in_parts(cure: Shipped, chain: Chain) -> Workaround:
    script, served = PurePosixPath(cure.files.script or "").name, served_sizes(cure)
    rewrites = [remedy.name for remedy in cure.all_remedies if isinstance(remedy, Rewriting)]
    if chain.share is None:
        how = f"Open it with `load()` from {script}, which has {count(len(cure.plan.on_target), 'static part')}"
    else:
        how = f"Run it in {len(cure.files.parts)} parts, which {script} chains. The device runs "
        how += f"{len(cure.plan.on_target)} of them, with {chain.share:.0%} of the arithmetic, and the CPU the rest"
    sizes = f". It serves {spelled}" if (spelled := spell_served(served)) else ""
    cost = [_cost(cure.trial, None), padding_cost(served), _agreement(cure.agreement, through_loader=True)]
    if cure.in_fp16 and cure.in_fp16.errors:
        cost.append(f"in emulated FP16, within {cure.in_fp16.worst:.2%}")
    return Workaround(
        summary=how + sizes,
        route="split" if chain.share is not None else _route_with_file(bool(rewrites), None),
        settings=settings_of(cure.all_remedies),
        verified=isinstance(cure, Cure),
        verified_stage=_stage(cure.trial),
        model=cure.files.file,
        cost="; ".join(filter(None, cost)),
        rewrite="; ".join(rewrites) or None,
        rewritten=list(dict.fromkeys(cure.plan.rewritten)),
        parts=list(cure.files.parts),
        script=cure.files.script,
        served=served,
        share=None if chain.share is None else round(chain.share, 4),
        doubt=_doubt(cure),
    )


def _doubt(cure: Shipped) -> str:
    if isinstance(cure, Cure):
        return ""
    if cure.in_fp16 and cure.in_fp16.problem:
        where = "through the loader" if cure.plan.chain else "over a run of calls"
        return f"in emulated FP16, {where}, {cure.in_fp16.problem}"
    if names := cure.plan.unserved:
        asked = " and ".join(f"{name}={cure.setup.variant.spans[name]}" for name in names)
        return f"it does not serve all of {asked}"
    reasons = cure.agreement.not_compared.values() if cure.agreement else ()
    return f"each part passes, but {next(iter(reasons), 'no inputs could be made up')}"


def _use_file(cure: Shipped, edits: Remedies, rewrites: list[str]) -> str:
    name = PurePosixPath(cure.files.file or "").name
    if not rewrites:
        step = edits[0].step
        return f"{step[0].upper()}{step[1:]}, as in {name}"
    changes = [f"{'; '.join(rewrites)}, at {count(len(cure.plan.rewritten), 'node')}"]
    changes += [remedy.described for remedy in edits if isinstance(remedy, FixShapes)]
    return (
        f"Use the repaired model {name} ({'; '.join(changes)}){Audience.of(cure.fault.model).how_to_load(cure.setup)}"
    )


def _route_with_file(is_repaired: bool, other: Route | None) -> Route:
    if other:
        return other if other in ("release", "device") else "property"
    return "model" if is_repaired else "setting"


def _mildest(cures: list[Shipped]) -> list[Shipped]:
    """The largest batch that works replaces batch 1, and the smallest stack the largest. None has a needless step."""
    kept: dict[object, Shipped] = {}
    cures = [cure for cure in cures if cure.fault.is_shortfall] or cures  # its file has replaced theirs
    steps = [{remedy.name for remedy in cure.all_remedies} for cure in cures]
    for index, cure in enumerate(cures):
        if any(fewer < steps[index] for fewer in steps):
            continue
        keys = tuple(settings_of(cure.remedies))
        kept[(cure.fault, keys) if keys in (("batch",), ("stack_mb",)) else index] = cure
    return list(kept.values())


def _overflows(cure: Shipped, evidence: Evidence) -> bool:
    measured = (found.headroom for found in evidence.of(HeadroomMeasured) if found.cure is cure)
    risky = any(remedy.risky for remedy in cure.all_remedies)
    return risky and any(peak > FP16_MAX for headroom in measured for _, peak in headroom.layers)


def _hopes(evidence: Evidence) -> list[Workaround]:
    """What passed on a cut, if the search was cut short before the whole model could show it."""
    if evidence.of(SearchEnded):
        return []
    trials, hopes = evidence.of(Tried), []
    for tried in trials:
        remedies, fault = (*tried.fault.applied, *tried.remedies), tried.fault
        was_followed = any(other.remedies == tried.remedies and other is not tried for other in trials)
        is_usable = not any(remedy.informs or isinstance(remedy, Rewriting) for remedy in remedies)
        if tried.result == "passes" and tried.on_cut and is_usable and not was_followed:
            advice = Audience.of(fault.model).advise(remedies, applied(fault.setup, tried.remedies))
            settings, config, doubt = settings_of(remedies), list(advice.config), "it passed only on a cut"
            hopes.append(
                Workaround(summary=advice.summary, route=advice.route, settings=settings, config=config, doubt=doubt)
            )
    return hopes


def _other_build(found: OtherBuildPasses) -> Workaround:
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


def _agreement(accuracy: Accuracy | None, through_loader: bool = False) -> str:
    if not (accuracy and accuracy.errors):
        return ""
    where = "through the loader" if through_loader else "on the CPU"
    text = f"{where} its outputs are within {max(accuracy.worst, _LEAST_SHOWN_ERROR):.4%} of the original's"
    if accuracy.not_compared:
        text += f", but for {', '.join(accuracy.not_compared)}, which could not be compared"
    return text
