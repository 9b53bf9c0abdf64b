"""Decides whether a remedy has removed a fault, although the model still fails."""

from npudoctor.core.evidence import Evidence, Fault
from npudoctor.core.fault_facts import Isolated, Shipped, Tried
from npudoctor.core.remedies import FixShapes, Rewriting, is_folded
from npudoctor.core.strategy import Turn
from npudoctor.core.trial import DECLINED
from npudoctor.search.screening import Screener


def is_cured(evidence: Evidence, fault: Fault) -> bool:
    """Says whether this fault has a remedy with which the model runs on the target itself."""
    return any(found.stays_on_target for found in evidence.about(fault, Shipped))


def got_further(screener: Screener, turn: Turn) -> Tried | None:
    """Returns the trial whose remedies are to be kept, if there is one."""
    evidence, fault = screener.inquiry.case.evidence, screener.inquiry.fault
    aimed = [tried for tried in evidence.about(fault, Tried) if _is_aimed(screener, tried)]
    aimed.sort(key=lambda tried: not tried.remedies[0].changes_graph)
    changed = [tried for tried in aimed if tried.result == "different" or tried.remedies[0].moves_culprit]
    if is_cured(evidence, fault):
        # A setting has cured it, but an edit that got further may still lead to a file that needs none.
        has_file = any(found.setup.variant.edits for found in evidence.about(fault, Shipped))
        return None if has_file else next(filter(_is_edit, changed), None)
    if changed or turn is Turn.OBVIOUS or _has_the_same_culprit_as_before(evidence, fault):
        return next(iter(changed), None)
    # One message can have two causes, as any two wrong results have. And static shapes may let a rewrite fit.
    alike = [tried for tried in aimed if tried.result == "same" and _may_uncover_another(tried)]
    return min(reversed(alike), key=lambda tried: not isinstance(tried.remedies[0], Rewriting), default=None)


def _is_aimed(screener: Screener, tried: Tried) -> bool:
    """Any remedy could bring a new failure of its own, so most must also have cured the cut."""
    first = tried.remedies[0]
    if tried.on_cut or not tried.trial.failed or tried.doubt or first.informs or first.route in ("release", "device"):
        return False
    moves_work = tried.fault.trial.kind == DECLINED and isinstance(first, Rewriting)
    if isinstance(first, FixShapes) or first.moves_culprit or first.is_aimed or moves_work:
        return True
    if screener.passed(tried.remedies):
        return True
    # A refused node may be replaced by a rewrite that needs more than the cut, as a loop needs its length.
    is_another_refusal = tried.result == "different" and tried.fault.trial.verdict not in ("wrong-result", "timeout")
    return is_another_refusal and isinstance(first, Rewriting) and not screener.inquiry.small(tried.remedies)


def _is_edit(tried: Tried) -> bool:
    return isinstance(tried.remedies[0], FixShapes | Rewriting)


def _may_uncover_another(tried: Tried) -> bool:
    target = tried.fault.setup.target
    if isinstance(tried.remedies[0], FixShapes):
        return target.toolchain.needs_static_shapes(target)
    return _is_edit(tried) or tried.fault.trial.verdict == "wrong-result"


def _has_the_same_culprit_as_before(evidence: Evidence, fault: Fault) -> bool:
    """Then the last remedy did nothing, unless it was static shapes."""
    culprits = [found.nodes for found in evidence.about(fault, Isolated)]
    earlier = [found.fault for found in evidence.of(Isolated) if found.fault is not fault and found.nodes in culprits]
    return any(is_folded(other.setup.variant) == is_folded(fault.setup.variant) for other in earlier)
