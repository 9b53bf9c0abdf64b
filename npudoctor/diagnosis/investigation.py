"""The order of a diagnosis: what gives the user a way out soonest comes first."""

import contextlib
import itertools

from npudoctor.diagnosis import conclusions, narrowing, versions
from npudoctor.diagnosis.case import Case
from npudoctor.diagnosis.remedies import Proof, Remedies, prove
from npudoctor.diagnosis.repair.search import Repair, hand_out, hand_out_static, repairs
from npudoctor.trials.lab import MACHINE_STOPPED, OutOfTime

REPRODUCER = "reproducer.onnx"
_REDUCTION_SHARE = 0.4  # of the budget that is left; the rest is for workarounds
_SMALL_TRIAL_SECONDS = 2.5
_MOST_REPAIRS = 4


def can_be_investigated(case: Case) -> bool:
    return case.failure.stage not in ("start", "import", "devices") and case.failure.kind != MACHINE_STOPPED


def narrow(case: Case) -> narrowing.Narrowing | None:
    """A compile that is merely slow has no culprit to find: every smaller graph is just quicker."""
    if case.failure.kind == "slow":
        return None
    reduction = None
    try:
        with case.lab.allowance.at_most(_REDUCTION_SHARE):
            narrowing.find_shortest_net(case)
            if case.failure.verdict == "wrong-result":
                narrowing.find_first_wrong_node(case)
            reduction = narrowing.Narrowing(case, case.lab.out / REPRODUCER)
            reduction.remove_nodes()
    except OutOfTime:
        case.findings.not_tested.append("A smaller reproducer: its share of --budget ran out.")
    return reduction


def investigate(case: Case, try_versions: bool) -> None:
    def phase(what: str, small_trials: int, whole_trials: int) -> None:
        seconds = small_trials * _SMALL_TRIAL_SECONDS + whole_trials * 2 * case.failure.seconds
        case.lab.progress.phase(what, min(seconds / case.oracle.width, case.lab.allowance.seconds_left))

    phase("Finding the smallest graph that fails", 110, 4)
    reduction = narrow(case)

    phase("Trying settings and rewrites on it", 70, 4)
    remedies = Remedies(case, may_download=try_versions)
    proofs = remedies.screen_table()
    further_repairs = itertools.islice(repairs(case), _MOST_REPAIRS)
    proofs = _varied([*proofs, *itertools.islice(further_repairs, 1)])

    phase("Proving what helped on the whole model", 35, len(proofs) + 1)
    proved = prove(case, proofs)
    for proof in proved:
        hand_out_static(case, proof)
    if not any(hand_out(case, proof) for proof in proved if isinstance(proof, Repair)):
        next((repair for repair in further_repairs if prove(case, [repair]) and hand_out(case, repair)), None)
    conclusions.about_shapes(case)
    conclusions.about_generations(case)
    for better in prove(case, [*conclusions.about_stack(case, remedies), *conclusions.about_batch(case, remedies)]):
        _supersede(case, better)
    if not remedies.cured:
        phase("Trying pairs of settings", 60, 2)
        prove(case, remedies.screen_pairs(), until_first=True)
    if try_versions:
        phase("Trying other OpenVINO releases", 60, 2)
        versions.bisect_releases(case)
    devices = remedies.screen_devices() if case.cut or not remedies.cured else []
    if not remedies.cured:
        prove(case, devices)

    if reduction:
        phase("Shrinking the reproducer", 35, 0)
        with contextlib.suppress(OutOfTime):
            reduction.polish()


def _varied(proofs: list[Proof]) -> list[Proof]:
    """One of each route before a second of any, and what only informs last."""
    by_route: dict[str, list[Proof]] = {}
    for proof in proofs:
        if proof.workaround:
            by_route.setdefault(proof.workaround.route, []).append(proof)
    rounds = itertools.zip_longest(*by_route.values())
    return [proof for turn in rounds for proof in turn if proof] + [proof for proof in proofs if not proof.workaround]


def _supersede(case: Case, better: Proof) -> None:
    """The largest batch that works replaces batch 1; the smallest stack, the largest."""
    keys = better.experiment.settings.keys()
    workarounds = case.findings.workarounds
    workarounds[:] = [found for found in workarounds if found is better.workaround or found.settings.keys() != keys]
