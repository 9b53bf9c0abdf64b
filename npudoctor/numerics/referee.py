"""Says whether outputs are right. docs/numerics.md has the method."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from npudoctor.graph.arrays import Array, Feed
from npudoctor.graph.defaults import given_defaults, without_defaults
from npudoctor.graph.formats import ONNX
from npudoctor.graph.queries import operators
from npudoctor.graph.rewrites.functions import opened
from npudoctor.graph.store import GraphFile, Store
from npudoctor.graph.widening import has_halves, widen
from npudoctor.numerics.accuracy import Accuracy, PlayAccuracy, Precision
from npudoctor.numerics.allowances import Simulation
from npudoctor.numerics.comparator import Rule
from npudoctor.numerics.domain import Domain
from npudoctor.numerics.feeds import fitted
from npudoctor.numerics.hearing import Hearing, Ruling
from npudoctor.numerics.purposes import purposes
from npudoctor.numerics.randomness import is_random
from npudoctor.numerics.rules import ceilings, general_rule, grain_of, particulars
from npudoctor.numerics.wide_integers import has_wide_integers
from npudoctor.numerics.witnesses import Testimony, Witness, most_telling
from npudoctor.supervisor.outcome import Outcome

_REFERENCE = "FP32 reference on the CPU"
_LARGEST_ERROR = 1e6  # JSON has no infinity


class Referee:
    """Any thread may use it. `witnesses` begin with the most trusted. `tolerance` is the largest error."""

    def __init__(self, store: Store, witnesses: Sequence[Witness], tolerance: float | None = None) -> None:
        self.store = store
        self._witnesses, self._tolerance = witnesses, tolerance
        self._testimony = Testimony()
        self._widened: dict[str, GraphFile] = {}

    def reference(
        self, graph: GraphFile, feeds: Sequence[Feed], *, suspect: str = "", purpose: str = _REFERENCE
    ) -> list[Feed] | Outcome:
        """Returns the outputs of the first witness that can give them, or else the most telling failure.

        With `suspect`, they are those that `judge` holds that implementation's outputs against first.
        """
        failures = []
        for witness in self._called_for(graph, feeds, suspect):
            answer = self._ask(witness, graph, feeds, purpose)
            if not isinstance(answer, Outcome):
                return answer
            failures.append(answer)
        return most_telling(failures)

    def refusal(self, graph: GraphFile, feeds: Sequence[Feed], suspect: str) -> Outcome | None:
        """Returns the error of the most trusted witness, if it refuses feeds that another implementation refused too.

        A third may well take them, since some runtimes read past the end of a table without a word.
        """
        witness = next(self._called_for(graph, feeds), None)
        answer = self._ask(witness, graph, feeds, _REFERENCE) if witness and witness.implementation != suspect else None
        return answer if isinstance(answer, Outcome) and (answer.kind, answer.stage) == ("error", "infer") else None

    def as_written(self, graph: GraphFile, feeds: Sequence[Feed], purpose: str) -> list[Feed] | Outcome:
        """Returns the most trusted witness's outputs, with no FP16 widened. Only that one keeps every Cast."""
        able = [witness for witness in self._witnesses[:1] if witness.takes(graph)]
        return self._testimony.of(able[0], graph, feeds, purpose) if able else most_telling([])

    def finite(self, graph: GraphFile, feeds: Sequence[Feed], *, suspect: str = "") -> list[bool]:
        """Says for each feed whether the reference's outputs are finite. A feed on which they are not proves nothing.

        Where there is no reference, nothing speaks against any.
        """
        answer = self.reference(graph, feeds, suspect=suspect)
        return (
            [True] * len(feeds)
            if isinstance(answer, Outcome)
            else [all(map(_is_finite, outputs.values())) for outputs in answer]
        )

    def judge(
        self,
        graph: GraphFile,
        feeds: Sequence[Feed],
        outputs: list[Feed],
        *,
        precision: Precision,
        domain: Domain,
        suspect: str,
        original: GraphFile | None = None,
        exact: bool = True,
        states: Collection[str] = (),
    ) -> Accuracy:
        """Judges the `outputs` that the implementation `suspect` gave for `graph`, computing in `precision`.

        If `graph` is another form of `original`, the latter says what is right. `exact` is false for a form that is
        meant to alter the values a little. Over calls that feed `states` back, rounding builds up, which no
        simulation of single calls shows.
        """
        truth = original or graph
        model, tried = truth.model, graph.model
        feeds, outputs = fitted(feeds, model), [*outputs, *[Feed()] * (len(feeds) - len(outputs))]
        grain = grain_of(precision, [model] if tried is model else [model, tried], exact)
        simulation = Simulation(truth, grain, self._tolerance, partial(self._run_all, feeds))
        scales = domain.output_scale(tried), domain.output_scale(model)
        rulings, hearings = {}, []
        for name, purpose in purposes(model).items():
            if purpose.is_numbers:
                rule = general_rule(name, purpose, grain, self._tolerance, domain)
                rule |= particulars(name, feeds, outputs, domain, scales[0] / scales[1])
                if states and precision != "f32":
                    rule["limits"] |= ceilings(rule["limits"], self._tolerance)
                    if name in states and len(states) < len(model.graph.outputs):
                        rule["limits"].pop("varying", None)  # one that has settled varies only in its last digits
                hearings.append(Hearing(name, purpose, rule, outputs, suspect, simulation))
            else:
                rulings[name] = Ruling(doubt="it is not a tensor of ordinary numbers")
        if is_random(model) or is_random(tried):
            heard, no_witness = list[str](), "the model draws random numbers, so no two runs need agree"
        else:
            heard, no_witness = self._hear(hearings, truth, feeds, suspect)
        most_trusted = self._witnesses[0] if self._witnesses else None
        rulings |= {hearing.name: hearing.close(most_trusted, no_witness) for hearing in hearings}
        rules = {h.name: h.rule | {"limits": {}} if rulings[h.name].doubt else h.rule for h in hearings}
        accuracy = _accuracy(rulings, rules, heard, precision, _play(domain, model, feeds, outputs, rulings, scales))
        is_rounding = accuracy.kind == "wrong-values" and all(
            h.by_rounding for h in hearings if rulings[h.name].problem
        )
        return replace(accuracy, by_rounding=is_rounding)

    def _called_for(self, graph: GraphFile, feeds: Sequence[Feed], suspect: str = "") -> Iterator[Witness]:
        """The independent ones first. One that would cut this graph's integers has no say."""
        for witness in sorted(self._witnesses, key=lambda witness: witness.implementation == suspect):
            if witness.takes(graph) and not (witness.cuts_integers and has_wide_integers(graph.model, feeds)):
                yield witness

    def _ask(self, witness: Witness, graph: GraphFile, feeds: Sequence[Feed], purpose: str) -> list[Feed] | Outcome:
        if witness.freezes_defaults and (defaults := given_defaults(graph.model, feeds)):
            graph, feeds = (
                self.store.save(without_defaults(graph.load(), defaults)),
                [defaults | feed for feed in feeds],
            )
        return self._testimony.of(witness, self.in_fp32(graph), feeds, purpose)

    def in_fp32(self, graph: GraphFile) -> GraphFile:
        """Returns the graph as a witness gets it: with what it has in FP16 widened."""
        if graph.format is not ONNX or graph.key in self._widened:
            return self._widened.get(graph.key, graph)
        wide = graph
        if has_halves(graph.model):
            widen(model := opened(graph.model))
            wide = self.store.save(model)
        return self._widened.setdefault(graph.key, wide)

    def _hear(
        self, hearings: list[Hearing], graph: GraphFile, feeds: list[Feed], suspect: str
    ) -> tuple[list[str], str]:
        """Returns who was heard, and the reason to give for an output on which none had an opinion."""
        heard, failures = [], []
        for witness in self._called_for(graph, feeds, suspect):
            if all(hearing.ruling for hearing in hearings):
                break
            is_second_opinion = all(hearing.ruling or hearing.is_defended for hearing in hearings)
            if is_second_opinion and not self._is_worth_asking(witness, graph, feeds, suspect, hearings):
                continue
            answer = self._ask(witness, graph, feeds, _REFERENCE)
            if isinstance(answer, Outcome):
                failures.append(answer)
                continue
            heard.append(witness.name)
            for hearing in hearings:
                if not hearing.ruling:
                    hearing.hear(witness, answer)
        if heard:
            return heard, "no reference gave usable values for it"
        if not failures and has_wide_integers(graph.model, feeds):
            return heard, "its integers pass 2^31, and the only reference that reads it cuts them to 32 bits"
        failure = most_telling(failures)
        return heard, f"the CPU gave no reference ({failure.reason or failure.kind or failure.verdict})"

    def _is_worth_asking(
        self, witness: Witness, graph: GraphFile, feeds: list[Feed], suspect: str, hearings: list[Hearing]
    ) -> bool:
        """The one witness that agrees may share the suspect's fault."""
        if any(hearing.is_disputed for hearing in hearings):
            return True
        if witness.implementation == suspect and witness is not self._witnesses[0]:
            return False
        is_quick = witness.is_quick(graph, feeds) and operators(graph.model).isdisjoint(("Loop", "Scan"))
        return is_quick or has_wide_integers(graph.model, feeds)

    def _run_all(self, feeds: list[Feed], models: Sequence[ir.Model | GraphFile]) -> list[list[Feed]] | None:
        graphs = [self.store.save(model) if isinstance(model, ir.Model) else model for model in models]
        for witness in self._called_for(graphs[-1], feeds):
            runs = []
            for graph in graphs:
                answer = self._ask(witness, graph, feeds, "Measuring what rounding can do")
                if isinstance(answer, Outcome):
                    break
                runs.append(answer)
            else:
                return runs
        return None


