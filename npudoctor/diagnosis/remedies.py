"""Finds which settings matter: each is screened on a small failing graph, then proved on the whole model."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from npudoctor.diagnosis import advice, experiments
from npudoctor.diagnosis.case import Case
from npudoctor.diagnosis.experiments import Candidate, Situation
from npudoctor.diagnosis.findings import Experiment, Workaround, in_words, result_of
from npudoctor.errors import InputError
from npudoctor.models.store import Graph
from npudoctor.settings import Settings
from npudoctor.trials import releases
from npudoctor.trials.trial import BRIEF_TIMING, Plan, Trial

_MOST_PAIRS = 28


@dataclass
class Proof:
    """A workaround that awaits its trial on the whole model."""

    experiment: Experiment
    workaround: Workaround | None  # None: the trial only informs
    graph: Graph
    settings: Settings
    is_listed_once_it_passes: ClassVar[bool] = True


class Remedies:
    def __init__(self, case: Case, may_download: bool) -> None:
        self.case = case
        self.tried: list[tuple[Candidate, Experiment]] = []
        at_hand = may_download or releases.is_at_hand(experiments.other_runtime(case.settings))
        graph = case.model.draft(case.settings).proto.graph
        situation = Situation(case.settings, case.failure, case.net, graph, at_hand, case.planner.own_shapes)
        self._candidates = []
        for entry in experiments.candidates(situation):
            if isinstance(entry, Candidate):
                self._candidates.append(entry)
            else:
                case.findings.experiments.append(Experiment(name=entry[0], detail=entry[1]))

    @property
    def cured(self) -> bool:
        return any(found.verified and found.route != "device" for found in self.case.findings.workarounds)

    def screen_table(self) -> list[Proof]:
        """Other devices are a last resort, and wait."""
        return self.screen([candidate for candidate in self._candidates if candidate.route != "device"])

    def screen_devices(self) -> list[Proof]:
        return self.screen([candidate for candidate in self._candidates if candidate.route == "device"])

    def screen_pairs(self) -> list[Proof]:
        """Those that changed anything alone come first."""
        usable = [(c, e) for c, e in self.tried if c.route and e.result not in ("unavailable", "skipped")]
        usable.sort(key=lambda entry: entry[1].on_cut == "same")
        pairs = [
            Candidate(f"{a.name} and {b.name}", a.changes | b.changes, "setting", is_pair=True)
            for (a, _), (b, _) in itertools.combinations(usable, 2)
            if not a.changes.keys() & b.changes.keys()
        ]
        return self.screen(pairs[:_MOST_PAIRS])

    def screen(self, candidates: Sequence[Candidate]) -> list[Proof]:
        case, proofs, screened = self.case, [], []
        for candidate in candidates:
            experiment = Experiment(
                name=candidate.name, settings=candidate.changes, informs=not candidate.route, is_pair=candidate.is_pair
            )
            settings = case.settings.changed(candidate.changes)
            try:
                small = case.short(settings) if candidate.changes_graph or not case.cut else case.cut
                if not case.keeps_own_inputs(settings):
                    raise InputError("the inputs that you gave would not fit")
            except InputError as error:
                small, experiment.detail = None, str(error)
            case.findings.experiments.append(experiment)
            self.tried.append((candidate, experiment))
            if (
                small
                and small.nodes < case.failure.nodes
                and (small is case.cut or case.blocks != case.settings.blocks)
            ):
                screened.append((candidate, experiment, case.oracle.plan(small, settings, f"Trying {candidate.name}")))
            elif small:
                proofs.append(self._proof(candidate, experiment))
        for index, trial in case.lab.as_they_end(plan for _, _, plan in screened):
            note(case, screened[index][1], trial)
        return proofs + [self._proof(c, e) for c, e, _ in screened if e.on_cut == "passes" and c.route]

    def passes(self, name: str, changes: experiments.Changes) -> bool:
        """Screens one more change, for a bisection; `prove` still has to be called on the best."""
        case, settings = self.case, self.case.settings.changed(changes)
        small = case.short(settings) if Candidate(name, changes, None).changes_graph or not case.cut else case.cut
        return case.lab.run(case.oracle.plan(small, settings, f"Trying {name}")).passed

    def proof_of(self, candidate: Candidate) -> Proof:
        experiment = Experiment(name=candidate.name, settings=candidate.changes, on_cut="passes")
        self.case.findings.experiments.append(experiment)
        return self._proof(candidate, experiment)

    def _proof(self, candidate: Candidate, experiment: Experiment) -> Proof:
        settings = self.case.settings.changed(candidate.changes)
        found = advice.workaround(candidate.changes, candidate.route, bool(self.case.net)) if candidate.route else None
        return Proof(experiment, found, self.case.whole(settings), settings)


def note(case: Case, experiment: Experiment, trial: Trial) -> None:
    result = result_of(trial, case.failure)
    if trial.whole:
        experiment.on_whole = result
    else:
        experiment.on_cut = result
    experiment.trials.append(trial.id)
    experiment.detail = "" if result in ("passes", "same") else in_words(trial)


def prove(case: Case, proofs: Sequence[Proof], until_first: bool = False) -> list[Proof]:
    """Returns those that passed. One that the budget never reaches stays listed as not verified."""
    workarounds, proved = case.findings.workarounds, []
    hopeful = (p.workaround for p in proofs if p.is_listed_once_it_passes and p.experiment.on_cut == "passes")
    workarounds += filter(None, hopeful)
    with contextlib.closing(case.lab.as_they_end(_plan(case, proof) for proof in proofs)) as trials:
        for index, trial in trials:
            proof = proofs[index]
            repeats = (replace(_plan(case, proof), repeat=run) for run in range(1, case.oracle.attempts))
            if trial.passed:  # a flaky failure must stay away more than once
                trial = next((again for again in case.lab.run_all(repeats) if not again.passed), trial)
            note(case, proof.experiment, trial)
            workarounds[:] = [found for found in workarounds if found is not proof.workaround]
            if trial.passed and proof.workaround:
                advice.verified(proof.workaround, trial, proof.settings)
                if proof.is_listed_once_it_passes:
                    case.offer(proof.workaround)
                proved.append(proof)
                if until_first:
                    break
    return proved


def _plan(case: Case, proof: Proof) -> Plan:
    plan = case.planner.whole(proof.graph, proof.settings, f"Whole model: {proof.experiment.name}")
    return replace(plan, timing=BRIEF_TIMING) if plan.feeds and proof.workaround else plan
