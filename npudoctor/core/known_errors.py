"""What the toolchain's catalog of errors says of a fault."""

from npudoctor.core.evidence import Fault
from npudoctor.core.toolchain import Narrator
from npudoctor.core.trial import DECLINED
from npudoctor.explain.catalogs import read_catalogs
from npudoctor.explain.matching import Match, recognise

# No setting of a compiler changes what a graph's shapes, types and operators are.
_ABOUT_THE_GRAPH = ("dynamic-shapes", "unsupported-operator", "unsupported-type", "invalid-model", "model-too-new")


def known_error(fault: Fault) -> Match | None:
    if fault.trial.is_not_finite_in_fp32_too:
        return None  # the usual reasons for NaN, such as FP16, were not needed to get it
    catalogs = read_catalogs(Narrator.of(fault.setup.target).folders)
    return next(iter(recognise("\n".join([*fault.trial.lines, fault.trial.reason]), catalogs)), None)


def names_its_cause(fault: Fault) -> bool:
    """Says whether the target itself said what in the graph it does not take."""
    known = known_error(fault)
    return fault.trial.kind == DECLINED or bool(known and known.kind in _ABOUT_THE_GRAPH and not known.is_guess)


def is_about_the_graph(fault: Fault) -> bool:
    return fault.trial.stage == "read" or (fault.trial.kind != DECLINED and names_its_cause(fault))
