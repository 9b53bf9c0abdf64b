"""The order of a diagnosis: what gives the user a way out soonest comes first."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from npudoctor.diagnosis import conclusions, narrowing, versions
from npudoctor.diagnosis.case import Case
from npudoctor.diagnosis.remedies import Proof, Remedies, prove
from npudoctor.diagnosis.repair.search import Repair, hand_out, hand_out_static, repairs
from npudoctor.trials.lab import MACHINE_STOPPED, OutOfTime

_REPRODUCER = "reproducer.onnx"
_REDUCTION_SHARE = 0.4  # of the budget that is left; the rest is for workarounds
_SMALL_TRIAL_SECONDS = 2.5
_MOST_REPAIRS = 4


def can_be_investigated(case: Case) -> bool:
    reached_model = bool(case.oracle.command) or case.failure.stage not in ("start", "import", "devices")
    return reached_model and case.failure.kind != MACHINE_STOPPED


def find_reproducer(case: Case, path: Path | None = None) -> None:
    """With all of the budget, and no search for workarounds."""
    if can_be_investigated(case):
        _polish(case, _narrow(case, path or case.lab.out / _REPRODUCER, 1))


def _narrow(case: Case, path: Path, share_of_budget: float) -> narrowing.Narrowing | None:
    if case.failure.kind == "slow":
        case.findings.not_tested.append("A reproducer: a trial that is merely slow has no culprit to find.")
        return None
    reduction = None
    with _best_so_far(case), case.lab.allowance.at_most(share_of_budget):
        narrowing.find_shortest_net(case)
        if case.failure.verdict == "wrong-result":
            narrowing.find_first_wrong_node(case)
        reduction = narrowing.Narrowing(case, path)
        reduction.remove_nodes()
    return reduction


def _polish(case: Case, reduction: narrowing.Narrowing | None) -> None:
    if reduction:
        with _best_so_far(case):
            reduction.polish()


@contextlib.contextmanager
def _best_so_far(case: Case) -> Iterator[None]:
    try:
        yield
    except OutOfTime:
        warning = "The time for the reproducer was up, so it is the best so far. A larger --budget goes further."
        case.findings.warnings += [warning] * (warning not in case.findings.warnings)


def investigate(case: Case, try_versions: bool) -> None:
    def phase(what: str, small_trials: int, whole_trials: int) -> None:
        seconds = small_trials * _SMALL_TRIAL_SECONDS + whole_trials * 2 * case.failure.seconds
        case.lab.progress.phase(what, min(seconds / case.oracle.width, case.lab.allowance.seconds_left))

    phase("Finding the smallest graph that fails", 110, 4)
    reduction = _narrow(case, case.lab.out / _REPRODUCER, _REDUCTION_SHARE)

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
        _polish(case, reduction)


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
