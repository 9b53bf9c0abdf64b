"""A wrong result that FP16 explains: names the nodes, and tries the cheapest remedies that the target can honour."""

from collections.abc import Iterator
from dataclasses import replace

from npudoctor.core.fault_facts import HarmedByFp16, NotByFp16
from npudoctor.core.remedies import Remedies, Rewriting, applied
from npudoctor.core.run_facts import ScaledFar
from npudoctor.core.strategy import Situation, Steps, passes, prove
from npudoctor.core.toolchain import Adviser
from npudoctor.graph.queries import fed_inputs
from npudoctor.graph.rewrites import candidates
from npudoctor.precision.arithmetic import LARGEST, Inside
from npudoctor.precision.harm import Harms
from npudoctor.precision.islands import approximated
from npudoctor.precision.repair import Aims
from npudoctor.strategies.precision.remedies import InFp32, Mend
from npudoctor.strategies.precision.study import Study, has_fp16
from npudoctor.strategies.split import leaving_to_cpu

_IN_RANGE: frozenset[Inside] = frozenset({"means", "epsilon", "norms"})
_FAR = 2**8 * LARGEST  # a scale that brings this into range pushes ordinary values out at the other end


def mend(now: Situation) -> Steps[None]:
    trial = now.fault.trial
    if trial.verdict != "wrong-result" or trial.is_not_finite_in_fp32_too or not has_fp16(now):
        return
    if not (study := Study.that_explains(now)):
        if Study(now).could_run():
            yield NotByFp16(now.fault)
            yield from _with_exact_curves(now)
        return
    harms = study.harms(())
    yield HarmedByFp16(now.fault, study.arithmetic(()), study.accuracy(()), harms)
    proved = {now.setup.variant.edits}
    for remedies in _cheapest_first(now, study, harms):
        is_new = (edits := applied(now.setup, remedies).variant.edits) not in proved or not remedies[-1].changes_graph
        is_scaled = any(isinstance(remedy, Mend) and "scales" in remedy.kinds for remedy in remedies)
        peak = _doubtful_peak(now, harms) if is_scaled else None
        if is_new and study.is_right(remedies) and not (peak and study.harms_faint_data(remedies)):
            proved.add(edits)
            tried = yield from prove([remedies])
            if passes(tried) and peak:
                yield ScaledFar(peak)
            if passes(tried) or any(entry.trial.failed and entry.trial.verdict != "wrong-result" for entry in tried):
                return


def _with_exact_curves(now: Situation) -> Steps[None]:
    """A coarse kernel loses a little at each of its nodes, so that no cut shows it. Only the device can tell."""
    study, failure = Study(now), now.fault.trial.accuracy
    if failure and failure.by_rounding and not study.arithmetic(()).narrows:
        islands = InFp32(frozenset(approximated(study.graph(()).model)))
        if remedies := study.with_islands(islands, ()):
            yield from prove([remedies])


def _cheapest_first(now: Situation, study: Study, harms: Harms | None) -> Iterator[Remedies]:
    """Each is tried under emulation, and only one that is right there goes on to the target."""
    arithmetic, kinds = study.arithmetic(()), {harm.how for harm in harms.nodes} if harms else set()
    aims = Aims(arithmetic.narrows, "underflow" in kinds, "rounding" in kinds, arithmetic.inside & _IN_RANGE)
    wider = replace(aims, underflow=True, digits=True, inside=_IN_RANGE if now.target.infers else aims.inside)
    if harms and not (harms.is_spread or arithmetic.narrows) and _doubtful_peak(now, harms):
        yield study.with_roomy_islands(harms, ())
    first, second = study.mending(Mend(aims)), study.mending(Mend(wider, sees_all=True))
    yield from filter(None, [first])
    if second and study.graph(second).key != study.graph(first).key:
        yield second
    for floats in _without_dynamic_quantization(study):
        yield study.mending(Mend(aims), (floats,))
    left = study.harms(first) if first and not study.is_right(first) else None
    starts = [(before, found) for before, found in (((), harms), (first, left)) if found and not found.is_spread]
    if starts:
        yield from _out_of_fp16(now, study, *min(starts, key=lambda start: len(start[1].in_fp32)))


def _doubtful_peak(now: Situation, harms: Harms | None) -> float | None:
    """Made-up inputs that drive a model so far out of range may be unlike its data, which scales must suit."""
    takes_floats = any(value.dtype and value.dtype.is_floating_point() for value in fed_inputs(now.part.graph.model))
    is_guessed = takes_floats and not now.workshop.has_own_inputs
    return harms.peak if harms and harms.peak > _FAR and is_guessed else None


def _without_dynamic_quantization(study: Study) -> Iterator[Rewriting]:
    """A change in the last digit moves a value to another level, so such a model is off in any FP16."""
    model = study.graph(()).model
    if any(node.op_type == "DynamicQuantizeLinear" for node in model.graph):
        rewrites = (rewrite for rewrite in candidates(model) if rewrite.concerns(["DynamicQuantizeLinear"]))
        yield from [Rewriting(rewrite) for rewrite in rewrites if not rewrite.exact][:1]


def _out_of_fp16(now: Situation, study: Study, before: Remedies, harms: Harms) -> Iterator[Remedies]:
    islands = study.with_islands(InFp32(frozenset(harms.in_fp32)), before)
    if not study.arithmetic(()).narrows:
        yield study.with_roomy_islands(harms, before)
    elif now.goal.is_thorough and (option := Adviser.of(now.target).in_fp32(now.target, harms.operators)):
        yield (*before, option)
    if splitting := leaving_to_cpu(now, applied(now.setup, islands), frozenset(harms.in_fp32)):
        yield (*islands, splitting)
