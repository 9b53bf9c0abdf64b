"""Weighs what the witnesses say about one output, so that no single one's bug is blamed on the suspect."""

from dataclasses import dataclass

from npudoctor.graph.arrays import Feed
from npudoctor.numerics.allowances import Allowance, Simulation
from npudoctor.numerics.comparator import Measures, Problem, Rule, excess, malformed, measure, over_its_limit, percent
from npudoctor.numerics.purposes import Purpose
from npudoctor.numerics.witnesses import Witness

_CLOSER = 3  # witnesses agree if they are this much closer to each other than to the suspect
_BLANK = "the model selects nothing from these inputs, so it is empty. Give inputs that fill it with --inputs"


@dataclass(frozen=True)
class Opinion:
    witness: Witness
    expected: list[Feed]
    measures: Measures
    problem: Problem | None
    error: float | None  # the one that makes the output wrong, if that is not the error of the whole


@dataclass(frozen=True)
class Ruling:
    """An output is wrong with a `problem`, not compared with a `doubt`, and otherwise right."""

    basis: Opinion | None = None
    problem: Problem | None = None
    doubt: str = ""
    warning: str = ""


class Hearing:
    """Hears witnesses, the independent ones first, until it has a `ruling`, or nobody is left."""

    def __init__(
        self, name: str, purpose: Purpose, rule: Rule, got: list[Feed], suspect: str, simulation: Simulation
    ) -> None:
        self.name, self.rule = name, rule
        self.ruling: Ruling | None = None
        self._purpose, self._got, self._suspect, self._simulation = purpose, got, suspect, simulation
        self._allowance: Allowance | None = None
        self._accusers: list[Opinion] = []
        self._defender: Opinion | None = None  # the first independent one that agrees with the suspect
        self._relative: Opinion | None = None  # one that agrees with the suspect, but shares its code

    @property
    def is_defended(self) -> bool:
        """Whether an independent witness agrees, so that any further one is only a second opinion."""
        return self._defender is not None

    @property
    def is_disputed(self) -> bool:
        return bool(self._accusers and not self.ruling)

    @property
    def by_rounding(self) -> bool:
        return bool(self._allowance and self._allowance.explains)

    @property
    def _doubt(self) -> str:
        return self._allowance.doubt if self._allowance else ""

    def hear(self, witness: Witness, expected: list[Feed]) -> None:
        """Takes one witness's outputs into account."""
        if any(self.name not in feed for feed in expected) or self._contradicts_model(expected):
            return
        opinion = self._opinion(witness, expected)
        if opinion.problem and self._allowance is None and self._may_be_rounding(opinion):
            self._allowance = self._simulation.allowance(
                self.name, self._purpose, self.rule, self._got, opinion.measures
            )
            self.rule = self._allowance.rule
            opinion = self._opinion(witness, expected)
        if opinion.problem:
            if opinion.problem.reference_too:
                self.ruling = Ruling(opinion, opinion.problem)
            elif first := next((other for other in self._accusers if self._agree(other, opinion)), None):
                self.ruling = Ruling(first, first.problem)
            self._accusers.append(opinion)
        elif self._is_blank(expected):
            self.ruling = self._undecided(_BLANK)
        elif self._doubt and not (self._accusers or self._defender):
            self.ruling = self._undecided(self._doubt)
        elif opinion.error is None:
            return  # its own output is not finite
        elif self._defender:
            self.ruling = self._acquittal(self._defender)
        elif witness.implementation == self._suspect:
            self._relative = opinion
        else:
            self._defender = opinion

    def close(self, most_trusted: Witness | None, no_witness: str) -> Ruling:
        """Rules on what has been heard, when there is nobody left to ask."""
        if self.ruling:
            return self.ruling
        if self._defender:
            return self._acquittal(self._defender)
        relative = self._relative
        if not self._accusers:
            if relative:
                alone = f"Only {relative.witness.name} could check the outputs, and it shares code with the target."
                return Ruling(relative, warning=alone)
            return Ruling(problem=malformed(self.name, self._got, [], self.rule), doubt=no_witness)
        first = self._accusers[0]
        if len(self._accusers) > 1 or (relative and relative.witness is most_trusted):
            names = " and ".join(opinion.witness.name for opinion in (*self._accusers, relative) if opinion)
            return self._undecided(f"the references, {names}, disagree about it")
        warning = f"Only {first.witness.name} could say what the output {self.name!r} should be."
        if relative:
            warning += f" {relative.witness.name} disagrees with it, but shares code with the target."
        return Ruling(first, first.problem, warning=warning)

    def _contradicts_model(self, expected: list[Feed]) -> bool:
        """Then the witness is the one at fault."""
        ours = self._got[0].get(self.name)
        return ours is not None and ours.ndim == self._purpose.rank != expected[0][self.name].ndim

    def _is_blank(self, expected: list[Feed]) -> bool:
        """A detector that finds nothing agrees with its reference, whatever went wrong before that."""
        return self._purpose.elastic and not any(feed[self.name].size for feed in expected)

    def _opinion(self, witness: Witness, expected: list[Feed]) -> Opinion:
        problem = malformed(self.name, self._got, expected, self.rule)
        measures = {} if problem else measure(self.name, self._got, expected, self.rule)
        which = over_its_limit(measures, self.rule.get("limits", {}))
        error = measures.get(which if which in ("one", "varying") else "error")
        return Opinion(witness, expected, measures, problem or excess(self.name, measures, self.rule), error)

    def _may_be_rounding(self, opinion: Opinion) -> bool:
        if opinion.error is not None:
            return self._purpose.from_floats
        return self._purpose.elastic and not malformed(self.name, self._got, [], self.rule)

    def _agree(self, first: Opinion, second: Opinion) -> bool:
        if first.error is None and second.error is None:
            return True  # both find it malformed, whatever its values should be
        rule = self.rule | {"scale": 1}
        if malformed(self.name, second.expected, first.expected, rule):
            return False
        apart = measure(self.name, second.expected, first.expected, rule)
        which = over_its_limit(first.measures, rule.get("limits", {})) or "error"
        return not excess(self.name, apart, rule) or _CLOSER * apart.get(which, 0) < first.measures.get(which, 0)

    def _acquittal(self, opinion: Opinion) -> Ruling:
        if not self._accusers:
            return Ruling(opinion, warning=self._allowance.warning if self._allowance else "")
        accuser = self._accusers[0]
        if self._doubt:
            return self._undecided(
                f"the references, {accuser.witness.name} and {opinion.witness.name}, disagree about it"
            )
        by = f" by {percent(accuser.error)}" if accuser.error else ""
        warning = (
            f"The references disagree about the output {self.name!r}: the target matches {opinion.witness.name}, "
            f"and {accuser.witness.name} differs{by}."
        )
        return Ruling(opinion, warning=warning)

    def _undecided(self, doubt: str) -> Ruling:
        return Ruling(doubt=doubt, warning=f"The output {self.name!r} cannot be judged: {doubt}.")
