"""Which remedies are worth trying for a fault: the model's family's, the toolchain's, and those of any model."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from npudoctor.core.family import Alternatives, Audience
from npudoctor.core.installer import Installer
from npudoctor.core.remedies import (
    BypassCache,
    FixShapes,
    MoveTo,
    Remedies,
    Remedy,
    SetBatch,
    SetOption,
    SetRelease,
    SetStack,
    Skipped,
)
from npudoctor.core.target import Target
from npudoctor.core.toolchain import Adviser, Narrator
from npudoctor.explain.catalogs import read_catalogs
from npudoctor.explain.matching import recognise
from npudoctor.graph.sizes import has_open_batch, open_dimensions, required_sizes
from npudoctor.search.case import Case
from npudoctor.search.evidence import Fault, Tried

LARGEST_STACK_MB = 256
_MOST_PAIRS = 28
# No setting of a compiler changes what a graph's shapes, types and operators are.
_ABOUT_THE_GRAPH = ("dynamic-shapes", "unsupported-operator", "unsupported-type", "invalid-model", "model-too-new")


def single_remedies(case: Case, fault: Fault, may_download: bool) -> Iterator[Remedy | Skipped]:
    """Yields every remedy but the rewrites, and the reason for each that cannot apply."""
    target = fault.setup.target
    suggested = itertools.chain(
        Alternatives.of(case.model).remedies(fault.setup.variant),
        _sizes(case, fault),
        (SetOption(key, None) for key in target.options),
        Adviser.of(target).remedies(target, fault.trial, may_download),
        _general(fault),
    )
    for entry in suggested:
        if isinstance(entry, Skipped) or not fault.setup.program or Audience.of(case.model).can_use(entry):
            yield entry
        else:
            yield replace(entry, informs=True)


def static_shapes(case: Case, fault: Fault) -> FixShapes | None:
    """Returns the remedy that fixes the open dimensions, or that folds the arithmetic on those that the user fixed."""
    variant = fault.setup.variant
    graph = case.graph(variant)
    was_resized = bool(variant.shapes or variant.dims)
    if variant.folded or not case.model.is_authored or not (was_resized or open_dimensions(graph.model)):
        return None
    return None if case.sizes_refused else FixShapes(case.sizes(graph), case.shapes(graph), required_sizes(graph.model))


def each_left_open(case: Case, fault: Fault, static: FixShapes) -> Iterator[FixShapes]:
    for name, places in open_dimensions(case.graph(fault.setup.variant).model).items():
        shapes = {
            source: tuple(0 if (source, axis) in places else size for axis, size in enumerate(shape))
            for source, shape in static.shapes.items()
        }
        yield FixShapes(static.sizes, shapes, left_open=name, informs=True)


def installed_release(target: Target) -> SetRelease | None:
    """Returns the release at hand, if the user asked for an older one."""
    toolchain = Installer.of(target)
    asked, installed = toolchain.release(target), toolchain.release(replace(target, releases={}))
    if asked and installed and Version(asked) < Version(installed):
        return SetRelease(target, installed)
    return None


def pairs(fault: Fault, tried: Sequence[Tried]) -> Sequence[Remedies]:
    """Returns pairs of the settings that were tried alone, if the error is one that settings could bear on."""
    if is_about_the_graph(fault):
        return []
    latest = {entry.remedies[0].name: entry for entry in tried if len(entry.remedies) == 1}
    usable = [entry for entry in latest.values() if entry.result != "unavailable" and _can_pair(entry.remedies[0])]
    usable.sort(key=lambda entry: entry.result == "same")  # those that changed anything come first
    both = itertools.combinations((entry.remedies[0] for entry in usable), 2)
    return [(first, second) for first, second in both if not first.settings.keys() & second.settings.keys()][
        :_MOST_PAIRS
    ]


def is_about_the_graph(fault: Fault) -> bool:
    if fault.trial.stage == "read":
        return True
    said = "\n".join([*fault.trial.lines, fault.trial.reason])
    matches = recognise(said, read_catalogs(Narrator.of(fault.setup.target).folders))
    return any(match.kind in _ABOUT_THE_GRAPH and not match.is_guess for match in matches[:1])


def _can_pair(remedy: Remedy) -> bool:
    return not remedy.informs and remedy.route in ("setting", "property") and not isinstance(remedy, MoveTo)


def _sizes(case: Case, fault: Fault) -> Iterator[Remedy]:
    variant = fault.setup.variant
    is_fixed_above_one = isinstance(variant.batch, int) and variant.batch > 1 and not variant.shapes
    if is_fixed_above_one and variant.batch != 2 and fault.setup.avoids_batch(1):
        yield SetBatch(2)
    elif is_fixed_above_one or has_open_batch(case.graph(variant).model):
        yield SetBatch(1)
    if static := static_shapes(case, fault):
        yield static


def _general(fault: Fault) -> Iterator[Remedy | Skipped]:
    target = fault.setup.target
    if optimizer := Adviser.of(target).optimizer(target):
        yield optimizer.off
    if target.cache:
        yield BypassCache()
    if fault.trial.verdict == "crash" and (fault.setup.stack_mb or 0) < LARGEST_STACK_MB:
        yield SetStack(LARGEST_STACK_MB)
    if release := installed_release(target):
        yield release
