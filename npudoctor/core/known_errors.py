"""What the toolchain's catalog of errors says of a fault."""

import re

import onnx_ir as ir

from npudoctor.core.evidence import Fault
from npudoctor.core.toolchain import Narrator
from npudoctor.core.trial import Trial
from npudoctor.explain.catalogs import read_catalogs
from npudoctor.explain.matching import Match, recognise
from npudoctor.graph.sizes import open_dimensions

# No setting of a compiler changes what a graph's shapes, types and operators are.
_ABOUT_THE_GRAPH = ("dynamic-shapes", "unsupported-operator", "unsupported-type", "invalid-model", "model-too-new")


def known_error(fault: Fault) -> Match | None:
    if fault.trial.is_not_finite_in_fp32_too:
        return None  # the usual reasons for NaN, such as FP16, were not needed to get it
    catalogs = read_catalogs(Narrator.of(fault.setup.target).folders)
    return next(iter(recognise("\n".join([*fault.trial.lines, fault.trial.reason]), catalogs)), None)


def is_about_the_graph(fault: Fault, model: ir.Model) -> bool:
    """Says whether the error says what it does not take. Mere wording counts only if it also names a node."""
    known, target = known_error(fault), fault.setup.target
    says_dynamic = fault.trial.verdict == "error" and re.search(r"\bdynamic\b", fault.trial.reason, re.IGNORECASE)
    if says_dynamic and target.toolchain.needs_static_shapes(target) and open_dimensions(model):
        return True
    return bool(known and known.kind in _ABOUT_THE_GRAPH and (not known.is_guess or named_nodes(fault.trial, model)))


def refuses_a_node(fault: Fault, model: ir.Model) -> bool:
    """Says whether the error names a node, and its operator or type as what it does not take."""
    known = known_error(fault) if fault.trial.verdict == "error" else None
    is_refusal = known and known.kind in ("unsupported-operator", "unsupported-type")
    return bool(is_refusal and named_nodes(fault.trial, model))


def named_nodes(failure: Trial, model: ir.Model) -> list[ir.Node]:
    """Returns the nodes that the failure's own message names."""
    quoted = set(re.findall(r"""(?<=['" ])[^'"\s<>]+(?=['">])""", " ".join(failure.lines)))
    return [node for node in model.graph if quoted & {node.name, *(value.name for value in node.outputs)}]