def _is_finite(array: Array) -> bool:
    """Minus infinity masks a logit, as long as something is left."""
    if array.dtype.kind != "f" or not array.size:
        return True
    return bool(np.isfinite(array.max()))


def _play(
    domain: Domain,
    model: ir.Model,
    feeds: list[Feed],
    outputs: list[Feed],
    rulings: dict[str, Ruling],
    scales: tuple[float, float],
) -> PlayAccuracy | None:
    bases = {name: r.basis.expected for name, r in rulings.items() if r.basis and r.basis.error is not None}
    got = [{name: _scaled(feed[name], scales[0]) for name in bases} for feed in outputs]
    wanted = [{name: _scaled(bases[name][index][name], scales[1]) for name in bases} for index in range(len(feeds))]
    return domain.play(model, feeds, got, wanted)


def _scaled(array: Array, scale: float) -> Array:
    return array if scale == 1 else array.astype(np.float64) * scale


def _accuracy(
    rulings: dict[str, Ruling],
    rules: dict[str, Rule],
    heard: list[str],
    precision: Precision,
    play: PlayAccuracy | None,
) -> Accuracy:
    problems = [(name, ruling.problem) for name, ruling in rulings.items() if ruling.problem]
    name, problem = min(problems, key=lambda found: found[1].reference_too, default=("", None))
    errors = {name: ruling.basis.error for name, ruling in rulings.items() if ruling.basis}
    return Accuracy(
        errors={name: round(min(error, _LARGEST_ERROR), 6) for name, error in errors.items() if error is not None},
        go=play,
        kind=problem.kind if problem else "",
        problem=problem.text if problem else "",
        reference_too=bool(problem and problem.reference_too),
        output=name,
        not_compared={name: ruling.doubt for name, ruling in rulings.items() if ruling.doubt},
        witnesses=heard,
        warnings=list(dict.fromkeys(ruling.warning for ruling in rulings.values() if ruling.warning)),
        precision=precision,
        rules=rules,
    )
